//! Finds offsets by timestamp, for ListOffsets.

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
    /// The first record whose timestamp is `timestamp` or later.
    pub async fn offset_for_timestamp(
        &self,
        timestamp: i64,
        max_inflated_bytes: usize,
    ) -> Result<Option<TimestampAndOffset>, LogError> {
        let (end, mut offset, mut pacer) = (self.end_offset(), self.start_offset(), self.manager.io.pacer());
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
            offset = offset.max(self.start_offset());
            pacer.pace().await;
        }
        Ok(None)
    }

    /// The first record with the greatest timestamp.
    pub async fn offset_of_max_timestamp(
        &self,
        max_inflated_bytes: usize,
    ) -> Result<Option<TimestampAndOffset>, LogError> {
        let (end, mut offset, mut latest) = (self.end_offset(), self.start_offset(), NO_TIMESTAMP);
        while offset < end.min(self.end_offset()) {
            let segment = self.segment_at(offset);
            match self.latest_in_segment(&segment, offset, max_inflated_bytes).await {
                Ok((time, next)) => (latest, offset) = (latest.max(time), next),
                Err(LogError::OutOfRange { .. }) => {}
                Err(_) if segment.is_retired() => self.wait_for_replacement().await?,
                Err(error) => return Err(self.offline_if_fatal(error)),
            }
            offset = offset.max(self.start_offset());
        }
        self.offset_for_timestamp(latest, max_inflated_bytes).await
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
                for (header, batch) in verified_batches(chunk) {
                    latest = latest.max(if header.base_offset >= from {
                        header.max_timestamp
                    } else {
                        let batch = chunk.slice_ref(batch);
                        let time =
                            self.manager.io.compute(move || latest_from(&batch, from, max_inflated_bytes));
                        time.await.map_err(|error| LogError::Unreadable(header.base_offset, error))?
                    });
                }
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
                for (header, batch) in
                    verified_batches(chunk).filter(|(header, _)| header.max_timestamp >= timestamp)
                {
                    let batch = chunk.slice_ref(batch);
                    let first = self
                        .manager
                        .io
                        .compute(move || first_at(&batch, from, timestamp, max_inflated_bytes));
                    if let Some((offset, timestamp)) =
                        first.await.map_err(|error| LogError::Unreadable(header.base_offset, error))?
                    {
                        return Ok(Some(TimestampAndOffset {
                            offset,
                            timestamp,
                            leader_epoch: header.leader_epoch,
                        }));
                    }
                }
            }
            offset = records.next;
            pacer.pace().await;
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
