//! What a leader knows of its followers during one leader epoch.
//!
//! Only the controller changes the ISR. A request for a change may take effect at any time until the
//! partition's epoch moves on, so until then the high watermark waits for the old set and the new.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::metadata::PartitionState;
use crate::types::{LeaderEpoch, NodeId, Offset};

/// A follower's word that it holds the leader's log up to `end`.
#[derive(Clone, Copy, Debug)]
pub struct FollowerReport {
    pub start: Offset,
    pub end: Offset,
    pub broker_epoch: u64,
    /// The partition's epoch as the follower knew it. An older report may be of data since lost.
    pub partition_epoch: u32,
}

struct Follower {
    report: Option<FollowerReport>,
    caught_up_at: Instant,
    /// When it last reported, and where the leader's log ended then.
    last_seen: (Instant, Offset),
    /// The last roll call that it has reported since.
    roll_call: u64,
}

pub struct Leadership {
    node: NodeId,
    state: PartitionState,
    min_isr: usize,
    epoch_start: Offset,
    followers: BTreeMap<NodeId, Follower>,
    /// Asked into the ISR at this partition epoch.
    joining: Vec<NodeId>,
    roll_calls: u64,
}

impl Leadership {
    pub fn new(node: NodeId, state: &PartitionState, min_isr: usize, log_end: Offset, now: Instant) -> Self {
        let (followers, joining) = Default::default();
        let mut leadership = Self {
            node,
            state: state.clone(),
            min_isr,
            epoch_start: log_end,
            followers,
            joining,
            roll_calls: 0,
        };
        leadership.update(state, min_isr, now);
        leadership
    }

    /// Takes a newer state of the same leader epoch.
    pub fn update(&mut self, state: &PartitionState, min_isr: usize, now: Instant) {
        if state.epoch != self.state.epoch {
            self.joining.clear();
        }
        self.followers.retain(|node, _| state.replicas.contains(node));
        for &node in state.replicas.iter().filter(|&&node| node != self.node) {
            self.followers.entry(node).or_insert(Follower {
                report: None,
                caught_up_at: now,
                last_seen: (now, Offset(i64::MAX)),
                roll_call: 0,
            });
        }
        (self.state, self.min_isr) = (state.clone(), min_isr);
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.state.leader_epoch
    }

    pub fn partition_epoch(&self) -> u32 {
        self.state.epoch
    }

    /// Until the high watermark is here, an earlier leader may have shown a higher one (KIP-207).
    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    pub fn has_enough_replicas(&self) -> bool {
        self.state.isr.len() >= self.min_isr
    }

    /// Whether another replica could be elected, short of an unclean election.
    pub fn has_rivals(&self) -> bool {
        self.state.isr.len() + self.joining.len() + self.state.eligible.len() > 1
    }

    /// Returns whether `node` is a follower at all.
    pub fn on_report(&mut self, node: NodeId, report: FollowerReport, log_end: Offset, now: Instant) -> bool {
        let Some(follower) = self.followers.get_mut(&node) else { return false };
        if report.end >= log_end {
            follower.caught_up_at = now;
        } else if report.end >= follower.last_seen.1 {
            // Under steady writes nobody is ever at the very end.
            follower.caught_up_at = follower.caught_up_at.max(follower.last_seen.0);
        }
        (follower.report, follower.last_seen) = (Some(report), (now, log_end));
        follower.roll_call = self.roll_calls;
        true
    }

    /// Starts a check that the in-sync followers still follow this leader: any later report is an answer.
    /// Returns the number to give to [`Self::have_all_answered`].
    pub fn call_roll(&mut self) -> u64 {
        self.roll_calls += 1;
        self.roll_calls
    }

    pub fn have_all_answered(&self, roll_call: u64) -> bool {
        self.in_sync().all(|follower| follower.is_some_and(|follower| follower.roll_call >= roll_call))
    }

    /// Followers that were at `old_end` begin to lag only now.
    pub fn on_append(&mut self, old_end: Offset, now: Instant) {
        for follower in self.followers.values_mut() {
            if follower.report.is_some_and(|report| report.end >= old_end) {
                follower.caught_up_at = now;
            }
        }
    }

    /// How far the high watermark may rise. It stands still below the minimum, so that replicas that
    /// left since then still hold all that is committed (KIP-966).
    pub fn committable(&self, log_end: Offset) -> Option<Offset> {
        let lowest = self.in_sync_reports().try_fold(log_end, |lowest, report| Some(lowest.min(report?.end)));
        lowest.filter(|_| self.has_enough_replicas())
    }

    /// Whether no in-sync follower would bring back a record before `start` if it led.
    pub fn have_all_deleted(&self, start: Offset) -> bool {
        self.in_sync_reports().all(|report| report.is_some_and(|report| report.start >= start))
    }

    fn in_sync_reports(&self) -> impl Iterator<Item = Option<FollowerReport>> {
        self.in_sync().map(|follower| follower?.report)
    }

    fn in_sync(&self) -> impl Iterator<Item = Option<&Follower>> {
        let others = self.state.isr.iter().chain(&self.joining).filter(|&&node| node != self.node);
        others.map(|node| self.followers.get(node))
    }

