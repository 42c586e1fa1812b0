//! The configuration of one run: its nodes, its settings and its topics.

use std::time::Duration;

use crate::runtime::io::Io;

/// Exists throughout every run.
pub const MAIN_TOPIC: &str = "t";
/// The partition count of the main topic and of the transactional topic.
pub const PARTITIONS: usize = 2;
/// The replication factor of a topic, unless the plan draws another.
pub const REPLICAS: usize = 3;
/// Only transactional producers write to it.
pub const TRANSACTIONAL_TOPIC: &str = "x";
pub const COMPACTED_TOPIC: &str = "c";
pub const COMPACTED_PARTITION: TopicPartition = TopicPartition { topic: COMPACTED_TOPIC, index: 0 };
/// Exists from the start, and may be deleted and recreated.
pub const RECREATED_TOPIC: &str = "u";
/// Is created while faults are being injected.
pub const LATE_TOPIC: &str = "v";
/// A share group works through it, and writes its dead letters to the other.
pub const JOBS_TOPIC: &str = "j";
pub const DEAD_LETTER_TOPIC: &str = "d";
pub const RECORD_LOCK: Duration = Duration::from_secs(3);
pub const SHARE_SESSION: Duration = Duration::from_secs(4);
pub const DELETE_RETENTION: Duration = Duration::from_millis(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicPartition {
    pub topic: &'static str,
    pub index: usize,
}

impl std::fmt::Display for TopicPartition {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}-{}", self.topic, self.index)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TopicPlan {
    pub name: &'static str,
    pub partitions: usize,
    pub replicas: usize,
    /// `None` leaves it to the broker's default.
    pub min_in_sync: Option<usize>,
}

impl TopicPlan {
    pub fn partitions(self) -> impl Iterator<Item = TopicPartition> {
        (0..self.partitions).map(move |index| TopicPartition { topic: self.name, index })
    }

    /// Whether the ordinary producers write to the topic. Only such topics ever get an unclean election.
    pub fn is_plain(&self) -> bool {
        ![TRANSACTIONAL_TOPIC, COMPACTED_TOPIC, JOBS_TOPIC, DEAD_LETTER_TOPIC].contains(&self.name)
    }
}

#[derive(Clone, Debug)]
pub struct SimPlan {
    pub nodes: usize,
    pub voters: usize,
    /// Whether the topics have `durability=fsync`.
    pub syncs: bool,
    /// Whether groups and transactions are part of the run.
    pub has_coordinators: bool,
    pub has_bucket: bool,
    pub has_registry: bool,
    /// The broker's `min.insync.replicas`, which also applies to the offsets topic.
    min_in_sync: Option<usize>,
    pub session_ms: i32,
    pub round_trip: Duration,
    pub topics: Vec<TopicPlan>,
    /// If a setting appears twice, the later value wins.
    pub settings: Vec<(&'static str, String)>,
}

pub fn choose<T: Copy>(io: &Io, choices: &[T]) -> T {
    choices[(io.random() as u64 % choices.len() as u64) as usize]
}

impl SimPlan {
    pub fn nodes_for(seed: u64) -> usize {
        if seed % 3 == 2 { 5 } else { 3 }
    }

    /// The plan for scripted tests: three replicas, `min.insync.replicas=2` and short timeouts.
    pub fn fixed(seed: u64, io: &Io, must_sync: bool) -> Self {
        let (nodes, has_coordinators) = (Self::nodes_for(seed), seed % 2 == 1);
        let (voters, syncs) = (choose(io, &[3, 5]).min(nodes), choose(io, &[false, true, true]) || must_sync);
        let one_of = |choices: &[usize]| choose(io, choices).to_string();
        let settings = vec![
            ("log.durability", if syncs { "fsync" } else { "write" }.to_owned()),
            ("min.insync.replicas", "2".to_owned()),
            ("log.segment.bytes", one_of(&[8000, 1 << 20])),
            ("replica.lag.time.max.ms", one_of(&[1000, 4000])),
            ("leader.imbalance.check.interval.seconds", one_of(&[1, 5])),
            ("group.initial.rebalance.delay.ms", one_of(&[0, 300])),
            ("offsets.topic.segment.bytes", one_of(&[3000, 1 << 20])),
            ("transaction.state.log.segment.bytes", one_of(&[3000, 1 << 20])),
            ("log.wal.append.bytes", one_of(&[0, 400, 16384])),
            ("log.wal.bytes", one_of(&[256 << 10, 4 << 20])),
            ("log.cleaner.backoff.ms", "3000".to_owned()),
            ("group.min.session.timeout.ms", "1".to_owned()),
            ("group.consumer.session.timeout.ms", "1500".to_owned()),
            ("group.consumer.min.session.timeout.ms", "1500".to_owned()),
            ("group.consumer.heartbeat.interval.ms", "400".to_owned()),
            ("group.consumer.min.heartbeat.interval.ms", "400".to_owned()),
            ("offsets.topic.num.partitions", "1".to_owned()),
            ("transaction.state.log.num.partitions", "1".to_owned()),
            ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "1000".to_owned()),
        ];
        let topics = [MAIN_TOPIC].into_iter().chain(has_coordinators.then_some(TRANSACTIONAL_TOPIC));
        let topic = |name| TopicPlan { name, partitions: PARTITIONS, replicas: REPLICAS, min_in_sync: None };
        Self {
            nodes,
            voters,
            syncs,
            has_coordinators,
            has_bucket: false,
            has_registry: false,
            min_in_sync: Some(2),
            session_ms: 1000,
            round_trip: Duration::ZERO,
            topics: topics.map(topic).collect(),
            settings,
        }
    }

