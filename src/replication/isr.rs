//! The leader's view of its followers during one leader epoch: when to expand or shrink the ISR, and how far
//! the high watermark may advance.
//!
//! Only the controller changes the ISR (`cluster::controller::alter_isr`). A requested change may take effect
//! at any time until the partition epoch rises, so until then the high watermark waits for both the old and
//! the new ISR.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::cluster::metadata::PartitionState;
use crate::protocol::types::{LeaderEpoch, NodeId, Offset};

/// How long a follower's fetch counts as proof that the follower has not become the leader.
const FETCH_PROOF_DURATION: Duration = Duration::from_secs(1);
/// The high watermark waits for a follower that was caught up this recently, so that it can join the ISR.
const JOIN_WAIT_MAX_LAG: Duration = Duration::from_secs(2);
/// A throttled adding replica may go long without a fetch, but a dead one must not retain tombstones forever.
const ADDING_REPLICA_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// What a follower's fetch reports: it holds the leader's log from `start` to `end`.
#[derive(Clone, Copy, Debug)]
pub struct FollowerReport {
    pub start: Offset,
    pub end: Offset,
    pub broker_epoch: u64,
    /// The partition epoch that the follower knew. A report from an older epoch may describe data that has
    /// since been lost.
    pub partition_epoch: u32,
}

struct Follower {
    report: Option<FollowerReport>,
    caught_up_at: Instant,
    /// The time of its last report, and the leader's log end at that time.
    last_seen: (Instant, Offset),
    /// The leadership confirmation round that was current at its last report.
    confirmation_round: u64,
    /// Whether `caught_up_at` comes from a report, and not from the start of the epoch.
    has_caught_up: bool,
    /// Whether the high watermark waits for this follower although it is outside the ISR. Under steady writes
    /// it would otherwise never reach the high watermark.
    holds_high_watermark: bool,
    /// The log's tombstone purge offset when this follower started to copy into an empty log.
    purge_offset_at_start: Option<Offset>,
    /// Whether its last fetch reported an empty log.
    was_empty: bool,
}

impl Follower {
    /// The ISR shrinks to exclude a follower that is lagging.
    fn is_lagging(&self, log_end: Offset, max_lag: Duration, now: Instant) -> bool {
        self.report.is_none_or(|report| report.end < log_end) && now - self.caught_up_at > max_lag
    }

    fn was_seen_within(&self, limit: Duration, now: Instant) -> bool {
        self.report.is_some() && now - self.last_seen.0 < limit
    }
}

pub struct IsrTracker {
    node: NodeId,
    state: PartitionState,
    min_isr: usize,
    epoch_start: Offset,
    followers: BTreeMap<NodeId, Follower>,
    /// The replicas that this leader has asked to add to the ISR in the current partition epoch.
    pending_expansion: Vec<NodeId>,
    confirmation_round: u64,
}

impl IsrTracker {
    pub fn new(node: NodeId, state: &PartitionState, min_isr: usize, log_end: Offset, now: Instant) -> Self {
        let (followers, pending_expansion) = Default::default();
        let mut tracker = Self {
            node,
            state: state.clone(),
            min_isr,
            epoch_start: log_end,
            followers,
            pending_expansion,
            confirmation_round: 0,
        };
        tracker.update(state, min_isr, now);
        tracker
    }

    /// Applies a newer partition state of the same leader epoch.
    pub fn update(&mut self, state: &PartitionState, min_isr: usize, now: Instant) {
        if state.epoch != self.state.epoch {
            self.pending_expansion.clear();
            self.followers.values_mut().for_each(|follower| follower.holds_high_watermark = false);
        }
        self.followers.retain(|node, _| state.replicas.contains(node));
        for &node in state.replicas.iter().filter(|&&node| node != self.node) {
            self.followers.entry(node).or_insert(Follower {
                report: None,
                caught_up_at: now,
                last_seen: (now, Offset(i64::MAX)),
                confirmation_round: 0,
                has_caught_up: false,
                holds_high_watermark: false,
                purge_offset_at_start: None,
                was_empty: false,
            });
        }
        (self.state, self.min_isr) = (state.clone(), min_isr);
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.state.leader_epoch
    }

    pub fn partition_epoch(&self) -> u32 {
        self.state.epoch
    }

    /// The log end when this leader epoch began. Until the high watermark reaches it, an earlier leader may
    /// have exposed a higher one (KIP-207).
    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    /// Whether the follower is in the ISR, and by its last report could serve a read at `offset`.
    pub fn is_in_sync_with(&self, node: NodeId, offset: Offset) -> bool {
        let report = self.followers.get(&node).and_then(|follower| follower.report);
        self.state.isr.contains(&node) && report.is_some_and(|it| (it.start..=it.end).contains(&offset))
    }

