//! Why one topic or partition of a request is refused: Kafka's code, and words for people.

use std::collections::BTreeSet;

use kafka_protocol::protocol::StrBytes;

use crate::cluster::controller::Refused;
use crate::protocol::record::BatchError;
use crate::protocol::types::{ErrorCode, TopicNameError};
use crate::storage::log::LogError;

/// A message may quote the client's own text, and has to fit a string on the wire.
const MAX_MESSAGE_CHARS: usize = 1000;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: Option<StrBytes>,
}

impl Refusal {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        let message: String = message.to_string().chars().take(MAX_MESSAGE_CHARS).collect();
        Self { code, message: Some(StrBytes::from_string(message)) }
    }

    pub fn named_twice() -> Self {
        Self::new(ErrorCode::InvalidRequest, "the request names this more than once")
    }
}

/// The `error_code` and `error_message` of a reply.
pub fn status<T>(result: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    result.as_ref().err().map_or((0, None), |refusal| (refusal.code.code(), refusal.message.clone()))
}

/// The keys that occur more than once.
pub fn repeated<K: Ord + Clone>(keys: impl Iterator<Item = K>) -> BTreeSet<K> {
    let mut seen = BTreeSet::new();
    keys.filter(|key| !seen.insert(key.clone())).collect()
}

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None }
    }
}

impl From<TopicNameError> for Refusal {
    fn from(error: TopicNameError) -> Self {
        Self::new(ErrorCode::InvalidTopicException, error)
    }
}

macro_rules! from_coded_errors {
    ($($error:ty),*) => {$(
        impl From<$error> for Refusal {
            fn from(error: $error) -> Self {
                Self::new(error.code(), error)
            }
        }
    )*};
}

from_coded_errors!(BatchError, LogError, Refused);
