//! Changing the settings of one running broker, or of all.

use super::audit::differences;
use super::config_resource::invalid;
use super::refusal::Refusal;
use super::{Context, policy};
use crate::cluster::controller::Request;
use crate::cluster::metadata::Change;
use crate::config::{LiveSettings, MOVE_RATE, check_live, move_rate};
use crate::protocol::types::NodeId;

pub async fn configure(
    ctx: &Context,
    node: Option<NodeId>,
    edit: impl Fn(&mut LiveSettings),
    validate_only: bool,
) -> Result<(), Refusal> {
    if !validate_only {
        policy::catch_up(ctx).await?;
    }
    let image = ctx.shard.router.borrow().image().clone();
    let (before, mut after) = (image.policy().settings_of(node), image.settings_of(node));
    edit(&mut after);
    check_live(&after, node.is_none()).map_err(invalid)?;
    if validate_only {
        return Ok(());
    }
    // The cluster's rate has a command of its own.
    let old_rate = image.move_bytes_per_second();
    let rate = if node.is_none() { move_rate(&after) } else { old_rate };
    after.retain(|key, _| node.is_some() || key != MOVE_RATE);
    let changed: Vec<_> = differences(&before, &after).collect();
    if !changed.is_empty() {
        let changes = changed.iter().map(|&key| Change::Setting {
            node,
            key: key.clone(),
            value: after.get(key).cloned(),
        });
        ctx.submit(Request::ChangePolicy(changes.collect())).await?;
    }
    if rate != old_rate {
        ctx.submit(Request::SetMoveRate(rate)).await?;
    }
    Ok(())
}
