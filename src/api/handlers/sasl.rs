//! SaslHandshake and SaslAuthenticate.

use std::time::Duration;

use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use crate::api::{ConnectionContext, EncodedResponse, FatalRequestError};
use crate::config::SaslMechanism;
use crate::protocol::types::ErrorCode;
use crate::protocol::wire::ResponseFrame;
use crate::runtime::metrics::Counter;
use crate::security::oauth::{self, BearerMessage};
use crate::security::{AuthenticationError, SaslExchange, SaslStep, principal_of};

/// Clients convert a session's lifetime to nanoseconds, which must not overflow. This is a year.
const MAX_SESSION_MS: u128 = 365 * 24 * 3600 * 1000;

pub fn handshake(
    ctx: &ConnectionContext,
    request: SaslHandshakeRequest,
    version: i16,
) -> SaslHandshakeResponse {
    let (offered, mut sasl) = (&ctx.client.mechanisms, ctx.client.sasl.borrow_mut());
    let response =
        SaslHandshakeResponse::default().with_mechanisms(offered.iter().map(|it| it.name().into()).collect());
    if offered.is_empty() || sasl.exchange.is_some() {
        return response.with_error_code(ErrorCode::IllegalSaslState.code());
    }
    let Some(mechanism) = SaslMechanism::named(&request.mechanism).filter(|wanted| offered.contains(wanted))
    else {
        ctx.shard.io.metrics().add(Counter::FailedLogins, 1);
        sasl.failure = Some("the mechanism is not in sasl.enabled.mechanisms".to_owned());
        return response.with_error_code(ErrorCode::UnsupportedSaslMechanism.code());
    };
    (sasl.exchange, sasl.has_raw_tokens) = (Some(SaslExchange::Started(mechanism)), version == 0);
    sasl.lifetime_ms = ctx.client.session_lifetimes_ms[mechanism as usize];
    response
}

pub async fn authenticate(
    ctx: &ConnectionContext,
    request: SaslAuthenticateRequest,
) -> SaslAuthenticateResponse {
    let response = SaslAuthenticateResponse::default();
    if ctx.client.sasl.borrow().exchange.is_none() {
        let cause = "no SaslHandshake has begun a login on this connection";
        return response
            .with_error_code(ErrorCode::IllegalSaslState.code())
            .with_error_message(Some(cause.into()));
    }
    match process_token(ctx, &request.auth_bytes).await {
        Ok(server_token) => {
            let sasl = ctx.client.sasl.borrow();
            let lifetime_ms = if sasl.exchange.is_none() { sasl.lifetime_ms as i64 } else { 0 };
            response
                .with_error_message(None)
                .with_auth_bytes(server_token.into())
                .with_session_lifetime_ms(lifetime_ms)
        }
        Err(error) => response
            .with_error_code(ErrorCode::SaslAuthenticationFailed.code())
            .with_error_message(Some(format!("Authentication failed: {error}").into())),
    }
}

/// Handles a token that follows a version 0 handshake. A failure can be reported only by closing the
/// connection.
pub async fn handle_raw_sasl_token(
    ctx: &ConnectionContext,
    token: &[u8],
) -> Result<EncodedResponse, FatalRequestError> {
    let server_token = process_token(ctx, token)
        .await
        .map_err(|error| FatalRequestError::AuthenticationFailed(error.to_string()))?;
    Ok(EncodedResponse {
        frame: ResponseFrame::raw_sasl_token(server_token.as_bytes()),
        permit: ctx.shard.budget.responses.overdraw(server_token.len()),
    })
}

async fn process_token(ctx: &ConnectionContext, token: &[u8]) -> Result<String, AuthenticationError> {
    let outcome = advance_exchange(ctx, token).await;
    if let Err(error) = &outcome {
        ctx.client.sasl.borrow_mut().failure = Some(error.to_string());
        ctx.shard.io.metrics().add(Counter::FailedLogins, 1);
        ctx.shard.io.sleep(Duration::from_millis(ctx.shard.config.failed_authentication_delay_ms)).await;
    }
    outcome
}

async fn advance_exchange(ctx: &ConnectionContext, token: &[u8]) -> Result<String, AuthenticationError> {
    let (shard, caller) = (&ctx.shard, &ctx.client);
    let exchange = caller.sasl.borrow_mut().exchange.take().expect("a handshake has begun it");
    // The cluster has a decoy secret before any listener that offers SCRAM opens.
    let decoy_secret = ctx.policy().decoy_secret.map_or(shard.identity().incarnation, |secret| secret.0);
    let (user, final_message) = match exchange.step(
        token,
        (&ctx.policy().users, &caller.plain_users),
        shard.io.random(),
        decoy_secret,
    )? {
        SaslStep::Challenge(exchange, challenge) => {
            caller.sasl.borrow_mut().exchange = Some(exchange);
            return Ok(challenge);
        }
        SaslStep::Authenticated { user, final_message } => (user, final_message),
        SaslStep::CheckPassword(password) => (shard.io.compute_auth(|| password.run()).await?, String::new()),
        SaslStep::CheckToken(message) => match check_bearer_token(ctx, message).await {
            Ok(user) => (user, String::new()),
            Err(error) => {
                caller.sasl.borrow_mut().exchange = Some(SaslExchange::Refused(error));
                return Ok(oauth::FAILURE_CHALLENGE.to_owned());
            }
        },
    };
    let principal = principal_of(&user);
    if *caller.principal.borrow_mut().get_or_insert_with(|| principal.clone()) != principal {
        return Err(AuthenticationError::AuthorizationIdMismatch);
    }
    let mut sasl = caller.sasl.borrow_mut();
    let lifetime = Some(Duration::from_millis(sasl.lifetime_ms)).filter(|time| !time.is_zero());
    sasl.expires_at = lifetime.and_then(|lifetime| shard.io.now().checked_add(lifetime));
    Ok(final_message)
}

/// Returns the user's name, and shortens the session so that it ends with the token.
async fn check_bearer_token(
    ctx: &ConnectionContext,
    message: BearerMessage,
) -> Result<String, AuthenticationError> {
    let config = ctx.client.oauth.clone().expect("a listener that offers OAUTHBEARER has its settings");
    let (user, valid_for) = ctx.shard.provider_keys.verify(&ctx.shard.io, config, message.token).await?;
    if message.authorization_id.is_some_and(|id| id != user) {
        return Err(AuthenticationError::AuthorizationIdMismatch);
    }
    let (mut sasl, valid_ms) =
        (ctx.client.sasl.borrow_mut(), valid_for.as_millis().clamp(1, MAX_SESSION_MS) as u64);
    sasl.lifetime_ms = if sasl.lifetime_ms == 0 { valid_ms } else { sasl.lifetime_ms.min(valid_ms) };
    Ok(user)
}
