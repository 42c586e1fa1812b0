//! ShareAcknowledge: accepts, releases, rejects or renews records that the member holds.

use std::rc::Rc;

use futures::FutureExt;
use kafka_protocol::messages::ApiKey;

use super::operation::{ShareOperation, refuse, session_key};
use crate::api::shared::share_sessions::{CLOSING_EPOCH, OPENING_EPOCH};
use crate::api::{ConnectionContext, FatalRequestError, HandlerResponse};
use crate::protocol::types::{Error, ErrorCode, PartitionKey, TopicId};
use crate::protocol::wire::{RequestHead, ShareAcknowledgeV2};

pub async fn handle(
    ctx: &Rc<ConnectionContext>,
    request: ShareAcknowledgeV2,
    head: RequestHead,
) -> Result<HandlerResponse, FatalRequestError> {
    let (is_renewal, request) = (request.is_renewal(), request.base);
    let epoch = request.share_session_epoch;
    let begun =
        session_key(ctx, ApiKey::ShareAcknowledge, request.group_id.as_deref(), request.member_id.as_ref())
            .and_then(|key| {
                if epoch == OPENING_EPOCH {
                    return Err(Error::new(
                        ErrorCode::InvalidShareSessionEpoch,
                        "only a ShareFetch can open a share session",
                    ));
                }
                Ok((ctx.share_sessions.borrow_mut().advance(&ctx.services, &key, epoch, 0)?.holder, key))
            });
    let mut operation = match begun {
        Ok((holder, key)) => ShareOperation::new(ctx, head, key, holder),
        Err(error) => return refuse(ctx, &head, error).map(HandlerResponse::Now),
    };
    let mut pacer = ctx.shard.io.pacer();
    for topic in &request.topics {
        for partition in &topic.partitions {
            let batches = partition
                .acknowledgement_batches
                .iter()
                .map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
            operation.add_acknowledgements(
                PartitionKey { topic: TopicId(topic.topic_id), index: partition.partition_index },
                batches,
                is_renewal,
            );
            pacer.pace().await;
        }
    }
    operation.visit_shards(&[], None).await?;
    if epoch == CLOSING_EPOCH {
        operation.end_session().await;
    }
    let permit = ctx.shard.budget.responses.overdraw(0);
    let response = async move {
        operation.await_commits().await?;
        operation.encode(permit).map(Some)
    };
    Ok(HandlerResponse::Later(response.boxed_local()))
}
