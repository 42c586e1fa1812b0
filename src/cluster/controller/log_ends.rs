//! The log ends that replicas report for leaderless partitions, so that the longest log can be elected.

use std::collections::BTreeMap;

use crate::cluster::metadata::Image;
use crate::protocol::types::{LeaderEpoch, NodeId, Offset, PartitionKey};

/// A log's last epoch and end offset. The epoch is compared first, since an older epoch's tail may have been
/// superseded.
pub type LogEnd = (Option<LeaderEpoch>, Offset);

pub struct LogEndReport {
    pub incarnation: u128,
    pub leader_epoch: LeaderEpoch,
    pub log_end: LogEnd,
}

/// At most one report for each last known replica of a leaderless partition.
#[derive(Default)]
pub struct LogEndReports(BTreeMap<(PartitionKey, NodeId), LogEndReport>);

impl LogEndReports {
    pub fn get(&self, key: PartitionKey, node: NodeId) -> Option<&LogEndReport> {
        self.0.get(&(key, node))
    }

    pub fn insert(&mut self, key: PartitionKey, node: NodeId, report: LogEndReport) {
        self.0.insert((key, node), report);
    }

    pub fn remove(&mut self, key: PartitionKey, node: NodeId) {
        self.0.remove(&(key, node));
    }

    /// Drops the reports for deleted partitions and for earlier leader epochs.
    pub fn prune(&mut self, image: &Image) {
        self.0.retain(|(key, _), report| {
            image.partition(*key).is_some_and(|state| state.leader_epoch == report.leader_epoch)
        });
    }
}
