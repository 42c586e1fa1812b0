//! Failover must stay fast while the two surviving nodes are busy with other partitions' directories.

use std::time::Duration;

use super::{BareCluster, STEP, id_at, write};
use crate::cluster::controller::ControllerRequest;
use crate::runtime::io::sim::Fault;
use crate::shard::TopicRef;

/// A session of 1.5 s, the controller's tick, and a few slow syncs.
const FAILOVER: Duration = Duration::from_millis(2500);
/// The delay of each disk operation.
const HUNG: Duration = Duration::from_secs(10);
/// Too large for the write-ahead log, which all partitions share.
const OWN_WRITE_BYTES: usize = 100 << 10;

/// Kills a leader and checks that the failover is fast. `keep_busy` gets the indexes of the leader and of the two other
/// nodes, in order of preference. Its result is passed to `check` after the failover, while the disks are still slow.
fn fail_over<T>(
    keep_busy: impl Fn(&mut BareCluster, [usize; 3]) -> T,
    check: impl Fn(&mut BareCluster, [usize; 3], T),
) {
    for (seed, after_controller) in [(0, 0), (1, 1), (2, 2)] {
        let mut nodes = BareCluster::start(seed, 3);
        let (controller, _) = nodes.brokers[0].control().unwrap().quorum().leader().unwrap();
        let node_indexes = [0, 1, 2].map(|step| (controller.0 as usize - 1 + after_controller + step) % 3);
        let [victim, successor, third] = node_indexes;
        nodes.create("t", &node_indexes);
        let busy = keep_busy(&mut nodes, node_indexes);
        nodes.advance(Duration::from_millis(300));

        nodes.brokers[victim].kill();
        let killed_at = nodes.sim.elapsed();
        while !nodes.finish(nodes.write(successor, "t", 1)) {
            assert!(nodes.sim.elapsed() - killed_at < 4 * FAILOVER, "writes do not resume");
        }
        let took = nodes.sim.elapsed() - killed_at;
        assert!(took < FAILOVER, "writes resumed after {took:?}");
        assert_eq!(nodes.state(successor, "t").isr, [successor, third].map(id_at));

        for node_index in [successor, third] {
            let asked_at = nodes.sim.elapsed();
            nodes.ask(node_index, ControllerRequest::AllocateProducerIds);
            let took = nodes.sim.elapsed() - asked_at;
            assert!(took < FAILOVER / 4, "producer ids came after {took:?}");
        }
        check(&mut nodes, node_indexes, busy);
    }
}

fn hang(nodes: &BareCluster, node_indexes: &[usize], prefix: &str) {
    node_indexes
        .iter()
        .for_each(|&node_index| nodes.brokers[node_index].node.disk().slow_down(Some((prefix, HUNG))));
}

fn recover(nodes: &BareCluster) {
    nodes.brokers.iter().for_each(|broker| broker.node.disk().slow_down(None));
}

#[test]
fn failover_does_not_wait_for_a_large_topic_and_its_creator_does() {
    const PARTITIONS: usize = 400;
    let create = |nodes: &mut BareCluster, [_, successor, third]: [usize; 3]| {
        for node_index in [successor, third] {
            nodes.brokers[node_index].node.disk().slow_down(Some(("/large-", 3 * STEP)));
        }
        let (replicas, request) =
            (nodes.replicas(successor), nodes.create_topic_request("large", PARTITIONS, &[successor, third]));
        nodes.begin(successor, async move {
            replicas.shard.control.submit(request).await.unwrap();
            write(replicas, "large", PARTITIONS as i32 - 1, 1).await
        })
    };
    fail_over(create, |nodes, [_, successor, _], is_usable| {
        assert!(nodes.directories(successor).len() < PARTITIONS, "the node is no longer busy");
        assert!(nodes.finish(is_usable));
    });
}

#[test]
fn failover_does_not_wait_for_a_deletion() {
    let delete = |nodes: &mut BareCluster, node_indexes: [usize; 3]| {
        nodes.create("other", &node_indexes);
        hang(nodes, &node_indexes, "/other-");
        nodes.submit(node_indexes[1], nodes.delete_topic_request(node_indexes[1], "other"))
    };
    fail_over(delete, |nodes, [_, successor, third], deleted| {
        assert!(deleted.borrow().is_none());
        recover(nodes);
        nodes.finish(deleted).unwrap();
        nodes.await_that("the directories are deleted", |it| {
            it.directories(successor) == ["t-0"] && it.directories(third) == ["t-0"]
        });
    });
}

