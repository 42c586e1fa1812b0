//! Skipping offsets that a lost log may have assigned.

use super::audit::unpack;
use super::model::BatchSpec;
use super::rig::Action::*;
use super::rig::{DIR, LARGE_MAP_BYTES, MAX_INFLATED_BYTES, Rig, WriteMode, path};
use super::scenarios::batches;
use crate::config::RemoteStorage;
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::runtime::io::bucket::{Bucket, BucketClient};
use crate::runtime::io::sim::{Fault, seeds};
use crate::storage::bucket::BucketReader;
use crate::storage::log::checkpoint::Checkpoint;
use crate::storage::log::{IsolationLevel, ReadLimits, RetentionHold};

const EPOCH: LeaderEpoch = LeaderEpoch(3);
/// Where a consumer of the lost log stood.
const OLD_POSITION: i64 = 1000;

fn with_batches(seed: u64, mode: WriteMode, count: u8) -> Rig {
    let mut rig = Rig::with_mode(seed, mode);
    rig.must(&[batches(count)]);
    rig
}

/// Returns the next offset.
fn skip(rig: &Rig) -> i64 {
    rig.ask(rig.log().skip_lost_offsets(EPOCH)).unwrap();
    rig.log().end_offset().0
}

/// The rig's own appends expect offsets without gaps.
fn append(rig: &mut Rig, key: u8, value_bytes: usize) -> i64 {
    let spec = BatchSpec { is_idempotent: false, ..BatchSpec::of([key], value_bytes) };
    let batch = rig.model.push(&spec, rig.io.wall_ms());
    rig.ask(async { rig.log().append(&[batch], EPOCH).await.remove(0) }).unwrap().base_offset.0
}

fn offsets_from(rig: &Rig, from: i64) -> Vec<i64> {
    let (mut next, mut offsets) = (Offset(from), Vec::new());
    while next < rig.log().end_offset() {
        let read = rig.ask(rig.log().read_committed(next, ReadLimits::STEP)).unwrap();
        offsets.extend(unpack(&read).into_iter().flat_map(|(_, records)| records).map(|it| it.offset));
        assert!(read.next > next);
        next = read.next;
    }
    offsets
}

#[test]
fn any_old_position_reads_every_new_record_after_any_kind_of_stop() {
    for (mode, count) in WriteMode::ALL.into_iter().flat_map(|mode| [(mode, 0), (mode, 5)]) {
        let mut rig = with_batches(0, mode, count);
        let (old_end, began_us) = (2 * i64::from(count), 1000 * rig.io.wall_ms());
        let first = skip(&rig);
        assert!((began_us..1 << 53).contains(&first));
        rig.must(&[Sleep { ms: 10 }]);
        let written_ms = rig.io.wall_ms();
        assert_eq!([1, 2].map(|key| append(&mut rig, key, 8)), [first, first + 1]);
        for stop in [&[][..], &[Open], &[CheckpointRecoveryPoint, Open], &[Close, Open]] {
            rig.must(stop);
            assert_eq!(offsets_from(&rig, OLD_POSITION), [first, first + 1]);
            assert!(offsets_from(&rig, 0).into_iter().eq((0..old_end).chain([first, first + 1])));
            assert_eq!(
                rig.log().end_of_epoch(LeaderEpoch(0)),
                (count > 0).then_some((LeaderEpoch(0), Offset(old_end)))
            );
            let found = rig.ask(rig.log().offset_for_timestamp(written_ms, MAX_INFLATED_BYTES)).unwrap();
            assert_eq!(found.unwrap().offset.0, first);
            assert!(
                rig.ask(rig.log().offset_of_max_timestamp(MAX_INFLATED_BYTES)).unwrap().unwrap().offset.0
                    >= first
            );
            rig.ask(rig.log().scrub(u64::MAX)).unwrap();
        }
        rig.must(&[Close]);
        rig.node.disk().delete(&path("checkpoint"));
        rig.must(&[Open]);
        assert_eq!(offsets_from(&rig, OLD_POSITION), [first, first + 1]);
        assert!(skip(&rig) > first + 2);
    }
}

#[test]
fn a_power_cut_or_a_full_disk_leaves_the_gap_with_its_batch_or_no_gap() {
    for (seed, fault) in seeds(4).flat_map(|seed| [(seed, Fault::Halt), (seed, Fault::Full)]) {
        for step in 0.. {
            let mut rig = with_batches(seed, WriteMode::FSYNC_AHEAD, 2);
            let planned = rig.next_step() + step;
            rig.plan(planned, fault);
            let is_done = rig.run(rig.log().skip_lost_offsets(EPOCH)).is_ok();
            let was_spared = rig.next_step() <= planned;
            rig.node.disk().clear_faults();
            rig.node.disk().set_capacity(None);
            rig.cut_power();
            rig.must(&[Open]);
            let has_skipped = rig.log().end_offset() > Offset(4);
            assert!(has_skipped || !is_done, "step {step}");
            assert_eq!(
                rig.log().end_of_epoch(LeaderEpoch(0)),
                Some((LeaderEpoch(0), Offset(4))),
                "step {step}"
            );
            let next = append(&mut rig, 1, 8);
            assert_eq!(offsets_from(&rig, 0), [0, 1, 2, 3, next]);
            if was_spared {
                break;
            }
        }
    }
}

