//! Finds out which offsets of some batches have records to deliver, and when.

use std::ops::Range;

use bytes::Bytes;

use crate::protocol::record::{self, BatchError, BatchHeader, Codec, Inflater};
use crate::protocol::types::ProducerId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Found {
    /// A gap, a marker or an aborted batch.
    Nothing,
    Ready,
    DueAt(i64),
}

pub struct SurveyRules {
    /// What was read. Offsets in it that no batch covers have been compacted away.
    pub offsets: Range<i64>,
    /// The share partition's end. The records before it have been looked into before.
    pub known_end: i64,
    /// A record with a later timestamp is not due yet.
    pub latest_due_ms: i64,
    /// The survey ends early with this many.
    pub max_extents: usize,
    /// Each aborted transaction's producer, and its offsets up to its marker.
    pub aborted: Vec<(ProducerId, Range<i64>)>,
    pub max_inflated_bytes: usize,
}

impl SurveyRules {
    /// Whether the survey has to decompress, which can take too long for a shard's thread.
    pub fn is_costly(&self, batches: &[(BatchHeader, Bytes)]) -> bool {
        batches.iter().any(|(header, _)| self.needs_records_of(header) && header.codec() != Ok(Codec::None))
    }

    fn needs_records_of(&self, header: &BatchHeader) -> bool {
        let has_gaps = header.record_count - 1 != header.last_offset_delta;
        header.next_offset().0 > self.known_end && (has_gaps || header.max_timestamp > self.latest_due_ms)
    }

    fn by_timestamp(&self, timestamp: i64) -> Found {
        if timestamp > self.latest_due_ms { Found::DueAt(timestamp) } else { Found::Ready }
    }
}

pub struct Survey {
    pub(super) from: i64,
    /// They follow each other without gaps.
    pub(super) extents: Vec<(Range<i64>, Found)>,
    max_extents: usize,
}

impl Survey {
    pub fn of(batches: &[(BatchHeader, Bytes)], mut rules: SurveyRules) -> Self {
        let (mut this, mut inflater) = (
            Self { from: rules.offsets.start, extents: Vec::new(), max_extents: rules.max_extents },
            Inflater::default(),
        );
        rules.aborted.sort_unstable_by_key(|(producer, offsets)| (*producer, offsets.end));
        for (header, batch) in batches {
            let (first, end) = (header.base_offset.0, header.next_offset().0);
            let next = rules
                .aborted
                .partition_point(|(producer, it)| (*producer, it.end) <= (header.producer_id, first));
            let is_aborted = header.is_transactional()
                && rules
                    .aborted
                    .get(next)
                    .is_some_and(|(producer, it)| *producer == header.producer_id && it.contains(&first));
            this.extend_to(first, Found::Nothing);
            if header.is_control() || is_aborted {
                this.extend_to(end, Found::Nothing);
            } else if !rules.needs_records_of(header)
                || this.add_records(batch, end, &rules, &mut inflater).is_err()
            {
                // A batch that cannot be opened here is left to the client, once all of it is due.
                this.extend_to(end, rules.by_timestamp(header.max_timestamp));
            }
        }
        this.extend_to(rules.offsets.end, Found::Nothing);
        this
    }

    fn add_records(
        &mut self,
        batch: &[u8],
        end: i64,
        rules: &SurveyRules,
        inflater: &mut Inflater,
    ) -> Result<(), BatchError> {
        for record in record::records(batch, inflater, rules.max_inflated_bytes)? {
            let record = record?;
            self.extend_to(record.offset.0, Found::Nothing);
            self.extend_to(record.offset.0 + 1, rules.by_timestamp(record.timestamp));
        }
        self.extend_to(end, Found::Nothing);
        Ok(())
    }

    fn extend_to(&mut self, end: i64, found: Found) {
        let start = self.extents.last().map_or(self.from, |(offsets, _)| offsets.end);
        if end <= start || self.extents.len() == self.max_extents {
            return;
        }
        match self.extents.last_mut().filter(|(_, last)| *last == found) {
            Some((offsets, _)) => offsets.end = end,
            None => self.extents.push((start..end, found)),
        }
    }
}
