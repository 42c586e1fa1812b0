//! The broker as a whole: starting its shards, watching over them, and stopping them.

mod acceptor;
mod announcing;
mod connection;
mod entrance;
mod frames;
mod json;
pub mod lead;
mod patience;
mod peer_port;
mod placement;
#[cfg(test)]
mod simulation;
mod socket;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use acceptor::Door;
pub use entrance::{Entrance, IN_PROCESS, Line};
pub use json::{NewRecord, ReadRecord};

use crate::config::{BrokerConfig, HostPort};
use crate::io::host::{self, DirLock};
use crate::io::{BoundSocket, FileError, RuntimeError, ShardThread, ThreadOptions, oneshot};
use crate::shard::{self, Announced, LEAD, OpenError, Setup, Shard};
use crate::types::ShardId;

/// What the cluster is told of a node that has no Kafka port. No such name resolves.
const NO_ADDRESS: &str = "embedded.invalid";
const WATCHDOG_PERIOD: Duration = Duration::from_secs(1);
/// After a failure, how many periods the other shards get to stop in good order.
const GRACE_PERIODS: u32 = 10;
/// And then to end their threads, so that this process can use the directory again.
const LAST_PERIODS: u32 = 5;
/// A few from each shard. Later ones would only repeat the first failure.
const MAX_EVENTS: usize = 1024;
/// Descriptors for a shard's rings and wake-ups, and for files that it opens briefly.
const SHARD_DESCRIPTORS: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("cannot listen on {0}: {1}. Choose another address with --listen")]
    Listen(HostPort, std::io::Error),
    #[error("cannot listen for JSON lines on {0}: {1}. Choose another address with --json-listen")]
    JsonListen(HostPort, std::io::Error),
    #[error("cannot listen for peers on {0}: {1}. Choose another address with --peer-listen")]
    PeerListen(HostPort, std::io::Error),
    #[error("the data directory {} is already in use by another broker. Stop it, or choose another --data-dir", .0.display())]
    DirInUse(PathBuf),
    #[error("{0}. Check the directory and its permissions, or choose another --data-dir")]
    Dir(#[from] FileError),
    #[error("cpus names CPU {0}, which this process may not use. Allowed are {1:?}")]
    Cpu(usize, Vec<usize>),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("{0}")]
    Failed(String),
}

impl ServerError {
    /// Whether a setting is at fault, and not the host or the disk.
    pub fn is_bad_setting(&self) -> bool {
        matches!(self, Self::Cpu(..) | Self::Open(OpenError::WrongNode(_) | OpenError::KafkaDirectory(_)))
    }
}

enum Event {
    Ready,
    StopRequested,
    Stopped,
    Failed(ServerError),
}

/// Tells the supervising thread what happened, from any thread and without waiting.
#[derive(Clone)]
pub struct Reporter(mpsc::SyncSender<Event>);

impl Reporter {
    pub fn request_stop(&self) {
        self.report(Event::StopRequested);
    }

    fn report(&self, event: Event) {
        // It fails only when the supervisor has more than enough to act on, or is gone.
        let _ = self.0.try_send(event);
    }
}

/// The ways into a broker that has started.
pub struct Ready {
    pub address: Option<SocketAddr>,
    pub json_address: Option<SocketAddr>,
    pub entrance: Entrance,
    pub shards: usize,
}

/// A broker that holds its ports and its data directory, and has not started yet.
pub struct Broker {
    config: BrokerConfig,
    kafka: Option<(SocketAddr, BoundSocket)>,
    json: Option<(SocketAddr, BoundSocket)>,
    peer: Option<(SocketAddr, BoundSocket)>,
    lock: DirLock,
    options: ThreadOptions,
    reporter: Reporter,
    events: mpsc::Receiver<Event>,
}