#[test]
fn a_follower_copies_the_gap_and_can_cut_it_again() {
    let (mut leader, mut follower) =
        (with_batches(0, WriteMode::FSYNC, 2), Rig::with_mode(0, WriteMode::FSYNC_AHEAD));
    skip(&leader);
    let next = append(&mut leader, 1, 8);
    let read = leader.ask(leader.log().read(Offset(0), ReadLimits::STEP)).unwrap();
    follower.ask(follower.log().append_as_follower(read.chunks.concat().into())).unwrap();
    follower.cut_power();
    follower.must(&[Open]);
    assert_eq!(offsets_from(&follower, 0), [0, 1, 2, 3, next]);
    assert_eq!(follower.segment_bases(), leader.segment_bases());

    follower.ask(follower.log().truncate(Offset(4))).unwrap();
    assert_eq!((follower.log().last_epoch(), append(&mut follower, 1, 8)), (Some(LeaderEpoch(0)), 4));
}

#[test]
fn retention_keeps_the_gap_in_range_until_records_after_it_go() {
    let mut rig = with_batches(0, WriteMode::FSYNC, 2);
    let start_after = |rig: &mut Rig, ms| {
        rig.must(&[Sleep { ms }]);
        rig.ask(rig.log().enforce_retention(RetentionHold::NONE)).unwrap();
        rig.log().start_offset().0
    };
    let first = skip(&rig);
    assert_eq!(start_after(&mut rig, 200_000), 4);
    append(&mut rig, 1, 8);
    assert_eq!((start_after(&mut rig, 90_000), offsets_from(&rig, OLD_POSITION)), (4, vec![first]));
    assert_eq!(start_after(&mut rig, 20_000), first + 1);
}

#[test]
fn compaction_crosses_the_gap_in_a_few_passes_and_keeps_its_maximum_lag() {
    let mut rig = Rig::with_mode(0, WriteMode::FSYNC);
    rig.configure(|config| (config.max_compaction_lag_ms, config.min_cleanable_dirty_ratio) = (10_000, 1.0));
    append(&mut rig, 1, 8);
    let first = skip(&rig);
    for last in [first, first + 1] {
        append(&mut rig, 1, 8);
        rig.must(&[Sleep { ms: 11_000 }]);
        assert!((0..100).take_while(|_| rig.compact(LARGE_MAP_BYTES).unwrap()).count() <= 2);
        rig.must(&[Open]);
        assert_eq!(offsets_from(&rig, 0), [last]);
    }
}

#[test]
fn a_repaired_log_skips_once_if_it_leads_and_starts_again_if_it_follows() {
    for own_epoch in [Some(EPOCH), None] {
        let mut rig = with_batches(0, WriteMode::FSYNC, 2);
        rig.ask(rig.log().mark_repaired()).unwrap();
        let ends = [(); 2].map(|()| {
            rig.must(&[Open, Sleep { ms: 10 }]);
            rig.node.run(rig.log().resume_after_loss(own_epoch)).unwrap().unwrap();
            rig.log().end_offset().0
        });
        assert_eq!(ends[0], ends[1]);
        assert!(if own_epoch.is_some() { ends[0] > OLD_POSITION } else { ends[0] == 0 });
    }
}

#[test]
fn the_checkpoint_says_closed_only_while_its_end_is_the_logs() {
    let mut rig = with_batches(0, WriteMode::FSYNC_AHEAD, 2);
    for (actions, is_closed) in [
        (&[CheckpointRecoveryPoint][..], false),
        (&[Close], true),
        (&[Open], true),
        (&[batches(1)], false),
        (&[Open], false),
        (&[Close], true),
    ] {
        rig.must(actions);
        assert_eq!(rig.ask(Checkpoint::load(&rig.io, DIR.as_ref())).unwrap().unwrap().is_closed, is_closed);
    }
}

#[test]
fn no_consumer_passes_the_gap_before_a_later_manifest_is_known() {
    let mut rig = with_batches(0, WriteMode::FSYNC, 2);
    rig.configure(|config| (config.compact, config.remote_storage) = (false, RemoteStorage::Tiered));
    let reader = BucketReader::new(Bucket::new(rig.io.clone(), BucketClient::Simulated), 1 << 20);
    rig.log().manager.bucket.get_or_init(|| reader.clone());
    reader.confirmation_count.set(5);
    let first = skip(&rig);
    rig.must(&[Sleep { ms: 10 }]);
    let written_ms = rig.io.wall_ms();
    append(&mut rig, 1, 8);
    let next_after = |offset| {
        let read =
            rig.log().read_at_isolation(Offset(offset), ReadLimits::STEP, IsolationLevel::ReadUncommitted);
        rig.node.run(read).unwrap().map(|it| it.next.0).map_err(|error| assert!(error.is_pending())).ok()
    };
    let look_up = || rig.node.run(rig.log().offset_for_timestamp(written_ms, MAX_INFLATED_BYTES)).unwrap();
    for count in [6, 7] {
        assert_eq!([0, 4, OLD_POSITION, first].map(next_after), [Some(4), None, None, Some(first + 1)]);
        assert!(look_up().is_err_and(|error| error.is_pending()));
        reader.confirmation_count.set(count);
    }
    assert_eq!([4, OLD_POSITION].map(next_after), [Some(first + 1); 2]);
    assert_eq!(look_up().unwrap().unwrap().offset.0, first);
}
