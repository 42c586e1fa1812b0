//! The control batch that ends a transaction in one partition.

use bytes::Buf;

use super::{BatchBuilder, BatchHeader, Codec, Inflater, VerifiedBatch, records};
use crate::protocol::types::ProducerId;

const VERSION: [u8; 2] = [0; 2];
const ABORT: i16 = 0;
const COMMIT: i16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionMarker {
    pub is_commit: bool,
    pub coordinator_epoch: i32,
}

impl TransactionMarker {
    /// `None` for any other batch, and for a marker that compaction has emptied.
    pub fn parse(header: &BatchHeader, batch: &[u8]) -> Option<Self> {
        if !header.is_control() {
            return None;
        }
        let mut inflater = Inflater::default();
        let record = records(batch, &mut inflater, 0).ok()?.next()?.ok()?;
        let kind = record.key?.get(VERSION.len()..)?.try_get_i16().ok()?;
        let coordinator_epoch = record.value?.get(VERSION.len()..)?.try_get_i32().ok()?;
        matches!(kind, ABORT | COMMIT).then_some(Self { is_commit: kind == COMMIT, coordinator_epoch })
    }

    pub fn to_batch(self, producer: ProducerId, epoch: i16, now_ms: i64) -> VerifiedBatch {
        let key = [VERSION, if self.is_commit { COMMIT } else { ABORT }.to_be_bytes()].concat();
        let value = [&VERSION[..], &self.coordinator_epoch.to_be_bytes()].concat();
        let mut batch =
            BatchBuilder::new(Codec::None).with_producer(producer, epoch, -1).in_transaction().control();
        batch.push(now_ms, Some(&key), Some(&value), &[]);
        batch.finish().expect("a marker is small")
    }
}