#[test]
fn failover_does_not_wait_for_a_replica_that_is_being_replaced() {
    let lose_directory = |nodes: &mut BareCluster, [victim, successor, third]: [usize; 3]| {
        nodes.create("other", &[third, successor, victim]);
        nodes.brokers[successor].kill();
        nodes.brokers[successor].node.disk().delete("/other-0".as_ref());
        hang(nodes, &[successor], "/other-0.");
        nodes.brokers[successor].boot();
        nodes.await_that("a new directory is created", |it| {
            it.directories(successor).iter().any(|it| it.starts_with("other-0."))
        });
        nodes.await_that("the node is back in sync", |it| it.state(third, "t").isr.len() == 3);
    };
    fail_over(lose_directory, |nodes, [_, successor, third], ()| {
        // Failover is also fast when the leader's own log fails. Let the metadata log finish its writes first, because
        // the next disk operation will fail.
        nodes.advance(Duration::from_millis(50));
        let (next_step, failed_at) =
            (nodes.brokers[successor].node.disk().steps().len(), nodes.sim.elapsed());
        nodes.brokers[successor].node.disk().schedule_fault(next_step, Fault::Eio);
        assert!(!nodes.finish(nodes.write(successor, "t", OWN_WRITE_BYTES)));
        nodes.await_that("the third node leads", |it| it.state(third, "t").leader == Some(id_at(third)));
        assert!(nodes.sim.elapsed() - failed_at < FAILOVER);
        assert_eq!(nodes.state(third, "other").isr, [id_at(third)]);
        recover(nodes);
        nodes
            .await_that("the copy is in sync", |it| it.state(third, "other").isr.contains(&id_at(successor)));
    });
}

#[test]
fn failover_does_not_wait_for_another_partitions_write() {
    let hang_a_write = |nodes: &mut BareCluster, node_indexes: [usize; 3]| {
        nodes.create("other", &node_indexes);
        hang(nodes, &node_indexes[1..], "/other-0/");
        nodes.write(node_indexes[0], "other", OWN_WRITE_BYTES);
    };
    fail_over(hang_a_write, |nodes, [_, successor, third], ()| {
        assert_eq!(nodes.state(successor, "other").leader, Some(id_at(successor)));
        assert!(!nodes.finish(nodes.write(successor, "other", 1)), "it leads before its last copy is stored");
        // Of the role changes that queue up meanwhile, the last one must win.
        let route = nodes.shard(successor).router.borrow().route(&TopicRef::Name("other".into()));
        let key = route.unwrap().key(0);
        nodes
            .ask(third, ControllerRequest::Reassign(vec![(key, Some(vec![id_at(third), id_at(successor)]))]));
        nodes.await_that("the reassignment ends", |it| it.state(third, "other").reassignment.is_none());
        nodes.ask(third, ControllerRequest::ElectLeaders { unclean: false, keys: vec![key] });
        recover(nodes);
        let deadline = nodes.sim.elapsed() + 3 * HUNG;
        while !nodes.finish(nodes.write(third, "other", 1)) {
            assert!(nodes.sim.elapsed() < deadline, "writes do not resume");
        }
        assert_eq!(nodes.state(third, "other").isr.len(), 2);
    });
}

#[test]
fn failover_does_not_wait_for_creations_that_queue_at_the_controller() {
    let flood = |nodes: &mut BareCluster, node_indexes: [usize; 3]| {
        hang(nodes, &node_indexes, "/.room");
        for (number, &node_index) in node_indexes[1..].iter().cycle().take(20).enumerate() {
            nodes.submit(node_index, nodes.create_topic_request(&format!("new{number}"), 1, &[node_index]));
        }
    };
    fail_over(flood, |nodes, [_, successor, _], ()| assert_eq!(nodes.image(successor).topic_count(), 1));
}

#[test]
fn a_wiped_node_does_not_take_the_partitions_of_its_predecessor_for_new_and_empty() {
    let mut has_seen_window = false;
    for seed in 0..8 {
        let mut nodes = BareCluster::start(seed, 3);
        let [controller, wiped, third] = nodes.controller_first();
        nodes.create("t", &[wiped, controller, third]);
        nodes.brokers[wiped].wipe();
        nodes.brokers[wiped].boot();
        while !nodes.brokers[wiped].is_serving() {
            nodes.advance(Duration::from_millis(1));
            let image = nodes.image(wiped);
            has_seen_window |=
                image.topic("t").is_some_and(|it| it.partitions[0].leader == Some(id_at(wiped)));
            assert!(nodes.brokers[wiped].shards().all(|it| it.new_led_partitions(|_| true).is_empty()));
        }
    }
    assert!(has_seen_window);
}
