//! Finds a segment's aborted transactions again when its `.txnindex` is rebuilt or truncated.

use super::Segment;
use super::index_format::AbortedTxn;
use super::indexer::SegmentIndexer;
use crate::protocol::record::{BatchHeader, TransactionMarker};
use crate::protocol::types::Offset;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::{Log, LogError};
use crate::storage::producer_state::ProducerStateTable;

/// Rebuilds a segment's `.txnindex` entries from its batches. It holds no producer state if the segment
/// cannot have aborted transactions.
#[derive(Default)]
pub(in crate::storage) struct TxnIndexBuilder(Option<ProducerStateTable>);

impl TxnIndexBuilder {
    pub fn observe(&mut self, header: &BatchHeader, batch: &[u8], indexer: &mut SegmentIndexer) {
        let ended =
            self.0.as_mut().and_then(|all| all.record(header, TransactionMarker::parse(header, batch), 0));
        if let Some(aborted) = ended.and_then(AbortedTxn::of) {
            indexer.observe_abort(&aborted);
        }
    }
}

impl Log {
    pub(in crate::storage) fn may_have_aborts(&self, segment: &Segment) -> bool {
        segment.base < self.state.borrow().aborts_end
            && segment.summary().is_none_or(|known| known.digest(FileKind::TxnIndex).len > 0)
    }

    /// A builder for the segment's batches from `offset` on. The caller holds `maintenance_lock`.
    pub(in crate::storage) async fn txn_index_builder_at(
        &self,
        segment: &Segment,
        offset: Offset,
    ) -> Result<TxnIndexBuilder, LogError> {
        if !self.may_have_aborts(segment) {
            return Ok(TxnIndexBuilder::default());
        }
        Ok(TxnIndexBuilder(Some(self.producers_at(offset).await?)))
    }
}
