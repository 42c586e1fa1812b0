//! Tests of replicas that cannot be opened for a while, because the node is out of file descriptors.

use std::time::Duration;

use crate::simulation::cluster::{SimCluster, audit};
use crate::simulation::plan::MAIN_TOPIC;
use crate::simulation::workload::producers;

/// Restarts these brokers so that they cannot open any file of partition 0, and lets some seconds pass.
fn restart_without_descriptors(cluster: &mut SimCluster, node_indexes: &[usize]) {
    producers::start(&cluster.clients);
    cluster.advance(Duration::from_secs(1));
    for &node_index in node_indexes {
        let broker = &mut cluster.brokers[node_index];
        broker.kill();
        broker.node.disk().refuse_descriptors_in(Some(format!("/{MAIN_TOPIC}-0").into()));
        broker.boot();
    }
    cluster.advance(Duration::from_secs(5));
    let (_, key, _) = cluster.partitions().next().unwrap();
    assert!(node_indexes.iter().all(|&node_index| cluster.brokers[node_index].replica(key).is_none()));
}

fn assert_recovers(mut cluster: SimCluster) {
    cluster.brokers.iter().for_each(|broker| broker.node.disk().refuse_descriptors_in(None));
    cluster.clients.winding_down.set();
    cluster.await_that("the producers have finished", |it| it.clients.running_producers.get() == 0);
    cluster.await_that("every replica is back in sync", SimCluster::is_healthy);
    cluster.await_that("every replica holds everything", audit::all_replicas_are_complete);
}

#[test]
fn a_leader_that_cannot_open_its_replica_hands_over_leadership_and_rejoins() {
    let mut cluster = SimCluster::start(0, None);
    let leader = cluster.partitions().next().unwrap().2.leader.unwrap();
    restart_without_descriptors(&mut cluster, &[leader.0 as usize - 1]);
    let (_, _, state) = cluster.partitions().next().unwrap();
    assert!(state.leader.is_some() && !state.isr.contains(&leader), "{state:?}");
    assert_recovers(cluster);
}

#[test]
fn a_partition_that_no_node_could_open_recovers_without_loss() {
    for seed in [0, 1, 3, 4] {
        let mut cluster = SimCluster::start(seed, None);
        restart_without_descriptors(&mut cluster, &[0, 1, 2]);
        assert_recovers(cluster);
    }
}