    /// The ISR to ask the controller for, with broker epochs. `live_epoch` gives that of an active broker.
    pub fn wanted_isr(
        &mut self,
        (log_start, high_watermark, log_end): (Offset, Offset, Offset),
        max_lag: Duration,
        now: Instant,
        live_epoch: impl Fn(NodeId) -> Option<u64>,
    ) -> Option<Vec<(NodeId, u64)>> {
        let is_in_sync = |node: &NodeId| {
            let Some(follower) = self.followers.get(node) else { return *node == self.node };
            let keeps_up = follower.report.is_some_and(|report| report.end >= log_end)
                || now - follower.caught_up_at <= max_lag;
            let may_join = follower.report.is_some_and(|report| {
                report.end >= high_watermark.max(self.epoch_start)
                    && report.start >= log_start
                    && report.partition_epoch == self.state.epoch
                    && live_epoch(*node) == Some(report.broker_epoch)
            });
            keeps_up && (self.state.isr.contains(node) || may_join)
        };
        let wanted = || self.state.replicas.iter().copied().filter(is_in_sync);
        let is_unchanged =
            wanted().count() == self.state.isr.len() && wanted().all(|node| self.state.isr.contains(&node));
        // Asking for the same set moves the epoch on, which is the only way to take back a request.
        if is_unchanged && self.joining.is_empty() {
            return None;
        }
        let wanted: Vec<_> = wanted().collect();
        for node in &wanted {
            if !self.state.isr.contains(node) && !self.joining.contains(node) {
                self.joining.push(*node);
            }
        }
        Some(wanted.into_iter().map(|node| (node, live_epoch(node).unwrap_or_default())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            outpaced: Vec::new(),
            lost_before: None,
            moving: None,
            created_at: 0,
        }
    }

    /// Node 1, whose epoch began at offset 10, and whose log ends at 20.
    fn leader(isr: &[i32], now: Instant) -> Leadership {
        Leadership::new(NodeId(1), &state(isr, 0), 2, Offset(10), now)
    }

    fn report(leader: &mut Leadership, node: i32, end: i64, now: Instant) {
        let report = FollowerReport {
            start: Offset(0),
            end: Offset(end),
            broker_epoch: BROKER_EPOCH,
            partition_epoch: 0,
        };
        assert!(leader.on_report(NodeId(node), report, Offset(20), now));
    }

    fn wanted(leader: &mut Leadership, high_watermark: i64, now: Instant) -> Option<Vec<i32>> {
        let isr = leader
            .wanted_isr((Offset(0), Offset(high_watermark), Offset(20)), LAG, now, |_| Some(BROKER_EPOCH));
        isr.map(|isr| isr.into_iter().map(|(node, _)| node.0).collect())
    }

    #[test]
    fn the_high_watermark_waits_for_the_slowest_in_sync_replica() {
        let now = Instant::now();
        let mut leader = leader(&[1, 2, 3], now);
        report(&mut leader, 2, 20, now);
        assert_eq!(leader.committable(Offset(20)), None);
        report(&mut leader, 3, 15, now);
        assert_eq!(leader.committable(Offset(20)), Some(Offset(15)));
    }

    #[test]
    fn the_high_watermark_stands_still_below_the_minimum() {
        assert_eq!(leader(&[1], Instant::now()).committable(Offset(20)), None);
    }

    #[test]
    fn a_follower_joins_only_past_the_high_watermark_and_the_start_of_the_epoch() {
        let now = Instant::now();
        let mut leader = leader(&[1, 2], now);
        report(&mut leader, 3, 9, now);
        assert_eq!(wanted(&mut leader, 5, now), None);
        report(&mut leader, 3, 12, now);
        assert_eq!(wanted(&mut leader, 15, now), None);
        assert_eq!(
            leader.wanted_isr((Offset(0), Offset(12), Offset(20)), LAG, now, |_| Some(BROKER_EPOCH + 1)),
            None
        );
        assert_eq!(wanted(&mut leader, 12, now), Some(vec![1, 2, 3]));
    }

    #[test]
    fn a_replica_that_was_asked_for_counts_until_the_partitions_epoch_moves() {
        let now = Instant::now();
        let mut leader = leader(&[1, 2], now);
        report(&mut leader, 2, 20, now);
        report(&mut leader, 3, 12, now);
        wanted(&mut leader, 12, now).unwrap();
        assert_eq!(wanted(&mut leader, 12, now + 2 * LAG), Some(vec![1, 2]));
        assert_eq!(leader.committable(Offset(20)), Some(Offset(12)));
        leader.update(&state(&[1, 2], 1), 2, now);
        assert_eq!(leader.committable(Offset(20)), Some(Offset(20)));
    }

    #[test]
    fn a_follower_that_still_shows_deleted_records_is_waited_for_or_kept_out() {
        let now = Instant::now();
        let mut leader = leader(&[1, 2], now);
        report(&mut leader, 2, 20, now);
        report(&mut leader, 3, 20, now);
        assert!(!leader.have_all_deleted(Offset(5)));
        let deleted = FollowerReport {
            start: Offset(5),
            end: Offset(20),
            broker_epoch: BROKER_EPOCH,
            partition_epoch: 0,
        };
        leader.on_report(NodeId(2), deleted, Offset(20), now);
        assert!(leader.have_all_deleted(Offset(5)));
        let offsets = (Offset(5), Offset(20), Offset(20));
        assert_eq!(leader.wanted_isr(offsets, LAG, now, |_| Some(BROKER_EPOCH)), None);
        leader.on_report(NodeId(3), deleted, Offset(20), now);
        assert!(leader.wanted_isr(offsets, LAG, now, |_| Some(BROKER_EPOCH)).is_some());
    }

    #[test]
    fn a_follower_that_lags_is_asked_out_but_an_idle_one_stays() {
        let now = Instant::now();
        let mut leader = leader(&[1, 2, 3], now);
        report(&mut leader, 2, 20, now);
        report(&mut leader, 3, 19, now);
        assert_eq!(wanted(&mut leader, 19, now + LAG), None);
        assert_eq!(wanted(&mut leader, 19, now + 2 * LAG), Some(vec![1, 2]));
        assert_eq!(leader.committable(Offset(20)), Some(Offset(19)));
    }
}
