//! Tests of ISR expansion and shrinking, the high watermark, leadership confirmation and tombstone retention.

use std::time::{Duration, Instant};

use super::*;
use crate::cluster::metadata::{PartitionState, Reassignment};
use crate::protocol::types::{LeaderEpoch, NodeId, Offset};

const LAG: Duration = Duration::from_secs(10);
const BROKER_EPOCH: u64 = 7;

fn state(isr: &[i32], epoch: u32) -> PartitionState {
    PartitionState {
        replicas: [1, 2, 3].map(NodeId).to_vec(),
        leader: Some(NodeId(1)),
        leader_epoch: LeaderEpoch(4),
        epoch,
        isr: isr.iter().copied().map(NodeId).collect(),
        eligible: Vec::new(),
        last_known: Vec::new(),
        last_known_behind: Vec::new(),
        unclean_election_epoch: None,
        reassignment: None,
        created_at: 0,
    }
}

/// Node 1, whose epoch began at offset 10, and whose log ends at 20.
fn leader(isr: &[i32], now: Instant) -> IsrTracker {
    IsrTracker::new(NodeId(1), &state(isr, 0), 2, Offset(10), now)
}

fn report(leader: &mut IsrTracker, node: i32, end: i64, now: Instant) {
    let report =
        FollowerReport { start: Offset(0), end: Offset(end), broker_epoch: BROKER_EPOCH, partition_epoch: 0 };
    assert!(leader.on_report(NodeId(node), report, Offset(20), now));
}

fn wanted(leader: &mut IsrTracker, high_watermark: i64, now: Instant) -> Option<Vec<i32>> {
    let isr =
        leader.maybe_expand_or_shrink_isr((Offset(0), Offset(high_watermark), Offset(20)), LAG, now, |_| {
            Some(BROKER_EPOCH)
        });
    isr.map(|isr| isr.into_iter().map(|(node, _)| node.0).collect())
}

#[test]
fn the_high_watermark_waits_for_the_slowest_in_sync_replica() {
    let now = Instant::now();
    let mut leader = leader(&[1, 2, 3], now);
    report(&mut leader, 2, 20, now);
    assert_eq!(leader.max_high_watermark(Offset(20)), None);
    report(&mut leader, 3, 15, now);
    assert_eq!(leader.max_high_watermark(Offset(20)), Some(Offset(15)));
}

#[test]
fn the_high_watermark_does_not_advance_below_the_minimum_isr() {
    assert_eq!(leader(&[1], Instant::now()).max_high_watermark(Offset(20)), None);
}

#[test]
fn the_isr_expands_only_to_a_follower_past_the_high_watermark_and_the_epoch_start() {
    let now = Instant::now();
    let mut leader = leader(&[1, 2], now);
    report(&mut leader, 3, 9, now);
    assert_eq!(wanted(&mut leader, 5, now), None);
    report(&mut leader, 3, 12, now);
    assert_eq!(wanted(&mut leader, 15, now), None);
    assert_eq!(
        leader.maybe_expand_or_shrink_isr((Offset(0), Offset(12), Offset(20)), LAG, now, |_| Some(
            BROKER_EPOCH + 1
        )),
        None
    );
    assert_eq!(wanted(&mut leader, 12, now), Some(vec![1, 2, 3]));
}

#[test]
fn a_pending_isr_expansion_counts_until_the_partition_epoch_rises() {
    let now = Instant::now();
    let mut leader = leader(&[1, 2], now);
    report(&mut leader, 2, 20, now);
    report(&mut leader, 3, 12, now);
    wanted(&mut leader, 12, now).unwrap();
    assert_eq!(wanted(&mut leader, 12, now + 2 * LAG), Some(vec![1, 2]));
    assert_eq!(leader.max_high_watermark(Offset(20)), Some(Offset(12)));
    leader.update(&state(&[1, 2], 1), 2, now);
    assert_eq!(leader.max_high_watermark(Offset(20)), Some(Offset(20)));
}

#[test]
fn a_follower_that_still_shows_deleted_records_is_waited_for_or_kept_out() {
    let now = Instant::now();
    let mut leader = leader(&[1, 2], now);
    report(&mut leader, 2, 20, now);
    report(&mut leader, 3, 20, now);
    assert!(!leader.have_all_deleted(Offset(5)));
    let deleted =
        FollowerReport { start: Offset(5), end: Offset(20), broker_epoch: BROKER_EPOCH, partition_epoch: 0 };
    leader.on_report(NodeId(2), deleted, Offset(20), now);
    assert!(leader.have_all_deleted(Offset(5)));
    let offsets = (Offset(5), Offset(20), Offset(20));
    assert_eq!(leader.maybe_expand_or_shrink_isr(offsets, LAG, now, |_| Some(BROKER_EPOCH)), None);
    leader.on_report(NodeId(3), deleted, Offset(20), now);
    assert!(leader.maybe_expand_or_shrink_isr(offsets, LAG, now, |_| Some(BROKER_EPOCH)).is_some());
}

#[test]
fn the_isr_shrinks_for_a_lagging_follower_but_not_for_an_idle_one() {
    let now = Instant::now();
    let mut leader = leader(&[1, 2, 3], now);
    report(&mut leader, 2, 20, now);
    report(&mut leader, 3, 19, now);
    assert_eq!(wanted(&mut leader, 19, now + LAG), None);
    assert_eq!(wanted(&mut leader, 19, now + 2 * LAG), Some(vec![1, 2]));
    assert_eq!(leader.max_high_watermark(Offset(20)), Some(Offset(19)));
}

