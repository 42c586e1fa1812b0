//! The library API for running a broker inside another program.

pub mod blocks;
mod call;
mod handle;
pub mod storage;
mod transactions;

use std::net::SocketAddr;
use std::path::Path;
use std::thread;

pub use call::Call;
use futures::FutureExt;
use futures::channel::oneshot;
pub use handle::Handle;
pub use transactions::TransactionalProducer;

use crate::config::{BrokerConfig, ConfigSources};
use crate::protocol::types::{Error, ErrorCode};
use crate::server::{self, EventReporter, ReadyServer, ServerError};

/// Configures and starts a [`Broker`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    data_dir: Result<String, Error>,
    settings: Vec<String>,
}

impl Builder {
    /// Sets any of the broker's settings, by its name in the manual.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.push(format!("{key}={}", value.to_string()));
        self
    }

    /// Serves Kafka clients at `HOST:PORT`. With port 0, [`Broker::address`] returns the port that was
    /// chosen.
    pub fn listen(self, address: &str) -> Self {
        self.set("listen", address)
    }

    /// Starts the broker immediately. The call completes when the broker has opened its logs and joined its
    /// cluster.
    pub fn start(self) -> Call<Broker> {
        let starting = self.spawn();
        Call::new(async move {
            let (stop, is_ready, ended) = starting?;
            match is_ready.await {
                Ok(ready) => Ok(Broker {
                    address: ready.address,
                    json_address: ready.json_address,
                    registry_address: ready.registry_address,
                    handle: Handle::new(ready.local_transport, ended),
                    stop,
                }),
                Err(_) => Err(ended.await.err().unwrap_or_else(Error::stopped)),
            }
        })
    }

    fn spawn(self) -> Result<(StopOnDrop, oneshot::Receiver<ReadyServer>, handle::StopResult), Error> {
        let defaults = ["shards=1", "cpus=none"].map(str::to_owned);
        let sources = ConfigSources {
            flags: vec![("data-dir".to_owned(), self.data_dir?)],
            sets: [&defaults[..], &self.settings].concat(),
            ..ConfigSources::default()
        };
        let (config, warnings) = BrokerConfig::load(&sources).map_err(|error| {
            // An embedded broker has no command line, so do not mention `--set`.
            Error::new(ErrorCode::InvalidConfig, error.to_string().trim_start_matches("--set: "))
        })?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let listens = config.has_explicit_listener;
        let broker = server::BrokerServer::claim(config, listens).map_err(failure)?;
        let (reporter, (ready, is_ready), (end, ended)) =
            (broker.reporter(), oneshot::channel(), oneshot::channel());
        let supervise = move || {
            drop(end.send(broker.run(crate::console::start, |info| drop(ready.send(info))).map_err(failure)))
        };
        let thread = thread::Builder::new().name("ringlane".to_owned()).spawn(supervise);
        let thread = thread.map_err(|error| {
            Error::new(ErrorCode::BrokerNotAvailable, format!("cannot start a thread: {error}"))
        })?;
        let ended = ended.map(|outcome| {
            outcome.unwrap_or_else(|_| Err(Error::new(ErrorCode::UnknownServerError, "the broker panicked")))
        });
        Ok((StopOnDrop { reporter, thread: Some(thread) }, is_ready, ended.boxed().shared()))
    }
}

fn failure(error: ServerError) -> Error {
    Error::new(
        if error.is_bad_setting() { ErrorCode::InvalidConfig } else { ErrorCode::BrokerNotAvailable },
        error,
    )
}

/// A running broker, on its own threads. Dropping it stops the broker gracefully, and blocks until it has
/// stopped.
///
/// ```
/// use ringlane::{Broker, Fetch, NewTopic, Record};
///
/// # let dir = tempfile::tempdir()?;
/// let broker = Broker::builder(dir.path()).start().wait()?;
/// let handle = broker.handle();
/// handle.create_topic(NewTopic::new("notes")).wait()?;
/// let offset = handle.produce("notes", 0, [Record::new("hello")]).wait()?;
/// let fetched = handle.fetch(Fetch::new("notes", 0, offset)).wait()?;
/// assert_eq!(fetched.records[0].value.as_deref(), Some(&b"hello"[..]));
/// broker.close().wait()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Broker {
    handle: Handle,
    address: Option<SocketAddr>,
    json_address: Option<SocketAddr>,
    registry_address: Option<SocketAddr>,
    stop: StopOnDrop,
}

impl Broker {
    /// Configures a broker that keeps its data in `data_dir`. By default it has one shard, is not pinned to a
    /// CPU, and listens on no port.
    pub fn builder(data_dir: impl AsRef<Path>) -> Builder {
        let dir = data_dir.as_ref();
        let data_dir = dir
            .to_str()
            .map(str::to_owned)
            .ok_or_else(|| Error::new(ErrorCode::InvalidConfig, format!("the path {dir:?} is not UTF-8")));
        Builder { data_dir, settings: Vec::new() }
    }

    /// Returns a handle that works from any thread or executor. A handle does not keep the broker running.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// The address of the first Kafka listener, if there is one.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// The address of the JSON listener, if `json.listen` is set.
    pub fn json_address(&self) -> Option<SocketAddr> {
        self.json_address
    }

    /// The address of the schema registry, if `registry.listen` is set.
    pub fn registry_address(&self) -> Option<SocketAddr> {
        self.registry_address
    }

    /// Starts a graceful shutdown immediately: the broker hands over leadership, finishes the calls in
    /// flight, and closes its logs. When the call completes, the data directory is unlocked.
    pub fn close(mut self) -> Call<()> {
        // Dropping `self` then asks for the stop, and does not wait for it.
        self.stop.thread = None;
        self.handle.stopped()
    }
}

/// Stops the broker when it is dropped.
struct StopOnDrop {
    reporter: EventReporter,
    /// The thread to join on drop. `None` makes the drop return at once.
    thread: Option<thread::JoinHandle<()>>,
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.reporter.request_stop();
        self.thread.take().map(thread::JoinHandle::join);
    }
}
