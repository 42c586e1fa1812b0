//! Cluster coordination: the metadata, the controller that changes it, the Raft quorum that replicates it,
//! and the connections between nodes.

pub mod controller;
pub mod metadata;
pub mod peer;
pub mod quorum;
