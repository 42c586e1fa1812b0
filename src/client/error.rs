//! What can go wrong between the client and a broker.

use std::io;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;

use crate::protocol::types::{Error, ErrorCode};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect to {address:?}: {source}")]
    Connect { address: String, source: io::Error },
    #[error("no broker answers: {0}")]
    NoBroker(String),
    #[error("the connection to {address:?} failed: {source}")]
    Io { address: String, source: io::Error },
    #[error("the broker at {address:?} closed the connection")]
    Closed { address: String },
    #[error("the broker at {address:?} made no progress for {timeout:?}")]
    TimedOut { address: String, timeout: Duration },
    #[error("cannot speak Kafka's protocol with {address:?}: {problem}")]
    Protocol { address: String, problem: String },
    #[error("{action} failed with {code} (error {}){}", code.code(), explanation(message))]
    Refused { action: String, code: ErrorCode, message: Option<String> },
}

impl ClientError {
    /// Turns a response's error code into a result. `action` completes "... failed".
    pub(super) fn check(
        code: i16,
        message: Option<&StrBytes>,
        action: impl FnOnce() -> String,
    ) -> Result<(), Self> {
        match ErrorCode::try_from_code(code) {
            None => Ok(()),
            Some(code) => {
                Err(Self::Refused { action: action(), code, message: message.map(ToString::to_string) })
            }
        }
    }

    /// Whether a later attempt may succeed: the broker was unreachable, as in a restart, or returned a
    /// retriable code.
    pub(super) fn is_retriable(&self) -> bool {
        match self {
            Self::Refused { code, .. } => code.is_retriable(),
            Self::Protocol { .. } => false,
            _ => true,
        }
    }

    /// The address of the broker whose connection can no longer be used.
    pub(super) fn broken_address(&self) -> Option<&str> {
        match self {
            Self::Connect { address, .. }
            | Self::Io { address, .. }
            | Self::Closed { address }
            | Self::TimedOut { address, .. }
            | Self::Protocol { address, .. } => Some(address),
            Self::NoBroker(_) | Self::Refused { .. } => None,
        }
    }

    /// The broker's error code, if it returned one.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match &error {
            ClientError::Refused { action, code, message } => {
                Self::new(*code, format!("{action} failed{}", explanation(message)))
            }
            ClientError::TimedOut { .. } => Self::new(ErrorCode::RequestTimedOut, error),
            ClientError::Protocol { .. } => Self::new(ErrorCode::UnknownServerError, error),
            _ => Self::new(ErrorCode::NetworkException, error),
        }
    }
}

fn explanation(message: &Option<String>) -> String {
    message.as_ref().filter(|text| !text.is_empty()).map(|text| format!(": {text:?}")).unwrap_or_default()
}
