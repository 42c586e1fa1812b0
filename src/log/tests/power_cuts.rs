//! The power fails, or the process dies, at every step that changes the disk.

use super::Verdict;
use super::rig::{Action, Rig, Stop};
use super::scenarios::{DURABILITIES, Scenario};
use crate::config::Durability;
use crate::io::sim::{Fault, Op, seeds};

/// Stops the scenario at each step from `first` on, and after the last, and shows `judge` the node.
fn at_every_step(
    (scenario, seed, durability): (Scenario, u64, Durability),
    ignored_sync: Option<usize>,
    judge: impl Fn(&Rig) -> Verdict,
) -> Verdict {
    let steps = scenario.steps(seed, durability);
    let changes = steps.iter().filter(|(number, step)| !step.op.only_looks() && Some(*number) > ignored_sync);
    for halt in changes.map(Some).chain([None]) {
        let (mut rig, actions) = scenario.prepare(seed, durability);
        ignored_sync.inspect(|&number| rig.plan(number, Fault::IgnoreSync));
        halt.inspect(|(number, _)| rig.plan(*number, Fault::Halt));
        let outcome = rig.play(&actions);
        assert!(matches!((&outcome, halt), (Err(Stop::Halted), Some(_)) | (Ok(()), None)), "{outcome:?}");
        judge(&rig).map_err(|complaint| {
            format!("{scenario:?}, {durability:?}, RINGLANE_SIM_SEED={seed}, at {halt:?}: {complaint}")
        })?;
    }
    Ok(())
}

fn in_every_scenario(seed_count: u64, judge: impl Fn(&Rig) -> Verdict) {
    let mut complaints = Vec::new();
    for (scenario, durability) in Scenario::ALL.into_iter().flat_map(|it| DURABILITIES.map(|how| (it, how))) {
        let run = |seed| at_every_step((scenario, seed, durability), None, &judge);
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
    for (seed, durability) in seeds(1).flat_map(|seed| DURABILITIES.map(|how| (seed, how))) {
        at_every_step((Scenario::HugeAppends, seed, durability), None, |rig| after_a_cut(rig).reopen())
            .unwrap();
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
    let (mut whole, actions) = Scenario::Merging.prepare(0, Durability::Fsync);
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
        at_every_step((Scenario::Merging, seed, Durability::Fsync), None, judge).unwrap();
    }
}

/// Derived files are left out: without their syncs they are only rebuilt more often.
#[test]
fn the_power_cuts_notice_when_one_sync_is_taken_out() {
    use Durability::{Fsync, Write};
    // Each names one sync: the nth of that kind on such a file.
    let syncs = [
        ("of an append", Scenario::Appends, Fsync, Op::DurableWrite, ".log", 2),
        ("of a sealed segment", Scenario::Rolls, Fsync, Op::Sync, ".log", 0),
        ("of a new segment's name", Scenario::Rolls, Fsync, Op::SyncDir, "", 1),
        ("before a checkpoint", Scenario::Flushes, Write, Op::Sync, ".log", 0),
        ("at a close", Scenario::Closing, Write, Op::Sync, ".log", 0),
        ("of a new start", Scenario::Deletion, Fsync, Op::DurableWrite, "checkpoint", 0),
        ("of a lowered checkpoint", Scenario::Truncation, Fsync, Op::DurableWrite, "checkpoint", 0),
        ("between truncated segments", Scenario::Truncation, Fsync, Op::SyncDir, "", 2),
        ("of a truncated file", Scenario::TruncationInTheActiveSegment, Fsync, Op::Sync, ".log", 0),
        ("of a compacted file", Scenario::Merging, Fsync, Op::Sync, ".cleaned", 0),
        ("of a swap's commit", Scenario::Merging, Fsync, Op::SyncDir, "", 0),
        ("before a swap's last rename", Scenario::Merging, Fsync, Op::SyncDir, "", 1),
    ];
    for (name, scenario, durability, op, suffix, nth) in syncs {
        let is_noticed = (0..20).any(|seed| {
            let steps = scenario.steps(seed, durability).into_iter();
            let mut alike =
                steps.filter(|(_, it)| it.op == op && it.path.to_str().unwrap().ends_with(suffix));
            let (number, _) = alike.nth(nth).unwrap_or_else(|| panic!("there is no sync {name}"));
            at_every_step((scenario, seed, durability), Some(number), survives_a_cut).is_err()
        });
        assert!(is_noticed, "nothing missed the sync {name}");
    }
}
