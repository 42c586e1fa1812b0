//! Acquires a broker's ports and data directory, starts its shard threads, and waits for them to end.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};

use super::admin::console::Console;
use super::advertised::advertised_endpoints;
use super::events::{EventReporter, ServerEvent};
use super::listener::ListenerId;
use super::ports::Ports;
use super::socket_limits::SocketLimits;
use super::supervisor::{THREAD_EXIT_TIMEOUT, supervise};
use super::{LocalTransport, ServerError, cpu_placement, disk_usage, lifecycle};
use crate::api::{Mailboxes, Services};
use crate::archive::RESTORED_BUCKET_FILE;
use crate::config::{BrokerConfig, BucketConfig};
use crate::protocol::types::ShardId;
use crate::runtime::io::bucket::BucketClient;
use crate::runtime::io::host::{self, DirLock};
use crate::runtime::io::identity_provider::ProviderKeys;
use crate::runtime::io::{RuntimeError, ShardThread, ThreadOptions, oneshot};
use crate::runtime::log_level::SetLogLevel;
use crate::security::tls::TlsStore;
use crate::shard::{self, CONTROL_SHARD, Shard, ShardSetup};
use crate::storage::bucket::MANIFESTS;

/// Descriptors for a shard's rings and wake-ups, and for files that it opens briefly.
const SHARD_DESCRIPTORS: usize = 32;
const MAX_BUCKET_THREADS: usize = 16;

pub type StartConsole = fn(LocalTransport) -> std::io::Result<Arc<dyn Console>>;

/// The addresses and the in-process transport of a broker that is ready to serve.
pub struct ReadyServer {
    pub address: Option<SocketAddr>,
    pub json_address: Option<SocketAddr>,
    pub registry_address: Option<SocketAddr>,
    pub admin_address: Option<SocketAddr>,
    pub local_transport: LocalTransport,
    pub shards: usize,
}

/// A broker that holds its ports and its data directory, and has not started yet.
pub struct BrokerServer {
    config: BrokerConfig,
    tls_store: TlsStore,
    provider_keys: ProviderKeys,
    /// Without it, admin clients cannot change the log level.
    pub set_log_level: Option<SetLogLevel>,
    ports: Ports,
    lock: DirLock,
    pub(super) options: ThreadOptions,
    reporter: EventReporter,
    events: mpsc::Receiver<ServerEvent>,
}

impl BrokerServer {
    /// Loads the TLS files, binds the ports and locks the data directory. Kafka listeners are bound only if
    /// `listens` is true.
    pub fn claim(mut config: BrokerConfig, listens: bool) -> Result<Self, ServerError> {
        let tls_store = TlsStore::default();
        tls_store.load(&config, &Default::default(), &host::read_small_file)?;
        let provider_keys = ProviderKeys::start(&config)?;
        let ports = Ports::bind(&config, listens)?;
        let lock = host::lock_dir(&config.data_dir)?
            .ok_or_else(|| ServerError::DirInUse(config.data_dir.clone()))?;
        if !lock.direct_io {
            tracing::warn!(
                "{} refuses O_DIRECT; using buffered files, with the same durability",
                config.data_dir.display()
            );
        }
        adopt_restored_bucket(&mut config)?;
        let options = ThreadOptions { backend: config.io_backend, ..lock.thread_options() };
        let (reporter, events) = EventReporter::channel();
        Ok(Self {
            config,
            tls_store,
            provider_keys,
            set_log_level: None,
            ports,
            lock,
            options,
            reporter,
            events,
        })
    }

    pub fn reporter(&self) -> EventReporter {
        self.reporter.clone()
    }

