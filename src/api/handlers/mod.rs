//! The request handlers, named after Kafka's requests. Those on one subject share a directory.

pub mod api_versions;
pub mod cluster;
pub mod configs;
pub mod fetch;
pub mod find_coordinator;
pub mod groups;
pub mod list_offsets;
pub mod metadata;
pub mod offset_for_leader_epoch;
pub mod produce;
pub mod sasl;
pub mod security;
pub mod share;
pub mod topics;
pub mod transactions;
