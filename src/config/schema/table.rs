//! The table of all broker and topic settings. A setting that Kafka also has keeps Kafka's name, unit and
//! meaning.
//!
//! The steps for adding a setting are in `config/mod.rs`.

use super::listener_keys::split_listener_key;
use super::value::ValueType::{self, AnyOf, Bool, Number, OneOf, Ratio, Secret, SomeOf, Text};
use super::value::{Value, items};
use crate::protocol::types::FeatureLevel;

pub struct Setting {
    pub name: &'static str,
    pub kind: ValueType,
    pub default: Option<&'static str>,
    pub scope: Scope,
    /// If false, a value is checked, reported and has no effect.
    pub honoured: bool,
    /// Whether a request can change it for a running broker.
    pub is_dynamic: bool,
    /// The lowest feature level at which the metadata may store it.
    pub since: FeatureLevel,
    /// The lowest feature level at which it may be stored as a dynamic broker setting.
    pub dynamic_since: FeatureLevel,
    pub help: &'static str,
}

pub enum Scope {
    Broker,
    /// A topic setting, with the broker keys that set its default, highest precedence first.
    Topic(&'static [&'static str]),
}

const NO_LIMIT: &str = "9223372036854775807";
const LEADER_SELECTOR: &str = "org.apache.kafka.common.replica.LeaderSelector";
pub const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
pub const PROTOCOLS: &[&str] = &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
pub const MECHANISMS: &[&str] = &["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN", "OAUTHBEARER"];
/// Kafka takes either an assignor's name or its class.
pub const ASSIGNORS: &[&str] = &[
    "uniform",
    "range",
    "org.apache.kafka.coordinator.group.assignor.UniformAssignor",
    "org.apache.kafka.coordinator.group.assignor.RangeAssignor",
];
pub const SUBJECT_NAME_STRATEGIES: &[&str] = &[
    "io.confluent.kafka.serializers.subject.TopicNameStrategy",
    "io.confluent.kafka.serializers.subject.RecordNameStrategy",
    "io.confluent.kafka.serializers.subject.TopicRecordNameStrategy",
];

pub const DELIVERY_LIMITS: ValueType = Number(2, 10);

