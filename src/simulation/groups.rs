//! A group whose members join, commit, doze off and leave, and what its coordinator has promised them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, OffsetCommitRequest,
    OffsetCommitResponse, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::client::{Clients, name};
use super::coordinator::Coordinator;
use super::history::LOST;
use super::{PARTITIONS, TOPIC};
use crate::protocol::types::ErrorCode;

const GROUP: &str = "members";
const MEMBERS: usize = 3;
const REBALANCE_MS: i32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Unknown,
    Refused,
    Acknowledged,
}

#[derive(Clone, Copy, Debug)]
struct Commit {
    partition: usize,
    generation: i32,
    fate: Fate,
}

#[derive(Default)]
pub struct Group {
    /// The offset that each carried is its place here.
    commits: RefCell<Vec<Commit>>,
    owners: RefCell<BTreeMap<(i32, usize), StrBytes>>,
    /// Those that have not ended yet.
    pub members: Cell<usize>,
}

impl Group {
    pub fn start(clients: &Rc<Clients>) -> Rc<Self> {
        let group = Rc::new(Self { members: Cell::new(MEMBERS), ..Self::default() });
        for place in 0..MEMBERS {
            let (clients, group) = (clients.clone(), group.clone());
            clients.io.clone().spawn("member", async move {
                let coordinator = Coordinator::of_group(&clients, GROUP);
                let instance = (place == 0).then(|| "static".into());
                Member { clients: &clients, group: &group, coordinator, id: StrBytes::new(), instance }
                    .live()
                    .await;
                group.members.update(|count| count - 1);
            });
        }
        group
    }

    pub async fn check_offsets(&self, clients: &Clients) {
        for partition in 0..PARTITIONS {
            self.check_read(
                partition,
                Coordinator::of_group(clients, GROUP).committed(partition).await,
                i32::MAX,
            );
        }
    }

    /// Whoever is in `generation` must see the last commit of those before it, or a later one. A commit
    /// without an answer may take effect at any time until its generation ends.
    fn check_read(&self, partition: usize, offset: i64, generation: i32) {
        let commits = self.commits.borrow();
        let seen = usize::try_from(offset).ok().map(|place| commits[place]);
        assert!(
            seen.is_none_or(|seen| seen.fate != Fate::Refused),
            "the refused commit {offset} took effect: {seen:?}"
        );
        let due = (0..)
            .zip(commits.iter())
            .filter(|(_, it)| it.partition == partition && it.fate == Fate::Acknowledged);
        let Some((place, due)) = due
            .filter(|(_, it)| it.generation < generation)
            .max_by_key(|(place, it)| (it.generation, *place))
        else {
            return;
        };
        let is_current = seen.is_some_and(|seen| {
            (seen.generation, offset) >= (due.generation, place)
                || seen.generation == due.generation && seen.fate == Fate::Unknown
        });
        assert!(
            is_current,
            "{LOST}: partition {partition} had commit {place}, {due:?}, and has {offset}, {seen:?}"
        );
    }
}

struct Member<'a> {
    clients: &'a Clients,
    group: &'a Group,
    coordinator: Coordinator<'a>,
    id: StrBytes,
    instance: Option<StrBytes>,
}

