//! What compaction keeps, and when it runs.

use super::audit::unpack;
use super::model::BatchSpec;
use super::rig::Action::{self, *};
use super::rig::{LARGE_MAP_BYTES, Rig, compaction_limits, config};
use super::scenarios::batches;
use crate::config::Durability;
use crate::protocol::record::Codec;
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::storage::log::{CompactionLimits, IsolationLevel, ReadLimits, RetentionHold};

fn rig() -> Rig {
    Rig::new(0, config(Durability::Fsync))
}

/// Seals the previous segment, since it fills one by itself.
fn filler() -> Action {
    Append(vec![BatchSpec::of([99], 1920)])
}

fn compacts(rig: &mut Rig) -> bool {
    rig.compact(LARGE_MAP_BYTES).unwrap()
}

fn offsets(rig: &mut Rig) -> Vec<i64> {
    rig.audit().and_then(|()| rig.probe_everywhere()).unwrap();
    rig.model.records().map(|record| record.offset).collect()
}

#[test]
fn the_last_record_of_each_key_stays_at_its_offset_in_its_codec() {
    for codec in Codec::ALL {
        let (mut rig, spec) = (rig(), |keys: [u8; 3]| BatchSpec { codec, ..BatchSpec::of(keys, 80) });
        rig.must(&[Append(vec![spec([1, 2, 3]), spec([1, 3, 3]), spec([4, 1, 4])]), filler()]);
        assert!(compacts(&mut rig));
        assert_eq!(offsets(&mut rig), [1, 5, 7, 8, 9]);
        let read = rig.ask(rig.log().read(Offset(0), ReadLimits::STEP)).unwrap();
        assert!(unpack(&read)[..3].iter().all(|(header, _)| header.codec().unwrap() == codec));
        assert!(!compacts(&mut rig));
    }
}

#[test]
fn a_held_record_stays_although_its_key_has_a_later_one() {
    let mut rig = rig();
    rig.must(&[Append(vec![BatchSpec::of([1, 1], 8)]), filler()]);
    let hold = RetentionHold { from: Some(Offset(0)), is_scheduled: false };
    assert!(
        !rig.ask(rig.log().compact(CompactionLimits { hold, ..compaction_limits(LARGE_MAP_BYTES) })).unwrap()
    );
    assert_eq!(offsets(&mut rig), [0, 1, 2]);
    assert!(compacts(&mut rig));
    assert_eq!(offsets(&mut rig), [1, 2]);
}

#[test]
fn a_tombstone_outlives_its_first_pass_by_delete_retention_even_across_a_restart() {
    let mut rig = rig();
    rig.must(&[
        Append(vec![BatchSpec::of([1, 2], 8), BatchSpec::tombstone(1)]),
        filler(),
        Sleep { ms: 500_000 },
    ]);
    assert!(compacts(&mut rig));
    rig.must(&[Close, Open, Sleep { ms: 49_000 }]);
    assert!(!compacts(&mut rig));
    assert_eq!(offsets(&mut rig), [1, 2, 3]);
    rig.must(&[Sleep { ms: 1000 }]);
    assert!(compacts(&mut rig));
    assert_eq!(offsets(&mut rig), [1, 3]);
    assert!(!compacts(&mut rig));
}

#[test]
fn records_younger_than_the_minimum_lag_are_left_alone() {
    let mut rig = rig();
    rig.configure(|config| config.min_compaction_lag_ms = 10_000);
    rig.must(&[Append(vec![BatchSpec::of([1, 1], 8)]), filler(), Sleep { ms: 9000 }]);
    rig.must(&[Append(vec![BatchSpec::of([1, 1], 8)]), filler()]);
    assert!(!compacts(&mut rig));
    rig.must(&[Sleep { ms: 2000 }]);
    assert!(compacts(&mut rig));
    assert_eq!(offsets(&mut rig), [1, 2, 3, 4, 5]);
}

#[test]
fn the_maximum_lag_reaches_into_the_active_segment_whatever_the_ratio() {
    let mut rig = rig();
    rig.configure(|config| (config.max_compaction_lag_ms, config.min_cleanable_dirty_ratio) = (10_000, 1.0));
    rig.must(&[Append(vec![BatchSpec::of([1, 1], 8)]), Sleep { ms: 9000 }]);
    assert!(!compacts(&mut rig));
    rig.must(&[Sleep { ms: 2000 }]);
    assert!(compacts(&mut rig));
    assert_eq!(offsets(&mut rig), [1]);
}

