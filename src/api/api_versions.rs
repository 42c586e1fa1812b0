//! ApiVersions: what this broker serves.

use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};

use super::{Answer, ApiError, Context};
use crate::types::ErrorCode;
use crate::wire::{self, RequestHead};

pub fn handle() -> ApiVersionsResponse {
    ApiVersionsResponse::default().with_api_keys(wire::advertised())
}

/// The answer to a version from the future, in the one layout that every client can read.
pub fn too_new(ctx: &Context, correlation_id: i32) -> Result<Answer, ApiError> {
    super::login::admit(ctx, ApiKey::ApiVersions)?;
    let head = RequestHead { api: ApiKey::ApiVersions, version: 0, correlation_id, client_id: None };
    ctx.answer(&head, &handle().with_error_code(ErrorCode::UnsupportedVersion.code()))
}