#[test]
fn the_high_watermark_waits_for_a_follower_that_is_close_behind_until_it_can_join() {
    let (now, live) = (Instant::now(), |_| Some(BROKER_EPOCH));
    let mut leader = IsrTracker::new(NodeId(1), &state(&[1], 0), 1, Offset(10), now);
    let report = |end| FollowerReport {
        start: Offset(0),
        end: Offset(end),
        broker_epoch: BROKER_EPOCH,
        partition_epoch: 0,
    };
    leader.on_report(NodeId(2), report(12), Offset(20), now);
    leader.update_joining_followers(LAG, now, live);
    assert_eq!(leader.max_high_watermark(Offset(25)), Some(Offset(25)));

    // The follower is never at the log end, but it has everything that existed at its previous fetch.
    leader.on_report(NodeId(2), report(20), Offset(25), now);
    leader.update_joining_followers(LAG, now, live);
    assert_eq!(leader.max_high_watermark(Offset(30)), Some(Offset(20)));
    assert!(leader.update_joining_followers(LAG, now, |_| None), "a fenced follower is not waited for");
    leader.update_joining_followers(LAG, now, live);
    assert!(leader.update_joining_followers(LAG, now + Duration::from_secs(3), live), "nor is a silent one");
    assert_eq!(leader.max_high_watermark(Offset(30)), Some(Offset(30)));
}

#[test]
fn leadership_is_confirmed_while_every_electable_replica_fetches() {
    let now = Instant::now();
    let state = PartitionState { eligible: vec![NodeId(3)], ..state(&[1, 2], 0) };
    let mut leader = IsrTracker::new(NodeId(1), &state, 3, Offset(10), now);
    let confirmation_round = leader.start_confirmation_round();
    report(&mut leader, 2, 20, now);
    assert!(!leader.is_confirmed_by_followers(now) && !leader.is_round_confirmed(confirmation_round));
    report(&mut leader, 3, 5, now);
    assert!(leader.is_round_confirmed(confirmation_round));
    assert!(leader.is_confirmed_by_followers(now) && !leader.is_report_due(NodeId(2), now));
    let later = now + Duration::from_secs(1);
    report(&mut leader, 3, 5, later);
    assert!(!leader.is_confirmed_by_followers(later) && leader.is_report_due(NodeId(2), later));
}

#[test]
fn a_follower_behind_the_purge_point_counts_only_while_it_copies_from_nothing() {
    let now = Instant::now();
    let mut leader = leader(&[1, 2], now);
    let has_missed =
        |leader: &IsrTracker, end, purged| leader.has_missed_purge(NodeId(3), Offset(end), Offset(purged));
    assert_eq!([0, 7, 8].map(|end| has_missed(&leader, end, 8)), [false, true, false]);

    leader.record_empty_log(NodeId(3), Offset(0), Offset(8));
    report(&mut leader, 2, 20, now);
    report(&mut leader, 3, 5, now);
    assert_eq!(leader.tombstone_purge_limit(LAG, now, |_| Some(BROKER_EPOCH)), Some(Offset(5)));
    assert_eq!([8, 9].map(|purged| has_missed(&leader, 5, purged)), [false, true]);

    report(&mut leader, 2, 20, now + LAG);
    assert_eq!(leader.tombstone_purge_limit(LAG, now + LAG, |_| Some(BROKER_EPOCH)), Some(Offset(20)));
    assert!(has_missed(&leader, 5, 8));
}

#[test]
fn a_throttled_adding_replica_keeps_its_copy_through_long_waits_while_its_node_lives() {
    let (now, [one, two, three]) = (Instant::now(), [1, 2, 3].map(NodeId));
    let reassignment = Some(Reassignment { target: vec![one, three], original: vec![one, two] });
    let mut leader =
        IsrTracker::new(one, &PartitionState { reassignment, ..state(&[1, 2], 0) }, 2, Offset(10), now);
    leader.record_empty_log(three, Offset(0), Offset(8));
    report(&mut leader, 3, 5, now);
    assert_eq!(leader.tombstone_purge_limit(LAG, now + 9 * LAG, |_| Some(BROKER_EPOCH)), Some(Offset(5)));
    assert!(!leader.has_missed_purge(three, Offset(5), Offset(8)));
    assert_eq!(leader.tombstone_purge_limit(LAG, now + 9 * LAG, |_| None), None);
    assert_eq!(leader.tombstone_purge_limit(LAG, now + 9999 * LAG, |_| Some(BROKER_EPOCH)), None);
    assert!(leader.has_missed_purge(three, Offset(5), Offset(8)));
}

#[test]
fn an_empty_follower_may_still_store_a_response_from_before_the_purge() {
    let mut leader = leader(&[1, 2], Instant::now());
    let mut has_missed_after = |positions: &[(i64, i64)]| {
        positions
            .iter()
            .for_each(|&(end, purged)| leader.record_empty_log(NodeId(3), Offset(end), Offset(purged)));
        leader.has_missed_purge(NodeId(3), Offset(5), Offset(8))
    };
    assert!(has_missed_after(&[(0, 0), (0, 8), (5, 8)]));
    assert!(!has_missed_after(&[(0, 8), (0, 8), (5, 8)]), "it has truncated those records, and starts again");
}

#[test]
fn a_deletion_waits_for_an_eligible_replica_outside_the_isr() {
    let now = Instant::now();
    let mut leader = leader(&[1], now);
    assert!(leader.have_all_deleted(Offset(5)));
    leader.update(&PartitionState { eligible: vec![NodeId(2)], ..state(&[1], 1) }, 2, now);
    assert!(!leader.have_all_deleted(Offset(5)));
    let deleted =
        FollowerReport { start: Offset(5), end: Offset(12), broker_epoch: BROKER_EPOCH, partition_epoch: 1 };
    leader.on_report(NodeId(2), deleted, Offset(20), now);
    assert!(leader.have_all_deleted(Offset(5)));
}