#[test]
fn a_pass_waits_for_the_dirty_ratio() {
    let (mut rig, segment) = (rig(), |key| Append(vec![BatchSpec::of([key], 1900)]));
    rig.configure(|config| config.min_cleanable_dirty_ratio = 0.5);
    rig.must(&[1, 2, 3].map(segment));
    assert!(compacts(&mut rig));
    let passes = [4, 5, 6].map(|key| {
        rig.must(&[segment(key)]);
        compacts(&mut rig)
    });
    assert_eq!(passes, [false, false, true]);
}

#[test]
fn a_tiny_key_map_takes_more_passes_to_the_same_end() {
    let outcome = |map_bytes| {
        let mut rig = rig();
        rig.configure(|config| config.min_cleanable_dirty_ratio = 0.5);
        rig.must(&[batches(20), filler()]);
        let passes = (0..100).take_while(|_| rig.compact(map_bytes).unwrap()).count();
        (passes, offsets(&mut rig))
    };
    let (large, tiny) = (outcome(LARGE_MAP_BYTES), outcome(100));
    assert_eq!((large.0, large.1.len()), (1, 7 + 1));
    assert!((5..=20).contains(&tiny.0), "{} passes", tiny.0);
    assert_eq!(tiny.1, large.1);
}

#[test]
fn the_cleanup_policy_chooses_compaction_deletion_or_both() {
    for (compact, delete, expected) in
        [(true, false, &[0, 1, 3, 4][..]), (false, true, &[2, 3, 4]), (true, true, &[3, 4])]
    {
        let mut rig = rig();
        rig.configure(|config| (config.compact, config.delete) = (compact, delete));
        rig.must(&[Append(vec![BatchSpec::of([1, 2], 950)]), Sleep { ms: 200_000 }]);
        rig.must(&[Append(vec![BatchSpec::of([3, 3], 950)]), filler()]);
        assert_eq!(compacts(&mut rig), compact);
        rig.must(&[EnforceRetention]);
        assert_eq!(offsets(&mut rig), expected);
    }
}

/// Batches of one producer at offsets 0 to 7, of which only the first keeps its record. No snapshot is left.
fn rig_with_emptied_batches() -> Rig {
    let (mut rig, plain) =
        (rig(), |key, bytes| BatchSpec { is_idempotent: false, ..BatchSpec::of([key], bytes) });
    let written = [0, 1, 1, 1, 1, 1, 1, 1].map(|key| BatchSpec::of([key], 8));
    rig.must(&[Append(written.to_vec()), Append(vec![plain(1, 8), plain(2, 1920)])]);
    assert!(compacts(&mut rig));
    assert_eq!(offsets(&mut rig), [0, 8, 9]);
    for name in rig.file_names().into_iter().filter(|name| name.ends_with(".snapshot")) {
        rig.node.disk().delete(&super::rig::path(&name));
    }
    rig
}

#[test]
fn a_producers_last_batches_keep_their_sequences_though_their_records_go() {
    let mut rig = rig_with_emptied_batches();
    rig.reopen().and_then(|()| rig.retry()).unwrap();
}

#[test]
fn a_producer_carries_on_after_a_truncation_of_all_its_batches_in_flight() {
    let mut rig = rig_with_emptied_batches();
    let first_in_flight = [rig.model.entries[3].batch.clone()];
    rig.reopen().unwrap();
    rig.ask(rig.log().truncate(Offset(3))).unwrap();
    let stored = rig.ask(async { rig.log().append(&first_in_flight, LeaderEpoch(1)).await.remove(0) });
    assert_eq!(stored.unwrap().base_offset, Offset(3));
}

#[test]
fn a_consumer_with_little_memory_gets_past_emptied_batches_or_learns_what_it_needs() {
    let rig = rig_with_emptied_batches();
    for isolation in [IsolationLevel::ReadUncommitted, IsolationLevel::ReadCommitted] {
        let read = |max_pinned_bytes| {
            let limits = ReadLimits { max_pinned_bytes, is_pinned_limit_strict: true, ..ReadLimits::STEP };
            rig.ask(rig.log().read_at_isolation(Offset(1), limits, isolation)).unwrap()
        };
        let (refused, size_bytes) = (read(64), rig.model.entries[8].batch.header().size_bytes);
        assert_eq!((refused.size_bytes, refused.wanted_bytes), (0, size_bytes));
        assert_eq!(
            Vec::from_iter(unpack(&read(size_bytes)).iter().map(|(it, _)| it.base_offset)),
            [Offset(8)]
        );
    }
}
