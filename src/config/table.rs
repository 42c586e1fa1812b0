//! The one table of settings. One that Kafka has keeps Kafka's name, unit and meaning.

use super::value::Kind::{self, AnyOf, Bool, Number, OneOf, Ratio, Secret, SomeOf, Text};
use super::value::{Value, items};
use crate::protocol::types::FeatureLevel;

pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub scope: Scope,
    /// If false, a value is checked, reported and has no effect.
    pub honoured: bool,
    /// Whether a request can change it for a running broker.
    pub is_live: bool,
    /// The feature level from which the metadata may hold it.
    pub since: FeatureLevel,
    /// The same for its value as a broker's setting.
    pub live_since: FeatureLevel,
    pub help: &'static str,
}

pub enum Scope {
    Broker,
    /// With the broker's names for its default, the strongest first.
    Topic(&'static [&'static str]),
}

const NO_LIMIT: &str = "9223372036854775807";
pub const PROTOCOLS: &[&str] = &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
pub const MECHANISMS: &[&str] = &["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"];

#[rustfmt::skip]
pub static SETTINGS: &[Setting] = &[
    broker("log.dirs", Text, Some("./ringlane-data"),
        "The data directory; only one."),
    broker("log.dir", Text, None,
        "Stands in for log.dirs."),
    broker("listeners", Text, Some("PLAINTEXT://127.0.0.1:9092"),
        "Where clients connect, each as NAME://HOST:PORT."),
    broker("advertised.listeners", Text, None,
        "The address that the clients of each listener are told to use; never a wildcard."),
    broker("json.listen", Text, None,
        "Where JSON lines are taken, as HOST:PORT; off unless given."),
    broker("admin.listen", Text, None,
        "Where metrics, health and the status page are served, as HOST:PORT; off unless given."),
    broker("logging.format", OneOf(&["text", "json"]), Some("text"),
        "The form of the lines on standard error."),
    broker("logging.level", OneOf(&["error", "warn", "info", "debug"]), Some("info"),
        "The least serious of them that is written."),
    broker("listener.security.protocol.map", Text, None,
        "The protocol of each named listener."),
    broker("controller.listener.names", Text, None,
        "Listeners that are not for clients; the first is the peer port."),
    broker("controller.quorum.voters", Text, None,
        "The peer addresses of the first voters, each as ID@HOST:PORT."),
    broker("controller.quorum.bootstrap.servers", Text, None,
        "At most one server: this node. A cluster lists its voters instead."),
    broker("process.roles", SomeOf(&["broker", "controller"]), Some("broker,controller"),
        "A voter has both roles; any other node is a broker."),
    broker("node.id", int(-1), None,
        "This node's id; -1 means not given."),
    broker("broker.id", int(-1), None,
        "Stands in for node.id."),
    broker("broker.rack", Text, None,
        "The rack that clients are told of."),
    broker("shards", Number(1, 256), None,
        "How many shards run; by default one for each usable CPU."),
    broker("cpus", Text, None,
        "The CPUs to pin shards to, such as 0-3,8, or none."),
    broker("memory.limit.bytes", long(16 << 20), None,
        "The budget for caches and requests; by default 256 MiB a shard, and at most half of the memory that the process may use."),
    broker("auto.create.topics.enable", Bool, Some("true"),
        "Whether asking for a missing topic creates it.").live(),
    broker("delete.topic.enable", Bool, Some("true"),
        "Whether topics can be deleted.").live(),
    broker("num.partitions", int(1), Some("1"),
        "The partitions of a topic that names no number.").live(),
    broker("default.replication.factor", Number(1, i16::MAX as i64), None,
        "The replicas of a topic that names no number; by default one for each voter, up to three.").live(),
    broker("max.partitions", int(1), Some("100000"),
        "The most partitions of all topics together."),
    broker("fetch.mode", OneOf(&["zero-copy", "copy"]), Some("zero-copy"),
        "copy is the control that shows what zero-copy saves."),
    broker("fetch.max.bytes", int(1024), Some("57671680"),
        "The most bytes of records in a fetch reply.").live(),
    broker("max.incremental.fetch.session.cache.slots", int(0), Some("1000"),
        "The most fetch sessions."),
    broker("socket.request.max.bytes", int(1), Some("104857600"),
        "The largest request."),
    broker("message.max.inflated.bytes", int(1), Some("134217728"),
        "The most that one batch may decompress to."),
    broker("max.connections", int(0), Some("2147483647"),
        "The most client connections.").live(),
    broker("max.connections.per.ip", int(0), Some("2147483647"),
        "The most client connections from one address.").live(),
    broker("max.connections.per.ip.overrides", Text, Some(""),
        "Other limits for some addresses, each as IP:COUNT.").live(),
    broker("max.connection.creation.rate", int(1), Some("2147483647"),
        "The most new client connections in a second; further ones wait."),
    broker("connections.max.idle.ms", long(i64::MIN), Some("600000"),
        "An idle connection is closed after this; negative means never."),
    broker("connections.max.stall.ms", long(1), Some("30000"),
        "A client that holds memory and makes no progress is closed after this."),
    broker("producer.id.expiration.ms", int(1), Some("86400000"),
        "A partition forgets a producer this long after its last write."),
    broker("max.producer.ids.per.shard", int(1), Some("2000000"),
        "The most producers that a shard remembers, each counted once for each partition."),
    broker("log.retention.check.interval.ms", long(1), Some("300000"),
        "The time between looks for expired segments."),
    broker("log.cleaner.enable", Bool, Some("true"),
        "Whether compaction runs."),
    broker("log.cleaner.backoff.ms", long(0), Some("15000"),
        "The pause when there is nothing to compact."),
    broker("log.cleaner.dedupe.buffer.size", long(1), Some("134217728"),
        "The bytes for compaction's map of keys."),
    broker("log.wal.append.bytes", Number(0, 256 << 10), Some("65536"),
        "Appends up to this size go by way of the shard's write-ahead log; 0 turns that off."),
    broker("log.wal.bytes", Number(256 << 10, 4 << 30), Some("268435456"),
        "The most disk space for each shard's write-ahead log."),
    broker("log.scrub.bytes.per.second", long(0), Some("8388608"),
        "How fast stored records are read back and checked; 0 turns that off."),
    broker("log.scrub.interval.ms", long(1), Some("86400000"),
        "The pause between two such passes."),
    broker("log.initial.task.delay.ms", long(0), Some("30000"),
        "The wait after start-up before background work."),

    broker("ssl.certificate.location", Text, None,
        "A PEM file with the broker's certificate, and then those that lead to its authority."),
    broker("ssl.key.location", Text, None,
        "A PEM file with its private key, not encrypted."),
    broker("ssl.ca.location", Text, None,
        "A PEM file with the authorities that sign the certificates of clients and peers."),
    broker("ssl.keystore.location", Text, None,
        "Stands in for the certificate and the key, if it is PEM."),
    broker("ssl.truststore.location", Text, None,
        "Stands in for ssl.ca.location, if it is PEM."),
    broker("ssl.client.auth", OneOf(&["none", "requested", "required"]), Some("none"),
        "Whether clients show a certificate."),
    broker("ssl.enabled.protocols", SomeOf(&["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]), Some("TLSv1.2,TLSv1.3"),
        "The versions of TLS; older ones than 1.2 are never spoken."),
    broker("ssl.endpoint.identification.algorithm", OneOf(&["https", "none", ""]), Some("https"),
        "Whether a peer's certificate must name the host that was called."),
    broker("ssl.principal.mapping.rules", Text, Some("DEFAULT"),
        "How a certificate's subject becomes a user's name: DEFAULT, or RULE:PATTERN/NAME/ with L or U to change the case."),
    broker("sasl.enabled.mechanisms", SomeOf(MECHANISMS), Some("SCRAM-SHA-256,SCRAM-SHA-512,PLAIN"),
        "The ways to log in on a SASL listener."),
    broker("json.security.protocol", OneOf(PROTOCOLS), None,
        "The protection of the JSON port; by default that of the best protected listener."),
    broker("admin.security.protocol", OneOf(PROTOCOLS), None,
        "The protection of the admin port, where SASL means HTTP's basic authentication; by default that of the best protected listener."),
    broker("security.inter.broker.protocol", OneOf(PROTOCOLS), Some("PLAINTEXT"),
        "The protection of the peer port, where SASL means peer.secret."),
    broker("inter.broker.listener.name", Text, None,
        "A listener whose protection the peer port has too."),
    broker("peer.secret", Secret, None,
        "At least 16 characters that every node has, and proves to the others."),
    broker("peer.secret.previous", Secret, None,
        "The secret of the nodes that have yet to get peer.secret, or none if they have no secret."),
    broker("connections.max.login.ms", int(1), Some("10000"),
        "How long a TLS handshake, and then a login, may take."),
    broker("connections.max.reauth.ms", long(0), Some("0"),
        "How long a login holds; 0 means for as long as the connection."),
    broker("connection.failed.authentication.delay.ms", int(0), Some("100"),
        "The wait before a failed login is answered."),
    broker("authorizer.class.name", Text, Some(""),
        "Kafka's StandardAuthorizer or AclAuthorizer turns ACLs on."),
    broker("super.users", Text, Some(""),
        "Those who may do everything, such as User:admin, with semicolons between."),
    broker("allow.everyone.if.no.acl.found", Bool, Some("false"),
        "Whether a resource without ACLs is open to all."),

    broker("group.initial.rebalance.delay.ms", int(0), Some("3000"),
        "The wait for more members of a new group."),
    broker("group.min.session.timeout.ms", int(0), Some("6000"),
        "The shortest session that a member may ask for."),
    broker("group.max.session.timeout.ms", int(0), Some("1800000"),
        "The longest session that a member may ask for."),
    broker("group.max.size", int(1), Some("2147483647"),
        "The most members of a group."),
    broker("max.groups", int(1), Some("1000000"),
        "The most groups, in even shares for the partitions of __consumer_offsets."),
    broker("max.groups.bytes", long(1), Some("536870912"),
        "The most memory for groups and their offsets, in the same shares."),
    broker("offset.metadata.max.bytes", int(0), Some("4096"),
        "The most text that a committed offset may carry."),
    broker("offsets.commit.timeout.ms", int(1), Some("5000"),
        "How long a group coordinator waits for a write to be replicated."),
    broker("offsets.retention.minutes", int(1), Some("10080"),
        "How long an offset is kept once nobody uses it."),
    broker("offsets.retention.check.interval.ms", long(1), Some("600000"),
        "The time between looks for expired offsets."),
    broker("offsets.topic.num.partitions", int(1), Some("50"),
        "The partitions with which __consumer_offsets is created."),
    broker("offsets.topic.replication.factor", Number(1, i16::MAX as i64), Some("3"),
        "Its replicas, as far as the cluster has nodes for them."),
    broker("offsets.topic.segment.bytes", int(14), Some("104857600"),
        "The segment.bytes with which it is created."),

    broker("transaction.max.timeout.ms", int(1), Some("900000"),
        "The longest time-out that a transactional producer may ask for."),
    broker("transaction.abort.timed.out.transaction.cleanup.interval.ms", int(1), Some("10000"),
        "The time between looks for timed-out transactions."),
    broker("transactional.id.expiration.ms", int(1), Some("604800000"),
        "An unused transactional id is forgotten after this."),
    broker("transaction.remove.expired.transaction.cleanup.interval.ms", int(1), Some("3600000"),
        "The time between looks for such ids."),
    broker("max.transactional.ids", int(1), Some("1000000"),
        "The most transactional ids, in even shares for the partitions of __transaction_state."),
    broker("transaction.state.log.num.partitions", int(1), Some("50"),
        "The partitions with which __transaction_state is created."),
    broker("transaction.state.log.replication.factor", Number(1, i16::MAX as i64), Some("3"),
        "Its replicas, as far as the cluster has nodes for them."),
    broker("transaction.state.log.commit.timeout.ms", int(1), Some("5000"),
        "How long a transaction coordinator waits for a write to be replicated."),
    broker("transaction.state.log.min.isr", int(1), Some("2"),
        "The min.insync.replicas with which it is created."),
    broker("transaction.state.log.segment.bytes", int(14), Some("104857600"),
        "The segment.bytes with which it is created."),

    broker("replica.lag.time.max.ms", long(0), Some("30000"),
        "How long a follower may lag and stay in sync."),
    broker("broker.session.timeout.ms", int(2), Some("1500"),
        "A silent broker is fenced after this."),
    broker("broker.heartbeat.interval.ms", Number(1, i32::MAX as i64 - 1), Some("250"),
        "The time between a broker's heartbeats."),
    broker("auto.leader.rebalance.enable", Bool, Some("true"),
        "Whether leadership returns to preferred replicas by itself."),
    broker("leader.imbalance.check.interval.seconds", long(1), Some("300"),
        "The time between looks for leadership to return."),

    topic("durability", OneOf(&["fsync", "write"]), "fsync", &["log.durability"],
        "An acknowledged record survives power loss (fsync) or a crash of the process (write).").fixed(),
    topic("log.storage", Bool, "false", &[],
        "Whether only a LogStorage writes to the topic, which then is always synced, never expires, is never compacted and has no unclean election. Fixed at creation."),
    topic("segment.bytes", int(14), "1073741824", &["log.segment.bytes"],
        "The size at which a segment rolls."),
    topic("segment.ms", long(1), "604800000", &["log.roll.ms", "log.roll.hours"],
        "The age at which a segment rolls."),
    topic("segment.index.bytes", int(4), "10485760", &["log.index.size.max.bytes"],
        "The index size at which a segment rolls."),
    topic("index.interval.bytes", int(0), "4096", &["log.index.interval.bytes"],
        "The bytes of log between index entries."),
    topic("max.message.bytes", int(0), "1048588", &["message.max.bytes"],
        "The largest batch, as sent."),
    topic("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime", &["log.message.timestamp.type"],
        "Whether records carry the producer's time or the broker's."),
    topic("message.timestamp.before.max.ms", long(0), NO_LIMIT, &["log.message.timestamp.before.max.ms"],
        "How far a record's time may lie behind the broker's."),
    topic("message.timestamp.after.max.ms", long(0), NO_LIMIT, &["log.message.timestamp.after.max.ms"],
        "How far a record's time may lie ahead of the broker's."),
    topic("message.timestamp.difference.max.ms", long(0), NO_LIMIT, &["log.message.timestamp.difference.max.ms"],
        "Stands in for the limit before or after, where that is not set."),
    topic("min.insync.replicas", int(1), "1", &["min.insync.replicas"],
        "The fewest in-sync replicas for a write with acks=all; by default 2 of three or more, and else 1.")
        .computed().live_since(FeatureLevel::SECOND),
    topic("unclean.leader.election.enable", Bool, "false", &["unclean.leader.election.enable"],
        "Whether a replica that may lack acknowledged records can lead when no other is left."),
    topic("cleanup.policy", AnyOf(&["delete", "compact"]), "delete", &["log.cleanup.policy"],
        "Whether old segments are deleted, compacted or both. Empty keeps every record."),
    topic("retention.ms", long(-1), "604800000", &["log.retention.ms", "log.retention.minutes", "log.retention.hours"],
        "How long records are kept; -1 means for ever."),
    topic("retention.bytes", long(i64::MIN), "-1", &["log.retention.bytes"],
        "How much of a partition is kept; negative means all."),
    topic("delete.retention.ms", long(0), "86400000", &["log.cleaner.delete.retention.ms"],
        "How long compaction keeps a tombstone."),
    topic("min.compaction.lag.ms", long(0), "0", &["log.cleaner.min.compaction.lag.ms"],
        "How long a record is safe from compaction."),
    topic("max.compaction.lag.ms", long(1), NO_LIMIT, &["log.cleaner.max.compaction.lag.ms"],
        "How long a record may wait for compaction."),
    topic("min.cleanable.dirty.ratio", Ratio, "0.5", &["log.cleaner.min.cleanable.ratio"],
        "The uncompacted share of a log at which compaction starts."),

    topic("compression.type", OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer", &["compression.type"],
        "Batches are stored as they were sent.").ignored(),
    topic("compression.gzip.level", Number(-1, 9), "-1", &["compression.gzip.level"],
        "Batches are stored as they were sent.").ignored(),
    topic("compression.lz4.level", Number(1, 17), "9", &["compression.lz4.level"],
        "Batches are stored as they were sent.").ignored(),
    topic("compression.zstd.level", Number(-131_072, 22), "3", &["compression.zstd.level"],
        "Batches are stored as they were sent.").ignored(),
    topic("flush.messages", long(1), NO_LIMIT, &["log.flush.interval.messages"],
        "durability decides when data is synced.").ignored(),
    topic("flush.ms", long(0), NO_LIMIT, &["log.flush.interval.ms"],
        "durability decides when data is synced.").ignored(),
    topic("preallocate", Bool, "false", &["log.preallocate"],
        "Preallocation follows a partition's traffic.").ignored(),
    topic("segment.jitter.ms", long(0), "0", &["log.roll.jitter.ms", "log.roll.jitter.hours"],
        "Segments roll without jitter.").ignored(),
    topic("file.delete.delay.ms", long(0), "60000", &["log.segment.delete.delay.ms"],
        "Files are deleted without a delay.").ignored(),
    topic("message.format.version", Text, "3.0-IV1", &["log.message.format.version"],
        "Batches are always in format 2.").ignored(),
    topic("message.downconversion.enable", Bool, "true", &["log.message.downconversion.enable"],
        "Batches are always in format 2.").ignored(),
    topic("leader.replication.throttled.replicas", Text, "", &[],
        "One rate limits all moves of replicas.").ignored(),
    topic("follower.replication.throttled.replicas", Text, "", &[],
        "One rate limits all moves of replicas.").ignored(),
    topic("remote.storage.enable", OneOf(&["false"]), "false", &[],
        "There is no tiered storage.").ignored(),
    topic("remote.log.copy.disable", Bool, "false", &[],
        "There is no tiered storage.").ignored(),
    topic("remote.log.delete.on.disable", Bool, "false", &[],
        "There is no tiered storage.").ignored(),
    topic("local.retention.ms", long(-2), "-2", &["log.local.retention.ms"],
        "There is no tiered storage.").ignored(),
    topic("local.retention.bytes", long(-2), "-2", &["log.local.retention.bytes"],
        "There is no tiered storage.").ignored(),
];

impl Setting {
    /// The keys that set this in a broker's configuration, the strongest first.
    pub fn broker_keys(&'static self) -> &'static [&'static str] {
        match self.scope {
            Scope::Broker => std::slice::from_ref(&self.name),
            Scope::Topic(keys) => keys,
        }
    }

    pub fn default_value(&self) -> Option<Value> {
        self.default.map(|text| self.kind.parse(text).expect("a default is valid for its own setting"))
    }

    const fn ignored(self) -> Self {
        Self { honoured: false, ..self }
    }

    const fn live(self) -> Self {
        Self { is_live: true, ..self }
    }

    const fn live_since(self, live_since: FeatureLevel) -> Self {
        Self { live_since, ..self }
    }

    /// Its default depends on the topic.
    const fn computed(self) -> Self {
        Self { default: None, ..self }
    }

    /// The controller judges a replica by the default with which its process registered.
    const fn fixed(self) -> Self {
        Self { is_live: false, ..self }
    }
}

pub fn topic_settings() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().filter(|setting| matches!(setting.scope, Scope::Topic(_)))
}

pub fn by_broker_key(key: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.broker_keys().contains(&key))
}

/// The feature level that it takes to store this value for a topic.
pub fn level_of(key: &str, value: &str) -> FeatureLevel {
    let setting = SETTINGS.iter().find(|setting| setting.name == key);
    match setting {
        Some(Setting { name: "cleanup.policy", .. }) if items(value).next().is_none() => FeatureLevel::SECOND,
        _ => setting.map_or(FeatureLevel::FIRST, |setting| setting.since),
    }
}

/// The same for a broker.
pub fn live_level_of(key: &str, value: &str) -> FeatureLevel {
    by_broker_key(key).map_or(FeatureLevel::FIRST, |it| it.live_since.max(level_of(it.name, value)))
}

const fn broker(
    name: &'static str,
    kind: Kind,
    default: Option<&'static str>,
    help: &'static str,
) -> Setting {
    let since = FeatureLevel::FIRST;
    Setting {
        name,
        kind,
        default,
        scope: Scope::Broker,
        honoured: true,
        is_live: false,
        since,
        live_since: since,
        help,
    }
}

const fn topic(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    broker_keys: &'static [&'static str],
    help: &'static str,
) -> Setting {
    Setting { scope: Scope::Topic(broker_keys), ..broker(name, kind, Some(default), help) }.live()
}

const fn int(min: i64) -> Kind {
    Number(min, i32::MAX as i64)
}

const fn long(min: i64) -> Kind {
    Number(min, i64::MAX)
}
