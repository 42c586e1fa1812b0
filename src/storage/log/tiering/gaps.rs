//! The gap that a log has after it has skipped lost offsets. The bucket may still have their records.
//!
//! The leader notes that in the manifest, and replicas then evict what precedes the gap. A consumer that passed the gap
//! before that would never come back, so each replica also works it out for its own reads.

use crate::config::RemoteStorage;
use crate::protocol::types::Offset;
use crate::runtime::io::bucket::BucketError;
use crate::storage::bucket::RemoteLog;
use crate::storage::log::segment::scanner::verified_batches;
use crate::storage::log::{Log, LogError, ReadLimits, Records};

/// The first may have been sent before the gap was made.
const CONFIRMATIONS_NEEDED: u64 = 2;

/// Where a log and the bucket's history stop having the same records.
pub struct Divergence {
    pub from: Offset,
    /// Whether the log has skipped all the rest of the history, and so has no other records at those offsets.
    pub is_skipped: bool,
}

impl Log {
    /// `None` if the log agrees with the history, or the manifest already says that the history counts.
    pub async fn divergence_from(&self, remote: &RemoteLog) -> Result<Option<Divergence>, LogError> {
        let end = remote.history.end();
        loop {
            let local_start = self.local_start_offset();
            if self.config().remote_storage != RemoteStorage::Tiered
                || end <= local_start.max(remote.overrides_before)
                || self.agrees_with(remote, end)
            {
                return Ok(None);
            }
            let from = self.last_agreement(remote).clamp(local_start, end);
            let next = match self
                .read_without_read_ahead(from, ReadLimits { max_bytes: 1, ..ReadLimits::STEP })
                .await
            {
                Err(LogError::OutOfRange { .. }) if local_start != self.local_start_offset() => continue,
                read => read?,
            };
            let next = next.chunks.first().and_then(|chunk| verified_batches(chunk).next());
            let is_skipped = next.is_some_and(|(batch, _)| batch.base_offset >= end);
            return Ok(Some(Divergence { from, is_skipped }));
        }
    }

    fn last_agreement(&self, remote: &RemoteLog) -> Offset {
        let ends = remote.epochs.iter().skip(1).map(|(_, start)| *start).chain([remote.end()]);
        let shared = remote.epochs.iter().zip(ends).filter_map(|(&(epoch, _), end)| {
            self.end_of_epoch(epoch).filter(|(found, _)| *found == epoch).map(|(_, own_end)| own_end.min(end))
        });
        shared.last().unwrap_or_default()
    }

    /// Whether the disk has a gap after `offset` that the bucket might fill.
    pub(in crate::storage::log) fn has_gap_after(&self, offset: Offset) -> bool {
        self.manager.bucket.get().is_some()
            && offset.max(self.local_start_offset()) < self.state.borrow().checkpoint.gaps_end
    }

    /// The offset before which consumers get the bucket's records, and not the disk's.
    pub(in crate::storage::log) async fn served_history_end(&self) -> Result<Offset, LogError> {
        let Some(remote) = self.remote().filter(|_| self.has_gap_after(Offset(0))) else {
            return Ok(self.local_start_offset());
        };
        let is_skipped = Box::pin(self.divergence_from(&remote)).await?.is_some_and(|it| it.is_skipped);
        let end = remote.history.end();
        Ok(self.local_start_offset().max(if is_skipped { end } else { remote.overrides_before.min(end) }))
    }

    /// The end of the last gap, while the manifest that this shard knows may be older than that gap.
    pub(in crate::storage::log) fn unchecked_gap_end(&self) -> Option<Offset> {
        let reader = self.manager.bucket.get().filter(|_| self.has_gap_after(Offset(0)))?;
        let (end, count) = (self.state.borrow().checkpoint.gaps_end, reader.confirmation_count.get());
        let (_, seen_at) = self.gap_seen_at.get().filter(|(seen, _)| *seen == end).unwrap_or((end, count));
        self.gap_seen_at.set(Some((end, seen_at)));
        let is_tiered = self.config().remote_storage == RemoteStorage::Tiered;
        (is_tiered && count < seen_at + CONFIRMATIONS_NEEDED).then_some(end)
    }
}

impl Records {
    /// Ends a read from `offset` before skipped offsets, and before a transaction that was aborted because of them.
    pub(in crate::storage::log) fn stop_before_gap(
        mut self,
        offset: Offset,
        gap_end: Offset,
    ) -> Result<Self, LogError> {
        let mut end = offset;
        for (batch, _) in self.chunks.iter().flat_map(|chunk| verified_batches(chunk)) {
            // A skip ends in an empty batch, unlike the gaps that an earlier compaction has left.
            if batch.base_offset > end && batch.record_count == 0 {
                break;
            }
            end = batch.next_offset();
        }
        let interrupted = self.aborted.iter().filter(|it| it.first < gap_end && it.marker >= gap_end);
        let end = interrupted.map(|it| it.first).fold(end, Offset::min).max(offset);
        if end == offset && self.next > offset {
            return Err(BucketError::pending().into());
        }
        self.cut_at(end);
        Ok(self)
    }
}
