//! Queries on a log's producer state, and the expiry of idle producers.

use crate::protocol::record::BatchHeader;
use crate::protocol::types::{Offset, ProducerId};
use crate::storage::log::Log;
use crate::storage::producer_state::{ProducerDescription, RetryBudget};

/// A longer list would stall the shard, and make a response of many megabytes.
const MAX_DESCRIBED_PRODUCERS: usize = 100_000;

impl Log {
    pub async fn expire_producers(&self, expiration_ms: i64) {
        let (mut after, mut pacer) = (None, self.manager.io.pacer());
        loop {
            after = self.state.borrow_mut().producers.expire(after, self.manager.uptime_ms(), expiration_ms);
            if after.is_none() {
                return;
            }
            pacer.pace().await;
        }
    }

    pub fn producer_count(&self) -> usize {
        self.state.borrow().producers.count()
    }

    pub fn producer(&self, id: ProducerId) -> Option<ProducerDescription> {
        self.state.borrow().producers.describe(id)
    }

    pub fn oldest_open_transaction(&self) -> Option<ProducerDescription> {
        let (_, id) = self.state.borrow().producers.open_transactions().next()?;
        self.producer(id)
    }

    /// The producer's epoch, and the coordinator epoch of its last marker or -1.
    pub fn producer_epochs(&self, id: ProducerId) -> Option<(i16, i32)> {
        self.producer(id).map(|known| (known.epoch, known.coordinator_epoch))
    }

    /// Whether the producer's next sequence is known. A batch of an earlier epoch does not count, since a marker can
    /// replace it at any moment.
    pub fn knows_sequence_of(&self, batch: &BatchHeader) -> bool {
        self.producer(batch.producer_id)
            .is_some_and(|known| known.last_sequence >= 0 && known.epoch >= batch.producer_epoch)
    }

    pub fn has_producer_settled_since(&self, id: ProducerId, offset: Offset) -> bool {
        self.state.borrow().producers.has_settled_since(id, offset)
    }

    pub fn retry_budget(&self) -> RetryBudget {
        self.manager.retry_budget.clone()
    }

    pub fn producers(&self) -> Vec<ProducerDescription> {
        self.state.borrow().producers.describe_up_to(MAX_DESCRIBED_PRODUCERS)
    }
}
