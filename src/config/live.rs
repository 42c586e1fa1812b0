//! The broker's settings that requests can change while it runs.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::broker::BrokerConfig;
use super::error::{ConfigError, Origin, quoted};
use super::foreign;
use super::keys::{nearest_key, parse_for_broker};
use super::layers::{Layers, Source, Values};
use super::table::{self, Scope, Setting};
use super::topic::{MIN_ISR, TopicDefaults, lag_conflict};
use super::value::{Kind, Value, items};

pub const LIMITS_BY_ADDRESS: &str = "max.connections.per.ip.overrides";
/// How fast a node copies replicas that move to it, in bytes a second.
pub const MOVE_RATE: &str = "follower.replication.throttled.rate";
/// Kafka's tools change these, which mean nothing here. They are stored, and shown.
pub(super) const WITHOUT_EFFECT: [&str; 11] = [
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

/// What requests have set for one broker or for all, as it was written.
pub type LiveSettings = BTreeMap<String, String>;

/// What the metadata holds for one broker.
#[derive(Default)]
pub struct StoredSettings {
    pub own: LiveSettings,
    pub cluster: LiveSettings,
    /// What the Kafka that the data came from had in its file.
    pub imported: LiveSettings,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Live {
    pub topic_defaults: TopicDefaults,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub default_partitions: i32,
    default_replicas: Option<usize>,
    pub fetch_max_bytes: usize,
    pub max_connections: usize,
    max_connections_per_ip: usize,
    limits_by_address: BTreeMap<IpAddr, usize>,
}

impl Live {
    pub fn default_replicas(&self, voters: usize) -> usize {
        self.default_replicas.unwrap_or(replicas_for(voters))
    }

    pub fn max_connections_from(&self, address: IpAddr) -> usize {
        self.limits_by_address.get(&address.to_canonical()).copied().unwrap_or(self.max_connections_per_ip)
    }
}

pub(super) fn replicas_for(voters: usize) -> usize {
    voters.clamp(1, 3)
}

impl BrokerConfig {
    /// What is set for this broker beats what is set for the cluster, then what it started with, then Kafka's.
    pub fn live(&self, StoredSettings { own, cluster, imported }: &StoredSettings) -> Live {
        let changed = [(Source::LiveBroker, values(own)), (Source::LiveCluster, values(cluster))];
        let layers =
            Layers([&changed[..], &self.topic_defaults.0.0, &[(Source::Broker, values(imported))]].concat());
        let setting = |key| table::by_broker_key(key).expect("the name is in the table");
        let value = |key| layers.value(setting(key));
        Live {
            auto_create_topics: value("auto.create.topics.enable").is_true(),
            delete_topics: value("delete.topic.enable").is_true(),
            default_partitions: value("num.partitions").number(),
            default_replicas: layers.first(setting("default.replication.factor")).map(|count| count.number()),
            fetch_max_bytes: value("fetch.max.bytes").number(),
            max_connections: value("max.connections").number(),
            max_connections_per_ip: value("max.connections.per.ip").number(),
            limits_by_address: limits_by_address(value(LIMITS_BY_ADDRESS).text()).expect("it was checked"),
            topic_defaults: TopicDefaults(layers),
        }
    }
}

pub fn move_rate(settings: &LiveSettings) -> Option<u64> {
    settings.get(MOVE_RATE)?.trim().parse().ok().filter(|&rate| rate > 0)
}

pub fn is_without_effect(key: &str) -> bool {
    WITHOUT_EFFECT.contains(&key) || table::by_broker_key(key).is_some_and(|setting| !setting.honoured)
}

/// Whether `settings` may be stored, for the whole cluster or for one broker.
pub fn check_live(settings: &LiveSettings, is_cluster: bool) -> Result<(), ConfigError> {
    for (key, text) in settings {
        if WITHOUT_EFFECT.contains(&&**key) {
            Kind::Text.parse(text).map_err(|problem| invalid(key, problem))?;
            continue;
        }
        if key == MOVE_RATE {
            move_rate(settings).ok_or_else(|| invalid(key, "it is a number of bytes a second, from 1"))?;
            continue;
        }
        let (setting, value) = parse(key, text)?;
        // It would outlast a restart, and keep out whoever could undo it.
        if key.starts_with("max.connections") && value == Value::Number(0) {
            return Err(invalid(key, "0 would lock everyone out"));
        }
        if ["unclean.leader.election.enable", MIN_ISR].contains(&setting.name) && !is_cluster {
            return Err(invalid(key, "the controller decides by it, so set it for the whole cluster"));
        }
    }
    lag_conflict(&values(settings))
        .map_or(Ok(()), |problem| Err(invalid("log.cleaner.min.compaction.lag.ms", problem)))
}

pub(super) fn values(settings: &LiveSettings) -> Values {
    let valid = settings.iter().filter_map(|(key, text)| parse(key, text).ok());
    valid.map(|(setting, value)| (setting.name, value)).collect()
}

fn parse(key: &str, text: &str) -> Result<(&'static Setting, Value), ConfigError> {
    let setting = changeable(key)?;
    Ok((setting, parse_for_broker(setting, key, text).map_err(|problem| invalid(key, problem))?))
}

pub(super) fn changeable(key: &str) -> Result<&'static Setting, ConfigError> {
    const RESTART: &str = "change the broker's file or flags and restart it";
    let remedy = match table::by_broker_key(key) {
        Some(setting) if setting.is_live && setting.broker_keys()[0] == key => return Ok(setting),
        Some(setting) if setting.is_live => format!("set {} instead", setting.broker_keys()[0]),
        Some(Setting { name, scope: Scope::Topic(_), .. }) => format!("set {name} on topics, or {RESTART}"),
        Some(_) => RESTART.to_owned(),
        None if foreign::is_known(key) => RESTART.to_owned(),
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

fn invalid(key: &str, problem: impl ToString) -> ConfigError {
    ConfigError::Invalid { origin: Origin::Request, key: key.to_owned(), problem: problem.to_string() }
}

pub fn limits_by_address(list: &str) -> Result<BTreeMap<IpAddr, usize>, String> {
    let limit = |item: &str| {
        let (address, count) = item.rsplit_once(':')?;
        let address: IpAddr = address.trim().trim_matches(['[', ']']).parse().ok()?;
        Some((address.to_canonical(), count.trim().parse().ok()?))
    };
    let malformed = |item| {
        format!("{} is not IP:COUNT, such as 127.0.0.1:200; host names are not looked up", quoted(item))
    };
    items(list).map(|item| limit(item).ok_or_else(|| malformed(item))).collect()
}
