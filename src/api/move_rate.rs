//! The one setting of the whole cluster that changes while it runs: how fast replicas move.

use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;

use super::Context;
use super::refusal::Refusal;
use crate::controller::Request;
use crate::types::ErrorCode;

const SET: i8 = 0;
const DELETE: i8 = 1;

pub const NAME: &str = "follower.replication.throttled.rate";

pub async fn alter(ctx: &Context, config: &AlterableConfig, validate_only: bool) -> Result<(), Refusal> {
    let given = config.value.as_ref().and_then(|text| text.trim().parse::<u64>().ok());
    let bytes_per_second = match (config.config_operation, given) {
        (SET, Some(1..)) => given,
        (DELETE, _) => None,
        _ => {
            let rule = format!("{NAME} can be deleted, or set to a number of bytes a second from 1");
            return Err(Refusal::new(ErrorCode::InvalidConfig, rule));
        }
    };
    if !validate_only {
        ctx.shard.submit(Request::SetMoveRate(bytes_per_second)).await?;
    }
    Ok(())
}
