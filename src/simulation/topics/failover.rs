//! A leader dies while the other two nodes are busy with other partitions' folders.

use std::time::Duration;

use super::{Nodes, STEP, id_at, write};
use crate::cluster::controller::Request;
use crate::runtime::io::sim::Fault;
use crate::shard::TopicRef;

/// A session of 1.5 s, the controller's tick, and a few slow syncs.
const FAILOVER: Duration = Duration::from_millis(2500);
/// For each step on the disk.
const HUNG: Duration = Duration::from_secs(10);
/// Too large for the write-ahead log, which all partitions share.
const OWN_WRITE_BYTES: usize = 100 << 10;

/// `keep_busy` gets the places of the node that is about to die and of the two others, in the order in which
/// they lead. What it returns goes to `check`, once the failover is over and before the disks recover.
fn fail_over<T>(keep_busy: impl Fn(&mut Nodes, [usize; 3]) -> T, check: impl Fn(&mut Nodes, [usize; 3], T)) {
    for (seed, after_controller) in [(0, 0), (1, 1), (2, 2)] {
        let mut nodes = Nodes::start(seed, 3);
        let (controller, _) = nodes.members[0].control().unwrap().quorum().leader().unwrap();
        let places = [0, 1, 2].map(|step| (controller.0 as usize - 1 + after_controller + step) % 3);
        let [victim, heir, third] = places;
        nodes.create("t", &places);
        let busy = keep_busy(&mut nodes, places);
        nodes.pass(Duration::from_millis(300));

        nodes.members[victim].kill();
        let killed_at = nodes.sim.elapsed();
        while !nodes.finish(nodes.write(heir, "t", 1)) {
            assert!(nodes.sim.elapsed() - killed_at < 4 * FAILOVER, "writes do not resume");
        }
        let took = nodes.sim.elapsed() - killed_at;
        assert!(took < FAILOVER, "writes resumed after {took:?}");
        assert_eq!(nodes.state(heir, "t").isr, [heir, third].map(id_at));

        for place in [heir, third] {
            let asked_at = nodes.sim.elapsed();
            nodes.ask(place, Request::ProducerIds);
            let took = nodes.sim.elapsed() - asked_at;
            assert!(took < FAILOVER / 4, "producer ids came after {took:?}");
        }
        check(&mut nodes, places, busy);
    }
}

fn hang(nodes: &Nodes, places: &[usize], prefix: &str) {
    places.iter().for_each(|&place| nodes.members[place].node.disk().slow_down(Some((prefix, HUNG))));
}

fn recover(nodes: &Nodes) {
    nodes.members.iter().for_each(|member| member.node.disk().slow_down(None));
}

#[test]
fn failover_does_not_wait_for_a_large_topic_and_its_creator_does() {
    const PARTITIONS: usize = 400;
    let create = |nodes: &mut Nodes, [_, heir, third]: [usize; 3]| {
        for place in [heir, third] {
            nodes.members[place].node.disk().slow_down(Some(("/large-", 3 * STEP)));
        }
        let (replicas, request) = (nodes.replicas(heir), nodes.creation("large", PARTITIONS, &[heir, third]));
        nodes.begin(heir, async move {
            replicas.shard.control.submit(request).await.unwrap();
            write(replicas, "large", PARTITIONS as i32 - 1, 1).await
        })
    };
    fail_over(create, |nodes, [_, heir, _], is_usable| {
        assert!(nodes.folders(heir).len() < PARTITIONS, "the node is no longer busy");
        assert!(nodes.finish(is_usable));
    });
}

#[test]
fn failover_does_not_wait_for_a_deletion() {
    let delete = |nodes: &mut Nodes, places: [usize; 3]| {
        nodes.create("other", &places);
        hang(nodes, &places, "/other-");
        nodes.submit(places[1], nodes.deletion(places[1], "other"))
    };
    fail_over(delete, |nodes, [_, heir, third], deleted| {
        assert!(deleted.borrow().is_none());
        recover(nodes);
        nodes.finish(deleted).unwrap();
        nodes.until("the folders go", |it| it.folders(heir) == ["t-0"] && it.folders(third) == ["t-0"]);
    });
}

#[test]
fn failover_does_not_wait_for_a_replica_that_is_being_replaced() {
    let lose_folder = |nodes: &mut Nodes, [victim, heir, third]: [usize; 3]| {
        nodes.create("other", &[third, heir, victim]);
        nodes.members[heir].kill();
        nodes.members[heir].node.disk().delete("/other-0".as_ref());
        hang(nodes, &[heir], "/other-0.");
        nodes.members[heir].boot();
        nodes.until("a fresh folder is begun", |it| {
            it.folders(heir).iter().any(|it| it.starts_with("other-0."))
        });
        nodes.until("the node is back in sync", |it| it.state(third, "t").isr.len() == 3);
    };
    fail_over(lose_folder, |nodes, [_, heir, third], ()| {
        // Nor does it when the leader's own log fails. The metadata log finishes first, since the next step is to fail.
        nodes.pass(Duration::from_millis(50));
        let (next_step, failed_at) = (nodes.members[heir].node.disk().steps().len(), nodes.sim.elapsed());
        nodes.members[heir].node.disk().plan(next_step, Fault::Eio);
        assert!(!nodes.finish(nodes.write(heir, "t", OWN_WRITE_BYTES)));
        nodes.until("the third node leads", |it| it.state(third, "t").leader == Some(id_at(third)));
        assert!(nodes.sim.elapsed() - failed_at < FAILOVER);
        assert_eq!(nodes.state(third, "other").isr, [id_at(third)]);
        recover(nodes);
        nodes.until("the copy is in sync", |it| it.state(third, "other").isr.contains(&id_at(heir)));
    });
}

#[test]
fn failover_does_not_wait_for_another_partitions_write() {
    let hang_a_write = |nodes: &mut Nodes, places: [usize; 3]| {
        nodes.create("other", &places);
        hang(nodes, &places[1..], "/other-0/");
        nodes.write(places[0], "other", OWN_WRITE_BYTES);
    };
    fail_over(hang_a_write, |nodes, [_, heir, third], ()| {
        assert_eq!(nodes.state(heir, "other").leader, Some(id_at(heir)));
        assert!(!nodes.finish(nodes.write(heir, "other", 1)), "it leads before its last copy is stored");
        // The role that it takes in the end is the latest.
        let route = nodes.shard(heir).router.borrow().route(&TopicRef::Name("other".into()));
        let key = route.unwrap().key(0);
        nodes.ask(third, Request::Reassign(vec![(key, Some(vec![id_at(third), id_at(heir)]))]));
        nodes.until("the move ends", |it| it.state(third, "other").moving.is_none());
        nodes.ask(third, Request::Elect { unclean: false, keys: vec![key] });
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
    let flood = |nodes: &mut Nodes, places: [usize; 3]| {
        hang(nodes, &places, "/.room");
        for (number, &place) in places[1..].iter().cycle().take(20).enumerate() {
            nodes.submit(place, nodes.creation(&format!("new{number}"), 1, &[place]));
        }
    };
    fail_over(flood, |nodes, [_, heir, _], ()| assert_eq!(nodes.image(heir).topic_count(), 1));
}
