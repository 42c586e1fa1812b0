//! What OAUTHBEARER needs from an OpenID Connect provider: its keys for the broker, and tokens for a client.

mod key_cache;
mod provider;
mod token_source;

pub use key_cache::ProviderKeys;
pub use provider::ProviderError;
pub use token_source::TokenSource;
