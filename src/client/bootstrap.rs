//! [`Client`]: the bootstrap addresses and connection options from which producers and consumers are built.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use super::ConnectOptions;
use super::network::address::in_process_address;
use crate::protocol::types::{Error, ErrorCode};
use crate::server::LocalTransport;

const MIN_TIMEOUT: Duration = Duration::from_millis(1);
const MAX_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);

/// How to reach a cluster. It holds no connection: each producer and consumer opens its own.
#[derive(Clone)]
#[must_use]
pub struct Client {
    pub(super) bootstrap: String,
    pub(super) options: ConnectOptions,
}

impl Client {
    /// `bootstrap` is `HOST:PORT`, or a comma-separated list of them. One reachable broker is enough.
    pub fn new(bootstrap: impl Into<String>) -> Self {
        Self::with_options(bootstrap.into(), ConnectOptions::default())
    }

    pub(crate) fn with_options(bootstrap: String, options: ConnectOptions) -> Self {
        Self { bootstrap, options }
    }

    pub(crate) fn in_process(local_transport: LocalTransport) -> Self {
        Self::with_options(
            in_process_address(),
            ConnectOptions { local_transport: Some(local_transport), ..Default::default() },
        )
    }

    pub(crate) fn named(mut self, client_id: &str) -> Self {
        client_id.clone_into(&mut self.options.client_id);
        self
    }

    /// How long to wait for an unresponsive broker, and how long a consumer retries before it returns the
    /// error. Default: 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout.clamp(MIN_TIMEOUT, MAX_TIMEOUT);
        self
    }

    /// Takes TLS and SASL settings from a `.properties` file, written as for Java's client or for librdkafka.
    pub fn config_file(self, path: impl AsRef<Path>) -> Result<Self, Error> {
        let options = self
            .options
            .with_config_file(path.as_ref())
            .map_err(|cause| Error::new(ErrorCode::InvalidConfig, cause))?;
        Ok(Self { options, ..self })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("bootstrap", &self.bootstrap).finish_non_exhaustive()
    }
}
