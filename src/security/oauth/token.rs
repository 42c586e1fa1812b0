//! Verifies a JSON Web Token against its provider's keys.

use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, Header, Validation};
use serde_json::{Map, Value};

use super::key_set::SigningKey;
use crate::config::{OAuthConfig, Secret};

pub const MAX_TOKEN_BYTES: usize = 64 << 10;
const MAX_USER_BYTES: usize = 1024;

/// No message repeats a part of the token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("the token has {0} bytes, and the limit is {MAX_TOKEN_BYTES}")]
    TooLarge(usize),
    #[error("the token is not a JSON Web Token that is signed with RSA, ECDSA (P-256, P-384) or Ed25519")]
    Malformed,
    #[error("the broker has not been able to get the identity provider's keys")]
    NoKeys,
    #[error("the token's key is not among the identity provider's keys")]
    UnknownKey,
    #[error("the token's signature is wrong")]
    Signature,
    #[error("the token has expired")]
    Expired,
    #[error("the token is not valid yet")]
    NotYetValid,
    #[error("the token's issuer is not sasl.oauthbearer.expected.issuer")]
    Issuer,
    #[error("the token's audience is not in sasl.oauthbearer.expected.audience")]
    Audience,
    #[error("the token has no valid claim {0:?}")]
    Claim(String),
}

pub struct UnverifiedToken {
    text: String,
    header: Header,
}

impl UnverifiedToken {
    pub fn parse(Secret(text): Secret) -> Result<Self, TokenError> {
        if text.len() > MAX_TOKEN_BYTES {
            return Err(TokenError::TooLarge(text.len()));
        }
        let header = jsonwebtoken::decode_header(&text).map_err(|_| TokenError::Malformed)?;
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err(TokenError::Malformed);
        }
        Ok(Self { text, header })
    }

    pub fn may_be_signed_with(&self, key: &SigningKey) -> bool {
        let Header { kid, alg, .. } = &self.header;
        (kid.is_none() || key.id == *kid)
            && key.algorithm.as_ref().is_none_or(|name| name.parse().is_ok_and(|it: Algorithm| it == *alg))
    }

    /// Returns the user's name, and how much longer the token is valid. `now` is the time since 1970.
    pub fn verify(
        &self,
        keys: &[SigningKey],
        config: &OAuthConfig,
        now: Duration,
    ) -> Result<(String, Duration), TokenError> {
        identity(&self.verified_claims(keys, config)?, config, now)
    }

    fn verified_claims(
        &self,
        keys: &[SigningKey],
        config: &OAuthConfig,
    ) -> Result<Map<String, Value>, TokenError> {
        let mut validation = Validation::new(self.header.alg);
        validation.set_required_spec_claims(&["iss", "aud"]);
        validation.set_issuer(&[&config.issuer]);
        validation.set_audience(&config.audiences);
        // The crate passes a time claim that it cannot read, so `identity` checks them.
        validation.validate_exp = false;
        let mut refusal = if keys.is_empty() { TokenError::NoKeys } else { TokenError::UnknownKey };
        for key in keys.iter().filter(|key| self.may_be_signed_with(key)) {
            refusal =
                match jsonwebtoken::decode(&self.text, &key.key, &validation).map_err(|it| it.into_kind()) {
                    Ok(decoded) => return Ok(decoded.claims),
                    Err(ErrorKind::InvalidIssuer) => return Err(TokenError::Issuer),
                    Err(ErrorKind::InvalidAudience) => return Err(TokenError::Audience),
                    Err(ErrorKind::MissingRequiredClaim(name)) => return Err(TokenError::Claim(name)),
                    Err(ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm) => TokenError::Signature,
                    Err(_) => TokenError::Malformed,
                };
        }
        Err(refusal)
    }
}

fn identity(
    claims: &Map<String, Value>,
    config: &OAuthConfig,
    now: Duration,
) -> Result<(String, Duration), TokenError> {
    let invalid = |name: &str| TokenError::Claim(name.to_owned());
    let time = |name| {
        let seconds = claims.get(name).and_then(Value::as_f64);
        seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or_else(|| invalid(name))
    };
    if claims.contains_key("nbf") && time("nbf")? > now + config.clock_skew {
        return Err(TokenError::NotYetValid);
    }
    // The skew lengthens only the session of a token that has expired by this clock.
    let expiry = time("exp")?;
    let end = [expiry, expiry.saturating_add(config.clock_skew)].into_iter().find(|&end| end > now);
    let user = claims.get(&config.user_claim).and_then(Value::as_str);
    let user = user.filter(|it| !it.trim().is_empty() && it.len() <= MAX_USER_BYTES);
    Ok((user.ok_or_else(|| invalid(&config.user_claim))?.to_owned(), end.ok_or(TokenError::Expired)? - now))
}
