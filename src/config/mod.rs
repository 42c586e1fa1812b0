//! Broker, topic and client settings. Nothing here does I/O: the caller passes in the file's bytes, the
//! environment, and a function that reads the files which they name.
//!
//! `schema` defines the settings. `explicit` merges flags, the environment and the `.properties` file, and
//! `layers` puts dynamic settings above those and defaults below. `broker`, `topic` and `dynamic` turn the
//! values into the typed structs that the rest of ringlane reads. `describe` and `alter` serve the admin APIs.
//!
//! # How to add a setting
//!
//! 1. Add a row to `SETTINGS` in `schema/table.rs`. The row alone makes the setting parsed, range-checked,
//!    described and settable through a `RINGLANE_` variable. If its key is in `schema/kafka_only.txt`, remove
//!    it from there.
//! 2. Add a field to the struct that matches the row, and fill it in:
//!
//!    | Row                     | Struct            | Filled in by                             |
//!    |-------------------------|-------------------|------------------------------------------|
//!    | `broker(..)`            | [`BrokerConfig`]  | `from_settings` in `broker/mod.rs`       |
//!    | `broker(..).dynamic()`  | [`DynamicConfig`] | `BrokerConfig::dynamic` in `dynamic.rs`  |
//!    | `topic(..)`             | [`TopicConfig`]   | `TopicDefaults::config` in `topic.rs`    |
//!
//! 3. Topic settings and dynamic settings are stored in the metadata, which older releases also read. Set such
//!    a row's `since` to a feature level that those releases lack; see `protocol/types/feature_level.rs`.
//! 4. Add a row to `docs/reference/settings.md`.
//!
//! The tests in `tests/feature_levels.rs` and `tests/manual.rs` fail if step 3 or 4 is missed.

mod address;
mod alter;
mod broker;
mod client;
mod describe;
mod dynamic;
mod error;
mod explicit;
mod group;
mod jaas;
mod kafka_import;
mod kafka_variables;
mod layers;
mod no_effect;
mod properties;
mod provider_url;
mod providers;
mod schema;
mod secret;
mod sources;
mod spelling;
mod tls_files;
mod topic;
mod units;

pub use address::HostPort;
pub use alter::{EditOperation, SettingEdit};
pub use broker::authorizer::AuthorizerConfig;
pub use broker::bucket::{BUCKET_URL, BucketConfig, BucketUrl, Cloud};
pub use broker::coordinators::{GroupConfig, TransactionConfig};
pub use broker::cpus::CpuPinning;
pub use broker::listener_security::{
    ClientAuth, ListenerSecurity, PlainUsers, SaslMechanism, TlsConfig, TlsSource,
};
pub use broker::listeners::ListenerConfig;
pub use broker::memory::DEFAULT_SHARD_MEMORY_BYTES;
pub use broker::oauth::{JwksConfig, OAuthConfig};
pub use broker::{BrokerConfig, FetchMode, IoBackend, LoggingConfig};
pub use client::{ClientConfig, OAuthLogin, SaslCredentials};
pub use describe::DescribedSetting;
pub use dynamic::{
    DynamicConfig, DynamicSettings, REASSIGNMENT_RATE, StoredSettings, check_dynamic_settings, has_no_effect,
    reassignment_rate,
};
pub use error::ConfigError;
pub use explicit::{BOOTSTRAP_VARIABLE, CLIENT_CONFIG_VARIABLE};
pub use group::{
    Assignor, AutoOffsetReset, ConsumerGroupConfig, DeadLetterSettings, GroupSettings, GroupTiming,
    ShareSettings, is_group_setting,
};
pub use kafka_import::KafkaRetentionSettings;
pub use layers::ConfigSource;
pub use no_effect::settings_without_effect;
pub use provider_url::ProviderUrl;
pub use schema::principal_mapping::PrincipalRules;
pub use schema::table::{dynamic_setting_level, topic_setting_level};
pub use secret::Secret;
pub use sources::{ConfigSources, HostFiles};
pub use tls_files::{MovedTlsFiles, check_one_key_for_each_tls_file, is_tls_file_key};
pub use topic::{
    ACCEPTS_DEAD_LETTERS, Durability, LOG_STORAGE, MIN_ISR, RemoteStorage, SubjectNameStrategy, TopicConfig,
    TopicDefaults, TopicKind, TopicOverrides, USES_BUCKET, default_min_isr, ignored_topic_settings,
};
pub use units::{SIZE_UNITS, TIME_UNITS, quantity, without_unit};

#[cfg(test)]
mod tests {
    mod broker;
    mod drop_in;
    mod feature_levels;
    mod manual;
    mod peers;
    mod properties;
    mod security;
    mod topic;
}
