//! What can go wrong between the client and a broker.

use std::io;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;

use crate::types::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect to {address:?}: {source}")]
    Connect { address: String, source: io::Error },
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
    /// Turns a reply's error code into a result. `action` completes "... failed".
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

    /// The broker was away or went away, as in a restart.
    pub(super) fn is_disconnection(&self) -> bool {
        matches!(self, Self::Connect { .. } | Self::Io { .. } | Self::Closed { .. })
    }

    /// The broker's error code, if it answered with one.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

fn explanation(message: &Option<String>) -> String {
    message.as_ref().filter(|text| !text.is_empty()).map(|text| format!(": {text:?}")).unwrap_or_default()
}
