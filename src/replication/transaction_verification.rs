//! What a partition's leader lets into its queue: a transaction's writes, and then its marker.
//!
//! The coordinator stamps each verification and each marker with its place in the journal. Whichever of
//! the two arrives after a later one is turned away. So a slow write cannot reopen a transaction that has
//! ended, and a repeated marker cannot end the next one. A new leader epoch starts with every gate shut,
//! and takes neither proofs nor markers that were meant for another.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset, Producer, ProducerId};

/// All shut gates are forgotten each time that this many gates have been added.
const MAX_SHUT_GATES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub coordinator_epoch: i32,
    pub journal_end: Offset,
}

/// Taken before a verification. It lapses when the gates forget anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    leader_epoch: LeaderEpoch,
    /// How often shut gates have been forgotten.
    purges: u64,
}

/// The coordinator's word that a write belongs to an open transaction.
#[derive(Clone, Copy, Debug)]
pub struct Proof {
    pub ticket: Ticket,
    pub stamp: Stamp,
}

#[derive(Clone, Copy)]
struct Gate {
    epoch: i16,
    stamp: Stamp,
    is_open: bool,
}

pub struct TransactionVerifier {
    ticket: Ticket,
    by_producer: BTreeMap<ProducerId, Gate>,
    max_gates: usize,
}

/// A producer's epoch and its coordinator's, as the log has them.
type Logged = Option<(i16, i32)>;

impl TransactionVerifier {
    pub fn new(leader_epoch: LeaderEpoch) -> Self {
        let ticket = Ticket { leader_epoch, purges: 0 };
        Self { ticket, by_producer: BTreeMap::new(), max_gates: MAX_SHUT_GATES }
    }

    /// `None` if the producer's transaction is verified already.
    pub fn ticket_for(&self, producer: Producer) -> Option<Ticket> {
        let gate = self.by_producer.get(&producer.id);
        gate.is_none_or(|gate| !gate.is_open || gate.epoch != producer.epoch).then_some(self.ticket)
    }

    pub fn admit_write(
        &mut self,
        producer: Producer,
        proof: Option<Proof>,
        logged: Logged,
    ) -> Result<(), ErrorCode> {
        let (epoch, coordinator_epoch) = self.epochs(producer.id, logged);
        if producer.epoch < epoch {
            return Err(ErrorCode::InvalidProducerEpoch);
        }
        let Some(ticket) = self.ticket_for(producer) else { return Ok(()) };
        match proof {
            Some(Proof { stamp, .. })
                if self.has_seen_later(producer.id, stamp)
                    && stamp.coordinator_epoch >= coordinator_epoch =>
            {
                Err(ErrorCode::InvalidTxnState)
            }
            Some(proof) if proof.ticket == ticket && proof.stamp.coordinator_epoch >= coordinator_epoch => {
                self.set(producer.id, Gate { epoch: producer.epoch, stamp: proof.stamp, is_open: true });
                Ok(())
            }
            // Something changed on the way here. Every client retries this code, and is verified afresh.
            _ => Err(ErrorCode::NotEnoughReplicas),
        }
    }

    /// Whether the marker is to be written. If not, its transaction has ended here already.
    pub fn admit_marker(
        &mut self,
        producer: Producer,
        stamp: Stamp,
        logged: Logged,
    ) -> Result<bool, ErrorCode> {
        let (epoch, coordinator_epoch) = self.epochs(producer.id, logged);
        if stamp.coordinator_epoch < coordinator_epoch {
            return Err(ErrorCode::TransactionCoordinatorFenced);
        }
        let is_due = producer.epoch >= epoch && !self.has_seen_later(producer.id, stamp);
        if is_due {
            self.set(producer.id, Gate { epoch: producer.epoch, stamp, is_open: false });
        }
        Ok(is_due)
    }

