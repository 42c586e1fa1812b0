//! OAUTHBEARER with tokens from an OpenID Connect provider.

mod key_set;
mod message;
mod token;

pub use key_set::{SigningKey, parse_key_set};
pub use message::{BearerMessage, FAILURE_ACKNOWLEDGEMENT, FAILURE_CHALLENGE};
pub use token::{MAX_TOKEN_BYTES, TokenError, UnverifiedToken};
