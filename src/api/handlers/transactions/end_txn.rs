//! EndTxn: responds once the decision is committed. The transaction markers are written right afterwards.

use futures::FutureExt;
use kafka_protocol::messages::{ApiKey, EndTxnRequest, EndTxnResponse};

use super::{producer, submit, wire_code_for_version};
use crate::api::{ConnectionContext, FatalRequestError};

pub async fn handle(
    ctx: &ConnectionContext,
    request: EndTxnRequest,
    version: i16,
) -> impl Future<Output = Result<EndTxnResponse, FatalRequestError>> + use<> {
    let (producer, is_commit, connected_at) =
        (producer(request.producer_id, request.producer_epoch), request.committed, ctx.connected_at);
    let outcome = submit(ctx, ApiKey::EndTxn, &request.transactional_id, move |transactions, id, _, step| {
        transactions.end_transaction(id, producer, is_commit, connected_at, step)
    });
    outcome.await.map(move |outcome| match outcome {
        Ok(None) => Err(FatalRequestError::StaleEndTxn),
        outcome => Ok(EndTxnResponse::default().with_error_code(wire_code_for_version(
            ApiKey::EndTxn,
            version,
            &outcome,
        ))),
    })
}
