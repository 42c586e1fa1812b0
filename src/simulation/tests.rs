//! Runs many seeds on all cores, and proves that the checks catch each planted bug.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::thread;

use super::history::{
    DATA_LOST, DELIVERY_MISSING, JOB_REPEATED, JOB_SHARED, MAJORITY_STALLED, RECORD_SKIPPED,
    REPLICA_NOT_REJOINED, RESTORE_FAILED, SCHEMA_CHANGED, STALE_LEADER, TRANSACTION_TORN, WRONG_LAST_VALUE,
};
use super::run::simulate;
use super::scenarios::commit_crashes::{Victim, crash_at_every_step};
use crate::protocol::types::PlantedBug;
use crate::runtime::io::host::usable_cpu_count;
use crate::runtime::io::sim::seeds;

const COUNT_VARIABLE: &str = "RINGLANE_SIM_SEEDS";
const USUAL_SEEDS: u64 = 200;
/// The search stops at the first seed that catches the bug.
const SEEDS_TO_CATCH_A_BUG: u64 = 600;
const MAX_FAILURES: usize = 20;

/// Returns each failing seed with its message. No further seed is started once `is_enough` returns true.
fn failures(
    seeds: Range<u64>,
    planted_bug: Option<PlantedBug>,
    is_enough: impl Fn(&[(u64, String)]) -> bool + Sync,
) -> Vec<(u64, String)> {
    let is_replay = seeds.end - seeds.start == 1;
    let (seeds, failures) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next_seed = || seeds.lock().unwrap().next().filter(|_| !is_enough(&failures.lock().unwrap()));
    let work = || {
        let log = || tracing_subscriber::fmt().without_time().with_target(false).with_test_writer().finish();
        let _logging = is_replay.then(|| tracing::subscriber::set_default(log()));
        while let Some(seed) = next_seed() {
            if let Err(panic) = catch_unwind(|| simulate(seed, planted_bug)) {
                let formatted = panic.downcast_ref::<String>().map(String::as_str);
                let message = formatted.or(panic.downcast_ref().copied()).unwrap_or_default();
                failures.lock().unwrap().push((seed, message.to_owned()));
            }
        }
    };
    thread::scope(|scope| (0..usable_cpu_count()).for_each(|_| drop(scope.spawn(work))));
    failures.into_inner().unwrap()
}

#[test]
fn a_cluster_keeps_what_it_committed_and_recovers() {
    let mut seeds = seeds(USUAL_SEEDS);
    if let Ok(text) = std::env::var(COUNT_VARIABLE) {
        let count: u64 =
            text.parse().unwrap_or_else(|_| panic!("{COUNT_VARIABLE} is {text:?}, not a number"));
        seeds.end = seeds.start + count;
    }
    let failed = failures(seeds, None, |failed| failed.len() >= MAX_FAILURES);
    let lines: Vec<_> = failed.iter().map(|(seed, message)| format!("seed {seed}: {message}")).collect();
    assert!(lines.is_empty(), "{}", lines.join("\n"));
}

#[test]
fn a_seed_gives_the_same_run_twice() {
    for seed in seeds(6) {
        assert!(simulate(seed, None) == simulate(seed, None), "seed {seed} gave two different runs");
    }
    assert!(simulate(0, None) != simulate(1, None));
}

/// `check` is the message prefix of the check that should catch the bug.
fn assert_caught(bug: PlantedBug, check: &str) {
    let is_caught = |failed: &[(u64, String)]| failed.iter().any(|(_, message)| message.contains(check));
    let failed = failures(seeds(SEEDS_TO_CATCH_A_BUG), Some(bug), is_caught);
    assert!(is_caught(&failed), "with {bug:?}, no seed saw that {check}; other failures: {failed:?}");
}

#[test]
fn truncating_to_the_high_watermark_is_caught() {
    assert_caught(PlantedBug::TruncateToHighWatermark, DATA_LOST);
}

