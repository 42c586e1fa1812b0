//! A client's tokens: from a file, or from the provider by the client credentials grant.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::provider::{Provider, ProviderError};
use crate::config::{OAuthLogin, ProviderUrl, Secret};

/// New connections use a token for this share of its lifetime.
const REUSED_SHARE: f64 = 0.8;

pub struct TokenSource {
    login: OAuthLogin,
    provider: Provider,
    /// The last token, when it was asked for, and how long it is reused.
    cached: Mutex<Option<(Secret, Instant, Duration)>>,
}

impl TokenSource {
    pub fn new(login: OAuthLogin) -> Result<Self, ProviderError> {
        let provider = Provider::new("a token", &login.url, login.ca.as_deref())?;
        Ok(Self { login, provider, cached: Mutex::default() })
    }

    /// Blocks while it asks the provider. A file is read each time, since another program may renew it.
    pub fn token(&self) -> Result<Secret, ProviderError> {
        let mut cached = self.cached.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((token, ..)) = cached.as_ref().filter(|(_, asked, reused)| asked.elapsed() < *reused) {
            return Ok(token.clone());
        }
        let (asked, OAuthLogin { client_id, client_secret, scope, .. }) = (Instant::now(), &self.login);
        let body = self.provider.read(|agent, url| {
            let encode = |text: &String| match self.login.is_url_encoded {
                true => utf8_percent_encode(text, NON_ALPHANUMERIC).to_string(),
                false => text.clone(),
            };
            let basic =
                format!("Basic {}", STANDARD.encode([client_id, &client_secret.0].map(encode).join(":")));
            let form = [("grant_type", "client_credentials")]
                .into_iter()
                .chain(scope.as_deref().map(|it| ("scope", it)));
            agent
                .post(url)
                .header("Authorization", basic)
                .header("Accept", "application/json")
                .send_form(form)
        })?;
        if matches!(self.provider.url, ProviderUrl::File(_)) {
            return Ok(Secret(encoding_rs::UTF_8.decode(&body).0.trim().to_owned()));
        }
        let response: Value = serde_json::from_slice(&body).unwrap_or_default();
        let token = response["access_token"].as_str();
        let token = Secret(
            token.ok_or_else(|| self.provider.error("its answer has no access_token", false))?.to_owned(),
        );
        let reused = response["expires_in"]
            .as_f64()
            .and_then(|it| Duration::try_from_secs_f64(it * REUSED_SHARE).ok());
        *cached = reused.map(|reused| (token.clone(), asked, reused));
        Ok(token)
    }
}
