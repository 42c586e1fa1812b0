//! AddOffsetsToTxn: adds the partition of `__consumer_offsets` that holds a group.

use futures::FutureExt;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, ApiKey};

use super::{producer, submit, wire_code_for_version};
use crate::api::{AclResource, ConnectionContext};
use crate::coordinator;
use crate::coordinator::state_machine::partition_for;
use crate::protocol::types::{ErrorCode, OFFSETS_TOPIC};

pub async fn handle(
    ctx: &ConnectionContext,
    request: AddOffsetsToTxnRequest,
    version: i16,
) -> impl Future<Output = AddOffsetsToTxnResponse> + use<> {
    let (producer, connected_at) = (producer(request.producer_id, request.producer_epoch), ctx.connected_at);
    let topic = async {
        ctx.authorize(ApiKey::AddOffsetsToTxn, AclResource::TransactionalId(&request.transactional_id))?;
        ctx.authorize(ApiKey::AddOffsetsToTxn, AclResource::Group(&request.group_id))?;
        coordinator::ensure_state_topic(&ctx.shard, OFFSETS_TOPIC)
            .await
            .map_err(|_| ErrorCode::CoordinatorNotAvailable)
    };
    let outcome = match topic.await {
        Ok(topic) => {
            let partitions =
                [(topic.name.clone(), partition_for(&request.group_id, topic.partitions.len()) as i32)];
            let id = &request.transactional_id;
            submit(ctx, ApiKey::AddOffsetsToTxn, id, move |transactions, id, _, step| {
                transactions.add_partitions(id, producer, &partitions, Some(connected_at), step)
            })
            .await
        }
        Err(code) => async move { Err(code) }.boxed_local(),
    };
    outcome.map(move |outcome| {
        AddOffsetsToTxnResponse::default().with_error_code(wire_code_for_version(
            ApiKey::AddOffsetsToTxn,
            version,
            &outcome,
        ))
    })
}
