//! Liveness checks under steady load. One node of a healthy cluster fails until the others have taken over from it. It
//! is then repaired, and must catch up while the writes continue.

use std::time::Duration;

use crate::cluster::metadata::PartitionState;
use crate::protocol::types::NodeId;
use crate::simulation::broker::SimBroker;
use crate::simulation::client::admin;
use crate::simulation::client::producer::SimProducer;
use crate::simulation::cluster::SimCluster;
use crate::simulation::history::{MAJORITY_STALLED, REPLICA_NOT_REJOINED};
use crate::simulation::plan::{MAIN_TOPIC, TopicPartition};
use crate::simulation::workload::producers::open_partitions;
use crate::simulation::workload::steady_load::{BusyProducer, SteadyLoad};

/// Allows for a session timeout, a controller election if the node was the controller, and another session timeout.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(6);
const FULL_DISK_HANDOVER: Duration = Duration::from_secs(3);
const HUNG_DISK_HANDOVER: Duration = Duration::from_secs(10);
const HARMLESS_STALL: Duration = Duration::from_secs(2);
const REJOIN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
enum Outage {
    Kill,
    Pause,
    /// Cuts the node off from the other nodes. Clients still reach it.
    Isolate,
    FullDisk,
    HungDisk,
    Stall,
    Reassign,
    /// Every node is killed, and one loses the end of a log without a trace.
    LoseTail,
}

const OUTAGES: [Outage; 9] = [
    Outage::Kill,
    Outage::Kill,
    Outage::Pause,
    Outage::Isolate,
    Outage::FullDisk,
    Outage::HungDisk,
    Outage::Stall,
    Outage::Reassign,
    Outage::LoseTail,
];

/// Runs one outage. The cluster must be healthy, and each partition must have its preferred leader.
pub fn run_outage(cluster: &mut SimCluster) {
    let (clients, load) = (cluster.clients.clone(), SteadyLoad::start(&cluster.clients));
    load.await_progress(cluster, &open_partitions(&clients));
    let (outage, node_index) = (clients.choose(&OUTAGES), cluster.victim());
    let (node, broker) = (cluster.brokers[node_index].id, &mut cluster.brokers[node_index]);
    tracing::info!("{:?}: an outage, {outage:?}, node {node}", cluster.sim.elapsed());
    match outage {
        Outage::Kill => {
            broker.kill();
            await_failover(cluster, &load, node, FAILOVER_TIMEOUT);
            cluster.brokers[node_index].boot();
        }
        Outage::Pause => {
            broker.set_paused(true);
            await_failover(cluster, &load, node, FAILOVER_TIMEOUT);
            cluster.brokers[node_index].set_paused(false);
        }
        Outage::Isolate => {
            cluster.block(|from, to| from == node_index || to == node_index);
            await_failover(cluster, &load, node, FAILOVER_TIMEOUT);
            cluster.sim.network().unblock_all();
        }
        Outage::FullDisk => {
            broker.inject_disk_fault(0, crate::runtime::io::sim::Fault::Full);
            if runs_out_of_space_soon(cluster, node) {
                await_failover(cluster, &load, node, FULL_DISK_HANDOVER);
            }
            cluster.brokers[node_index].repair_disk();
        }
        Outage::HungDisk => {
            broker.node.hang_disk();
            // The hang cannot be detected until the node writes.
            cluster.await_that("a write hangs", |it| it.brokers[node_index].node.is_waiting_for_disk());
            await_failover(cluster, &load, node, HUNG_DISK_HANDOVER);
            cluster.brokers[node_index].node.release_disk();
        }
        Outage::Stall => stall(cluster, node_index),
        Outage::Reassign => reassign_under_load(cluster),
        Outage::LoseTail => lose_tail(cluster, &load, node_index),
    }
    await_rejoining(cluster, REJOIN_TIMEOUT);
    load.stop();
}

/// Writes in bulk, and returns whether a log on the node runs out of space. Preallocated space may last a long time.
fn runs_out_of_space_soon(cluster: &mut SimCluster, node: NodeId) -> bool {
    let clients = cluster.clients.clone();
    let is_out_of_space = |cluster: &SimCluster| {
        let mut replicas =
            cluster.checked_partitions().filter_map(|(_, key, _)| cluster.broker(node).replica(key));
        replicas.any(|(log, _)| log.is_out_of_space())
    };
    clients.io.clone().spawn("bulk producer", async move {
        let producer = SimProducer::start(&clients).await;
        // A batch must fit a segment.
        let size_bytes = if clients.plan.has_bucket { 3500 } else { 7000 };
        for partition in open_partitions(&clients).repeat(105_000 / size_bytes) {
            producer.send(partition, vec![(None, Some(vec![7; size_bytes]))]);
        }
        producer.run(producer.flush()).await;
    });
    cluster.advance_until(Duration::from_secs(1), is_out_of_space)
}

