//! The requests about users, ACLs and quotas.

pub mod acls;
pub mod quotas;
pub mod users;

use super::Context;
use super::refusal::Refusal;
use crate::cluster::controller::Request;
use crate::cluster::metadata::Change;

/// Waits until this node has every change that was answered before, on whichever node.
pub async fn catch_up(ctx: &Context) -> Result<(), Refusal> {
    ctx.submit(Request::ChangePolicy(Vec::new())).await?;
    Ok(())
}

/// Makes the changes of all items that are not refused already, together. Gives an outcome for each item.
async fn submit(ctx: &Context, items: Vec<Result<Vec<Change>, Refusal>>) -> Vec<Result<(), Refusal>> {
    let changes: Vec<_> = items.iter().flatten().flatten().cloned().collect();
    let outcome = match changes.is_empty() {
        true => Ok(()),
        false => ctx.submit(Request::ChangePolicy(changes)).await.map(drop).map_err(Refusal::from),
    };
    items.into_iter().map(|item| item.and_then(|_| outcome.clone())).collect()
}
