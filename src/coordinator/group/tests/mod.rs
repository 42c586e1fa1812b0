//! The groups of one partition, on virtual time, with their log in memory.

mod assignments;
mod consumers;
mod consumers_random;
mod memory;
mod offsets;
mod random;
mod rebalances;
mod share_groups;
mod topics;

use std::time::Duration;

use bytes::Bytes;
use futures::channel::oneshot::{self, Receiver};

use super::classic::SyncResponse;
use super::*;
use crate::cluster::metadata::MetadataCommand;
use crate::config::{BrokerConfig, ConfigSources};
use crate::coordinator::state_machine::{FieldWriter, RecordOutbox, topic_id_of};
use crate::protocol::record::{self, Inflater};
use crate::protocol::types::{Error, NodeId, Offset, TopicName};

const GROUP: &str = "g";
const SESSION_MS: u64 = 10_000;
const REBALANCE_MS: u64 = 30_000;
const RETENTION_MS: u64 = 100_000;
const CHECK_MS: u64 = 1000;

type Joining = Receiver<Result<JoinResponse, JoinError>>;
type Syncing = Receiver<Result<SyncResponse, ErrorCode>>;

#[derive(Clone)]
enum Logged {
    Record { batch: BatchHeader, key: Vec<u8>, value: Option<Vec<u8>>, topic_id: Option<TopicId> },
    Marker(ProducerId, TransactionMarker),
}

struct Rig {
    groups: GroupCoordinator,
    log: Vec<Logged>,
    image: Image,
    now: Instant,
    wall_ms: i64,
}

impl Rig {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(adjust: impl FnOnce(&mut GroupConfig)) -> Self {
        let mut config = GroupConfig {
            initial_delay_ms: 0,
            retention_ms: RETENTION_MS as i64,
            retention_check_interval_ms: CHECK_MS,
            ..BrokerConfig::load(&ConfigSources::default()).unwrap().0.groups
        };
        adjust(&mut config);
        Self {
            groups: GroupCoordinator::new(config, 1),
            log: Vec::new(),
            image: Image::default(),
            now: Instant::now(),
            wall_ms: 1 << 40,
        }
        .reloaded()
    }

