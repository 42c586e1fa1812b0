//! The cluster's metadata: an image, built by applying a durable log of commands in order.
//!
//! The same commands always give the same image. Ids and replica assignments are chosen before a command is
//! written.

mod broker;
mod command;
mod error;
mod image;
mod policy;
pub mod stored;
mod topic;

pub use broker::{Broker, BrokerState, CONTROLLER_ONLY_HOST, CONTROLLER_ONLY_TAG, ReplicaDefaults};
pub use command::MetadataCommand;
pub use error::MetadataError;
pub use image::{Image, LEADER_EPOCH_MARGIN, Lineage, ReplicaRole, Succession};
pub use policy::{IMPORTED_SETTINGS_NODE, Policy, PolicyChange};
pub use topic::{PartitionState, Reassignment, Topic};

#[cfg(test)]
mod tests;
