//! The requests that producers, consumers and the tools share.
//!
//! Nothing here retries a Produce or a Fetch, so that the load tool can time each one.

pub mod cluster_client;
pub mod consumer_group;
pub mod coordinator;
pub mod fetch;
pub mod group_membership;
pub mod group_offsets;
pub mod metadata;
pub mod produce;
pub mod topic;
