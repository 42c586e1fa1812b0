//! The error that the in-process API and the JSON listener return, and that the client reports.

use std::fmt;

use super::ErrorCode;

/// One of Kafka's errors, with its cause in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    code: ErrorCode,
    message: String,
}

impl Error {
    pub(crate) fn stopped() -> Self {
        Self::new(ErrorCode::BrokerNotAvailable, "the broker has stopped")
    }

    pub(crate) fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    /// The same error, with `consequence` put before its message.
    pub(crate) fn with_context(&self, consequence: &str) -> Self {
        Self::new(self.code, format!("{consequence}: {}", self.message))
    }

    pub(crate) fn error_code(&self) -> ErrorCode {
        self.code
    }

    /// Kafka's number for it.
    pub fn code(&self) -> i16 {
        self.code.code()
    }

    /// Kafka's name for it, such as `OFFSET_OUT_OF_RANGE`.
    pub fn name(&self) -> String {
        let mut name = String::new();
        for letter in format!("{:?}", self.code).chars() {
            if letter.is_ascii_uppercase() && !name.is_empty() {
                name.push('_');
            }
            name.push(letter.to_ascii_uppercase());
        }
        name
    }

    /// The cause.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether the same call may succeed later. A write that failed with such an error may still have been
    /// stored.
    pub fn is_retriable(&self) -> bool {
        self.code.is_retriable()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.name())
    }
}

impl std::error::Error for Error {}