    pub fn has_min_isr(&self) -> bool {
        self.state.isr.len() >= self.min_isr
    }

    /// Whether another replica could be elected, short of an unclean election.
    pub fn has_other_electable_replicas(&self) -> bool {
        self.other_electable_replicas().next().is_some()
    }

    /// Whether every other electable replica has fetched from this leader just now, which proves that none of
    /// them leads.
    pub fn is_confirmed_by_followers(&self, now: Instant) -> bool {
        self.other_electable_replicas().all(|node| self.has_reported_within(node, FETCH_PROOF_DURATION, now))
    }

    /// Whether `node` must be prompted to fetch now, so that [`Self::is_confirmed_by_followers`] stays true.
    pub fn is_report_due(&self, node: NodeId, now: Instant) -> bool {
        !self.has_reported_within(node, FETCH_PROOF_DURATION / 4, now)
    }

    fn has_reported_within(&self, node: NodeId, limit: Duration, now: Instant) -> bool {
        self.followers.get(&node).is_some_and(|follower| follower.was_seen_within(limit, now))
    }

    fn other_electable_replicas(&self) -> impl Iterator<Item = NodeId> {
        let complete = self.state.isr.iter().chain(&self.pending_expansion).chain(&self.state.eligible);
        complete.copied().filter(|&node| node != self.node)
    }

    /// Whether a follower whose log ends at `end` may hold records whose tombstone or transaction marker it
    /// can no longer fetch, because compaction has removed those below `purged`.
    pub fn has_missed_purge(&self, node: NodeId, end: Offset, purged: Offset) -> bool {
        Offset(0) < end
            && end < purged
            && self
                .followers
                .get(&node)
                .is_some_and(|follower| follower.purge_offset_at_start != Some(purged))
            && !self.other_electable_replicas().any(|other| other == node)
    }

    /// Records when a follower starts from an empty log. Its copy is consistent as long as the purge offset
    /// does not advance. Only the first of its empty fetches counts, since it may still store the response to
    /// that one.
    pub fn record_empty_log(&mut self, node: NodeId, end: Offset, purged: Offset) {
        let Some(follower) = self.followers.get_mut(&node) else { return };
        let was_empty = std::mem::replace(&mut follower.was_empty, end == Offset(0));
        if follower.was_empty && !was_empty {
            follower.purge_offset_at_start = Some(purged);
        }
    }

    /// The log end of the slowest active follower. Tombstones from there on must be kept. A follower that has
    /// been silent for `max_lag` is ignored, unless it is an adding replica on a live node, which may be
    /// waiting for the reassignment throttle.
    pub fn tombstone_purge_limit(
        &mut self,
        max_lag: Duration,
        now: Instant,
        live_epoch: impl Fn(NodeId) -> Option<u64>,
    ) -> Option<Offset> {
        let end_of = |(&node, follower): (&NodeId, &mut Follower)| {
            let is_adding = !self.state.original_replicas().contains(&node)
                && follower.report.is_some_and(|report| live_epoch(node) == Some(report.broker_epoch));
            let is_active =
                follower.was_seen_within(if is_adding { ADDING_REPLICA_TIMEOUT } else { max_lag }, now);
            follower.purge_offset_at_start.take_if(|_| !is_active);
            follower.report.filter(|_| is_active).map(|report| report.end)
        };
        self.followers.iter_mut().filter_map(end_of).min()
    }

    /// Returns whether `node` is a follower at all.
    pub fn on_report(&mut self, node: NodeId, report: FollowerReport, log_end: Offset, now: Instant) -> bool {
        let Some(follower) = self.followers.get_mut(&node) else { return false };
        follower.has_caught_up |= report.end >= log_end.min(follower.last_seen.1);
        if report.end >= log_end {
            follower.caught_up_at = now;
        } else if report.end >= follower.last_seen.1 {
            // Under steady writes a follower is never exactly at the log end, so reaching the log end of its
            // previous fetch counts.
            follower.caught_up_at = follower.caught_up_at.max(follower.last_seen.0);
        }
        (follower.report, follower.last_seen) = (Some(report), (now, log_end));
        follower.confirmation_round = self.confirmation_round;
        true
    }

    /// Starts a round of leadership confirmation, in which any later fetch confirms that its sender still
    /// follows this leader. Returns the round to pass to [`Self::is_round_confirmed`].
    pub fn start_confirmation_round(&mut self) -> u64 {
        self.confirmation_round += 1;
        self.confirmation_round
    }

