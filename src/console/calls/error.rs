//! Turns the ways in which a call can fail into an HTTP status and a sentence for the page.

use hyper::StatusCode;

use crate::client::{ClientError, RegistryFailure};
use crate::protocol::types::{Error, ErrorCode};
use crate::server::ConsoleError;

pub struct CallError(ConsoleError);

impl CallError {
    pub fn invalid(problem: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, problem)
    }

    pub fn missing(what: String) -> Self {
        Self::new(StatusCode::NOT_FOUND, what)
    }

    fn new(status: StatusCode, message: impl ToString) -> Self {
        Self(ConsoleError { status, message: message.to_string() })
    }

    fn refused(action: &str, code: ErrorCode, explanation: Option<&str>) -> Self {
        use ErrorCode::*;
        match code {
            TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => {
                Self::new(StatusCode::FORBIDDEN, format!("The ACLs do not allow you this: {action}."))
            }
            UnknownTopicOrPartition => {
                Self::missing(format!("There is no such topic or partition: {action} failed."))
            }
            _ => {
                let status = if code.is_retriable() {
                    StatusCode::SERVICE_UNAVAILABLE
                } else {
                    StatusCode::BAD_REQUEST
                };
                let cause =
                    explanation.filter(|text| !text.is_empty()).map_or(code.to_string(), str::to_owned);
                Self::new(status, format!("{action} failed: {cause}"))
            }
        }
    }
}

impl From<ClientError> for CallError {
    fn from(error: ClientError) -> Self {
        match &error {
            ClientError::Refused { action, code, message } => {
                Self::refused(action, *code, message.as_deref())
            }
            _ => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
        }
    }
}

/// A producer's error.
impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self::refused("sending the record", error.error_code(), Some(&error.to_string()))
    }
}

impl From<RegistryFailure> for CallError {
    fn from(error: RegistryFailure) -> Self {
        Self::invalid(error)
    }
}

impl From<CallError> for ConsoleError {
    fn from(error: CallError) -> Self {
        error.0
    }
}
