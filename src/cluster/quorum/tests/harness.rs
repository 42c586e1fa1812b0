//! Quorums on simulated hosts. A host's index is its node id minus one.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::metadata::MetadataCommand;
use crate::cluster::peer::Link;
use crate::cluster::quorum::{Quorum, QuorumError};
use crate::config::{BrokerConfig, ConfigSources, HostPort};
use crate::protocol::types::{NodeId, TopicId, TopicName};
use crate::runtime::io::Io;
use crate::runtime::io::sim::{Disk, Node, Sim};
use crate::storage::log::{LogManager, LogManagerLimits};

pub const DATA_DIR: &str = "/data";
const PORT: u16 = 9093;
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Cluster {
    pub running: RefCell<Vec<Option<Rc<Quorum>>>>,
    pub hosts: Vec<Node>,
    pub voters: usize,
    pub io: Io,
    watcher: Node,
    pub sim: Sim,
}

pub fn store(io: &Io) -> Rc<LogManager> {
    LogManager::new(io.clone(), LogManagerLimits { cache_bytes: 1 << 20, open_files: 16 })
}

pub fn topic_id(number: usize) -> TopicId {
    TopicId::from_random((number as u128 + 1) << 16)
}

pub fn create(number: usize) -> MetadataCommand {
    MetadataCommand::CreateTopic {
        name: TopicName::new(&format!("t{number}")).unwrap(),
        id: topic_id(number),
        replicas: vec![vec![NodeId(1)]],
        settings: Default::default(),
    }
}

impl Cluster {
    /// The first `voters` hosts are listed as voters. None runs yet.
    pub fn new(seed: u64, hosts: usize, voters: usize) -> Self {
        let sim = Sim::new(seed);
        let (running, watcher) = (RefCell::new(vec![None; hosts]), sim.node(Disk::default()));
        let hosts = (0..hosts).map(|_| sim.node(Disk::default())).collect();
        let cluster = Self { running, hosts, voters, io: watcher.boot(), watcher, sim };
        for host in &cluster.hosts {
            let io = host.boot();
            cluster.run(io.create_dir(DATA_DIR.as_ref())).unwrap();
            cluster.run(io.sync_dir("/".as_ref())).unwrap();
        }
        cluster
    }

    pub fn formed(seed: u64, hosts: usize, voters: usize) -> Self {
        let cluster = Self::new(seed, hosts, voters);
        (0..hosts).for_each(|index| cluster.start(index));
        cluster.await_convergence();
        cluster
    }

    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.watcher.run(self.io.timeout(TIMEOUT, future)).flatten().expect("it ends in time")
    }

    pub fn advance_ms(&self, ms: u64) {
        self.run(self.io.sleep(Duration::from_millis(ms)));
    }

    pub fn until(&self, condition: impl Fn() -> bool) {
        self.run(async {
            while !condition() {
                self.io.sleep(Duration::from_millis(5)).await;
            }
        });
    }

    pub fn start(&self, index: usize) {
        self.start_as(index, NodeId(index as i32 + 1)).unwrap();
    }

    pub fn start_as(&self, index: usize, node: NodeId) -> Result<(), QuorumError> {
        let address = |index: usize| HostPort { host: self.hosts[index].host.to_string(), port: PORT };
        let config = BrokerConfig {
            data_dir: DATA_DIR.into(),
            node_id: Some(node),
            voters: (0..self.voters).map(|index| (NodeId(index as i32 + 1), address(index))).collect(),
            ..BrokerConfig::load(&ConfigSources::default()).unwrap().0
        };
        let io = self.hosts[index].boot();
        let quorum = self.run(Quorum::start(
            &io,
            &store(&io),
            crate::cluster::peer::PeerSecurity { config: Arc::new(config), tls_store: Default::default() },
            Some(address(index)),
        ))?;
        self.running.borrow_mut()[index] = Some(quorum.clone());
        let listener = io.listen(self.hosts[index].bind(PORT)).unwrap();
        io.clone().spawn("accept", async move {
            loop {
                let (stream, quorum) = (io.adopt(listener.accept().await.unwrap()).unwrap(), quorum.clone());
                io.spawn("serve", async move {
                    if let Ok((link, hello)) =
                        Link::accept(&quorum.io, &quorum.security, stream, &quorum.image()).await
                    {
                        quorum.serve(link, hello).await;
                    }
                });
            }
        });
        Ok(())
    }

    pub fn cut_power(&self, index: usize) {
        self.running.borrow_mut()[index] = None;
        self.hosts[index].cut_power();
    }

    pub fn wipe(&self, index: usize) {
        self.cut_power(index);
        let io = self.hosts[index].boot();
        self.run(io.remove(&std::path::Path::new(DATA_DIR).join(crate::cluster::quorum::METADATA_DIR)))
            .unwrap();
    }

    pub fn at(&self, index: usize) -> Rc<Quorum> {
        self.running.borrow()[index].clone().unwrap()
    }

    pub fn all(&self) -> Vec<Rc<Quorum>> {
        self.running.borrow().iter().flatten().cloned().collect()
    }

    pub fn leading(&self) -> Option<usize> {
        let running = self.running.borrow();
        let terms =
            running.iter().enumerate().filter_map(|(index, it)| Some((it.as_ref()?.leading_term()?, index)));
        terms.max().map(|(_, index)| index)
    }

    /// Waits until all running nodes follow one leader and hold its image. Returns the leader's index.
    pub fn await_convergence(&self) -> usize {
        self.until(|| {
            self.leading().map(|index| self.at(index)).is_some_and(|leader| {
                self.all().iter().all(|quorum| {
                    quorum.health().unwrap();
                    quorum.leader().is_some_and(|(node, _)| node == leader.node_id())
                        && quorum.image().version() == leader.image().version()
                })
            })
        });
        let leader = self.leading().unwrap();
        assert!(self.all().iter().all(|quorum| quorum.image().encode() == self.at(leader).image().encode()));
        leader
    }

    pub fn commit(&self, command: MetadataCommand) {
        self.run(self.at(self.await_convergence()).propose(vec![command])).unwrap();
    }

    pub fn until_voters(&self, indexes: &[usize]) {
        let wanted: Vec<_> = indexes.iter().map(|&index| self.at(index).disk_id()).collect();
        self.until(|| {
            self.all().iter().all(|quorum| {
                quorum.members().iter().filter(|it| it.is_voter).map(|it| it.disk).eq(wanted.iter().copied())
            })
        });
    }
}
