//! Validates a produced batch, and reports which of its records are invalid.

use bytes::Bytes;
use kafka_protocol::messages::produce_response::BatchIndexAndErrorMessage;

use crate::api::ConnectionContext;
use crate::api::shared::item_error::RejectedBatch;
use crate::config::TopicConfig;
use crate::protocol::record::{self, BatchError, Inflater, ValidationRules, VerifiedBatch};
use crate::protocol::types::ErrorCode;

/// The most record errors in one response. With compression, a small request could otherwise cause a huge
/// response.
pub const MAX_RECORD_ERRORS: usize = 1000;
/// Only this many of a batch's record errors carry a message.
const MAX_RECORD_ERROR_MESSAGES: usize = 10;
const ZSTD_SINCE: i16 = 7;
/// A batch that decompresses to more is checked on another thread.
pub const INLINE_INFLATED_BYTES: usize = 1 << 20;

pub async fn validate_batch(
    ctx: &ConnectionContext,
    bytes: Bytes,
    config: &TopicConfig,
    version: i16,
    max_record_errors: usize,
) -> Result<VerifiedBatch, RejectedBatch> {
    let (shard, max_inflated_bytes) = (&ctx.shard, ctx.shard.config.max_inflated_bytes);
    let rules = ValidationRules {
        now_ms: shard.io.wall_ms(),
        log_append_time: config.log_append_time,
        timestamp_before_max_ms: config.timestamp_before_max_ms,
        timestamp_after_max_ms: config.timestamp_after_max_ms,
        require_keys: config.compact,
        max_batch_bytes: config.max_message_bytes,
        max_inflated_bytes: max_inflated_bytes.min(INLINE_INFLATED_BYTES),
        allow_zstd: version >= ZSTD_SINCE,
    };
    let checked = record::verify(bytes.clone(), &rules, &mut shard.inflater.borrow_mut());
    match checked {
        Ok(batch) => Ok(batch),
        Err(BatchError::InflatedTooLarge { max_bytes }) if max_bytes < max_inflated_bytes => {
            let rules = ValidationRules { max_inflated_bytes, ..rules };
            let check = move || {
                let inflater = &mut Inflater::default();
                let checked = record::verify(bytes.clone(), &rules, inflater);
                checked.map_err(|error| {
                    reject_with_record_errors(error, &bytes, &rules, inflater, max_record_errors)
                })
            };
            shard.io.compute(check).await
        }
        Err(error) => Err(reject_with_record_errors(
            error,
            &bytes,
            &rules,
            &mut shard.inflater.borrow_mut(),
            max_record_errors,
        )),
    }
}

fn reject_with_record_errors(
    error: BatchError,
    batch: &[u8],
    rules: &ValidationRules,
    inflater: &mut Inflater,
    limit: usize,
) -> RejectedBatch {
    if !matches!(error, BatchError::Record { .. } | BatchError::Timestamp { .. }) {
        return error.into();
    }
    let found = record::record_errors(batch, rules, inflater, limit);
    // As in Kafka, any invalid timestamp makes the batch's error INVALID_TIMESTAMP.
    let worst =
        found.iter().map(|(_, fault)| fault).find(|fault| fault.code() == ErrorCode::InvalidTimestamp);
    let record_errors = found.iter().enumerate().map(|(rank, (index, fault))| {
        BatchIndexAndErrorMessage::default().with_batch_index(*index).with_batch_index_error_message(
            (rank < MAX_RECORD_ERROR_MESSAGES).then(|| fault.to_string().into()),
        )
    });
    RejectedBatch { error: worst.cloned().unwrap_or(error).into(), record_errors: record_errors.collect() }
}
