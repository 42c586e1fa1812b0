//! Settings: one table of them, read from flags, the environment and a `.properties` file.
//!
//! Nothing here does I/O: the caller hands in the file's bytes and the environment.

mod address;
mod broker;
mod client;
mod coordinators;
mod cpus;
mod describe;
mod edit;
mod error;
mod foreign;
mod imported;
mod keys;
mod layers;
mod listeners;
mod live;
mod memory;
mod peers;
mod principals;
mod properties;
mod protection;
mod security;
mod sources;
mod table;
mod topic;
mod value;

pub use address::HostPort;
pub use broker::{BrokerConfig, FetchMode, Logging};
pub use client::{ClientConfig, Login};
pub use coordinators::{GroupConfig, TransactionConfig};
pub use cpus::Cpus;
pub use describe::Described;
pub use edit::{Edit, Operation};
pub use error::ConfigError;
pub use imported::KafkaSettings;
pub use listeners::Listener;
pub use live::{Live, LiveSettings, MOVE_RATE, StoredSettings, check_live, is_without_effect, move_rate};
pub use memory::SHARD_BYTES;
pub use principals::PrincipalRules;
pub use protection::{ClientAuth, KEYSTORE_ADVICE, Mechanism, Protection, Tls};
pub use security::{Authorizer, Secret};
pub use sources::Sources;
pub use table::{level_of, live_level_of};
pub use topic::{
    Durability, LOG_STORAGE, MIN_ISR, TopicConfig, TopicDefaults, TopicKind, TopicOverrides, default_min_isr,
    ignored_topic_settings,
};

#[cfg(test)]
mod tests {
    mod broker;
    mod levels;
    mod manual;
    mod peers;
    mod properties;
    mod security;
    mod topic;
}