    fn step<T>(&mut self, work: impl FnOnce(&mut GroupCoordinator, &mut Step<'_>) -> T) -> T {
        let mut outbox = RecordOutbox::after(Offset(self.log.len() as i64));
        self.groups.on_metadata_image(&self.image, self.now);
        let outcome =
            work(&mut self.groups, &mut Step { now: self.now, wall_ms: self.wall_ms, outbox: &mut outbox });
        for written in outbox.take() {
            let (batch, bytes, mut inflater) = (*written.header(), written.into_bytes(), Inflater::default());
            for record in record::records(&bytes, &mut inflater, usize::MAX).unwrap().map(Result::unwrap) {
                let (key, value) = (record.key.unwrap().to_vec(), record.value.map(<[u8]>::to_vec));
                self.log.push(Logged::Record { batch, key, value, topic_id: topic_id_of(&record) });
            }
        }
        outcome
    }

    /// Advances the time, and fires each timeout when it is due.
    fn pass(&mut self, ms: u64) {
        let end = self.now + Duration::from_millis(ms);
        for _ in 0..10_000 {
            let due = self.groups.next_timeout().filter(|due| *due <= end);
            let moment = due.unwrap_or(end).max(self.now);
            self.wall_ms += (moment - self.now).as_millis() as i64;
            self.now = moment;
            if due.is_none() {
                return;
            }
            self.step(GroupCoordinator::handle_timeout);
        }
        panic!("a timeout fires again and again");
    }

    fn pass_with_heartbeats(&mut self, ms: u64, members: &[&str]) {
        for done in (0..ms).step_by(1000) {
            let generation = self.generation();
            members.iter().for_each(|member| _ = self.heartbeat(member, generation));
            self.pass((ms - done).min(1000));
        }
    }

    fn reloaded(&self) -> Self {
        self.loaded_from(self.log.clone())
    }

    fn loaded_from(&self, log: Vec<Logged>) -> Self {
        let mut groups = GroupCoordinator::new(self.groups.config, 1);
        groups.on_metadata_image(&self.image, self.now);
        for logged in &log {
            match logged {
                Logged::Record { batch, key, value, topic_id } => {
                    groups.replay(batch, key, value.as_deref(), *topic_id).unwrap()
                }
                Logged::Marker(producer, marker) => groups.replay_marker(*producer, *marker),
            }
        }
        let mut rig = Self { groups, log, image: self.image.clone(), ..*self };
        rig.step(GroupCoordinator::on_loaded);
        rig
    }

    fn join(&mut self, join: JoinRequest) -> Joining {
        let (waiter, response) = oneshot::channel();
        self.step(|groups, step| groups.join(GROUP, join, waiter, step));
        response
    }

    /// As leader, the member assigns `<member id>@<generation>` to each member.
    fn sync(&mut self, member: &str, generation: i32) -> Syncing {
        let assignments =
            self.members().into_iter().map(|id| (id.clone(), format!("{id}@{generation}").into()));
        let assignments = assignments.collect();
        self.sync_with(SyncRequest {
            member: member_ref(member),
            generation,
            assignments,
            ..Default::default()
        })
    }

    fn sync_with(&mut self, request: SyncRequest) -> Syncing {
        let (waiter, response) = oneshot::channel();
        self.step(|groups, step| groups.sync(GROUP, request, waiter, step));
        response
    }

    /// Forms a stable group with the first member as leader, and returns its generation.
    fn form(&mut self, members: &[&str]) -> i32 {
        for (count, member) in members.iter().enumerate() {
            drop(self.join(new_member(member)));
            members[..count].iter().for_each(|earlier| drop(self.join(rejoin(earlier))));
        }
        let generation = self.generation();
        members.iter().for_each(|member| _ = response(self.sync(member, generation)).unwrap());
        generation
    }

    fn heartbeat(&mut self, member: &str, generation: i32) -> Result<(), ErrorCode> {
        self.step(|groups, step| groups.heartbeat(GROUP, &member_ref(member), generation, step))
    }

    fn leave(&mut self, member: &str) -> Result<(), ErrorCode> {
        self.step(|groups, step| groups.leave(GROUP, &[member_ref(member)], step)[0])
    }

    /// Deletes the topic first, if there is one. The groups learn of it with their next step.
    fn create_topic(&mut self, name: &str) {
        if self.image.cluster_id().is_none() {
            self.image
                .apply(&MetadataCommand::Format { cluster_id: "c".into(), voters: vec![NodeId(1)] })
                .unwrap();
        }
        self.delete_topic(name);
        let (name, id) = (partition(name).0, TopicId::from_random(u128::from(self.image.version()) << 1));
        let (replicas, settings) = (vec![vec![NodeId(1)]], Default::default());
        self.image.apply(&MetadataCommand::CreateTopic { name, id, replicas, settings }).unwrap();
    }

    /// Creates the topic if there is none.
    fn grow_topic(&mut self, name: &str, partitions: usize) {
        if self.image.topic(name).is_none() {
            self.create_topic(name);
        }
        let topic = self.image.topic(name).unwrap();
        if partitions > topic.partitions.len() {
            let (id, replicas) = (topic.id, vec![vec![NodeId(1)]; partitions - topic.partitions.len()]);
            self.image.apply(&MetadataCommand::CreatePartitions { id, replicas }).unwrap();
        }
    }

    fn consumer_heartbeat(
        &mut self,
        mut request: ConsumerHeartbeat,
    ) -> Result<ConsumerHeartbeatResponse, Error> {
        if let Some(text) = self.groups.unresolved_pattern(GROUP, &request) {
            request.resolved_pattern = Some(TopicPattern::resolve(text, self.image.clone())?);
        }
        self.step(|groups, step| groups.consumer_heartbeat(GROUP, request, step))
    }

    fn delete_topic(&mut self, name: &str) {
        if let Some(id) = self.image.topic(name).map(|topic| topic.id) {
            self.image.apply(&MetadataCommand::DeleteTopic { id }).unwrap();
        }
    }

    fn offset_of(&self, topic: &str, offset: i64) -> OffsetCommit {
        let (metadata, commit_ms) = (format!("at {offset}"), self.wall_ms);
        let binding = self.image.topic(topic).map_or(TopicBinding::Missing, |it| TopicBinding::Stored(it.id));
        let committed =
            CommittedOffset { topic: binding, offset, leader_epoch: 3, metadata, commit_ms, expire_ms: None };
        let offsets = vec![(partition(topic), committed)];
        OffsetCommit { member: member_ref(""), generation: -1, offsets, transaction: None }
    }

    fn commit(&mut self, group: &str, commit: OffsetCommit) -> Result<(), ErrorCode> {
        self.step(|groups, step| groups.commit_offsets(group, commit, step))
    }

    fn commit_as(&mut self, member: &str, generation: i32, offset: i64) -> Result<(), ErrorCode> {
        self.commit(
            GROUP,
            OffsetCommit { member: member_ref(member), generation, ..self.offset_of("t", offset) },
        )
    }

    fn end_transaction(&mut self, producer: i64, is_commit: bool) {
        let marker = TransactionMarker { is_commit, coordinator_epoch: 0 };
        self.log.push(Logged::Marker(ProducerId(producer), marker));
        self.groups.replay_marker(ProducerId(producer), marker);
    }

    fn committed(&self, topic: &str) -> Option<i64> {
        self.groups.committed_offset(GROUP, &partition(topic), false).unwrap().map(|it| it.offset)
    }

    fn generation(&self) -> i32 {
        self.groups
            .by_id
            .get(GROUP)
            .and_then(|group| group.members.as_classic())
            .map_or(0, ClassicGroup::generation)
    }

    fn state(&self) -> &'static str {
        self.groups.by_id.get(GROUP).map_or("Dead", |group| group.members.state_name())
    }

