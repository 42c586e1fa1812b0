//! The error for one item of a request, such as a topic or a partition: Kafka's error code and a message.

use std::collections::BTreeSet;

use kafka_protocol::messages::produce_response::BatchIndexAndErrorMessage;
use kafka_protocol::protocol::StrBytes;

use crate::cluster::controller::ControllerError;
use crate::protocol::record::BatchError;
use crate::protocol::types::{Error, ErrorCode, TopicNameError};
use crate::storage::log::LogError;

/// A message may quote the client's own text, and has to fit a string on the wire.
const MAX_MESSAGE_CHARS: usize = 1000;

#[derive(Clone, Debug)]
pub struct ItemError {
    pub code: ErrorCode,
    pub message: Option<StrBytes>,
}

impl ItemError {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        let message: String = message.to_string().chars().take(MAX_MESSAGE_CHARS).collect();
        Self { code, message: Some(StrBytes::from_string(message)) }
    }

    pub fn duplicate() -> Self {
        Self::new(ErrorCode::InvalidRequest, "the request names this more than once")
    }
}

pub fn invalid_request(message: impl ToString) -> ItemError {
    ItemError::new(ErrorCode::InvalidRequest, message)
}

/// The `error_code` and `error_message` of a response.
pub fn code_and_message<T>(result: &Result<T, ItemError>) -> (i16, Option<StrBytes>) {
    result.as_ref().err().map_or((0, None), |error| (error.code.code(), error.message.clone()))
}

/// The keys that occur more than once.
pub fn duplicates<K: Ord + Clone>(keys: impl Iterator<Item = K>) -> BTreeSet<K> {
    let mut seen = BTreeSet::new();
    keys.filter(|key| !seen.insert(key.clone())).collect()
}

impl From<ErrorCode> for ItemError {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None }
    }
}

impl From<Error> for ItemError {
    fn from(error: Error) -> Self {
        Self::new(error.error_code(), error.message())
    }
}

impl From<TopicNameError> for ItemError {
    fn from(error: TopicNameError) -> Self {
        Self::new(ErrorCode::InvalidTopicException, error)
    }
}

macro_rules! from_coded_errors {
    ($($error:ty),*) => {$(
        impl From<$error> for ItemError {
            fn from(error: $error) -> Self {
                Self::new(error.code(), error)
            }
        }
    )*};
}

from_coded_errors!(BatchError, LogError, ControllerError);

/// Why a batch was not stored. The client can send it again without the records in `record_errors`.
pub struct RejectedBatch {
    pub error: ItemError,
    pub record_errors: Vec<BatchIndexAndErrorMessage>,
}

impl<T: Into<ItemError>> From<T> for RejectedBatch {
    fn from(error: T) -> Self {
        Self { error: error.into(), record_errors: Vec::new() }
    }
}
