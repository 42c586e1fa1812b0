//! SASL authentication of a new connection.

use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::StrBytes;
use rand::TryRngCore;

use super::login::Login;
use crate::client::{BrokerConnection, ClientError};
use crate::config::SaslMechanism;
use crate::protocol::types::ErrorCode;
use crate::runtime::io::identity_provider::ProviderError;
use crate::security::ScramHash;
use crate::security::oauth::{BearerMessage, FAILURE_ACKNOWLEDGEMENT};
use crate::security::scram::ScramClient;

/// The share of a session's lifetime after which it is renewed. A cached token is stale by then.
const RENEW_AFTER_SHARE: f64 = 0.85;

impl BrokerConnection {
    pub(in crate::client) fn is_login_renewal_due(&self) -> bool {
        self.renew_login_at.is_some_and(|at| Instant::now() >= at)
    }

    /// No request may be pending.
    pub(in crate::client) fn renew_login_if_due(&mut self) -> Result<(), ClientError> {
        if !self.is_login_renewal_due() {
            return Ok(());
        }
        self.renew_login_at = None;
        let peer = self.sender.peer.clone();
        peer.options.login.iter().try_for_each(|login| self.authenticate(login))
    }

    pub(in crate::client) fn authenticate(&mut self, login: &Login) -> Result<(), ClientError> {
        let peer = self.sender.peer.clone();
        let (mechanism, user, secret) = match login {
            Login::Password { mechanism, user, password } => (*mechanism, &**user, password.clone()),
            Login::OAuth(source) => (
                SaslMechanism::OAuthBearer,
                "",
                source.token().map_err(|error| token_error(error, &peer.address))?,
            ),
        };
        let who = if user.is_empty() { String::new() } else { format!(" as {user:?}") };
        let action = || format!("logging in at {:?}{who} with {}", peer.address, mechanism.name());
        let handshake =
            self.call(&SaslHandshakeRequest::default().with_mechanism(mechanism.name().into()))?;
        let offered: Vec<_> = handshake.mechanisms.iter().map(StrBytes::as_str).collect();
        let offer = if offered.is_empty() {
            "the port takes no login".to_owned()
        } else {
            format!("it takes {}", offered.join(", "))
        };
        ClientError::check(handshake.error_code, Some(&offer.into()), action)?;
        let mut send_token = |token: String| -> Result<Bytes, ClientError> {
            let response = self.call(&SaslAuthenticateRequest::default().with_auth_bytes(token.into()))?;
            let lifetime = u64::try_from(response.session_lifetime_ms).ok().filter(|&ms| ms > 0);
            self.renew_login_at = lifetime.and_then(|ms| {
                Instant::now().checked_add(Duration::from_millis(ms).mul_f64(RENEW_AFTER_SHARE))
            });
            ClientError::check(response.error_code, response.error_message.as_ref(), action)
                .map(|()| response.auth_bytes)
        };
        if mechanism == SaslMechanism::OAuthBearer {
            if !send_token(BearerMessage::encode(&secret))?.is_empty() {
                send_token(FAILURE_ACKNOWLEDGEMENT.to_owned())?;
                return Err(peer.protocol_error("it neither accepts nor refuses the token"));
            }
            return Ok(());
        }
        let Some(hash) = ScramHash::of(mechanism) else {
            return send_token(format!("\0{user}\0{}", secret.0)).map(drop);
        };
        let (attempt, first) =
            ScramClient::new(hash, user, format!("{:032x}", u128::from_be_bytes(random())));
        let (last, proof) = attempt
            .client_final(&send_token(first)?, &secret.0)
            .ok_or_else(|| peer.protocol_error("its SCRAM challenge is invalid"))?;
        proof
            .matches(&send_token(last)?)
            .then_some(())
            .ok_or_else(|| peer.protocol_error("it cannot prove that it has the user's credential"))
    }
}

fn token_error(error: ProviderError, address: &str) -> ClientError {
    if error.is_temporary {
        return ClientError::Connect { address: address.to_owned(), source: io::Error::other(error) };
    }
    let (code, message) = (ErrorCode::SaslAuthenticationFailed, Some(error.to_string()));
    ClientError::Refused { action: "logging in".to_owned(), code, message }
}

pub(in crate::client) fn random() -> [u8; 16] {
    let mut bytes = [0; 16];
    rand::rngs::OsRng.try_fill_bytes(&mut bytes).expect("the kernel gives random bytes");
    bytes
}
