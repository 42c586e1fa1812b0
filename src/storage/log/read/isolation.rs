//! A consumer's read: from the disk or the bucket, at its isolation level, and past batches without records.

use std::rc::Rc;

use super::{ReadLimits, Records};
use crate::protocol::record::BatchHeader;
use crate::protocol::types::Offset;
use crate::storage::log::segment::scanner::{STEP_BYTES, verified_batches};
use crate::storage::log::{IsolationLevel, Log, LogError};

fn headers(records: &Records) -> impl Iterator<Item = BatchHeader> {
    records.chunks.iter().flat_map(|chunk| verified_batches(chunk)).map(|(header, _)| header)
}

impl Log {
    /// Unlike [`Self::read`], this also reads the bucket. The caller cuts the result at the high watermark.
    pub async fn read_at_isolation(
        self: &Rc<Self>,
        offset: Offset,
        limits: ReadLimits,
        isolation: IsolationLevel,
    ) -> Result<Records, LogError> {
        let records = self.read_disk_or_bucket(offset, limits, isolation).await?;
        // A skip in the bucket would start over at each block that has yet to be downloaded.
        let is_in_bucket = offset < self.local_start_offset();
        if records.size_bytes == 0 || is_in_bucket || headers(&records).any(|batch| batch.record_count > 0) {
            return Ok(records);
        }
        // KafkaJS moves on only by records, so it would fetch the same empty batches for ever.
        drop(records);
        Box::pin(async {
            let offset = self.skip_empty_batches(offset, limits, isolation).await?;
            self.read_disk_or_bucket(offset, limits, isolation).await
        })
        .await
    }

    /// Where the next batch with records is, or else the last visible batch.
    async fn skip_empty_batches(
        self: &Rc<Self>,
        mut offset: Offset,
        limits: ReadLimits,
        isolation: IsolationLevel,
    ) -> Result<Offset, LogError> {
        let (end, limits) = (self.visible_end(isolation), ReadLimits { max_bytes: STEP_BYTES, ..limits });
        let mut pacer = self.manager.io.pacer();
        loop {
            let mut records = self.read_disk_or_bucket(offset, limits, isolation).await?;
            records.cut_at(end);
            let found = headers(&records).find(|batch| batch.record_count > 0 || batch.next_offset() >= end);
            match found {
                Some(batch) => return Ok(batch.base_offset.max(offset)),
                None if records.size_bytes == 0 || records.next >= end => return Ok(offset),
                None => offset = records.next,
            }
            pacer.pace().await;
        }
    }

    async fn read_disk_or_bucket(
        self: &Rc<Self>,
        offset: Offset,
        limits: ReadLimits,
        isolation: IsolationLevel,
    ) -> Result<Records, LogError> {
        let mut unchecked_gap_end = None;
        if offset >= self.start_offset() && self.has_gap_after(offset) {
            unchecked_gap_end = self.unchecked_gap_end();
            let end = self.served_history_end().await?;
            if (self.start_offset()..end).contains(&offset) {
                return Box::pin(self.read_history(offset..end, limits, isolation)).await;
            }
        }
        let local = match isolation {
            IsolationLevel::ReadUncommitted => self.read(offset, limits).await,
            IsolationLevel::ReadCommitted => self.read_committed(offset, limits).await,
        };
        match local {
            Err(LogError::OutOfRange { .. })
                if (self.start_offset()..self.local_start_offset()).contains(&offset) =>
            {
                Box::pin(self.read_history(offset..self.local_start_offset(), limits, isolation)).await
            }
            local => match unchecked_gap_end {
                Some(gap_end) => local?.stop_before_gap(offset, gap_end),
                None => local,
            },
        }
    }
}
