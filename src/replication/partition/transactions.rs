//! Transaction verification on a leader. An admitted write or marker must be queued before any other task
//! runs.

use super::{Partition, PartitionError};
use crate::protocol::types::{ErrorCode, ProducerIdAndEpoch};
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
}
