//! The broker's side of SASL authentication, one token at a time.

use subtle::ConstantTimeEq;

use super::credential::{ScramCredential, ScramHash, ScramUsers};
use super::error::AuthenticationError;
use super::oauth::BearerMessage;
use super::scram::ScramServer;
use crate::config::{PlainUsers, SaslMechanism, Secret};

pub enum SaslExchange {
    Started(SaslMechanism),
    Challenged(Box<ScramServer>),
    /// An OAUTHBEARER client has been sent the challenge that precedes this error.
    Refused(AuthenticationError),
}

pub enum SaslStep {
    /// The state that handles the client's next token, and the challenge to send.
    Challenge(SaslExchange, String),
    Authenticated {
        user: String,
        final_message: String,
    },
    /// A PLAIN password must be checked, which is too slow to do on a shard's thread.
    CheckPassword(PasswordCheck),
    CheckToken(BearerMessage),
}

impl SaslExchange {
    /// `random` is new for each call. `decoy_secret` stays the same, and no client knows it.
    pub fn step(
        self,
        token: &[u8],
        (users, plain_users): (&ScramUsers, &PlainUsers),
        random: u128,
        decoy_secret: u128,
    ) -> Result<SaslStep, AuthenticationError> {
        let token = str::from_utf8(token).map_err(|_| AuthenticationError::Malformed)?;
        let mechanism = match self {
            Self::Started(SaslMechanism::OAuthBearer) => {
                return BearerMessage::parse(token)
                    .map(SaslStep::CheckToken)
                    .ok_or(AuthenticationError::Malformed);
            }
            Self::Started(mechanism) => mechanism,
            Self::Refused(error) => return Err(error),
            Self::Challenged(server) => {
                return server
                    .verify_client_final(token)
                    .map(|(user, final_message)| SaslStep::Authenticated { user, final_message });
            }
        };
        if let Some(hash) = ScramHash::of(mechanism) {
            let (server, server_first) = ScramServer::new(hash, token, users, random, decoy_secret)?;
            return Ok(SaslStep::Challenge(Self::Challenged(Box::new(server)), server_first));
        }
        match token.splitn(4, '\0').collect::<Vec<_>>()[..] {
            [authorization_id, user, _] if !authorization_id.is_empty() && authorization_id != user => {
                Err(AuthenticationError::AuthorizationIdMismatch)
            }
            [_, user, password] if plain_users.get(user).is_some_and(|own| is_same(&own.0, password)) => {
                Ok(SaslStep::Authenticated { user: user.to_owned(), final_message: String::new() })
            }
            [_, user, password] => Ok(SaslStep::CheckPassword(PasswordCheck::new(users, user, password))),
            _ => Err(AuthenticationError::Malformed),
        }
    }
}

/// Compares digests, so that the time taken tells nothing of the password.
fn is_same(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|text| ScramHash::Sha256.digest(text.as_bytes()));
    one.ct_eq(&other).into()
}

/// Checks a plaintext password against the user's SCRAM credentials.
pub struct PasswordCheck {
    user: String,
    password: Secret,
    credentials: Vec<(ScramHash, ScramCredential)>,
}

impl PasswordCheck {
    pub fn new(users: &ScramUsers, user: &str, password: &str) -> Self {
        let decoys = || ScramHash::ALL.map(|hash| (hash, ScramCredential::decoy(hash, user, 0))).to_vec();
        let credentials = users.get(user).map_or_else(decoys, |own| own.clone().into_iter().collect());
        Self { user: user.to_owned(), password: Secret(password.to_owned()), credentials }
    }

    /// Returns the authenticated user's name.
    pub fn run(self) -> Result<String, AuthenticationError> {
        let is_correct = self.credentials.iter().any(|(hash, credential)| {
            let salted =
                hash.salt_password(self.password.0.as_bytes(), &credential.salt, credential.iterations);
            credential.matches(*hash, &hash.client_key(&salted))
        });
        if is_correct { Ok(self.user) } else { Err(AuthenticationError::InvalidCredentials) }
    }
}
