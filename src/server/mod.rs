//! The broker as a whole: starting its shards, watching over them, and stopping them.

mod acceptor;
mod admin;
mod announcing;
mod connection;
mod disk_use;
mod frames;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod http;
mod json;
pub mod lifecycle;
pub mod listener;
mod local_transport;
pub mod operation;
mod peer_port;
mod placement;
mod ports;
mod pre_auth_limit;
pub mod shares;
mod socket;
mod stall_timeout;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub use json::ReadRecord;
use listener::ListenerId;
pub use local_transport::{IN_PROCESS, Line, LocalTransport};
use ports::Ports;
use shares::Shares;

use crate::api::{Mailboxes, Services};
use crate::config::{BrokerConfig, HostPort};
use crate::protocol::types::{LevelRange, ShardId};
use crate::runtime::io::host::{self, DirLock};
use crate::runtime::io::{FileError, RuntimeError, ShardThread, ThreadOptions, oneshot};
use crate::security::tls::{Keyring, TlsError};
use crate::shard::{self, Announced, CONTROL_SHARD, OpenError, Setup, Shard};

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
    #[error("cannot listen on {0}: {1}. Choose another address with {2}")]
    Listen(HostPort, std::io::Error, &'static str),
    #[error(
        "clients are checked, but the peer port on {0} would be open to anyone, and whoever can use it owns the cluster. \
         Give every node the same peer.secret, which `openssl rand -hex 32` makes. To do that one node at a time, also \
         set peer.secret.previous=none until all have it. Or set security.inter.broker.protocol=SSL, which also encrypts"
    )]
    OpenPeerPort(SocketAddr),
    #[error(transparent)]
    Tls(#[from] TlsError),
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
        matches!(
            self,
            Self::Cpu(..)
                | Self::Tls(_)
                | Self::OpenPeerPort(_)
                | Self::Open(OpenError::WrongNode(_) | OpenError::KafkaDirectory(_))
        )
    }
}

pub enum Event {
    Ready,
    StopRequested,
    ReloadRequested,
    Stopped,
    Failed(ServerError),
}

/// Tells the supervising thread what happened, from any thread and without waiting.
#[derive(Clone)]
pub struct Reporter(mpsc::SyncSender<Event>);

impl Reporter {
    pub fn channel() -> (Self, mpsc::Receiver<Event>) {
        let (sender, events) = mpsc::sync_channel(MAX_EVENTS);
        (Self(sender), events)
    }

    pub fn request_stop(&self) {
        self.report(Event::StopRequested);
    }

    /// Has the certificates and their keys read again.
    pub fn request_reload(&self) {
        self.report(Event::ReloadRequested);
    }

    pub fn report(&self, event: Event) {
        // It fails only when the supervisor has more than enough to act on, or is gone.
        let _ = self.0.try_send(event);
    }
}

/// The ways into a broker that has started.
pub struct Ready {
    pub address: Option<SocketAddr>,
    pub json_address: Option<SocketAddr>,
    pub admin_address: Option<SocketAddr>,
    pub local_transport: LocalTransport,
    pub shards: usize,
}

/// A broker that holds its ports and its data directory, and has not started yet.
pub struct Broker {
    config: BrokerConfig,
    keyring: Keyring,
    ports: Ports,
    lock: DirLock,
    options: ThreadOptions,
    reporter: Reporter,
    events: mpsc::Receiver<Event>,
}

