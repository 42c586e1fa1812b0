//! Timeout, TLS and SASL settings for connections, and reading them from a `.properties` file.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::login::Login;
use crate::config::{ClientConfig, TlsSource};
use crate::runtime::io::host::{ca_file, read_small_file};
use crate::security::tls;
use crate::server::LocalTransport;

/// The settings for opening a connection.
#[derive(Clone)]
pub struct ConnectOptions {
    /// For connecting, and for each read or write that makes no progress.
    pub timeout: Duration,
    /// The in-process broker, which is reached at [`in_process_address`](super::address::in_process_address).
    pub local_transport: Option<LocalTransport>,
    pub client_id: String,
    pub tls: Option<Arc<rustls::ClientConfig>>,
    pub login: Option<Login>,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(30),
            local_transport: None,
            client_id: "ringlane".to_owned(),
            tls: None,
            login: None,
        }
    }
}

impl ConnectOptions {
    /// With the TLS and SASL settings of a `.properties` file.
    pub fn with_config_file(self, path: &Path) -> Result<Self, String> {
        let bytes = read_small_file(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
        let config = ClientConfig::parse(path, &bytes).map_err(|error| error.to_string())?;
        let tls = config.uses_tls.then(|| {
            let of_system = || ca_file(None, "ssl.ca.location").map(TlsSource::file);
            let ca = config.ca.clone().map_or_else(of_system, Ok)?;
            tls::client_config(&config, &ca, &read_small_file).map_err(|error| error.to_string())
        });
        Ok(Self {
            tls: tls.transpose()?,
            client_id: config.client_id.unwrap_or(self.client_id),
            login: config.sasl.map(Login::new).transpose().map_err(|error| error.to_string())?,
            ..self
        })
    }

    /// The timeout to put in a request. It is shorter than the client's own, so that the broker's more
    /// specific error arrives first.
    pub(in crate::client) fn broker_timeout_ms(&self) -> i32 {
        millis(self.timeout * 3 / 4)
    }
}

pub(in crate::client) fn millis(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}
