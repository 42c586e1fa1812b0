//! One simulated broker: its machine, its current process, and a supervisor that restarts the process.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use super::history::{EraId, RESTORE_FAILED};
use super::plan::{MAIN_TOPIC, PARTITIONS};
use crate::api::{Mailboxes, Services};
use crate::archive::{self, RestoreOptions, RestoreReport};
use crate::cluster::metadata::Image;
use crate::config::{BrokerConfig, ConfigSources};
use crate::coordinator::Coordinators;
use crate::protocol::record::HEADER_BYTES;
use crate::protocol::types::PlantedBug;
use crate::protocol::types::{FeatureLevelRange, NodeId, Offset, PartitionKey, ShardId};
use crate::runtime::io::bucket::{Bucket, BucketClient};
use crate::runtime::io::oneshot;
use crate::runtime::io::sim::{Disk, Fault, Node};
use crate::server::lifecycle::Lifecycle;
use crate::server::listener::ListenerId;
use crate::server::socket_limits::SocketLimits;
use crate::server::{EventReporter, ServerError, ServerEvent};
use crate::shard::{self, AdvertisedNode, ControlPlane, ReplicaManager, Shard, ShardSetup};
use crate::storage::bucket::Manifest;
use crate::storage::log::Log;

pub const CLIENT_PORT: u16 = 9092;
pub const PEER_PORT: u16 = 9093;
const STOP_GRACE_CHECKS: u32 = 40;
const DESCRIPTORS: usize = 512;

pub type EmbeddedApp = Rc<dyn Fn(Vec<Rc<ReplicaManager>>)>;

pub struct SimBroker {
    pub id: NodeId,
    pub process: Option<Process>,
    pub node: Node,
    pub levels: FeatureLevelRange,
    /// Called in each new process, to run code there as a program that embeds the broker would.
    app: Option<EmbeddedApp>,
    pub config: Arc<BrokerConfig>,
    planted_bug: Option<PlantedBug>,
    /// Stands in for the kernel's boot id.
    boots: u128,
    has_bad_disk: bool,
}

pub struct Process {
    shards: Vec<Rc<ReplicaManager>>,
    /// Those of the first shard.
    pub coordinators: Rc<Coordinators>,
    pub services: Rc<Services>,
    control: Rc<OnceCell<Rc<ControlPlane>>>,
    events: mpsc::Receiver<ServerEvent>,
    stop: Option<oneshot::Sender<()>>,
    is_ready: bool,
    pub is_paused: bool,
    /// Whether a disk fault has been injected, which allows the process to fail.
    may_fail: bool,
    /// How many more calls of `supervise` a failed process has to stop by itself.
    grace_checks_left: Option<u32>,
    /// The offset up to which each partition has been compared with the history.
    pub audited: RefCell<BTreeMap<EraId, Offset>>,
}

impl SimBroker {
    pub fn new(id: NodeId, node: Node, settings: &[String], planted_bug: Option<PlantedBug>) -> Self {
        let host = node.host;
        let own = [
            format!("node.id={id}"),
            format!("listeners=PLAINTEXT://{host}:{CLIENT_PORT},PEER://{host}:{PEER_PORT}"),
            "controller.listener.names=PEER".to_owned(),
            "log.dirs=/".to_owned(),
            format!("broker.rack={id}"),
        ];
        let sources = ConfigSources { sets: [&own, settings].concat(), ..ConfigSources::default() };
        let config = Arc::new(BrokerConfig::load(&sources).unwrap().0);
        Self {
            id,
            process: None,
            node,
            levels: FeatureLevelRange::SUPPORTED,
            app: None,
            config,
            planted_bug,
            boots: 1,
            has_bad_disk: false,
        }
    }

