//! Progress under steady load. One node of a calm cluster is in trouble for as long as it takes the others to
//! go on without it; then it is mended, and must catch up while the writes go on.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures::future::join;

use super::client::Clients;
use super::cluster::Cluster;
use super::coordinator::Coordinator;
use super::history::{LEFT_OUT, STALLED};
use super::plan::TopicPartition;
use super::producer::Producer;
use super::workload::{MAX_BACKLOG, open_partitions};
use super::{TOPIC, operator};
use crate::cluster::metadata::PartitionState;
use crate::protocol::types::NodeId;
use crate::runtime::io::Flag;

const STEADY_PERIOD: Duration = Duration::from_millis(500);
/// A session, an election if the node was the controller, and then a new session.
const FAILOVER: Duration = Duration::from_secs(6);
const FULL_DISK_HANDOVER: Duration = Duration::from_secs(3);
const HUNG_DISK_HANDOVER: Duration = Duration::from_secs(10);
const HARMLESS_STALL: Duration = Duration::from_secs(2);
/// A request that times out, a look-up that does, and the retries.
const CLIENT_RECOVERY: Duration = Duration::from_secs(6);
const REJOINING: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
enum Outage {
    Kill,
    Pause,
    /// From the other nodes; clients still get through.
    Isolate,
    FullDisk,
    HungDisk,
    Stall,
    Move,
}

const OUTAGES: [Outage; 8] = [
    Outage::Kill,
    Outage::Kill,
    Outage::Pause,
    Outage::Isolate,
    Outage::FullDisk,
    Outage::HungDisk,
    Outage::Stall,
    Outage::Move,
];

/// One application that writes to every plain partition, and commits an offset, again and again.
#[derive(Default)]
pub struct Load {
    producer: RefCell<Option<Rc<Producer>>>,
    commits: Cell<usize>,
    is_over: Flag,
}

impl Load {
    pub fn start(clients: &Rc<Clients>) -> Rc<Self> {
        let load = Rc::new(Self::default());
        clients.producers.update(|count| count + 1);
        let (clients, shared) = (clients.clone(), load.clone());
        clients.io.clone().spawn("steady load", async move {
            join(shared.write(&clients), shared.commit(&clients)).await;
            clients.producers.update(|count| count - 1);
        });
        load
    }

    /// It ends with one more write to each partition.
    pub fn stop(&self) {
        self.is_over.set();
    }

    async fn write(&self, clients: &Rc<Clients>) {
        let write = async |producer: &Producer| {
            let mut is_last = false;
            while !is_last {
                is_last = clients.io.timeout(STEADY_PERIOD, self.is_over.wait()).await.is_some();
                open_partitions(clients).into_iter().for_each(|partition| top_up(producer, partition));
            }
            producer.flush().await;
        };
        loop {
            let producer = Rc::new(Producer::start(clients).await);
            self.producer.replace(Some(producer.clone()));
            if producer.run(write(&producer)).await.is_some() {
                return;
            }
        }
    }

    async fn commit(&self, clients: &Clients) {
        let mut coordinator = Coordinator::of_group(clients, "steady");
        while clients.plan.has_coordinators && !self.is_over.is_set() && !clients.winding_down.is_set() {
            if coordinator.commit(TopicPartition { topic: TOPIC, index: 0 }, 0, String::new()).await.is_some()
            {
                self.commits.update(|count| count + 1);
                clients.io.sleep(STEADY_PERIOD).await;
            }
        }
    }

    /// The application that has been running all along gets a new write through to each of these.
    fn await_progress(&self, cluster: &mut Cluster, partitions: &[TopicPartition]) {
        cluster.await_that("the load has begun", |_| self.producer.borrow().is_some());
        let producer = self.producer.borrow().clone().unwrap();
        let sent: Vec<_> = partitions.iter().map(|&it| (it, producer.send(it, vec![(None, None)]))).collect();
        let commits = self.commits.get();
        cluster.await_within(CLIENT_RECOVERY, &format!("{STALLED}: writes go on to {partitions:?}"), |_| {
            sent.iter().all(|&(partition, timestamp)| producer.has_delivered(partition, timestamp))
        });
        cluster.await_within(CLIENT_RECOVERY, &format!("{STALLED}: a group goes on committing"), |it| {
            !it.clients.plan.has_coordinators || self.commits.get() > commits
        });
    }
}

