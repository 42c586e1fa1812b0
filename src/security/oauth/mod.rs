//! OAUTHBEARER with tokens from an OpenID Connect provider.

mod jwks;
mod message;
mod provider;
mod token;
mod token_source;

pub use jwks::ProviderKeys;
pub use message::{BearerMessage, FAILURE_ACKNOWLEDGEMENT, FAILURE_CHALLENGE};
pub use provider::ProviderError;
pub use token::{MAX_TOKEN_BYTES, TokenError, verify};
pub use token_source::TokenSource;
