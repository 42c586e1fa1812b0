//! A node with a hung disk becomes degraded only once the cluster's feature level supports that state, and gives up its
//! leader lease first.

use std::rc::Rc;
use std::time::Duration;

use super::{BareCluster, id_at};
use crate::cluster::metadata::BrokerState;
use crate::protocol::types::{FeatureLevel, FeatureLevelRange, PartitionKey};
use crate::replication::partition::Partition;

fn replica(nodes: &BareCluster, node_index: usize) -> Rc<Partition> {
    let key = PartitionKey { topic: nodes.image(node_index).topic("t").unwrap().id, index: 0 };
    nodes.brokers[node_index].shards().find_map(|shard| shard.partition(key).ok()).unwrap()
}

#[test]
fn a_hung_disk_is_reported_only_once_the_last_node_is_upgraded() {
    let mut nodes = BareCluster::start_with(0, 3, |brokers| brokers[2].levels = FeatureLevelRange::default());
    let [controller, degraded, _] = nodes.controller_first();
    let seen = |nodes: &BareCluster| {
        let image = nodes.image(controller);
        (image.feature_level(), image.broker(id_at(degraded)).unwrap().state)
    };
    nodes.brokers[degraded].node.hang_disk();
    for _ in 0..150 {
        nodes.advance(Duration::from_millis(100));
        assert_eq!(seen(&nodes), (FeatureLevel::FIRST, BrokerState::Active));
    }
    assert!(nodes.brokers[degraded].control().unwrap().disk_fault().is_some());
    nodes.brokers[degraded].node.release_disk();

    nodes.brokers[2].levels = FeatureLevelRange::SUPPORTED;
    nodes.brokers[2].kill();
    nodes.brokers[2].boot();
    nodes.await_that("every node serves", |it| it.brokers.iter().all(|broker| broker.is_serving()));
    nodes.await_that("the level rises", |it| it.image(degraded).feature_level() == FeatureLevel::LATEST);
    nodes.brokers[degraded].node.hang_disk();
    nodes.await_that("it is degraded", |it| {
        it.image((degraded + 1) % 3).broker(id_at(degraded)).unwrap().state == BrokerState::Degraded
    });
}

#[test]
fn a_degraded_leader_has_no_lease_left_when_its_successor_takes_over() {
    let mut nodes = BareCluster::start(0, 3);
    let [successor, degraded, third] = nodes.controller_first();
    nodes.create("t", &[degraded, successor, third]);
    nodes.sim.network().set_round_trip(Duration::from_millis(100));
    let (old, new) = (replica(&nodes, degraded), replica(&nodes, successor));
    nodes.brokers[degraded].node.hang_disk();
    nodes.await_that("the successor leads", |_| new.leader_epoch().is_ok());
    assert!(
        old.leads_without_lease(),
        "the old leader has not heard of its successor yet, so it must not rely on its lease"
    );
}

#[test]
fn a_stopping_leader_that_cannot_learn_of_its_successor_has_no_lease_left() {
    let mut nodes = BareCluster::start(0, 3);
    let [successor, stopping, third] = nodes.controller_first();
    nodes.create("t", &[stopping, successor, third]);
    let (old, new) = (replica(&nodes, stopping), replica(&nodes, successor));
    nodes.brokers[stopping].node.hang_disk();
    nodes.brokers[stopping].request_restart();
    nodes.await_that("the successor leads", |_| new.leader_epoch().is_ok());
    assert!(old.leads_without_lease());
}
