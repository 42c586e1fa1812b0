//! The credentials with which a client's connections log in.

use std::sync::Arc;

use crate::config::{SaslCredentials, SaslMechanism, Secret};
use crate::runtime::io::identity_provider::{ProviderError, TokenSource};

#[derive(Clone)]
pub enum Login {
    Password { mechanism: SaslMechanism, user: String, password: Secret },
    OAuth(Arc<TokenSource>),
}

impl Login {
    pub(super) fn new(credentials: SaslCredentials) -> Result<Self, ProviderError> {
        Ok(match credentials {
            SaslCredentials::Password { mechanism, user, password } => {
                Self::Password { mechanism, user, password }
            }
            SaslCredentials::OAuth(login) => Self::OAuth(Arc::new(TokenSource::new(login)?)),
        })
    }
}
