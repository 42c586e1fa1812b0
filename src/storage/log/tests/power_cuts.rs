//! The power fails, or the process dies, at every step that changes the disk.

use super::CheckResult;
use super::model::BatchSpec;
use super::rig::{Action, Rig, Stop, WriteMode};
use super::scenarios::Scenario;
use crate::config::Durability;
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::runtime::io::sim::{DiskOp, Fault, seeds};

/// Stops the scenario at each step after `ignored_sync`, and after the last, and calls `check` each time.
fn at_every_step(
    (scenario, seed, mode): (Scenario, u64, WriteMode),
    ignored_sync: Option<usize>,
    check: impl Fn(&Rig) -> CheckResult,
) -> CheckResult {
    let steps = scenario.steps(seed, mode);
    let changes =
        steps.iter().filter(|(number, step)| !step.op.is_read_only() && Some(*number) > ignored_sync);
    for halt in changes.map(Some).chain([None]) {
        let (mut rig, actions) = scenario.prepare(seed, mode);
        ignored_sync.inspect(|&number| rig.plan(number, Fault::IgnoreSync));
        halt.inspect(|(number, _)| rig.plan(*number, Fault::Halt));
        let outcome = rig.play(&actions);
        assert!(matches!((&outcome, halt), (Err(Stop::Halted), Some(_)) | (Ok(()), None)), "{outcome:?}");
        check(&rig).map_err(|failure| {
            format!("{scenario:?}, {mode:?}, RINGLANE_SIM_SEED={seed}, at {halt:?}: {failure}")
        })?;
    }
    Ok(())
}

