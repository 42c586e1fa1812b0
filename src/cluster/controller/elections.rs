//! Choosing leaders: from the ISR, else the eligible, else by the longest log, else uncleanly if allowed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Refused;
use super::draft::Draft;
use super::partition::Partition;
use crate::cluster::metadata::{BrokerState, Image, MetadataError, PartitionState};
use crate::protocol::types::{ErrorCode, FeatureLevel, LeaderEpoch, NodeId, Offset, PartitionKey};

/// A later epoch beats a later offset, since an older epoch's tail may have been superseded.
type Length = (Option<LeaderEpoch>, Offset);

struct Report {
    incarnation: u128,
    leader_epoch: LeaderEpoch,
    length: Length,
}

/// At most one report for each last known replica of a leaderless partition.
#[derive(Default)]
pub struct LogEnds(BTreeMap<(PartitionKey, NodeId), Report>);

impl LogEnds {
    pub fn forget(&mut self, key: PartitionKey, node: NodeId) {
        self.0.remove(&(key, node));
    }

    pub fn prune(&mut self, image: &Image) {
        self.0.retain(|(key, _), report| {
            image.partition(*key).is_some_and(|state| state.leader_epoch == report.leader_epoch)
        });
    }
}

impl Draft<'_> {
    pub fn note_log_ends(
        &mut self,
        node: NodeId,
        incarnation: u128,
        ends: &[(PartitionKey, LeaderEpoch, Option<LeaderEpoch>, Offset)],
    ) -> Result<(), Refused> {
        self.registered(node, incarnation)?;
        for &(key, leader_epoch, last_epoch, end) in ends {
            if let Some(state) = self.image.partition(key)
                && (state.leader, state.leader_epoch) == (None, leader_epoch)
                && state.last_known.contains(&node)
            {
                let report = Report { incarnation, leader_epoch, length: (last_epoch, end) };
                self.log_ends.0.insert((key, node), report);
                self.settle([key]);
            }
        }
        Ok(())
    }

    pub fn elect(&mut self, unclean: bool, keys: &[PartitionKey]) -> Vec<Result<(), Refused>> {
        let elect = |partition: &mut Partition| match unclean {
            true => partition.elect_at_any_cost(),
            false => partition.elect_preferred(),
        };
        keys.iter().map(|key| self.edit(*key, elect)).collect()
    }

    /// `balanced` is an earlier image in which there was nothing to do.
    pub fn prefer_leaders(&mut self, balanced: Option<&Image>) {
        self.edit_changed(balanced, |partition| {
            if partition.state.moving.is_none() {
                _ = partition.elect_preferred();
            }
        });
    }
}

