//! Changes the settings of one group, which need not exist.

use kafka_protocol::messages::ApiKey;

use super::audit::changed_keys;
use super::controller_requests::await_latest_metadata;
use super::item_error::{ItemError, invalid_request};
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::controller::ControllerRequest;
use crate::cluster::metadata::PolicyChange;
use crate::config::GroupSettings;
use crate::protocol::types::ErrorCode;

/// Every node keeps the ids in memory.
const MAX_GROUP_ID_BYTES: usize = 1024;

pub async fn configure(
    ctx: &ConnectionContext,
    group: &str,
    edit: impl Fn(&mut GroupSettings),
    validate_only: bool,
) -> Result<(), ItemError> {
    if group.len() > MAX_GROUP_ID_BYTES {
        return Err(invalid_request(format!(
            "a group with settings has an id of at most {MAX_GROUP_ID_BYTES} bytes"
        )));
    }
    if !validate_only {
        await_latest_metadata(ctx).await?;
    }
    let before = ctx.policy().group_settings.get(group).cloned().unwrap_or_default();
    let mut after = before.clone();
    edit(&mut after);
    let checked = ctx.shard.config.groups.check_group_settings(&after);
    checked.map_err(|error| ItemError::new(ErrorCode::InvalidConfig, error))?;
    // Otherwise a group could fill any topic that has opted in for the sake of another.
    let [old, new] =
        [&before, &after].map(|own| ctx.shard.config.groups.share.of_group(Some(own)).dead_letters);
    if let Some(new) = new.filter(|new| old.as_ref() != Some(new)) {
        let problem = format!("the ACLs deny writing to the dead-letter topic {}", new.topic);
        ctx.authorize(ApiKey::Produce, AclResource::Topic(&new.topic))
            .map_err(|code| ItemError::new(code, problem))?;
    }
    let change = |key: &String| PolicyChange::GroupSetting {
        group: group.to_owned(),
        key: key.clone(),
        value: after.get(key).map(|value| value.trim().to_owned()),
    };
    let changes: Vec<_> = changed_keys(&before, &after).map(change).collect();
    if !validate_only && !changes.is_empty() {
        ctx.submit_to_controller(ControllerRequest::ChangePolicy(changes)).await?;
    }
    Ok(())
}
