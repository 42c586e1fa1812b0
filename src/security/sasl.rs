//! The broker's side of a login, one token at a time.

use super::credential::{Credential, Hash, Users};
use super::scram::Challenge;
use crate::config::{Mechanism, Secret};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("the login message is malformed")]
    Malformed,
    #[error("a user cannot act as another")]
    OtherIdentity,
    /// Without the name that was tried: people type passwords there.
    #[error("the user name or the password is wrong")]
    Refused,
}

pub enum Exchange {
    Begun(Mechanism),
    Challenged(Box<Challenge>),
}

pub enum Step {
    /// The answer to send, and what takes the client's next token.
    More(Exchange, String),
    Done {
        user: String,
        last_word: String,
    },
    /// A password has yet to be checked, which is too slow for a shard.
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
            Self::Challenged(challenge) => {
                return challenge.conclude(token).map(|(user, last_word)| Step::Done { user, last_word });
            }
        };
        if let Some(hash) = Hash::of(mechanism) {
            let (challenge, answer) = Challenge::new(hash, token, users, random, decoy_secret)?;
            return Ok(Step::More(Self::Challenged(Box::new(challenge)), answer));
        }
        match token.splitn(4, '\0').collect::<Vec<_>>()[..] {
            [acts_as, user, _] if !acts_as.is_empty() && acts_as != user => Err(LoginError::OtherIdentity),
            [_, user, password] => Ok(Step::Check(PasswordCheck::new(users, user, password))),
            _ => Err(LoginError::Malformed),
        }
    }
}

/// A password in clear, against the user's SCRAM credentials.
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

    /// Returns the user.
    pub fn run(self) -> Result<String, LoginError> {
        let fits = self.credentials.iter().any(|(hash, credential)| {
            let salted =
                hash.salt_password(self.password.0.as_bytes(), &credential.salt, credential.iterations);
            credential.fits(*hash, &hash.client_key(&salted))
        });
        if fits { Ok(self.user) } else { Err(LoginError::Refused) }
    }
}