    pub fn boot(&mut self) {
        let io = self.node.boot();
        let ((stop, stopped), (reporter, events)) = (oneshot::channel(), EventReporter::channel());
        let failures = reporter.clone();
        let mailboxes = Mailboxes::for_shards(1 + (io.random() % 2) as usize);
        let (control, control_mailbox) = shard::control_mailbox();
        let setup = ShardSetup {
            config: self.config.clone(),
            tls_store: Default::default(),
            provider_keys: Default::default(),
            bucket: self.config.bucket.as_ref().map(|_| BucketClient::Simulated),
            set_log_level: None,
            shard_count: mailboxes.len(),
            control,
            open_files: DESCRIPTORS,
            fail: Arc::new(move |cause| failures.report(ServerEvent::Failed(ServerError::Failed(cause)))),
            planted_bug: self.planted_bug,
        };
        let start = |(index, mailboxes)| {
            Services::start(Shard::new(ShardId(index), io.clone(), setup.clone()), mailboxes)
        };
        let shards: Vec<_> = mailboxes.into_iter().enumerate().map(start).collect();
        let lifecycle = Lifecycle {
            sockets: vec![(ListenerId::Kafka(0), self.node.bind(CLIENT_PORT))],
            local_call_token: Arc::default(),
            console: None,
            peer_socket: Some(self.node.bind(PEER_PORT)),
            advertised: AdvertisedNode {
                client: self.config.listeners[0].address.clone(),
                listeners: Default::default(),
                peer: self.config.peer_listen.clone(),
                boot_id: self.boots,
                levels: self.levels,
            },
            control_mailbox,
            socket_limits: SocketLimits {
                clients: DESCRIPTORS,
                admin: 0,
                peer_connections: 4096,
                peer_handshakes: 256,
            },
            stop: stopped,
        };
        let control = Rc::new(OnceCell::new());
        let opened = control.clone();
        let on_open = move |control: &Rc<ControlPlane>| _ = opened.set(control.clone());
        io.spawn("lifecycle", lifecycle.run(shards[shard::CONTROL_SHARD.0].clone(), reporter, on_open));
        let (stop, audited) = (Some(stop), Default::default());
        self.process = Some(Process {
            shards: shards.iter().map(|services| services.replicas.clone()).collect(),
            coordinators: shards[0].coordinators.clone(),
            services: shards[0].clone(),
            control,
            events,
            stop,
            is_ready: false,
            is_paused: false,
            may_fail: self.has_bad_disk,
            grace_checks_left: None,
            audited,
        });
        self.app.iter().for_each(|app| app(self.shards().cloned().collect()));
    }

    /// Prepares the empty disk from the bucket.
    pub fn restore(&self, options: RestoreOptions) -> RestoreReport {
        let bucket = Bucket::new(self.node.boot(), BucketClient::Simulated);
        let restored =
            self.node.run(archive::restore(&bucket, &self.config, options)).expect("no fault is planned");
        self.node.cut_power();
        restored.unwrap_or_else(|error| panic!("{RESTORE_FAILED}: {error}"))
    }

    /// Runs `app` in the current process and in every later one.
    pub fn embed(&mut self, app: EmbeddedApp) {
        app(self.shards().cloned().collect());
        self.app = Some(app);
    }

    /// Handles the process's events, and starts a new process once the old one has stopped.
    pub fn supervise(&mut self) {
        let Some(process) = &mut self.process else { return };
        match process.events.try_recv() {
            Ok(ServerEvent::Ready) => process.is_ready = true,
            Ok(ServerEvent::Failed(error)) => {
                assert!(process.may_fail, "node {} failed: {error}", self.id);
                tracing::info!("node {} failed: {error}", self.id);
                process.stop = None;
                process.grace_checks_left.get_or_insert(STOP_GRACE_CHECKS);
            }
            Ok(ServerEvent::Stopped) => self.boot(),
            Err(_) if process.grace_checks_left == Some(0) => self.boot(),
            Ok(ServerEvent::StopRequested | ServerEvent::ReloadRequested) | Err(_) => {
                process.grace_checks_left = process.grace_checks_left.map(|left| left - 1)
            }
        }
    }

