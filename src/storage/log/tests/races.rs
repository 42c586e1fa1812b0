//! Readers and writers continue while their segments are deleted, compacted or truncated.

use std::cell::Cell;
use std::time::Duration;

use futures::future::{join, join_all};

use super::audit::unpack;
use super::model::{BatchSpec, Model};
use super::rig::Action::*;
use super::rig::{LARGE_MAP_BYTES, MAX_INFLATED_BYTES, Rig, compaction_limits, config};
use super::scenarios::batches;
use crate::config::Durability;
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::runtime::io::sim::seeds;
use crate::storage::log::{CompactionLimits, LogError, LogManagerLimits, ReadLimits};

const LIMITS: CompactionLimits = compaction_limits(LARGE_MAP_BYTES);
const END: i64 = 36;

fn unread_log(seed: u64) -> Rig {
    let mut rig = Rig::new(seed, config(Durability::Write));
    rig.limits = LogManagerLimits { cache_bytes: 0, open_files: if seed.is_multiple_of(2) { 2 } else { 64 } };
    rig.must(&[batches(END as u8 / 2), Close, Open]);
    rig
}

/// Runs `change` among readers, who must get only records of `versions`, or hear that they are gone.
fn among_readers(rig: &Rig, versions: &[&Model], change: impl Future<Output = ()>) {
    let (log, io, is_done) = (rig.log(), &rig.io, &Cell::new(false));
    let reader = |role| async move {
        while !is_done.get() {
            let offset = Offset((io.random() % END as u128) as i64);
            let outcome = match role {
                0 => log.scrub(1 << 30).await,
                1 => log
                    .offset_for_timestamp(i64::MAX, MAX_INFLATED_BYTES)
                    .await
                    .map(|found| assert_eq!(found, None)),
                2 => log.offset_of_max_timestamp(MAX_INFLATED_BYTES).await.map(drop),
                _ => log.read(offset, ReadLimits::STEP).await.map(|read| {
                    let found: Vec<_> = unpack(&read).into_iter().flat_map(|(_, records)| records).collect();
                    let is_of =
                        |model: &&Model| found.iter().all(|it| model.records().any(|known| **known == *it));
                    assert!(versions.iter().any(is_of) && found.is_sorted_by(|a, b| a.offset < b.offset));
                }),
            };
            assert!(matches!(outcome, Ok(()) | Err(LogError::OutOfRange { .. })), "{outcome:?}");
            io.sleep(Duration::from_micros(io.random() as u64 % 3000)).await;
        }
    };
    let changer = async {
        io.sleep(Duration::from_micros(io.random() as u64 % 10_000)).await;
        change.await;
        is_done.set(true);
    };
    rig.node.run(join(join_all((0..5).map(reader)), changer)).unwrap();
}

fn assert_right_now_and_after_a_cut(mut rig: Rig) {
    rig.audit().and_then(|()| rig.probe_everywhere()).unwrap();
    rig.cut_power();
    rig.reopen().unwrap();
    let bases = rig.segment_bases();
    let is_orphan = |name: &&String| {
        name.ends_with("index") && !bases.contains(&name.split('.').next().unwrap().parse().unwrap())
    };
    assert_eq!(rig.file_names().iter().find(is_orphan), None);
}

#[test]
fn reads_survive_the_deletion_of_their_segment() {
    for seed in seeds(40) {
        let mut rig = unread_log(seed);
        among_readers(&rig, &[&rig.model], async {
            for before in [9, 25] {
                rig.log().delete_records(Offset(before)).await.unwrap();
            }
        });
        (rig.model.min_start, rig.model.max_start) = (25, 25);
        assert_right_now_and_after_a_cut(rig);
    }
}

#[test]
fn reads_survive_the_compaction_of_their_segment() {
    for seed in seeds(20) {
        let mut rig = unread_log(seed);
        rig.configure(|config| config.segment_bytes = 4000);
        among_readers(&rig, &[&rig.model], async { assert!(rig.log().compact(LIMITS).await.unwrap()) });
        rig.model.was_compacted = true;
        assert_right_now_and_after_a_cut(rig);
    }
}

#[test]
fn a_read_never_mixes_records_from_before_and_after_a_truncation() {
    for seed in seeds(60) {
        let mut rig = unread_log(seed);
        let old = rig.model.clone();
        rig.model.begin_truncation(10);
        rig.model.drop_after(10);
        rig.model.epoch = 1;
        let new = [rig.model.push(&BatchSpec::of([1, 2], 200), rig.io.wall_ms())];
        among_readers(&rig, &[&old, &rig.model], async {
            rig.log().truncate(Offset(10)).await.unwrap();
            rig.log().append(&new, LeaderEpoch(1)).await.remove(0).unwrap();
        });
        assert_eq!(rig.log().end_offset(), Offset(12));
        rig.audit().unwrap();
        rig.allow_loss_of_unsynced();
        assert_right_now_and_after_a_cut(rig);
    }
}

#[test]
fn compaction_appends_checkpoints_and_deletion_may_all_overlap() {
    for seed in seeds(40) {
        let mut rig = unread_log(seed);
        let now_ms = rig.io.wall_ms();
        let more: Vec<_> = (0..8).map(|key| rig.model.push(&BatchSpec::of([key], 400), now_ms)).collect();
        let (log, io) = (rig.log(), &rig.io);
        let appends = async {
            for batch in more.chunks(1) {
                log.append(batch, LeaderEpoch(0)).await.remove(0).unwrap();
            }
        };
        let maintenance = async {
            io.sleep(Duration::from_micros(io.random() as u64 % 30_000)).await;
            log.delete_records(Offset(11)).await?;
            let _maintenance_lock = log.maintenance_lock.acquire(1).await;
            log.advance_recovery_point().await
        };
        let ((), compacted, maintained) =
            rig.node.run(async { futures::join!(appends, log.compact(LIMITS), maintenance) }).unwrap();
        compacted.and(maintained).unwrap();
        (rig.model.min_start, rig.model.max_start, rig.model.min_end) = (11, 11, END + 8);
        rig.model.was_compacted = true;
        rig.must(&[CheckpointDurableEnd]);
        assert_right_now_and_after_a_cut(rig);
    }
}

/// The retry rolls the segment and stores nothing, so that the deletion finds the log's end where it was.
#[test]
fn a_deletion_that_waited_for_a_roll_leaves_the_new_segment_alone() {
    let mut rig = Rig::new(0, config(Durability::Fsync));
    let batch = [rig.model.push(&BatchSpec::of([1], 1500), rig.io.wall_ms())];
    let append = || async { rig.log().append(&batch, LeaderEpoch(0)).await.remove(0).unwrap().base_offset };
    rig.node.run(append()).unwrap();
    let (retried, deleted) = rig.node.run(join(append(), rig.log().delete_records(Offset(1)))).unwrap();
    assert_eq!((retried, deleted.is_ok(), rig.segment_bases()), (Offset(0), true, vec![1]));
    (rig.model.min_start, rig.model.max_start, rig.model.min_end) = (1, 1, 1);
    rig.must(&[Append(vec![BatchSpec::of([2], 8)])]);
    assert_right_now_and_after_a_cut(rig);
}