fn in_every_scenario(seed_count: u64, check: impl Fn(&Rig) -> CheckResult) {
    let mut failures = Vec::new();
    for (scenario, mode) in Scenario::ALL.into_iter().flat_map(|it| WriteMode::ALL.map(|mode| (it, mode))) {
        let run = |seed| at_every_step((scenario, seed, mode), None, &check);
        failures.extend(seeds(seed_count).try_for_each(run).err());
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

fn after_a_cut(rig: &Rig) -> Rig {
    let mut copy = rig.fork();
    copy.cut_power();
    copy
}

fn survives_a_cut(rig: &Rig) -> CheckResult {
    after_a_cut(rig).recover_and_carry_on()
}

#[test]
fn a_power_cut_at_any_step_keeps_every_promise() {
    in_every_scenario(4, survives_a_cut);
}

#[test]
fn a_power_cut_inside_a_batch_larger_than_the_unsynced_limit_is_not_damage() {
    for (seed, mode) in
        seeds(1).flat_map(|seed| [WriteMode::FSYNC, WriteMode::WRITE].map(|mode| (seed, mode)))
    {
        at_every_step((Scenario::HugeAppends, seed, mode), None, |rig| after_a_cut(rig).reopen()).unwrap();
    }
}

#[test]
fn a_kill_at_any_step_leaves_nothing_for_a_later_power_cut_to_undo() {
    in_every_scenario(1, |rig| (0..3).try_for_each(|_| rig.fork().recover_and_carry_on()));
}

#[test]
fn a_power_cut_at_any_step_of_recovery_keeps_every_promise() {
    in_every_scenario(1, |rig| {
        for stopped in [after_a_cut(rig), rig.fork()] {
            let mut whole = stopped.fork();
            whole.act(&Action::Open).map_err(|stop| format!("{stop:?}"))?;
            let steps = whole.steps_in(stopped.next_step()..whole.next_step());
            for (number, step) in steps.into_iter().filter(|(_, step)| !step.op.is_read_only()) {
                let mut again = stopped.fork();
                again.plan(number, Fault::Halt);
                assert!(matches!(again.act(&Action::Open), Err(Stop::Halted)));
                again.cut_power();
                again.reopen().map_err(|failure| format!("and again at {step:?}: {failure}"))?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_compaction_leaves_the_old_segments_or_the_new_one() {
    let (mut whole, actions) = Scenario::Merging.prepare(0, WriteMode::FSYNC);
    let shape = |rig: &Rig| {
        let offsets: Vec<_> = rig.read_all().unwrap().iter().map(|record| record.offset).collect();
        (rig.segment_bases(), offsets)
    };
    let old = shape(&whole);
    whole.must(&actions);
    let new = shape(&whole);
    assert_eq!((&old.0[..], &new.0[..], new.1.len()), (&[0, 8, 16, 24][..], &[0, 24][..], 7 + 2));
    for seed in seeds(8) {
        let check = |rig: &Rig| {
            let mut rig = after_a_cut(rig);
            rig.reopen()?;
            ensure!([&old, &new].contains(&&shape(&rig)), "a mix: {:?}", shape(&rig));
            let is_litter = |name: &String| name.ends_with(".swap") || name.ends_with(".cleaned");
            ensure!(!rig.file_names().iter().any(is_litter), "litter: {:?}", rig.file_names());
            Ok(())
        };
        at_every_step((Scenario::Merging, seed, WriteMode::FSYNC), None, check).unwrap();
    }
}

/// Derived files are left out: without their syncs they are only rebuilt more often.
#[test]
fn the_power_cuts_notice_when_one_sync_is_taken_out() {
    // Each names one sync: the nth of that kind on such a file.
    let syncs = [
        ("of an append", Scenario::Appends, WriteMode::FSYNC, DiskOp::DurableWrite, ".log", 2),
        (
            "of earlier unsynced appends",
            Scenario::RaisedDurability,
            WriteMode::WRITE,
            DiskOp::Sync,
            ".log",
            1,
        ),
        ("of a sealed segment", Scenario::Rolls, WriteMode::FSYNC, DiskOp::Sync, ".log", 0),
        ("of a new segment's name", Scenario::Rolls, WriteMode::FSYNC, DiskOp::SyncDir, "", 1),
        ("before a checkpoint", Scenario::Checkpoints, WriteMode::WRITE, DiskOp::Sync, ".log", 0),
        ("at a close", Scenario::Closing, WriteMode::WRITE, DiskOp::Sync, ".log", 0),
        ("of a new start", Scenario::Deletion, WriteMode::FSYNC, DiskOp::DurableWrite, "checkpoint", 0),
        (
            "of a lowered checkpoint",
            Scenario::Truncation,
            WriteMode::FSYNC,
            DiskOp::DurableWrite,
            "checkpoint",
            0,
        ),
        ("between truncated segments", Scenario::Truncation, WriteMode::FSYNC, DiskOp::SyncDir, "", 2),
        (
            "of a truncated file",
            Scenario::TruncationInTheActiveSegment,
            WriteMode::FSYNC,
            DiskOp::Sync,
            ".log",
            0,
        ),
        ("of a compacted file", Scenario::Merging, WriteMode::FSYNC, DiskOp::Sync, ".cleaned", 0),
        ("of a swap's commit", Scenario::Merging, WriteMode::FSYNC, DiskOp::SyncDir, "", 0),
        ("before a swap's last rename", Scenario::Merging, WriteMode::FSYNC, DiskOp::SyncDir, "", 1),
        (
            "of a write-ahead frame",
            Scenario::Appends,
            WriteMode::FSYNC_AHEAD,
            DiskOp::DurableWrite,
            ".wal",
            1,
        ),
        ("of a write-ahead file's name", Scenario::Appends, WriteMode::FSYNC_AHEAD, DiskOp::SyncDir, "/", 0),
        ("of flushed batches", Scenario::Checkpoints, WriteMode::FSYNC_AHEAD, DiskOp::Sync, ".log", 0),
        (
            "of a new nonce",
            Scenario::TruncationOfBufferedBatches,
            WriteMode::FSYNC_AHEAD,
            DiskOp::DurableWrite,
            "checkpoint",
            0,
        ),
    ];
    for (name, scenario, mode, op, suffix, nth) in syncs {
        let is_noticed = (0..20).any(|seed| {
            let steps = scenario.steps(seed, mode).into_iter();
            let mut alike =
                steps.filter(|(_, it)| it.op == op && it.path.to_str().unwrap().ends_with(suffix));
            let (number, _) = alike.nth(nth).unwrap_or_else(|| panic!("there is no sync {name}"));
            at_every_step((scenario, seed, mode), Some(number), survives_a_cut).is_err()
        });
        assert!(is_noticed, "nothing missed the sync {name}");
    }
}

#[test]
fn a_duplicate_is_durable_although_its_original_was_written_without_a_sync() {
    for (seed, mode) in seeds(8).flat_map(|seed| [(seed, WriteMode::WRITE), (seed, WriteMode::WRITE_AHEAD)]) {
        let mut rig = Rig::with_mode(seed, mode);
        let spec = BatchSpec { is_idempotent: true, ..BatchSpec::of([1], 1000) };
        rig.must(&[Action::Append(vec![spec]), Action::SetDurability(Durability::Fsync)]);
        let retry = rig.model.entries[0].batch.clone();
        let stored = rig.run(async { rig.log().append(&[retry], LeaderEpoch(0)).await.remove(0) });
        assert_eq!(stored.unwrap().base_offset, Offset(0));
        rig.cut_power();
        rig.must(&[Action::Open]);
        assert_eq!(rig.log().end_offset(), Offset(1), "seed {seed}, {mode:?}");
    }
}
