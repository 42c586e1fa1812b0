//! Reads for `read_committed` consumers, and the search of Kafka's `.txnindex` files for the aborted
//! transactions among the batches read.
//!
//! An entry is stored with the segment that holds its abort marker, and is removed no later than that marker.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use crate::protocol::record::BatchHeader;
use crate::protocol::types::Offset;
use crate::storage::log::error::Damage;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::segment::Segment;
use crate::storage::log::segment::index_format::{ABORT_ENTRY_BYTES, AbortedTxn};
use crate::storage::log::segment::scanner::verified_batches;
use crate::storage::log::{Log, LogError, ReadLimits, Records};

/// How often one lookup verifies a `.txnindex` again before it reports the file as damaged.
const MAX_RECHECKS: usize = 3;

enum TxnIndexSearch {
    Continue,
    Done,
    Damaged,
}

impl Log {
    /// Like [`Self::read`], but only up to the last stable offset, and with [`Records::aborted`].
    pub async fn read_committed(
        self: &Rc<Self>,
        offset: Offset,
        limits: ReadLimits,
    ) -> Result<Records, LogError> {
        loop {
            let revision = self.revision();
            let mut records = self.read(offset, limits).await?;
            records.cut_at(self.last_stable_offset().max(offset));
            if offset >= self.state.borrow().aborts_end && revision == self.revision() {
                return Ok(records);
            }
            records.aborted = self.aborted_txns_among(&records.chunks).await?;
            // If the log changed meanwhile, the list may lack transactions that the records still hold.
            if revision == self.revision() {
                return Ok(records);
            }
        }
    }

    /// The aborted transactions that overlap these batches, in the order of their markers. The batches must
    /// lie below the last stable offset.
    pub(in crate::storage) async fn aborted_txns_among(
        &self,
        chunks: &[Bytes],
    ) -> Result<Vec<AbortedTxn>, LogError> {
        let headers = chunks.iter().flat_map(|chunk| verified_batches(chunk)).map(|(header, _)| header);
        let mut spans =
            headers.filter(BatchHeader::is_transactional).map(|it| it.base_offset..it.next_offset());
        match spans.next() {
            Some(first) => self.aborted_txns_in(first.start..spans.last().unwrap_or(first).end).await,
            None => Ok(Vec::new()),
        }
    }

    async fn aborted_txns_in(&self, range: Range<Offset>) -> Result<Vec<AbortedTxn>, LogError> {
        let (mut found, mut from, mut rechecks) = (Vec::new(), range.start, 0);
        let mut pacer = self.manager.io.pacer();
        while from < self.state.borrow().aborts_end {
            let (segment, revision) = (self.segment_at(from), self.revision());
            let following = self.next_segment_base(&segment);
            match self.search_txn_index(&segment, &range, &mut found).await {
                _ if segment.is_retired() => self.wait_for_replacement().await?,
                Err(error) => return Err(self.offline_if_fatal(error)),
                _ if revision != self.revision() => {}
                Ok(TxnIndexSearch::Damaged) if rechecks == MAX_RECHECKS => {
                    let path = FileKind::TxnIndex.path(&self.dir, segment.base);
                    return Err(self.offline_if_fatal(LogError::Damaged {
                        path,
                        position: 0,
                        damage: Damage::Changed,
                    }));
                }
                Ok(TxnIndexSearch::Damaged) => {
                    segment.are_indexes_verified.set(false);
                    rechecks += 1;
                }
                Ok(TxnIndexSearch::Done) => break,
                Ok(TxnIndexSearch::Continue) => {
                    let Some(following) = following else { break };
                    from = following;
                    pacer.pace().await;
                    continue;
                }
            }
            found.clear();
            from = range.start;
        }
        Ok(found)
    }

    /// Adds the segment's entries that overlap `range` and come after those in `found`.
    async fn search_txn_index(
        &self,
        segment: &Segment,
        range: &Range<Offset>,
        found: &mut Vec<AbortedTxn>,
    ) -> Result<TxnIndexSearch, LogError> {
        if self.summary_of(segment).await?.digest(FileKind::TxnIndex).len == 0 {
            return Ok(TxnIndexSearch::Continue);
        }
        self.verify_indexes(segment).await?;
        let count = segment.indexer().summary.digest(FileKind::TxnIndex).len / ABORT_ENTRY_BYTES as u64;
        let entry = |number| self.read_index_entry(segment, FileKind::TxnIndex, number, AbortedTxn::decode);
        // Compaction may have merged the segment with one that was searched already.
        let least_marker = found.last().map_or(range.start, |last| Offset(last.marker.0 + 1));
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            match entry(middle).await? {
                Some(aborted) if aborted.marker < least_marker => low = middle + 1,
                Some(_) => high = middle,
                None => return Ok(TxnIndexSearch::Damaged),
            }
        }
        let mut pacer = self.manager.io.pacer();
        for number in low..count {
            let Some(aborted) = entry(number).await? else { return Ok(TxnIndexSearch::Damaged) };
            found.extend((aborted.first < range.end).then_some(aborted));
            if aborted.stable >= range.end {
                return Ok(TxnIndexSearch::Done);
            }
            pacer.pace().await;
        }
        Ok(TxnIndexSearch::Continue)
    }
}
