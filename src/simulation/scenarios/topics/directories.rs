//! Deleting a topic leaves none of its directories on disk.

use std::time::Duration;

use super::{BareCluster, TIMEOUT, id_at};
use crate::cluster::controller::ControllerRequest;
use crate::protocol::types::PartitionKey;
use crate::runtime::io::sim::Fault;
use crate::storage::log::{self, STRAY_SUFFIX};

#[test]
fn a_crash_at_any_step_of_a_deletion_and_a_new_topic_of_that_name_leaves_no_directory_behind() {
    for (steps, is_power_cut) in (0..).flat_map(|steps| [(steps, false), (steps, true)]) {
        let mut nodes = BareCluster::start(steps as u64, 1);
        nodes.ask(0, nodes.create_topic_request("t", 3, &[0]));
        // Slow the disk down, so that the metadata runs ahead of the directories.
        nodes.brokers[0].node.disk().slow_down(Some(("/t-", Duration::from_millis(20))));
        nodes.brokers[0].inject_disk_fault(steps, Fault::Halt);
        nodes.submit(0, nodes.delete_topic_request(0, "t"));
        let created = nodes.submit(0, nodes.create_topic_request("t", 2, &[0]));
        let until_created = nodes.io.timeout(TIMEOUT, async {
            while created.borrow().is_none() {
                nodes.io.sleep(super::STEP).await;
            }
        });
        if nodes.brokers[0].node.run(until_created).is_some() {
            created.take().unwrap().unwrap();
            return assert!(steps > 30);
        }
        let broker = &mut nodes.brokers[0];
        if is_power_cut {
            broker.cut_power()
        } else {
            broker.kill()
        }
        broker.node.disk().slow_down(None);
        broker.repair_disk();
        broker.boot();
        nodes.await_that("the node serves", |it| it.brokers[0].is_serving());
        nodes.advance(Duration::from_secs(1));
        let partitions = nodes.image(0).topic("t").map_or(0, |topic| topic.partitions.len());
        let expected: Vec<_> = (0..partitions).map(|index| format!("t-{index}")).collect();
        assert_eq!(nodes.directories(0), expected, "after step {steps}");
        assert_eq!(nodes.finish(nodes.write(0, "t", 1)), partitions > 0);
    }
}

#[test]
fn a_stray_directory_is_removed_once_its_topic_is_deleted() {
    let mut nodes = BareCluster::start(0, 1);
    for name in ["kept", "deleted"] {
        nodes.create(name, &[0]);
        let (io, id) = (nodes.shard(0).io.clone(), nodes.image(0).topic(name).unwrap().id);
        let aside = log::unique_sibling_path(&io, format!("/{name}-0").as_ref(), STRAY_SUFFIX);
        nodes
            .finish(nodes.begin(0, async move { log::create_partition_dir(&io, &aside, id).await }))
            .unwrap();
    }
    nodes.ask(0, nodes.delete_topic_request(0, "deleted"));
    nodes.brokers[0].kill();
    nodes.brokers[0].boot();
    nodes.await_that("the node serves", |it| it.brokers[0].is_serving());
    nodes.advance(Duration::from_secs(1));
    let directories = nodes.directories(0);
    assert!(
        directories.len() == 2 && directories.iter().all(|name| name.starts_with("kept-0")),
        "{directories:?}"
    );
}

#[test]
fn directories_catch_up_with_rapid_deletions_and_reassignments() {
    for seed in 0..20 {
        let mut nodes = BareCluster::start(seed, 3);
        nodes.brokers[1].node.disk().slow_down(Some(("/t-", Duration::from_millis(15))));
        for _ in 0..12 {
            let choice = nodes.io.random();
            let request =
                match nodes.image(0).topic("t").map(|topic| PartitionKey { topic: topic.id, index: 0 }) {
                    None => nodes.create_topic_request("t", 3, &[0, 1]),
                    Some(_) if choice.is_multiple_of(3) => nodes.delete_topic_request(0, "t"),
                    Some(key) => {
                        let other = if nodes.state(0, "t").replicas.contains(&id_at(1)) { 2 } else { 1 };
                        ControllerRequest::Reassign(vec![(key, Some(vec![id_at(0), id_at(other)]))])
                    }
                };
            nodes.ask(0, request);
            nodes.advance(Duration::from_millis((choice >> 8) as u64 % 600));
        }
        if nodes.image(0).topic("t").is_none() {
            nodes.ask(0, nodes.create_topic_request("t", 3, &[0, 1]));
        }
        nodes.await_that("the reassignments end", |it| it.state(0, "t").reassignment.is_none());
        assert!(nodes.finish(nodes.write(0, "t", 1)));
        let state = nodes.state(0, "t");
        assert_eq!(state.isr.len(), 2, "{state:?}");
        let expected = &["t-0", "t-1", "t-2"][usize::from(!state.replicas.contains(&id_at(1)))..];
        nodes.await_that("only the topic's directories are left", |it| it.directories(1) == expected);
    }
}
