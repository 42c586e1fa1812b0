//! Reads the records that have left the disk for the bucket, and searches both by timestamp.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::time_lookup::TimestampAndOffset;
use super::{ReadLimits, ReadPattern, Records};
use crate::protocol::types::{Offset, PartitionKey};
use crate::runtime::io::bucket::BucketError;
use crate::storage::bucket::{BucketReader, Entry, Extent, ReadRole, RemoteLog};
use crate::storage::log::manager::batch_cache::{BatchRun, SegmentPosition};
use crate::storage::log::segment::index_format::ABORT_ENTRY_BYTES;
use crate::storage::log::{AbortedTxn, IsolationLevel, Log, LogError};

/// A fetch does not wait here, since its other partitions may have records. It comes back instead.
const FETCH: ReadRole = ReadRole::Needed(Duration::ZERO);
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// A reader of small batches would otherwise ask for far more than it can use in time.
const MAX_BLOCKS_AHEAD: usize = 16;

pub(in crate::storage::log) struct HistoryView {
    pub reader: Rc<BucketReader>,
    pub key: PartitionKey,
    pub remote: Arc<RemoteLog>,
}

impl HistoryView {
    pub async fn find(
        &self,
        from: Offset,
        wanted: impl Fn(&Extent) -> bool,
        role: ReadRole,
    ) -> Result<Option<Entry>, BucketError> {
        self.reader.find_segment((self.key, &self.remote), from, wanted, role).await
    }

    /// Once one look-up has timed out, the others do not wait too.
    pub fn look_up(&self) -> ReadRole {
        if self.reader.is_stalled(LOOK_UP_TIMEOUT) { FETCH } else { ReadRole::Needed(LOOK_UP_TIMEOUT) }
    }

    /// Starts the downloads of what follows `from`, as far as there is memory.
    async fn read_ahead(&self, mut from: Offset, end: Offset, isolation: IsolationLevel) {
        let mut count = 0;
        while let Ok(Some(segment)) = self.find(from, |extent| extent.start < end, ReadRole::Ahead).await {
            let aborts = segment.aborts(self.key).filter(|_| isolation == IsolationLevel::ReadCommitted);
            for part in
                aborts.into_iter().chain(segment.blocks(self.key, from).into_iter().map(|(_, part)| part))
            {
                count += 1;
                if count > MAX_BLOCKS_AHEAD || !self.reader.prefetch(&part) {
                    return;
                }
            }
            from = segment.extent.end;
        }
    }

    /// Adds to `records` from one segment. Returns whether there is room for more.
    async fn read_segment(
        &self,
        records: &mut Records,
        limits: ReadLimits,
        isolation: IsolationLevel,
    ) -> Result<bool, BucketError> {
        let role = |records: &Records| if records.size_bytes > 0 { ReadRole::Ahead } else { FETCH };
        let Some(segment) = self.find(records.next, |_| true, role(records)).await? else { return Ok(false) };
        let aborts_part = segment.aborts(self.key).filter(|_| isolation == IsolationLevel::ReadCommitted);
        let aborts = match &aborts_part {
            Some(part) => self.reader.get(part, role(records)).await?,
            None => Bytes::new(),
        };
        for (block, part) in segment.blocks(self.key, records.next) {
            let (buffer, first) = (self.reader.get(&part, role(records)).await?, records.next);
            let run = BatchRun {
                first,
                next: block.end,
                buffer,
                batches_start: 0,
                slack_bytes: 0,
                end: SegmentPosition { segment: 0, position: 0 },
                is_from_disk: true,
                cached_at: self.reader.bucket.io.now(),
            };
            let has_all = records.take(&run, limits);
            records.cut_at(block.end);
            let listed = BTreeSet::from_iter(records.aborted.iter().map(|it| it.marker));
            let all = aborts.chunks(ABORT_ENTRY_BYTES).filter_map(AbortedTxn::decode);
            let overlapping = all.filter(|it| it.first < records.next && it.marker >= first);
            records.aborted.extend(Vec::from_iter(overlapping.filter(|it| !listed.contains(&it.marker))));
            if has_all || limits.pattern == ReadPattern::Scattered {
                self.reader.release(&part);
            }
            if !has_all || !records.can_take_more(limits) {
                return Ok(false);
            }
        }
        aborts_part.inspect(|part| self.reader.release(part));
        Ok(true)
    }
}

impl Log {
    /// Fails unless the bucket is known to have the offsets from `from` to `end`.
    fn history_of(&self, from: Offset, end: Offset) -> Result<HistoryView, LogError> {
        let dir = self.dir.display();
        let lacking =
            || format!("{dir}: the offsets from {from} on have left the disk, and the bucket lacks them");
        let Some(reader) = self.manager.bucket.get() else {
            return Err(BucketError::other(format!("{dir} has records in a bucket, and none is set")).into());
        };
        match self.history() {
            Some(history) if history.remote.start <= from && end <= history.remote.history_end() => {
                Ok(history)
            }
            // The log's start is about to follow the manifest's.
            Some(history) if history.remote.start > from => Err(BucketError::pending().into()),
            _ if reader.awaits_manifest() => Err(BucketError::pending().into()),
            _ => Err(BucketError::other(lacking()).into()),
        }
    }

