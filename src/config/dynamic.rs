//! Dynamic broker settings: those that AlterConfigs can change while the broker runs.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::broker::BrokerConfig;
use super::broker::listeners::{ConnectionLimits, ListenerConfig};
use super::error::{ConfigError, Origin, invalid_in_request as invalid};
use super::layers::{ConfigSource, Layers, Values};
use super::schema::ip_limits::{IP_LIMITS_KEY, parse_ip_limits};
use super::schema::kafka_only;
use super::schema::keys::{nearest_key, parse_for_broker};
use super::schema::listener_keys::{is_same_listener, split_listener_key};
use super::schema::table::{self, Scope, Setting};
use super::schema::value::{Value, ValueType};
use super::tls_files::{MovedTlsFiles, TLS_FILE_KEYS};
use super::topic::{MIN_ISR, TopicDefaults, compaction_lag_conflict};

/// How fast a node copies the replicas that are reassigned to it, in bytes per second.
pub const REASSIGNMENT_RATE: &str = "follower.replication.throttled.rate";
/// Kafka's tools set these, so they are stored and described. They have no effect.
pub(super) const IGNORED_DYNAMIC_KEYS: [&str; 11] = [
    "background.threads",
    "leader.replication.throttled.rate",
    "log.cleaner.io.buffer.load.factor",
    "log.cleaner.io.buffer.size",
    "log.cleaner.io.max.bytes.per.second",
    "log.cleaner.threads",
    "num.io.threads",
    "num.network.threads",
    "num.recovery.threads.per.data.dir",
    "num.replica.fetchers",
    "sasl.kerberos.min.time.before.relogin",
];

/// The dynamic settings of one broker or of the whole cluster, as the text that was sent.
pub type DynamicSettings = BTreeMap<String, String>;

/// The settings in the metadata that apply to one broker.
#[derive(Default)]
pub struct StoredSettings {
    pub broker: DynamicSettings,
    pub cluster: DynamicSettings,
    /// The settings from the `server.properties` of the Kafka cluster that the data was imported from.
    pub imported: DynamicSettings,
}

/// The effective values of the settings that can change at run time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DynamicConfig {
    pub topic_defaults: TopicDefaults,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub default_partitions: i32,
    default_replicas: Option<usize>,
    pub fetch_max_bytes: usize,
    pub max_connections: usize,
    max_connections_per_ip: usize,
    ip_limits: BTreeMap<IpAddr, usize>,
    pub max_connections_per_second: usize,
    /// Each with its listener's name and its key, highest precedence first.
    listener_limits: Vec<(String, &'static str, usize)>,
    pub producer_id_expiration_ms: u64,
    pub cleaner_backoff_ms: u64,
    pub cleaner_buffer_bytes: usize,
    pub tls_files: MovedTlsFiles,
}

impl DynamicConfig {
    pub fn default_replicas(&self, voters: usize) -> usize {
        self.default_replicas.unwrap_or(default_replication_factor(voters))
    }

    pub fn limits_of(&self, listener: &ListenerConfig) -> ConnectionLimits {
        let changed = |wanted| {
            let mut limits = self.listener_limits.iter();
            limits
                .find(|(name, key, _)| *key == wanted && is_same_listener(name, &listener.name))
                .map(|it| it.2)
        };
        ConnectionLimits {
            open: changed("max.connections").unwrap_or(listener.limits.open),
            per_second: changed("max.connection.creation.rate").unwrap_or(listener.limits.per_second),
        }
    }

    pub fn max_connections_from(&self, address: IpAddr) -> usize {
        self.ip_limits.get(&address.to_canonical()).copied().unwrap_or(self.max_connections_per_ip)
    }
}

pub(super) fn default_replication_factor(voters: usize) -> usize {
    voters.clamp(1, 3)
}

impl BrokerConfig {
    /// In order of precedence: this broker's dynamic settings, the cluster's, the static settings, and those
    /// imported from Kafka.
    pub fn dynamic(&self, StoredSettings { broker, cluster, imported }: &StoredSettings) -> DynamicConfig {
        let changed =
            [(ConfigSource::DynamicBroker, values(broker)), (ConfigSource::DynamicCluster, values(cluster))];
        let layers = Layers(
            [&changed[..], &self.topic_defaults.0.0, &[(ConfigSource::StaticBroker, values(imported))]]
                .concat(),
        );
        let setting = |key| table::by_broker_key(key).expect("the name is in the table");
        let value = |key| layers.value(setting(key));
        DynamicConfig {
            auto_create_topics: value("auto.create.topics.enable").is_true(),
            delete_topics: value("delete.topic.enable").is_true(),
            default_partitions: value("num.partitions").number(),
            default_replicas: layers.first(setting("default.replication.factor")).map(|count| count.number()),
            fetch_max_bytes: value("fetch.max.bytes").number(),
            max_connections: value("max.connections").number(),
            max_connections_per_ip: value("max.connections.per.ip").number(),
            ip_limits: parse_ip_limits(value(IP_LIMITS_KEY).text()).expect("it was checked"),
            max_connections_per_second: value("max.connection.creation.rate").number(),
            listener_limits: broker.iter().chain(cluster).filter_map(listener_limit).collect(),
            producer_id_expiration_ms: value("producer.id.expiration.ms").number(),
            cleaner_backoff_ms: value("log.cleaner.backoff.ms").number(),
            cleaner_buffer_bytes: value("log.cleaner.dedupe.buffer.size").number(),
            tls_files: self.moved_tls_files(broker),
            topic_defaults: TopicDefaults(layers),
        }
    }
}

