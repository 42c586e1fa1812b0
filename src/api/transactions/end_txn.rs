//! EndTxn: answered once the decision is committed. The markers follow at once.

use futures::FutureExt;
use kafka_protocol::messages::{ApiKey, EndTxnRequest, EndTxnResponse};

use super::{code_for, producer, submit};
use crate::api::{ApiError, Context};

pub async fn handle(
    ctx: &Context,
    request: EndTxnRequest,
    version: i16,
) -> impl Future<Output = Result<EndTxnResponse, ApiError>> + use<> {
    let (producer, is_commit, connected_at) =
        (producer(request.producer_id, request.producer_epoch), request.committed, ctx.connected_at);
    let outcome = submit(ctx, ApiKey::EndTxn, &request.transactional_id, move |all, id, _, step| {
        all.end(id, producer, is_commit, connected_at, step)
    });
    outcome.await.map(move |outcome| match outcome {
        Ok(None) => Err(ApiError::BelatedEnd),
        outcome => Ok(EndTxnResponse::default().with_error_code(code_for(ApiKey::EndTxn, version, &outcome))),
    })
}
