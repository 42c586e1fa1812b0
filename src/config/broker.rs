//! A broker's settings, typed and checked against each other.

use std::path::PathBuf;

use super::address::HostPort;
use super::coordinators::{GroupConfig, JournalConfig, TransactionConfig};
use super::cpus::Cpus;
use super::error::{ConfigError, quoted};
use super::listeners::Listener;
use super::principals::PrincipalRules;
use super::protection::Tls;
use super::security::{self, Authorizer, Secret};
use super::sources::{Given, Sources};
use super::topic::TopicDefaults;
use super::value::items;
use super::{listeners, peers};
use crate::protocol::types::{NodeId, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchMode {
    ZeroCopy,
    Copy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Logging {
    pub is_json: bool,
    pub level: tracing::Level,
}

/// As of the start. [`Self::live`] has the settings that can change.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokerConfig {
    pub data_dir: PathBuf,
    /// For Kafka's clients; at least one.
    pub listeners: Vec<Listener>,
    pub is_listen_given: bool,
    pub json: Option<Listener>,
    pub admin: Option<Listener>,
    /// Whether its own protocol was given, and asks for nobody's name. ACLs then do not bind it.
    pub is_admin_open: bool,
    pub peer_tls: Option<Tls>,
    pub peer_principal_rules: PrincipalRules,
    /// Its own, and then the one that other nodes may still have. `None` is no secret at all.
    pub peer_secrets: Vec<Option<Secret>>,
    pub authorizer: Authorizer,
    pub login_max_ms: u64,
    pub failed_login_delay_ms: u64,
    pub logging: Logging,
    pub shards: Option<usize>,
    pub cpus: Cpus,
    /// Always given where there are `voters`.
    pub node_id: Option<NodeId>,
    /// Always given where there are `voters`. May be a wildcard, and may have port 0.
    pub peer_listen: Option<HostPort>,
    /// In id order; empty for a node that starts as a cluster of one.
    pub voters: Vec<(NodeId, HostPort)>,
    pub broker_session_timeout_ms: u64,
    pub broker_heartbeat_interval_ms: u64,
    pub replica_lag_time_max_ms: u64,
    pub auto_leader_rebalance: bool,
    pub leader_imbalance_check_ms: u64,
    pub rack: Option<String>,
    pub max_partitions: usize,
    pub fetch_mode: FetchMode,
    /// For the whole process. `None` until [`Self::fit_memory`] has chosen one.
    pub memory_limit_bytes: Option<usize>,
    pub request_max_bytes: usize,
    pub fetch_session_slots: usize,
    /// `u64::MAX` means never.
    pub connections_max_idle_ms: u64,
    pub connections_max_stall_ms: u64,
    pub max_connections_per_second: usize,
    pub max_inflated_bytes: usize,
    pub producer_id_expiration_ms: i64,
    /// Of one shard.
    pub max_producer_ids: usize,
    pub retention_check_interval_ms: u64,
    pub cleaner_enable: bool,
    pub cleaner_backoff_ms: u64,
    pub cleaner_buffer_bytes: usize,
    pub wal_append_bytes: u64,
    pub wal_bytes: u64,
    pub scrub_bytes_per_second: u64,
    pub scrub_interval_ms: u64,
    pub initial_task_delay_ms: u64,
    pub groups: GroupConfig,
    pub transactions: TransactionConfig,
    pub topic_defaults: TopicDefaults,
}

impl BrokerConfig {
    /// Also returns warnings, for the caller to log.
    pub fn load(sources: &Sources) -> Result<(Self, Vec<String>), ConfigError> {
        let mut warnings = Vec::new();
        let given = Given::gather(sources, &mut warnings)?;
        let listeners = listeners::for_clients(&given, &mut warnings)?;
        let peers = peers::peers(&given, &listeners[0].address)?;
        let value = |key| given.or_default(key);
        let optional = |key| given.get(key).map(|entry| &entry.value);
        let admin = listeners::for_admin(&given, &listeners, &mut warnings)?;
        let (peer_tls, peer_principal_rules) =
            if peers.listen.is_some() { security::peer_tls(&given)?.unzip() } else { (None, None) };
        let config = Self {
            data_dir: data_dir(&given)?,
            is_listen_given: given.strongest(&["listen", "listeners"]).is_some(),
            json: listeners::for_json(&given, &listeners, &mut warnings)?,
            is_admin_open: given.get("admin.security.protocol").is_some()
                && admin.as_ref().is_some_and(|admin| !admin.protection.authenticates()),
            admin,
            listeners,
            peer_tls,
            peer_principal_rules: peer_principal_rules.unwrap_or_default(),
            peer_secrets: security::peer_secrets(&given)?,
            authorizer: Authorizer::from_given(&given, &mut warnings)?,
            login_max_ms: value("connections.max.login.ms").number(),
            failed_login_delay_ms: value("connection.failed.authentication.delay.ms").number(),
            logging: Logging {
                is_json: value("logging.format").text() == "json",
                level: value("logging.level").text().parse().expect("the table allows only levels"),
            },
            shards: optional("shards").map(|shards| shards.number()),
            cpus: match given.get("cpus") {
                Some(entry) => Cpus::parse(entry.value.text()).map_err(|problem| entry.invalid(problem))?,
                None => Cpus::First,
            },
            node_id: peers.node,
            peer_listen: peers.listen,
            voters: peers.voters,
            broker_session_timeout_ms: value("broker.session.timeout.ms").number(),
            broker_heartbeat_interval_ms: value("broker.heartbeat.interval.ms").number(),
            replica_lag_time_max_ms: value("replica.lag.time.max.ms").number(),
            auto_leader_rebalance: value("auto.leader.rebalance.enable").is_true(),
            leader_imbalance_check_ms: value("leader.imbalance.check.interval.seconds")
                .number::<u64>()
                .saturating_mul(1000),
            rack: given.non_empty("broker.rack").map(|rack| rack.value.text().to_owned()),
            max_partitions: value("max.partitions").number(),
            fetch_mode: if value("fetch.mode").text() == "copy" {
                FetchMode::Copy
            } else {
                FetchMode::ZeroCopy
            },
            memory_limit_bytes: optional("memory.limit.bytes").map(|limit| limit.number()),
            request_max_bytes: value("socket.request.max.bytes").number(),
            fetch_session_slots: value("max.incremental.fetch.session.cache.slots").number(),
            connections_max_idle_ms: u64::try_from(value("connections.max.idle.ms").number::<i64>())
                .unwrap_or(u64::MAX),
            connections_max_stall_ms: value("connections.max.stall.ms").number(),
            max_connections_per_second: value("max.connection.creation.rate").number(),
            max_inflated_bytes: value("message.max.inflated.bytes").number(),
            producer_id_expiration_ms: value("producer.id.expiration.ms").number(),
            max_producer_ids: value("max.producer.ids.per.shard").number(),
            retention_check_interval_ms: value("log.retention.check.interval.ms").number(),
            cleaner_enable: value("log.cleaner.enable").is_true(),
            cleaner_backoff_ms: value("log.cleaner.backoff.ms").number(),
            cleaner_buffer_bytes: value("log.cleaner.dedupe.buffer.size").number(),
            wal_append_bytes: value("log.wal.append.bytes").number(),
            wal_bytes: value("log.wal.bytes").number(),
            scrub_bytes_per_second: value("log.scrub.bytes.per.second").number(),
            scrub_interval_ms: value("log.scrub.interval.ms").number(),
            initial_task_delay_ms: value("log.initial.task.delay.ms").number(),
            groups: GroupConfig::from_given(&given),
            transactions: TransactionConfig::from_given(&given),
            topic_defaults: TopicDefaults::from_given(&given)?,
        };
        if config.broker_heartbeat_interval_ms >= config.broker_session_timeout_ms
            && let Some(entry) =
                given.strongest(&["broker.heartbeat.interval.ms", "broker.session.timeout.ms"])
        {
            return Err(entry.invalid(format!(
                "a heartbeat every {} ms cannot keep a session of {} ms alive; broker.heartbeat.interval.ms \
                 must be less than broker.session.timeout.ms",
                config.broker_heartbeat_interval_ms, config.broker_session_timeout_ms
            )));
        }
        Ok((config, warnings))
    }

    /// Every port but the peers'.
    pub fn ports(&self) -> impl Iterator<Item = &Listener> {
        self.listeners.iter().chain(&self.json).chain(&self.admin)
    }

    /// `None` unless a coordinator keeps its state in this topic.
    pub fn journal(&self, topic: &str) -> Option<JournalConfig> {
        match topic {
            OFFSETS_TOPIC => Some(self.groups.journal),
            TRANSACTIONS_TOPIC => Some(self.transactions.journal),
            _ => None,
        }
    }
}

fn data_dir(given: &Given) -> Result<PathBuf, ConfigError> {
    let Some(entry) = given.strongest(&["data-dir", "log.dirs", "log.dir"]) else {
        return Ok(given.or_default("log.dirs").text().into());
    };
    let text = entry.value.text();
    let dirs: Vec<_> = if entry.key == "data-dir" { vec![text] } else { items(text).collect() };
    match dirs[..] {
        [] | [""] => Err(entry.invalid("no directory is given")),
        [dir] if dir == "~" || dir.starts_with("~/") => {
            Err(entry.invalid(format!("only a shell expands the ~ in {}; give the full path", quoted(dir))))
        }
        [dir] => Ok(dir.into()),
        _ => Err(entry.invalid(format!(
            "ringlane keeps its data in one directory, and this lists {}; choose one, or join the disks in a volume",
            dirs.len()
        ))),
    }
}
