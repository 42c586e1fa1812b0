//! One leading replica on a simulated disk.

use std::path::Path;
use std::pin::pin;

use futures::{FutureExt, StreamExt};

use super::*;
use crate::config::TopicConfig;
use crate::protocol::types::{PartitionKey, TopicId};
use crate::runtime::io::mpsc;
use crate::runtime::io::sim::{Disk, Node, Sim};
use crate::storage::log::{LogManager, LogManagerLimits, Wal, WalLimits, create_partition_dir};

const LEADER: NodeId = NodeId(1);
const FOLLOWER: NodeId = NodeId(2);

fn open(node: &Node) -> Rc<Partition> {
    let (io, dir) = (node.boot(), Path::new("/t-0"));
    let store = LogManager::new(io.clone(), LogManagerLimits { cache_bytes: 1 << 20, open_files: 64 });
    node.run(create_partition_dir(&io, dir, TopicId::from_random(1))).unwrap().unwrap();
    let log = node.run(Log::open(&store, dir.to_owned(), TopicConfig::default())).unwrap();
    let wal = Wal::new(io.clone(), "/".into(), WalLimits { size_bytes: 1 << 20, max_append_bytes: 0 });
    Partition::new(io.clone(), Rc::default(), AppendLoop::start(&io, wal), log)
}

#[test]
fn a_late_fetch_from_a_closed_connection_does_not_stall_the_live_one() {
    let sim = Sim::new(0);
    let node = sim.node(Disk::default());
    let partition = open(&node);
    node.run(partition.become_leader_or_follower(LEADER, &PartitionState::new(vec![LEADER, FOLLOWER], 0), 1))
        .unwrap();
    let request = ReplicaFetchRequest {
        key: PartitionKey { topic: TopicId::from_random(1), index: 0 },
        leader_epoch: LeaderEpoch(0),
        partition_epoch: 0,
        tail: crate::replication::LogTail { end: Offset(0), epoch: None },
        log_start: Offset(0),
        high_watermark: Offset(0),
        kind: ReplicaFetchKind::Regular,
    };
    let ((live, mut completed), (ended, _)) = (mpsc::unbounded(), mpsc::unbounded());
    partition.on_replica_fetch(FOLLOWER, 8, request, live.clone());
    partition.on_replica_fetch(FOLLOWER, 8, request, live.clone());
    assert!(completed.next().now_or_never().is_none());
    partition.on_replica_fetch(FOLLOWER, 7, request, ended);
    assert!(completed.next().now_or_never().flatten().is_some());
}

#[test]
fn a_leader_that_must_skip_offsets_on_a_full_disk_waits_for_space() {
    let sim = Sim::new(0);
    let node = sim.node(Disk::default());
    let (partition, used_bytes) = (open(&node), node.disk().used_bytes());
    node.disk().set_capacity(Some(used_bytes));
    let state = PartitionState {
        unclean_election_epoch: Some(LeaderEpoch(0)),
        ..PartitionState::new(vec![LEADER], 0)
    };
    let mut assuming = pin!(partition.become_leader_or_follower(LEADER, &state, 1));
    assert!(node.run(partition.io.timeout(Duration::from_secs(2), assuming.as_mut())).unwrap().is_none());
    assert!(partition.leader_epoch().is_err());
    node.run(partition.await_role()).unwrap();
    node.disk().set_capacity(None);
    node.run(assuming).unwrap();
    assert!(partition.leader_epoch().is_ok() && partition.high_watermark() > Offset(1 << 40));
}