impl Partition<'_> {
    /// May leave the partition without a leader.
    pub fn elect(&mut self) {
        let state = &self.state;
        let in_sync = state.replicas.iter().filter(|node| state.isr.contains(node));
        let complete = in_sync.chain(&state.eligible).copied();
        let find = |wanted| complete.clone().find(|node| self.broker_is(*node, wanted));
        // A full disk still serves reads and deletions.
        if let Some(node) = find(BrokerState::Active).or_else(|| find(BrokerState::Degraded)) {
            self.install(node);
        } else if let Some(node) = self.longest_log() {
            tracing::warn!(
                "{}-{}: every in-sync replica may have lost records; node {node} has the longest log, and leads",
                self.topic.name,
                self.key.index
            );
            self.install(node);
        } else if self.config.unclean_election
            && !self.expects_reports()
            && self.check_level().is_ok()
            && let Some(node) = self.best_survivor().filter(|node| !self.owes_report(*node))
        {
            self.install_uncleanly(node);
        }
    }

    fn elect_preferred(&mut self) -> Result<(), Refused> {
        let preferred = self.state.replicas[0];
        if self.state.leader == Some(preferred) {
            return Err(Refused::new(ErrorCode::ElectionNotNeeded, "the preferred replica leads already"));
        }
        if !self.state.isr.contains(&preferred) || !self.is_active(preferred) {
            let message = format!("the preferred replica, node {preferred}, is not in sync");
            return Err(Refused::new(ErrorCode::PreferredLeaderNotAvailable, message));
        }
        self.set_leader(Some(preferred));
        Ok(())
    }

    fn elect_at_any_cost(&mut self) -> Result<(), Refused> {
        if self.state.leader.is_some() {
            return Err(Refused::new(ErrorCode::ElectionNotNeeded, "the partition has a leader"));
        }
        self.check_level().map_err(|error| Refused::new(error.code(), error))?;
        let none = || Refused::new(ErrorCode::EligibleLeadersNotAvailable, "no replica's node is running");
        self.install_uncleanly(self.best_survivor().ok_or_else(none)?);
        Ok(())
    }

    /// After a total loss the leader must skip offsets, which older nodes would neither do nor follow.
    fn check_level(&self) -> Result<(), MetadataError> {
        if self.state.is_lost() { self.image.require(FeatureLevel::SECOND) } else { Ok(()) }
    }

    fn install(&mut self, node: NodeId) {
        if !self.state.isr.contains(&node) {
            self.state.isr = vec![node];
        }
        self.state.eligible.retain(|each| *each != node);
        self.state.last_known.retain(|each| *each != node);
        self.set_leader(Some(node));
    }

    fn install_uncleanly(&mut self, node: NodeId) {
        tracing::warn!(
            "{}-{}: node {node} leads by an unclean election; acknowledged records may be lost",
            self.topic.name,
            self.key.index
        );
        // Or a group that had read further would skip new records.
        if self.image.feature_level() >= FeatureLevel::SECOND {
            self.state.lost_before = Some(LeaderEpoch(self.state.leader_epoch.0 + 1));
        }
        // The log that they were true to is no longer the partition's.
        self.state.eligible.clear();
        self.state.last_known.clear();
        self.install(node);
    }

    /// Only once nobody is sure to have everything, and all who may have it have reported.
    fn longest_log(&self) -> Option<NodeId> {
        let last_known = &self.state.last_known;
        if !self.state.eligible.is_empty() || last_known.iter().any(|node| self.owes_report(*node)) {
            return None;
        }
        let longest = last_known.iter().map(|node| self.length(*node)).max()?;
        self.state
            .replicas
            .iter()
            .copied()
            .find(|node| self.length(*node) == longest && self.is_active(*node))
    }

    /// Whether the logs are about to be compared, which beats a guess.
    fn expects_reports(&self) -> bool {
        let PartitionState { eligible, last_known, .. } = &self.state;
        eligible.is_empty() && last_known.len() > 1 && last_known.iter().all(|node| self.is_active(*node))
    }

    /// The longest reported log. Failing that, a node that owes no report, since one that does may be
    /// damaged; and then one that no move is filling, and the longest running, which are less likely to be empty.
    fn best_survivor(&self) -> Option<NodeId> {
        let active = self.state.replicas.iter().copied().filter(|node| self.is_active(*node));
        active.min_by_key(|&node| {
            let is_filling = !self.state.original_replicas().contains(&node);
            (
                Reverse(self.length(node)),
                self.owes_report(node),
                is_filling,
                self.image.broker(node).map(|it| it.epoch),
            )
        })
    }

    fn owes_report(&self, node: NodeId) -> bool {
        self.state.last_known.contains(&node) && self.length(node).is_none()
    }

    /// As reported by the node's present process, since the partition lost its leader.
    fn length(&self, node: NodeId) -> Option<Length> {
        let report = self.log_ends.0.get(&(self.key, node))?;
        let current = self.state.last_known.contains(&node)
            && report.leader_epoch == self.state.leader_epoch
            && report.incarnation == self.image.broker(node)?.incarnation;
        current.then_some(report.length)
    }
}
