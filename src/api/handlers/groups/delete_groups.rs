//! DeleteGroups: empty groups, with their offsets.

use std::collections::BTreeSet;

use futures::FutureExt;
use futures::future::join_all;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{ApiKey, DeleteGroupsRequest, DeleteGroupsResponse};

use super::submit;
use crate::api::ConnectionContext;
use crate::protocol::types::error_code_of;

pub async fn handle(
    ctx: &ConnectionContext,
    request: DeleteGroupsRequest,
) -> impl Future<Output = DeleteGroupsResponse> + use<> {
    let (mut outcomes, mut seen, mut pacer) = (Vec::new(), BTreeSet::new(), ctx.shard.io.pacer());
    for name in request.groups_names.into_iter().filter(|name| seen.insert(name.clone())) {
        let outcome = submit(ctx, ApiKey::DeleteGroups, &name, |coordinator, id| {
            coordinator.write(move |groups, step| groups.delete(&id, step))
        })
        .await;
        outcomes.push(outcome.map(|outcome| {
            DeletableGroupResult::default().with_group_id(name).with_error_code(error_code_of(&outcome))
        }));
        pacer.pace().await;
    }
    join_all(outcomes).map(|results| DeleteGroupsResponse::default().with_results(results))
}
