//! A backend for tests: seeded, on one thread and on virtual time, with disks and a network that fail on request.
//!
//! A [`Sim`] has one clock, one random number generator and one executor. Each [`Node`] in it has a [`Disk`]
//! and runs one process at a time. Everything that takes time is an event in a single queue, so the same seed
//! gives the same run.

mod bucket;
mod contents;
mod directory_tree;
mod disk;
mod executor;
mod file;
mod network;
mod socket;
mod tests;

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::future::{Future, poll_fn};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub use bucket::{BucketFaults, SimBucket};
pub use disk::{Disk, DiskOp, DiskStep, Fault};
use executor::{Event, World};
pub(super) use file::File;
pub use network::{ConnectionFault, Network, NetworkFaults};
use rand::Rng;
pub(super) use socket::{Port, Socket};

use super::{Backend, Io};

const SEED_VARIABLE: &str = "RINGLANE_SIM_SEED";

/// The seeds that a test should try: `count` of them, or the one that the environment names.
pub fn seeds(count: u64) -> Range<u64> {
    let Ok(text) = std::env::var(SEED_VARIABLE) else { return 0..count };
    let seed = text.parse().unwrap_or_else(|_| panic!("{SEED_VARIABLE} is {text:?}, not a number"));
    seed..seed + 1
}

pub struct Sim {
    pub seed: u64,
    world: Rc<World>,
    network: Rc<Network>,
    pub bucket: Rc<SimBucket>,
    hosts: Cell<u32>,
}

impl Sim {
    pub fn new(seed: u64) -> Self {
        let world = Rc::new(World::new(seed));
        Self {
            seed,
            network: Rc::new(Network::new(world.clone())),
            world,
            bucket: Rc::default(),
            hosts: Cell::new(0),
        }
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// The simulated time so far. Unlike `Io::now`, this does not advance the clock.
    pub fn elapsed(&self) -> Duration {
        self.world.elapsed()
    }

    pub fn node(&self, disk: Disk) -> Node {
        let earlier_hosts = self.hosts.replace(self.hosts.get() + 1);
        Node {
            world: self.world.clone(),
            network: self.network.clone(),
            bucket: self.bucket.clone(),
            host: Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + earlier_hosts).into(),
            disk: Rc::new(RefCell::new(disk)),
            node_faults: Rc::default(),
            process: Cell::new(None),
        }
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        self.world.end_process(self.network.process);
        if std::thread::panicking() {
            eprintln!("replay this simulation with {SEED_VARIABLE}={}", self.seed);
        }
    }
}

/// A node's faults that persist across restarts of its process.
#[derive(Default)]
struct NodeFaults {
    /// While its disk hangs, the operations that wait for it.
    held: RefCell<Option<Vec<Event>>>,
    clock_error_ms: Cell<i64>,
}

pub struct Node {
    world: Rc<World>,
    network: Rc<Network>,
    bucket: Rc<SimBucket>,
    pub host: IpAddr,
    disk: Rc<RefCell<Disk>>,
    node_faults: Rc<NodeFaults>,
    process: Cell<Option<u64>>,
}

