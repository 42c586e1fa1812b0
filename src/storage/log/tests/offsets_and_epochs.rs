//! How the log start and end offsets move, and which leader epochs lie between them.

use super::model::BatchSpec;
use super::rig::Action::*;
use super::rig::{Rig, Stop, config, path};
use super::scenarios::batches;
use crate::config::Durability;
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::storage::log::{LogError, ReadLimits, RetentionHold};

/// Epoch 1 wrote offsets 0 to 5, epoch 3 wrote 6 to 15, and epoch 4 wrote 16 to 19.
fn three_epochs() -> Rig {
    let mut rig = Rig::new(0, config(Durability::Fsync));
    rig.must(&[
        NewEpoch,
        batches(3),
        NewEpoch,
        NewEpoch,
        batches(5),
        CheckpointRecoveryPoint,
        NewEpoch,
        batches(2),
    ]);
    rig
}

fn ends(rig: &Rig) -> [Option<(i32, i64)>; 6] {
    let end_of = |epoch| rig.log().end_of_epoch(LeaderEpoch(epoch));
    [0, 1, 2, 3, 4, 5].map(|epoch| end_of(epoch).map(|(epoch, end)| (epoch.0, end.0)))
}

#[test]
fn each_epoch_ends_where_the_next_begins_after_any_kind_of_stop() {
    let mut rig = three_epochs();
    for stop in [&[][..], &[Open], &[Close, Open]] {
        rig.must(stop);
        assert_eq!(
            ends(&rig),
            [None, Some((1, 6)), Some((1, 6)), Some((3, 16)), Some((4, 20)), Some((4, 20))]
        );
    }
    assert_eq!(
        rig.node.disk().contents(&path("leader-epoch-checkpoint")).unwrap(),
        b"0\n3\n1 0\n3 6\n4 16\n"
    );
}

#[test]
fn an_epoch_that_follows_a_gap_starts_where_the_gap_does() {
    let (source, mut copy) = (three_epochs(), Rig::new(0, config(Durability::Fsync)));
    let one = ReadLimits { max_bytes: 1, ..ReadLimits::STEP };
    for offset in [0, 2, 10, 12, 18] {
        let batch = source.run(source.log().read(Offset(offset), one)).unwrap().chunks.concat();
        copy.run(copy.log().append_as_follower(batch.into())).unwrap();
    }
    let expected = [None, Some((1, 4)), Some((1, 4)), Some((3, 14)), Some((4, 20)), Some((4, 20))];
    for stop in [&[][..], &[Open], &[Close, Open], &[Close]] {
        copy.must(stop);
        assert_eq!(ends(&copy), expected);
    }
    copy.node.disk().delete(&path("leader-epoch-checkpoint"));
    copy.must(&[Open]);
    assert_eq!(ends(&copy), expected);
}

#[test]
fn an_older_epoch_may_write_only_once_the_newer_is_truncated_away() {
    let mut rig = three_epochs();
    let mut refused = rig.fork();
    refused.model.epoch = 2;
    assert!(matches!(refused.play(&[Open, batches(1)]), Err(Stop::Failed(LogError::OldEpoch { .. }))));
    assert!(refused.is_online());

    rig.model.epoch = 2;
    rig.must(&[Truncate(7), batches(6)]);
    rig.cut_power();
    rig.reopen().unwrap();
    assert_eq!(ends(&rig)[1..4], [Some((1, 6)), Some((2, 18)), Some((2, 18))]);
}

#[test]
fn retention_by_size_keeps_at_least_that_much() {
    let mut rig = three_epochs();
    let batch_bytes = rig.model.entries[0].batch.size_bytes() as u64;
    for (limit, start) in [(6 * batch_bytes + 1, 0), (6 * batch_bytes, 8), (0, 20)] {
        rig.configure(|config| (config.retention_ms, config.retention_bytes) = (None, Some(limit)));
        rig.ask(rig.log().enforce_retention(RetentionHold::NONE)).unwrap();
        assert_eq!((rig.log().start_offset(), rig.segment_bases()[0]), (Offset(start), start));
    }
}

#[test]
fn retention_stops_at_the_segment_of_the_first_held_record() {
    let mut rig = three_epochs();
    rig.configure(|config| (config.retention_ms, config.retention_bytes) = (None, Some(0)));
    for (from, start) in [(7, 0), (8, 8), (20, 20)] {
        rig.ask(rig.log().enforce_retention(RetentionHold { from: Some(Offset(from)), is_scheduled: false }))
            .unwrap();
        assert_eq!(rig.log().start_offset(), Offset(start));
    }
}

#[test]
fn a_segment_rolls_after_segment_ms_and_expires_by_its_newest_record() {
    let (mut rig, one) = (Rig::new(0, config(Durability::Fsync)), || Append(vec![BatchSpec::of([1], 8)]));
    rig.configure(|config| config.segment_ms = 60_000);
    rig.must(&[
        one(),
        Sleep { ms: 50_000 },
        one(),
        Sleep { ms: 20_000 },
        one(),
        Sleep { ms: 70_000 },
        EnforceRetention,
    ]);
    assert_eq!(rig.segment_bases(), [0, 2]);
    rig.must(&[Sleep { ms: 20_000 }, EnforceRetention]);
    assert_eq!(rig.segment_bases(), [2]);
}

#[test]
fn deleted_records_are_out_of_range_and_answer_no_time() {
    let mut rig = Rig::new(0, config(Durability::Fsync));
    rig.must(&[batches(4)]);
    for before in 1..=8 {
        rig.must(&[DeleteRecords(before), Open]);
        let read = rig.run(rig.log().read(Offset(before - 1), ReadLimits::STEP));
        assert!(matches!(read, Err(Stop::Failed(LogError::OutOfRange { .. }))));
        rig.probe_everywhere().unwrap();
    }
    assert!(matches!(rig.act(&DeleteRecords(9)), Err(Stop::Failed(LogError::OutOfRange { .. }))));
}

#[test]
fn a_start_at_the_end_of_the_recovery_points_segment_survives_restarts() {
    let mut rig = Rig::new(0, config(Durability::Fsync));
    rig.must(&[batches(4), DeleteRecords(6), Truncate(6), Append(vec![BatchSpec::of([1], 1800)]), Open]);
    rig.reopen().unwrap();
    rig.must(&[EnforceRetention]);
    assert_eq!(rig.segment_bases(), [6]);
}
