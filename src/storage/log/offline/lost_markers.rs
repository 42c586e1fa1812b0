//! Works out which transaction markers lay in the offsets that a log has lost, so that a repair can write them again.
//!
//! Without its marker, a transaction would share the outcome of its producer's next one. The `.txnindex` files list
//! every aborted transaction, so one that is known to have ended and is not listed there was committed.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::protocol::record::{TransactionMarker, VerifiedBatch};
use crate::protocol::types::{LeaderEpoch, Offset, ProducerId};
use crate::storage::log::recovery::lost_offsets::empty_batch;
use crate::storage::log::segment::index_format::AbortedTxn;
use crate::storage::producer_state::{ProducerDescription, ProducerStateTable};

#[derive(Default)]
pub(super) struct LostMarkers {
    /// Every transaction that was aborted before `known_until`.
    pub aborted: Vec<AbortedTxn>,
    pub known_until: Offset,
    /// The transactions that are open and not known to be aborted, each with the holes that it spans.
    undecided: BTreeMap<ProducerId, (ProducerDescription, Vec<Range<Offset>>)>,
    restored: BTreeMap<Offset, VerifiedBatch>,
}

impl LostMarkers {
    /// Ends the transactions in `producers` that were aborted in `hole`.
    pub fn note_hole(&mut self, producers: &mut ProducerStateTable, hole: &Range<Offset>) {
        for (first, id) in Vec::from_iter(producers.open_transactions()) {
            let producer = producers.describe(id).expect("it has an open transaction");
            let next_abort = self.aborted.iter().find(|it| it.producer == id && it.marker > first).copied();
            if next_abort.is_none_or(|it| it.first > first) {
                self.undecided.entry(id).or_insert((producer, Vec::new())).1.push(hole.clone());
            }
            // It may belong to a later transaction, if the marker of the open one is lost too.
            if let Some(abort) = next_abort.filter(|it| hole.contains(&it.marker)) {
                self.note_marker(id, abort.marker, false);
                let batch = self.restore(&producer, abort.marker, false).clone();
                let header = *batch.header();
                producers.record(&header, TransactionMarker::parse(&header, &batch.into_bytes()), 0);
            }
        }
    }

    pub fn note_marker(&mut self, id: ProducerId, offset: Offset, is_commit: bool) {
        let Some((producer, holes)) = self.undecided.remove(&id).filter(|_| !is_commit) else {
            return;
        };
        if let Some(next) = self.aborted.iter().find(|it| it.marker == offset) {
            self.commit_before(&producer, &holes, next.first);
        }
    }

    /// `last` is the producers' state at `end`, which `known_until` must have reached.
    pub fn note_end(&mut self, last: &ProducerStateTable, end: Offset) {
        for (id, (producer, holes)) in std::mem::take(&mut self.undecided) {
            self.commit_before(
                &producer,
                &holes,
                last.describe(id).and_then(|it| it.open_since).unwrap_or(end),
            );
        }
    }

    fn commit_before(&mut self, producer: &ProducerDescription, holes: &[Range<Offset>], limit: Offset) {
        let offsets = holes.iter().flat_map(|hole| hole.start.0..hole.end.min(limit).0).map(Offset);
        if let Some(offset) = offsets.rev().find(|offset| !self.restored.contains_key(offset)) {
            self.restore(producer, offset, true);
        }
    }

    fn restore(&mut self, producer: &ProducerDescription, offset: Offset, is_commit: bool) -> &VerifiedBatch {
        let marker = TransactionMarker { is_commit, coordinator_epoch: producer.coordinator_epoch.max(0) };
        let mut batch = marker.to_batch(producer.id, producer.epoch, producer.last_timestamp);
        // The epoch is known only when the hole is filled.
        batch.assign_offsets(offset, batch.header().leader_epoch);
        self.restored.entry(offset).or_insert(batch)
    }

    pub fn offsets(&self) -> impl Iterator<Item = Offset> {
        self.restored.keys().copied()
    }

    /// The batches that take the place of `hole`: its markers, and empty batches around them.
    pub fn fill(&self, hole: Range<Offset>, epoch: LeaderEpoch) -> Vec<u8> {
        let (mut bytes, mut next) = (Vec::new(), hole.start);
        let empty = |part: Range<Offset>| if part.is_empty() { Vec::new() } else { empty_batch(part, epoch) };
        for (&offset, marker) in self.restored.range(hole.clone()) {
            bytes.extend(empty(next..offset));
            let mut marker = marker.clone();
            marker.assign_offsets(offset, epoch);
            bytes.extend(marker.into_bytes());
            next = Offset(offset.0 + 1);
        }
        bytes.extend(empty(next..hole.end));
        bytes
    }
}