impl Node {
    pub fn disk(&self) -> RefMut<'_, Disk> {
        self.disk.borrow_mut()
    }

    /// Starts a new process, and kills the current one if there is one.
    pub fn boot(&self) -> Io {
        self.kill();
        let (id, timers) = self.world.start_process();
        self.process.set(Some(id));
        self.network.power_on(self.host);
        Io::new(
            Backend::Sim(Process {
                id,
                world: self.world.clone(),
                network: self.network.clone(),
                bucket: self.bucket.clone(),
                host: self.host,
                disk: self.disk.clone(),
                node_faults: self.node_faults.clone(),
                open_files: Rc::default(),
            }),
            timers,
            Box::new(|cause| panic!("{cause}")),
        )
    }

    /// Binds a port for the running process.
    pub(super) fn bind_port(&self, port: u16) -> Port {
        self.network.bind((self.host, port).into())
    }

    /// Like SIGSTOP: the process's tasks stop, while its disk and network I/O continue.
    pub fn pause(&self) {
        self.process.get().into_iter().for_each(|id| self.world.pause_process(id));
    }

    pub fn resume(&self) {
        self.process.get().into_iter().for_each(|id| self.world.resume_process(id));
    }

    /// Like a frozen file system: writes, syncs and directory changes hang, while reads still work.
    pub fn hang_disk(&self) {
        self.node_faults.held.borrow_mut().get_or_insert_default();
    }

    pub fn has_hung_disk(&self) -> bool {
        self.node_faults.held.borrow().is_some()
    }

    pub fn is_waiting_for_disk(&self) -> bool {
        self.node_faults.held.borrow().as_ref().is_some_and(|held| !held.is_empty())
    }

    pub fn release_disk(&self) {
        for operation in self.node_faults.held.take().into_iter().flatten() {
            self.world.soon(self.process.get().expect("a kill drops what waits"), operation);
        }
    }

    /// Moves the wall clock forward or back. The monotonic clock is not affected.
    pub fn jump_clock(&self, by_ms: i64) {
        self.node_faults.clock_error_ms.update(|error_ms| error_ms + by_ms);
    }

    /// Runs the whole simulation until `future` completes. Returns `None` if this node hits [`Fault::Halt`]
    /// first.
    pub fn run<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.world.run(future, || self.disk.borrow().is_halted())
    }

    /// As `kill -9`: what was written stays, and what was not synced is still not synced.
    pub fn kill(&self) {
        if let Some(id) = self.process.take() {
            self.world.end_process(id);
            self.network.close_sockets(self.host);
            let never_done = self.node_faults.held.borrow_mut().as_mut().map(std::mem::take);
            drop(never_done);
        }
        self.disk().forget_process();
    }

    pub fn cut_power(&self) {
        self.network.power_off(self.host);
        self.kill();
        self.disk().lose_power(&mut self.world.rng());
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Breaks the reference cycle between the tasks and the `World`.
        self.kill();
    }
}

/// The simulated backend of one [`Io`].
#[derive(Clone)]
pub(super) struct Process {
    id: u64,
    world: Rc<World>,
    network: Rc<Network>,
    bucket: Rc<SimBucket>,
    host: IpAddr,
    disk: Rc<RefCell<Disk>>,
    node_faults: Rc<NodeFaults>,
    open_files: Rc<RefCell<BTreeMap<directory_tree::Inode, Rc<()>>>>,
}

impl Process {
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let (mut task, world, host) = (Box::pin(task), self.world.clone(), self.host);
        // So that the log of a replay says where and when each line was written.
        let traced = poll_fn(move |cx| {
            tracing::info_span!("on", %host, at = ?world.elapsed()).in_scope(|| task.as_mut().poll(cx))
        });
        self.world.spawn(self.id, Box::pin(traced));
    }

    pub(super) async fn run_blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        self.pause().await;
        work()
    }

    pub(super) async fn pause(&self) {
        let (done, wait) = super::oneshot::channel();
        self.world.soon(self.id, move || done.send(()).unwrap_or(()));
        wait.await.expect("a process that has ended is not polled");
    }

    pub(super) fn used_and_free_bytes(&self) -> (u64, u64) {
        let disk = self.disk.borrow();
        (disk.used_bytes() as u64, disk.free_bytes().min(1 << 50) as u64)
    }

    pub(super) fn poll_count(&self) -> u64 {
        self.world.poll_count.get()
    }

    pub(super) async fn connect(&self, host: &str, port: u16) -> io::Result<Socket> {
        let host: IpAddr = host.parse().map_err(|_| ErrorKind::AddrNotAvailable)?;
        self.network.connect(self.host, (host, port).into()).await
    }

    pub(super) fn repeat_delay(&self) -> Option<Duration> {
        let (faults, mut rng) = (self.network.faults.get(), self.world.rng());
        rng.random_bool(faults.duplicate_probability).then(|| faults.longest_delay.mul_f64(rng.random()))
    }

    pub(super) fn random(&self) -> u128 {
        self.world.rng().random()
    }

    pub(super) fn now(&self) -> Instant {
        self.world.read_clock()
    }

    pub(super) fn recent(&self) -> Instant {
        self.now()
    }

    /// Simulated work takes no time.
    pub(super) fn cpu_time(&self) -> Duration {
        Duration::ZERO
    }

    pub(super) fn wall_ms(&self) -> i64 {
        self.world.wall_ms() + self.node_faults.clock_error_ms.get()
    }

    pub(super) fn tap(&self) -> Option<super::Tap> {
        None
    }
}
