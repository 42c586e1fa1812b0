//! Why a batch is refused, and the code that a client gets for it.

use super::Codec;
use crate::protocol::types::ErrorCode;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short: {found_bytes} of {needed_bytes} bytes")]
    Truncated { found_bytes: usize, needed_bytes: usize },
    #[error("message format v{0} is not supported, only v2")]
    Magic(i8),
    #[error("the batch's length field is {0}, too small for its header")]
    Length(i32),
    #[error("the batch's checksum is {stored:#010x}, but its bytes give {computed:#010x}")]
    Crc { stored: u32, computed: u32 },
    #[error("the batch is invalid: {0}")]
    Invalid(&'static str),
    #[error("record {index} of the batch is invalid: {problem}")]
    Record { index: i32, problem: &'static str },
    #[error("record {index} has timestamp {timestamp}, outside the allowed {earliest} to {latest}")]
    Timestamp { index: i32, timestamp: i64, earliest: i64, latest: i64 },
    #[error("a producer may not mark its batch as LogAppendTime")]
    TimestampType,
    #[error("the batch has {size_bytes} bytes, over the limit of {max_bytes}")]
    TooLarge { size_bytes: usize, max_bytes: usize },
    #[error("the batch decompresses to more than {max_bytes} bytes")]
    InflatedTooLarge { max_bytes: usize },
    #[error("compression type {0} is unknown")]
    UnknownCodec(i16),
    #[error("zstd needs version 7 or later of the Produce request")]
    ZstdNotAllowed,
    #[error("{codec} failed on the batch's records: {cause}")]
    Compression { codec: Codec, cause: String },
}

impl BatchError {
    pub(super) fn compression(codec: Codec, cause: impl ToString) -> Self {
        Self::Compression { codec, cause: cause.to_string() }
    }

    pub fn code(&self) -> ErrorCode {
        match self {
            // Clients retry on this code, so it is used only for errors that corruption in transit can cause.
            Self::Length(_) | Self::Crc { .. } => ErrorCode::CorruptMessage,
            Self::Truncated { .. }
            | Self::Magic(_)
            | Self::Invalid(_)
            | Self::Record { .. }
            | Self::UnknownCodec(_)
            | Self::Compression { .. } => ErrorCode::InvalidRecord,
            Self::Timestamp { .. } | Self::TimestampType => ErrorCode::InvalidTimestamp,
            Self::TooLarge { .. } | Self::InflatedTooLarge { .. } => ErrorCode::MessageTooLarge,
            Self::ZstdNotAllowed => ErrorCode::UnsupportedCompressionType,
        }
    }
}
