//! A backend for tests: seeded, on one thread and on virtual time, with disks and a network that fail on request.
//!
//! A [`Sim`] is one world: a clock, a source of chance and an executor. Each [`Node`] in it has a
//! [`Disk`] and runs one process at a time. Whatever takes time is an event in the world's one queue,
//! so the same seed gives the same run.

mod contents;
mod disk;
mod executor;
mod file;
mod names;
mod network;
mod network_tests;
mod socket;
mod tests;

use std::cell::{Cell, RefCell, RefMut};
use std::future::{Future, poll_fn};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub use disk::{Disk, Fault, Op, Step};
use executor::{Event, World};
pub(super) use file::File;
pub use network::{Break, Network, Weather};
use rand::Rng;
pub(super) use socket::{Port, Socket};

use super::net::Bound;
use super::{Backend, BoundSocket, Io};

const SEED_VARIABLE: &str = "RINGLANE_SIM_SEED";

/// The seeds that a test should try: `count` of them, or the one that the environment names.
pub fn seeds(count: u64) -> Range<u64> {
    let Ok(text) = std::env::var(SEED_VARIABLE) else { return 0..count };
    let seed = text.parse().unwrap_or_else(|_| panic!("{SEED_VARIABLE} is {text:?}, not a number"));
    seed..seed + 1
}

pub struct Sim {
    seed: u64,
    world: Rc<World>,
    network: Rc<Network>,
    hosts: Cell<u32>,
}

impl Sim {
    pub fn new(seed: u64) -> Self {
        let world = Rc::new(World::new(seed));
        Self { seed, network: Rc::new(Network::new(world.clone())), world, hosts: Cell::new(0) }
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Unlike a process's look at the clock, this takes no time.
    pub fn elapsed(&self) -> Duration {
        self.world.elapsed()
    }

    pub fn node(&self, disk: Disk) -> Node {
        let earlier_hosts = self.hosts.replace(self.hosts.get() + 1);
        Node {
            world: self.world.clone(),
            network: self.network.clone(),
            host: Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + earlier_hosts).into(),
            disk: Rc::new(RefCell::new(disk)),
            machine: Rc::default(),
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

/// What is wrong with a node, whichever process runs on it.
#[derive(Default)]
struct Machine {
    /// While its disk hangs, the operations that wait for it.
    held: RefCell<Option<Vec<Event>>>,
    clock_error_ms: Cell<i64>,
}

pub struct Node {
    world: Rc<World>,
    network: Rc<Network>,
    pub host: IpAddr,
    disk: Rc<RefCell<Disk>>,
    machine: Rc<Machine>,
    process: Cell<Option<u64>>,
}

impl Node {
    pub fn disk(&self) -> RefMut<'_, Disk> {
        self.disk.borrow_mut()
    }

    /// Starts a process, in place of the one that runs.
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
                host: self.host,
                disk: self.disk.clone(),
                machine: self.machine.clone(),
            }),
            timers,
            Box::new(|cause| panic!("{cause}")),
        )
    }

    /// For the process that runs.
    pub fn bind(&self, port: u16) -> BoundSocket {
        BoundSocket(Bound::Sim(self.network.bind((self.host, port).into())))
    }

    /// As SIGSTOP: its tasks stand still, while its disk and its sockets go on.
    pub fn pause(&self) {
        self.process.get().into_iter().for_each(|id| self.world.pause_process(id));
    }

    pub fn resume(&self) {
        self.process.get().into_iter().for_each(|id| self.world.resume_process(id));
    }

    /// As a frozen file system: every write, sync and change of names waits, and reads go on.
    pub fn hang_disk(&self) {
        self.machine.held.borrow_mut().get_or_insert_default();
    }

    pub fn has_hung_disk(&self) -> bool {
        self.machine.held.borrow().is_some()
    }

    pub fn is_waiting_for_disk(&self) -> bool {
        self.machine.held.borrow().as_ref().is_some_and(|held| !held.is_empty())
    }

    pub fn release_disk(&self) {
        for operation in self.machine.held.take().into_iter().flatten() {
            self.world.soon(self.process.get().expect("a kill drops what waits"), operation);
        }
    }

    /// Moves the wall clock forward or back. The monotonic clock is not affected.
    pub fn jump_clock(&self, by_ms: i64) {
        self.machine.clock_error_ms.update(|error_ms| error_ms + by_ms);
    }

    /// Runs the whole world until `future` ends. `None` if this node meets [`Fault::Halt`] first.
    pub fn run<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.world.run(future, || self.disk.borrow().is_halted())
    }

    /// As `kill -9`: what was written stays, and what was not synced is still not synced.
    pub fn kill(&self) {
        if let Some(id) = self.process.take() {
            self.world.end_process(id);
            self.network.close_sockets(self.host);
            let never_done = self.machine.held.borrow_mut().as_mut().map(std::mem::take);
            drop(never_done);
        }
        self.disk().forget_process();
    }

    pub fn cut_power(&self) {
        self.network.power_off(self.host);
        self.kill();
        self.disk().lose_power(&mut self.world.chance());
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Tasks hold the world that holds them.
        self.kill();
    }
}

/// What an [`Io`] stands on.
#[derive(Clone)]
pub(super) struct Process {
    id: u64,
    world: Rc<World>,
    network: Rc<Network>,
    host: IpAddr,
    disk: Rc<RefCell<Disk>>,
    machine: Rc<Machine>,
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

    pub(super) async fn unblock<T>(&self, work: impl FnOnce() -> T) -> T {
        self.pause().await;
        work()
    }

    pub(super) async fn pause(&self) {
        let (done, wait) = super::oneshot::channel();
        self.world.soon(self.id, move || done.send(()).unwrap_or(()));
        wait.await.expect("a process that has ended is not polled");
    }

    pub(super) async fn connect(&self, host: &str, port: u16) -> io::Result<Socket> {
        let host: IpAddr = host.parse().map_err(|_| ErrorKind::AddrNotAvailable)?;
        self.network.connect(self.host, (host, port).into()).await
    }

    pub(super) fn repeat_delay(&self) -> Option<Duration> {
        let (weather, mut chance) = (self.network.weather.get(), self.world.chance());
        chance.random_bool(weather.repeat_odds).then(|| weather.longest_delay.mul_f64(chance.random()))
    }

    pub(super) fn random(&self) -> u128 {
        self.world.chance().random()
    }

    pub(super) fn now(&self) -> Instant {
        self.world.read_clock()
    }

    pub(super) fn wall_ms(&self) -> i64 {
        self.world.wall_ms() + self.machine.clock_error_ms.get()
    }

    pub(super) fn tap(&self) -> Option<super::Tap> {
        None
    }
}