#[test]
fn counting_unsynced_data_is_caught() {
    assert_caught(PlantedBug::CountUnsyncedData, DATA_LOST);
}

#[test]
fn skipping_the_epoch_check_is_caught() {
    assert_caught(PlantedBug::SkipEpochCheck, DATA_LOST);
}

#[test]
fn a_coordinator_that_trusts_uncommitted_state_is_caught() {
    assert_caught(PlantedBug::TrustUncommittedState, DATA_LOST);
}

#[test]
fn taking_any_first_sequence_is_caught() {
    assert_caught(PlantedBug::AcceptAnyFirstSequence, DELIVERY_MISSING);
}

#[test]
fn refusing_a_batch_that_overtook_a_retry_is_caught() {
    assert_caught(PlantedBug::RefuseOvertakingBatch, DATA_LOST);
}

#[test]
fn leading_without_a_lease_is_caught() {
    assert_caught(PlantedBug::LeadWithoutLease, STALE_LEADER);
}

#[test]
fn a_follower_that_shows_uncommitted_records_is_caught() {
    assert_caught(PlantedBug::ReadPastFollowerHighWatermark, DATA_LOST);
}

#[test]
fn ignoring_a_sick_disk_is_caught() {
    assert_caught(PlantedBug::IgnoreDiskFault, MAJORITY_STALLED);
}

#[test]
fn outrunning_a_joining_follower_is_caught() {
    assert_caught(PlantedBug::OutrunJoiningFollower, REPLICA_NOT_REJOINED);
}

#[test]
fn keeping_a_replica_that_missed_tombstones_is_caught() {
    assert_caught(PlantedBug::KeepStaleReplica, WRONG_LAST_VALUE);
}

#[test]
fn leading_with_a_wiped_copy_is_caught() {
    assert_caught(PlantedBug::LeadWithWipedCopy, DATA_LOST);
}

#[test]
fn electing_a_restarted_replica_without_a_comparison_is_caught() {
    assert_caught(PlantedBug::TrustRestartedReplica, DATA_LOST);
}

#[test]
fn reusing_offsets_that_were_given_up_is_caught() {
    assert_caught(PlantedBug::ReuseLostOffsets, RECORD_SKIPPED);
}

#[test]
fn keeping_the_offsets_of_a_deleted_topic_is_caught() {
    assert_caught(PlantedBug::KeepOffsetsOfDeletedTopics, RECORD_SKIPPED);
}

#[test]
fn forgetting_the_locks_of_an_earlier_leader_is_caught() {
    assert_caught(PlantedBug::ForgetInheritedLocks, JOB_SHARED);
}

#[test]
fn answering_workers_before_the_state_is_stored_is_caught() {
    assert_caught(PlantedBug::AnswerWorkersEarly, JOB_REPEATED);
}

#[test]
fn answering_a_registration_before_it_is_replicated_is_caught() {
    assert_caught(PlantedBug::AnswerRegistrationsEarly, SCHEMA_CHANGED);
}

#[test]
fn committing_while_a_restore_point_is_cut_is_caught() {
    assert_caught(PlantedBug::CommitDuringCut, TRANSACTION_TORN);
}

#[test]
fn sweeping_what_a_later_restore_point_needs_is_caught() {
    assert_caught(PlantedBug::SweepPastFloor, RESTORE_FAILED);
}

#[test]
fn a_power_cut_at_any_step_of_a_commit_or_an_abort_leaves_the_transaction_whole() {
    for victim in [Victim::TransactionCoordinator, Victim::GroupCoordinator, Victim::Leader, Victim::Everyone]
    {
        for is_commit in [true, false] {
            // The decision, the markers (which may share a write) and the completion are each written to three
            // replicas.
            let steps = crash_at_every_step(victim, is_commit);
            assert!(steps > 9, "{victim:?}: {steps}");
        }
    }
}
