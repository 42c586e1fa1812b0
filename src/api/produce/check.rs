//! Checking a client's batch, and telling it which records are to blame.

use bytes::Bytes;
use kafka_protocol::messages::produce_response::BatchIndexAndErrorMessage;

use crate::api::Context;
use crate::api::refusal::Refusal;
use crate::config::TopicConfig;
use crate::protocol::record::{self, BatchError, Inflater, Rules, VerifiedBatch};
use crate::protocol::types::ErrorCode;

/// Records that one reply names. Compression would let a small request ask for a huge reply.
pub const MAX_CULPRITS: usize = 1000;
/// Those that come with words of their own.
const EXPLAINED_CULPRITS: usize = 10;
const ZSTD_SINCE: i16 = 7;
/// A batch that decompresses to more is checked on another thread.
const INLINE_INFLATED_BYTES: usize = 1 << 20;

/// Why a batch is not stored. A client can send it again without the culprits.
pub struct Rejection {
    pub refusal: Refusal,
    pub culprits: Vec<BatchIndexAndErrorMessage>,
}

impl<T: Into<Refusal>> From<T> for Rejection {
    fn from(refusal: T) -> Self {
        Self { refusal: refusal.into(), culprits: Vec::new() }
    }
}

pub async fn check(
    ctx: &Context,
    bytes: Bytes,
    config: &TopicConfig,
    version: i16,
    max_culprits: usize,
) -> Result<VerifiedBatch, Rejection> {
    let (shard, max_inflated_bytes) = (&ctx.shard, ctx.shard.config.max_inflated_bytes);
    let rules = Rules {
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
            let rules = Rules { max_inflated_bytes, ..rules };
            let check = move || {
                let inflater = &mut Inflater::default();
                let checked = record::verify(bytes.clone(), &rules, inflater);
                checked.map_err(|error| blame(error, &bytes, &rules, inflater, max_culprits))
            };
            shard.io.compute(check).await
        }
        Err(error) => Err(blame(error, &bytes, &rules, &mut shard.inflater.borrow_mut(), max_culprits)),
    }
}

fn blame(error: BatchError, batch: &[u8], rules: &Rules, inflater: &mut Inflater, limit: usize) -> Rejection {
    if !matches!(error, BatchError::Record { .. } | BatchError::Timestamp { .. }) {
        return error.into();
    }
    let found = record::culprits(batch, rules, inflater, limit);
    // As in Kafka, one bad timestamp among them decides the code.
    let worst =
        found.iter().map(|(_, fault)| fault).find(|fault| fault.code() == ErrorCode::InvalidTimestamp);
    let culprits = found.iter().enumerate().map(|(place, (index, fault))| {
        BatchIndexAndErrorMessage::default()
            .with_batch_index(*index)
            .with_batch_index_error_message((place < EXPLAINED_CULPRITS).then(|| fault.to_string().into()))
    });
    Rejection { refusal: worst.cloned().unwrap_or(error).into(), culprits: culprits.collect() }
}
