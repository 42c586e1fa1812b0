//! The power fails, or the process dies, at every step that changes the disk.

use super::Verdict;
use super::rig::{Action, Rig, Stop, Way};
use super::scenarios::Scenario;
use crate::runtime::io::sim::{Fault, Op, seeds};

/// Stops the scenario at each step from `first` on, and after the last, and shows `judge` the node.
fn at_every_step(
    (scenario, seed, way): (Scenario, u64, Way),
    ignored_sync: Option<usize>,
    judge: impl Fn(&Rig) -> Verdict,
) -> Verdict {
    let steps = scenario.steps(seed, way);
    let changes = steps.iter().filter(|(number, step)| !step.op.only_looks() && Some(*number) > ignored_sync);
    for halt in changes.map(Some).chain([None]) {
        let (mut rig, actions) = scenario.prepare(seed, way);
        ignored_sync.inspect(|&number| rig.plan(number, Fault::IgnoreSync));
        halt.inspect(|(number, _)| rig.plan(*number, Fault::Halt));
        let outcome = rig.play(&actions);
        assert!(matches!((&outcome, halt), (Err(Stop::Halted), Some(_)) | (Ok(()), None)), "{outcome:?}");
        judge(&rig).map_err(|complaint| {
            format!("{scenario:?}, {way:?}, RINGLANE_SIM_SEED={seed}, at {halt:?}: {complaint}")
        })?;
    }
    Ok(())
}

fn in_every_scenario(seed_count: u64, judge: impl Fn(&Rig) -> Verdict) {
    let mut complaints = Vec::new();
    for (scenario, way) in Scenario::ALL.into_iter().flat_map(|it| Way::ALL.map(|how| (it, how))) {
        let run = |seed| at_every_step((scenario, seed, way), None, &judge);
        complaints.extend(seeds(seed_count).try_for_each(run).err());
    }
    assert!(complaints.is_empty(), "{complaints:#?}");
}

fn after_a_cut(rig: &Rig) -> Rig {
    let mut copy = rig.fork();
    copy.cut_power();
    copy
}

fn survives_a_cut(rig: &Rig) -> Verdict {
    after_a_cut(rig).recover_and_carry_on()
}

#[test]
fn a_power_cut_at_any_step_keeps_every_promise() {
    in_every_scenario(4, survives_a_cut);
}

#[test]
fn a_power_cut_inside_a_batch_larger_than_the_doubt_is_not_damage() {
    for (seed, way) in seeds(1).flat_map(|seed| [Way::FSYNC, Way::WRITE].map(|how| (seed, how))) {
        at_every_step((Scenario::HugeAppends, seed, way), None, |rig| after_a_cut(rig).reopen()).unwrap();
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
            for (number, step) in steps.into_iter().filter(|(_, step)| !step.op.only_looks()) {
                let mut again = stopped.fork();
                again.plan(number, Fault::Halt);
                assert!(matches!(again.act(&Action::Open), Err(Stop::Halted)));
                again.cut_power();
                again.reopen().map_err(|complaint| format!("and again at {step:?}: {complaint}"))?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_compaction_leaves_the_old_segments_or_the_new_one() {
    let (mut whole, actions) = Scenario::Merging.prepare(0, Way::FSYNC);
    let shape = |rig: &Rig| {
        let offsets: Vec<_> = rig.read_all().unwrap().iter().map(|record| record.offset).collect();
        (rig.segment_bases(), offsets)
    };
    let old = shape(&whole);
    whole.must(&actions);
    let new = shape(&whole);
    assert_eq!((&old.0[..], &new.0[..], new.1.len()), (&[0, 8, 16, 24][..], &[0, 24][..], 7 + 2));
    for seed in seeds(8) {
        let judge = |rig: &Rig| {
            let mut rig = after_a_cut(rig);
            rig.reopen()?;
            ensure!([&old, &new].contains(&&shape(&rig)), "a mix: {:?}", shape(&rig));
            let is_litter = |name: &String| name.ends_with(".swap") || name.ends_with(".cleaned");
            ensure!(!rig.file_names().iter().any(is_litter), "litter: {:?}", rig.file_names());
            Ok(())
        };
        at_every_step((Scenario::Merging, seed, Way::FSYNC), None, judge).unwrap();
    }
}

/// Derived files are left out: without their syncs they are only rebuilt more often.
#[test]
fn the_power_cuts_notice_when_one_sync_is_taken_out() {
    // Each names one sync: the nth of that kind on such a file.
    let syncs = [
        ("of an append", Scenario::Appends, Way::FSYNC, Op::DurableWrite, ".log", 2),
        ("of a sealed segment", Scenario::Rolls, Way::FSYNC, Op::Sync, ".log", 0),
        ("of a new segment's name", Scenario::Rolls, Way::FSYNC, Op::SyncDir, "", 1),
        ("before a checkpoint", Scenario::Flushes, Way::WRITE, Op::Sync, ".log", 0),
        ("at a close", Scenario::Closing, Way::WRITE, Op::Sync, ".log", 0),
        ("of a new start", Scenario::Deletion, Way::FSYNC, Op::DurableWrite, "checkpoint", 0),
        ("of a lowered checkpoint", Scenario::Truncation, Way::FSYNC, Op::DurableWrite, "checkpoint", 0),
        ("between truncated segments", Scenario::Truncation, Way::FSYNC, Op::SyncDir, "", 2),
        ("of a truncated file", Scenario::TruncationInTheActiveSegment, Way::FSYNC, Op::Sync, ".log", 0),
        ("of a compacted file", Scenario::Merging, Way::FSYNC, Op::Sync, ".cleaned", 0),
        ("of a swap's commit", Scenario::Merging, Way::FSYNC, Op::SyncDir, "", 0),
        ("before a swap's last rename", Scenario::Merging, Way::FSYNC, Op::SyncDir, "", 1),
        ("of a write-ahead frame", Scenario::Appends, Way::FSYNC_AHEAD, Op::DurableWrite, ".wal", 1),
        ("of a write-ahead file's name", Scenario::Appends, Way::FSYNC_AHEAD, Op::SyncDir, "/", 0),
        ("of filed batches", Scenario::Flushes, Way::FSYNC_AHEAD, Op::Sync, ".log", 0),
        (
            "of a new stamp",
            Scenario::TruncationOfDeferredBatches,
            Way::FSYNC_AHEAD,
            Op::DurableWrite,
            "checkpoint",
            0,
        ),
    ];
    for (name, scenario, way, op, suffix, nth) in syncs {
        let is_noticed = (0..20).any(|seed| {
            let steps = scenario.steps(seed, way).into_iter();
            let mut alike =
                steps.filter(|(_, it)| it.op == op && it.path.to_str().unwrap().ends_with(suffix));
            let (number, _) = alike.nth(nth).unwrap_or_else(|| panic!("there is no sync {name}"));
            at_every_step((scenario, seed, way), Some(number), survives_a_cut).is_err()
        });
        assert!(is_noticed, "nothing missed the sync {name}");
    }
}
