//! AddOffsetsToTxn: adds the partition of `__consumer_offsets` that holds a group.

use futures::FutureExt;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{code_for, producer, submit};
use crate::api::Context;
use crate::coordinator;
use crate::journal::partition_for;
use crate::types::{ErrorCode, OFFSETS_TOPIC};

const FENCED_SINCE: i16 = 2;

pub async fn handle(
    ctx: &Context,
    request: AddOffsetsToTxnRequest,
    version: i16,
) -> impl Future<Output = AddOffsetsToTxnResponse> + use<> {
    let (producer, connected_at) = (producer(request.producer_id, request.producer_epoch), ctx.connected_at);
    let outcome = match coordinator::ensure_topic(&ctx.shard, OFFSETS_TOPIC).await {
        Ok(topic) => {
            let partitions =
                [(topic.name.clone(), partition_for(&request.group_id, topic.partitions.len()) as i32)];
            let id = &request.transactional_id;
            submit(ctx, id, move |all, id, _, step| {
                all.add_partitions(id, producer, &partitions, connected_at, step)
            })
            .await
        }
        Err(_) => async { Err(ErrorCode::CoordinatorNotAvailable) }.boxed_local(),
    };
    outcome.map(move |outcome| {
        AddOffsetsToTxnResponse::default().with_error_code(code_for(&outcome, version >= FENCED_SINCE))
    })
}
