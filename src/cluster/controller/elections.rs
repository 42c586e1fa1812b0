//! Partition leader election. The order of preference is: the ISR, the eligible leader replicas, the last
//! known replica with the longest log, and finally an unclean election if that is allowed.
//!
//! A log can lose its end unnoticed while its node is down: recovery takes a flipped bit there for a torn write, or the
//! disk is an older copy. So a replica that has just started leads only after its log has been compared with others.

use std::cmp::Reverse;

use super::ControllerError;
use super::draft::MetadataDraft;
use super::log_ends::{LogEnd, LogEndReport};
use super::partition_change::PartitionChange;
use crate::cluster::metadata::{BrokerState, Image, MetadataError, PartitionState};
use crate::protocol::types::{ErrorCode, FeatureLevel, LeaderEpoch, NodeId, Offset, PartitionKey};

impl MetadataDraft<'_> {
    pub fn record_log_ends(
        &mut self,
        node: NodeId,
        incarnation: u128,
        ends: &[(PartitionKey, LeaderEpoch, Option<LeaderEpoch>, Offset)],
    ) -> Result<(), ControllerError> {
        self.registered_broker(node, incarnation)?;
        for of_partition in ends.chunk_by(|one, other| one.0 == other.0) {
            let (key, leader_epoch, ..) = of_partition[0];
            if let Some(state) = self.image.partition(key)
                && (state.leader, state.leader_epoch) == (None, leader_epoch)
                && state.replicas.contains(&node)
            {
                let epoch_ends = of_partition.iter().map(|&(.., epoch, end)| (epoch, end)).collect();
                let report = LogEndReport { incarnation, leader_epoch, epoch_ends };
                self.log_ends.insert(key, node, report);
                self.reconcile([key]);
            }
        }
        Ok(())
    }

    pub fn elect_leaders(
        &mut self,
        unclean: bool,
        keys: &[PartitionKey],
    ) -> Vec<Result<(), ControllerError>> {
        let elect = |partition: &mut PartitionChange| match unclean {
            true => partition.elect_unclean(),
            false => partition.elect_preferred(),
        };
        keys.iter().map(|key| self.edit(*key, elect)).collect()
    }

    /// Elects preferred leaders where possible. `balanced` is an earlier image that needed no such election.
    pub fn elect_preferred_leaders(&mut self, balanced: Option<&Image>) {
        self.edit_changed(balanced, |partition| {
            if partition.state.reassignment.is_none() {
                _ = partition.elect_preferred();
            }
        });
    }
}