    /// The greatest of the log and of what is queued for it.
    fn epochs(&self, id: ProducerId, logged: Logged) -> (i16, i32) {
        let queued =
            self.by_producer.get(&id).map_or((-1, -1), |gate| (gate.epoch, gate.stamp.coordinator_epoch));
        logged.map_or(queued, |logged| (logged.0.max(queued.0), logged.1.max(queued.1)))
    }

    fn has_seen_later(&self, id: ProducerId, stamp: Stamp) -> bool {
        self.by_producer.get(&id).is_some_and(|gate| gate.stamp > stamp)
    }

    fn set(&mut self, id: ProducerId, gate: Gate) {
        if self.by_producer.len() >= self.max_gates {
            self.by_producer.retain(|_, gate| gate.is_open);
            self.max_gates = self.by_producer.len() + MAX_SHUT_GATES;
            self.ticket.purges += 1;
        }
        self.by_producer.insert(id, gate);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRODUCER: Producer = Producer { id: ProducerId(1), epoch: 3 };

    fn stamp(coordinator_epoch: i32, end: i64) -> Stamp {
        Stamp { coordinator_epoch, journal_end: Offset(end) }
    }

    fn proof(gates: &TransactionVerifier, end: i64) -> Option<Proof> {
        Some(Proof { ticket: gates.ticket_for(PRODUCER).unwrap(), stamp: stamp(0, end) })
    }

    #[test]
    fn a_write_that_its_marker_overtook_opens_nothing() {
        let mut gates = TransactionVerifier::new(LeaderEpoch(0));
        let slow = proof(&gates, 5);
        assert_eq!(gates.admit_marker(PRODUCER, stamp(0, 6), None), Ok(true));
        assert_eq!(gates.admit_write(PRODUCER, slow, None), Err(ErrorCode::InvalidTxnState));
        assert!(gates.admit_write(PRODUCER, None, None).is_err());
    }

    #[test]
    fn a_repeated_marker_does_not_end_the_next_transaction() {
        let mut gates = TransactionVerifier::new(LeaderEpoch(0));
        assert_eq!([(); 2].map(|()| gates.admit_marker(PRODUCER, stamp(0, 6), None)), [Ok(true); 2]);
        gates.admit_write(PRODUCER, proof(&gates, 8), None).unwrap();
        assert_eq!(gates.admit_marker(PRODUCER, stamp(0, 6), None), Ok(false));
        assert_eq!(gates.admit_write(PRODUCER, None, None), Ok(()));
    }

    #[test]
    fn an_old_coordinator_and_an_old_producer_are_fenced_by_what_the_log_holds() {
        let mut gates = TransactionVerifier::new(LeaderEpoch(0));
        assert_eq!(
            gates.admit_marker(PRODUCER, stamp(0, 9), Some((3, 1))),
            Err(ErrorCode::TransactionCoordinatorFenced)
        );
        assert_eq!(
            gates.admit_write(PRODUCER, proof(&gates, 9), Some((3, 1))),
            Err(ErrorCode::NotEnoughReplicas)
        );
        assert_eq!(
            gates.admit_write(PRODUCER, proof(&gates, 9), Some((4, 0))),
            Err(ErrorCode::InvalidProducerEpoch)
        );
    }

    #[test]
    fn a_proof_lapses_when_the_gates_may_have_forgotten_its_marker() {
        let mut gates = TransactionVerifier::new(LeaderEpoch(0));
        let slow = proof(&gates, 5);
        assert_eq!(
            TransactionVerifier::new(LeaderEpoch(1)).admit_write(PRODUCER, slow, None),
            Err(ErrorCode::NotEnoughReplicas)
        );
        for id in 1..20_000 {
            gates.admit_marker(Producer { id: ProducerId(id), ..PRODUCER }, stamp(0, 6), None).unwrap();
        }
        assert_eq!(gates.admit_write(PRODUCER, slow, None), Err(ErrorCode::NotEnoughReplicas));
    }
}
