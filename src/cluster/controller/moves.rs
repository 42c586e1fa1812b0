//! Reassignment. A partition gains its new replicas first, and sheds the old once the new are in sync.

use super::Refused;
use super::draft::{Draft, keys_of};
use super::partition::Partition;
use super::placement::{Placer, check_replicas};
use crate::cluster::metadata::{Command, Move};
use crate::protocol::types::{ErrorCode, NodeId, OFFSETS_TOPIC, PartitionKey, TRANSACTIONS_TOPIC};

impl Draft<'_> {
    pub fn reassign(
        &mut self,
        targets: Vec<(PartitionKey, Option<Vec<NodeId>>)>,
    ) -> Vec<Result<(), Refused>> {
        let reassign = |(key, target)| {
            self.edit(key, |partition| match target {
                Some(target) => partition.start_move(target),
                None => partition.cancel_move(),
            })
        };
        targets.into_iter().map(reassign).collect()
    }

    pub fn set_move_rate(&mut self, bytes_per_second: Option<u64>) -> Result<(), Refused> {
        if bytes_per_second == Some(0) {
            return Err(Refused::new(ErrorCode::InvalidRequest, "at a rate of 0 no move would ever end"));
        }
        if bytes_per_second != self.image.move_bytes_per_second() {
            self.push(Command::SetMoveRate(bytes_per_second));
        }
        Ok(())
    }

    /// A journal that was created in a small cluster gains replicas as brokers join, up to its setting.
    pub fn grow_internal_topics(&mut self) {
        let image = self.image.clone();
        let active = image.brokers().filter(|broker| broker.is_active()).count();
        for topic in [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].into_iter().filter_map(|name| image.topic(name)) {
            let Some(journal) = self.config.journal(&topic.name) else { continue };
            let (wanted, mut placer) = (active.min(journal.replicas), None);
            for (key, state) in keys_of(topic).zip(&topic.partitions) {
                if state.replicas.len() < wanted && state.moving.is_none() && state.leader.is_some() {
                    let placer = placer.get_or_insert_with(|| Placer::new(&image, topic.id));
                    let target = placer.extend(state.replicas.clone(), wanted);
                    _ = self.edit(key, |partition| partition.start_move(target));
                }
            }
        }
    }
}

impl Partition<'_> {
    pub fn finish_move(&mut self) {
        let Some(Move { target, .. }) = &self.state.moving else { return };
        if target.iter().all(|node| self.state.isr.contains(node) && self.is_active(*node)) {
            self.set_replicas(target.clone(), None).expect("the target is in sync");
        }
    }

    fn start_move(&mut self, target: Vec<NodeId>) -> Result<(), Refused> {
        check_replicas(self.image, &target)?;
        let original = self.state.original_replicas().to_vec();
        let leaving = original.iter().filter(|node| !target.contains(node));
        let both: Vec<_> = target.iter().chain(leaving).copied().collect();
        let same_nodes = both.len() == target.len() && both.len() == original.len();
        self.set_replicas(both, (!same_nodes).then_some(Move { target, original }))
    }

    fn cancel_move(&mut self) -> Result<(), Refused> {
        match &self.state.moving {
            Some(moving) => self.set_replicas(moving.original.clone(), None),
            None => {
                Err(Refused::new(ErrorCode::NoReassignmentInProgress, "the partition is not being moved"))
            }
        }
    }

    fn set_replicas(&mut self, replicas: Vec<NodeId>, moving: Option<Move>) -> Result<(), Refused> {
        let state = &self.state;
        let best =
            [&state.isr, &state.eligible, &state.last_known].into_iter().find(|nodes| !nodes.is_empty());
        if best.is_some_and(|nodes| !nodes.iter().any(|node| replicas.contains(node))) {
            let message =
                "that would remove every replica that has all the records. Wait until another is in sync";
            return Err(Refused::new(ErrorCode::InvalidReplicaAssignment, message));
        }
        let removed: Vec<_> =
            state.replicas.iter().copied().filter(|node| !replicas.contains(node)).collect();
        for node in &removed {
            self.forfeit(*node);
        }
        // A removed replica deletes its copy, so the leader must forget how far it had come.
        self.raises_leader_epoch |= !removed.is_empty() && self.state.leader.is_some();
        self.state.last_known.retain(|node| replicas.contains(node));
        (self.state.replicas, self.state.moving) = (replicas, moving);
        Ok(())
    }
}
