//! InitProducerId: a new id for an idempotent producer, or a transactional id's next epoch.

use futures::FutureExt;
use kafka_protocol::messages::{ApiKey, InitProducerIdRequest, InitProducerIdResponse};

use super::{producer, submit, wire_code_for_version};
use crate::api::ConnectionContext;
use crate::protocol::types::{ErrorCode, ProducerIdAndEpoch};

pub async fn handle(
    ctx: &ConnectionContext,
    request: InitProducerIdRequest,
    version: i16,
) -> impl Future<Output = InitProducerIdResponse> + use<> {
    let expected = Some(producer(request.producer_id, request.producer_epoch)).filter(|it| it.id.0 != -1);
    let is_invalid = expected.is_some() == (request.producer_epoch == -1)
        || request.transactional_id.as_ref().is_some_and(|id| id.is_empty());
    let (replicas, timeout_ms) = (ctx.services.replicas.clone(), request.transaction_timeout_ms);
    let should_disconnect = ctx.should_disconnect.clone();
    let authorized =
        if request.transactional_id.is_none() { ctx.authorize_idempotent_write() } else { Ok(()) };
    let outcome = match request.transactional_id {
        _ if is_invalid => async { Err(ErrorCode::InvalidRequest) }.boxed_local(),
        Some(id) => {
            submit(ctx, ApiKey::InitProducerId, &id, move |transactions, id, unused_id, step| {
                transactions.init_producer_id(id, timeout_ms, expected, unused_id, step)
            })
            .await
        }
        None => async move {
            authorized?;
            let id = replicas
                .shard
                .control
                .new_producer_id()
                .await
                .inspect_err(|_| should_disconnect.set(replicas.lacks_lease()));
            // Clients retry this code, and give up on most others.
            let id = id.map_err(|_| ErrorCode::CoordinatorLoadInProgress)?;
            Ok(Some(ProducerIdAndEpoch { id, epoch: 0 }))
        }
        .boxed_local(),
    };
    outcome.map(move |outcome| {
        let (id, epoch) = outcome.ok().flatten().map_or((-1, -1), |producer| (producer.id.0, producer.epoch));
        let response = InitProducerIdResponse::default().with_error_code(wire_code_for_version(
            ApiKey::InitProducerId,
            version,
            &outcome,
        ));
        response.with_producer_id(id.into()).with_producer_epoch(epoch)
    })
}
