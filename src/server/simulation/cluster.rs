//! The nodes of one run, and the passing of time under watch.

use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{CreateTopicsRequest, FindCoordinatorRequest, TopicName};

use super::client::Clients;
use super::member::{Member, PEER_PORT};
use super::{MIN_IN_SYNC, PARTITIONS, REPLICAS, TOPIC, audit, ledger};
use crate::io::sim::{Disk, Node, Sim};
use crate::metadata::{BrokerState, Image, PartitionState};
use crate::replication::PlantedBug;
use crate::types::{NodeId, PartitionKey};

const WATCH_PERIOD: Duration = Duration::from_millis(50);
/// How long a cluster that is left in peace may take over anything.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Cluster {
    pub members: Vec<Member>,
    pub clients: Rc<Clients>,
    /// Whether the topic has `durability=fsync`.
    pub syncs: bool,
    /// Whether groups and transactions are part of the run.
    pub has_coordinators: bool,
    /// The newest that any node has.
    image: Image,
    client_host: Node,
    pub sim: Sim,
}

impl Cluster {
    /// Returns once the cluster has formed and has its topic.
    pub fn start(seed: u64, planted_bug: Option<PlantedBug>) -> Self {
        Self::form(seed, planted_bug, false)
    }

    /// Three nodes with coordinators, which may all lose power at once.
    pub fn start_durable() -> Self {
        Self::form(1, None, true)
    }

    fn form(seed: u64, planted_bug: Option<PlantedBug>, must_sync: bool) -> Self {
        let sim = Sim::new(seed);
        let nodes: Vec<_> =
            (0..if seed % 3 == 2 { 5 } else { 3 }).map(|_| sim.node(Disk::default())).collect();
        let client_host = sim.node(Disk::default());
        let clients = Rc::new(Clients::new(client_host.boot(), nodes.iter().map(|node| node.host).collect()));
        let voters = nodes.iter().zip(1..).take(clients.any(&[3, 5]));
        let voters: Vec<_> = voters.map(|(node, id)| format!("{id}@{}:{PEER_PORT}", node.host)).collect();
        let (syncs, has_coordinators) = (!clients.one_in(3) || must_sync, seed % 2 == 1);
        let settings = [
            format!("controller.quorum.voters={}", voters.join(",")),
            format!("log.durability={}", if syncs { "fsync" } else { "write" }),
            format!("min.insync.replicas={MIN_IN_SYNC}"),
            format!("log.segment.bytes={}", clients.any(&[8000, 1 << 20])),
            format!("replica.lag.time.max.ms={}", clients.any(&[1000, 4000])),
            format!("leader.imbalance.check.interval.seconds={}", clients.any(&[1, 5])),
            format!("group.initial.rebalance.delay.ms={}", clients.any(&[0, 300])),
            format!("offsets.topic.segment.bytes={}", clients.any(&[3000, 1 << 20])),
            format!("transaction.state.log.segment.bytes={}", clients.any(&[3000, 1 << 20])),
            format!("log.wal.append.bytes={}", clients.any(&[0, 400, 16384])),
            format!("log.wal.bytes={}", clients.any(&[256 << 10, 4 << 20])),
            "log.cleaner.backoff.ms=3000".to_owned(),
            "group.min.session.timeout.ms=1".to_owned(),
            "offsets.topic.num.partitions=1".to_owned(),
            "transaction.state.log.num.partitions=1".to_owned(),
            "transaction.abort.timed.out.transaction.cleanup.interval.ms=1000".to_owned(),
        ];
        tracing::info!("{} nodes with {settings:?}", nodes.len());
        let member = |(node, id)| Member::new(NodeId(id), node, &settings, planted_bug);
        let members = nodes.into_iter().zip(1..).map(member).collect();
        let mut cluster =
            Self { members, clients, syncs, has_coordinators, image: Image::default(), client_host, sim };
        cluster.members.iter_mut().for_each(Member::boot);
        cluster
            .await_that("every node has joined", |it| it.members.iter().all(|member| it.is_active(member)));

        let wanted = |name: &'static str| {
            let wanted = CreatableTopic::default().with_name(TopicName(name.into()));
            wanted.with_num_partitions(PARTITIONS as i32).with_replication_factor(REPLICAS as i16)
        };
        let topics = [TOPIC].into_iter().chain(has_coordinators.then_some(ledger::TOPIC));
        let request = CreateTopicsRequest::default().with_topics(topics.map(wanted).collect());
        let reply = cluster.run(cluster.clients.ask_any(4, &request)).expect("a calm cluster answers");
        assert!(reply.topics.iter().all(|topic| topic.error_code == 0), "{reply:?}");
        for kind in (0..2).filter(|_| has_coordinators) {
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
                    self.image = image;
                    tracing::info!("{:?}: {}", self.sim.elapsed(), describe(&self.image));
                }
            }
            audit::check_in_sync_replicas(self);
            self.members.iter_mut().for_each(Member::supervise);
        }
    }

    pub fn await_that(&mut self, expectation: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = self.sim.elapsed() + PATIENCE;
        while !holds(self) {
            let is_in_time = self.sim.elapsed() < deadline;
            assert!(is_in_time, "no progress: expected that {expectation}; {}", describe(&self.image));
            self.pass(WATCH_PERIOD);
        }
    }

    pub fn member(&self, id: NodeId) -> &Member {
        &self.members[id.0 as usize - 1]
    }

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
        let is_whole = |key, state: &PartitionState| {
            let in_service = state.isr.iter().filter_map(|&id| self.member(id).replica(key));
            state.leader.is_some() && state.moving.is_none() && in_service.count() == REPLICAS
        };
        self.members.iter().all(|member| self.is_active(member))
            && self.image.topic(TOPIC).is_some()
            && self.image.topics().all(|topic| {
                (0..)
                    .zip(&topic.partitions)
                    .all(|(index, state)| is_whole(PartitionKey { topic: topic.id, index }, state))
            })
    }
}

fn describe(image: &Image) -> String {
    let brokers: Vec<_> = image.brokers().map(|broker| (broker.id.0, broker.epoch, broker.state)).collect();
    let partitions: Vec<_> = image.topics().map(|topic| (&topic.name, &topic.partitions)).collect();
    format!("image {} has {brokers:?} and {partitions:?}", image.version())
}
