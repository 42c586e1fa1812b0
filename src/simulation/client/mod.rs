//! A minimal Kafka client for the simulation, which retries as the standard clients do.

pub mod admin;
pub mod connection;
pub mod context;
pub mod coordinator;
pub mod fetcher;
pub mod metadata;
pub mod producer;
pub mod requests;
