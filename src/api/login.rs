//! SaslHandshake and SaslAuthenticate, and the gate that keeps every other request out until they are done.

use std::time::Duration;

use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::{Answer, ApiError, Caller, Context};
use crate::config::Mechanism;
use crate::protocol::types::ErrorCode;
use crate::protocol::wire::Frame;
use crate::runtime::io::Instant;
use crate::runtime::metrics::Counter;
use crate::security::{Exchange, LoginError, Step, principal_of};

#[derive(Default)]
pub(super) struct Login {
    exchange: Option<Exchange>,
    /// After version 0 of the handshake, tokens come without a request around them.
    has_bare_tokens: bool,
    /// For the mechanism of the last handshake; 0 means for as long as the connection.
    lifetime_ms: u64,
    expires_at: Option<Instant>,
    /// The connection ends once its client has been told.
    failure: Option<String>,
}

impl Caller {
    pub fn check_login(&self, now: Instant) -> Result<(), ApiError> {
        match self.login.borrow().expires_at {
            _ if !self.is_known() => Err(ApiError::NoLogin),
            Some(expires_at) if now >= expires_at => Err(ApiError::LoginExpired),
            _ => Ok(()),
        }
    }

    /// An error if it has had its one try.
    pub fn check_tries(&self) -> Result<(), ApiError> {
        self.login.borrow().failure.clone().map_or(Ok(()), |cause| Err(ApiError::LoginFailed(cause)))
    }

    pub fn awaits_bare_token(&self) -> bool {
        let login = self.login.borrow();
        login.has_bare_tokens && login.exchange.is_some()
    }
}

pub fn admit(ctx: &Context, api: ApiKey) -> Result<(), ApiError> {
    let has_begun = ctx.caller.login.borrow().exchange.is_some();
    match (api, ctx.caller.check_login(ctx.shard.io.now())) {
        (ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate, Err(ApiError::NoLogin)) => {
            Ok(())
        }
        // Only the next step of a new login, since anything that can be repeated would keep the connection.
        (ApiKey::SaslHandshake, _) if !has_begun => Ok(()),
        (ApiKey::SaslAuthenticate, _) if has_begun => Ok(()),
        (_, outcome) => outcome,
    }
}

pub fn handshake(ctx: &Context, request: SaslHandshakeRequest, version: i16) -> SaslHandshakeResponse {
    let (offered, mut login) = (&ctx.caller.mechanisms, ctx.caller.login.borrow_mut());
    let response =
        SaslHandshakeResponse::default().with_mechanisms(offered.iter().map(|it| it.name().into()).collect());
    if offered.is_empty() || login.exchange.is_some() {
        return response.with_error_code(ErrorCode::IllegalSaslState.code());
    }
    let Some(mechanism) = Mechanism::named(&request.mechanism).filter(|wanted| offered.contains(wanted))
    else {
        ctx.shard.io.metrics().add(Counter::FailedLogins, 1);
        login.failure = Some("the mechanism is not in sasl.enabled.mechanisms".to_owned());
        return response.with_error_code(ErrorCode::UnsupportedSaslMechanism.code());
    };
    (login.exchange, login.has_bare_tokens) = (Some(Exchange::Begun(mechanism)), version == 0);
    login.lifetime_ms = ctx.caller.login_lifetimes_ms[mechanism as usize];
    response
}

pub async fn authenticate(ctx: &Context, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    let response = SaslAuthenticateResponse::default();
    if ctx.caller.login.borrow().exchange.is_none() {
        let cause = "no SaslHandshake has begun a login on this connection";
        return response
            .with_error_code(ErrorCode::IllegalSaslState.code())
            .with_error_message(Some(cause.into()));
    }
    match take_token(ctx, &request.auth_bytes).await {
        Ok(answer) => {
            let login = ctx.caller.login.borrow();
            let lifetime_ms = if login.exchange.is_none() { login.lifetime_ms as i64 } else { 0 };
            response
                .with_error_message(None)
                .with_auth_bytes(answer.into())
                .with_session_lifetime_ms(lifetime_ms)
        }
        Err(error) => response
            .with_error_code(ErrorCode::SaslAuthenticationFailed.code())
            .with_error_message(Some(format!("Authentication failed: {error}").into())),
    }
}

/// This form has no way to report a failure but to close.
pub async fn take_bare_token(ctx: &Context, token: &[u8]) -> Result<Answer, ApiError> {
    let answer = take_token(ctx, token).await.map_err(|error| ApiError::LoginFailed(error.to_string()))?;
    Ok(Answer {
        frame: Frame::bare(answer.as_bytes()),
        permit: ctx.shard.budget.replies.overdraw(answer.len()),
    })
}

async fn take_token(ctx: &Context, token: &[u8]) -> Result<String, LoginError> {
    let outcome = advance(ctx, token).await;
    if let Err(error) = &outcome {
        ctx.caller.login.borrow_mut().failure = Some(error.to_string());
        ctx.shard.io.metrics().add(Counter::FailedLogins, 1);
        ctx.shard.io.sleep(Duration::from_millis(ctx.shard.config.failed_login_delay_ms)).await;
    }
    outcome
}

async fn advance(ctx: &Context, token: &[u8]) -> Result<String, LoginError> {
    let (shard, caller) = (&ctx.shard, &ctx.caller);
    let exchange = caller.login.borrow_mut().exchange.take().expect("a handshake has begun it");
    // The cluster has one before any port that offers SCRAM opens.
    let decoy_secret = ctx.policy().decoy_secret.map_or(shard.identity().incarnation, |secret| secret.0);
    let (user, last_word) =
        match exchange.step(token, &ctx.policy().users, shard.io.random(), decoy_secret)? {
            Step::More(exchange, challenge) => {
                caller.login.borrow_mut().exchange = Some(exchange);
                return Ok(challenge);
            }
            Step::Done { user, last_word } => (user, last_word),
            Step::Check(password) => (shard.io.vet(|| password.run()).await?, String::new()),
        };
    let principal = principal_of(&user);
    if *caller.principal.borrow_mut().get_or_insert_with(|| principal.clone()) != principal {
        return Err(LoginError::OtherIdentity);
    }
    let mut login = caller.login.borrow_mut();
    let lifetime = Some(Duration::from_millis(login.lifetime_ms)).filter(|time| !time.is_zero());
    login.expires_at = lifetime.and_then(|lifetime| shard.io.now().checked_add(lifetime));
    Ok(last_word)
}
