//! The last stable offset: how far every transaction is decided, and its marker is on enough replicas.

use std::collections::VecDeque;

use crate::protocol::record::{BatchHeader, TransactionMarker};
use crate::protocol::types::Offset;
use crate::storage::log::segment::index_format::AbortedTxn;
use crate::storage::log::segment::indexer::SegmentIndexer;
use crate::storage::log::{IsolationLevel, Log, LogState};

/// With this many holds the newest is extended instead, which only holds the last stable offset back longer.
const MAX_HOLDS: usize = 1024;

/// An ended transaction holds the last stable offset `at` its first offset, `until` the high watermark has
/// passed its marker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StableOffsetHold {
    pub at: Offset,
    pub until: Offset,
}

/// Both `at` and `until` increase from each hold to the next.
#[derive(Default)]
pub struct StableOffsetHolds(VecDeque<StableOffsetHold>);

impl StableOffsetHolds {
    pub fn starting_with(hold: StableOffsetHold) -> Self {
        Self((hold.at < hold.until).then_some(hold).into_iter().collect())
    }

    fn add(&mut self, mut hold: StableOffsetHold, high_watermark: Offset) {
        while self.0.pop_front_if(|old| old.until <= high_watermark).is_some() {}
        hold.until = self.0.back().map_or(hold.until, |last| last.until.max(hold.until));
        while self.0.pop_back_if(|old| old.at >= hold.at).is_some() {}
        if self.0.len() == MAX_HOLDS {
            hold.at = self.0.pop_back().map_or(hold.at, |last| last.at);
        }
        self.0.push_back(hold);
    }

    fn first_past(&self, high_watermark: Offset) -> Option<&StableOffsetHold> {
        self.0.get(self.0.partition_point(|hold| hold.until <= high_watermark))
    }

    /// One hold that covers all those that are still in force.
    pub fn merged_past(&self, high_watermark: Offset) -> StableOffsetHold {
        let ends = self.first_past(high_watermark).zip(self.0.back());
        ends.map_or(StableOffsetHold::default(), |(first, last)| StableOffsetHold {
            at: first.at,
            until: last.until,
        })
    }
}

impl LogState {
    /// Updates the producer state and transactions with the next batch, which `indexer` has already seen.
    pub(in crate::storage) fn update_producer_state(
        &mut self,
        batch: &BatchHeader,
        marker: Option<TransactionMarker>,
        indexer: &mut SegmentIndexer,
        now_ms: i64,
    ) {
        let Some(ended) = self.producers.record(batch, marker, now_ms) else { return };
        let hold = StableOffsetHold { at: ended.first, until: batch.next_offset() };
        self.holds.add(hold, self.high_watermark.unwrap_or(self.checkpoint.high_watermark));
        if let Some(aborted) = AbortedTxn::of(ended) {
            indexer.observe_abort(&aborted);
            self.aborts_end = self.aborts_end.max(hold.until);
        }
    }

    /// Call this when the log may have lost its tail.
    pub(in crate::storage) fn forget_markers_past_end(&mut self) {
        let end = self.end;
        self.aborts_end = self.aborts_end.min(end);
        self.holds.0.retain(|hold| hold.at < end);
        self.holds.0.iter_mut().for_each(|hold| hold.until = hold.until.min(end));
    }
}

impl Log {
    /// Retention and compaction touch no record at or past this.
    pub fn last_stable_offset(&self) -> Offset {
        let (high_watermark, state) = (self.high_watermark(), self.state.borrow());
        let held = state.holds.first_past(high_watermark).map(|hold| hold.at);
        let undecided = [state.producers.first_open(), held].into_iter().flatten();
        undecided.fold(high_watermark, Offset::min).max(self.local_start_offset())
    }

    /// The end of what a consumer may see.
    pub fn visible_end(&self, isolation: IsolationLevel) -> Offset {
        match isolation {
            IsolationLevel::ReadUncommitted => self.high_watermark(),
            IsolationLevel::ReadCommitted => self.last_stable_offset(),
        }
    }
}