    pub fn random(seed: u64, io: &Io) -> Self {
        let one_in = |count: u128| io.random().is_multiple_of(count);
        let mut plan = Self::fixed(seed, io, false);
        plan.round_trip = Duration::from_millis(choose(io, &[0, 0, 10, 10, 30]));
        let single = |name| TopicPlan { name, partitions: 1, ..plan.topics[0] };
        let [passing, late, compacted, jobs, dead_letters] =
            [RECREATED_TOPIC, LATE_TOPIC, COMPACTED_TOPIC, JOBS_TOPIC, DEAD_LETTER_TOPIC].map(single);
        plan.topics.push(passing);
        plan.topics.extend(one_in(2).then_some(late));
        plan.has_registry = plan.has_coordinators && one_in(2);
        // Default settings. These are drawn less often with coordinators, whose topics then have a hundred partitions.
        if one_in(if plan.has_coordinators { 16 } else { 4 }) {
            plan.settings.clear();
            (plan.syncs, plan.min_in_sync, plan.session_ms) = (true, None, 6000);
            plan.topics.iter_mut().for_each(|topic| topic.replicas = choose(io, &[1, 2, 3, 3]));
            return plan;
        }
        if one_in(3) {
            plan.topics.push(compacted);
            plan.settings.push(("log.cleaner.backoff.ms", "700".to_owned()));
        }
        if one_in(3) {
            plan.settings.push(("replica.lag.time.max.ms", "30000".to_owned()));
        }
        if plan.has_coordinators && one_in(2) {
            plan.topics.extend([jobs, dead_letters]);
            plan.settings.extend([
                ("group.share.record.lock.duration.ms", RECORD_LOCK.as_millis().to_string()),
                ("group.share.session.timeout.ms", SHARE_SESSION.as_millis().to_string()),
                ("group.share.heartbeat.interval.ms", "400".to_owned()),
            ]);
        }
        // Most faults that lose a disk's data are survivable only if every record has two copies.
        let fewest = choose(io, &[1, 1, 2]);
        let min_in_sync = choose(io, &[1, 2, 2, 2]).max(fewest);
        plan.min_in_sync = Some(min_in_sync);
        plan.settings.push(("min.insync.replicas", min_in_sync.to_string()));
        for topic in &mut plan.topics {
            let shapes: &[_] = match topic.is_plain() {
                true => &[(1, 1), (1, 1), (2, 1), (2, 1), (2, 2), (3, 1), (3, 2), (3, 2), (3, 2), (3, 3)],
                false => &[(1, 1), (2, 1), (2, 2), (3, 1), (3, 2), (3, 2), (3, 2), (3, 2), (3, 2), (3, 3)],
            };
            let shapes: Vec<_> = shapes.iter().copied().filter(|(_, minimum)| *minimum >= fewest).collect();
            let (replicas, minimum) = choose(io, &shapes);
            topic.replicas = replicas;
            topic.min_in_sync = (minimum != min_in_sync.min(replicas)).then_some(minimum);
        }
        plan
    }

    /// Records leave the disks soon, and restore points expire within the run unless they are kept for an hour.
    pub fn with_bucket(mut self, io: &Io) -> Self {
        let one_of = |choices: &[i64]| choose(io, choices).to_string();
        self.has_bucket = true;
        self.settings.extend([
            ("remote.storage.url", "s3://simulated".to_owned()),
            ("restore.point.interval.ms", one_of(&[700, 2000])),
            ("restore.point.retention.ms", one_of(&[3000, 3000, 3_600_000])),
            ("log.local.retention.bytes", one_of(&[1, 1, 6000])),
        ]);
        self
    }

    pub fn settings_as_text(&self) -> Vec<String> {
        // Nothing listens there: the requests come over the Kafka listener, as those of the commands do.
        let registry = self.has_registry.then(|| "registry.listen=127.0.0.1:8081".to_owned());
        self.settings.iter().map(|(key, value)| format!("{key}={value}")).chain(registry).collect()
    }

    pub fn topic(&self, name: &str) -> Option<TopicPlan> {
        self.topics.iter().copied().find(|topic| topic.name == name)
    }

    pub fn plain_partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.topics.iter().filter(|topic| topic.is_plain()).flat_map(|topic| topic.partitions())
    }

    /// How many copies each acknowledged record of the topic is sure to have.
    pub fn copies(&self, name: &str) -> usize {
        let topic = self.topic(name).expect("the topic is planned");
        topic
            .min_in_sync
            .or(self.min_in_sync)
            .unwrap_or(if topic.replicas < 3 { 1 } else { 2 })
            .min(topic.replicas)
    }

    /// Whether the selected topics and the groups' offsets survive the loss of any one disk.
    pub fn is_redundant(&self, which: impl Fn(&TopicPlan) -> bool) -> bool {
        (!self.has_coordinators || self.min_in_sync != Some(1))
            && self.topics.iter().all(|topic| !which(topic) || self.copies(topic.name) > 1)
    }
}
