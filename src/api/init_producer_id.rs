//! InitProducerId: a new id for an idempotent producer.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::Context;
use crate::types::ErrorCode;

pub async fn handle(ctx: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let id = match request.transactional_id {
        _ if (request.producer_id.0 == -1) != (request.producer_epoch == -1) => {
            Err(ErrorCode::InvalidRequest)
        }
        Some(id) if id.is_empty() => Err(ErrorCode::InvalidRequest),
        Some(_) => Err(ErrorCode::CoordinatorNotAvailable),
        // Clients retry this code, and give up on most others.
        None => {
            let id = ctx.shard.new_producer_id().await;
            id.map_err(|_| ErrorCode::CoordinatorLoadInProgress)
        }
    };
    let response = InitProducerIdResponse::default();
    match id {
        Ok(id) => response.with_producer_id(id.0.into()).with_producer_epoch(0),
        Err(code) => {
            response.with_error_code(code.code()).with_producer_id((-1).into()).with_producer_epoch(-1)
        }
    }
}
