//! The records that a dead-letter topic gets, with the headers of KIP-1191.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::span::DeadLetterCause;
use crate::config::TopicConfig;
use crate::protocol::record::{
    self, BatchBuilder, BatchError, BatchHeader, Codec, Inflater, RecordView, VerifiedBatch,
};
use crate::protocol::types::TopicPartition;

const BATCH_BYTES: usize = 256 << 10;
/// More than the added headers take. They do not count against the topic's limit, so that whatever one topic has
/// accepted fits another with the same limit.
const HEADERS_BYTES: usize = 1024;

/// Records that are to be copied to the dead-letter topic.
#[derive(Clone, Debug, PartialEq)]
pub struct DeadLetters {
    pub offsets: Range<i64>,
    pub(super) deliveries: u8,
    pub(super) cause: DeadLetterCause,
}

pub struct DeadLetterFormat {
    pub group: Arc<str>,
    pub source: TopicPartition,
    pub copies_records: bool,
    pub now_ms: i64,
    pub max_batch_bytes: usize,
    pub max_inflated_bytes: usize,
}

pub struct DeadLetterBatch {
    /// The source's offset up to which it covers the dead letters.
    pub end: i64,
    /// `None` if those offsets have no records.
    pub batch: Result<Option<VerifiedBatch>, BatchError>,
}

impl DeadLetterFormat {
    /// A batch must also fit one segment, with its added headers.
    pub fn max_batch_bytes_in(topic: &TopicConfig) -> usize {
        topic.max_message_bytes.min((topic.segment_bytes as usize).saturating_sub(HEADERS_BYTES))
    }

    /// Makes one batch of the first `letters` within `offsets`, which `batches` cover. It may have to decompress.
    pub fn build(
        &self,
        batches: &[(BatchHeader, Bytes)],
        letters: &[DeadLetters],
        offsets: Range<i64>,
    ) -> DeadLetterBatch {
        let (mut builder, mut inflater, full_bytes) =
            (None, Inflater::default(), BATCH_BYTES.min(self.max_batch_bytes));
        let first_after = |offset: i64| letters.get(letters.partition_point(|it| it.offsets.end <= offset));
        for (header, batch) in batches {
            let first = header.base_offset.0.max(offsets.start);
            if first_after(first).is_none_or(|it| it.offsets.start >= header.next_offset().0) {
                continue;
            }
            let records = record::records(batch, &mut inflater, self.max_inflated_bytes);
            let records = match records {
                Ok(records) => records.flatten().filter(|record| record.offset.0 >= first),
                Err(_) if builder.is_some() => return self.finish(builder, first),
                Err(error) => return DeadLetterBatch { end: header.next_offset().0, batch: Err(error) },
            };
            for record in records {
                let Some(letter) =
                    first_after(record.offset.0).filter(|it| it.offsets.start <= record.offset.0)
                else {
                    continue;
                };
                let size_bytes = HEADERS_BYTES + if self.copies_records { record.size_bytes() } else { 0 };
                if builder.as_ref().is_some_and(|it: &BatchBuilder| it.size_bytes() + size_bytes > full_bytes)
                {
                    return self.finish(builder, record.offset.0);
                }
                // So large a record can only have arrived in a compressed batch.
                let is_huge = size_bytes > self.max_batch_bytes + HEADERS_BYTES;
                let codec = if is_huge { header.codec().unwrap_or_default() } else { Codec::None };
                self.push(builder.get_or_insert_with(|| BatchBuilder::new(codec)), &record, letter);
                if size_bytes > full_bytes {
                    return self.finish(builder, record.offset.0 + 1);
                }
            }
        }
        self.finish(builder, offsets.end)
    }

    fn push(&self, builder: &mut BatchBuilder, record: &RecordView<'_>, letter: &DeadLetters) {
        let message = match letter.cause {
            DeadLetterCause::Rejected => "A worker rejected the record.",
            DeadLetterCause::OutOfTries => "The record reached the delivery limit.",
        };
        let (partition, offset, deliveries) =
            (self.source.1.to_string(), record.offset.to_string(), letter.deliveries.to_string());
        let added = [
            ("__dlq.errors.topic", &*self.source.0),
            ("__dlq.errors.partition", &partition),
            ("__dlq.errors.offset", &offset),
            ("__dlq.errors.group", &self.group),
            ("__dlq.errors.delivery.count", &deliveries),
            ("__dlq.errors.message", message),
        ];
        let copied = Some(record).filter(|_| self.copies_records);
        // A record that was queued again has them from its last failure.
        let is_added = |name: &[u8]| added.iter().any(|(it, _)| it.as_bytes() == name);
        let own =
            copied.into_iter().flat_map(|record| record.headers.clone()).filter(|(name, _)| !is_added(name));
        let headers: Vec<_> =
            own.chain(added.map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())))).collect();
        builder.push(self.now_ms, copied.and_then(|it| it.key), copied.and_then(|it| it.value), &headers);
    }

    fn finish(&self, builder: Option<BatchBuilder>, end: i64) -> DeadLetterBatch {
        let max_bytes = self.max_batch_bytes;
        let batch = builder.map(|builder| match builder.finish()? {
            batch if batch.size_bytes() <= max_bytes + HEADERS_BYTES => Ok(batch),
            batch => Err(BatchError::TooLarge { size_bytes: batch.size_bytes(), max_bytes }),
        });
        DeadLetterBatch { end, batch: batch.transpose() }
    }
}
