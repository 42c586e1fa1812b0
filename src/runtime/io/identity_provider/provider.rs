//! Blocking requests to an identity provider. Never call these on a shard.

use std::path::Path;
use std::time::Duration;

use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::config::ProviderUrl;
use crate::runtime::io::host::{ca_file, read_small_file};
use crate::security::tls;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot get {what} from {url}: {cause}")]
pub struct ProviderError {
    what: &'static str,
    url: ProviderUrl,
    cause: String,
    /// Whether asking again could succeed.
    pub is_temporary: bool,
}

pub(super) struct Provider {
    /// What is fetched, for messages.
    what: &'static str,
    pub url: ProviderUrl,
    agent: Agent,
}

impl Provider {
    pub fn new(what: &'static str, url: &ProviderUrl, ca: Option<&Path>) -> Result<Self, ProviderError> {
        let is_https = matches!(url, ProviderUrl::Web { is_https: true, .. });
        let roots = is_https.then(|| {
            tls::read_roots(&ca_file(ca, "https.ca.location")?, &read_small_file).map_err(|it| it.to_string())
        });
        let roots = roots.transpose().map_err(|cause| ProviderError {
            what,
            url: url.clone(),
            cause,
            is_temporary: false,
        })?;
        let roots = roots.iter().flatten().map(|der| Certificate::from_der(der).to_owned());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(tls::provider())
            .root_certs(RootCerts::from(roots));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .https_only(is_https)
            // A proxy could change what it is asked for in clear.
            .proxy(ureq::Proxy::try_from_env().filter(|_| is_https))
            .http_status_as_error(false)
            .max_idle_connections(0)
            .timeout_global(Some(TIMEOUT));
        Ok(Self { what, url: url.clone(), agent: config.build().into() })
    }

    /// The contents of the file, or the body of the response to `request`.
    pub fn read(
        &self,
        request: impl FnOnce(&Agent, &str) -> Result<hyper::Response<ureq::Body>, ureq::Error>,
    ) -> Result<Vec<u8>, ProviderError> {
        let url = match &self.url {
            ProviderUrl::File(path) => {
                return read_small_file(path).map_err(|cause| self.error(cause, false));
            }
            ProviderUrl::Web { url, .. } => url,
        };
        let mut response = request(&self.agent, url).map_err(|cause| self.error(cause, true))?;
        let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec();
        let (status, body) = (response.status(), body.map_err(|cause| self.error(cause, true))?);
        if status.is_success() {
            return Ok(body);
        }
        let details: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let details = ["error", "error_description"].map(|key| details.get(key).map(|it| format!(", {it}")));
        let cause = format!("it answers {status}{}", details.into_iter().flatten().collect::<String>());
        Err(self.error(cause, status.is_server_error() || status == hyper::StatusCode::TOO_MANY_REQUESTS))
    }

    pub fn error(&self, cause: impl ToString, is_temporary: bool) -> ProviderError {
        ProviderError { what: self.what, url: self.url.clone(), cause: cause.to_string(), is_temporary }
    }
}
