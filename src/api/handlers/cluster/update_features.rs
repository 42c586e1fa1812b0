//! UpdateFeatures: lowers or raises Kafka's feature flags. All updates of a request succeed, or none does.

use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{ApiKey, UpdateFeaturesRequest, UpdateFeaturesResponse};

use crate::api::shared::controller_requests::await_latest_metadata;
use crate::api::shared::item_error::ItemError;
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::controller::ControllerRequest;
use crate::cluster::metadata::{Image, PolicyChange};
use crate::protocol::types::{ErrorCode, FeatureLevel, KafkaFeature};

const NO_RESULTS_SINCE: i16 = 2;
const UPGRADE: i8 = 1;
const UNSAFE_DOWNGRADE: i8 = 3;

pub async fn handle(
    ctx: &ConnectionContext,
    request: UpdateFeaturesRequest,
    version: i16,
) -> UpdateFeaturesResponse {
    let response = UpdateFeaturesResponse::default().with_error_message(None);
    match update(ctx, &request).await {
        Err(error) => response.with_error_code(error.code.code()).with_error_message(error.message),
        Ok(()) if version >= NO_RESULTS_SINCE => response,
        Ok(()) => {
            let result = |update: FeatureUpdateKey| {
                UpdatableFeatureResult::default().with_feature(update.feature).with_error_message(None)
            };
            response.with_results(request.feature_updates.into_iter().map(result).collect())
        }
    }
}

async fn update(ctx: &ConnectionContext, request: &UpdateFeaturesRequest) -> Result<(), ItemError> {
    ctx.authorize(ApiKey::UpdateFeatures, AclResource::Cluster)?;
    await_latest_metadata(ctx).await?;
    let (image, mut changes) = (ctx.shard.router.borrow().image().clone(), Vec::new());
    for update in &request.feature_updates {
        changes.extend(change_for(&image, update).map_err(|problem| {
            let (name, level) = (&update.feature, update.max_version_level);
            ItemError::new(
                ErrorCode::InvalidUpdateVersion,
                format!("cannot set {name:?} to {level}: {problem}"),
            )
        })?);
    }
    if !request.validate_only {
        ctx.submit_to_controller(ControllerRequest::ChangePolicy(changes)).await?;
    }
    Ok(())
}

/// `None` if the feature is at that level already.
fn change_for(image: &Image, update: &FeatureUpdateKey) -> Result<Option<PolicyChange>, String> {
    let level = update.max_version_level;
    if !(UPGRADE..=UNSAFE_DOWNGRADE).contains(&update.upgrade_type) {
        return Err(format!("there is no upgrade type {}", update.upgrade_type));
    }
    if *update.feature == *FeatureLevel::NAME {
        let current = image.feature_level();
        let problem = || format!("it is at {current}, rises once every node is upgraded, and never falls");
        return (level == current.0).then_some(None).ok_or_else(problem);
    }
    let feature = KafkaFeature::ALL.into_iter().find(|it| *update.feature == *it.name());
    let feature = feature.ok_or("ringlane has no such feature")?;
    let (current, is_downgrade) =
        (image.level_of(feature), update.allow_downgrade || update.upgrade_type != UPGRADE);
    match level {
        _ if level == current => Ok(None),
        _ if !(0..=feature.max_level()).contains(&level) => {
            Err(format!("its levels are 0 to {}", feature.max_level()))
        }
        _ if image.feature_level().is_first() => Err("not every node has been upgraded".to_owned()),
        _ if level < current && !is_downgrade => Err(format!("it is at {current}, so ask for a downgrade")),
        _ if level > current && is_downgrade => Err(format!("it is at {current}, so ask for an upgrade")),
        _ => {
            Ok(Some(PolicyChange::Feature { feature, level: (level < feature.max_level()).then_some(level) }))
        }
    }
}
