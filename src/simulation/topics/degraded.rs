//! How a node with a hung disk takes its leave: not before the cluster understands it, and never with its lease.

use std::rc::Rc;
use std::time::Duration;

use super::{Nodes, id_at};
use crate::cluster::metadata::BrokerState;
use crate::protocol::types::{FeatureLevel, LevelRange, PartitionKey};
use crate::replication::partition::Partition;

/// The places of the controller and of the two other nodes.
fn places(nodes: &Nodes) -> [usize; 3] {
    let (controller, _) = nodes.members[0].control().unwrap().quorum().leader().unwrap();
    [0, 1, 2].map(|step| (controller.0 as usize - 1 + step) % 3)
}

fn replica(nodes: &Nodes, place: usize) -> Rc<Partition> {
    let key = PartitionKey { topic: nodes.image(place).topic("t").unwrap().id, index: 0 };
    nodes.members[place].shards().find_map(|shard| shard.partition(key).ok()).unwrap()
}

#[test]
fn a_hung_disk_is_reported_only_once_the_last_node_is_upgraded() {
    let mut nodes = Nodes::start_with(0, 3, |members| members[2].levels = LevelRange::default());
    let [controller, sick, _] = places(&nodes);
    let seen = |nodes: &Nodes| {
        let image = nodes.image(controller);
        (image.feature_level(), image.broker(id_at(sick)).unwrap().state)
    };
    nodes.members[sick].node.hang_disk();
    for _ in 0..150 {
        nodes.pass(Duration::from_millis(100));
        assert_eq!(seen(&nodes), (FeatureLevel::FIRST, BrokerState::Active));
    }
    assert!(nodes.members[sick].control().unwrap().disk_fault().is_some());
    nodes.members[sick].node.release_disk();

    nodes.members[2].levels = LevelRange::SUPPORTED;
    nodes.members[2].kill();
    nodes.members[2].boot();
    nodes.until("every node serves", |it| it.members.iter().all(|member| member.is_serving()));
    nodes.until("the level rises", |it| it.image(sick).feature_level() == FeatureLevel::LATEST);
    nodes.members[sick].node.hang_disk();
    nodes.until("it is degraded", |it| {
        it.image((sick + 1) % 3).broker(id_at(sick)).unwrap().state == BrokerState::Degraded
    });
}

#[test]
fn a_degraded_leader_has_no_lease_left_when_its_successor_takes_over() {
    let mut nodes = Nodes::start(0, 3);
    let [heir, sick, third] = places(&nodes);
    nodes.create("t", &[sick, heir, third]);
    nodes.sim.network().set_round_trip(Duration::from_millis(100));
    let (old, new) = (replica(&nodes, sick), replica(&nodes, heir));
    nodes.members[sick].node.hang_disk();
    nodes.until("the successor leads", |_| new.leader_epoch().is_ok());
    assert!(old.rests_on_followers(), "it has yet to hear of that, and must not go by its lease");
}