    fn members(&self) -> Vec<String> {
        let classic = self.groups.describe(GROUP).into_iter().flat_map(|group| group.members).map(|it| it.id);
        let consumers =
            self.groups.describe_consumer_group(GROUP).into_iter().flat_map(|group| group.members);
        classic.chain(consumers.map(|it| it.id)).collect()
    }
}

/// Up to the first open transaction, only each key's last record that was not aborted is kept.
fn compacted(log: &[Logged]) -> Vec<Logged> {
    let (mut last, mut end) = (BTreeMap::new(), log.len());
    for (at, logged) in log.iter().enumerate() {
        let Logged::Record { batch, key, .. } = logged else { continue };
        let outcome = |later: &Logged| match later {
            Logged::Marker(producer, marker) if *producer == batch.producer_id => Some(marker.is_commit),
            _ => None,
        };
        match if batch.is_transactional() { log[at..].iter().find_map(outcome) } else { Some(true) } {
            Some(true) => _ = last.insert(key, at),
            Some(false) => {}
            None => {
                end = at;
                break;
            }
        }
    }
    let is_kept = |(at, logged): &(usize, &Logged)| match logged {
        Logged::Record { key, .. } => *at >= end || last.get(key) == Some(at),
        Logged::Marker(..) => true,
    };
    log.iter().enumerate().filter(is_kept).map(|(_, logged)| logged.clone()).collect()
}

/// An id such as `a/1` is one incarnation of the static member `a`.
fn member_ref(id: &str) -> MemberRef {
    MemberRef { id: id.into(), instance_id: id.split_once('/').map(|(instance, _)| instance.into()) }
}

fn rejoin(id: &str) -> JoinRequest {
    JoinRequest {
        member: member_ref(id),
        can_skip_assignment: true,
        session_timeout_ms: SESSION_MS as i32,
        rebalance_timeout_ms: REBALANCE_MS as i32,
        protocol_type: "consumer".into(),
        protocols: protocols(&["range"]),
        ..JoinRequest::default()
    }
}

fn new_member(id: &str) -> JoinRequest {
    JoinRequest {
        member: MemberRef { id: String::new(), ..member_ref(id) },
        new_member_id: id.into(),
        ..rejoin(id)
    }
}

fn topic_names(names: &[&str]) -> BTreeSet<TopicName> {
    names.iter().map(|name| partition(name).0).collect()
}

/// A heartbeat that says nothing but who sends it.
fn plain_heartbeat(id: &str, epoch: i32) -> ConsumerHeartbeat {
    let MemberRef { id, instance_id } = member_ref(id);
    ConsumerHeartbeat { member_id: id, instance_id, epoch, ..Default::default() }
}

fn first_heartbeat(id: &str, topics: &[&str]) -> ConsumerHeartbeat {
    ConsumerHeartbeat {
        rebalance_timeout_ms: Some(REBALANCE_MS as i32),
        topics: Some(topic_names(topics)),
        owned: Some(Partitions::new()),
        ..plain_heartbeat(id, JOIN_EPOCH)
    }
}

/// Each protocol subscribes to the topic `t`.
fn protocols(names: &[&str]) -> Vec<(String, Bytes)> {
    names
        .iter()
        .map(|name| (name.to_string(), FieldWriter::versioned(0).int32(1).text("t").finish().into()))
        .collect()
}

fn partition(topic: &str) -> TopicPartition {
    (TopicName::new(topic).unwrap(), 0)
}

#[track_caller]
fn response<T>(mut waiting: Receiver<T>) -> T {
    waiting.try_recv().expect("the request was dropped").expect("the request still waits")
}

fn waits<T>(waiting: &mut Receiver<T>) -> bool {
    waiting.try_recv().expect("the request was dropped").is_none()
}

#[track_caller]
fn refusal(joining: Joining) -> ErrorCode {
    match response(joining) {
        Err(JoinError::Refused(code)) => code,
        other => panic!("not refused: {other:?}"),
    }
}
