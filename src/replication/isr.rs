//! What a leader knows of its followers during one leader epoch.
//!
//! Only the controller changes the ISR. A request for a change may take effect at any time until the
//! partition's epoch moves on, so until then the high watermark waits for the old set and the new.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::cluster::metadata::PartitionState;
use crate::protocol::types::{LeaderEpoch, NodeId, Offset};

/// How long a follower's report stands as proof that it has not taken over.
const FOLLOWED_FOR: Duration = Duration::from_secs(1);
/// A follower that had reached the log's end this recently is waited for, so that it can join.
const CLOSE_BEHIND: Duration = Duration::from_secs(2);
/// A throttled copy may be silent for long, but one that has died must not keep tombstones for ever.
const FILLING_SILENCE: Duration = Duration::from_secs(24 * 3600);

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
    /// Whether `caught_up_at` comes from a report, and not from the start of the epoch.
    has_caught_up: bool,
    /// Outside the ISR, and holding the high watermark. Under steady writes it would never reach it otherwise.
    is_awaited: bool,
    /// The log's purge point when this follower began to copy it from nothing.
    copies_since: Option<Offset>,
    /// Whether its last position was that of an empty log.
    was_empty: bool,
}

impl Follower {
    fn was_seen_within(&self, limit: Duration, now: Instant) -> bool {
        self.report.is_some() && now - self.last_seen.0 < limit
    }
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
            self.followers.values_mut().for_each(|follower| follower.is_awaited = false);
        }
        self.followers.retain(|node, _| state.replicas.contains(node));
        for &node in state.replicas.iter().filter(|&&node| node != self.node) {
            self.followers.entry(node).or_insert(Follower {
                report: None,
                caught_up_at: now,
                last_seen: (now, Offset(i64::MAX)),
                roll_call: 0,
                has_caught_up: false,
                is_awaited: false,
                copies_since: None,
                was_empty: false,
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
        self.rivals().next().is_some()
    }

    /// Whether every rival has just reported to this leader, so that none of them leads.
    pub fn is_followed(&self, now: Instant) -> bool {
        self.rivals().all(|node| self.has_reported_within(node, FOLLOWED_FOR, now))
    }

    /// Whether `node` has to be asked for a report now, for [`Self::is_followed`] to go on holding.
    pub fn is_report_due(&self, node: NodeId, now: Instant) -> bool {
        !self.has_reported_within(node, FOLLOWED_FOR / 4, now)
    }

    fn has_reported_within(&self, node: NodeId, limit: Duration, now: Instant) -> bool {
        self.followers.get(&node).is_some_and(|follower| follower.was_seen_within(limit, now))
    }

    fn rivals(&self) -> impl Iterator<Item = NodeId> {
        let complete = self.state.isr.iter().chain(&self.joining).chain(&self.state.eligible);
        complete.copied().filter(|&node| node != self.node)
    }

    /// Whether a follower whose log ends at `end` may hold records whose tombstone or marker it would
    /// never be sent, since compaction has dropped such records before `purged`.
    pub fn has_missed_purge(&self, node: NodeId, end: Offset, purged: Offset) -> bool {
        Offset(0) < end
            && end < purged
            && self.followers.get(&node).is_some_and(|follower| follower.copies_since != Some(purged))
            && !self.rivals().any(|rival| rival == node)
    }

    /// An empty follower copies a log that is whole in itself, as long as nothing more is purged ahead of it.
    /// Only its first empty position counts, since it may yet store the answer to that one.
    pub fn note_end(&mut self, node: NodeId, end: Offset, purged: Offset) {
        let Some(follower) = self.followers.get_mut(&node) else { return };
        let was_empty = std::mem::replace(&mut follower.was_empty, end == Offset(0));
        if follower.was_empty && !was_empty {
            follower.copies_since = Some(purged);
        }
    }

    /// The end of the slowest follower that is at work. One that has been silent for `max_lag` is not waited for,
    /// unless a move is filling it and its node is alive: it may be waiting for its share of the move's rate.
    pub fn purge_limit(
        &mut self,
        max_lag: Duration,
        now: Instant,
        live_epoch: impl Fn(NodeId) -> Option<u64>,
    ) -> Option<Offset> {
        let end_of = |(&node, follower): (&NodeId, &mut Follower)| {
            let is_filling = !self.state.original_replicas().contains(&node)
                && follower.report.is_some_and(|report| live_epoch(node) == Some(report.broker_epoch));
            let is_at_work =
                follower.was_seen_within(if is_filling { FILLING_SILENCE } else { max_lag }, now);
            follower.copies_since.take_if(|_| !is_at_work);
            follower.report.filter(|_| is_at_work).map(|report| report.end)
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
            // Under steady writes nobody is ever at the very end.
            follower.caught_up_at = follower.caught_up_at.max(follower.last_seen.0);
        }
        (follower.report, follower.last_seen) = (Some(report), (now, log_end));
        follower.roll_call = self.roll_calls;
        true
    }

    /// Starts a check that all who could be elected still follow this leader: any later report is an answer.
    /// Returns the number to give to [`Self::have_all_answered`].
    pub fn call_roll(&mut self) -> u64 {
        self.roll_calls += 1;
        self.roll_calls
    }

    pub fn have_all_answered(&self, roll_call: u64) -> bool {
        self.rivals().all(|node| self.followers.get(&node).is_some_and(|it| it.roll_call >= roll_call))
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
        let awaited = self.followers.values().filter(|it| it.is_awaited).map(|it| it.report);
        let mut reports = self.in_sync_reports().chain(awaited);
        let lowest = reports.try_fold(log_end, |lowest, report| Some(lowest.min(report?.end)));
        lowest.filter(|_| self.has_enough_replicas())
    }

    /// Whether no in-sync follower would bring back a record before `start` if it led.
    pub fn have_all_deleted(&self, start: Offset) -> bool {
        self.in_sync_reports().all(|report| report.is_some_and(|report| report.start >= start))
    }

    fn in_sync_reports(&self) -> impl Iterator<Item = Option<FollowerReport>> {
        let others = self.state.isr.iter().chain(&self.joining).filter(|&&node| node != self.node);
        others.map(|node| self.followers.get(node)?.report)
    }

    /// Decides which followers outside the ISR hold the high watermark. Says whether one has ceased to.
    pub fn await_joiners(
        &mut self,
        max_lag: Duration,
        now: Instant,
        live_epoch: impl Fn(NodeId) -> Option<u64>,
    ) -> bool {
        let mut has_released = false;
        for (node, follower) in &mut self.followers {
            let is_awaited = !self.state.isr.contains(node)
                && follower.has_caught_up
                && now - follower.caught_up_at <= CLOSE_BEHIND.min(max_lag)
                && follower.report.is_some_and(|report| {
                    report.partition_epoch == self.state.epoch
                        && live_epoch(*node) == Some(report.broker_epoch)
                });
            has_released |= std::mem::replace(&mut follower.is_awaited, is_awaited) && !is_awaited;
        }
        has_released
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
