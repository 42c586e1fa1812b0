//! Transaction verification on a leader. An admitted write or marker must be queued before any other task
//! runs.

use super::{Partition, PartitionError};
use crate::protocol::types::{ErrorCode, Producer};
use crate::replication::transaction_verification::{Proof, Stamp, Ticket};

impl Partition {
    /// `None` if the producer's next write needs no verification.
    // RENAME: verification_guard
    pub fn ticket_for(&self, producer: Producer) -> Result<Option<Ticket>, PartitionError> {
        self.with_leader(|leader| leader.verifier.ticket_for(producer))
    }

    pub fn admit_write(&self, producer: Producer, proof: Option<Proof>) -> Result<(), PartitionError> {
        let logged = self.log()?.producer_epochs(producer.id);
        self.with_leader(|leader| leader.verifier.admit_write(producer, proof, logged))?
            .map_err(PartitionError::Unverified)
    }

    /// Whether the marker is to be written.
    pub fn admit_marker(&self, producer: Producer, position: Stamp) -> Result<bool, ErrorCode> {
        let logged = self.log().map_err(|error| error.code())?.producer_epochs(producer.id);
        self.with_leader(|leader| leader.verifier.admit_marker(producer, position, logged))
            .map_err(|error| error.code())?
    }
}