#[rustfmt::skip]
pub static SETTINGS: &[Setting] = &[
    broker("log.dirs", Text, Some("./ringlane-data"),
        "The data directory; of several, only one is used."),
    broker("log.dir", Text, None,
        "An alias for log.dirs."),
    broker("listeners", Text, Some("PLAINTEXT://127.0.0.1:9092"),
        "Where clients connect, each as NAME://HOST:PORT."),
    broker("advertised.listeners", Text, None,
        "The address that each listener advertises to its clients; never a wildcard."),
    broker("json.listen", Text, None,
        "The address of the JSON lines listener, as HOST:PORT; --json-listen sets it. Off unless set."),
    broker("registry.listen", Text, None,
        "The address of the schema registry, as HOST:PORT; --registry-listen sets it. Off unless set."),
    broker("admin.listen", Text, None,
        "Where the console, metrics and health are served, as HOST:PORT; off unless given."),
    broker("logging.format", OneOf(&["text", "json"]), Some("text"),
        "The format of the log lines on standard error."),
    broker("logging.level", OneOf(&["error", "warn", "info", "debug"]), Some("info"),
        "The lowest severity that is logged."),
    broker("listener.security.protocol.map", Text, None,
        "The protocol of each named listener."),
    broker("controller.listener.names", Text, None,
        "Listeners that are not for clients; the first is the peer listener."),
    broker("controller.quorum.voters", Text, None,
        "The peer addresses of the initial voters, each as ID@HOST:PORT."),
    broker("controller.quorum.bootstrap.servers", Text, None,
        "The peer addresses of the initial voters, each as HOST:PORT, in place of controller.quorum.voters."),
    broker("process.roles", SomeOf(&["broker", "controller"]), Some("broker,controller"),
        "Whether this node holds partitions, votes in the metadata quorum, or both."),
    broker("node.id", int(-1), None,
        "This node's id; -1 means not given."),
    broker("broker.id", int(-1), None,
        "An alias for node.id."),
    broker("broker.rack", Text, None,
        "This node's rack. A consumer with the same client.rack reads from this node's replicas."),
    broker("replica.selector.class", OneOf(&[RACK_AWARE_SELECTOR, LEADER_SELECTOR, ""]), Some(RACK_AWARE_SELECTOR),
        "Consumers read from a replica in their own rack; empty makes them all read from leaders."),
    broker("shards", Number(1, 256), None,
        "How many shards run; by default one for each usable CPU."),
    broker("cpus", Text, None,
        "The CPUs to pin shards to, such as 0-3,8, or none."),
    broker("io.backend", OneOf(&["auto", "io_uring", "epoll"]), Some("auto"),
        "How shards do I/O; auto takes io_uring where the host allows it, and otherwise epoll and threads."),
    broker("memory.limit.bytes", long(16 << 20), None,
        "The budget for caches and requests; by default 256 MiB a shard, and at most half of the memory that the process may use."),
    broker("auto.create.topics.enable", Bool, Some("true"),
        "Whether asking for a missing topic creates it.").dynamic(),
    broker("delete.topic.enable", Bool, Some("true"),
        "Whether topics can be deleted.").dynamic(),
    broker("num.partitions", int(1), Some("1"),
        "The default number of partitions for a new topic.").dynamic(),
    broker("default.replication.factor", Number(1, i16::MAX as i64), None,
        "The default number of replicas for a new topic; if unset, one for each voter (or broker, beside pure controllers), up to three.").dynamic(),
    broker("max.partitions", int(1), Some("100000"),
        "The maximum number of partitions across all topics."),
    broker("fetch.mode", OneOf(&["zero-copy", "copy"]), Some("zero-copy"),
        "How fetched records reach the socket; copy is a baseline for measuring what zero-copy saves."),
    broker("fetch.max.bytes", int(1024), Some("57671680"),
        "The maximum bytes of records in a fetch response.").dynamic(),
    broker("max.request.partition.size.limit", int(1), Some("2000"),
        "The maximum number of partitions in one DescribeTopicPartitions response."),
    broker("max.incremental.fetch.session.cache.slots", int(0), Some("1000"),
        "The maximum number of fetch sessions."),
    broker("socket.request.max.bytes", int(1), Some("104857600"),
        "The maximum size of a request."),
    broker("socket.send.buffer.bytes", int(-1), Some("-1"),
        "The send buffer (SO_SNDBUF) of each client connection; -1 lets the kernel fit it to the network."),
    broker("message.max.inflated.bytes", int(1), Some("134217728"),
        "The maximum size of one batch after decompression."),
    broker("max.connections", int(0), Some("2147483647"),
        "The maximum number of client connections.").dynamic(),
    broker("max.connections.per.ip", int(0), Some("2147483647"),
        "The maximum number of client connections from one IP address.").dynamic(),
    broker("max.connections.per.ip.overrides", Text, Some(""),
        "Connection limits for particular addresses, each as IP:COUNT.").dynamic(),
    broker("max.connection.creation.rate", int(1), Some("2147483647"),
        "The maximum number of new client connections per second; further ones wait.").dynamic().since(FeatureLevel::SECOND),
    broker("connections.max.idle.ms", long(i64::MIN), Some("600000"),
        "An idle connection is closed after this; negative means never."),
    broker("connections.max.stall.ms", long(1), Some("30000"),
        "A client that holds memory and makes no progress is closed after this."),
    broker("connections.follow.partitions", Bool, Some("true"),
        "Whether a connection whose partitions are all on one shard moves to that shard."),
    broker("producer.id.expiration.ms", int(1), Some("86400000"),
        "A partition forgets a producer this long after its last write.").dynamic().since(FeatureLevel::SECOND),
    broker("max.producer.ids.per.shard", int(1), Some("2000000"),
        "The maximum number of producer ids that a shard tracks, counting each once per partition."),
    broker("log.retention.check.interval.ms", long(1), Some("300000"),
        "The time between checks for expired segments."),
    broker("log.cleaner.enable", Bool, Some("true"),
        "Whether compaction runs."),
    broker("log.cleaner.backoff.ms", long(0), Some("15000"),
        "The pause when there is nothing to compact.").dynamic().since(FeatureLevel::SECOND),
    broker("log.cleaner.dedupe.buffer.size", long(1), Some("134217728"),
        "The memory for compaction's map of keys, in bytes.").dynamic().since(FeatureLevel::SECOND),
    broker("log.wal.append.bytes", Number(0, 256 << 10), Some("65536"),
        "Appends up to this size go through the shard's write-ahead log; 0 turns that off."),
    broker("log.segment.reuse.bytes", long(0), Some("8589934592"),
        "The maximum size of the expired segment files that each shard keeps for reuse; 0 turns reuse off."),
    broker("log.segment.reuse.ms", long(0), Some("600000"),
        "How long expired records may stay on the disk in a file that is kept for reuse."),
    broker("log.wal.bytes", Number(256 << 10, 4 << 30), Some("268435456"),
        "The maximum disk space for each shard's write-ahead log."),
    broker("log.scrub.bytes.per.second", long(0), Some("8388608"),
        "How fast stored records are read back and checked; 0 turns that off."),
    broker("log.scrub.interval.ms", long(1), Some("86400000"),
        "The pause between scrub passes."),
    broker("remote.storage.url", Text, None,
        "The bucket for history and backups: s3://BUCKET/PREFIX, gs://, az:// or file:///PATH."),
    broker("remote.storage.endpoint", Text, None,
        "The server that has the bucket, if it is not the cloud's own."),
    broker("restore.point.interval.ms", long(100), Some("60000"),
        "How often a restore point is put in the bucket."),
    broker("restore.point.retention.ms", long(1000), Some("259200000"),
        "How long a restore point, and all that it needs, stays in the bucket."),
    broker("log.initial.task.delay.ms", long(0), Some("30000"),
        "The wait after start-up before background work."),

    broker("ssl.certificate.location", Text, None,
        "A PEM file with the broker's certificate, followed by any intermediate certificates."),
    broker("ssl.key.location", Text, None,
        "A PEM file with the broker's private key, not encrypted."),
    broker("ssl.ca.location", Text, None,
        "A PEM file with the CA certificates that sign the certificates of clients and peers."),
    broker("ssl.keystore.location", Text, None,
        "A PEM or PKCS#12 file with both the certificate and the key, in place of their separate settings."),
    broker("ssl.keystore.password", Secret, None,
        "The password of a PKCS#12 key store."),
    broker("ssl.keystore.certificate.chain", Secret, None,
        "The broker's certificates as PEM text, in place of a file."),
    broker("ssl.keystore.key", Secret, None,
        "The broker's private key as PEM text, in place of a file."),
    broker("ssl.truststore.location", Text, None,
        "An alias for ssl.ca.location; the file is PEM or PKCS#12."),
    broker("ssl.truststore.password", Secret, None,
        "The password of a PKCS#12 trust store."),
    broker("ssl.truststore.certificates", Secret, None,
        "The CA certificates as PEM text, in place of a file."),
    broker("ssl.client.auth", OneOf(&["none", "requested", "required"]), Some("none"),
        "Whether clients must present a certificate."),
    broker("ssl.enabled.protocols", SomeOf(&["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]), Some("TLSv1.2,TLSv1.3"),
        "The allowed TLS versions; versions before 1.2 are never used."),
    broker("ssl.endpoint.identification.algorithm", OneOf(&["https", "none", ""]), Some("https"),
        "Whether a peer's certificate must match the host name that this node connected to."),
    broker("ssl.principal.mapping.rules", Text, Some("DEFAULT"),
        "How a certificate's subject becomes a user's name: DEFAULT, or RULE:PATTERN/NAME/ with L or U to change the case."),
    broker("sasl.enabled.mechanisms", AnyOf(MECHANISMS), Some("SCRAM-SHA-256,SCRAM-SHA-512,PLAIN"),
        "The mechanisms that a SASL listener offers."),
    broker("sasl.oauthbearer.jwks.endpoint.url", Text, None,
        "Where the identity provider publishes its keys, as an https, http or file URL. OAUTHBEARER needs it."),
    broker("sasl.oauthbearer.expected.issuer", Text, None,
        "The iss claim that a token must have. OAUTHBEARER needs it."),
    broker("sasl.oauthbearer.expected.audience", Text, None,
        "A token's aud claim must hold one of these. OAUTHBEARER needs it."),
    broker("sasl.oauthbearer.sub.claim.name", Text, Some("sub"),
        "The claim that holds the user's name."),
    broker("sasl.oauthbearer.clock.skew.seconds", Number(0, 86_400), Some("30"),
        "How far the identity provider's clock may differ from the broker's."),
    broker("sasl.oauthbearer.jwks.endpoint.refresh.ms", long(1), Some("3600000"),
        "The time between fetches of the provider's keys."),
    broker("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", long(1), Some("10000"),
        "The pause after a fetch of the provider's keys has failed."),
    broker("https.ca.location", Text, None,
        "A PEM file with the CA certificates that sign the identity provider's certificate; by default the system's."),
    broker("json.security.protocol", OneOf(PROTOCOLS), None,
        "The security protocol of the JSON listener; by default that of the most secure Kafka listener."),
    broker("registry.security.protocol", OneOf(PROTOCOLS), None,
        "The security protocol of the schema registry, where SASL means HTTP basic or bearer authentication; by default that of the most secure Kafka listener."),
    broker("admin.security.protocol", OneOf(PROTOCOLS), None,
        "The security protocol of the admin listener, where SASL means HTTP basic or bearer authentication; by default that of the most secure Kafka listener."),
    broker("security.inter.broker.protocol", OneOf(PROTOCOLS), Some("PLAINTEXT"),
        "The security protocol of the peer listener, where SASL means peer.secret."),
    broker("inter.broker.listener.name", Text, None,
        "A listener whose security settings also apply to the peer listener."),
    broker("peer.secret", Secret, None,
        "A shared secret of at least 16 characters with which nodes authenticate to each other."),
    broker("peer.secret.previous", Secret, None,
        "During a rotation, the secret of the nodes that do not have peer.secret yet, or none if they have no secret."),
    broker("connections.max.login.ms", int(1), Some("10000"),
        "The timeout for a TLS handshake, and then again for SASL authentication."),
    broker("connections.max.reauth.ms", long(0), Some("0"),
        "How long a SASL session lasts before the client must re-authenticate; 0 means no limit."),
    broker("connection.failed.authentication.delay.ms", int(0), Some("100"),
        "The delay before the response to a failed authentication."),
    broker("authorizer.class.name", Text, Some(""),
        "Kafka's StandardAuthorizer or AclAuthorizer turns ACLs on."),
    broker("super.users", Text, Some(""),
        "Principals that bypass ACLs, such as User:admin, separated by semicolons."),
    broker("allow.everyone.if.no.acl.found", Bool, Some("false"),
        "Whether a resource without ACLs is open to all."),

    broker("group.initial.rebalance.delay.ms", int(0), Some("3000"),
        "How long a new classic group waits for more members before its first rebalance."),
    broker("group.min.session.timeout.ms", int(0), Some("6000"),
        "The shortest session timeout that a classic member may request."),
    broker("group.max.session.timeout.ms", int(0), Some("1800000"),
        "The longest session timeout that a classic member may request."),
    broker("group.max.size", int(1), Some("2147483647"),
        "The maximum number of members in a classic group."),
    broker("group.consumer.session.timeout.ms", int(2), Some("45000"),
        "How long a member of a consumer group may be silent, unless its group has its own setting."),
    broker("group.consumer.min.session.timeout.ms", int(1), Some("45000"),
        "The shortest session timeout that a consumer group may be given."),
    broker("group.consumer.max.session.timeout.ms", int(1), Some("60000"),
        "The longest session timeout that a consumer group may be given."),
    broker("group.consumer.heartbeat.interval.ms", Number(1, i32::MAX as i64 - 1), Some("5000"),
        "How often the members of a consumer group send heartbeats, unless it has its own setting."),
    broker("group.consumer.min.heartbeat.interval.ms", int(1), Some("5000"),
        "The shortest heartbeat interval that a consumer group may be given."),
    broker("group.consumer.max.heartbeat.interval.ms", int(1), Some("15000"),
        "The longest heartbeat interval that a consumer group may be given."),
    broker("group.consumer.max.size", int(1), Some("2147483647"),
        "The maximum number of members in a consumer group."),
    broker("group.consumer.assignors", SomeOf(ASSIGNORS), Some("uniform,range"),
        "The assignors that members may ask for; the first is the default."),
    broker("group.consumer.migration.policy", OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]), Some("bidirectional"),
        "Whether a classic group with members may become a consumer group, and the reverse."),
    broker("group.share.session.timeout.ms", int(2), Some("45000"),
        "How long a member of a share group may be silent, unless its group has its own setting."),
    broker("group.share.min.session.timeout.ms", int(1), Some("45000"),
        "The shortest session timeout that a share group may be given."),
    broker("group.share.max.session.timeout.ms", int(1), Some("60000"),
        "The longest session timeout that a share group may be given."),
    broker("group.share.heartbeat.interval.ms", Number(1, i32::MAX as i64 - 1), Some("5000"),
        "How often the members of a share group send heartbeats, unless it has its own setting."),
    broker("group.share.min.heartbeat.interval.ms", int(1), Some("5000"),
        "The shortest heartbeat interval that a share group may be given."),
    broker("group.share.max.heartbeat.interval.ms", int(1), Some("15000"),
        "The longest heartbeat interval that a share group may be given."),
    broker("group.share.record.lock.duration.ms", Number(1000, 3_600_000), Some("30000"),
        "How long a worker may hold a record, unless its group has its own setting."),
    broker("group.share.min.record.lock.duration.ms", Number(1000, 30_000), Some("15000"),
        "The shortest lock duration that a share group may be given."),
    broker("group.share.max.record.lock.duration.ms", Number(30_000, 3_600_000), Some("60000"),
        "The longest lock duration that a share group may be given."),
    broker("group.share.delivery.count.limit", DELIVERY_LIMITS, Some("5"),
        "How often a record is delivered at most, unless its group has its own setting."),
    broker("group.share.partition.max.record.locks", Number(100, 10_000), Some("2000"),
        "How many records of one partition a share group's workers may hold at once."),
    broker("group.share.max.size", Number(1, 1000), Some("200"),
        "The maximum number of members in a share group."),
    broker("group.share.max.share.sessions", int(1), Some("2000"),
        "The maximum number of share sessions on this node."),
    broker("max.groups", int(1), Some("1000000"),
        "The maximum number of groups, divided evenly among the partitions of __consumer_offsets."),
    broker("max.groups.bytes", long(1), Some("536870912"),
        "The maximum memory for groups and their offsets, divided evenly among the partitions of __consumer_offsets."),
    broker("offset.metadata.max.bytes", int(0), Some("4096"),
        "The maximum size of the metadata in an offset commit."),
    broker("offsets.commit.timeout.ms", int(1), Some("5000"),
        "How long a group coordinator waits for a write to be replicated."),
    broker("offsets.retention.minutes", int(1), Some("10080"),
        "How long an offset is kept once nobody uses it."),
    broker("offsets.retention.check.interval.ms", long(1), Some("600000"),
        "The time between checks for expired offsets."),
    broker("offsets.topic.num.partitions", int(1), Some("50"),
        "The number of partitions with which __consumer_offsets is created."),
    broker("offsets.topic.replication.factor", Number(1, i16::MAX as i64), Some("3"),
        "The replication factor of __consumer_offsets and _schemas, limited by the number of nodes."),
    broker("offsets.topic.segment.bytes", int(14), Some("104857600"),
        "The segment.bytes with which __consumer_offsets is created."),

    broker("transaction.max.timeout.ms", int(1), Some("900000"),
        "The longest transaction timeout that a producer may request."),
    broker("transaction.abort.timed.out.transaction.cleanup.interval.ms", int(1), Some("10000"),
        "The time between checks for timed-out transactions."),
    broker("transactional.id.expiration.ms", int(1), Some("604800000"),
        "An unused transactional id is forgotten after this."),
    broker("transaction.remove.expired.transaction.cleanup.interval.ms", int(1), Some("3600000"),
        "The time between checks for expired transactional ids."),
    broker("max.transactional.ids", int(1), Some("1000000"),
        "The maximum number of transactional ids, divided evenly among the partitions of __transaction_state."),
    broker("transaction.state.log.num.partitions", int(1), Some("50"),
        "The number of partitions with which __transaction_state is created."),
    broker("transaction.state.log.replication.factor", Number(1, i16::MAX as i64), Some("3"),
        "The replication factor of __transaction_state, limited by the number of nodes."),
    broker("transaction.state.log.commit.timeout.ms", int(1), Some("5000"),
        "How long a transaction coordinator waits for a write to be replicated."),
    broker("transaction.state.log.min.isr", int(1), Some("2"),
        "The min.insync.replicas with which __transaction_state is created."),
    broker("transaction.state.log.segment.bytes", int(14), Some("104857600"),
        "The segment.bytes with which __transaction_state is created."),

    broker("replica.lag.time.max.ms", long(0), Some("30000"),
        "How long a follower may lag before it is removed from the ISR."),
    broker("broker.session.timeout.ms", int(2), Some("1500"),
        "A broker that sends no heartbeat for this long is fenced."),
    broker("broker.heartbeat.interval.ms", Number(1, i32::MAX as i64 - 1), Some("250"),
        "The time between a broker's heartbeats."),
    broker("auto.leader.rebalance.enable", Bool, Some("true"),
        "Whether leadership returns to preferred replicas by itself."),
    broker("leader.imbalance.check.interval.seconds", long(1), Some("300"),
        "The time between checks for partitions that their preferred replica does not lead."),

    topic("durability", OneOf(&["fsync", "write"]), "fsync", &["log.durability"],
        "An acknowledged record survives power loss (fsync) or a crash of the process (write).").static_default(),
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
        "The fallback for message.timestamp.before.max.ms and message.timestamp.after.max.ms."),
    topic("min.insync.replicas", int(1), "1", &["min.insync.replicas"],
        "The minimum ISR size for a write with acks=all; by default 2 with three or more replicas, otherwise 1.")
        .computed_default().dynamic_since(FeatureLevel::SECOND),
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

    topic("errors.deadletterqueue.group.enable", Bool, "false", &[],
        "Whether share groups may write their dead letters to this topic.").since(FeatureLevel::SECOND),
    topic("confluent.key.schema.validation", Bool, "false", &[],
        "Whether each record's key must name a schema that is registered for the topic.").since(FeatureLevel::SECOND),
    topic("confluent.key.subject.name.strategy", OneOf(SUBJECT_NAME_STRATEGIES), SUBJECT_NAME_STRATEGIES[0], &[],
        "The subject under which that schema must be registered.").since(FeatureLevel::SECOND),
    topic("confluent.value.schema.validation", Bool, "false", &[],
        "Whether each record's value must name a schema that is registered for the topic.").since(FeatureLevel::SECOND),
    topic("confluent.value.subject.name.strategy", OneOf(SUBJECT_NAME_STRATEGIES), SUBJECT_NAME_STRATEGIES[0], &[],
        "The subject under which that schema must be registered.").since(FeatureLevel::SECOND),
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
        "One rate limit applies to all reassignments.").ignored(),
    topic("follower.replication.throttled.replicas", Text, "", &[],
        "One rate limit applies to all reassignments.").ignored(),
    topic("remote.storage.enable", Bool, "false", &[],
        "Whether the topic is copied to the bucket; true by default if there is one."),
    topic("remote.log.copy.disable", Bool, "false", &[],
        "If true, it has the effect of remote.storage.enable=false."),
    topic("remote.log.delete.on.disable", Bool, "false", &[],
        "Records leave the bucket by retention or DeleteRecords alone.").ignored(),
    topic("local.retention.ms", long(-2), "-2", &["log.local.retention.ms"],
        "Older segments leave the disk once they are in the bucket; below 0, they stay while there is space."),
    topic("local.retention.bytes", long(-2), "-2", &["log.local.retention.bytes"],
        "The same, for the segments beyond this size of a partition."),
];

