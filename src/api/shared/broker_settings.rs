//! Changes the dynamic settings of one broker, or of all brokers.

use super::audit::changed_keys;
use super::controller_requests::await_latest_metadata;
use super::item_error::{ItemError, invalid_request};
use crate::api::ConnectionContext;
use crate::cluster::controller::ControllerRequest;
use crate::cluster::metadata::PolicyChange;
use crate::config::{
    DynamicSettings, REASSIGNMENT_RATE, check_dynamic_settings, check_one_key_for_each_tls_file,
    is_tls_file_key, reassignment_rate,
};
use crate::protocol::types::NodeId;
use crate::security::tls::TlsStore;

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
    let config = &ctx.shard.config;
    let mut tls_files: DynamicSettings =
        after.extract_if(.., |key, _| node.is_some() && is_tls_file_key(key)).collect();
    check_dynamic_settings(&after, node.is_none()).map_err(invalid_request)?;
    let mut added = after.keys().filter(|key| !before.contains_key(*key));
    added.try_for_each(|key| config.check_dynamic_listener_key(key)).map_err(invalid_request)?;
    check_one_key_for_each_tls_file(&tls_files).map_err(invalid_request)?;
    tls_files.retain(|key, path| !config.is_static_tls_file(key, path));
    let mut new_files = tls_files.iter().filter(|&(key, path)| before.get(key) != Some(path));
    new_files.try_for_each(|(key, path)| config.check_moved_tls_file(key, path)).map_err(invalid_request)?;
    // Setting a path again changes nothing that is stored, and still has the file read.
    let (mut named, moved) = (DynamicSettings::new(), config.moved_tls_files(&tls_files));
    edit(&mut named);
    let reads_tls = named.keys().any(|key| is_tls_file_key(key))
        || node.is_some() && moved != config.moved_tls_files(&before);
    if reads_tls {
        ctx.shard.load_tls(TlsStore::default(), &moved).await.map_err(invalid_request)?;
    }
    if validate_only {
        return Ok(());
    }
    after.append(&mut tls_files);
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
    if reads_tls {
        ctx.shard.load_tls(ctx.shard.tls_store.clone(), &moved).await.map_err(invalid_request)?;
        ctx.log_change("reloaded the certificates");
    }
    if rate != old_rate {
        ctx.submit_to_controller(ControllerRequest::SetMoveRate(rate)).await?;
    }
    Ok(())
}