fn top_up(producer: &Producer, partition: TopicPartition) {
    if producer.backlog(partition) < MAX_BACKLOG {
        producer.send(partition, vec![(None, None)]);
    }
}

/// Call it while the cluster is whole, and each partition has its preferred leader.
pub fn outage(cluster: &mut Cluster) {
    let (clients, load) = (cluster.clients.clone(), Load::start(&cluster.clients));
    load.await_progress(cluster, &open_partitions(&clients));
    let (outage, place) = (clients.any(&OUTAGES), cluster.victim());
    let (node, member) = (cluster.members[place].id, &mut cluster.members[place]);
    tracing::info!("{:?}: an outage, {outage:?}, node {node}", cluster.sim.elapsed());
    match outage {
        Outage::Kill => {
            member.kill();
            go_on_without(cluster, &load, node, FAILOVER);
            cluster.members[place].boot();
        }
        Outage::Pause => {
            member.set_paused(true);
            go_on_without(cluster, &load, node, FAILOVER);
            cluster.members[place].set_paused(false);
        }
        Outage::Isolate => {
            cluster.block(|from, to| from == place || to == place);
            go_on_without(cluster, &load, node, FAILOVER);
            cluster.sim.network().unblock_all();
        }
        Outage::FullDisk => {
            member.spoil_disk(0, crate::runtime::io::sim::Fault::Full);
            if is_soon_out_of_room(cluster, node) {
                go_on_without(cluster, &load, node, FULL_DISK_HANDOVER);
            }
            cluster.members[place].mend_disk();
        }
        Outage::HungDisk => {
            member.node.hang_disk();
            // Until the node writes, nothing can tell.
            cluster.await_that("a write hangs", |it| it.members[place].node.is_waiting_for_disk());
            go_on_without(cluster, &load, node, HUNG_DISK_HANDOVER);
            cluster.members[place].node.release_disk();
        }
        Outage::Stall => stall(cluster, place),
        Outage::Move => start_move(cluster),
    }
    await_rejoining(cluster, REJOINING);
    load.stop();
}

/// Space that was reserved ahead may last for a long time.
fn is_soon_out_of_room(cluster: &mut Cluster, node: NodeId) -> bool {
    let clients = cluster.clients.clone();
    let is_out_of_room = |cluster: &Cluster| {
        let mut replicas =
            cluster.judged_partitions().filter_map(|(_, key, _)| cluster.member(node).replica(key));
        replicas.any(|(log, _)| log.is_out_of_room())
    };
    clients.io.clone().spawn("bulk producer", async move {
        let producer = Producer::start(&clients).await;
        for partition in open_partitions(&clients).repeat(15) {
            producer.send(partition, vec![(None, Some(vec![7; 7000]))]);
        }
        producer.run(producer.flush()).await;
    });
    cluster.pass_until(Duration::from_secs(1), is_out_of_room)
}

fn go_on_without(cluster: &mut Cluster, load: &Load, node: NodeId, handover: Duration) {
    let plan = &cluster.clients.plan;
    let can_go_on = |partition: TopicPartition, state: &PartitionState| {
        plan.topic(partition.topic).is_some_and(|topic| topic.is_plain())
            && state.isr.iter().filter(|&&each| each != node).count() >= plan.copies(partition.topic)
    };
    let viable: Vec<_> =
        cluster.judged_partitions().filter(|(it, _, state)| can_go_on(*it, state)).map(|it| it.0).collect();
    cluster.await_within(handover, &format!("{STALLED}: node {node} leaves {viable:?}"), |cluster| {
        let has_left =
            |(it, _, state): (_, _, &PartitionState)| !viable.contains(&it) || !state.isr.contains(&node);
        cluster.judged_partitions().all(has_left) && cluster.has_coordinators_without(node)
    });
    load.await_progress(cluster, &viable);
}