impl Setting {
    /// The keys that set this in a broker's configuration, highest precedence first.
    pub fn broker_keys(&'static self) -> &'static [&'static str] {
        match self.scope {
            Scope::Broker => std::slice::from_ref(&self.name),
            Scope::Topic(keys) => keys,
        }
    }

    pub fn is_list(&self) -> bool {
        matches!(self.kind, ValueType::SomeOf(_) | ValueType::AnyOf(_))
            || self.name.ends_with(".throttled.replicas")
    }

    pub fn default_value(&self) -> Option<Value> {
        self.default.map(|text| self.kind.parse(text).expect("a default is valid for its own setting"))
    }

    /// Accepts the setting for compatibility with Kafka, although it has no effect.
    const fn ignored(self) -> Self {
        Self { honoured: false, ..self }
    }

    /// Lets AlterConfigs change the setting while the broker runs.
    const fn dynamic(self) -> Self {
        Self { is_dynamic: true, ..self }
    }

    const fn since(self, since: FeatureLevel) -> Self {
        Self { since, ..self }
    }

    const fn dynamic_since(self, dynamic_since: FeatureLevel) -> Self {
        Self { dynamic_since, ..self }
    }

    /// Removes the table's default, because the default depends on the topic.
    const fn computed_default(self) -> Self {
        Self { default: None, ..self }
    }

    /// Forbids changing the broker's default at run time. The controller relies on the default that each
    /// broker registered with.
    const fn static_default(self) -> Self {
        Self { is_dynamic: false, ..self }
    }
}

pub fn topic_settings() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().filter(|setting| matches!(setting.scope, Scope::Topic(_)))
}

