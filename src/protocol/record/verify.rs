//! The check that a client's batch passes before it may be stored.
//!
//! The payload is neither copied nor changed. The broker's corrections go into a separate copy of the header.

use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};

use super::header::LOG_APPEND_TIME;
use super::read::{RecordView, Records};
use super::{BatchError, BatchHeader, Codec, HEADER_BYTES, Inflater};
use crate::protocol::types::{LeaderEpoch, NO_TIMESTAMP, Offset};

/// What the topic and the request allow.
#[derive(Clone, Copy, Debug)]
pub struct ValidationRules {
    pub now_ms: i64,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub require_keys: bool,
    pub max_batch_bytes: usize,
    pub max_inflated_bytes: usize,
    pub allow_zstd: bool,
}

impl ValidationRules {
    fn timestamps(&self) -> RangeInclusive<i64> {
        let earliest = self.now_ms.saturating_sub(self.timestamp_before_max_ms);
        earliest..=self.now_ms.saturating_add(self.timestamp_after_max_ms)
    }
}

/// A batch that may be stored, as `header_bytes` followed by `body`.
#[derive(Clone, Debug)]
pub struct VerifiedBatch {
    header: BatchHeader,
    /// The whole batch as it came, so its first bytes may differ from `header`.
    bytes: Bytes,
}

impl VerifiedBatch {
    pub(super) fn new(header: BatchHeader, bytes: Bytes) -> Self {
        Self { header, bytes }
    }

    /// Splits the first batch off `bytes`, which come from another replica. Only its header and checksum are
    /// checked, since the leader has validated its records.
    pub fn split_replicated(bytes: &mut Bytes) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        header.check_crc(bytes)?;
        Ok(Self { header, bytes: bytes.split_to(header.size_bytes) })
    }

    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    pub fn size_bytes(&self) -> usize {
        self.header.size_bytes
    }

    /// Sets the base offset and the leader epoch, which the checksum does not cover. The caller must ensure
    /// that the offsets do not overflow.
    pub fn assign_offsets(&mut self, base: Offset, epoch: LeaderEpoch) {
        self.header.base_offset = base;
        self.header.leader_epoch = epoch;
        assert!(self.header.has_valid_offsets(), "the assigned offsets must be valid");
    }

    pub fn header_bytes(&self) -> [u8; HEADER_BYTES] {
        self.header.encode()
    }

    pub fn body(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..]
    }

    /// Copies only if the header has changed and the buffer is shared.
    pub fn into_bytes(self) -> Bytes {
        let header = self.header_bytes();
        if self.bytes.starts_with(&header) {
            return self.bytes;
        }
        let mut bytes = BytesMut::from(self.bytes);
        bytes[..HEADER_BYTES].copy_from_slice(&header);
        bytes.freeze()
    }
}

/// Checks that `bytes` are exactly one batch that a client may write.
pub fn verify(
    bytes: Bytes,
    rules: &ValidationRules,
    inflater: &mut Inflater,
) -> Result<VerifiedBatch, BatchError> {
    let sent = BatchHeader::parse(&bytes)?;
    check_envelope(&sent, &bytes, rules)?;
    check_header(&sent, rules)?;

    let body = &bytes[HEADER_BYTES..];
    let mut header = BatchHeader { attributes: sent.attributes & !LOG_APPEND_TIME, ..sent };
    let max_timestamp = Records::new(header, body, inflater, rules.max_inflated_bytes)
        .and_then(|records| check_records(records, rules));
    inflater.trim();
    header.max_timestamp = max_timestamp?;

    if rules.log_append_time {
        header.attributes |= LOG_APPEND_TIME;
        header.max_timestamp = rules.now_ms;
    }
    if header != sent {
        header.update_crc(body);
    }
    Ok(VerifiedBatch { header, bytes })
}

/// The checks run in Kafka's order, which decides the error code of a batch with several faults.
fn check_envelope(header: &BatchHeader, bytes: &[u8], rules: &ValidationRules) -> Result<(), BatchError> {
    if header.batch_bytes(bytes)?.len() < bytes.len() {
        return Err(BatchError::Invalid(
            "more bytes follow it, but a request may hold only one batch for each partition",
        ));
    }
    if !rules.allow_zstd && header.codec() == Ok(Codec::Zstd) {
        return Err(BatchError::ZstdNotAllowed);
    }
    if header.base_offset != Offset(0) {
        return Err(BatchError::Invalid("its base offset is not 0"));
    }
    if header.size_bytes > rules.max_batch_bytes {
        return Err(BatchError::TooLarge { size_bytes: header.size_bytes, max_bytes: rules.max_batch_bytes });
    }
    header.check_crc(bytes)
}

fn check_header(header: &BatchHeader, rules: &ValidationRules) -> Result<(), BatchError> {
    let problem = if header.record_count == 0 {
        "it holds no record"
    } else if header.record_count - 1 != header.last_offset_delta {
        "its record count and its last offset disagree"
    } else if header.is_control() {
        "clients may not write control batches"
    } else if header.delete_horizon_ms().is_some() {
        "clients may not set a delete horizon"
    } else if header.has_producer() && header.base_sequence < 0 {
        "it has a producer id but no sequence number"
    } else if header.is_transactional() && !header.has_producer() {
        "it is transactional but has no producer id"
    } else if header.has_log_append_time() && rules.log_append_time {
        return Err(BatchError::TimestampType);
    } else {
        return Ok(());
    };
    Err(BatchError::Invalid(problem))
}

/// Returns the largest timestamp. Inlined, its loop would run out of registers.
#[inline(never)]
fn check_records(records: Records<'_>, rules: &ValidationRules) -> Result<i64, BatchError> {
    let (allowed, mut max_timestamp) = (rules.timestamps(), NO_TIMESTAMP);
    for (position, record) in records.enumerate() {
        let record = record?;
        check_record(position as i32, &record, rules, &allowed)?;
        max_timestamp = max_timestamp.max(record.timestamp);
    }
    Ok(max_timestamp)
}

#[inline(always)]
fn check_record(
    index: i32,
    record: &RecordView<'_>,
    rules: &ValidationRules,
    allowed: &RangeInclusive<i64>,
) -> Result<(), BatchError> {
    if record.offset != Offset(index.into()) {
        return Err(BatchError::Record { index, problem: "its offset does not follow the one before" });
    }
    if rules.require_keys && record.key.is_none() {
        return Err(BatchError::Record { index, problem: "a compacted topic needs a key" });
    }
    let timestamp = record.timestamp;
    if !rules.log_append_time && timestamp != NO_TIMESTAMP && !allowed.contains(&timestamp) {
        let (earliest, latest) = (*allowed.start(), *allowed.end());
        return Err(BatchError::Timestamp { index, timestamp, earliest, latest });
    }
    Ok(())
}

/// The first `limit` invalid records of a rejected batch, each with its index: the `record_errors` of a
/// Produce response.
pub fn record_errors(
    batch: &[u8],
    rules: &ValidationRules,
    inflater: &mut Inflater,
    limit: usize,
) -> Vec<(i32, BatchError)> {
    let allowed = rules.timestamps();
    let records = super::records(batch, inflater, rules.max_inflated_bytes).into_iter().flatten();
    let faults = (0..)
        .zip(records.map_while(Result::ok))
        .filter_map(|(index, record)| Some((index, check_record(index, &record, rules, &allowed).err()?)));
    let found = faults.take(limit).collect();
    inflater.trim();
    found
}
