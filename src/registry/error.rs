//! The registry's errors, with Confluent's codes.

/// A message may quote the client's text.
const MAX_MESSAGE_CHARS: usize = 20_000;

/// The first three digits are the HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegistryErrorCode {
    BadRequest = 400,
    Unauthorized = 401,
    NoSuchPath = 404,
    MethodNotAllowed = 405,
    RequestTimeout = 408,
    Incompatible = 409,
    Internal = 500,
    Forbidden = 40301,
    SubjectNotFound = 40401,
    VersionNotFound = 40402,
    SchemaNotFound = 40403,
    SubjectSoftDeleted = 40404,
    SubjectNotSoftDeleted = 40405,
    VersionSoftDeleted = 40406,
    VersionNotSoftDeleted = 40407,
    NoSubjectConfig = 40408,
    NoSubjectMode = 40409,
    InvalidSchema = 42201,
    InvalidVersion = 42202,
    InvalidConfig = 42203,
    InvalidMode = 42204,
    NotPermitted = 42205,
    ReferenceExists = 42206,
    InvalidSubject = 42208,
    TooLarge = 42209,
    TooManyRequests = 42901,
    Store = 50001,
    Timeout = 50002,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct RegistryError {
    pub code: RegistryErrorCode,
    pub message: String,
}

impl RegistryErrorCode {
    pub fn because(self, message: impl ToString) -> RegistryError {
        RegistryError { code: self, message: message.to_string().chars().take(MAX_MESSAGE_CHARS).collect() }
    }

    pub fn status(self) -> u16 {
        let code = self as u16;
        if code < 1000 { code } else { code / 100 }
    }
}
