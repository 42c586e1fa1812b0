//! Which requests a client may send before it has authenticated, or after its session has expired.

use kafka_protocol::messages::ApiKey;

use crate::api::{ConnectionContext, FatalRequestError};

pub fn check_authentication(ctx: &ConnectionContext, api: ApiKey) -> Result<(), FatalRequestError> {
    let has_begun = ctx.client.sasl.borrow().exchange.is_some();
    match (api, ctx.client.check_authenticated(ctx.shard.io.now())) {
        (
            ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate,
            Err(FatalRequestError::NotAuthenticated),
        ) => Ok(()),
        // Allow only the next step of a re-authentication. A request that could be repeated would keep an
        // expired connection open.
        (ApiKey::SaslHandshake, _) if !has_begun => Ok(()),
        (ApiKey::SaslAuthenticate, _) if has_begun => Ok(()),
        (_, outcome) => outcome,
    }
}
