//! A simulated cluster: its brokers and clients, and the loop that advances virtual time and checks invariants.

pub mod audit;
pub mod bucket_states;
mod eras;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::FindCoordinatorRequest;

use self::bucket_states::{BucketStates, Objects};
use super::broker::{PEER_PORT, SimBroker};
use super::client::admin;
use super::client::context::SimClients;
use super::plan::{LATE_TOPIC, MAIN_TOPIC, REPLICAS, SimPlan, TopicPartition};
use crate::archive::{RestoreOptions, RestoreReport};
use crate::cluster::metadata::{BrokerState, Image, PartitionState};
use crate::protocol::types::PlantedBug;
use crate::protocol::types::{NodeId, PartitionKey};
use crate::runtime::io::Io;
use crate::runtime::io::sim::{Disk, Node, Sim};

const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// How long a cluster without faults may take to reach any expected state.
pub const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);

pub struct SimCluster {
    pub brokers: Vec<SimBroker>,
    pub clients: Rc<SimClients>,
    /// Whether any broker's disk has been wiped.
    pub has_wiped: bool,
    pub bucket_states: BucketStates,
    /// The newest metadata image on any node.
    image: Image,
    client_host: Node,
    pub sim: Sim,
}

impl SimCluster {
    /// Starts a cluster for a scripted test. Returns once all brokers have joined and the topics exist.
    pub fn start(seed: u64, planted_bug: Option<PlantedBug>) -> Self {
        Self::form(seed, planted_bug, |io| SimPlan::fixed(seed, io, false))
    }

    /// Starts three nodes with coordinators and `durability=fsync`, so all of them may lose power at once.
    pub fn start_durable() -> Self {
        Self::form(1, None, |io| SimPlan::fixed(1, io, true))
    }

    /// Starts a cluster whose configuration is drawn from the seed.
    pub fn start_random(seed: u64, planted_bug: Option<PlantedBug>, has_bucket: bool) -> Self {
        Self::form(seed, planted_bug, |io| match SimPlan::random(seed, io) {
            plan if has_bucket => plan.with_bucket(io),
            plan => plan,
        })
    }

    /// Restores one node from a copy of this cluster's bucket, in a simulation of its own.
    pub fn restored(&self, objects: &Objects, options: RestoreOptions) -> (Self, RestoreReport) {
        let sim = Sim::new(self.sim.seed);
        sim.bucket.objects.replace(objects.clone());
        let (node, client_host) = (sim.node(Disk::default()), sim.node(Disk::default()));
        node.jump_clock(self.sim.elapsed().as_millis() as i64);
        let plan = self.clients.plan.clone();
        let broker = SimBroker::new(NodeId(1), node, &plan.settings_as_text(), None);
        let report = broker.restore(options);
        let clients = Rc::new(SimClients::new(client_host.boot(), plan, vec![broker.node.host]));
        let mut cluster = Self::of(sim, vec![broker], clients, client_host);
        cluster.await_that("the restored node serves", |it| it.is_active(&it.brokers[0]));
        (cluster, report)
    }

    fn of(sim: Sim, mut brokers: Vec<SimBroker>, clients: Rc<SimClients>, client_host: Node) -> Self {
        brokers.iter_mut().for_each(SimBroker::boot);
        let (has_wiped, bucket_states, image) = Default::default();
        Self { brokers, clients, has_wiped, bucket_states, image, client_host, sim }
    }

