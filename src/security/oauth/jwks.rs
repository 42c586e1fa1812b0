//! The providers' signing keys. A thread for each provider fetches them, and the last good ones stay in use while
//! it is down.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use serde::Deserialize;

use super::provider::{Provider, ProviderError};
use crate::config::{BrokerConfig, JwksConfig, ProviderUrl};
use crate::runtime::io::oneshot;

/// Anyone can send a token with an unknown key id, so this limits the load on the provider.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(2);
/// Further logins with an unknown key id fail without waiting.
const MAX_WAITING_LOGINS: usize = 4096;
/// A token without a key id is tried against each key.
const MAX_KEYS: usize = 100;

pub(super) struct SigningKey {
    pub id: Option<String>,
    /// The only algorithm that the key is for, if the provider names one.
    pub algorithm: Option<String>,
    pub key: DecodingKey,
}

pub(super) struct KeyCache {
    pub keys: Arc<ArcSwap<Vec<SigningKey>>>,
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

    pub(super) fn of(&self, config: &JwksConfig) -> &KeyCache {
        self.0.get(config).expect("every listener's provider is started with the broker")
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
    pub async fn refresh(&self) {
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
    #[derive(Deserialize)]
    struct KeySet {
        keys: Vec<serde_json::Value>,
    }
    let body = provider.read(|agent, url| agent.get(url).call())?;
    let invalid = |cause| provider.error(format_args!("it is not a JSON Web Key Set: {cause}"), false);
    let set: KeySet =
        serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body)).map_err(invalid)?;
    // Providers also list keys for encryption, and of types that are not supported here.
    let keys: Vec<_> = set.keys.into_iter().filter_map(signing_key).collect();
    match keys.len() {
        1..=MAX_KEYS => Ok(keys),
        count => {
            Err(provider
                .error(format_args!("it has {count} public signing keys, not 1 to {MAX_KEYS}"), false))
        }
    }
}

fn signing_key(json: serde_json::Value) -> Option<SigningKey> {
    let jwk @ Jwk { common, algorithm } = &serde_json::from_value(json).ok()?;
    // Whoever can read a symmetric key could sign with it.
    let is_usable = !matches!(algorithm, AlgorithmParameters::OctetKey(_))
        && common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature);
    let key = match algorithm {
        // Java writes the modulus with a leading zero, which ring refuses.
        AlgorithmParameters::RSA(rsa) => {
            let (n, e) = (URL_SAFE_NO_PAD.decode(&rsa.n).ok()?, URL_SAFE_NO_PAD.decode(&rsa.e).ok()?);
            Some(DecodingKey::from_rsa_raw_components(n.strip_prefix(&[0]).unwrap_or(&n), &e))
        }
        _ => DecodingKey::from_jwk(jwk).ok(),
    };
    Some(SigningKey {
        id: common.key_id.clone(),
        algorithm: common.key_algorithm.map(|it| it.to_string()),
        key: key.filter(|_| is_usable)?,
    })
}
