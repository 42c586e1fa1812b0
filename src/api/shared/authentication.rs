//! Which requests a client may send before it has authenticated, or after its session has expired.

use kafka_protocol::messages::ApiKey;

use crate::api::{ApiError, Context};

pub fn check_authentication(ctx: &Context, api: ApiKey) -> Result<(), ApiError> {
    let has_begun = ctx.caller.sasl.borrow().exchange.is_some();
    match (api, ctx.caller.check_login(ctx.shard.io.now())) {
        (ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate, Err(ApiError::NoLogin)) => {
            Ok(())
        }
        // Allow only the next step of a re-authentication. A request that could be repeated would keep an
        // expired connection open.
        (ApiKey::SaslHandshake, _) if !has_begun => Ok(()),
        (ApiKey::SaslAuthenticate, _) if has_begun => Ok(()),
        (_, outcome) => outcome,
    }
}