impl Member<'_> {
    /// Ends with a generation that it was given after the faults.
    async fn live(&mut self) {
        loop {
            let is_last = self.clients.winding_down.is_set();
            let Some((generation, partitions)) = self.rebalance().await else { continue };
            for &partition in &partitions {
                let owner = self.group.owners.borrow_mut().insert((generation, partition), self.name());
                assert!(
                    owner.is_none_or(|it| it == self.name()),
                    "partition {partition} has two owners in generation {generation}"
                );
                self.group.check_read(partition, self.coordinator.committed(partition).await, generation);
            }
            while self.work(generation, &partitions).await.is_some() && !self.clients.winding_down.is_set() {}
            if is_last {
                return;
            }
        }
    }

    /// A static member stays the same through its restarts.
    fn name(&self) -> StrBytes {
        self.instance.clone().unwrap_or(self.id.clone())
    }

    async fn rebalance(&mut self) -> Option<(i32, Vec<usize>)> {
        let join = JoinGroupRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_session_timeout_ms(self.clients.plan.session_ms)
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_protocol_type("shares".into())
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("any".into())]);
        let joined = self.coordinator.attempt(5, &join, |reply| reply.error_code).await?;
        self.id = joined.member_id.clone();
        self.heed(joined.error_code)?;
        let owners: Vec<_> =
            (0..PARTITIONS).map(|_| self.clients.pick(0..joined.members.len().max(1) as u64)).collect();
        let assignments = (0..).zip(joined.members).map(|(place, member)| {
            let share: Vec<_> =
                (0..PARTITIONS as u8).filter(|&it| owners[usize::from(it)] == place).collect();
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id)
                .with_assignment(share.into())
        });
        let sync = SyncGroupRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_generation_id(joined.generation_id)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_assignments(assignments.collect());
        let synced = self.coordinator.attempt(3, &sync, |reply| reply.error_code).await?;
        self.heed(synced.error_code)?;
        Some((joined.generation_id, synced.assignment.iter().map(|&partition| partition.into()).collect()))
    }

    /// `None` when it has to join again.
    async fn work(&mut self, generation: i32, partitions: &[usize]) -> Option<()> {
        self.clients.think(self.clients.any(&[400, 400, 400, 400, 2500])).await;
        for &partition in partitions {
            self.commit(generation, partition).await?;
        }
        if self.clients.one_in(12) {
            let leave = LeaveGroupRequest::default()
                .with_group_id(GroupId(GROUP.into()))
                .with_member_id(std::mem::take(&mut self.id));
            if self.clients.one_in(2) {
                self.coordinator.attempt(1, &leave, |reply| reply.error_code).await;
            }
            return None;
        }
        let heartbeat = HeartbeatRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_generation_id(generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone());
        let reply = self.coordinator.attempt(3, &heartbeat, |reply| reply.error_code).await;
        reply.map_or(Some(()), |reply| self.heed(reply.error_code))
    }

    async fn commit(&mut self, generation: i32, partition: usize) -> Option<()> {
        let (place, latest) =
            (self.group.commits.borrow().len(), self.group.owners.borrow().keys().last().map(|key| key.0));
        self.group.commits.borrow_mut().push(Commit { partition, generation, fate: Fate::Unknown });
        let wanted = OffsetCommitRequestPartition::default()
            .with_partition_index(partition as i32)
            .with_committed_offset(place as i64);
        let request = OffsetCommitRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_generation_id_or_member_epoch(generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_topics(vec![
                OffsetCommitRequestTopic::default().with_name(name(TOPIC)).with_partitions(vec![wanted]),
            ]);
        let code = |reply: &OffsetCommitResponse| reply.topics[0].partitions[0].error_code;
        let Some(code) = self.coordinator.attempt(7, &request, code).await.map(|reply| code(&reply)) else {
            return Some(());
        };
        assert!(
            code != 0 || latest <= Some(generation),
            "{LOST}: generation {generation} committed during {latest:?}"
        );
        self.group.commits.borrow_mut()[place].fate =
            if code == 0 { Fate::Acknowledged } else { Fate::Refused };
        self.heed(code)
    }

    fn heed(&mut self, code: i16) -> Option<()> {
        match ErrorCode::try_from_code(code) {
            None => return Some(()),
            Some(
                ErrorCode::MemberIdRequired | ErrorCode::RebalanceInProgress | ErrorCode::IllegalGeneration,
            ) => {}
            Some(ErrorCode::UnknownMemberId | ErrorCode::FencedInstanceId) => self.id = StrBytes::new(),
            Some(error) => panic!("a member is answered with {error:?}"),
        }
        None
    }
}