impl PartitionChange<'_> {
    /// May leave the partition without a leader.
    pub fn elect(&mut self) {
        let state = &self.state;
        let in_sync = state.replicas.iter().filter(|node| state.isr.contains(node));
        let complete = in_sync.chain(&state.eligible).copied();
        let find = |wanted| complete.clone().find(|node| self.broker_is(*node, wanted));
        // A degraded broker is better than none: with a full disk it still serves reads and deletions.
        if let Some(node) = find(BrokerState::Active).or_else(|| find(BrokerState::Degraded)) {
            let chosen =
                if state.isr.contains(&node) { Some(node) } else { self.most_complete_replica(node) };
            chosen.into_iter().for_each(|node| self.make_leader(node));
        } else if let Some(node) = self.replica_with_longest_log() {
            tracing::warn!(
                "{}-{}: every in-sync replica may have lost records; node {node} has the longest log, and is elected leader",
                self.topic.name,
                self.key.index
            );
            self.make_leader(node);
        } else if self.config.unclean_election
            && !self.expects_log_end_reports()
            && self.check_unclean_election_level().is_ok()
            && let Some(node) = self.best_unclean_candidate().filter(|node| !self.is_report_pending(*node))
        {
            self.make_leader_uncleanly(node);
        }
    }

    /// `first` is the eligible replica whose turn it is. `None` while it is to wait for the others' log ends.
    fn most_complete_replica(&self, first: NodeId) -> Option<NodeId> {
        let PartitionState { replicas, eligible, .. } = &self.state;
        // Nodes of the first level report nothing.
        if replicas.len() == 1 || self.image.feature_level() < FeatureLevel::SECOND {
            return Some(first);
        }
        let reported = |&node: &NodeId| {
            Some((self.current_report(node)?.log_end(), node)).filter(|_| self.is_active(node))
        };
        let candidates = Vec::from_iter(eligible.iter().filter_map(reported));
        let is_awaited =
            |node: &NodeId| reported(node).is_none() && !self.broker_is(*node, BrokerState::Degraded);
        if candidates.len() < 2 && replicas.iter().any(is_awaited) {
            if self.log_ends.has_just_started(first) {
                return None;
            }
            if reported(&first).is_none() {
                return Some(first);
            }
        }
        let longest =
            |best: (LogEnd, NodeId), other: (LogEnd, NodeId)| if other.0 > best.0 { other } else { best };
        let Some(best) = candidates.into_iter().reduce(longest) else { return Some(first) };
        // One that is not eligible may lack committed records, however long it is. An adding replica may have been
        // deleted and added again since its report.
        let contains_best =
            |node: &&NodeId| self.current_report(**node).is_some_and(|it| it.contains(best.0));
        Some(
            self.state
                .original_replicas()
                .iter()
                .filter(contains_best)
                .filter_map(reported)
                .fold(best, longest)
                .1,
        )
    }

    fn elect_preferred(&mut self) -> Result<(), ControllerError> {
        let preferred = self.state.replicas[0];
        if self.state.leader == Some(preferred) {
            return Err(ControllerError::new(
                ErrorCode::ElectionNotNeeded,
                "the preferred replica leads already",
            ));
        }
        if !self.state.isr.contains(&preferred) || !self.is_active(preferred) {
            let message = format!("the preferred replica, node {preferred}, is not in sync");
            return Err(ControllerError::new(ErrorCode::PreferredLeaderNotAvailable, message));
        }
        self.set_leader(Some(preferred));
        Ok(())
    }

    fn elect_unclean(&mut self) -> Result<(), ControllerError> {
        if self.state.leader.is_some() {
            return Err(ControllerError::new(ErrorCode::ElectionNotNeeded, "the partition has a leader"));
        }
        if self.state.eligible.iter().any(|node| self.is_active(*node)) {
            let message = "a replica that has every record is running, and is about to be elected";
            return Err(ControllerError::new(ErrorCode::ElectionNotNeeded, message));
        }
        self.check_unclean_election_level().map_err(|error| ControllerError::new(error.code(), error))?;
        let none = || {
            ControllerError::new(
                ErrorCode::EligibleLeadersNotAvailable,
                "none of the partition's replicas is on a running broker",
            )
        };
        self.make_leader_uncleanly(self.best_unclean_candidate().ok_or_else(none)?);
        Ok(())
    }

    /// After all copies are lost, the new leader must skip offsets. Nodes of the first feature level can
    /// neither skip offsets nor follow a leader that does.
    fn check_unclean_election_level(&self) -> Result<(), MetadataError> {
        if self.state.is_lost() { self.image.require_feature_level(FeatureLevel::SECOND) } else { Ok(()) }
    }

    fn make_leader(&mut self, node: NodeId) {
        if !self.state.isr.contains(&node) {
            self.state.isr = vec![node];
        }
        self.state.eligible.retain(|each| *each != node);
        self.state.last_known.retain(|each| *each != node);
        self.set_leader(Some(node));
    }

    fn make_leader_uncleanly(&mut self, node: NodeId) {
        tracing::warn!(
            "{}-{}: node {node} leads by an unclean election; acknowledged records may be lost",
            self.topic.name,
            self.key.index
        );
        // The new leader skips the lost offsets. Otherwise a consumer group that had read further would miss
        // new records.
        if self.image.feature_level() >= FeatureLevel::SECOND {
            self.state.unclean_election_epoch = Some(LeaderEpoch(self.state.leader_epoch.0 + 1));
        }
        // These replicas hold the old history, which the new leader's log replaces.
        self.state.eligible.clear();
        self.state.last_known.clear();
        self.make_leader(node);
    }

    /// The last known replica with the longest log. `None` while there is an eligible replica, or until every
    /// last known replica has reported its log end.
    fn replica_with_longest_log(&self) -> Option<NodeId> {
        let last_known = &self.state.last_known;
        if !self.state.eligible.is_empty() || last_known.iter().any(|node| self.is_report_pending(*node)) {
            return None;
        }
        let longest = last_known.iter().map(|node| self.reported_log_end(*node)).max()?;
        self.state
            .replicas
            .iter()
            .copied()
            .find(|node| self.reported_log_end(*node) == longest && self.is_active(*node))
    }

    /// Whether the log ends are about to be reported. Comparing them is safer than an unclean election.
    fn expects_log_end_reports(&self) -> bool {
        let PartitionState { eligible, last_known, .. } = &self.state;
        eligible.is_empty() && last_known.len() > 1 && last_known.iter().all(|node| self.is_active(*node))
    }

    /// Prefers the longest reported log. Next it prefers a node with no report pending, since the others may
    /// be damaged. Last it prefers an original replica to an adding one, and then the node that has run
    /// longest, since those are less likely to be empty.
    fn best_unclean_candidate(&self) -> Option<NodeId> {
        let active = self.state.replicas.iter().copied().filter(|node| self.is_active(*node));
        active.min_by_key(|&node| {
            let is_adding = !self.state.original_replicas().contains(&node);
            (
                Reverse(self.reported_log_end(node)),
                self.is_report_pending(node),
                is_adding,
                self.image.broker(node).map(|it| it.epoch),
            )
        })
    }

    fn is_report_pending(&self, node: NodeId) -> bool {
        self.state.last_known.contains(&node) && self.reported_log_end(node).is_none()
    }

    fn reported_log_end(&self, node: NodeId) -> Option<LogEnd> {
        self.current_report(node).filter(|_| self.state.last_known.contains(&node)).map(LogEndReport::log_end)
    }

    /// The log end that the node's current process has reported since the partition lost its leader.
    fn current_report(&self, node: NodeId) -> Option<&LogEndReport> {
        let report = self.log_ends.get(self.key, node)?;
        let is_current = report.leader_epoch == self.state.leader_epoch
            && report.incarnation == self.image.broker(node)?.incarnation;
        is_current.then_some(report)
    }
}
