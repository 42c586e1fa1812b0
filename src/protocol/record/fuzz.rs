//! Fuzz target: a batch that passes verification can be read back in full, and no input makes a reader panic.

use bytes::Bytes;

use super::{
    BatchBuilder, CRC_INPUT_START, Codec, HEADER_BYTES, Inflater, RecordUnpacker, ValidationRules, verify,
};
use crate::protocol::types::Offset;

const MAX_BYTES: usize = 1 << 20;
const LENGTH_END: usize = 12;
const RULES: ValidationRules = ValidationRules {
    now_ms: 1_700_000_000_000,
    log_append_time: false,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: i64::MAX,
    require_keys: false,
    max_batch_bytes: MAX_BYTES,
    max_inflated_bytes: MAX_BYTES,
    allow_zstd: true,
};

pub fn seeds() -> Vec<Vec<u8>> {
    let batch = |codec| {
        let mut batch = BatchBuilder::new(codec);
        batch.push(1, Some(b"key"), Some(&[7; 200]), &[]);
        batch.push(2, None, None, &[]);
        batch.finish().expect("it has records").into_bytes().to_vec()
    };
    Codec::ALL.map(batch).into()
}

pub fn run(bytes: &[u8]) {
    for bytes in [Bytes::copy_from_slice(bytes), with_valid_length_and_crc(bytes)] {
        let read = |bytes: &Bytes| {
            RecordUnpacker {
                from: Offset(0),
                aborted: Vec::new(),
                max_bytes: usize::MAX,
                max_inflated_bytes: MAX_BYTES,
            }
            .unpack(bytes)
        };
        drop(read(&bytes));
        if let Ok(mut batch) = verify(bytes, &RULES, &mut Inflater::default()) {
            batch.assign_offsets(Offset(0), Default::default());
            let count = batch.header().record_count as usize;
            assert_eq!(read(&batch.into_bytes()).expect("a stored batch can be read").records.len(), count);
        }
    }
}

/// Fixes the length and the checksum, which a fuzzer would never get right.
fn with_valid_length_and_crc(bytes: &[u8]) -> Bytes {
    let mut batch = bytes.to_vec();
    batch.resize(bytes.len().max(HEADER_BYTES), 0);
    let (length, crc) = ((batch.len() - LENGTH_END) as u32, crc32c::crc32c(&batch[CRC_INPUT_START..]));
    batch[LENGTH_END - 4..LENGTH_END].copy_from_slice(&length.to_be_bytes());
    batch[CRC_INPUT_START - 4..CRC_INPUT_START].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}
