//! Transaction verification on a leader. An admitted write or marker must be queued before any other task
//! runs.

use super::{Partition, PartitionError};
use crate::protocol::types::{ErrorCode, Offset, ProducerIdAndEpoch};
use crate::replication::transaction_verification::{
    CoordinatorPosition, VerificationGuard, VerificationProof,
};

impl Partition {
    /// `None` if the producer's next write needs no verification.
    pub fn verification_guard(
        &self,
        producer: ProducerIdAndEpoch,
    ) -> Result<Option<VerificationGuard>, PartitionError> {
        self.with_leader(|leader| leader.verifier.verification_guard(producer))
    }

    pub fn fence_transactional_write(
        &self,
        producer: ProducerIdAndEpoch,
        proof: Option<VerificationProof>,
    ) -> Result<(), PartitionError> {
        let logged = self.log()?.producer_epochs(producer.id);
        self.with_leader(|leader| leader.verifier.fence_transactional_write(producer, proof, logged))?
            .map_err(PartitionError::Unverified)
    }

    /// Whether the marker is to be written.
    pub fn admit_marker(
        &self,
        producer: ProducerIdAndEpoch,
        position: CoordinatorPosition,
    ) -> Result<bool, ErrorCode> {
        let logged = self.log().map_err(|error| error.code())?.producer_epochs(producer.id);
        self.with_leader(|leader| leader.verifier.admit_marker(producer, position, logged))
            .map_err(|error| error.code())?
    }

    /// Where the transaction that an operator wants to abort began, if the producer has one open.
    pub fn transaction_to_abort(
        &self,
        producer: ProducerIdAndEpoch,
        coordinator_epoch: i32,
    ) -> Result<Option<Offset>, ErrorCode> {
        self.leader_epoch().map_err(|error| error.code())?;
        match self.log().map_err(|error| error.code())?.producer(producer.id) {
            Some(known) if known.epoch != producer.epoch => Err(ErrorCode::InvalidProducerEpoch),
            Some(known) if known.coordinator_epoch > coordinator_epoch => {
                Err(ErrorCode::TransactionCoordinatorFenced)
            }
            known => Ok(known.and_then(|known| known.open_since)),
        }
    }

    /// The coordinator epoch for the marker, unless the transaction that began at `first_offset` has ended.
    pub fn admit_operator_abort(
        &self,
        producer: ProducerIdAndEpoch,
        first_offset: Offset,
    ) -> Result<Option<i32>, ErrorCode> {
        let log = self.log().map_err(|error| error.code())?;
        if log.producer(producer.id).is_none_or(|known| known.open_since != Some(first_offset)) {
            return Ok(None);
        }
        let logged = log.producer_epochs(producer.id);
        self.with_leader(|leader| leader.verifier.admit_operator_abort(producer, logged))
            .map_err(|error| error.code())
    }
}