fn listener_limit((key, text): (&String, &String)) -> Option<(String, &'static str, usize)> {
    let (listener, own_key) = split_listener_key(key)?;
    Some((listener.to_owned(), own_key, parse(key, text).ok()?.1.number()))
}

pub fn reassignment_rate(settings: &DynamicSettings) -> Option<u64> {
    settings.get(REASSIGNMENT_RATE)?.trim().parse().ok().filter(|&rate| rate > 0)
}

impl BrokerConfig {
    /// Refuses a key for a listener that is not here, or whose settings cannot change.
    pub fn check_dynamic_listener_key(&self, key: &str) -> Result<(), ConfigError> {
        let Some((name, _)) = split_listener_key(key) else { return Ok(()) };
        let names: Vec<_> = self.client_listeners().map(|it| it.name.to_ascii_lowercase()).collect();
        let problem = || invalid(key, format!("the listener must be one of {}", names.join(", ")));
        names.iter().any(|it| it == name).then_some(()).ok_or_else(problem)
    }
}

pub fn has_no_effect(key: &str) -> bool {
    IGNORED_DYNAMIC_KEYS.contains(&key) || table::by_broker_key(key).is_some_and(|setting| !setting.honoured)
}

/// Whether `settings` may be stored, for the whole cluster or for one broker.
pub fn check_dynamic_settings(settings: &DynamicSettings, is_cluster: bool) -> Result<(), ConfigError> {
    for (key, text) in settings {
        if IGNORED_DYNAMIC_KEYS.contains(&&**key) {
            ValueType::Text.parse(text).map_err(|problem| invalid(key, problem))?;
            continue;
        }
        if key == REASSIGNMENT_RATE {
            reassignment_rate(settings)
                .ok_or_else(|| invalid(key, "expected a number of bytes per second, at least 1"))?;
            continue;
        }
        let (setting, value) = parse(key, text)?;
        // A limit of 0 would survive a restart, and nobody could connect to undo it.
        if setting.name.starts_with("max.connections") && value == Value::Number(0) {
            return Err(invalid(key, "0 would lock everyone out"));
        }
        if ["unclean.leader.election.enable", MIN_ISR].contains(&setting.name) && !is_cluster {
            return Err(invalid(key, "the controller uses this setting, so set it for the whole cluster"));
        }
    }
    compaction_lag_conflict(&values(settings))
        .map_or(Ok(()), |problem| Err(invalid("log.cleaner.min.compaction.lag.ms", problem)))
}

pub(super) fn values(settings: &DynamicSettings) -> Values {
    let valid = settings
        .iter()
        .filter(|(key, _)| split_listener_key(key).is_none())
        .filter_map(|(key, text)| parse(key, text).ok());
    valid.map(|(setting, value)| (setting.name, value)).collect()
}

fn parse(key: &str, text: &str) -> Result<(&'static Setting, Value), ConfigError> {
    let setting = dynamic_setting(key)?;
    Ok((setting, parse_for_broker(setting, key, text).map_err(|problem| invalid(key, problem))?))
}

pub(super) fn dynamic_setting(key: &str) -> Result<&'static Setting, ConfigError> {
    const RESTART: &str = "change the broker's file or flags and restart it";
    let key_in_table = split_listener_key(key).map_or(key, |(_, own_key)| own_key);
    let remedy = match table::by_broker_key(key_in_table) {
        Some(setting) if setting.is_dynamic && setting.broker_keys()[0] == key_in_table => {
            return Ok(setting);
        }
        Some(setting) if setting.is_dynamic => format!("set {} instead", setting.broker_keys()[0]),
        Some(Setting { name, scope: Scope::Topic(_), .. }) => format!("set {name} on topics, or {RESTART}"),
        Some(_) if TLS_FILE_KEYS.contains(&key_in_table) => {
            format!("set listener.name.NAME.{key_in_table} for one broker, or {RESTART}")
        }
        Some(_) => RESTART.to_owned(),
        None if kafka_only::is_known(key) => RESTART.to_owned(),
        None => {
            return Err(ConfigError::Unknown {
                origin: Origin::Request,
                key: key.to_owned(),
                nearest: nearest_key(key),
            });
        }
    };
    Err(ConfigError::ReadOnly { key: key.to_owned(), remedy })
}
