//! Why a frame cannot be read or written. All but `ApiVersionsTooNew` end the connection.

use kafka_protocol::messages::ApiKey;

use super::limits::MAX_ELEMENTS;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("a request of {0} bytes is too short for its header")]
    ShortHeader(usize),
    #[error(
        "API key {0} is unknown: the client may be using TLS on a plaintext listener, or another protocol"
    )]
    UnknownApi(i16),
    #[error("{0:?} requests are not supported")]
    UnservedApi(ApiKey),
    #[error("{api:?} v{version} is not supported: the client {client_id:?} needs v{oldest} to v{newest}")]
    UnservedVersion { api: ApiKey, version: i16, oldest: i16, newest: i16, client_id: String },
    /// The response to this is UNSUPPORTED_VERSION, in the layout of version 0.
    #[error("the ApiVersions request is newer than this broker")]
    ApiVersionsTooNew { correlation_id: i32 },
    #[error("a {api:?} v{version} request is malformed: {field} {fault}")]
    Malformed { api: ApiKey, version: i16, field: &'static str, fault: FieldError },
    #[error("a {api:?} v{version} response is malformed: {field} {fault}")]
    MalformedResponse { api: ApiKey, version: i16, field: &'static str, fault: FieldError },
    #[error("a {api:?} v{version} request cannot be decoded: {cause}")]
    Decode { api: ApiKey, version: i16, cause: String },
    #[error("a {api:?} v{version} response cannot be encoded: {cause}")]
    Encode { api: ApiKey, version: i16, cause: String },
    #[error("a response of {0} bytes does not fit in a frame")]
    ResponseTooLarge(usize),
}

/// What is wrong with one field of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FieldError {
    #[error("runs past the end")]
    Truncated,
    #[error("has an invalid length")]
    Length,
    #[error("is longer than 32,767 bytes")]
    LongString,
    #[error("brings the request to more than {MAX_ELEMENTS} elements")]
    TooManyElements,
}
