//! Changes the dynamic settings of one broker, or of all brokers.

use super::audit::changed_keys;
use super::controller_requests::await_latest_metadata;
use super::item_error::{ItemError, invalid_request};
use crate::api::ConnectionContext;
use crate::cluster::controller::ControllerRequest;
use crate::cluster::metadata::PolicyChange;
use crate::config::{DynamicSettings, REASSIGNMENT_RATE, check_dynamic_settings, reassignment_rate};
use crate::protocol::types::NodeId;
use crate::runtime::io::host::read_small_file;

pub async fn configure(
    ctx: &ConnectionContext,
    node: Option<NodeId>,
    edit: impl Fn(&mut DynamicSettings),
    validate_only: bool,
) -> Result<(), ItemError> {
    if !validate_only {
        await_latest_metadata(ctx).await?;
    }
    let image = ctx.shard.router.borrow().image().clone();
    let (before, mut after) = (image.policy().settings_of(node), image.settings_of(node));
    edit(&mut after);
    let config = ctx.shard.config.clone();
    let rereads_tls =
        after.extract_if(.., |key, path| node.is_some() && config.is_tls_file_in_use(key, path)).count() > 0;
    check_dynamic_settings(&after, node.is_none()).map_err(invalid_request)?;
    let mut added = after.keys().filter(|key| !before.contains_key(*key));
    added.try_for_each(|key| config.check_dynamic_listener_key(key)).map_err(invalid_request)?;
    if validate_only {
        return Ok(());
    }
    if rereads_tls {
        let store = ctx.shard.tls_store.clone();
        let loaded = ctx.shard.io.compute_report(move || store.load(&config, &read_small_file)).await;
        loaded.map_err(invalid_request)?;
        ctx.log_change("reloaded the certificates");
    }
    // The cluster-wide reassignment throttle is set by a controller request of its own.
    let old_rate = image.move_bytes_per_second();
    let rate = if node.is_none() { reassignment_rate(&after) } else { old_rate };
    after.retain(|key, _| node.is_some() || key != REASSIGNMENT_RATE);
    let changed: Vec<_> = changed_keys(&before, &after).collect();
    if !changed.is_empty() {
        let changes = changed.iter().map(|&key| PolicyChange::Setting {
            node,
            key: key.clone(),
            value: after.get(key).cloned(),
        });
        ctx.submit_to_controller(ControllerRequest::ChangePolicy(changes.collect())).await?;
    }
    if rate != old_rate {
        ctx.submit_to_controller(ControllerRequest::SetMoveRate(rate)).await?;
    }
    Ok(())
}
