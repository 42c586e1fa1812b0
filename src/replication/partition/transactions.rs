//! A leader's gates for transactions. What passes one must be queued before anything else happens.

use super::{Partition, PartitionError};
use crate::protocol::types::{ErrorCode, Producer};
use crate::replication::transaction_verification::{Proof, Stamp, Ticket};

impl Partition {
    /// `None` if the producer's next write needs no verification.
    pub fn ticket_for(&self, producer: Producer) -> Result<Option<Ticket>, PartitionError> {
        self.leading(|leader| leader.gates.ticket_for(producer))
    }

    pub fn admit_write(&self, producer: Producer, proof: Option<Proof>) -> Result<(), PartitionError> {
        let logged = self.log()?.producer_epochs(producer.id);
        self.leading(|leader| leader.gates.admit_write(producer, proof, logged))?
            .map_err(PartitionError::Unverified)
    }

    /// Whether the marker is to be written.
    pub fn admit_marker(&self, producer: Producer, stamp: Stamp) -> Result<bool, ErrorCode> {
        let logged = self.log().map_err(|error| error.code())?.producer_epochs(producer.id);
        self.leading(|leader| leader.gates.admit_marker(producer, stamp, logged))
            .map_err(|error| error.code())?
    }
}
