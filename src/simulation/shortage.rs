//! Replicas that cannot be opened for a while.

use std::time::Duration;

use super::cluster::Cluster;
use super::{TOPIC, audit, workload};

/// Restarts these members with no descriptor to spare for partition 0, for some seconds.
fn restart_short(cluster: &mut Cluster, places: &[usize]) {
    workload::start(&cluster.clients);
    cluster.pass(Duration::from_secs(1));
    for &place in places {
        let member = &mut cluster.members[place];
        member.kill();
        member.node.disk().refuse_descriptors_in(Some(format!("/{TOPIC}-0").into()));
        member.boot();
    }
    cluster.pass(Duration::from_secs(5));
    let (_, key, _) = cluster.partitions().next().unwrap();
    assert!(places.iter().all(|&place| cluster.members[place].replica(key).is_none()));
}

fn assert_recovers(mut cluster: Cluster) {
    cluster.members.iter().for_each(|member| member.node.disk().refuse_descriptors_in(None));
    cluster.clients.winding_down.set();
    cluster.await_that("the producers have finished", |it| it.clients.producers.get() == 0);
    cluster.await_that("every replica is back in sync", Cluster::is_whole);
    cluster.await_that("every replica holds everything", audit::is_everything_everywhere);
}

#[test]
fn a_leader_that_cannot_open_its_replica_gives_way_and_returns() {
    let mut cluster = Cluster::start(0, None);
    let leader = cluster.partitions().next().unwrap().2.leader.unwrap();
    restart_short(&mut cluster, &[leader.0 as usize - 1]);
    let (_, _, state) = cluster.partitions().next().unwrap();
    assert!(state.leader.is_some() && !state.isr.contains(&leader), "{state:?}");
    assert_recovers(cluster);
}

#[test]
fn a_partition_that_no_node_could_open_returns_whole() {
    for seed in [0, 1, 3, 4] {
        let mut cluster = Cluster::start(seed, None);
        restart_short(&mut cluster, &[0, 1, 2]);
        assert_recovers(cluster);
    }
}
