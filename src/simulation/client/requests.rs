//! What all requests share: versions, timeouts, topic names, and which error codes a client tolerates.

use std::fmt::Display;

use kafka_protocol::messages::TopicName;

use crate::protocol::types::ErrorCode;
use crate::simulation::history::DATA_LOST;

pub const PRODUCE_VERSION: i16 = 7;
/// How long a broker may hold a Produce or Fetch request.
pub const BROKER_TIMEOUT_MS: i32 = 1000;

pub fn topic_name(topic: &'static str) -> TopicName {
    TopicName(topic.into())
}

/// Returns `None` for a retriable error. Panics on any other error, since the application would see it.
pub fn check_error_code(code: i16, who: impl Display, asked: &str) -> Option<()> {
    let Some(error) = ErrorCode::try_from_code(code) else { return Some(()) };
    let means_loss = matches!(error, ErrorCode::OutOfOrderSequenceNumber | ErrorCode::OffsetOutOfRange);
    assert!(!means_loss, "{DATA_LOST}: {who} answers {asked} with {error:?}");
    assert!(error.is_retriable(), "{who} answers {asked} with {error:?}");
    None
}
