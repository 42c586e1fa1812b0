//! One step's batches for the helper thread, with the aborted transactions among them.

use bytes::Bytes;

use crate::protocol::record::BatchHeader;
use crate::storage::log::AbortedTxn;

#[derive(Clone)]
pub struct CompactionChunk {
    pub batches: Bytes,
    /// Sorted by producer, then by marker.
    aborted: Vec<AbortedTxn>,
}

impl CompactionChunk {
    pub fn new(batches: Bytes, mut aborted: Vec<AbortedTxn>) -> Self {
        aborted.sort_unstable_by_key(|each| (each.producer, each.marker));
        Self { batches, aborted }
    }

    /// The aborted transaction that `batch` belongs to, as data or as its marker.
    pub fn abort_of(&self, batch: &BatchHeader) -> Option<&AbortedTxn> {
        let (producer, offset) = (batch.producer_id, batch.base_offset);
        let index = self.aborted.partition_point(|each| (each.producer, each.marker) < (producer, offset));
        self.aborted
            .get(index)
            .filter(|it| batch.is_transactional() && it.producer == producer && it.first <= offset)
    }
}
