//! A broker's static settings, typed and checked against each other. Each file in this directory builds one
//! part of [`BrokerConfig`].

pub mod authorizer;
pub mod bucket;
pub mod coordinators;
pub mod cpus;
pub mod listener_security;
pub mod listeners;
pub mod memory;
pub mod oauth;
mod oauth_lookup;
mod peer_security;
mod peers;

use std::path::PathBuf;

use authorizer::AuthorizerConfig;
use coordinators::{GroupConfig, StateTopicConfig, TransactionConfig};
use cpus::CpuPinning;
use listener_security::TlsConfig;
use listeners::ListenerConfig;

use super::address::HostPort;
use super::error::{ConfigError, Errors, quoted};
use super::explicit::ExplicitSettings;
use super::schema::principal_mapping::PrincipalRules;
use super::schema::table;
use super::schema::value::items;
use super::secret::Secret;
use super::sources::{ConfigSources, HostFiles};
use super::topic::TopicDefaults;
use crate::protocol::types::{NodeId, OFFSETS_TOPIC, SCHEMAS_TOPIC, TRANSACTIONS_TOPIC};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchMode {
    ZeroCopy,
    Copy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IoBackend {
    /// io_uring where the host allows it, and otherwise epoll.
    #[default]
    Auto,
    IoUring,
    Epoll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoggingConfig {
    pub is_json: bool,
    pub level: tracing::Level,
}

/// The settings that the broker started with. [`Self::dynamic`] gives those that can change at run time.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokerConfig {
    pub data_dir: PathBuf,
    /// False on a node that is only a controller, which holds no partitions and serves no Kafka clients.
    pub is_broker: bool,
    /// The listeners for Kafka clients. There is at least one. On a node that is no broker they are the
    /// controller's, and only lend their security settings to the other listeners.
    pub listeners: Vec<ListenerConfig>,
    pub has_explicit_listener: bool,
    pub json_listener: Option<ListenerConfig>,
    pub registry_listener: Option<ListenerConfig>,
    pub admin_listener: Option<ListenerConfig>,
    /// Whether `admin.security.protocol` was set to a protocol without authentication. ACLs then do not apply
    /// to the admin listener.
    pub is_admin_open: bool,
    pub peer_tls: Option<TlsConfig>,
    pub peer_principal_rules: PrincipalRules,
    /// `peer.secret`, then `peer.secret.previous` if it is set. `None` stands for a node without a secret.
    pub peer_secrets: Vec<Option<Secret>>,
    pub authorizer: AuthorizerConfig,
    pub authentication_timeout_ms: u64,
    pub failed_authentication_delay_ms: u64,
    pub logging: LoggingConfig,
    pub shards: Option<usize>,
    pub cpus: CpuPinning,
    /// Always set if there are `voters`.
    pub node_id: Option<NodeId>,
    /// The peer listener's address. Always set if there are `voters`. It may be a wildcard, and may have port
    /// 0.
    pub peer_listen: Option<HostPort>,
    /// In id order; empty for a node that starts as a cluster of one.
    pub voters: Vec<(NodeId, HostPort)>,
    /// The initial voters' peer addresses, if their ids are not given. Then `voters` is empty.
    pub bootstrap_servers: Vec<HostPort>,
    /// An index into `listeners`.
    pub inter_broker_listener: usize,
    /// Where other nodes reach the peer listener, unless `voters` says so.
    pub peer_advertise: Option<HostPort>,
    pub broker_session_timeout_ms: u64,
    pub broker_heartbeat_interval_ms: u64,
    pub replica_lag_time_max_ms: u64,
    pub auto_leader_rebalance: bool,
    pub leader_imbalance_check_ms: u64,
    pub rack: Option<String>,
    /// Whether leaders send consumers to a follower in their rack.
    pub selects_read_replicas: bool,
    pub max_partitions: usize,
    pub io_backend: IoBackend,
    pub fetch_mode: FetchMode,
    /// For the whole process. `None` until [`Self::fit_memory`] has chosen one.
    pub memory_limit_bytes: Option<usize>,
    pub request_max_bytes: usize,
    pub page_max_partitions: usize,
    pub send_buffer_bytes: Option<usize>,
    pub connections_follow_partitions: bool,
    pub fetch_session_slots: usize,
    /// `u64::MAX` means never.
    pub connections_max_idle_ms: u64,
    pub connections_max_stall_ms: u64,
    pub max_inflated_bytes: usize,
    /// The limit for each shard.
    pub max_producer_ids: usize,
    pub retention_check_interval_ms: u64,
    pub cleaner_enable: bool,
    pub wal_append_bytes: u64,
    pub segment_reuse_bytes: u64,
    pub segment_reuse_ms: u64,
    pub wal_bytes: u64,
    pub scrub_bytes_per_second: u64,
    pub scrub_interval_ms: u64,
    pub initial_task_delay_ms: u64,
    pub bucket: Option<bucket::BucketConfig>,
    pub restore_point_interval_ms: u64,
    pub restore_point_retention_ms: u64,
    pub is_restore_point_retention_set: bool,
    pub groups: GroupConfig,
    pub transactions: TransactionConfig,
    pub topic_defaults: TopicDefaults,
}

impl BrokerConfig {
    /// Also returns warnings, for the caller to log.
    pub fn load(sources: &ConfigSources) -> Result<(Self, Vec<String>), ConfigError> {
        let (mut errors, mut warnings) = (Errors::default(), Vec::new());
        let explicit = ExplicitSettings::gather(sources, &mut errors, &mut warnings);
        let config = Self::from_settings(&explicit, sources.host, &mut errors, &mut warnings);
        errors.finish(config).map(|config| (config, warnings))
    }

    fn from_settings(
        explicit: &ExplicitSettings,
        host: Option<HostFiles>,
        errors: &mut Errors,
        warnings: &mut Vec<String>,
    ) -> Option<Self> {
        let value = |key| explicit.or_default(key);
        let optional = |key| explicit.get(key).map(|entry| &entry.value);
        // Every part is checked before any is missed.
        let data_dir = errors.note(data_dir(explicit, host, warnings));
        let cpus = errors.note(explicit.get("cpus").map_or(Ok(CpuPinning::FirstAvailable), |entry| {
            CpuPinning::parse(entry.value.text()).map_err(|problem| entry.invalid(problem))
        }));
        let authorizer = errors.note(AuthorizerConfig::from_settings(explicit, warnings));
        let peer_secrets = errors.note(peer_security::peer_secrets(explicit));
        let groups = errors.note(GroupConfig::from_settings(explicit));
        let topic_defaults = errors.note(TopicDefaults::from_settings(explicit));
        let bucket = errors.note(bucket::BucketConfig::from_settings(explicit));
        errors.note(check_heartbeat(explicit));
        let peers = errors.note(peers::peer_config(explicit, warnings));
        let has_peers = peers.as_ref().is_some_and(|peers| peers.listen.is_some());
        let peer_tls = errors.note(if has_peers { peer_security::peer_tls(explicit) } else { Ok(None) });
        let listeners = listeners::kafka_listeners(explicit, errors, warnings)?;
        let admin = errors.note(listeners::admin_listener(explicit, &listeners, warnings));
        let json = errors.note(listeners::json_listener(explicit, &listeners, warnings));
        let registry = errors.note(listeners::registry_listener(explicit, &listeners, warnings));
        let (peers, admin, (peer_tls, peer_principal_rules)) = (peers?, admin?, peer_tls?.unzip());
        let inter_broker_listener = peers::inter_broker_listener(explicit, &listeners);
        if has_peers {
            warnings.extend(peer_security::weak_password_warning(explicit));
        }
        let mut config = Self {
            data_dir: data_dir?,
            is_broker: listeners::has_role(explicit, "broker"),
            has_explicit_listener: explicit.highest_precedence(&["listen", "listeners"]).is_some(),
            json_listener: json?,
            registry_listener: registry?,
            is_admin_open: explicit.get("admin.security.protocol").is_some()
                && admin.as_ref().is_some_and(|admin| !admin.security.authenticates()),
            admin_listener: admin,
            peer_listen: peers
                .listen
                .map(|listen| listen.or_beside(&listeners[inter_broker_listener].address)),
            inter_broker_listener,
            listeners,
            peer_tls,
            peer_principal_rules: peer_principal_rules.unwrap_or_default(),
            peer_secrets: peer_secrets?,
            authorizer: authorizer?,
            authentication_timeout_ms: value("connections.max.login.ms").number(),
            failed_authentication_delay_ms: value("connection.failed.authentication.delay.ms").number(),
            logging: LoggingConfig {
                is_json: value("logging.format").text() == "json",
                level: value("logging.level").text().parse().expect("the table allows only levels"),
            },
            shards: optional("shards").map(|shards| shards.number()),
            cpus: cpus?,
            node_id: peers.node,
            voters: peers.voters,
            bootstrap_servers: peers.bootstrap_servers,
            peer_advertise: peers.advertise,
            broker_session_timeout_ms: value("broker.session.timeout.ms").number(),
            broker_heartbeat_interval_ms: value("broker.heartbeat.interval.ms").number(),
            replica_lag_time_max_ms: value("replica.lag.time.max.ms").number(),
            auto_leader_rebalance: value("auto.leader.rebalance.enable").is_true(),
            leader_imbalance_check_ms: value("leader.imbalance.check.interval.seconds")
                .number::<u64>()
                .saturating_mul(1000),
            rack: explicit.non_empty("broker.rack").map(|rack| rack.value.text().to_owned()),
            selects_read_replicas: value("replica.selector.class").text() == table::RACK_AWARE_SELECTOR,
            max_partitions: value("max.partitions").number(),
            io_backend: match value("io.backend").text() {
                "io_uring" => IoBackend::IoUring,
                "epoll" => IoBackend::Epoll,
                _ => IoBackend::Auto,
            },
            fetch_mode: if value("fetch.mode").text() == "copy" {
                FetchMode::Copy
            } else {
                FetchMode::ZeroCopy
            },
            memory_limit_bytes: optional("memory.limit.bytes").map(|limit| limit.number()),
            request_max_bytes: value("socket.request.max.bytes").number(),
            page_max_partitions: value("max.request.partition.size.limit").number(),
            send_buffer_bytes: usize::try_from(value("socket.send.buffer.bytes").number::<i64>()).ok(),
            connections_follow_partitions: value("connections.follow.partitions").is_true(),
            fetch_session_slots: value("max.incremental.fetch.session.cache.slots").number(),
            connections_max_idle_ms: u64::try_from(value("connections.max.idle.ms").number::<i64>())
                .unwrap_or(u64::MAX),
            connections_max_stall_ms: value("connections.max.stall.ms").number(),
            max_inflated_bytes: value("message.max.inflated.bytes").number(),
            max_producer_ids: value("max.producer.ids.per.shard").number(),
            retention_check_interval_ms: value("log.retention.check.interval.ms").number(),
            cleaner_enable: value("log.cleaner.enable").is_true(),
            segment_reuse_bytes: value("log.segment.reuse.bytes").number(),
            segment_reuse_ms: value("log.segment.reuse.ms").number(),
            wal_append_bytes: value("log.wal.append.bytes").number(),
            wal_bytes: value("log.wal.bytes").number(),
            scrub_bytes_per_second: value("log.scrub.bytes.per.second").number(),
            scrub_interval_ms: value("log.scrub.interval.ms").number(),
            initial_task_delay_ms: value("log.initial.task.delay.ms").number(),
            bucket: None,
            restore_point_interval_ms: value("restore.point.interval.ms").number(),
            restore_point_retention_ms: value("restore.point.retention.ms").number(),
            is_restore_point_retention_set: explicit.get("restore.point.retention.ms").is_some(),
            groups: groups?,
            transactions: TransactionConfig::from_settings(explicit),
            topic_defaults: topic_defaults?,
        };
        bucket?.into_iter().for_each(|it| config.use_bucket(it));
        Some(config)
    }

    /// The Kafka, JSON, registry and admin listeners. The peer listener is not included.
    pub fn all_listeners(&self) -> impl Iterator<Item = &ListenerConfig> {
        self.client_listeners().chain(&self.admin_listener)
    }

    /// The Kafka, JSON and registry listeners, which dynamic settings may name.
    pub(super) fn client_listeners(&self) -> impl Iterator<Item = &ListenerConfig> {
        self.listeners.iter().chain(&self.json_listener).chain(&self.registry_listener)
    }

    /// `None` unless a coordinator or the schema registry keeps its state in this topic.
    pub fn state_topic(&self, topic: &str) -> Option<StateTopicConfig> {
        match topic {
            OFFSETS_TOPIC => Some(self.groups.state_topic),
            TRANSACTIONS_TOPIC => Some(self.transactions.state_topic),
            SCHEMAS_TOPIC => Some(StateTopicConfig { partitions: 1, ..self.groups.state_topic }),
            _ => None,
        }
    }
}

fn check_heartbeat(explicit: &ExplicitSettings) -> Result<(), ConfigError> {
    let keys = ["broker.heartbeat.interval.ms", "broker.session.timeout.ms"];
    let [interval_ms, timeout_ms] = keys.map(|key| explicit.or_default(key).number::<u64>());
    match explicit.highest_precedence(&keys).filter(|_| interval_ms >= timeout_ms) {
        Some(entry) => Err(entry.invalid(format!(
            "a heartbeat every {interval_ms} ms cannot keep a session of {timeout_ms} ms alive; {} must be less than {}",
            keys[0], keys[1]
        ))),
        None => Ok(()),
    }
}

/// Of several directories, it is the one that holds this node's data, or else the first.
fn data_dir(
    explicit: &ExplicitSettings,
    host: Option<HostFiles>,
    warnings: &mut Vec<String>,
) -> Result<PathBuf, ConfigError> {
    let Some(entry) = explicit.highest_precedence(&["data-dir", "log.dirs", "log.dir"]) else {
        return Ok(explicit.or_default("log.dirs").text().into());
    };
    let text = entry.value.text();
    let dirs: Vec<_> = if entry.key == "data-dir" { vec![text] } else { items(text).collect() };
    if matches!(dirs[..], [] | [""]) {
        return Err(entry.invalid("no directory is given"));
    }
    if let Some(dir) = dirs.iter().find(|dir| **dir == "~" || dir.starts_with("~/")) {
        return Err(
            entry.invalid(format!("only a shell expands the ~ in {}; give the full path", quoted(dir)))
        );
    }
    let is_used = |dir: &&&str| host.is_some_and(|host| (host.is_data_dir)(dir.as_ref()));
    let dir = match dirs.iter().filter(is_used).collect::<Vec<_>>()[..] {
        [] => dirs[0],
        [used] => used,
        _ => return Err(entry.invalid("several of these hold a node's data; list only one directory")),
    };
    if dirs.len() > 1 {
        warnings.push(format!(
            "{}: ringlane keeps its data in one directory, and of these {} uses only {dir:?}. To use all the disks, combine them into one volume",
            entry.origin,
            dirs.len()
        ));
    }
    Ok(dir.into())
}
