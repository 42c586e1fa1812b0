//! Each row of recovery's decision table, and how little a start reads.

use super::model::BatchSpec;
use super::rig::Action::*;
use super::rig::{Rig, Stop, config, path};
use super::scenarios::batches;
use crate::config::Durability;
use crate::storage::log::{LogError, MAX_UNSYNCED_BYTES};

const SEALED: &str = "00000000000000000000.log";
const ACTIVE: &str = "00000000000000000008.log";
const TORN: &str = "00000000000000000012.torn";

/// A killed log of four batches sealed and two active, all past the recovery point and below the
/// durable end. Returns it with the length of a batch.
fn killed() -> (Rig, usize) {
    let mut rig = Rig::new(0, config(Durability::Fsync));
    rig.must(&[batches(6)]);
    rig.ask(rig.log().checkpoint_durable_end()).unwrap();
    rig.node.kill();
    let batch_bytes = rig.model.entries[0].batch.size_bytes();
    edit(&rig, ACTIVE, |bytes| bytes.truncate(2 * batch_bytes));
    (rig, batch_bytes)
}

fn edit(rig: &Rig, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = contents(rig, name).unwrap();
    change(&mut bytes);
    rig.node.disk().put(&path(name), bytes);
}

fn contents(rig: &Rig, name: &str) -> Option<Vec<u8>> {
    rig.node.disk().contents(&path(name))
}

#[track_caller]
fn assert_damaged(mut rig: Rig, name: &str, expected_position: usize) {
    let first = rig.next_step();
    let outcome = rig.act(&Open);
    let Err(Stop::Failed(LogError::Damaged { path: found, position, .. })) = outcome else {
        panic!("{outcome:?}")
    };
    assert_eq!((found, position), (path(name), expected_position as u64));
    let steps = rig.steps_in(first..rig.next_step());
    assert!(steps.iter().all(|(_, step)| step.op.is_read_only()), "the files were changed: {steps:?}");
}

#[test]
fn whole_batches_with_nothing_after_them_are_intact() {
    let (mut rig, _) = killed();
    let before = [SEALED, ACTIVE, TORN].map(|name| contents(&rig, name));
    rig.reopen().unwrap();
    assert_eq!([SEALED, ACTIVE, TORN].map(|name| contents(&rig, name)), before);
}

#[test]
fn anything_after_a_sealed_segments_batches_is_damage() {
    for extra in [0, 7] {
        let (rig, batch_bytes) = killed();
        edit(&rig, SEALED, |bytes| bytes.push(extra));
        assert_damaged(rig, SEALED, 4 * batch_bytes);
    }
}

#[test]
fn a_sealed_segment_that_lacks_a_whole_batch_is_damaged() {
    let (rig, batch_bytes) = killed();
    edit(&rig, SEALED, |bytes| bytes.truncate(3 * batch_bytes));
    assert_damaged(rig, SEALED, 3 * batch_bytes);
}

#[test]
fn a_stop_below_the_durable_end_is_damage_whatever_follows() {
    for rest in [&[][..], &[0; 100], &[7; 100]] {
        let (rig, batch_bytes) = killed();
        edit(&rig, ACTIVE, |bytes| drop(bytes.splice(batch_bytes.., rest.iter().copied())));
        assert_damaged(rig, ACTIVE, batch_bytes);
    }
}

#[test]
fn a_missing_last_segment_is_damage() {
    let (rig, batch_bytes) = killed();
    rig.node.disk().delete(&path(ACTIVE));
    assert_damaged(rig, SEALED, 4 * batch_bytes);
}

#[test]
fn zeros_after_the_durable_end_are_cut_without_a_trace() {
    let (mut rig, batch_bytes) = killed();
    edit(&rig, ACTIVE, |bytes| bytes.extend([0; 10_000]));
    rig.reopen().unwrap();
    assert_eq!((contents(&rig, ACTIVE).unwrap().len(), contents(&rig, TORN)), (2 * batch_bytes, None));
}

#[test]
fn stray_data_is_a_torn_tail_up_to_the_bound_and_damage_beyond_it() {
    let with_data_at = |distance| {
        let ((rig, batch_bytes), mut tail) = (killed(), vec![0; distance]);
        tail.push(7);
        edit(&rig, ACTIVE, |bytes| bytes.extend_from_slice(&tail));
        (rig, batch_bytes, tail)
    };
    let (mut rig, batch_bytes, tail) = with_data_at(MAX_UNSYNCED_BYTES as usize - 1);
    rig.reopen().unwrap();
    rig.cut_power();
    assert_eq!(contents(&rig, ACTIVE).unwrap().len(), 2 * batch_bytes);
    assert!(contents(&rig, TORN) == Some(tail));
    assert_damaged(with_data_at(MAX_UNSYNCED_BYTES as usize).0, ACTIVE, 2 * batch_bytes);
}

#[test]
fn a_start_reads_only_what_lies_past_the_recovery_point() {
    let mut rig = Rig::new(0, config(Durability::Fsync));
    let start = |rig: &mut Rig| {
        let first = rig.next_step();
        rig.must(&[Open]);
        let steps = rig.steps_in(first..rig.next_step());
        let of_logs = steps.iter().filter(|(_, step)| step.path.extension().is_some_and(|it| it == "log"));
        (of_logs.map(|(_, step)| step.bytes_read).sum::<usize>(), steps.len())
    };
    rig.must(&[batches(9), Close]);
    let (bytes, steps) = start(&mut rig);
    assert_eq!(bytes, 0);
    rig.must(&[batches(200), Close]);
    assert_eq!(start(&mut rig), (0, steps), "more segments cost no more");

    rig.must(&[Append(vec![BatchSpec::of([1], 80)])]);
    // Without its preallocation, which has to be read as well.
    let exact_bytes = rig.log().active().size_bytes() as usize;
    edit(&rig, &format!("{:020}.log", rig.log().active().base.0), |bytes| bytes.truncate(exact_bytes));
    let new_bytes = rig.model.entries.last().unwrap().batch.size_bytes();
    assert!(start(&mut rig).0 == new_bytes && new_bytes < exact_bytes);
    rig.audit().unwrap();
}
