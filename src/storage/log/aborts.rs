//! Aborted transactions: Kafka's `.txnindex`, and the reads that come with a list of them.
//!
//! An entry lies in the segment of its marker, and lasts no longer than that marker does.

use std::ops::Range;
use std::rc::Rc;

use bytes::{Buf, BufMut, Bytes};

use super::error::Damage;
use super::names::Kind;
use super::scan::sound_batches;
use super::segment::Segment;
use super::summary::Indexer;
use super::{Log, LogError, ReadLimits, Records};
use crate::protocol::record::{BatchHeader, Marker};
use crate::protocol::types::{Offset, ProducerId};
use crate::storage::producer_state::{Ended, Producers};

pub const ABORT_ENTRY_BYTES: usize = 34;
const VERSION: i16 = 0;
/// How often one look-up checks a `.txnindex` again, before it blames the disk.
const MAX_RECHECKS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
    /// No transaction that is aborted later has records before this.
    stable: Offset,
}

impl Aborted {
    pub(super) fn of(Ended { producer, first, marker, stable, is_commit }: Ended) -> Option<Self> {
        (!is_commit).then_some(Self { producer, first, marker, stable })
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        out.put_i16(VERSION);
        for number in [self.producer.0, self.first.0, self.marker.0, self.stable.0] {
            out.put_i64(number);
        }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.get(size_of_val(&VERSION)..ABORT_ENTRY_BYTES)?;
        let producer = ProducerId(fields.get_i64());
        let [first, marker, stable] = [(); 3].map(|()| Offset(fields.get_i64()));
        Some(Self { producer, first, marker, stable })
    }
}

/// Works out a segment's entries again from its batches. It is empty for a segment that cannot have any.
#[derive(Default)]
pub(super) struct AbortFinder(Option<Producers>);

impl AbortFinder {
    pub fn observe(&mut self, header: &BatchHeader, batch: &[u8], indexer: &mut Indexer) {
        let ended = self.0.as_mut().and_then(|all| all.record(header, Marker::of(header, batch), 0));
        if let Some(aborted) = ended.and_then(Aborted::of) {
            indexer.observe_abort(&aborted);
        }
    }
}

enum Search {
    GoesOn,
    Done,
    MetDamage,
}

impl Log {
    /// Like [`Self::read`], but only up to the last stable offset, and with [`Records::aborted`].
    pub async fn read_stable(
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
            records.aborted = self.aborted_among(&records.chunks).await?;
            // Otherwise the records may be older than the list, and hold transactions that it has lost.
            if revision == self.revision() {
                return Ok(records);
            }
        }
    }

    /// In the order of their markers, the aborted transactions that reach into these stable batches.
    pub(super) async fn aborted_among(&self, chunks: &[Bytes]) -> Result<Vec<Aborted>, LogError> {
        let headers = chunks.iter().flat_map(|chunk| sound_batches(chunk)).map(|(header, _)| header);
        let mut spans =
            headers.filter(BatchHeader::is_transactional).map(|it| it.base_offset..it.next_offset());
        match spans.next() {
            Some(first) => self.aborted_in(first.start..spans.last().unwrap_or(first).end).await,
            None => Ok(Vec::new()),
        }
    }

    async fn aborted_in(&self, range: Range<Offset>) -> Result<Vec<Aborted>, LogError> {
        let (mut found, mut from, mut rechecks) = (Vec::new(), range.start, 0);
        let mut pacer = self.store.io.pacer();
        while from < self.state.borrow().aborts_end {
            let (segment, revision) = (self.segment_at(from), self.revision());
            let following = self.sealed_at(&segment);
            match self.search_aborts(&segment, &range, &mut found).await {
                _ if segment.is_retired() => self.await_successor().await?,
                Err(error) => return Err(self.judge(error)),
                _ if revision != self.revision() => {}
                Ok(Search::MetDamage) if rechecks == MAX_RECHECKS => {
                    let path = Kind::TxnIndex.path(&self.dir, segment.base);
                    return Err(self.judge(LogError::Damaged { path, position: 0, damage: Damage::Changed }));
                }
                Ok(Search::MetDamage) => {
                    segment.indexes_trusted.set(false);
                    rechecks += 1;
                }
                Ok(Search::Done) => break,
                Ok(Search::GoesOn) => {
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

    /// Adds the segment's entries that reach into `range` and follow those in `found`.
    async fn search_aborts(
        &self,
        segment: &Segment,
        range: &Range<Offset>,
        found: &mut Vec<Aborted>,
    ) -> Result<Search, LogError> {
        if self.summary_of(segment).await?.digest(Kind::TxnIndex).len == 0 {
            return Ok(Search::GoesOn);
        }
        self.trust_indexes(segment).await?;
        let count = segment.indexer().summary.digest(Kind::TxnIndex).len / ABORT_ENTRY_BYTES as u64;
        let entry = |number| self.entry(segment, Kind::TxnIndex, number, Aborted::decode);
        // Compaction may have merged the segment with one that was searched already.
        let least_marker = found.last().map_or(range.start, |last| Offset(last.marker.0 + 1));
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            match entry(middle).await? {
                Some(aborted) if aborted.marker < least_marker => low = middle + 1,
                Some(_) => high = middle,
                None => return Ok(Search::MetDamage),
            }
        }
        let mut pacer = self.store.io.pacer();
        for number in low..count {
            let Some(aborted) = entry(number).await? else { return Ok(Search::MetDamage) };
            found.extend((aborted.first < range.end).then_some(aborted));
            if aborted.stable >= range.end {
                return Ok(Search::Done);
            }
            pacer.pace().await;
        }
        Ok(Search::GoesOn)
    }

    pub(super) fn may_have_aborts(&self, segment: &Segment) -> bool {
        segment.base < self.state.borrow().aborts_end
            && segment.summary().is_none_or(|known| known.digest(Kind::TxnIndex).len > 0)
    }

    /// For the segment's batches from `offset` on. The caller holds `upkeep`.
    pub(super) async fn abort_finder(
        &self,
        segment: &Segment,
        offset: Offset,
    ) -> Result<AbortFinder, LogError> {
        if !self.may_have_aborts(segment) {
            return Ok(AbortFinder::default());
        }
        Ok(AbortFinder(Some(self.producers_at(offset).await?)))
    }
}
