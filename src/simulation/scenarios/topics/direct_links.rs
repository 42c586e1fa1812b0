//! Followers fetch over direct links to the leader's shards, and go on fetching whichever links break.

use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;

use super::{BareCluster, write};
use crate::protocol::types::PartitionKey;
use crate::replication::partition::Partition;
use crate::runtime::io::sim::{ConnectionFault, seeds};

const PARTITIONS: i32 = 6;

fn write_to_all(nodes: &mut BareCluster) -> bool {
    let replicas = nodes.replicas(0);
    let writes = join_all((0..PARTITIONS).map(|index| write(replicas.clone(), "t", index, 100)));
    !nodes.finish(nodes.begin(0, writes)).contains(&false)
}

/// The replicas on the follower's first shard.
fn followers(nodes: &BareCluster) -> Vec<Rc<Partition>> {
    let topic = nodes.image(1).topic("t").unwrap().id;
    (0..PARTITIONS)
        .filter_map(|index| nodes.replicas(1).partition(PartitionKey { topic, index }).ok())
        .collect()
}

#[test]
fn no_partition_is_left_without_a_fetch_when_some_links_break() {
    let mut runs_with_direct_links = 0;
    for seed in seeds(40) {
        let mut nodes = BareCluster::start(seed, 3);
        if [0, 1].map(|node_index| nodes.shard(node_index).count) != [2, 1] {
            continue;
        }
        runs_with_direct_links += 1;
        nodes.ask(0, nodes.create_topic_request("t", PARTITIONS as usize, &[0, 1]));
        nodes.advance(Duration::from_secs(1));
        for _ in 0..3 {
            assert!((0..3).all(|_| write_to_all(&mut nodes)));
            nodes.advance(Duration::from_secs(1));
            let links: Vec<_> = followers(&nodes).iter().filter_map(|it| it.direct_link.get()).collect();
            assert!(links.len() >= PARTITIONS as usize / 2, "seed {seed}: {links:?}");
            // As if hints had overtaken the responses: the other fetches are still parked on the main link.
            followers(&nodes).iter().for_each(|it| it.direct_link.update(|own| own.or(Some(links[0]))));
            nodes.sim.network().break_connections(nodes.brokers[1].node.host, 0.5, ConnectionFault::Reset);
            let broken_at = nodes.sim.elapsed();
            assert!(write_to_all(&mut nodes));
            assert!(nodes.sim.elapsed() - broken_at < Duration::from_secs(2), "seed {seed}");
            nodes.advance(Duration::from_secs(11));
        }
    }
    assert!(runs_with_direct_links > 0);
}
