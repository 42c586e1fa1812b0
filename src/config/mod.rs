//! Settings: one table of them, read from flags, the environment and a `.properties` file.
//!
//! Nothing here does I/O: the caller hands in the file's bytes and the environment.

mod address;
mod broker;
mod coordinators;
mod cpus;
mod describe;
mod edit;
mod error;
mod foreign;
mod listeners;
mod peers;
mod properties;
mod sources;
mod table;
mod topic;
mod value;

pub use address::HostPort;
pub use broker::{BrokerConfig, FetchMode};
pub use coordinators::{GroupConfig, TransactionConfig};
pub use cpus::Cpus;
pub use describe::Described;
pub use edit::{Edit, Operation};
pub use error::ConfigError;
pub use sources::Sources;
pub use topic::{
    Durability, LOG_STORAGE, TopicConfig, TopicDefaults, TopicOverrides, ignored_topic_settings,
};

#[cfg(test)]
mod tests {
    mod broker;
    mod manual;
    mod peers;
    mod properties;
    mod topic;
}
