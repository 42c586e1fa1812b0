//! Topics that come and go: what their folders may hold up, what they cost, and what they leave behind.

mod degraded;
mod failover;
mod folders;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::member::{Member, PEER_PORT};
use crate::cluster::controller::{Placement, Refused, Reply, Request};
use crate::cluster::metadata::{Image, PartitionState};
use crate::protocol::record::{BatchBuilder, Codec};
use crate::protocol::types::{LeaderEpoch, NodeId, TopicId, TopicName};
use crate::replication::partition::Acks;
use crate::runtime::io::sim::{Disk, Node, Sim};
use crate::runtime::io::{Io, oneshot};
use crate::shard::ReplicaManager;
use crate::shard::Sharded;
use crate::shard::{Shard, TopicRef};

const STEP: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(120);

/// Filled in when the work has ended.
type Outcome<T> = Rc<RefCell<Option<T>>>;

/// Nodes at default settings, which are asked from within. A node is named by its place.
struct Nodes {
    members: Vec<Member>,
    io: Io,
    host: Node,
    sim: Sim,
}

fn id_at(place: usize) -> NodeId {
    NodeId(place as i32 + 1)
}

impl Nodes {
    fn start(seed: u64, count: usize) -> Self {
        Self::start_with(seed, count, |_| {})
    }

    fn start_with(seed: u64, count: usize, prepare: impl Fn(&mut [Member])) -> Self {
        let sim = Sim::new(seed);
        let nodes: Vec<_> = (0..count).map(|_| sim.node(Disk::default())).collect();
        let voters: Vec<_> =
            nodes.iter().zip(1..).map(|(node, id)| format!("{id}@{}:{PEER_PORT}", node.host)).collect();
        let settings = [format!("controller.quorum.voters={}", voters.join(","))];
        let member = |(place, node)| Member::new(id_at(place), node, &settings, None);
        let (members, host) =
            (nodes.into_iter().enumerate().map(member).collect(), sim.node(Disk::default()));
        let mut nodes = Self { members, io: host.boot(), host, sim };
        prepare(&mut nodes.members);
        nodes.members.iter_mut().for_each(Member::boot);
        nodes.until("every node serves", |it| it.members.iter().all(Member::is_serving));
        nodes
    }

    fn pass(&mut self, duration: Duration) {
        self.host.run(self.io.sleep(duration));
        self.members.iter_mut().for_each(Member::supervise);
    }

    fn until(&mut self, expectation: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = self.sim.elapsed() + TIMEOUT;
        while !holds(self) {
            assert!(self.sim.elapsed() < deadline, "expected that {expectation}");
            self.pass(STEP);
        }
    }

    fn shard(&self, place: usize) -> Rc<Shard> {
        self.replicas(place).shard.clone()
    }

    fn replicas(&self, place: usize) -> Rc<ReplicaManager> {
        self.members[place].shards().next().expect("the node runs").clone()
    }

    /// As the node's clients see it.
    fn image(&self, place: usize) -> Image {
        self.shard(place).router.borrow().image().clone()
    }

    fn state(&self, place: usize, topic: &str) -> PartitionState {
        self.image(place).topic(topic).expect("the topic exists").partitions[0].clone()
    }

    fn begin<T: 'static>(&self, place: usize, work: impl Future<Output = T> + 'static) -> Outcome<T> {
        let outcome = Outcome::default();
        let filled = outcome.clone();
        self.shard(place).io.spawn("test", async move { drop(filled.replace(Some(work.await))) });
        outcome
    }

    fn finish<T>(&mut self, outcome: Outcome<T>) -> T {
        self.until("a request is answered", |_| outcome.borrow().is_some());
        outcome.take().unwrap()
    }

    fn submit(&self, place: usize, request: Request) -> Outcome<Result<Reply, Refused>> {
        let shard = self.shard(place);
        self.begin(place, async move { shard.control.submit(request).await })
    }

    fn ask(&mut self, place: usize, request: Request) {
        self.finish(self.submit(place, request)).unwrap();
    }

    fn creation(&self, name: &str, partitions: usize, places: &[usize]) -> Request {
        Request::CreateTopic {
            name: TopicName::new(name).unwrap(),
            id: TopicId::from_random(self.io.random()),
            placement: Placement::Given(vec![places.iter().copied().map(id_at).collect(); partitions]),
            settings: Default::default(),
            validate_only: false,
        }
    }

    fn deletion(&self, place: usize, name: &str) -> Request {
        Request::DeleteTopic { id: self.image(place).topic(name).unwrap().id }
    }

    /// One partition, which every replica has open.
    fn create(&mut self, name: &'static str, places: &[usize]) {
        self.ask(places[0], self.creation(name, 1, places));
        assert!(self.finish(self.write(places[0], name, 1)));
    }

    fn write(&self, place: usize, topic: &'static str, size_bytes: usize) -> Outcome<bool> {
        self.begin(place, write(self.replicas(place), topic, 0, size_bytes))
    }

    fn folders(&self, place: usize) -> Vec<String> {
        let entries = self.members[place].node.disk().list("/".as_ref()).unwrap();
        let folders =
            entries.into_iter().filter(|entry| entry.is_dir && entry.name != crate::cluster::quorum::FOLDER);
        folders.map(|entry| entry.name).collect()
    }
}

/// Whether this node leads the partition, and every in-sync replica takes a record.
async fn write(replicas: Rc<ReplicaManager>, topic: &'static str, index: i32, size_bytes: usize) -> bool {
    let route = replicas.shard.router.borrow().route(&TopicRef::Name(topic.into()));
    let Ok((owner, key)) = route.and_then(|route| route.locate(index, LeaderEpoch(-1))) else { return false };
    let append = move |replicas: Rc<ReplicaManager>| async move {
        let (mut batch, (receipt, stored)) = (BatchBuilder::new(Codec::None), oneshot::channel());
        batch.push(replicas.shard.io.wall_ms(), None, Some(&vec![7; size_bytes]), &[]);
        replicas.partition(key).ok()?.append(
            batch.finish().unwrap(),
            Acks::All(replicas.shard.io.now() + TIMEOUT),
            receipt,
        );
        stored.await.ok()?.ok().map(drop)
    };
    replicas.ask(owner, append).await.unwrap().is_some()
}

#[test]
fn creating_a_topic_walks_no_others() {
    for count in [1, 3] {
        let mut nodes = Nodes::start(0, count);
        // The controller looks at every topic once after the brokers have changed.
        nodes.pass(Duration::from_secs(10));
        let walked =
            |nodes: &Nodes| (0..count).map(|place| nodes.image(place).topics_walked()).sum::<usize>();
        let costs = [0, 1, 2].map(|round| {
            let before = walked(&nodes);
            for number in 0..20 {
                let mut request = nodes.creation(&format!("t{round}x{number}"), 1, &[]);
                if let Request::CreateTopic { placement, .. } = &mut request {
                    *placement = Placement::Spread { partitions: 1, replicas: count };
                }
                nodes.ask(number % count, request);
            }
            walked(&nodes) - before
        });
        assert!(costs[2] <= costs[0], "{count} node(s) walked {costs:?} topics");
    }
}
