//! Changing the settings of one running broker, or of all.

use super::config_resource::invalid;
use super::refusal::Refusal;
use super::{Context, policy};
use crate::config::{LiveSettings, check_live, is_without_effect};
use crate::controller::Request;
use crate::metadata::Change;
use crate::types::{ErrorCode, NodeId};

/// How fast replicas move. The metadata keeps it apart, and for the whole cluster.
const MOVE_RATE: &str = "follower.replication.throttled.rate";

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
    let (before, old_rate) =
        (image.policy().settings_of(node), image.move_bytes_per_second().filter(|_| node.is_none()));
    let mut after = before.clone();
    after.extend(old_rate.map(|rate| (MOVE_RATE.to_owned(), rate.to_string())));
    edit(&mut after);
    let rate = after.remove(MOVE_RATE).map(|text| move_rate(&text, node)).transpose()?;
    check_live(&after, node.is_none()).map_err(invalid)?;
    if validate_only {
        return Ok(());
    }
    let changed = after.keys().filter(|key| before.get(*key) != after.get(*key));
    let changed: Vec<_> = changed.chain(before.keys().filter(|key| !after.contains_key(*key))).collect();
    if !changed.is_empty() {
        let changes = changed.iter().map(|&key| Change::Setting {
            node,
            key: key.clone(),
            value: after.get(key).cloned(),
        });
        ctx.shard.submit(Request::ChangePolicy(changes.collect())).await?;
    }
    for key in changed {
        tracing::info!(
            "changed {key}{}",
            if is_without_effect(key) { ", which has no effect here" } else { "" }
        );
    }
    if rate != old_rate {
        ctx.shard.submit(Request::SetMoveRate(rate)).await?;
    }
    Ok(())
}

fn move_rate(text: &str, node: Option<NodeId>) -> Result<u64, Refusal> {
    let rule = || format!("{MOVE_RATE} is a number of bytes a second from 1, set for the whole cluster");
    let rate = text.trim().parse().ok().filter(|&rate| rate > 0 && node.is_none());
    rate.ok_or_else(|| Refusal::new(ErrorCode::InvalidConfig, rule()))
}
