//! The requests of share groups (KIP-932).

pub mod acknowledge;
pub mod change_offsets;
pub mod describe;
pub mod describe_offsets;
pub mod fetch;
pub mod heartbeat;
mod operation;

use kafka_protocol::messages::ApiKey;

use crate::api::{AclResource, ConnectionContext};
use crate::protocol::types::{Error, ErrorCode, FeatureLevel, KafkaFeature};

/// As in Kafka. Clients send a UUID.
const MAX_MEMBER_ID_BYTES: usize = 36;

/// Checks that share groups are on, and that the client may use this one.
fn admit(ctx: &ConnectionContext, api: ApiKey, group: &str) -> Result<(), Error> {
    ctx.authorize(api, AclResource::Group(group))
        .map_err(|code| Error::new(code, "the ACLs deny access to the group"))?;
    let router = ctx.shard.router.borrow();
    // A new cluster is at the first level for a moment, so this has to be an error that clients retry.
    let level = router.image().require_feature_level(FeatureLevel::SECOND);
    level.map_err(|error| Error::new(ErrorCode::CoordinatorNotAvailable, error))?;
    if router.image().level_of(KafkaFeature::Share) == 0 {
        return Err(Error::new(
            ErrorCode::UnsupportedVersion,
            "share.version is 0, which turns share groups off",
        ));
    }
    Ok(())
}

fn check_member_id(id: &str) -> Result<(), Error> {
    if (1..=MAX_MEMBER_ID_BYTES).contains(&id.len()) {
        return Ok(());
    }
    Err(invalid_request(format!("a member id has 1 to {MAX_MEMBER_ID_BYTES} bytes")))
}

fn invalid_request(problem: impl ToString) -> Error {
    Error::new(ErrorCode::InvalidRequest, problem)
}
