//! One node of a simulated cluster, and the supervisor of its process.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use super::PARTITIONS;
use crate::config::{BrokerConfig, Sources};
use crate::io::oneshot;
use crate::io::sim::{Disk, Node};
use crate::log::Log;
use crate::metadata::Image;
use crate::replication::PlantedBug;
use crate::server::lead::Lead;
use crate::server::{Event, MAX_EVENTS, Reporter};
use crate::shard::{self, Announced, Setup, Shard};
use crate::types::{NodeId, Offset, PartitionKey, ShardId};

pub const CLIENT_PORT: u16 = 9092;
pub const PEER_PORT: u16 = 9093;
const DESCRIPTORS: usize = 512;

pub struct Member {
    pub id: NodeId,
    pub process: Option<Process>,
    pub node: Node,
    config: Arc<BrokerConfig>,
    planted_bug: Option<PlantedBug>,
    /// Stands for the kernel's boot id.
    boots: u128,
}

pub struct Process {
    shards: Vec<Rc<Shard>>,
    events: mpsc::Receiver<Event>,
    stop: Option<oneshot::Sender<()>>,
    is_ready: bool,
    pub is_paused: bool,
    /// How far each partition has been compared with the history.
    pub audited: [Cell<Offset>; PARTITIONS],
}

impl Member {
    pub fn new(
        id: NodeId,
        node: Node,
        shards: usize,
        settings: &[String],
        planted_bug: Option<PlantedBug>,
    ) -> Self {
        let host = node.host;
        let own = [
            format!("node.id={id}"),
            format!("shards={shards}"),
            format!("listeners=PLAINTEXT://{host}:{CLIENT_PORT},PEER://{host}:{PEER_PORT}"),
            "controller.listener.names=PEER".to_owned(),
            "log.dirs=/".to_owned(),
        ];
        let sources = Sources { sets: [&own, settings].concat(), ..Sources::default() };
        let config = Arc::new(BrokerConfig::load(&sources).unwrap().0);
        Self { id, process: None, node, config, planted_bug, boots: 1 }
    }

    pub fn boot(&mut self) {
        let (id, io) = (self.id, self.node.boot());
        let (addresses, mailboxes): (Vec<_>, Vec<_>) =
            (0..self.config.shards.unwrap()).map(|_| shard::mailbox()).unzip();
        let setup = Setup {
            config: self.config.clone(),
            addresses,
            open_files: DESCRIPTORS,
            fail: Arc::new(move |cause| panic!("node {id} failed: {cause}")),
            planted_bug: self.planted_bug,
        };
        let start = |(index, mailbox)| Shard::start(ShardId(index), io.clone(), setup.clone(), mailbox);
        let shards: Vec<_> = mailboxes.into_iter().enumerate().map(start).collect();
        let ((stop, stopped), (reporter, events)) = (oneshot::channel(), mpsc::sync_channel(MAX_EVENTS));
        let lead = Lead {
            socket: self.node.bind(CLIENT_PORT),
            peer_socket: Some(self.node.bind(PEER_PORT)),
            announced: Announced {
                client: self.config.listen.clone(),
                peer: self.config.peer_listen.clone(),
                boot: self.boots,
            },
            max_sockets: DESCRIPTORS,
            stop: stopped,
        };
        io.spawn("lead", lead.run(shards[shard::LEAD.0].clone(), Reporter(reporter)));
        let (stop, audited) = (Some(stop), Default::default());
        self.process = Some(Process { shards, events, stop, is_ready: false, is_paused: false, audited });
    }

    /// Starts the next process as soon as one has stopped. None has a reason to fail.
    pub fn supervise(&mut self) {
        let Some(process) = &mut self.process else { return };
        match process.events.try_recv() {
            Ok(Event::Ready) => process.is_ready = true,
            Ok(Event::Failed(error)) => panic!("node {} failed: {error}", self.id),
            Ok(Event::Stopped) => self.boot(),
            Ok(Event::StopRequested) | Err(_) => {}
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

    fn shards(&self) -> impl Iterator<Item = &Rc<Shard>> {
        self.process.iter().flat_map(|process| &process.shards)
    }

    /// `None` until the process has its metadata.
    pub fn incarnation(&self) -> Option<u128> {
        Some(self.shards().next()?.identity().incarnation).filter(|&incarnation| incarnation != 0)
    }

    /// No older than any that the node has acted on.
    pub fn image(&self) -> Option<Image> {
        self.incarnation()?;
        Some(self.shards().next()?.control().quorum().image())
    }

    /// With its high watermark.
    pub fn replica(&self, key: PartitionKey) -> Option<(Rc<Log>, Offset)> {
        let partition = self.shards().find_map(|shard| shard.partition(key).ok())?;
        Some((partition.log().ok()?.clone(), partition.high_watermark()))
    }
}