fn stall(cluster: &mut Cluster, place: usize) {
    let leaders = |cluster: &Cluster| cluster.leaders().collect::<Vec<_>>();
    let (before, has_moved) = (leaders(cluster), |it: &Cluster, before: &[usize]| leaders(it) != before);
    cluster.members[place].node.hang_disk();
    let moved_early = cluster.pass_until(HARMLESS_STALL, |it| has_moved(it, &before));
    cluster.members[place].node.release_disk();
    let moved = moved_early || cluster.pass_until(Duration::from_millis(500), |it| has_moved(it, &before));
    assert!(!moved, "a stall of {HARMLESS_STALL:?} moved leaders from {before:?} to {:?}", leaders(cluster));
}

fn start_move(cluster: &mut Cluster) {
    let clients = cluster.clients.clone();
    let fewest = cluster.judged_partitions().min_by_key(|(_, _, state)| state.replicas.len());
    let (partition, _, state) = fewest.expect("there is a topic");
    let Some(new) = clients.nodes().find(|node| !state.replicas.contains(node)) else { return };
    let target: Vec<_> = [new].into_iter().chain(state.replicas[1..].iter().copied()).collect();
    let burst = Rush::start(&clients, partition);
    cluster.pass(Duration::from_millis(200));
    cluster.run(operator::reassign(&clients, partition, Some(&target)));
    cluster.await_within(REJOINING, &format!("{LEFT_OUT}: {partition} moves to {target:?}"), |_| {
        operator::state_of(&clients, partition).is_some_and(|state| state.replicas == target)
    });
    drop(burst);
}

/// Writes to one partition twice in each round trip, until it is dropped, so that no follower is ever at the end.
struct Rush(Rc<Flag>);

impl Rush {
    fn start(clients: &Rc<Clients>, partition: TopicPartition) -> Option<Self> {
        let is_plain = clients.plan.plain_partitions().any(|each| each == partition);
        let period = Some(clients.plan.round_trip / 2).filter(|period| is_plain && !period.is_zero())?;
        let (clients, is_over) = (clients.clone(), Rc::new(Flag::default()));
        let rush = Self(is_over.clone());
        clients.producers.update(|count| count + 1);
        clients.io.clone().spawn("busy producer", async move {
            let producer = Producer::start(&clients).await;
            let write = async {
                while !is_over.is_set() {
                    top_up(&producer, partition);
                    clients.io.sleep(period).await;
                }
                producer.flush().await;
            };
            producer.run(write).await;
            clients.producers.update(|count| count - 1);
        });
        Some(rush)
    }
}

impl Drop for Rush {
    fn drop(&mut self) {
        self.0.set();
    }
}

/// Hardest to join is a leader that is alone in sync and waits for nobody, so such a one gets the most writes.
pub fn await_rejoining(cluster: &mut Cluster, limit: Duration) {
    let clients = cluster.clients.clone();
    let is_alone = |partition: TopicPartition, state: &PartitionState| {
        state.isr.len() == 1 && state.replicas.len() > 1 && clients.plan.copies(partition.topic) == 1
    };
    let alone = cluster.judged_partitions().find(|(it, _, state)| is_alone(*it, state)).map(|it| it.0);
    let expectation = format!("{LEFT_OUT}: every replica is back in sync");
    if let Some(partition) = alone {
        let _rush = Rush::start(&clients, partition);
        cluster.await_within(limit, &expectation, |_| {
            operator::state_of(&clients, partition).is_none_or(|state| !is_alone(partition, &state))
        });
    }
    cluster.await_within(limit, &expectation, Cluster::is_whole);
}
