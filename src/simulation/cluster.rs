//! The nodes of one run, and the passing of time under watch.

use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;

use kafka_protocol::messages::FindCoordinatorRequest;

use super::client::Clients;
use super::member::{Member, PEER_PORT};
use super::plan::{LATE_TOPIC, Plan, TopicPartition};
use super::{REPLICAS, TOPIC, audit, operator};
use crate::cluster::metadata::{BrokerState, Image, PartitionState};
use crate::protocol::types::PlantedBug;
use crate::protocol::types::{NodeId, PartitionKey};
use crate::runtime::io::Io;
use crate::runtime::io::sim::{Disk, Node, Sim};

const WATCH_PERIOD: Duration = Duration::from_millis(50);
/// How long a cluster that is left in peace may take over anything.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Cluster {
    pub members: Vec<Member>,
    pub clients: Rc<Clients>,
    /// Whether a member's disk has been wiped.
    pub has_wiped: bool,
    /// The newest that any node has.
    image: Image,
    client_host: Node,
    pub sim: Sim,
}

impl Cluster {
    /// For a test with a script. Returns once the cluster has formed and has its topics.
    pub fn start(seed: u64, planted_bug: Option<PlantedBug>) -> Self {
        Self::form(seed, planted_bug, |io| Plan::fixed(seed, io, false))
    }

    /// Three nodes with coordinators, which may all lose power at once.
    pub fn start_durable() -> Self {
        Self::form(1, None, |io| Plan::fixed(1, io, true))
    }

    /// With any configuration.
    pub fn draw(seed: u64, planted_bug: Option<PlantedBug>) -> Self {
        Self::form(seed, planted_bug, |io| Plan::draw(seed, io))
    }

    fn form(seed: u64, planted_bug: Option<PlantedBug>, plan: impl FnOnce(&Io) -> Plan) -> Self {
        let sim = Sim::new(seed);
        let nodes: Vec<_> = (0..Plan::nodes_for(seed)).map(|_| sim.node(Disk::default())).collect();
        let client_host = sim.node(Disk::default());
        let io = client_host.boot();
        let plan = plan(&io);
        tracing::info!("{plan:?}");
        sim.network().set_round_trip(plan.round_trip);
        let voters = nodes.iter().zip(1..).take(plan.voters);
        let voters: Vec<_> = voters.map(|(node, id)| format!("{id}@{}:{PEER_PORT}", node.host)).collect();
        let mut settings = vec![format!("controller.quorum.voters={}", voters.join(","))];
        settings.extend(plan.settings.iter().map(|(key, value)| format!("{key}={value}")));
        let clients = Rc::new(Clients::new(io, plan, nodes.iter().map(|node| node.host).collect()));
        let member = |(node, id)| Member::new(NodeId(id), node, &settings, planted_bug);
        let members = nodes.into_iter().zip(1..).map(member).collect();
        let mut cluster = Self {
            members,
            clients: clients.clone(),
            has_wiped: false,
            image: Image::default(),
            client_host,
            sim,
        };
        cluster.members.iter_mut().for_each(Member::boot);
        cluster
            .await_that("every node has joined", |it| it.members.iter().all(|member| it.is_active(member)));

        let topics = || clients.plan.topics.iter().copied().filter(|topic| topic.name != LATE_TOPIC);
        for partition in topics().flat_map(|topic| topic.partitions()) {
            clients.history.borrow_mut().begin_era(partition);
        }
        let request = operator::creation(topics());
        let reply = cluster.run(cluster.clients.ask_any(4, &request)).expect("a calm cluster answers");
        assert!(reply.topics.iter().all(|topic| topic.error_code == 0), "{reply:?}");
        for kind in (0..2).filter(|_| clients.plan.has_coordinators) {
            let request = FindCoordinatorRequest::default().with_key_type(kind);
            assert_eq!(
                cluster.run(cluster.clients.ask_any(2, &request)).map(|reply| reply.error_code),
                Some(0)
            );
        }
        cluster.pass(WATCH_PERIOD);
        cluster.await_that("the topics are in sync", Self::is_whole);
        cluster
    }

    /// Runs `task` under watch, to its end.
    pub fn finish(&mut self, expectation: &str, task: impl Future<Output = ()> + 'static) {
        let (done, is_done) = mpsc::channel();
        self.clients.io.spawn("check", async move {
            task.await;
            done.send(()).unwrap();
        });
        self.await_that(expectation, |_| is_done.try_recv().is_ok());
    }

    /// The places of the members that lead a partition of any topic, once for each.
    pub fn leaders(&self) -> impl Iterator<Item = usize> {
        self.image
            .topics()
            .flat_map(|topic| &topic.partitions)
            .filter_map(|state| Some(state.leader?.0 as usize - 1))
    }

    /// The place of any member. Leaders have more than their share.
    pub fn victim(&self) -> usize {
        self.clients.any(&Vec::from_iter(self.leaders().chain(0..self.members.len())))
    }

    /// Blocks the paths between members that `is_blocked` picks by their places.
    pub fn block(&self, is_blocked: impl Fn(usize, usize) -> bool) {
        let hosts = || self.members.iter().map(|member| member.node.host).enumerate();
        for (from, to) in hosts().flat_map(|from| hosts().map(move |to| (from, to))) {
            if from != to && is_blocked(from.0, to.0) {
                self.sim.network().block(from.1, to.1);
            }
        }
    }

