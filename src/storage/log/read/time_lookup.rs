//! Finds offsets by timestamp in the records on the disk.

use bytes::Bytes;

use super::ReadLimits;
use crate::protocol::record::{self, BatchError, Inflater};
use crate::protocol::types::{LeaderEpoch, NO_TIMESTAMP, Offset};
use crate::storage::log::file_names::FileKind;
use crate::storage::log::segment::Segment;
use crate::storage::log::segment::scanner::verified_batches;
use crate::storage::log::{Log, LogError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimestampAndOffset {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

impl Log {
    pub(super) async fn local_offset_for_timestamp(
        &self,
        timestamp: i64,
        max_inflated_bytes: usize,
    ) -> Result<Option<TimestampAndOffset>, LogError> {
        let (end, mut offset, mut pacer) =
            (self.end_offset(), self.local_start_offset(), self.manager.io.pacer());
        self.health()?;
        while offset < end.min(self.end_offset()) {
            let segment = self.segment_at(offset);
            match self.find_in_segment(&segment, offset, timestamp, max_inflated_bytes).await {
                Ok(Some(found)) => return Ok(Some(found)),
                Ok(None) => offset = segment.indexer().summary.next,
                Err(LogError::OutOfRange { .. }) => {}
                Err(_) if segment.is_retired() => self.wait_for_replacement().await?,
                Err(error) => return Err(self.offline_if_fatal(error)),
            }
            offset = offset.max(self.local_start_offset());
            pacer.pace().await;
        }
        Ok(None)
    }

    pub(super) async fn local_max_timestamp(&self, max_inflated_bytes: usize) -> Result<i64, LogError> {
        let (end, mut offset, mut latest) = (self.end_offset(), self.local_start_offset(), NO_TIMESTAMP);
        while offset < end.min(self.end_offset()) {
            let segment = self.segment_at(offset);
            match self.latest_in_segment(&segment, offset, max_inflated_bytes).await {
                Ok((time, next)) => (latest, offset) = (latest.max(time), next),
                Err(LogError::OutOfRange { .. }) => {}
                Err(_) if segment.is_retired() => self.wait_for_replacement().await?,
                Err(error) => return Err(self.offline_if_fatal(error)),
            }
            offset = offset.max(self.local_start_offset());
        }
        Ok(latest)
    }

    /// The greatest timestamp from `from` on, and the offset at which the search ended.
    async fn latest_in_segment(
        &self,
        segment: &Segment,
        from: Offset,
        max_inflated_bytes: usize,
    ) -> Result<(i64, Offset), LogError> {
        let summary = self.summary_of(segment).await?;
        // The summary also covers records below the log start offset, so its timestamp may be one of theirs.
        if from <= segment.base
            || self.find_in_segment(segment, from, summary.max_timestamp, max_inflated_bytes).await?.is_some()
        {
            return Ok((summary.max_timestamp, summary.next));
        }
        let (mut latest, mut offset, mut pacer) = (NO_TIMESTAMP, from, self.manager.io.pacer());
        while offset < summary.next.min(self.end_offset()) {
            let _permit = self.manager.time_lookup_permits.acquire(1).await;
            let records = self.read_without_read_ahead(offset, ReadLimits::STEP).await?;
            for chunk in &records.chunks {
                latest = latest.max(self.latest_in_batches(chunk, from, max_inflated_bytes).await?);
            }
            offset = records.next;
            pacer.pace().await;
        }
        Ok((latest, offset))
    }

    async fn find_in_segment(
        &self,
        segment: &Segment,
        from: Offset,
        timestamp: i64,
        max_inflated_bytes: usize,
    ) -> Result<Option<TimestampAndOffset>, LogError> {
        if self.summary_of(segment).await?.max_timestamp < timestamp {
            return Ok(None);
        }
        let entry = self.search_index(segment, FileKind::TimeIndex, |entry| entry.value <= timestamp).await?;
        let (mut offset, mut pacer) =
            (entry.map_or(from, |entry| entry.offset.max(from)), self.manager.io.pacer());
        while offset < segment.indexer().summary.next.min(self.end_offset()) {
            let _permit = self.manager.time_lookup_permits.acquire(1).await;
            let records = self
                .read_without_read_ahead(offset, ReadLimits { max_bytes: 64 << 10, ..ReadLimits::STEP })
                .await?;
            for chunk in &records.chunks {
                if let Some(found) = self.find_in_batches(chunk, from, timestamp, max_inflated_bytes).await? {
                    return Ok(Some(found));
                }
            }
            offset = records.next;
            pacer.pace().await;
        }
        Ok(None)
    }

    pub(super) async fn latest_in_batches(
        &self,
        batches: &Bytes,
        from: Offset,
        max_inflated_bytes: usize,
    ) -> Result<i64, LogError> {
        let mut latest = NO_TIMESTAMP;
        for (header, batch) in verified_batches(batches).filter(|(header, _)| header.next_offset() > from) {
            latest = latest.max(if header.base_offset >= from {
                header.max_timestamp
            } else {
                let batch = batches.slice_ref(batch);
                let time = self.manager.io.compute(move || latest_from(&batch, from, max_inflated_bytes));
                time.await.map_err(|error| LogError::Unreadable(header.base_offset, error))?
            });
        }
        Ok(latest)
    }

    pub(super) async fn find_in_batches(
        &self,
        batches: &Bytes,
        from: Offset,
        timestamp: i64,
        max_inflated_bytes: usize,
    ) -> Result<Option<TimestampAndOffset>, LogError> {
        for (header, batch) in verified_batches(batches) {
            if header.max_timestamp < timestamp || header.next_offset() <= from {
                continue;
            }
            let batch = batches.slice_ref(batch);
            let first =
                self.manager.io.compute(move || first_at(&batch, from, timestamp, max_inflated_bytes));
            if let Some((offset, timestamp)) =
                first.await.map_err(|it| LogError::Unreadable(header.base_offset, it))?
            {
                return Ok(Some(TimestampAndOffset { offset, timestamp, leader_epoch: header.leader_epoch }));
            }
        }
        Ok(None)
    }
}

fn latest_from(batch: &Bytes, from: Offset, max_inflated_bytes: usize) -> Result<i64, BatchError> {
    record::records(batch, &mut Inflater::default(), max_inflated_bytes)?.try_fold(
        NO_TIMESTAMP,
        |latest, record| {
            record.map(|record| if record.offset >= from { latest.max(record.timestamp) } else { latest })
        },
    )
}

fn first_at(
    batch: &Bytes,
    from: Offset,
    timestamp: i64,
    max_inflated_bytes: usize,
) -> Result<Option<(Offset, i64)>, BatchError> {
    for record in record::records(batch, &mut Inflater::default(), max_inflated_bytes)? {
        let record = record?;
        if record.offset >= from && record.timestamp >= timestamp {
            return Ok(Some((record.offset, record.timestamp)));
        }
    }
    Ok(None)
}
