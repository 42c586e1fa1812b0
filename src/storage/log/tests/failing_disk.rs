//! The disk returns an error, or fills up, at every step.

use std::path::Path;

use super::CheckResult;
use super::rig::{Action, Rig, Stop, WriteMode};
use super::scenarios::{Scenario, batches};
use crate::protocol::types::ErrorCode;
use crate::runtime::io::sim::{DiskOp, DiskStep, Fault, seeds};

fn at_every_step(fault: Fault, check: impl Fn(Rig, &DiskStep, &[Action]) -> CheckResult) {
    let mut failures = Vec::new();
    for (scenario, mode) in Scenario::ALL.into_iter().flat_map(|it| WriteMode::ALL.map(|mode| (it, mode))) {
        for seed in seeds(1) {
            let steps = scenario.steps(seed, mode);
            let mut steps = steps.iter().filter(|(_, step)| fault == Fault::Eio || !step.op.is_read_only());
            let result = steps.try_for_each(|(number, step)| {
                let (rig, actions) = scenario.prepare(seed, mode);
                rig.plan(*number, fault);
                check(rig, step, &actions).map_err(|failure| {
                    format!("{scenario:?}, {mode:?}, RINGLANE_SIM_SEED={seed}, at {step:?}: {failure}")
                })
            });
            failures.extend(result.err());
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

/// Whether a write-ahead file was abandoned at its header, before any batch went there.
fn was_never_used(rig: &Rig, file: &Path) -> bool {
    let disk = rig.node.disk();
    let ops: Vec<_> = disk.steps().iter().filter(|step| step.path == file).map(|step| step.op).collect();
    [DiskOp::Allocate, DiskOp::Sync]
        .iter()
        .any(|&before| ops.ends_with(&[before, DiskOp::DurableWrite, DiskOp::Remove]))
}

#[test]
fn an_io_error_takes_the_log_offline_and_loses_nothing_acknowledged() {
    at_every_step(Fault::Eio, |mut rig, DiskStep { op, path, .. }, actions| {
        // The log can carry on if a write-ahead file cannot be created or removed.
        let is_of_wal = path.parent().is_none() || path.extension().is_some_and(|it| it == "wal");
        let error = match rig.play(actions) {
            Err(Stop::Failed(error)) => error,
            Ok(())
                if is_of_wal
                    && (!matches!(op, DiskOp::Write | DiskOp::DurableWrite)
                        || was_never_used(&rig, path)) =>
            {
                rig.cut_power();
                return rig.recover_and_carry_on();
            }
            _ => return Err("it went unnoticed".into()),
        };
        ensure!(error.code() == ErrorCode::KafkaStorageError, "{error}");
        ensure!(!rig.is_online(), "still online after: {error}");
        if *op == DiskOp::Sync {
            rig.allow_loss_of_unsynced();
        }
        rig.fork().recover_and_carry_on()?;
        rig.cut_power();
        rig.recover_and_carry_on()
    });
}

#[test]
fn a_full_disk_refuses_cleanly_and_writes_resume_once_space_is_free() {
    at_every_step(Fault::Full, |mut rig, _, actions| {
        for action in actions {
            if let Err(stop) = rig.act(action) {
                ensure!(matches!(&stop, Stop::Failed(error) if error.is_out_of_space()), "{stop:?}");
                let needs_space = matches!(
                    action,
                    Action::Append(_) | Action::CheckpointRecoveryPoint | Action::Compact { .. }
                );
                ensure!(needs_space && rig.is_online(), "{action:?} ended in {stop:?}");
            }
        }
        rig.audit()?;
        let mut restarted = rig.fork();
        restarted.cut_power();
        restarted.reopen().map_err(|failure| format!("while still full: {failure}"))?;
        rig.node.disk().set_capacity(None);
        rig.write_more()?;
        rig.play(&[Action::CheckpointRecoveryPoint]).map_err(|stop| format!("{stop:?}"))?;
        rig.cut_power();
        rig.reopen()
    });
}

#[test]
fn deleting_records_on_a_full_disk_frees_space_for_writes() {
    for seed in seeds(8) {
        let mut rig = Rig::with_mode(seed, WriteMode::ALL[seed as usize % 4]);
        rig.node.disk().set_capacity(Some(64 << 10));
        assert!(matches!(rig.act(&batches(200)), Err(Stop::Failed(error)) if error.is_out_of_space()));
        rig.must(&[Action::DeleteRecords(rig.model.min_end - 2), batches(4)]);
        rig.cut_power();
        rig.reopen().unwrap();
    }
}
