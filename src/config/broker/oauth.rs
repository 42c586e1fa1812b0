//! The settings by which a listener verifies OAUTHBEARER tokens.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::provider_url::ProviderUrl;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OAuthConfig {
    pub jwks: JwksConfig,
    pub issuer: String,
    pub audiences: Vec<String>,
    pub user_claim: String,
    pub clock_skew: Duration,
}

/// Where the provider's keys come from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JwksConfig {
    pub url: ProviderUrl,
    /// `None` means the system's CA certificates.
    pub ca: Option<PathBuf>,
    pub refresh_interval: Duration,
    pub retry_interval: Duration,
}
