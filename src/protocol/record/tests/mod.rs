//! Batches to test with, good and bad.

mod codecs;
mod reading;
mod verifying;

use bytes::Bytes;

use super::*;

const NOW: i64 = 1_700_000_000_000;
const CAP: usize = 1 << 20;
const RULES: ValidationRules = ValidationRules {
    now_ms: NOW,
    log_append_time: false,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: i64::MAX,
    require_keys: false,
    max_batch_bytes: 1 << 24,
    max_inflated_bytes: CAP,
    allow_zstd: true,
};

/// One keyless record for each timestamp.
fn batch(codec: Codec, timestamps: &[i64], value: &[u8]) -> Bytes {
    let mut builder = BatchBuilder::new(codec);
    for &timestamp in timestamps {
        builder.push(timestamp, None, Some(value), &[]);
    }
    builder.finish().unwrap().into_bytes()
}

fn three_records() -> Bytes {
    batch(Codec::None, &[NOW, NOW + 2, NOW + 1], b"value")
}

/// Applies `change`, then makes the size and the checksum right, so that deeper checks are reached.
fn edited(batch: &[u8], change: impl FnOnce(&mut BatchHeader, &mut Vec<u8>)) -> Bytes {
    let mut header = BatchHeader::parse(batch).unwrap();
    let mut body = batch[HEADER_BYTES..].to_vec();
    change(&mut header, &mut body);
    header.size_bytes = HEADER_BYTES + body.len();
    header.update_crc(&body);
    [&header.encode()[..], &body].concat().into()
}

fn check(batch: Bytes, rules: ValidationRules) -> Result<VerifiedBatch, BatchError> {
    verify(batch, &rules, &mut Inflater::default())
}

fn offsets_and_times(batch: &[u8]) -> Result<Vec<(i64, i64)>, BatchError> {
    records(batch, &mut Inflater::default(), CAP)?
        .map(|record| record.map(|record| (record.offset.0, record.timestamp)))
        .collect()
}