    pub(in crate::storage::log) async fn read_history(
        &self,
        Range { start: offset, end }: Range<Offset>,
        limits: ReadLimits,
        isolation: IsolationLevel,
    ) -> Result<Records, LogError> {
        let history = self.history_of(offset, Offset(offset.0 + 1))?;
        let (mut records, mut outcome) = (Records::empty_at(offset), Ok(true));
        while matches!(outcome, Ok(true)) && records.next < end && records.can_take_more(limits) {
            outcome = history.read_segment(&mut records, limits, isolation).await;
        }
        // A consumer that has only just come may want no more than one response.
        if limits.pattern != ReadPattern::Scattered && records.size_bytes > 0 {
            history.read_ahead(records.next, end, isolation).await;
        }
        match outcome {
            Err(error) if records.size_bytes == 0 => Err(error.into()),
            _ => Ok(records),
        }
    }

    /// The first record whose timestamp is `timestamp` or later.
    pub async fn offset_for_timestamp(
        &self,
        timestamp: i64,
        max_inflated_bytes: usize,
    ) -> Result<Option<TimestampAndOffset>, LogError> {
        let mut searched_to = Offset(0);
        loop {
            let (unchecked_gap_end, local_start) = (self.unchecked_gap_end(), self.local_start_offset());
            let end = self.served_history_end().await?;
            let from = searched_to.max(self.start_offset());
            if from < end
                && let Some(found) =
                    Box::pin(self.search_history(from, end, timestamp, max_inflated_bytes)).await?
            {
                return Ok(Some(found));
            }
            let found = self.local_offset_for_timestamp(timestamp, max_inflated_bytes).await?;
            if unchecked_gap_end.is_some_and(|end| found.as_ref().is_none_or(|found| found.offset >= end)) {
                return Err(BucketError::pending().into());
            }
            // Otherwise segments have left the disk before they were searched.
            if local_start == self.local_start_offset() || !self.has_history() {
                return Ok(found);
            }
            searched_to = end;
        }
    }

    async fn search_history(
        &self,
        mut from: Offset,
        end: Offset,
        timestamp: i64,
        max_inflated_bytes: usize,
    ) -> Result<Option<TimestampAndOffset>, LogError> {
        let history = self.history_of(from, end)?;
        let may_have_it = |extent: &Extent| extent.max_timestamp >= timestamp && extent.start < end;
        while let Some(segment) = history.find(from, may_have_it, history.look_up()).await? {
            for (block, part) in segment.blocks(history.key, from) {
                if block.max_timestamp < timestamp {
                    continue;
                }
                let batches = history.reader.get(&part, history.look_up()).await?;
                history.reader.release(&part);
                let found = self.find_in_batches(&batches, from, timestamp, max_inflated_bytes).await?;
                if let Some(found) = found.filter(|found| found.offset < block.end) {
                    return Ok(Some(found));
                }
            }
            from = segment.extent.end;
        }
        Ok(None)
    }

    /// The first record with the greatest timestamp.
    pub async fn offset_of_max_timestamp(
        &self,
        max_inflated_bytes: usize,
    ) -> Result<Option<TimestampAndOffset>, LogError> {
        // The disk comes first, so that a segment which leaves it meanwhile is found in the bucket.
        let mut latest = self.local_max_timestamp(max_inflated_bytes).await?;
        if self.has_history() {
            latest = Box::pin(self.max_timestamp_of_history(latest, max_inflated_bytes)).await?;
        }
        self.offset_for_timestamp(latest, max_inflated_bytes).await
    }

    async fn max_timestamp_of_history(&self, known: i64, max_inflated_bytes: usize) -> Result<i64, LogError> {
        let start = self.start_offset();
        let history = self.history_of(start, self.local_start_offset())?;
        let whole =
            history.remote.history.0.iter().map(|entry| entry.extent).filter(|extent| extent.start >= start);
        let (mut latest, mut from) = (whole.fold(known, |it, extent| it.max(extent.max_timestamp)), start);
        // The greatest timestamp of the entry that holds the start may be that of a deleted record.
        while let Some(segment) =
            history.find(from, |extent| extent.max_timestamp > latest, history.look_up()).await?
        {
            let blocks = segment.blocks(history.key, from);
            for (index, (block, part)) in blocks.into_iter().enumerate() {
                latest = latest.max(if index == 0 && segment.extent.start < start {
                    let batches = history.reader.get(&part, history.look_up()).await?;
                    self.latest_in_batches(&batches, start, max_inflated_bytes).await?
                } else {
                    block.max_timestamp
                });
            }
            from = segment.extent.end;
        }
        Ok(latest)
    }
}
