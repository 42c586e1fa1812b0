//! Partition reassignment. The new replicas are added first, and the old ones are removed once the new ones
//! are in sync.

use super::ControllerError;
use super::draft::{MetadataDraft, partition_keys};
use super::partition_change::PartitionChange;
use super::placement::{ReplicaPlacer, check_replicas};
use crate::cluster::metadata::{MetadataCommand, Reassignment};
use crate::protocol::types::{
    ErrorCode, NodeId, OFFSETS_TOPIC, PartitionKey, SCHEMAS_TOPIC, TRANSACTIONS_TOPIC,
};

impl MetadataDraft<'_> {
    pub fn reassign(
        &mut self,
        targets: Vec<(PartitionKey, Option<Vec<NodeId>>)>,
    ) -> Vec<Result<(), ControllerError>> {
        let reassign = |(key, target)| {
            self.edit(key, |partition| match target {
                Some(target) => partition.start_reassignment(target),
                None => partition.cancel_reassignment(),
            })
        };
        targets.into_iter().map(reassign).collect()
    }

    pub fn set_reassignment_rate(&mut self, bytes_per_second: Option<u64>) -> Result<(), ControllerError> {
        if bytes_per_second == Some(0) {
            return Err(ControllerError::new(
                ErrorCode::InvalidRequest,
                "the rate must be above 0, or no reassignment would ever finish",
            ));
        }
        if bytes_per_second != self.image.move_bytes_per_second() {
            self.push(MetadataCommand::SetMoveRate(bytes_per_second));
        }
        Ok(())
    }

    /// An internal topic that was created in a small cluster gains replicas as brokers join, up to its
    /// configured replication factor.
    pub fn add_internal_topic_replicas(&mut self) {
        let image = self.image.clone();
        let active = image.data_brokers().filter(|broker| broker.is_active()).count();
        for topic in [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, SCHEMAS_TOPIC]
            .into_iter()
            .filter_map(|name| image.topic(name))
        {
            let Some(state_topic) = self.config.state_topic(&topic.name) else { continue };
            let (wanted, mut placer) = (active.min(state_topic.replicas), None);
            for (key, state) in partition_keys(topic).zip(&topic.partitions) {
                if state.replicas.len() < wanted && state.reassignment.is_none() && state.leader.is_some() {
                    let placer = placer.get_or_insert_with(|| ReplicaPlacer::new(&image, topic.id));
                    let target = placer.extend(state.replicas.clone(), wanted);
                    _ = self.edit(key, |partition| partition.start_reassignment(target));
                }
            }
        }
    }
}

impl PartitionChange<'_> {
    pub fn maybe_complete_reassignment(&mut self) {
        let Some(Reassignment { target, .. }) = &self.state.reassignment else { return };
        if target.iter().all(|node| self.state.isr.contains(node) && self.is_active(*node)) {
            self.set_replicas(target.clone(), None).expect("the target is in sync");
        }
    }

    fn start_reassignment(&mut self, target: Vec<NodeId>) -> Result<(), ControllerError> {
        check_replicas(self.image, &target)?;
        let original = self.state.original_replicas().to_vec();
        let leaving = original.iter().filter(|node| !target.contains(node));
        let both: Vec<_> = target.iter().chain(leaving).copied().collect();
        let same_nodes = both.len() == target.len() && both.len() == original.len();
        self.set_replicas(both, (!same_nodes).then_some(Reassignment { target, original }))
    }

    fn cancel_reassignment(&mut self) -> Result<(), ControllerError> {
        match &self.state.reassignment {
            Some(reassignment) => self.set_replicas(reassignment.original.clone(), None),
            None => Err(ControllerError::new(
                ErrorCode::NoReassignmentInProgress,
                "the partition has no reassignment in progress",
            )),
        }
    }

    fn set_replicas(
        &mut self,
        replicas: Vec<NodeId>,
        reassignment: Option<Reassignment>,
    ) -> Result<(), ControllerError> {
        let state = &self.state;
        let best =
            [&state.isr, &state.eligible, &state.last_known].into_iter().find(|nodes| !nodes.is_empty());
        if best.is_some_and(|nodes| !nodes.iter().any(|node| replicas.contains(node))) {
            let message =
                "that would remove every replica that has all the records. Wait until another is in sync";
            return Err(ControllerError::new(ErrorCode::InvalidReplicaAssignment, message));
        }
        let removed: Vec<_> =
            state.replicas.iter().copied().filter(|node| !replicas.contains(node)).collect();
        for node in &removed {
            self.remove_from_isr_and_elr(*node);
        }
        // A removed replica deletes its log, so a new leader epoch must make the leader forget that replica's
        // log end.
        self.raises_leader_epoch |= !removed.is_empty() && self.state.leader.is_some();
        self.state.last_known.retain(|node| replicas.contains(node));
        (self.state.replicas, self.state.reassignment) = (replicas, reassignment);
        Ok(())
    }
}