    pub fn is_round_confirmed(&self, confirmation_round: u64) -> bool {
        self.other_electable_replicas().all(|node| {
            self.followers.get(&node).is_some_and(|it| it.confirmation_round >= confirmation_round)
        })
    }

    /// Followers that were at `old_end` begin to lag only now.
    pub fn on_append(&mut self, old_end: Offset, now: Instant) {
        for follower in self.followers.values_mut() {
            if follower.report.is_some_and(|report| report.end >= old_end) {
                follower.caught_up_at = now;
            }
        }
    }

    /// How far the high watermark may advance. `None` while the ISR is below its minimum size, so that
    /// replicas that have left it since still hold every committed record (KIP-966).
    pub fn max_high_watermark(&self, log_end: Offset) -> Option<Offset> {
        let awaited = self.followers.values().filter(|it| it.holds_high_watermark).map(|it| it.report);
        let mut reports = self.in_sync_reports().chain(awaited);
        let lowest = reports.try_fold(log_end, |lowest, report| Some(lowest.min(report?.end)));
        lowest.filter(|_| self.has_min_isr())
    }

    /// Whether every other electable replica has deleted the records before `start`, so that a failover cannot
    /// bring them back. While the ISR is below its minimum size, that includes replicas outside it.
    pub fn have_all_deleted(&self, start: Offset) -> bool {
        self.other_electable_replicas().all(|node| {
            self.followers.get(&node).and_then(|it| it.report).is_some_and(|it| it.start >= start)
        })
    }

    fn in_sync_reports(&self) -> impl Iterator<Item = Option<FollowerReport>> {
        let others = self.state.isr.iter().chain(&self.pending_expansion).filter(|&&node| node != self.node);
        others.map(|node| self.followers.get(node)?.report)
    }

    /// Decides which followers outside the ISR the high watermark waits for. Returns whether it has stopped
    /// waiting for any.
    pub fn update_joining_followers(
        &mut self,
        max_lag: Duration,
        now: Instant,
        live_epoch: impl Fn(NodeId) -> Option<u64>,
    ) -> bool {
        let mut has_released = false;
        for (node, follower) in &mut self.followers {
            let holds_high_watermark = !self.state.isr.contains(node)
                && follower.has_caught_up
                && now - follower.caught_up_at <= JOIN_WAIT_MAX_LAG.min(max_lag)
                && follower.report.is_some_and(|report| {
                    report.partition_epoch == self.state.epoch
                        && live_epoch(*node) == Some(report.broker_epoch)
                });
            has_released |= std::mem::replace(&mut follower.holds_high_watermark, holds_high_watermark)
                && !holds_high_watermark;
        }
        has_released
    }

    /// Returns the ISR to request from the controller, with broker epochs, or `None` if no request is needed.
    /// `live_epoch` gives the broker epoch of an active broker.
    pub fn maybe_expand_or_shrink_isr(
        &mut self,
        (log_start, high_watermark, log_end): (Offset, Offset, Offset),
        max_lag: Duration,
        now: Instant,
        live_epoch: impl Fn(NodeId) -> Option<u64>,
    ) -> Option<Vec<(NodeId, u64)>> {
        let is_in_sync = |node: &NodeId| {
            let Some(follower) = self.followers.get(node) else { return *node == self.node };
            !follower.is_lagging(log_end, max_lag, now)
                && (self.state.isr.contains(node)
                    || self.can_join_isr(follower, log_start, high_watermark, live_epoch(*node)))
        };
        let wanted = || self.state.replicas.iter().copied().filter(is_in_sync);
        let is_unchanged =
            wanted().count() == self.state.isr.len() && wanted().all(|node| self.state.isr.contains(&node));
        // Requesting an unchanged ISR raises the partition epoch, which is the only way to cancel a pending
        // expansion.
        if is_unchanged && self.pending_expansion.is_empty() {
            return None;
        }
        let wanted: Vec<_> = wanted().collect();
        for node in &wanted {
            if !self.state.isr.contains(node) && !self.pending_expansion.contains(node) {
                self.pending_expansion.push(*node);
            }
        }
        Some(wanted.into_iter().map(|node| (node, live_epoch(node).unwrap_or_default())).collect())
    }

    /// Whether the ISR may expand to include this follower, provided that it is not lagging. `broker_epoch` is
    /// `None` unless the follower's broker is active.
    fn can_join_isr(
        &self,
        follower: &Follower,
        log_start: Offset,
        high_watermark: Offset,
        broker_epoch: Option<u64>,
    ) -> bool {
        follower.report.is_some_and(|report| {
            report.end >= high_watermark.max(self.epoch_start)
                && report.start >= log_start
                && report.partition_epoch == self.state.epoch
                && broker_epoch == Some(report.broker_epoch)
        })
    }
}
