//! Kafka's v2 record batches: check, iterate, build.
//!
//! A batch is a fixed header and its records, which may be compressed as one block. Nothing here
//! trusts a length or a count, whether it came from a socket or from a disk.

mod builder;
mod codec;
mod compacted;
mod error;
mod excerpt;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod header;
mod inflate;
mod marker;
mod read;
mod unpack;
mod verify;

#[cfg(test)]
mod tests;

pub use builder::BatchBuilder;
pub use codec::Codec;
pub use compacted::CompactedBatchBuilder;
pub use error::BatchError;
pub use excerpt::excerpt;
pub use header::{BatchHeader, CRC_INPUT_START, HEADER_BYTES};
pub use inflate::Inflater;
pub use marker::TransactionMarker;
pub use read::{RecordView, batches, records};
pub use unpack::{RecordUnpacker, Unpacked};
pub use verify::{ValidationRules, VerifiedBatch, record_errors, verify};

/// CRC-32C, for payloads. Where the CPU has wide carry-less multiplication, this is twice as fast as `crc32c`.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}