fn await_failover(cluster: &mut SimCluster, load: &SteadyLoad, node: NodeId, handover: Duration) {
    let plan = &cluster.clients.plan;
    let can_fail_over = |partition: TopicPartition, state: &PartitionState| {
        plan.topic(partition.topic).is_some_and(|topic| topic.is_plain())
            && state.isr.iter().filter(|&&each| each != node).count() >= plan.copies(partition.topic)
    };
    let viable: Vec<_> = cluster
        .checked_partitions()
        .filter(|(it, _, state)| can_fail_over(*it, state))
        .map(|it| it.0)
        .collect();
    cluster.await_within(
        handover,
        &format!("{MAJORITY_STALLED}: node {node} leaves {viable:?}"),
        |cluster| {
            let has_left =
                |(it, _, state): (_, _, &PartitionState)| !viable.contains(&it) || !state.isr.contains(&node);
            cluster.checked_partitions().all(has_left) && cluster.has_coordinators_without(node)
        },
    );
    load.await_progress(cluster, &viable);
}

fn stall(cluster: &mut SimCluster, node_index: usize) {
    // A topic may be created meanwhile.
    let topics = Vec::from_iter(cluster.image().topics().map(|topic| topic.id));
    let leaders = |cluster: &SimCluster| {
        let topics = topics.iter().filter_map(|&id| cluster.image().topic_by_id(id));
        Vec::from_iter(topics.flat_map(|topic| &topic.partitions).map(|state| state.leader))
    };
    let (before, has_moved) = (leaders(cluster), |it: &SimCluster, before: &[_]| leaders(it) != before);
    cluster.brokers[node_index].node.hang_disk();
    let moved_early = cluster.advance_until(HARMLESS_STALL, |it| has_moved(it, &before));
    cluster.brokers[node_index].node.release_disk();
    let moved = moved_early || cluster.advance_until(Duration::from_millis(500), |it| has_moved(it, &before));
    assert!(!moved, "a stall of {HARMLESS_STALL:?} moved leaders from {before:?} to {:?}", leaders(cluster));
}

fn lose_tail(cluster: &mut SimCluster, load: &SteadyLoad, node_index: usize) {
    let clients = cluster.clients.clone();
    let older = cluster.brokers[node_index].node.disk().clone();
    load.await_progress(cluster, &open_partitions(&clients));
    cluster.brokers.iter_mut().for_each(SimBroker::kill);
    if clients.plan.copies(MAIN_TOPIC) > 1 && !clients.plan.has_bucket {
        cluster.brokers[node_index].roll_back_main_topic(&older);
    }
    let mut stopped = Vec::from_iter(0..cluster.brokers.len());
    while !stopped.is_empty() {
        cluster.brokers[stopped.swap_remove(clients.random_in(0..stopped.len() as u64) as usize)].boot();
        cluster.advance(clients.random_millis(1..clients.choose(&[10, 800])));
    }
}

fn reassign_under_load(cluster: &mut SimCluster) {
    let clients = cluster.clients.clone();
    let fewest = cluster.checked_partitions().min_by_key(|(_, _, state)| state.replicas.len());
    let (partition, _, state) = fewest.expect("there is a topic");
    let Some(new) = clients.nodes().find(|node| !state.replicas.contains(node)) else { return };
    let target: Vec<_> = [new].into_iter().chain(state.replicas[1..].iter().copied()).collect();
    let burst = BusyProducer::start(&clients, partition);
    cluster.advance(Duration::from_millis(200));
    cluster.run(admin::reassign(&clients, partition, Some(&target)));
    cluster.await_within(
        REJOIN_TIMEOUT,
        &format!("{REPLICA_NOT_REJOINED}: {partition} moves to {target:?}"),
        |_| admin::partition_state(&clients, partition).is_some_and(|state| state.replicas == target),
    );
    drop(burst);
}

/// Waits until every replica is back in the ISR. Catching up is hardest when the leader is alone in the ISR and waits
/// for no follower, so such a partition gets the most writes.
pub fn await_rejoining(cluster: &mut SimCluster, limit: Duration) {
    let clients = cluster.clients.clone();
    let is_alone = |partition: TopicPartition, state: &PartitionState| {
        state.isr.len() == 1 && state.replicas.len() > 1 && clients.plan.copies(partition.topic) == 1
    };
    let alone = cluster.checked_partitions().find(|(it, _, state)| is_alone(*it, state)).map(|it| it.0);
    let expectation = format!("{REPLICA_NOT_REJOINED}: every replica is back in sync");
    if let Some(partition) = alone {
        let _busy = BusyProducer::start(&clients, partition);
        cluster.await_within(limit, &expectation, |_| {
            admin::partition_state(&clients, partition).is_none_or(|state| !is_alone(partition, &state))
        });
    }
    cluster.await_within(limit, &expectation, SimCluster::is_healthy);
}