    /// Schedules a disk fault. This process and later ones may fail until [`Self::repair_disk`] is called.
    pub fn inject_disk_fault(&mut self, after_steps: usize, fault: Fault) {
        let step = self.node.disk().steps().len() + after_steps;
        self.node.disk().schedule_fault(step, fault);
        self.has_bad_disk = true;
        self.process.iter_mut().for_each(|process| process.may_fail = true);
    }

    pub fn repair_disk(&mut self) {
        self.node.disk().clear_faults();
        self.node.disk().set_capacity(None);
        self.has_bad_disk = false;
    }

    /// Flips a bit in a partition's first batch. Does nothing unless a later segment proves that the batch was fully
    /// written.
    pub fn corrupt_first_batch(&self, partition: u64) {
        let (mut disk, dir) =
            (self.node.disk(), self.config.data_dir.join(format!("{MAIN_TOPIC}-{partition}")));
        let mut segments = disk.list(&dir).unwrap_or_default();
        segments.retain(|entry| entry.name.ends_with(".log") && entry.size_bytes > 0);
        if let [first, _, ..] = &segments[..] {
            disk.flip_bit(&dir.join(&first.name), 8 * HEADER_BYTES);
        }
    }

    /// Gives the main topic's directories their contents from `older`. The node must be down.
    pub fn roll_back_main_topic(&self, older: &Disk) {
        let mut disk = self.node.disk();
        for dir in (0..PARTITIONS).map(|index| self.config.data_dir.join(format!("{MAIN_TOPIC}-{index}"))) {
            let files = |disk: &Disk| {
                Vec::from_iter(disk.list(&dir).into_iter().flatten().map(|it| dir.join(it.name)))
            };
            files(&disk).iter().for_each(|path| disk.delete(path));
            files(older).iter().for_each(|path| disk.put(path, older.contents(path).unwrap()));
        }
    }

    pub fn request_restart(&mut self) {
        self.process.iter_mut().for_each(|process| process.stop = None);
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.process.iter_mut().for_each(|process| process.is_paused = is_paused);
        if is_paused { self.node.pause() } else { self.node.resume() }
    }

    pub fn kill(&mut self) {
        self.node.kill();
        self.process = None;
    }

    pub fn cut_power(&mut self) {
        self.node.cut_power();
        self.process = None;
        self.boots += 1;
    }

    pub fn wipe(&mut self) {
        self.kill();
        *self.node.disk() = Disk::default();
    }

    pub fn is_serving(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.is_ready && process.stop.is_some())
    }

    pub fn shards(&self) -> impl Iterator<Item = &Rc<ReplicaManager>> {
        self.process.iter().flat_map(|process| &process.shards)
    }

    pub fn control(&self) -> Option<&Rc<ControlPlane>> {
        self.process.as_ref()?.control.get()
    }

    /// `None` until the process has loaded its metadata.
    pub fn incarnation(&self) -> Option<u128> {
        Some(self.shards().next()?.shard.identity().incarnation).filter(|&incarnation| incarnation != 0)
    }

    /// The node's metadata image, which is at least as new as any that it has acted on.
    pub fn image(&self) -> Option<Image> {
        self.incarnation()?;
        Some(self.control()?.quorum().image())
    }

    /// The last manifest that the node knows.
    pub fn manifest(&self) -> Option<Arc<Manifest>> {
        self.shards().next()?.log_manager.bucket.get()?.manifest.borrow().clone()
    }

    /// The replica's log and high watermark, if the replica is open.
    pub fn replica(&self, key: PartitionKey) -> Option<(Rc<Log>, Offset)> {
        let partition = self.shards().find_map(|shard| shard.partition(key).ok())?;
        Some((partition.log().ok()?.clone(), partition.high_watermark()))
    }
}
