//! A step's worth of batches, with what the helper thread has to know of them.

use bytes::Bytes;

use crate::protocol::record::BatchHeader;
use crate::storage::log::Aborted;

#[derive(Clone)]
pub struct Chunk {
    pub batches: Bytes,
    /// By producer, then by marker.
    aborted: Vec<Aborted>,
}

impl Chunk {
    pub fn new(batches: Bytes, mut aborted: Vec<Aborted>) -> Self {
        aborted.sort_unstable_by_key(|each| (each.producer, each.marker));
        Self { batches, aborted }
    }

    /// The aborted transaction that `batch` is data or the marker of.
    pub fn abort_of(&self, batch: &BatchHeader) -> Option<&Aborted> {
        let (producer, offset) = (batch.producer_id, batch.base_offset);
        let place = self.aborted.partition_point(|each| (each.producer, each.marker) < (producer, offset));
        self.aborted
            .get(place)
            .filter(|it| batch.is_transactional() && it.producer == producer && it.first <= offset)
    }
}
