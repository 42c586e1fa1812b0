//! The producer state of evicted batches stays on the disk.

use super::model::BatchSpec;
use super::rig::Action::{self, *};
use super::rig::{Rig, config};
use crate::config::Durability;
use crate::protocol::types::{Offset, ProducerId};
use crate::storage::producer_state::ProducerStateTable;

fn plain(value_bytes: usize) -> Action {
    Append(vec![BatchSpec { is_idempotent: false, ..BatchSpec::of([1], value_bytes) }])
}

/// The first segment has the producer's only batch.
fn rig() -> Rig {
    let mut rig = Rig::new(0, config(Durability::Fsync));
    rig.must(&[Append(vec![BatchSpec::of([1], 1920)]), plain(200)]);
    rig
}

fn evict_first_segment(rig: &Rig) {
    rig.ask(rig.log().evict_before(Offset(1))).unwrap();
    assert_eq!(rig.log().local_start_offset(), Offset(1));
}

fn new_replica_knows_producer(rig: &Rig) -> bool {
    let snapshot = rig.ask(rig.log().seed()).unwrap().producers.unwrap();
    ProducerStateTable::decode(&snapshot, 0).unwrap().contains(ProducerId(rig.model.producer))
}

#[test]
fn later_recovery_points_leave_the_snapshot_of_an_eviction() {
    let mut rig = rig();
    evict_first_segment(&rig);
    for _ in 0..3 {
        rig.must(&[plain(8), CheckpointRecoveryPoint]);
    }
    assert!(new_replica_knows_producer(&rig));
}

#[test]
fn an_eviction_from_a_full_disk_writes_its_snapshot_into_the_space_that_it_frees() {
    let mut rig = rig();
    rig.must(&[CheckpointRecoveryPoint]);
    let used_bytes = rig.node.disk().used_bytes();
    rig.node.disk().set_capacity(Some(used_bytes));
    evict_first_segment(&rig);
    assert!(new_replica_knows_producer(&rig));
}
