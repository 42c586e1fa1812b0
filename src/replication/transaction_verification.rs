//! Transaction verification: which transactional writes and markers a partition's leader admits to its queue.
//!
//! The coordinator tags each verification and each marker with its position in the transaction state
//! partition. One that arrives after a later one is rejected. So a slow write cannot reopen a transaction
//! that has ended, and a repeated marker cannot end the next one. A new leader epoch starts with no verified
//! transaction, and accepts neither proofs nor markers that were meant for another epoch.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset, ProducerId, ProducerIdAndEpoch};

/// The entries of ended transactions are evicted each time this many entries have been added.
const MAX_ENDED_TRANSACTIONS: usize = 10_000;

/// The coordinator's epoch and the end of its state partition. It orders verifications and markers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CoordinatorPosition {
    pub coordinator_epoch: i32,
    pub state_partition_end: Offset,
}

/// Taken before a verification starts. It becomes invalid when the leader epoch changes or entries are
/// evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerificationGuard {
    leader_epoch: LeaderEpoch,
    /// How many times the entries of ended transactions have been evicted.
    evictions: u64,
}

/// The coordinator's confirmation that a write belongs to an open transaction.
#[derive(Clone, Copy, Debug)]
pub struct VerificationProof {
    pub guard: VerificationGuard,
    pub position: CoordinatorPosition,
}

#[derive(Clone, Copy)]
struct VerificationEntry {
    epoch: i16,
    position: CoordinatorPosition,
    is_open: bool,
}

pub struct TransactionVerifier {
    guard: VerificationGuard,
    by_producer: BTreeMap<ProducerId, VerificationEntry>,
    max_entries: usize,
}

/// The producer epoch and the coordinator epoch that the log holds for a producer.
type LoggedEpochs = Option<(i16, i32)>;

impl TransactionVerifier {
    pub fn new(leader_epoch: LeaderEpoch) -> Self {
        let guard = VerificationGuard { leader_epoch, evictions: 0 };
        Self { guard, by_producer: BTreeMap::new(), max_entries: MAX_ENDED_TRANSACTIONS }
    }

    /// `None` if the producer's transaction is verified already.
    pub fn verification_guard(&self, producer: ProducerIdAndEpoch) -> Option<VerificationGuard> {
        let entry = self.by_producer.get(&producer.id);
        entry.is_none_or(|entry| !entry.is_open || entry.epoch != producer.epoch).then_some(self.guard)
    }

    pub fn fence_transactional_write(
        &mut self,
        producer: ProducerIdAndEpoch,
        proof: Option<VerificationProof>,
        logged: LoggedEpochs,
    ) -> Result<(), ErrorCode> {
        let (epoch, coordinator_epoch) = self.epochs(producer.id, logged);
        if producer.epoch < epoch {
            return Err(ErrorCode::InvalidProducerEpoch);
        }
        let Some(guard) = self.verification_guard(producer) else { return Ok(()) };
        match proof {
            Some(VerificationProof { position, .. })
                if self.has_seen_later(producer.id, position)
                    && position.coordinator_epoch >= coordinator_epoch =>
            {
                Err(ErrorCode::InvalidTxnState)
            }
            Some(proof) if proof.guard == guard && proof.position.coordinator_epoch >= coordinator_epoch => {
                self.set(
                    producer.id,
                    VerificationEntry { epoch: producer.epoch, position: proof.position, is_open: true },
                );
                Ok(())
            }
            // The leader or the coordinator changed during verification, or entries were evicted. Every
            // client retries this error, and the retry is verified again.
            _ => Err(ErrorCode::NotEnoughReplicas),
        }
    }

    /// Whether the marker is to be written. If not, its transaction has ended here already.
    pub fn admit_marker(
        &mut self,
        producer: ProducerIdAndEpoch,
        position: CoordinatorPosition,
        logged: LoggedEpochs,
    ) -> Result<bool, ErrorCode> {
        let (epoch, coordinator_epoch) = self.epochs(producer.id, logged);
        if position.coordinator_epoch < coordinator_epoch {
            return Err(ErrorCode::TransactionCoordinatorFenced);
        }
        let is_due = producer.epoch >= epoch && !self.has_seen_later(producer.id, position);
        if is_due {
            self.set(producer.id, VerificationEntry { epoch: producer.epoch, position, is_open: false });
        }
        Ok(is_due)
    }

