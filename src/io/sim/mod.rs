//! A backend for tests: seeded, on one thread and on virtual time, with a disk that fails on request.
//!
//! A [`Sim`] is one world: a clock, a source of chance and an executor. Each [`Node`] in it has a
//! [`Disk`] and runs one process at a time. Whatever takes time is an event in the world's one queue,
//! so the same seed gives the same run.

mod contents;
mod disk;
mod executor;
mod file;
mod names;
mod tests;

use std::cell::{Cell, RefCell, RefMut};
use std::future::Future;
use std::ops::Range;
use std::rc::Rc;
use std::time::Instant;

pub use disk::{Disk, Fault, Op, Step};
use executor::World;
pub(super) use file::File;
use rand::Rng;

use super::{Backend, Io, Semaphore, Shared};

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
}

impl Sim {
    pub fn new(seed: u64) -> Self {
        Self { seed, world: Rc::new(World::new(seed)) }
    }

    pub fn node(&self, disk: Disk) -> Node {
        Node { world: self.world.clone(), disk: Rc::new(RefCell::new(disk)), process: Cell::new(None) }
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay this simulation with {SEED_VARIABLE}={}", self.seed);
        }
    }
}

pub struct Node {
    world: Rc<World>,
    disk: Rc<RefCell<Disk>>,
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
        Io(Rc::new(Shared {
            backend: Backend::Sim(Process { id, world: self.world.clone(), disk: self.disk.clone() }),
            timers,
            computing: Semaphore::new(1),
            on_panic: Box::new(|cause| panic!("{cause}")),
        }))
    }

    /// Runs the whole world until `future` ends. `None` if this node meets [`Fault::Halt`] first.
    pub fn run<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.world.run(future, || self.disk.borrow().is_halted())
    }

    /// As `kill -9`: what was written stays, and what was not synced is still not synced.
    pub fn kill(&self) {
        if let Some(id) = self.process.take() {
            self.world.end_process(id);
        }
        self.disk().forget_process();
    }

    pub fn cut_power(&self) {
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
    disk: Rc<RefCell<Disk>>,
}

impl Process {
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.world.spawn(self.id, Box::pin(task));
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

    pub(super) fn random(&self) -> u128 {
        self.world.chance().random()
    }

    pub(super) fn now(&self) -> Instant {
        self.world.read_clock()
    }

    pub(super) fn wall_ms(&self) -> i64 {
        self.world.wall_ms()
    }

    pub(super) fn tap(&self) -> Option<super::Tap> {
        None
    }
}
