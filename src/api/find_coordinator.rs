//! FindCoordinator. There are no coordinators, but librdkafka turns lz4 off unless this is served.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use crate::types::ErrorCode;

const BATCHED_SINCE: i16 = 4;

pub fn handle(request: FindCoordinatorRequest, version: i16) -> FindCoordinatorResponse {
    let code = ErrorCode::CoordinatorNotAvailable.code();
    let message = Some(StrBytes::from_static_str("this broker has no consumer groups or transactions"));
    let response = FindCoordinatorResponse::default();
    if version < BATCHED_SINCE {
        return response
            .with_error_code(code)
            .with_error_message(message)
            .with_node_id(BrokerId(-1))
            .with_port(-1);
    }
    let absent = Coordinator::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_node_id(BrokerId(-1))
        .with_port(-1);
    response.with_coordinators(
        request.coordinator_keys.into_iter().map(|key| absent.clone().with_key(key)).collect(),
    )
}
