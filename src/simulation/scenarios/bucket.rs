//! Tests of the bucket that need a script: a takeover by a restore, a copy of the cluster, and a short disk.

use std::time::Duration;

use crate::archive::RestoreOptions;
use crate::protocol::types::NodeId;
use crate::runtime::io::sim::{BucketFaults, Disk, seeds};
use crate::simulation::broker::SimBroker;
use crate::simulation::cluster::{SimCluster, audit};
use crate::simulation::plan::SimPlan;
use crate::simulation::restores::{self, Expected};
use crate::simulation::workload::producers;

const LAST: RestoreOptions = RestoreOptions { at_ms: i64::MAX, is_drill: false };

/// Three nodes under load, without coordinators.
fn start(seed: u64, settings: &[(&'static str, &str)]) -> SimCluster {
    let cluster = SimCluster::form(6 * seed, None, |io| {
        let mut plan = SimPlan::fixed(6 * seed, io, true).with_bucket(io);
        plan.settings.extend(settings.iter().map(|&(key, value)| (key, value.to_owned())));
        plan
    });
    producers::start(&cluster.clients);
    cluster
}

fn wind_down(cluster: &mut SimCluster) {
    cluster.clients.winding_down.set();
    cluster.await_that("the producers have finished", |it| it.clients.running_producers.get() == 0);
    cluster.await_that("every replica holds everything", audit::all_replicas_are_complete);
}

fn has_history(cluster: &SimCluster) -> bool {
    let mut replicas =
        cluster.partitions().flat_map(|(_, key, _)| cluster.brokers.iter().map(move |it| it.replica(key)));
    replicas.any(|replica| replica.is_some_and(|(log, _)| log.has_history()))
}

#[test]
fn a_restore_fences_a_running_cluster_and_outlives_its_sweeps() {
    for seed in seeds(4) {
        let mut old =
            start(seed, &[("restore.point.retention.ms", "3000"), ("log.local.retention.bytes", "1")]);
        old.await_that("records have left a disk", has_history);
        old.advance(Duration::from_secs(5));
        let ends = old.clients.history.borrow().eras().map(|era| (era.id, era.end())).collect();
        restores::await_point(&mut old);

        let node = old.sim.node(Disk::default());
        let mut heir = SimBroker::new(NodeId(1), node, &old.clients.plan.settings_as_text(), None);
        heir.restore(LAST);
        let fork = restores::points_in(&old.sim.bucket.objects.borrow()).pop();
        old.advance(Duration::from_secs(5));
        assert_eq!(
            restores::points_in(&old.sim.bucket.objects.borrow()).pop(),
            fork,
            "the old cluster has written"
        );

        heir.boot();
        old.await_that("the new cluster has swept the old points", |it| {
            restores::points_in(&it.sim.bucket.objects.borrow())[0].sequence > fork.unwrap().sequence + 3
        });
        let objects = old.sim.bucket.objects.borrow().clone();
        restores::check_restored(&old, old.restored(&objects, LAST).0, ends, Expected::default());
    }
}

#[test]
fn an_old_copy_of_the_disks_does_not_take_the_bucket() {
    let mut cluster = start(0, &[]);
    restores::await_point(&mut cluster);
    let copies = Vec::from_iter(cluster.brokers.iter().map(|broker| broker.node.disk().clone()));
    cluster.advance(Duration::from_secs(10));
    wind_down(&mut cluster);
    // The history would rightly object to these disks.
    cluster.clients.history.take();
    cluster.brokers.iter_mut().for_each(SimBroker::kill);
    cluster.advance(Duration::from_secs(1));
    let objects = cluster.sim.bucket.objects.borrow().clone();
    for (broker, copy) in cluster.brokers.iter_mut().zip(copies) {
        *broker.node.disk() = copy;
        broker.cut_power();
        broker.boot();
    }
    cluster.await_that("the copy serves", |it| it.brokers.iter().all(SimBroker::is_serving));
    cluster.advance(Duration::from_secs(10));
    assert!(*cluster.sim.bucket.objects.borrow() == objects);
}

#[test]
fn a_lost_checkpoint_loses_no_history_while_the_bucket_is_down() {
    let mut cluster = start(0, &[("log.local.retention.bytes", "1")]);
    cluster.advance(Duration::from_secs(15));
    let (_, key, state) = cluster.partitions().next().unwrap();
    let leader = state.leader.unwrap().0 as usize - 1;
    let (log, _) = cluster.brokers[leader].replica(key).unwrap();
    assert!(log.has_history());
    cluster.sim.bucket.faults.set(BucketFaults { refusal_probability: 1.0, ..BucketFaults::default() });
    cluster.brokers.iter_mut().for_each(SimBroker::kill);
    cluster.brokers[leader].node.disk().delete(&log.dir().join("checkpoint"));
    drop(log);
    cluster.brokers.iter_mut().for_each(SimBroker::boot);
    cluster.advance(Duration::from_secs(10));
    cluster.sim.bucket.faults.take();
    wind_down(&mut cluster);
}

#[test]
fn a_short_disk_lets_records_go_without_local_retention() {
    let mut cluster = start(0, &[("log.local.retention.bytes", "-1")]);
    cluster.advance(Duration::from_secs(10));
    assert!(!has_history(&cluster));
    let used_bytes = cluster.brokers[0].node.disk().used_bytes();
    cluster.brokers[0].node.disk().set_capacity(Some(used_bytes / 100 * 115));
    cluster.await_that("records have left the disk", has_history);
    cluster.brokers[0].repair_disk();
    wind_down(&mut cluster);
}
