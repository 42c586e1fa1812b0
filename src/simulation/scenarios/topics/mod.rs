//! Tests of topic creation and deletion, slow disks and failover, on a cluster without Kafka clients.

mod coordinators;
mod degraded;
mod direct_links;
mod directories;
mod failover;
mod propagation;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use crate::cluster::controller::{ControllerError, ControllerRequest, ControllerResponse, ReplicaAssignment};
use crate::cluster::metadata::{Image, PartitionState};
use crate::protocol::record::{BatchBuilder, Codec};
use crate::protocol::types::{LeaderEpoch, NodeId, TopicId, TopicName};
use crate::replication::partition::RequiredAcks;
use crate::runtime::io::sim::{Disk, Node, Sim};
use crate::runtime::io::{Io, oneshot};
use crate::shard::ReplicaManager;
use crate::shard::Sharded;
use crate::shard::{Shard, TopicRef};
use crate::simulation::broker::{PEER_PORT, SimBroker};

const STEP: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(120);

/// Set when the task has finished.
type PendingResult<T> = Rc<RefCell<Option<T>>>;

/// Nodes with default settings, which tests call directly instead of through a client. Methods take a node's index.
struct BareCluster {
    brokers: Vec<SimBroker>,
    io: Io,
    host: Node,
    sim: Sim,
}

fn id_at(node_index: usize) -> NodeId {
    NodeId(node_index as i32 + 1)
}

impl BareCluster {
    fn start(seed: u64, count: usize) -> Self {
        Self::start_with(seed, count, |_| {})
    }

    fn start_with(seed: u64, count: usize, prepare: impl Fn(&mut [SimBroker])) -> Self {
        let sim = Sim::new(seed);
        let nodes: Vec<_> = (0..count).map(|_| sim.node(Disk::default())).collect();
        let voters: Vec<_> =
            nodes.iter().zip(1..).map(|(node, id)| format!("{id}@{}:{PEER_PORT}", node.host)).collect();
        let settings = [format!("controller.quorum.voters={}", voters.join(","))];
        let broker = |(node_index, node)| SimBroker::new(id_at(node_index), node, &settings, None);
        let (brokers, host) =
            (nodes.into_iter().enumerate().map(broker).collect(), sim.node(Disk::default()));
        let mut nodes = Self { brokers, io: host.boot(), host, sim };
        prepare(&mut nodes.brokers);
        nodes.brokers.iter_mut().for_each(SimBroker::boot);
        nodes.await_that("every node serves", |it| it.brokers.iter().all(SimBroker::is_serving));
        nodes
    }

    fn advance(&mut self, duration: Duration) {
        self.host.run(self.io.sleep(duration));
        self.brokers.iter_mut().for_each(SimBroker::supervise);
    }

    fn await_that(&mut self, expectation: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = self.sim.elapsed() + TIMEOUT;
        while !holds(self) {
            assert!(self.sim.elapsed() < deadline, "expected that {expectation}");
            self.advance(STEP);
        }
    }

    /// The indexes of the controller and of the two other nodes.
    fn controller_first(&self) -> [usize; 3] {
        let (controller, _) = self.brokers[0].control().unwrap().quorum().leader().unwrap();
        [0, 1, 2].map(|step| (controller.0 as usize - 1 + step) % 3)
    }

    fn shard(&self, node_index: usize) -> Rc<Shard> {
        self.replicas(node_index).shard.clone()
    }

    fn replicas(&self, node_index: usize) -> Rc<ReplicaManager> {
        self.brokers[node_index].shards().next().expect("the node runs").clone()
    }

    /// The metadata image that the node serves to clients.
    fn image(&self, node_index: usize) -> Image {
        self.shard(node_index).router.borrow().image().clone()
    }

    fn state(&self, node_index: usize, topic: &str) -> PartitionState {
        self.image(node_index).topic(topic).expect("the topic exists").partitions[0].clone()
    }

