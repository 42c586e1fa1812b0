//! The broker's side of SASL authentication, one token at a time.

use super::credential::{Credential, Hash, Users};
use super::error::LoginError;
use super::scram::ScramServer;
use crate::config::{Mechanism, Secret};

// RENAME: SaslExchange
pub enum Exchange {
    // RENAME: Started
    Begun(Mechanism),
    Challenged(Box<ScramServer>),
}

// RENAME: SaslStep
pub enum Step {
    /// The state that handles the client's next token, and the challenge to send.
    // RENAME: Challenge
    More(Exchange, String),
    // RENAME: Authenticated
    Done {
        user: String,
        // RENAME: final_message
        last_word: String,
    },
    /// A PLAIN password must be checked, which is too slow to do on a shard's thread.
    // RENAME: CheckPassword
    Check(PasswordCheck),
}

impl Exchange {
    /// `random` is new for each call. `decoy_secret` stays the same, and no client knows it.
    pub fn step(
        self,
        token: &[u8],
        users: &Users,
        random: u128,
        decoy_secret: u128,
    ) -> Result<Step, LoginError> {
        let token = str::from_utf8(token).map_err(|_| LoginError::Malformed)?;
        let mechanism = match self {
            Self::Begun(mechanism) => mechanism,
            Self::Challenged(server) => {
                return server
                    .verify_client_final(token)
                    .map(|(user, last_word)| Step::Done { user, last_word });
            }
        };
        if let Some(hash) = Hash::of(mechanism) {
            let (server, server_first) = ScramServer::new(hash, token, users, random, decoy_secret)?;
            return Ok(Step::More(Self::Challenged(Box::new(server)), server_first));
        }
        match token.splitn(4, '\0').collect::<Vec<_>>()[..] {
            [authorization_id, user, _] if !authorization_id.is_empty() && authorization_id != user => {
                Err(LoginError::OtherIdentity)
            }
            [_, user, password] => Ok(Step::Check(PasswordCheck::new(users, user, password))),
            _ => Err(LoginError::Malformed),
        }
    }
}

/// Checks a plaintext password against the user's SCRAM credentials.
pub struct PasswordCheck {
    user: String,
    password: Secret,
    credentials: Vec<(Hash, Credential)>,
}

impl PasswordCheck {
    pub fn new(users: &Users, user: &str, password: &str) -> Self {
        let decoys = || Hash::ALL.map(|hash| (hash, Credential::decoy(hash, user, 0))).to_vec();
        let credentials = users.get(user).map_or_else(decoys, |own| own.clone().into_iter().collect());
        Self { user: user.to_owned(), password: Secret(password.to_owned()), credentials }
    }

    /// Returns the authenticated user's name.
    pub fn run(self) -> Result<String, LoginError> {
        let is_correct = self.credentials.iter().any(|(hash, credential)| {
            let salted =
                hash.salt_password(self.password.0.as_bytes(), &credential.salt, credential.iterations);
            credential.matches(*hash, &hash.client_key(&salted))
        });
        if is_correct { Ok(self.user) } else { Err(LoginError::Refused) }
    }
}
