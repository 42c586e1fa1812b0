//! A request of the REST API and its response, as they travel from any listener to the leader of `_schemas`.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::error::{RegistryError, RegistryErrorCode};

/// The tagged field of DescribeCluster in which ringlane's commands send a request, and get its response.
pub const REQUEST_TAG: i32 = 10_001;
/// Leaves room for the escapes in the largest schema.
pub const MAX_BODY_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    Get,
    Post,
    Put,
    Delete,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RegistryRequest {
    pub method: Method,
    /// The path and the query, percent-encoded.
    pub target: String,
    pub body: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RegistryResponse {
    pub status: u16,
    /// JSON, unless a Protobuf schema's bare text was asked for.
    pub body: Bytes,
}

impl RegistryRequest {
    pub fn too_large() -> RegistryError {
        RegistryErrorCode::TooLarge.because(format!("A request's body may have {MAX_BODY_BYTES} bytes."))
    }
}

impl RegistryResponse {
    pub fn ok(body: impl Into<Bytes>) -> Self {
        Self { status: 200, body: body.into() }
    }

    pub fn json(value: &impl Serialize) -> Self {
        Self::ok(serde_json::to_vec(value).expect("these are plain data"))
    }
}

impl From<RegistryError> for RegistryResponse {
    fn from(RegistryError { code, message }: RegistryError) -> Self {
        let body = serde_json::json!({ "error_code": code as u16, "message": message });
        Self { status: code.status(), ..Self::json(&body) }
    }
}