    fn begin<T: 'static>(
        &self,
        node_index: usize,
        work: impl Future<Output = T> + 'static,
    ) -> PendingResult<T> {
        let outcome = PendingResult::default();
        let filled = outcome.clone();
        self.shard(node_index).io.spawn("test", async move { drop(filled.replace(Some(work.await))) });
        outcome
    }

    fn finish<T>(&mut self, outcome: PendingResult<T>) -> T {
        self.await_that("a request is answered", |_| outcome.borrow().is_some());
        outcome.take().unwrap()
    }

    fn submit(
        &self,
        node_index: usize,
        request: ControllerRequest,
    ) -> PendingResult<Result<ControllerResponse, ControllerError>> {
        let shard = self.shard(node_index);
        self.begin(node_index, async move { shard.control.submit(request).await })
    }

    fn ask(&mut self, node_index: usize, request: ControllerRequest) {
        self.finish(self.submit(node_index, request)).unwrap();
    }

    fn create_topic_request(
        &self,
        name: &str,
        partitions: usize,
        node_indexes: &[usize],
    ) -> ControllerRequest {
        ControllerRequest::CreateTopic {
            name: TopicName::new(name).unwrap(),
            id: TopicId::from_random(self.io.random()),
            placement: ReplicaAssignment::Manual(vec![
                node_indexes.iter().copied().map(id_at).collect();
                partitions
            ]),
            settings: Default::default(),
            validate_only: false,
        }
    }

    fn delete_topic_request(&self, node_index: usize, name: &str) -> ControllerRequest {
        ControllerRequest::DeleteTopic { id: self.image(node_index).topic(name).unwrap().id }
    }

    /// Creates a topic with one partition, and waits until every replica has opened it.
    fn create(&mut self, name: &'static str, node_indexes: &[usize]) {
        self.ask(node_indexes[0], self.create_topic_request(name, 1, node_indexes));
        assert!(self.finish(self.write(node_indexes[0], name, 1)));
    }

    fn write(&self, node_index: usize, topic: &'static str, size_bytes: usize) -> PendingResult<bool> {
        self.begin(node_index, write(self.replicas(node_index), topic, 0, size_bytes))
    }

    fn directories(&self, node_index: usize) -> Vec<String> {
        let entries = self.brokers[node_index].node.disk().list("/".as_ref()).unwrap();
        let directories = entries
            .into_iter()
            .filter(|entry| entry.is_dir && entry.name != crate::cluster::quorum::METADATA_DIR);
        directories.map(|entry| entry.name).collect()
    }
}

/// Writes a record with `acks=all`. Returns whether this node is the leader and the write was acknowledged.
async fn write(replicas: Rc<ReplicaManager>, topic: &'static str, index: i32, size_bytes: usize) -> bool {
    let route = replicas.shard.router.borrow().route(&TopicRef::Name(topic.into()));
    let Ok((owner, key)) = route.and_then(|route| route.locate(index, LeaderEpoch(-1))) else { return false };
    let append = move |replicas: Rc<ReplicaManager>| async move {
        let (mut batch, (responder, stored)) = (BatchBuilder::new(Codec::None), oneshot::channel());
        batch.push(replicas.shard.io.wall_ms(), None, Some(&vec![7; size_bytes]), &[]);
        replicas.partition(key).ok()?.append(
            batch.finish().unwrap(),
            RequiredAcks::All(replicas.shard.io.now() + TIMEOUT),
            responder,
        );
        stored.await.ok()?.ok().map(drop)
    };
    replicas.ask(owner, append).await.unwrap().is_some()
}

#[test]
fn creating_a_topic_does_not_scan_other_topics() {
    for count in [1, 3] {
        let mut nodes = BareCluster::start(0, count);
        // The controller looks at every topic once after the brokers have changed.
        nodes.advance(Duration::from_secs(10));
        let walked = |nodes: &BareCluster| {
            (0..count).map(|node_index| nodes.image(node_index).topics_walked()).sum::<usize>()
        };
        let costs = [0, 1, 2].map(|round| {
            let before = walked(&nodes);
            for number in 0..20 {
                let mut request = nodes.create_topic_request(&format!("t{round}x{number}"), 1, &[]);
                if let ControllerRequest::CreateTopic { placement, .. } = &mut request {
                    *placement = ReplicaAssignment::Automatic { partitions: 1, replicas: count };
                }
                nodes.ask(number % count, request);
            }
            walked(&nodes) - before
        });
        assert!(costs[2] <= costs[0], "{count} node(s) walked {costs:?} topics");
    }
}
