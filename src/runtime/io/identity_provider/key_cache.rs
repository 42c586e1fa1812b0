//! The providers' signing keys. A thread for each provider fetches them, and the last good ones stay in use while
//! it is down.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use super::provider::{Provider, ProviderError};
use crate::config::{BrokerConfig, JwksConfig, OAuthConfig, ProviderUrl, Secret};
use crate::runtime::io::{Io, oneshot};
use crate::security::oauth::{SigningKey, TokenError, UnverifiedToken, parse_key_set};

/// Anyone can send a token with an unknown key id, so this limits the load on the provider.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(2);
/// Further logins with an unknown key id fail without waiting.
const MAX_WAITING_LOGINS: usize = 4096;
/// How long a login waits for the provider when the token's key is unknown.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);

struct KeyCache {
    keys: Arc<ArcSwap<Vec<SigningKey>>>,
    /// The thread ends when this is dropped.
    requests: mpsc::SyncSender<oneshot::Sender<()>>,
}

#[derive(Clone, Default)]
pub struct ProviderKeys(Arc<BTreeMap<JwksConfig, KeyCache>>);

impl ProviderKeys {
    /// Fails if a file is unusable. A provider that is down does not keep the broker from starting.
    pub fn start(config: &BrokerConfig) -> Result<Self, ProviderError> {
        let mut caches = BTreeMap::new();
        for oauth in config.all_listeners().filter_map(|listener| listener.security.oauth.as_ref()) {
            if !caches.contains_key(&oauth.jwks) {
                caches.insert(oauth.jwks.clone(), KeyCache::start(oauth.jwks.clone())?);
            }
        }
        Ok(Self(Arc::new(caches)))
    }

    /// Returns the user's name, and how much longer the token is valid.
    pub async fn verify(
        &self,
        io: &Io,
        config: Arc<OAuthConfig>,
        token: Secret,
    ) -> Result<(String, Duration), TokenError> {
        let token = UnverifiedToken::parse(token)?;
        let cache = self.0.get(&config.jwks).expect("every listener's provider is started with the broker");
        if !cache.keys.load().iter().any(|key| token.may_be_signed_with(key)) {
            io.timeout(REFRESH_TIMEOUT, cache.refresh()).await;
        }
        let (keys, now) = (cache.keys.load_full(), Duration::from_millis(io.wall_ms().unsigned_abs()));
        io.compute_auth(move || token.verify(&keys, &config, now)).await
    }
}

impl KeyCache {
    fn start(config: JwksConfig) -> Result<Self, ProviderError> {
        let provider = Arc::new(Provider::new("the OAUTHBEARER keys", &config.url, config.ca.as_deref())?);
        let first = if matches!(config.url, ProviderUrl::File(_)) { fetch(&provider)? } else { Vec::new() };
        let (keys, (requests, requested)) =
            (Arc::new(ArcSwap::from_pointee(first)), mpsc::sync_channel(MAX_WAITING_LOGINS));
        let work = {
            let (provider, keys) = (provider.clone(), keys.clone());
            move || keep_fresh(&config, &provider, &keys, &requested)
        };
        thread::Builder::new()
            .name("jwks".into())
            .spawn(work)
            .map_err(|cause| provider.error(cause, false))?;
        Ok(Self { keys, requests })
    }

    /// Completes when a fetch that began after this call has ended, well or badly.
    async fn refresh(&self) {
        let (done, fetched) = oneshot::channel();
        drop(self.requests.try_send(done));
        _ = fetched.await;
    }
}

fn keep_fresh(
    config: &JwksConfig,
    provider: &Provider,
    keys: &ArcSwap<Vec<SigningKey>>,
    requested: &mpsc::Receiver<oneshot::Sender<()>>,
) {
    let (mut waiting, mut last_failure) = (Vec::new(), None);
    loop {
        let (started, fetched) = (Instant::now(), fetch(provider));
        let failure = fetched.map(|fresh| keys.store(Arc::new(fresh))).err().map(|error| error.to_string());
        match &failure {
            _ if failure == last_failure => {}
            Some(error) => tracing::warn!("{error}. The {} known key(s) remain in use", keys.load().len()),
            None => tracing::info!("got the OAUTHBEARER keys from {} again", config.url),
        }
        waiting.clear();
        let pause = if failure.is_some() { config.retry_interval } else { config.refresh_interval };
        last_failure = failure;
        match requested.recv_timeout(pause) {
            Err(RecvTimeoutError::Disconnected) => return,
            first => waiting.extend(first.ok()),
        }
        thread::sleep(MIN_FETCH_INTERVAL.saturating_sub(started.elapsed()));
        waiting.extend(requested.try_iter().take(MAX_WAITING_LOGINS));
    }
}

fn fetch(provider: &Provider) -> Result<Vec<SigningKey>, ProviderError> {
    let body = provider.read(|agent, url| agent.get(url).call())?;
    parse_key_set(&body).map_err(|cause| provider.error(cause, false))
}
