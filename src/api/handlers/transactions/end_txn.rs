//! EndTxn: responds once the decision is committed. The transaction markers are written right afterwards.

use futures::FutureExt;
use kafka_protocol::messages::{ApiKey, EndTxnRequest, EndTxnResponse};

use super::{producer, submit, wire_code_for_version};
use crate::api::{ConnectionContext, FatalRequestError};

const EPOCH_BUMP_SINCE: i16 = 5;

pub async fn handle(
    ctx: &ConnectionContext,
    request: EndTxnRequest,
    version: i16,
) -> impl Future<Output = Result<EndTxnResponse, FatalRequestError>> + use<> {
    let (producer, is_commit, connected_at) =
        (producer(request.producer_id, request.producer_epoch), request.committed, ctx.connected_at);
    let outcome = submit(ctx, ApiKey::EndTxn, &request.transactional_id, move |all, id, unused_id, step| {
        if version >= EPOCH_BUMP_SINCE {
            all.end_transaction_and_bump_epoch(id, producer, is_commit, unused_id, step).map(Some)
        } else {
            all.end_transaction(id, producer, is_commit, connected_at, step).map(|()| None)
        }
    });
    outcome.await.map(move |outcome| {
        let response = EndTxnResponse::default().with_error_code(wire_code_for_version(
            ApiKey::EndTxn,
            version,
            &outcome,
        ));
        match outcome {
            Ok(None) => Err(FatalRequestError::StaleEndTxn),
            Ok(Some(Some(next))) => {
                Ok(response.with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch))
            }
            Ok(Some(None)) | Err(_) => Ok(response),
        }
    })
}
