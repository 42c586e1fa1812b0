//! A consumer group whose members join, commit, miss heartbeats and leave. Checks that a partition has one owner in
//! each generation, that stale generations are fenced, and that acknowledged commits are not lost.
//!
//! Under the consumer protocol, a partition's generation is the epoch in which its owner got it.

mod classic;
mod server_assigned;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::messages::OffsetCommitResponse;
use kafka_protocol::protocol::StrBytes;

use crate::simulation::client::context::SimClients;
use crate::simulation::client::coordinator::CoordinatorClient;
use crate::simulation::client::requests::commit_request;
use crate::simulation::history::DATA_LOST;
use crate::simulation::plan::TopicPartition;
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
    is_classic: bool,
}

impl MembershipWorkload {
    pub fn start(clients: &Rc<SimClients>) -> Rc<Self> {
        let group =
            Rc::new(Self { members: Cell::new(MEMBERS), is_classic: clients.one_in(2), ..Self::default() });
        for index in 0..MEMBERS {
            let (clients, group) = (clients.clone(), group.clone());
            clients.io.clone().spawn("member", async move {
                let coordinator = CoordinatorClient::of_group(&clients, GROUP);
                let instance = (index == 0).then(|| "static".into());
                let mut member = GroupMember {
                    clients: &clients,
                    group: &group,
                    coordinator,
                    id: StrBytes::new(),
                    instance,
                };
                if group.is_classic {
                    member.run_classic().await
                } else {
                    member.run_server_assigned().await
                }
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
    /// A static member keeps its name across restarts.
    fn name(&self) -> StrBytes {
        self.instance.clone().unwrap_or(self.id.clone())
    }

    async fn take_partition(&mut self, partition: usize, generation: i32) {
        let owner = self.group.owners.borrow_mut().insert((generation, partition), self.name());
        assert!(
            owner.is_none_or(|it| it == self.name()),
            "partition {partition} has two owners in generation {generation}"
        );
        self.group.check_read(partition, self.coordinator.committed(partition).await, generation);
    }

    /// Commits in `epoch` for a partition that the member got in `generation`. Returns the response's code, if one came.
    async fn commit(&mut self, epoch: i32, generation: i32, partition: usize) -> Option<i16> {
        // A classic generation ends for all partitions at once.
        let concerns = |key: &&(i32, usize)| self.group.is_classic || key.1 == partition;
        let (index, latest) = (
            self.group.commits.borrow().len(),
            self.group.owners.borrow().keys().rfind(concerns).map(|key| key.0),
        );
        self.group.commits.borrow_mut().push(Commit { partition, generation, result: CommitResult::Unknown });
        let wanted = TopicPartition { topic: MAIN_TOPIC, index: partition };
        let request = commit_request(GROUP.into(), wanted, index as i64, String::new())
            .with_generation_id_or_member_epoch(epoch)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone());
        let code = |response: &OffsetCommitResponse| response.topics[0].partitions[0].error_code;
        let version = if self.group.is_classic { 7 } else { 9 };
        let code = code(&self.coordinator.attempt(version, &request, code).await?);
        assert!(
            code != 0 || latest <= Some(generation),
            "{DATA_LOST}: generation {generation} committed during {latest:?}"
        );
        self.group.commits.borrow_mut()[index].result =
            if code == 0 { CommitResult::Acknowledged } else { CommitResult::Refused };
        Some(code)
    }
}