impl Broker {
    /// Unless it `listens`, it has no Kafka port.
    pub fn claim(config: BrokerConfig, listens: bool) -> Result<Self, ServerError> {
        let keyring = Keyring::default();
        keyring.load(&config, &host::read_small_file)?;
        let ports = Ports::bind(&config, listens)?;
        let lock = host::lock_dir(&config.data_dir)?
            .ok_or_else(|| ServerError::DirInUse(config.data_dir.clone()))?;
        if !lock.direct_io {
            tracing::warn!(
                "{} refuses O_DIRECT; using buffered files, with the same durability",
                config.data_dir.display()
            );
        }
        let options = lock.thread_options();
        let (reporter, events) = Reporter::channel();
        Ok(Self { config, keyring, ports, lock, options, reporter, events })
    }

    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    /// Serves until a stop is requested or something fails for good.
    pub fn run(self, on_ready: impl FnOnce(Ready)) -> Result<(), ServerError> {
        let Self { mut config, keyring, ports, lock, options, reporter, events } = self;
        let (usable_bytes, usable_cpus) = (host::usable_memory_bytes(), host::usable_cpu_count());
        let most_shards = config.most_shards(usable_bytes);
        let cpus = placement::cpus_of_shards(&config, &host::allowed_cpus(), usable_cpus, most_shards)?;
        config.fit_memory(usable_bytes, cpus.len());
        if config.memory_limit_bytes > Some(usable_bytes) {
            tracing::warn!(
                "memory.limit.bytes is more than the {usable_bytes} bytes that this process may use"
            );
        }
        let (mailboxes, (control, control_mailbox)) =
            (Mailboxes::for_shards(cpus.len()), shard::control_mailbox());
        // Half of the descriptors are for the logs.
        let open_files = host::raise_open_file_limit() / 2;
        let max_sockets = open_files.saturating_sub(SHARD_DESCRIPTORS * cpus.len()).max(open_files / 2);
        let machine = host::name().unwrap_or_else(|| "localhost".to_owned());
        let [address, json_address, admin_address] =
            [ListenerId::Kafka(0), ListenerId::Json, ListenerId::Admin].map(|door| ports.address(door));
        let shares = Shares::of(max_sockets, admin_address.is_some(), ports.peer.is_some());
        let announced = announce(&config, &ports, &machine);
        let sockets = ports.doors.into_iter().map(|(door, _, socket)| (door, socket)).collect();
        let (config, peer_socket) = (Arc::new(config), ports.peer.map(|(_, socket)| socket));
        let direct_token = Arc::default();
        let local_transport = LocalTransport::new(
            mailboxes.iter().map(Mailboxes::address).collect(),
            Arc::downgrade(&direct_token),
        );
        let failures = reporter.clone();
        let setup = Setup {
            #[cfg(test)]
            planted_bug: None,
            config: config.clone(),
            keyring: keyring.clone(),
            shard_count: cpus.len(),
            control,
            open_files,
            fail: Arc::new(move |cause| failures.report(Event::Failed(ServerError::Failed(cause)))),
        };
        let (stop, stopped) = oneshot::channel();
        let mut lead = Some(lifecycle::Lifecycle {
            sockets,
            direct_token,
            peer_socket,
            announced,
            control_mailbox,
            shares,
            stop: stopped,
        });
        let (mut threads, mut leashes) = (Vec::new(), Vec::new());
        for (index, (&cpu, mailboxes)) in cpus.iter().zip(mailboxes).enumerate() {
            let (id, setup, failures) = (ShardId(index), setup.clone(), reporter.clone());
            let (leash, released) = oneshot::channel::<()>();
            let lead = lead.take_if(|_| id == CONTROL_SHARD).map(|lead| (lead, reporter.clone()));
            let main = async move |io| {
                let shard = Shard::new(id, io, setup);
                let services = Services::start(shard.clone(), mailboxes);
                if let Some((lead, reporter)) = lead {
                    shard
                        .io
                        .spawn("disk use", disk_use::watch(shard.io.clone(), shard.config.data_dir.clone()));
                    shard.io.spawn("lead", lead.run(services, reporter, |_| ()));
                }
                let _ = released.await;
            };
            let on_failure = move |error: RuntimeError| failures.report(Event::Failed(error.into()));
            let options = ThreadOptions { cpu, ..options.clone() };
            threads.push(ShardThread::spawn(format!("shard-{id}"), options, on_failure, main)?);
            leashes.push(leash);
        }
        let reload = || match keyring.load(&config, &host::read_small_file) {
            Ok(()) => tracing::info!("reloaded {} certificate(s)", keyring.expiries().len()),
            Err(error) => tracing::error!("{error}. The certificates that were in force stay so"),
        };
        let (result, has_stopped) = supervise(&events, &threads, stop, reload, || {
            on_ready(Ready { address, json_address, admin_address, local_transport, shards: cpus.len() })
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

fn announce(config: &BrokerConfig, ports: &Ports, machine: &str) -> Announced {
    let bound: Vec<_> =
        (0..).map_while(|place| Some(ports.address(ListenerId::Kafka(place))?.port())).collect();
    let (clients, peer) = announcing::addresses(
        config,
        &bound,
        ports.peer.as_ref().map(|(address, _)| address.port()),
        machine,
    );
    Announced {
        client: clients.first().cloned().unwrap_or(HostPort { host: NO_ADDRESS.to_owned(), port: 0 }),
        listeners: config.listeners.iter().map(|listener| listener.name.clone()).zip(clients).collect(),
        peer,
        boot: host::boot_id(),
        levels: LevelRange::SUPPORTED,
    }
}

/// Returns the first failure, and whether the shards came to rest.
fn supervise(
    events: &mpsc::Receiver<Event>,
    threads: &[ShardThread],
    stop: oneshot::Sender<()>,
    reload: impl Fn(),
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
            Ok(Event::ReloadRequested) => reload(),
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
