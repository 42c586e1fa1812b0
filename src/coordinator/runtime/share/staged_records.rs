//! Scheduled records that have been copied out of their batches, and wait for a fetch.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::protocol::types::Offset;
use crate::storage::log::Records;

/// Of one share partition.
pub const MAX_BYTES: usize = 8 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 96;

#[derive(Default)]
pub(super) struct StagedRecords {
    /// By offset, each with its timestamp and as a batch of its own.
    batches: BTreeMap<i64, (i64, Bytes)>,
    pub size_bytes: usize,
}

impl StagedRecords {
    pub fn take(&mut self, offset: i64, max_bytes: usize) -> Option<Records> {
        self.batches.get(&offset).filter(|(_, batch)| batch.len() <= max_bytes)?;
        let (_, batch) = self.batches.remove(&offset)?;
        self.size_bytes -= ENTRY_OVERHEAD_BYTES + batch.len();
        Some(Records::of_chunk(batch, Offset(offset + 1)))
    }

    pub fn insert(&mut self, offset: i64, due_ms: i64, batch: Bytes) {
        let size_bytes = self.size_bytes + ENTRY_OVERHEAD_BYTES + batch.len();
        if size_bytes <= MAX_BYTES && !self.batches.contains_key(&offset) {
            self.batches.insert(offset, (due_ms, batch));
            self.size_bytes = size_bytes;
        }
    }

    pub fn drop_due_before(&mut self, wall_ms: i64) {
        for (_, (_, batch)) in self.batches.extract_if(.., |_, (due_ms, _)| *due_ms < wall_ms) {
            self.size_bytes -= ENTRY_OVERHEAD_BYTES + batch.len();
        }
    }
}
