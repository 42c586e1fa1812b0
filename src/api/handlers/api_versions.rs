//! ApiVersions: what this broker serves, and the cluster's features.

use std::time::Duration;

use kafka_protocol::messages::api_versions_response::{FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};

use crate::api::shared::authentication::check_authentication;
use crate::api::{ConnectionContext, EncodedResponse, FatalRequestError};
use crate::protocol::types::{ErrorCode, FeatureLevel, FeatureLevelRange, KafkaFeature};
use crate::protocol::wire::{self, RequestHead};

const FEATURES_SINCE: i16 = 3;
/// Older Java clients fail on a feature whose lowest level is 0.
const MIN_LEVEL_ZERO_SINCE: i16 = 4;
const DELAY_STEP: Duration = Duration::from_millis(50);
const DELAY_STEPS: usize = 15;

/// Delays a new connection to a node that may be cut off. librdkafka comes straight back to a node that has closed its
/// connection, and tries another only if it finds none up at its next attempt, which is 500 ms later.
pub async fn delay_without_lease(ctx: &ConnectionContext) {
    for _ in 0..DELAY_STEPS {
        if !ctx.services.replicas.lacks_lease() || ctx.client.is_in_process || ctx.client.is_delegated {
            return;
        }
        ctx.shard.io.sleep(DELAY_STEP).await;
    }
}

pub fn handle(ctx: &ConnectionContext, version: i16) -> ApiVersionsResponse {
    let response = ApiVersionsResponse::default().with_api_keys(wire::advertised_versions());
    if version < FEATURES_SINCE {
        return response;
    }
    let (router, FeatureLevelRange { min, max }) = (ctx.shard.router.borrow(), FeatureLevelRange::SUPPORTED);
    let image = router.image();
    let own = (FeatureLevel::NAME, min.0, max.0, image.feature_level().0);
    let of_kafka = KafkaFeature::ALL.map(|it| (it.name(), 0, it.max_level(), image.level_of(it)));
    let mut response = response.with_finalized_features_epoch(image.version().cast_signed());
    for (name, min, max, level) in of_kafka.into_iter().chain([own]) {
        if min > 0 || version >= MIN_LEVEL_ZERO_SINCE {
            let supported = SupportedFeatureKey::default().with_min_version(min).with_max_version(max);
            response.supported_features.push(supported.with_name(name.into()));
        }
        if level > 0 {
            let finalized =
                FinalizedFeatureKey::default().with_min_version_level(level).with_max_version_level(level);
            response.finalized_features.push(finalized.with_name(name.into()));
        }
    }
    response
}

/// Responds to an ApiVersions request that is newer than this broker supports. The response uses version 0,
/// which every client can read.
pub fn api_versions_too_new(
    ctx: &ConnectionContext,
    correlation_id: i32,
) -> Result<EncodedResponse, FatalRequestError> {
    check_authentication(ctx, ApiKey::ApiVersions)?;
    let head = RequestHead { api: ApiKey::ApiVersions, version: 0, correlation_id, client_id: None };
    ctx.encode_response(&head, handle(ctx, 0).with_error_code(ErrorCode::UnsupportedVersion.code()))
}