    pub fn form(seed: u64, planted_bug: Option<PlantedBug>, plan: impl FnOnce(&Io) -> SimPlan) -> Self {
        let sim = Sim::new(seed);
        let nodes: Vec<_> = (0..SimPlan::nodes_for(seed)).map(|_| sim.node(Disk::default())).collect();
        let client_host = sim.node(Disk::default());
        let io = client_host.boot();
        let plan = plan(&io);
        tracing::info!("{plan:?}");
        sim.network().set_round_trip(plan.round_trip);
        let voters = nodes.iter().zip(1..).take(plan.voters);
        let voters: Vec<_> = voters.map(|(node, id)| format!("{id}@{}:{PEER_PORT}", node.host)).collect();
        let mut settings = vec![format!("controller.quorum.voters={}", voters.join(","))];
        settings.extend(plan.settings_as_text());
        let clients = Rc::new(SimClients::new(io, plan, nodes.iter().map(|node| node.host).collect()));
        let broker = |(node, id)| {
            // So that no two replicas roll at the same offsets.
            let own = clients.plan.has_bucket.then(|| format!("log.segment.bytes={}", 3000 + 1100 * id));
            SimBroker::new(NodeId(id), node, &[&settings, own.as_slice()].concat(), planted_bug)
        };
        let brokers = nodes.into_iter().zip(1..).map(broker).collect();
        let mut cluster = Self::of(sim, brokers, clients.clone(), client_host);
        cluster
            .await_that("every node has joined", |it| it.brokers.iter().all(|broker| it.is_active(broker)));

        let topics = || clients.plan.topics.iter().copied().filter(|topic| topic.name != LATE_TOPIC);
        for partition in topics().flat_map(|topic| topic.partitions()) {
            clients.history.borrow_mut().begin_era(partition);
        }
        let request = admin::create_topics_request(topics());
        let response = cluster
            .run(cluster.clients.call_any_broker(4, &request))
            .expect("a cluster without faults responds");
        assert!(response.topics.iter().all(|topic| topic.error_code == 0), "{response:?}");
        for kind in (0..2).filter(|_| clients.plan.has_coordinators) {
            let request = FindCoordinatorRequest::default().with_key_type(kind);
            assert_eq!(
                cluster.run(cluster.clients.call_any_broker(2, &request)).map(|response| response.error_code),
                Some(0)
            );
        }
        cluster.advance(CHECK_INTERVAL);
        cluster.await_that("the topics are in sync", Self::is_healthy);
        cluster
    }