impl Broker {
    /// Unless it `listens`, it has no Kafka port.
    pub fn claim(config: BrokerConfig, listens: bool) -> Result<Self, ServerError> {
        let kafka = listens.then(|| bind(&config.listen, ServerError::Listen)).transpose()?;
        let json = config.json_listen.as_ref().map(|at| bind(at, ServerError::JsonListen)).transpose()?;
        let peer = config.peer_listen.as_ref().map(|at| bind(at, ServerError::PeerListen)).transpose()?;
        let lock = host::lock_dir(&config.data_dir)?
            .ok_or_else(|| ServerError::DirInUse(config.data_dir.clone()))?;
        if !lock.direct_io {
            tracing::warn!(
                "{} refuses O_DIRECT; using buffered files, with the same durability",
                config.data_dir.display()
            );
        }
        let options = lock.thread_options();
        let (reporter, events) = mpsc::sync_channel(MAX_EVENTS);
        Ok(Self { config, kafka, json, peer, lock, options, reporter: Reporter(reporter), events })
    }

    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    /// Serves until a stop is requested or something fails for good.
    pub fn run(self, on_ready: impl FnOnce(Ready)) -> Result<(), ServerError> {
        let Self { config, kafka, json, peer, lock, options, reporter, events } = self;
        let cpus = placement::cpus_of_shards(&config, &host::allowed_cpus(), host::usable_cpu_count())?;
        let (addresses, mailboxes): (Vec<_>, Vec<_>) = cpus.iter().map(|_| shard::mailbox()).unzip();
        // Half of the descriptors are for the logs.
        let open_files = host::raise_open_file_limit() / 2;
        let max_sockets = open_files.saturating_sub(SHARD_DESCRIPTORS * cpus.len()).max(open_files / 2);
        let machine = host::name().unwrap_or_else(|| "localhost".to_owned());
        let (peer_port, peer_socket) = peer.map(|(address, socket)| (address.port(), socket)).unzip();
        let ((address, kafka), (json_address, json)) = (kafka.unzip(), json.unzip());
        let (client, peer) =
            announcing::addresses(&config, address.map_or(0, |it| it.port()), peer_port, &machine);
        let client =
            if address.is_some() { client } else { HostPort { host: NO_ADDRESS.to_owned(), port: 0 } };
        let sockets = [(Door::Kafka, kafka), (Door::Json, json)]
            .into_iter()
            .filter_map(|(door, it)| Some((door, it?)))
            .collect();
        let direct_token = Arc::default();
        let entrance = Entrance::new(addresses.clone(), Arc::downgrade(&direct_token));
        let announced = Announced { client, peer, boot: host::boot_id() };
        let failures = reporter.clone();
        let setup = Setup {
            #[cfg(test)]
            planted_bug: None,
            config: Arc::new(config),
            addresses,
            open_files,
            fail: Arc::new(move |cause| failures.report(Event::Failed(ServerError::Failed(cause)))),
        };
        let (stop, stopped) = oneshot::channel();
        let mut lead =
            Some(lead::Lead { sockets, direct_token, peer_socket, announced, max_sockets, stop: stopped });
        let (mut threads, mut leashes) = (Vec::new(), Vec::new());
        for (index, (&cpu, mailbox)) in cpus.iter().zip(mailboxes).enumerate() {
            let (id, setup, failures) = (ShardId(index), setup.clone(), reporter.clone());
            let (leash, released) = oneshot::channel::<()>();
            let lead = lead.take_if(|_| id == LEAD).map(|lead| (lead, reporter.clone()));
            let main = async move |io| {
                let shard = Shard::start(id, io, setup, mailbox);
                if let Some((lead, reporter)) = lead {
                    shard.io.spawn("lead", lead.run(shard.clone(), reporter));
                }
                let _ = released.await;
            };
            let on_failure = move |error: RuntimeError| failures.report(Event::Failed(error.into()));
            let options = ThreadOptions { cpu, ..options.clone() };
            threads.push(ShardThread::spawn(format!("shard-{id}"), options, on_failure, main)?);
            leashes.push(leash);
        }
        let (result, has_stopped) = supervise(&events, &threads, stop, || {
            on_ready(Ready { address, json_address, entrance, shards: cpus.len() })
        });
        drop(leashes);
        if has_stopped || ShardThread::all_end_within(&threads, WATCHDOG_PERIOD * LAST_PERIODS) {
            threads.into_iter().for_each(ShardThread::join);
        } else {
            // A stuck shard may still be writing, so nobody else may have the directory.
            std::mem::forget(lock);
        }
        result
    }
}

fn bind(
    at: &HostPort,
    failed: fn(HostPort, std::io::Error) -> ServerError,
) -> Result<(SocketAddr, BoundSocket), ServerError> {
    let bound = BoundSocket::bind(&at.host, at.port).and_then(|socket| Ok((socket.address()?, socket)));
    bound.map_err(|error| failed(at.clone(), error))
}

/// Returns the first failure, and whether the shards came to rest.
fn supervise(
    events: &mpsc::Receiver<Event>,
    threads: &[ShardThread],
    stop: oneshot::Sender<()>,
    on_ready: impl FnOnce(),
) -> (Result<(), ServerError>, bool) {
    let (mut stop, mut on_ready, mut result) = (Some(stop), Some(on_ready), Ok(()));
    let (mut beats, mut grace_periods) = (vec![None; threads.len()], GRACE_PERIODS);
    loop {
        match events.recv_timeout(WATCHDOG_PERIOD) {
            Ok(Event::Ready) => {
                on_ready.take().filter(|_| result.is_ok()).into_iter().for_each(|on_ready| on_ready())
            }
            Ok(Event::StopRequested) => drop(stop.take()),
            Ok(Event::Stopped) => return (result, true),
            Ok(Event::Failed(error)) => {
                result = result.and(Err(error));
                drop(stop.take());
                // No request was taken, so there is nothing to finish.
                if on_ready.is_some() {
                    return (result, false);
                }
            }
            Err(_) if result.is_err() && grace_periods == 0 => return (result, false),
            Err(_) if result.is_err() => grace_periods -= 1,
            Err(_) => {
                result = watch(threads, &mut beats);
                stop.take_if(|_| result.is_err());
            }
        }
    }
}

/// Wakes every shard, and reports those that did not answer the last time.
fn watch(threads: &[ShardThread], beats: &mut [Option<u64>]) -> Result<(), ServerError> {
    for (shard, (thread, last)) in threads.iter().zip(beats).enumerate() {
        if thread.is_finished() {
            return Err(ServerError::Failed(format!("shard {shard} has died")));
        }
        let now = thread.prod();
        if last.replace(now) == Some(now) {
            tracing::warn!("shard {shard} has stalled for {WATCHDOG_PERIOD:?}");
        }
    }
    Ok(())
}
