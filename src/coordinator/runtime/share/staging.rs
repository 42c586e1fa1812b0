//! Copies scheduled records out of their batches shortly before they fall due.
//!
//! Such records lie scattered over a long log. One pass reads each batch once for all of its records that are due in
//! the next seconds, where a read for each record would need more than the disk delivers.

use std::time::Duration;

use bytes::Bytes;

use super::acquisition::batches_of;
use super::leader::ShareLeader;
use super::staged_records::MAX_BYTES;
use crate::protocol::record::{self, BatchBuilder, BatchHeader, Codec, Inflater};
use crate::protocol::types::Offset;
use crate::storage::log::{IsolationLevel, ReadLimits, ReadPattern};

/// With fewer waiting records, their batches are likely to be cached.
const MIN_WAITING: u64 = 1024;
const INTERVAL: Duration = Duration::from_millis(250);
/// A record is copied between one and two times this long before it is due, and kept for this long after.
const LEAD_MS: i64 = 5000;
const MAX_PASS_RECORDS: usize = 16_384;
const READ: ReadLimits = ReadLimits { max_bytes: 1, pattern: ReadPattern::Scattered, ..ReadLimits::STEP };

impl ShareLeader {
    pub(super) async fn stage_scheduled_records(&self) {
        // The records before `covered_end` that are due before `covered_ms` have had their pass.
        let (mut covered_end, mut covered_ms) = (0, 0);
        loop {
            let is_wanted = || self.inspect(|share| share.counts().waiting >= MIN_WAITING);
            self.changed.until(|| is_wanted() || self.staged.borrow().size_bytes > 0).await;
            let now_ms = self.io().wall_ms();
            self.staged.borrow_mut().drop_due_before(now_ms - LEAD_MS);
            let is_covered = (LEAD_MS..=2 * LEAD_MS).contains(&(covered_ms - now_ms));
            let until_ms = if is_covered { covered_ms } else { now_ms + 2 * LEAD_MS };
            let (offsets, end) = self.inspect(|share| {
                let old = share.scheduled(0..covered_end, covered_ms..until_ms);
                let new = share.scheduled(covered_end..share.end(), now_ms..until_ms);
                (Vec::from_iter(old.chain(new).take(MAX_PASS_RECORDS)), share.end())
            });
            (covered_end, covered_ms) = (end, until_ms);
            Box::pin(self.stage(offsets)).await;
            self.inspect(|share| self.charge_for(share));
            self.io().sleep(INTERVAL).await;
        }
    }

    /// It gives up at the first difficulty, since a fetch can read the records itself.
    async fn stage(&self, mut offsets: Vec<i64>) -> Option<()> {
        offsets.sort_unstable();
        let (mut rest, mut pacer) = (&offsets[..], self.io().pacer());
        while let Some(&first) = rest.first()
            && !self.is_short_of_memory()
            && self.staged.borrow().size_bytes < MAX_BYTES
        {
            let read = self.partition.read_visible(Offset(first), READ, IsolationLevel::ReadCommitted);
            let records = read.await.ok()?;
            let (header, batch) = batches_of(&records).into_iter().next()?;
            let wanted = rest.split_off(..rest.partition_point(|&it| it < header.next_offset().0))?;
            // A batch that is mostly due is better sent as it is.
            if records.aborted.is_empty() && 4 * wanted.len() <= header.record_count as usize {
                let (wanted, max_bytes) =
                    (wanted.to_vec(), self.coordinators.shard.config.max_inflated_bytes);
                let copy = move || single_batches(&header, &batch, &wanted, max_bytes);
                let is_cheap = header.codec() == Ok(Codec::None);
                for (offset, due_ms, batch) in if is_cheap { copy() } else { self.io().compute(copy).await } {
                    self.staged.borrow_mut().insert(offset, due_ms, batch);
                }
                self.partition.log().ok()?.release_cached(Offset(first)..records.next);
            }
            pacer.pace().await;
        }
        Some(())
    }
}

/// The records with the `wanted` offsets, each with its offset and timestamp. Together they fit [`MAX_BYTES`].
fn single_batches(
    header: &BatchHeader,
    batch: &[u8],
    wanted: &[i64],
    max_inflated_bytes: usize,
) -> Vec<(i64, i64, Bytes)> {
    let (mut inflater, mut size_bytes) = (Inflater::default(), 0);
    let records = record::records(batch, &mut inflater, max_inflated_bytes).into_iter().flatten().flatten();
    let records =
        records.filter(|it| !header.has_log_append_time() && wanted.binary_search(&it.offset.0).is_ok());
    let copies = records.map_while(|record| {
        size_bytes += record.size_bytes();
        let mut builder = Some(BatchBuilder::new(Codec::None)).filter(|_| size_bytes <= MAX_BYTES)?;
        builder.push(record.timestamp, record.key, record.value, &Vec::from_iter(record.headers.clone()));
        let mut single = builder.finish().ok()?;
        single.assign_offsets(record.offset, header.leader_epoch);
        Some((record.offset.0, record.timestamp, single.into_bytes()))
    });
    copies.collect()
}
