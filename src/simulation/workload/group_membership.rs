//! A consumer group whose members join, commit, miss heartbeats and leave. Checks that a partition has one owner in
//! each generation, that stale generations are fenced, and that acknowledged commits are not lost.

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

use crate::protocol::types::ErrorCode;
use crate::simulation::client::context::SimClients;
use crate::simulation::client::coordinator::CoordinatorClient;
use crate::simulation::client::requests::topic_name;
use crate::simulation::history::DATA_LOST;
use crate::simulation::plan::{MAIN_TOPIC, PARTITIONS};

const GROUP: &str = "members";
const MEMBERS: usize = 3;
const REBALANCE_MS: i32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum CommitResult {
    Unknown,
    Refused,
    Acknowledged,
}

#[derive(Clone, Copy, Debug)]
struct Commit {
    partition: usize,
    generation: i32,
    result: CommitResult,
}

#[derive(Default)]
pub struct MembershipWorkload {
    /// Every commit that was sent. The offset that each commits is its index in this list.
    commits: RefCell<Vec<Commit>>,
    owners: RefCell<BTreeMap<(i32, usize), StrBytes>>,
    /// The number of members that are still running.
    pub members: Cell<usize>,
}

impl MembershipWorkload {
    pub fn start(clients: &Rc<SimClients>) -> Rc<Self> {
        let group = Rc::new(Self { members: Cell::new(MEMBERS), ..Self::default() });
        for index in 0..MEMBERS {
            let (clients, group) = (clients.clone(), group.clone());
            clients.io.clone().spawn("member", async move {
                let coordinator = CoordinatorClient::of_group(&clients, GROUP);
                let instance = (index == 0).then(|| "static".into());
                GroupMember { clients: &clients, group: &group, coordinator, id: StrBytes::new(), instance }
                    .run()
                    .await;
                group.members.update(|count| count - 1);
            });
        }
        group
    }

    pub async fn check_offsets(&self, clients: &SimClients) {
        for partition in 0..PARTITIONS {
            self.check_read(
                partition,
                CoordinatorClient::of_group(clients, GROUP).committed(partition).await,
                i32::MAX,
            );
        }
    }

    /// A member of `generation` must see the last acknowledged commit of earlier generations, or a later commit. A
    /// commit that got no response may take effect at any time until its generation ends.
    fn check_read(&self, partition: usize, offset: i64, generation: i32) {
        let commits = self.commits.borrow();
        let seen = usize::try_from(offset).ok().map(|index| commits[index]);
        assert!(
            seen.is_none_or(|seen| seen.result != CommitResult::Refused),
            "the refused commit {offset} took effect: {seen:?}"
        );
        let due = (0..)
            .zip(commits.iter())
            .filter(|(_, it)| it.partition == partition && it.result == CommitResult::Acknowledged);
        let Some((index, due)) = due
            .filter(|(_, it)| it.generation < generation)
            .max_by_key(|(index, it)| (it.generation, *index))
        else {
            return;
        };
        let is_current = seen.is_some_and(|seen| {
            (seen.generation, offset) >= (due.generation, index)
                || seen.generation == due.generation && seen.result == CommitResult::Unknown
        });
        assert!(
            is_current,
            "{DATA_LOST}: partition {partition} had commit {index}, {due:?}, and has {offset}, {seen:?}"
        );
    }
}

struct GroupMember<'a> {
    clients: &'a SimClients,
    group: &'a MembershipWorkload,
    coordinator: CoordinatorClient<'a>,
    id: StrBytes,
    instance: Option<StrBytes>,
}

impl GroupMember<'_> {
    /// Runs until the member has joined a generation after the faults ended.
    async fn run(&mut self) {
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
            while self.commit_and_heartbeat(generation, &partitions).await.is_some()
                && !self.clients.winding_down.is_set()
            {}
            if is_last {
                return;
            }
        }
    }

    /// A static member keeps its name across restarts.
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
        let joined = self.coordinator.attempt(5, &join, |response| response.error_code).await?;
        self.id = joined.member_id.clone();
        self.handle_error_code(joined.error_code)?;
        let owners: Vec<_> =
            (0..PARTITIONS).map(|_| self.clients.random_in(0..joined.members.len().max(1) as u64)).collect();
        let assignments = (0..).zip(joined.members).map(|(index, member)| {
            let assigned: Vec<_> =
                (0..PARTITIONS as u8).filter(|&it| owners[usize::from(it)] == index).collect();
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id)
                .with_assignment(assigned.into())
        });
        let sync = SyncGroupRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_generation_id(joined.generation_id)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_assignments(assignments.collect());
        let synced = self.coordinator.attempt(3, &sync, |response| response.error_code).await?;
        self.handle_error_code(synced.error_code)?;
        Some((joined.generation_id, synced.assignment.iter().map(|&partition| partition.into()).collect()))
    }

    /// Commits and sends a heartbeat. `None` means that the member has to rejoin.
    async fn commit_and_heartbeat(&mut self, generation: i32, partitions: &[usize]) -> Option<()> {
        self.clients.wait_between_writes(self.clients.choose(&[400, 400, 400, 400, 2500])).await;
        for &partition in partitions {
            self.commit(generation, partition).await?;
        }
        if self.clients.one_in(12) {
            let leave = LeaveGroupRequest::default()
                .with_group_id(GroupId(GROUP.into()))
                .with_member_id(std::mem::take(&mut self.id));
            if self.clients.one_in(2) {
                self.coordinator.attempt(1, &leave, |response| response.error_code).await;
            }
            return None;
        }
        let heartbeat = HeartbeatRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_generation_id(generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone());
        let response = self.coordinator.attempt(3, &heartbeat, |response| response.error_code).await;
        response.map_or(Some(()), |response| self.handle_error_code(response.error_code))
    }

    async fn commit(&mut self, generation: i32, partition: usize) -> Option<()> {
        let (index, latest) =
            (self.group.commits.borrow().len(), self.group.owners.borrow().keys().last().map(|key| key.0));
        self.group.commits.borrow_mut().push(Commit { partition, generation, result: CommitResult::Unknown });
        let wanted = OffsetCommitRequestPartition::default()
            .with_partition_index(partition as i32)
            .with_committed_offset(index as i64);
        let request = OffsetCommitRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_generation_id_or_member_epoch(generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_topics(vec![
                OffsetCommitRequestTopic::default()
                    .with_name(topic_name(MAIN_TOPIC))
                    .with_partitions(vec![wanted]),
            ]);
        let code = |response: &OffsetCommitResponse| response.topics[0].partitions[0].error_code;
        let Some(code) = self.coordinator.attempt(7, &request, code).await.map(|response| code(&response))
        else {
            return Some(());
        };
        assert!(
            code != 0 || latest <= Some(generation),
            "{DATA_LOST}: generation {generation} committed during {latest:?}"
        );
        self.group.commits.borrow_mut()[index].result =
            if code == 0 { CommitResult::Acknowledged } else { CommitResult::Refused };
        self.handle_error_code(code)
    }

    fn handle_error_code(&mut self, code: i16) -> Option<()> {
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
