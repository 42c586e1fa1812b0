//! ApiVersions: what this broker serves, and the cluster's feature level.

use kafka_protocol::messages::api_versions_response::{FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};

use crate::api::shared::authentication::check_authentication;
use crate::api::{ConnectionContext, EncodedResponse, FatalRequestError};
use crate::protocol::types::{ErrorCode, FeatureLevel, FeatureLevelRange};
use crate::protocol::wire::{self, RequestHead};

const FEATURES_SINCE: i16 = 3;

pub fn handle(ctx: &ConnectionContext, version: i16) -> ApiVersionsResponse {
    let response = ApiVersionsResponse::default().with_api_keys(wire::advertised_versions());
    if version < FEATURES_SINCE {
        return response;
    }
    let (router, FeatureLevelRange { min, max }) = (ctx.shard.router.borrow(), FeatureLevelRange::SUPPORTED);
    let supported = SupportedFeatureKey::default().with_min_version(min.0).with_max_version(max.0);
    let level = router.image().feature_level().0;
    let finalized =
        FinalizedFeatureKey::default().with_min_version_level(level).with_max_version_level(level);
    response
        .with_supported_features(vec![supported.with_name(FeatureLevel::NAME.into())])
        .with_finalized_features(vec![finalized.with_name(FeatureLevel::NAME.into())])
        .with_finalized_features_epoch(router.image().version().cast_signed())
}

/// Responds to an ApiVersions request that is newer than this broker supports. The response uses version 0,
/// which every client can read.
pub fn api_versions_too_new(
    ctx: &ConnectionContext,
    correlation_id: i32,
) -> Result<EncodedResponse, FatalRequestError> {
    check_authentication(ctx, ApiKey::ApiVersions)?;
    let head = RequestHead { api: ApiKey::ApiVersions, version: 0, correlation_id, client_id: None };
    ctx.encode_response(&head, &handle(ctx, 0).with_error_code(ErrorCode::UnsupportedVersion.code()))
}