    /// The place of the member that leads the topic's first partition.
    pub fn leader_of(&self, topic: &str) -> usize {
        self.image.topic(topic).unwrap().partitions[0].leader.unwrap().0 as usize - 1
    }

    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.client_host.run(future).expect("the clients have no disk to halt")
    }

    /// Ends with the checks that take no time, so that a fault can follow at a known moment.
    pub fn pass(&mut self, duration: Duration) {
        let end = self.sim.elapsed() + duration;
        while self.sim.elapsed() < end {
            if duration >= WATCH_PERIOD {
                audit::compare_replicas(self);
            }
            self.run(self.clients.io.sleep(WATCH_PERIOD.min(end.saturating_sub(self.sim.elapsed()))));
            for image in self.members.iter().filter_map(Member::image) {
                if image.version() > self.image.version() {
                    self.clients.image.replace(image.clone());
                    self.image = image;
                    tracing::info!("{:?}: {}", self.sim.elapsed(), describe(&self.image));
                }
            }
            audit::check_in_sync_replicas(self);
            audit::check_deposed_leaders(self);
            operator::attend(self);
            self.members.iter_mut().for_each(Member::supervise);
        }
    }

    /// Says whether it came to hold in time.
    pub fn pass_until(&mut self, limit: Duration, holds: impl Fn(&Self) -> bool) -> bool {
        let deadline = self.sim.elapsed() + limit;
        while !holds(self) {
            if self.sim.elapsed() >= deadline {
                return false;
            }
            self.pass(WATCH_PERIOD);
        }
        true
    }

    pub fn await_within(&mut self, limit: Duration, expectation: &str, holds: impl Fn(&Self) -> bool) {
        let is_in_time = self.pass_until(limit, holds);
        assert!(
            is_in_time,
            "no progress in {limit:?}: expected that {expectation}; {}",
            describe(&self.image)
        );
    }

    pub fn await_that(&mut self, expectation: &str, holds: impl Fn(&Self) -> bool) {
        self.await_within(PATIENCE, expectation, holds);
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn member(&self, id: NodeId) -> &Member {
        &self.members[id.0 as usize - 1]
    }

    pub fn key_of(&self, partition: TopicPartition) -> Option<PartitionKey> {
        Some(PartitionKey { topic: self.image.topic(partition.topic)?.id, index: partition.index as i32 })
    }

    /// The planned partitions that exist, but for those between two eras.
    pub fn judged_partitions(&self) -> impl Iterator<Item = (TopicPartition, PartitionKey, &PartitionState)> {
        let topics = self.clients.plan.topics.iter().filter_map(|it| Some((it, self.image.topic(it.name)?)));
        let partitions = topics.flat_map(|(plan, topic)| {
            let key = |index| PartitionKey { topic: topic.id, index: index as i32 };
            plan.partitions().zip(&topic.partitions).map(move |(it, state)| (it, key(it.index), state))
        });
        partitions.filter(|(partition, _, _)| self.clients.era(*partition).is_some())
    }

    /// Whether the node is in sync for no partition of the coordinators' topics.
    pub fn has_coordinators_without(&self, node: NodeId) -> bool {
        let internal = self.image.topics().filter(|topic| topic.name.is_internal());
        internal.flat_map(|topic| &topic.partitions).all(|state| !state.isr.contains(&node))
    }

    /// Those of the first topic.
    pub fn partitions(&self) -> impl Iterator<Item = (usize, PartitionKey, &PartitionState)> {
        self.image.topic(TOPIC).into_iter().flat_map(|topic| {
            let key = |index| PartitionKey { topic: topic.id, index: index as i32 };
            topic.partitions.iter().enumerate().map(move |(index, state)| (index, key(index), state))
        })
    }

    /// Whether the controller knows of the process that runs now.
    pub fn is_registered(&self, member: &Member) -> bool {
        self.image.broker(member.id).is_some_and(|broker| Some(broker.incarnation) == member.incarnation())
    }

    fn is_active(&self, member: &Member) -> bool {
        self.is_registered(member)
            && member.is_serving()
            && self.image.broker(member.id).is_some_and(|broker| broker.state == BrokerState::Active)
    }

    /// Whether every node serves, and every replica is in sync.
    pub fn is_whole(&self) -> bool {
        let is_whole = |key, state: &PartitionState, replicas| {
            let in_service = state.isr.iter().filter_map(|&id| self.member(id).replica(key));
            state.leader.is_some() && state.moving.is_none() && in_service.count() == replicas
        };
        self.members.iter().all(|member| self.is_active(member))
            && self.image.topic(TOPIC).is_some()
            && self.image.topics().all(|topic| {
                let replicas = self.clients.plan.topic(&topic.name).map_or(REPLICAS, |plan| plan.replicas);
                (0..)
                    .zip(&topic.partitions)
                    .all(|(index, state)| is_whole(PartitionKey { topic: topic.id, index }, state, replicas))
            })
    }
}

fn describe(image: &Image) -> String {
    let brokers: Vec<_> = image.brokers().map(|broker| (broker.id.0, broker.epoch, broker.state)).collect();
    let partitions: Vec<_> = image.topics().map(|topic| (&topic.name, &topic.partitions)).collect();
    format!("image {} has {brokers:?} and {partitions:?}", image.version())
}