    /// Starts the shards, and blocks until the broker has stopped on request or after a fatal error. The console
    /// is started only if there is an admin listener.
    pub fn run(
        self,
        start_console: StartConsole,
        on_ready: impl FnOnce(ReadyServer),
    ) -> Result<(), ServerError> {
        let Self {
            mut config,
            tls_store,
            provider_keys,
            set_log_level,
            ports,
            lock,
            options,
            reporter,
            events,
        } = self;
        let (usable_bytes, usable_cpus) = (host::usable_memory_bytes(), host::usable_cpu_count());
        let most_shards = config.max_default_shards(usable_bytes);
        let cpus = cpu_placement::cpus_of_shards(&config, &host::allowed_cpus(), usable_cpus, most_shards)?;
        config.fit_memory(usable_bytes, cpus.len());
        if config.memory_limit_bytes > Some(usable_bytes) {
            tracing::warn!(
                "memory.limit.bytes is more than the {usable_bytes} bytes that this process may use"
            );
        }
        let threads = cpus.len().min(MAX_BUCKET_THREADS);
        let bucket = config
            .bucket
            .as_ref()
            .map(|bucket| BucketClient::open(bucket, MANIFESTS, threads))
            .transpose()?;
        let (mailboxes, (control, control_mailbox)) =
            (Mailboxes::for_shards(cpus.len()), shard::control_mailbox());
        // Half of the descriptors are for the logs.
        let open_files = host::raise_open_file_limit() / 2;
        let max_sockets = open_files.saturating_sub(SHARD_DESCRIPTORS * cpus.len()).max(open_files / 2);
        let hostname = host::hostname().unwrap_or_else(|| "localhost".to_owned());
        let [address, json_address, registry_address, admin_address] =
            [ListenerId::Kafka(0), ListenerId::Json, ListenerId::Registry, ListenerId::Admin]
                .map(|listener_id| ports.address(listener_id));
        let socket_limits = SocketLimits::of(max_sockets, admin_address.is_some(), ports.peer.is_some());
        let advertised = advertised_endpoints(&config, &ports, &hostname);
        let sockets =
            ports.listeners.into_iter().map(|(listener_id, _, socket)| (listener_id, socket)).collect();
        let (config, peer_socket) = (Arc::new(config), ports.peer.map(|(_, socket)| socket));
        let local_call_token = Arc::default();
        let local_transport = LocalTransport::new(
            mailboxes.iter().map(Mailboxes::address).collect(),
            Arc::downgrade(&local_call_token),
        );
        let console = admin_address.map(|_| start_console(local_transport.clone())).transpose();
        let console =
            console.map_err(|error| ServerError::Failed(format!("cannot start the console: {error}")))?;
        let failures = reporter.clone();
        let setup = ShardSetup {
            #[cfg(test)]
            planted_bug: None,
            config: config.clone(),
            tls_store: tls_store.clone(),
            provider_keys,
            bucket,
            set_log_level,
            shard_count: cpus.len(),
            control,
            open_files,
            fail: Arc::new(move |cause| failures.report(ServerEvent::Failed(ServerError::Failed(cause)))),
        };
        let (stop, stopped) = oneshot::channel();
        let mut lifecycle_task = Some(lifecycle::Lifecycle {
            sockets,
            local_call_token,
            peer_socket,
            advertised,
            control_mailbox,
            socket_limits,
            console,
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
            let on_failure = move |error: RuntimeError| failures.report(ServerEvent::Failed(error.into()));
            let options = ThreadOptions { cpu, ..options.clone() };
            threads.push(ShardThread::spawn(format!("shard-{id}"), options, on_failure, main)?);
            keep_alives.push(keep_alive);
        }
        let reload = || match tls_store.reload(&config, &host::read_regular_file) {
            Ok(()) => tracing::info!("reloaded {} certificate(s)", tls_store.expiries().len()),
            Err(error) => tracing::error!("{error}. The previous certificates remain in use"),
        };
        let (result, has_stopped) = supervise(&events, &threads, stop, reload, || {
            on_ready(ReadyServer {
                address,
                json_address,
                registry_address,
                admin_address,
                local_transport,
                shards: cpus.len(),
            })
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

/// A restored node uses the bucket that it came from, unless its settings name another.
fn adopt_restored_bucket(config: &mut BrokerConfig) -> Result<(), ServerError> {
    let path = config.data_dir.join(RESTORED_BUCKET_FILE);
    let stored = match host::read_small_file(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        read => read.and_then(|bytes| Ok(serde_json::from_slice::<BucketConfig>(&bytes)?)),
    };
    let stored = stored.map_err(|error| ServerError::Failed(format!("cannot read {path:?}: {error}")))?;
    if config.bucket.as_ref().is_none_or(|given| given.url == stored.url && given.endpoint.is_none()) {
        config.use_bucket(stored);
    }
    Ok(())
}
