//! The log ends that replicas report for leaderless partitions, so that the longest log can be elected.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::cluster::metadata::Image;
use crate::protocol::types::{LeaderEpoch, NodeId, Offset, PartitionKey};

/// A node that has just started waits this much longer than a session for other replicas' log ends. The session covers
/// the fencing of a dead leader, and the rest covers nodes that start a little later.
const COMPARISON_MARGIN: Duration = Duration::from_millis(3500);

/// A log's last epoch and end offset. The epoch is compared first, since an older epoch's tail may have been
/// superseded.
pub type LogEnd = (Option<LeaderEpoch>, Offset);

pub struct LogEndReport {
    pub incarnation: u128,
    pub leader_epoch: LeaderEpoch,
    /// Where each of the log's last few epochs ends, in order. There is at least one.
    pub epoch_ends: Vec<LogEnd>,
}

impl LogEndReport {
    pub fn log_end(&self) -> LogEnd {
        self.epoch_ends[self.epoch_ends.len() - 1]
    }

    /// Whether this log has all that the log has which ends at `other`.
    pub fn contains(&self, other: LogEnd) -> bool {
        other == (None, Offset(0)) || self.epoch_ends.iter().any(|own| own.0 == other.0 && own.1 >= other.1)
    }
}

pub struct LogEndReports {
    /// At most one for each replica of a leaderless partition.
    reports: BTreeMap<(PartitionKey, NodeId), LogEndReport>,
    /// Until when each node that has just started waits for the others' reports.
    deadlines: BTreeMap<NodeId, Instant>,
    comparison_timeout: Duration,
}

impl LogEndReports {
    /// For a new controller, which starts each comparison again that its predecessor may have begun.
    pub fn new(session_timeout: Duration, image: &Image, now: Instant) -> Self {
        let leaderless =
            image.topics().flat_map(|topic| &topic.partitions).filter(|state| state.leader.is_none());
        let comparison_timeout = session_timeout + COMPARISON_MARGIN;
        let deadlines = leaderless
            .flat_map(|state| &state.eligible)
            .map(|node| (*node, now + comparison_timeout))
            .collect();
        Self { reports: BTreeMap::new(), deadlines, comparison_timeout }
    }

    pub fn get(&self, key: PartitionKey, node: NodeId) -> Option<&LogEndReport> {
        self.reports.get(&(key, node))
    }

    pub fn insert(&mut self, key: PartitionKey, node: NodeId, report: LogEndReport) {
        self.reports.insert((key, node), report);
    }

    pub fn remove(&mut self, key: PartitionKey, node: NodeId) {
        self.reports.remove(&(key, node));
    }

    pub fn note_start(&mut self, node: NodeId, now: Instant) {
        self.deadlines.insert(node, now + self.comparison_timeout);
    }

    pub fn has_just_started(&self, node: NodeId) -> bool {
        self.deadlines.contains_key(&node)
    }

    /// Returns whether some node has now waited long enough.
    pub fn expire_starts(&mut self, now: Instant) -> bool {
        self.deadlines.extract_if(.., |_, deadline| *deadline <= now).count() > 0
    }

    /// Returns whether any node was waiting.
    #[cfg(test)]
    pub fn forget_starts(&mut self) -> bool {
        !std::mem::take(&mut self.deadlines).is_empty()
    }

    /// Drops the reports for deleted partitions and for earlier leader epochs.
    pub fn prune(&mut self, image: &Image) {
        self.reports.retain(|(key, _), report| {
            image.partition(*key).is_some_and(|state| state.leader_epoch == report.leader_epoch)
        });
    }
}