pub fn by_broker_key(key: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.broker_keys().contains(&key))
}

/// The feature level that is needed to store this value as a topic setting.
pub fn topic_setting_level(key: &str, value: &str) -> FeatureLevel {
    let setting = SETTINGS.iter().find(|setting| setting.name == key);
    match setting {
        Some(Setting { name: "cleanup.policy", .. }) if items(value).next().is_none() => FeatureLevel::SECOND,
        Some(Setting { name: "remote.storage.enable", .. }) if value.trim().eq_ignore_ascii_case("true") => {
            FeatureLevel::SECOND
        }
        _ => setting.map_or(FeatureLevel::FIRST, |setting| setting.since),
    }
}

/// The feature level that is needed to store this value as a dynamic broker setting.
pub fn dynamic_setting_level(key: &str, value: &str) -> FeatureLevel {
    if split_listener_key(key).is_some() {
        return FeatureLevel::SECOND;
    }
    by_broker_key(key)
        .map_or(FeatureLevel::FIRST, |it| it.dynamic_since.max(topic_setting_level(it.name, value)))
}

const fn broker(
    name: &'static str,
    kind: ValueType,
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
        is_dynamic: false,
        since,
        dynamic_since: since,
        help,
    }
}

/// A topic setting. Its default can be changed dynamically through the first of `broker_keys`.
const fn topic(
    name: &'static str,
    kind: ValueType,
    default: &'static str,
    broker_keys: &'static [&'static str],
    help: &'static str,
) -> Setting {
    Setting { scope: Scope::Topic(broker_keys), ..broker(name, kind, Some(default), help) }.dynamic()
}

const fn int(min: i64) -> ValueType {
    Number(min, i32::MAX as i64)
}

const fn long(min: i64) -> ValueType {
    Number(min, i64::MAX)
}