    /// Runs `task` to completion while the invariant checks go on.
    pub fn run_checked<T: 'static>(
        &mut self,
        expectation: &str,
        task: impl Future<Output = T> + 'static,
    ) -> T {
        let outcome = Rc::new(RefCell::new(None));
        let filled = outcome.clone();
        self.clients.io.spawn("check", async move { drop(filled.replace(Some(task.await))) });
        self.await_that(expectation, |_| outcome.borrow().is_some());
        outcome.take().unwrap()
    }

    /// The index of the leader of each partition that has one, over all topics.
    pub fn leaders(&self) -> impl Iterator<Item = usize> {
        self.image
            .topics()
            .flat_map(|topic| &topic.partitions)
            .filter_map(|state| Some(state.leader?.0 as usize - 1))
    }

    /// The index of a random broker. Brokers that lead more partitions are more likely.
    pub fn victim(&self) -> usize {
        self.clients.choose(&Vec::from_iter(self.leaders().chain(0..self.brokers.len())))
    }

    /// Blocks the network path between each pair of broker indexes `(from, to)` for which `is_blocked` is true.
    pub fn block(&self, is_blocked: impl Fn(usize, usize) -> bool) {
        let hosts = || self.brokers.iter().map(|broker| broker.node.host).enumerate();
        for (from, to) in hosts().flat_map(|from| hosts().map(move |to| (from, to))) {
            if from != to && is_blocked(from.0, to.0) {
                self.sim.network().block(from.1, to.1);
            }
        }
    }

    /// The index of the broker that leads the topic's first partition.
    pub fn leader_of(&self, topic: &str) -> usize {
        self.image.topic(topic).unwrap().partitions[0].leader.unwrap().0 as usize - 1
    }

    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.client_host.run(future).expect("the clients have no disk to halt")
    }

    /// Advances virtual time and checks invariants. The checks that take no virtual time come last, so that the caller
    /// can inject a fault at a known moment.
    pub fn advance(&mut self, duration: Duration) {
        let end = self.sim.elapsed() + duration;
        while self.sim.elapsed() < end {
            if duration >= CHECK_INTERVAL {
                audit::compare_replicas(self);
            }
            self.run(self.clients.io.sleep(CHECK_INTERVAL.min(end.saturating_sub(self.sim.elapsed()))));
            for image in self.brokers.iter().filter_map(SimBroker::image) {
                if image.version() > self.image.version() {
                    self.clients.image.replace(image.clone());
                    self.image = image;
                    tracing::info!("{:?}: {}", self.sim.elapsed(), describe(&self.image));
                }
            }
            audit::check_in_sync_replicas(self);
            audit::check_stale_leaders(self);
            eras::update_eras(self);
            self.bucket_states.update(&self.sim.bucket, &self.clients.history.borrow());
            self.brokers.iter_mut().for_each(SimBroker::supervise);
        }
    }

    /// Advances time until `holds` is true. Returns false if `limit` passes first.
    pub fn advance_until(&mut self, limit: Duration, holds: impl Fn(&Self) -> bool) -> bool {
        let deadline = self.sim.elapsed() + limit;
        while !holds(self) {
            if self.sim.elapsed() >= deadline {
                return false;
            }
            self.advance(CHECK_INTERVAL);
        }
        true
    }

    pub fn await_within(&mut self, limit: Duration, expectation: &str, holds: impl Fn(&Self) -> bool) {
        let is_in_time = self.advance_until(limit, holds);
        assert!(
            is_in_time,
            "no progress in {limit:?}: expected that {expectation}; {}",
            describe(&self.image)
        );
    }

    pub fn await_that(&mut self, expectation: &str, holds: impl Fn(&Self) -> bool) {
        self.await_within(PROGRESS_TIMEOUT, expectation, holds);
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn broker(&self, id: NodeId) -> &SimBroker {
        &self.brokers[id.0 as usize - 1]
    }

    pub fn key_of(&self, partition: TopicPartition) -> Option<PartitionKey> {
        Some(PartitionKey { topic: self.image.topic(partition.topic)?.id, index: partition.index as i32 })
    }

    /// The partitions that the checks apply to: those in the plan that exist and are not between two eras.
    pub fn checked_partitions(
        &self,
    ) -> impl Iterator<Item = (TopicPartition, PartitionKey, &PartitionState)> {
        let topics = self.clients.plan.topics.iter().filter_map(|it| Some((it, self.image.topic(it.name)?)));
        let partitions = topics.flat_map(|(plan, topic)| {
            let key = |index| PartitionKey { topic: topic.id, index: index as i32 };
            plan.partitions().zip(&topic.partitions).map(move |(it, state)| (it, key(it.index), state))
        });
        partitions.filter(|(partition, _, _)| self.clients.era(*partition).is_some())
    }

    /// Whether the node has left the ISR of every partition of the internal topics.
    pub fn has_coordinators_without(&self, node: NodeId) -> bool {
        let internal = self.image.topics().filter(|topic| topic.name.is_internal());
        internal.flat_map(|topic| &topic.partitions).all(|state| !state.isr.contains(&node))
    }

    /// The partitions of the main topic.
    pub fn partitions(&self) -> impl Iterator<Item = (usize, PartitionKey, &PartitionState)> {
        self.image.topic(MAIN_TOPIC).into_iter().flat_map(|topic| {
            let key = |index| PartitionKey { topic: topic.id, index: index as i32 };
            topic.partitions.iter().enumerate().map(move |(index, state)| (index, key(index), state))
        })
    }

    /// Whether the broker's current process has registered with the controller.
    pub fn is_registered(&self, broker: &SimBroker) -> bool {
        self.image.broker(broker.id).is_some_and(|it| Some(it.incarnation) == broker.incarnation())
    }

    fn is_active(&self, broker: &SimBroker) -> bool {
        self.is_registered(broker)
            && broker.is_serving()
            && self.image.broker(broker.id).is_some_and(|it| it.state == BrokerState::Active)
    }

    /// Whether every broker is serving, every replica is in the ISR, and no reassignment is in progress.
    pub fn is_healthy(&self) -> bool {
        let is_healthy = |key, state: &PartitionState, replicas| {
            let in_service = state.isr.iter().filter_map(|&id| self.broker(id).replica(key));
            state.leader.is_some() && state.reassignment.is_none() && in_service.count() == replicas
        };
        self.brokers.iter().all(|broker| self.is_active(broker))
            && self.image.topic(MAIN_TOPIC).is_some()
            && self.image.topics().all(|topic| {
                let replicas = self.clients.plan.topic(&topic.name).map_or(REPLICAS, |plan| plan.replicas);
                (0..).zip(&topic.partitions).all(|(index, state)| {
                    is_healthy(PartitionKey { topic: topic.id, index }, state, replicas)
                })
            })
    }
}

fn describe(image: &Image) -> String {
    let brokers: Vec<_> = image.brokers().map(|broker| (broker.id.0, broker.epoch, broker.state)).collect();
    let partitions: Vec<_> = image.topics().map(|topic| (&topic.name, &topic.partitions)).collect();
    format!("image {} has {brokers:?} and {partitions:?}", image.version())
}
