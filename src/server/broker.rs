//! Acquires a broker's ports and data directory, starts its shard threads, and waits for them to end.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};

use super::advertised::advertised_endpoints;
use super::events::{Event, Reporter};
use super::listener::ListenerId;
use super::ports::Ports;
use super::shares::Shares;
use super::supervisor::{THREAD_EXIT_TIMEOUT, supervise};
use super::{LocalTransport, ServerError, cpu_placement, disk_usage, lifecycle};
use crate::api::{Mailboxes, Services};
use crate::config::BrokerConfig;
use crate::protocol::types::ShardId;
use crate::runtime::io::host::{self, DirLock};
use crate::runtime::io::{RuntimeError, ShardThread, ThreadOptions, oneshot};
use crate::security::tls::Keyring;
use crate::shard::{self, CONTROL_SHARD, Setup, Shard};

/// Descriptors for a shard's rings and wake-ups, and for files that it opens briefly.
const SHARD_DESCRIPTORS: usize = 32;

/// The addresses and the in-process transport of a broker that is ready to serve.
// RENAME: ReadyServer
pub struct Ready {
    pub address: Option<SocketAddr>,
    pub json_address: Option<SocketAddr>,
    pub admin_address: Option<SocketAddr>,
    pub local_transport: LocalTransport,
    pub shards: usize,
}

/// A broker that holds its ports and its data directory, and has not started yet.
// RENAME: BrokerServer
pub struct Broker {
    config: BrokerConfig,
    tls_store: Keyring,
    ports: Ports,
    lock: DirLock,
    pub(super) options: ThreadOptions,
    reporter: Reporter,
    events: mpsc::Receiver<Event>,
}

impl Broker {
    /// Loads the TLS files, binds the ports and locks the data directory. Kafka listeners are bound only if
    /// `listens` is true.
    pub fn claim(config: BrokerConfig, listens: bool) -> Result<Self, ServerError> {
        let tls_store = Keyring::default();
        tls_store.load(&config, &host::read_small_file)?;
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
        Ok(Self { config, tls_store, ports, lock, options, reporter, events })
    }

    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    /// Starts the shards, and blocks until the broker has stopped on request or after a fatal error.
    pub fn run(self, on_ready: impl FnOnce(Ready)) -> Result<(), ServerError> {
        let Self { mut config, tls_store, ports, lock, options, reporter, events } = self;
        let (usable_bytes, usable_cpus) = (host::usable_memory_bytes(), host::usable_cpu_count());
        let most_shards = config.most_shards(usable_bytes);
        let cpus = cpu_placement::cpus_of_shards(&config, &host::allowed_cpus(), usable_cpus, most_shards)?;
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
        let hostname = host::name().unwrap_or_else(|| "localhost".to_owned());
        let [address, json_address, admin_address] =
            [ListenerId::Kafka(0), ListenerId::Json, ListenerId::Admin]
                .map(|listener_id| ports.address(listener_id));
        let socket_limits = Shares::of(max_sockets, admin_address.is_some(), ports.peer.is_some());
        let announced = advertised_endpoints(&config, &ports, &hostname);
        let sockets =
            ports.listeners.into_iter().map(|(listener_id, _, socket)| (listener_id, socket)).collect();
        let (config, peer_socket) = (Arc::new(config), ports.peer.map(|(_, socket)| socket));
        let local_call_token = Arc::default();
        let local_transport = LocalTransport::new(
            mailboxes.iter().map(Mailboxes::address).collect(),
            Arc::downgrade(&local_call_token),
        );
        let failures = reporter.clone();
        let setup = Setup {
            #[cfg(test)]
            planted_bug: None,
            config: config.clone(),
            keyring: tls_store.clone(),
            shard_count: cpus.len(),
            control,
            open_files,
            fail: Arc::new(move |cause| failures.report(Event::Failed(ServerError::Failed(cause)))),
        };
        let (stop, stopped) = oneshot::channel();
        let mut lifecycle_task = Some(lifecycle::Lifecycle {
            sockets,
            direct_token: local_call_token,
            peer_socket,
            announced,
            control_mailbox,
            shares: socket_limits,
            stop: stopped,
        });
        let (mut threads, mut keep_alives) = (Vec::new(), Vec::new());
        for (index, (&cpu, mailboxes)) in cpus.iter().zip(mailboxes).enumerate() {
            let (id, setup, failures) = (ShardId(index), setup.clone(), reporter.clone());
            let (keep_alive, released) = oneshot::channel::<()>();
            let lifecycle_task = lifecycle_task
                .take_if(|_| id == CONTROL_SHARD)
                .map(|lifecycle_task| (lifecycle_task, reporter.clone()));
            let main = async move |io| {
                let shard = Shard::new(id, io, setup);
                let services = Services::start(shard.clone(), mailboxes);
                if let Some((lifecycle_task, reporter)) = lifecycle_task {
                    shard.io.spawn(
                        "disk use",
                        disk_usage::watch(shard.io.clone(), shard.config.data_dir.clone()),
                    );
                    shard.io.spawn("lifecycle", lifecycle_task.run(services, reporter, |_| ()));
                }
                let _ = released.await;
            };
            let on_failure = move |error: RuntimeError| failures.report(Event::Failed(error.into()));
            let options = ThreadOptions { cpu, ..options.clone() };
            threads.push(ShardThread::spawn(format!("shard-{id}"), options, on_failure, main)?);
            keep_alives.push(keep_alive);
        }
        let reload = || match tls_store.load(&config, &host::read_small_file) {
            Ok(()) => tracing::info!("reloaded {} certificate(s)", tls_store.expiries().len()),
            Err(error) => tracing::error!("{error}. The previous certificates remain in use"),
        };
        let (result, has_stopped) = supervise(&events, &threads, stop, reload, || {
            on_ready(Ready { address, json_address, admin_address, local_transport, shards: cpus.len() })
        });
        drop(keep_alives);
        if has_stopped || ShardThread::all_end_within(&threads, THREAD_EXIT_TIMEOUT) {
            threads.into_iter().for_each(ShardThread::join);
        } else {
            // A stuck shard may still be writing, so the data directory must stay locked.
            std::mem::forget(lock);
        }
        result
    }
}
