//! Where a program starts with the client.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use super::transport::in_process;
use super::{ConnectOptions, ConsumerBuilder, ProducerBuilder};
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
    /// `bootstrap` is `HOST:PORT`, or several with commas between. One that answers is enough.
    pub fn new(bootstrap: impl Into<String>) -> Self {
        Self::with_options(bootstrap.into(), ConnectOptions::default())
    }

    pub(crate) fn with_options(bootstrap: String, options: ConnectOptions) -> Self {
        Self { bootstrap, options }
    }

    pub(crate) fn direct(local_transport: LocalTransport) -> Self {
        Self::with_options(
            in_process(),
            ConnectOptions { local_transport: Some(local_transport), ..Default::default() },
        )
    }

    /// How long a broker may be silent, and how long a consumer keeps trying before it reports why. Default: 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout.clamp(MIN_TIMEOUT, MAX_TIMEOUT);
        self
    }

    /// Takes TLS and SASL settings from a `.properties` file, written as for Java's client or for librdkafka.
    pub fn config_file(self, path: impl AsRef<Path>) -> Result<Self, Error> {
        let options = self
            .options
            .configured(path.as_ref())
            .map_err(|cause| Error::new(ErrorCode::InvalidConfig, cause))?;
        Ok(Self { options, ..self })
    }

    /// Begins a producer for one topic.
    pub fn producer(&self, topic: impl Into<String>) -> ProducerBuilder {
        ProducerBuilder::new(self.clone(), topic.into())
    }

    /// Begins a consumer of one topic.
    pub fn consumer(&self, topic: impl Into<String>) -> ConsumerBuilder {
        ConsumerBuilder::new(self.clone(), topic.into())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("bootstrap", &self.bootstrap).finish_non_exhaustive()
    }
}