    /// The coordinator epoch for an operator's marker, which must fence no coordinator. `None` if a marker or a
    /// write of a later producer epoch is ahead of it.
    pub fn admit_operator_abort(
        &mut self,
        producer: ProducerIdAndEpoch,
        logged: LoggedEpochs,
    ) -> Option<i32> {
        let (epoch, coordinator_epoch) = self.epochs(producer.id, logged);
        if let Some(entry) = self.by_producer.get_mut(&producer.id).filter(|it| it.epoch == producer.epoch) {
            entry.is_open = false;
        }
        (epoch == producer.epoch).then_some(coordinator_epoch.max(0))
    }

    /// The highest producer epoch and coordinator epoch in the log or the write queue.
    fn epochs(&self, id: ProducerId, logged: LoggedEpochs) -> (i16, i32) {
        let queued = self
            .by_producer
            .get(&id)
            .map_or((-1, -1), |entry| (entry.epoch, entry.position.coordinator_epoch));
        logged.map_or(queued, |logged| (logged.0.max(queued.0), logged.1.max(queued.1)))
    }

    fn has_seen_later(&self, id: ProducerId, position: CoordinatorPosition) -> bool {
        self.by_producer.get(&id).is_some_and(|entry| entry.position > position)
    }

    fn set(&mut self, id: ProducerId, entry: VerificationEntry) {
        if self.by_producer.len() >= self.max_entries {
            self.by_producer.retain(|_, entry| entry.is_open);
            self.max_entries = self.by_producer.len() + MAX_ENDED_TRANSACTIONS;
            self.guard.evictions += 1;
        }
        self.by_producer.insert(id, entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRODUCER: ProducerIdAndEpoch = ProducerIdAndEpoch { id: ProducerId(1), epoch: 3 };

    fn position(coordinator_epoch: i32, end: i64) -> CoordinatorPosition {
        CoordinatorPosition { coordinator_epoch, state_partition_end: Offset(end) }
    }

    fn proof(verifier: &TransactionVerifier, end: i64) -> Option<VerificationProof> {
        Some(VerificationProof {
            guard: verifier.verification_guard(PRODUCER).unwrap(),
            position: position(0, end),
        })
    }

    #[test]
    fn a_write_that_its_marker_overtook_opens_nothing() {
        let mut verifier = TransactionVerifier::new(LeaderEpoch(0));
        let slow = proof(&verifier, 5);
        assert_eq!(verifier.admit_marker(PRODUCER, position(0, 6), None), Ok(true));
        assert_eq!(verifier.fence_transactional_write(PRODUCER, slow, None), Err(ErrorCode::InvalidTxnState));
        assert!(verifier.fence_transactional_write(PRODUCER, None, None).is_err());
    }

    #[test]
    fn a_repeated_marker_does_not_end_the_next_transaction() {
        let mut verifier = TransactionVerifier::new(LeaderEpoch(0));
        assert_eq!([(); 2].map(|()| verifier.admit_marker(PRODUCER, position(0, 6), None)), [Ok(true); 2]);
        verifier.fence_transactional_write(PRODUCER, proof(&verifier, 8), None).unwrap();
        assert_eq!(verifier.admit_marker(PRODUCER, position(0, 6), None), Ok(false));
        assert_eq!(verifier.fence_transactional_write(PRODUCER, None, None), Ok(()));
    }

    #[test]
    fn an_old_coordinator_and_an_old_producer_are_fenced_by_what_the_log_holds() {
        let mut verifier = TransactionVerifier::new(LeaderEpoch(0));
        assert_eq!(
            verifier.admit_marker(PRODUCER, position(0, 9), Some((3, 1))),
            Err(ErrorCode::TransactionCoordinatorFenced)
        );
        assert_eq!(
            verifier.fence_transactional_write(PRODUCER, proof(&verifier, 9), Some((3, 1))),
            Err(ErrorCode::NotEnoughReplicas)
        );
        assert_eq!(
            verifier.fence_transactional_write(PRODUCER, proof(&verifier, 9), Some((4, 0))),
            Err(ErrorCode::InvalidProducerEpoch)
        );
    }

    #[test]
    fn a_proof_is_invalid_once_its_marker_may_have_been_evicted() {
        let mut verifier = TransactionVerifier::new(LeaderEpoch(0));
        let slow = proof(&verifier, 5);
        assert_eq!(
            TransactionVerifier::new(LeaderEpoch(1)).fence_transactional_write(PRODUCER, slow, None),
            Err(ErrorCode::NotEnoughReplicas)
        );
        for id in 1..20_000 {
            verifier
                .admit_marker(ProducerIdAndEpoch { id: ProducerId(id), ..PRODUCER }, position(0, 6), None)
                .unwrap();
        }
        assert_eq!(
            verifier.fence_transactional_write(PRODUCER, slow, None),
            Err(ErrorCode::NotEnoughReplicas)
        );
    }
}
