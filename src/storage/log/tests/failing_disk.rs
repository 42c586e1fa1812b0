//! The disk returns an error, or fills up, at every step.

use std::path::Path;

use super::Verdict;
use super::rig::{Action, Rig, Stop, Way};
use super::scenarios::{Scenario, batches};
use crate::protocol::types::ErrorCode;
use crate::runtime::io::sim::{Fault, Op, Step, seeds};

fn at_every_step(fault: Fault, judge: impl Fn(Rig, &Step, &[Action]) -> Verdict) {
    let mut complaints = Vec::new();
    for (scenario, way) in Scenario::ALL.into_iter().flat_map(|it| Way::ALL.map(|how| (it, how))) {
        for seed in seeds(1) {
            let steps = scenario.steps(seed, way);
            let mut steps = steps.iter().filter(|(_, step)| fault == Fault::Eio || !step.op.only_looks());
            let verdict = steps.try_for_each(|(number, step)| {
                let (rig, actions) = scenario.prepare(seed, way);
                rig.plan(*number, fault);
                judge(rig, step, &actions).map_err(|complaint| {
                    format!("{scenario:?}, {way:?}, RINGLANE_SIM_SEED={seed}, at {step:?}: {complaint}")
                })
            });
            complaints.extend(verdict.err());
        }
    }
    assert!(complaints.is_empty(), "{complaints:#?}");
}

/// Whether a write-ahead file was given up at its label, before any batch went there.
fn was_never_used(rig: &Rig, file: &Path) -> bool {
    let disk = rig.node.disk();
    let ops: Vec<_> = disk.steps().iter().filter(|step| step.path == file).map(|step| step.op).collect();
    [Op::Allocate, Op::Sync].iter().any(|&before| ops.ends_with(&[before, Op::DurableWrite, Op::Remove]))
}

#[test]
fn an_io_error_takes_the_log_offline_and_loses_nothing_acknowledged() {
    at_every_step(Fault::Eio, |mut rig, Step { op, path, .. }, actions| {
        // A log needs no write-ahead file to be made, nor one to be removed.
        let is_of_wal = path.parent().is_none() || path.extension().is_some_and(|it| it == "wal");
        let error = match rig.play(actions) {
            Err(Stop::Failed(error)) => error,
            Ok(())
                if is_of_wal
                    && (!matches!(op, Op::Write | Op::DurableWrite) || was_never_used(&rig, path)) =>
            {
                rig.cut_power();
                return rig.recover_and_carry_on();
            }
            _ => return Err("it went unnoticed".into()),
        };
        ensure!(error.code() == ErrorCode::KafkaStorageError, "{error}");
        ensure!(!rig.is_online(), "still online after: {error}");
        if *op == Op::Sync {
            rig.doubt_unsynced();
        }
        rig.fork().recover_and_carry_on()?;
        rig.cut_power();
        rig.recover_and_carry_on()
    });
}

#[test]
fn a_full_disk_refuses_cleanly_and_writes_resume_when_there_is_room() {
    at_every_step(Fault::Full, |mut rig, _, actions| {
        for action in actions {
            if let Err(stop) = rig.act(action) {
                ensure!(matches!(&stop, Stop::Failed(error) if error.is_out_of_room()), "{stop:?}");
                let needs_room = matches!(action, Action::Append(_) | Action::Flush | Action::Compact { .. });
                ensure!(needs_room && rig.is_online(), "{action:?} ended in {stop:?}");
            }
        }
        rig.audit()?;
        let mut restarted = rig.fork();
        restarted.cut_power();
        restarted.reopen().map_err(|complaint| format!("while still full: {complaint}"))?;
        rig.node.disk().set_capacity(None);
        rig.write_more()?;
        rig.play(&[Action::Flush]).map_err(|stop| format!("{stop:?}"))?;
        rig.cut_power();
        rig.reopen()
    });
}

#[test]
fn deleting_records_on_a_full_disk_makes_room_for_writes() {
    for seed in seeds(8) {
        let mut rig = Rig::by(seed, Way::ALL[seed as usize % 4]);
        rig.node.disk().set_capacity(Some(64 << 10));
        assert!(matches!(rig.act(&batches(200)), Err(Stop::Failed(error)) if error.is_out_of_room()));
        rig.must(&[Action::DeleteRecords(rig.model.least_end - 2), batches(4)]);
        rig.cut_power();
        rig.reopen().unwrap();
    }
}
