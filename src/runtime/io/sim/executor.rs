//! The simulator's tasks, events and clock. Tasks run in the order in which they were woken, as on a shard.
//! Each event takes a random time. The clock jumps ahead when no task can run.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::{BTreeMap, VecDeque};
use std::future::Future;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures::future::LocalBoxFuture;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::runtime::io::time::Timers;

pub type SimRng = ChaCha8Rng;

const FIRST_WALL_MS: i64 = 1_700_000_000_000;
/// Reading the clock takes this long, so that paced loops do pause.
const TICK: Duration = Duration::from_micros(20);

/// Something that belongs to a process, and ends with it.
struct ProcessOwned<T> {
    process: u64,
    item: T,
}

pub type Event = Box<dyn FnOnce()>;
/// Shared, so that it stays in its map while it is polled.
type Task = Rc<(RefCell<LocalBoxFuture<'static, ()>>, Waker)>;
type RunQueue = Arc<Mutex<VecDeque<u64>>>;

pub struct World {
    began: Instant,
    now: Cell<Instant>,
    rng: RefCell<SimRng>,
    next_id: Cell<u64>,
    pub poll_count: Cell<u64>,
    processes: RefCell<BTreeMap<u64, Rc<Timers>>>,
    tasks: RefCell<BTreeMap<u64, ProcessOwned<Task>>>,
    events: RefCell<BTreeMap<(Instant, u64), ProcessOwned<Event>>>,
    woken: RunQueue,
    /// For each paused process, the tasks that were woken meanwhile.
    paused: RefCell<BTreeMap<u64, Vec<Waker>>>,
}

struct TaskWaker(u64, RunQueue);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let mut woken = self.1.lock().unwrap();
        if !woken.contains(&self.0) {
            woken.push_back(self.0);
        }
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let began = Instant::now();
        Self {
            began,
            now: Cell::new(began),
            rng: RefCell::new(SimRng::seed_from_u64(seed)),
            next_id: Cell::new(0),
            poll_count: Cell::new(0),
            processes: RefCell::default(),
            tasks: RefCell::default(),
            events: RefCell::default(),
            woken: RunQueue::default(),
            paused: RefCell::default(),
        }
    }

    pub fn rng(&self) -> RefMut<'_, SimRng> {
        self.rng.borrow_mut()
    }

    pub fn read_clock(&self) -> Instant {
        self.now.replace(self.now.get() + TICK)
    }

    pub fn elapsed(&self) -> Duration {
        self.now.get() - self.began
    }

    pub fn wall_ms(&self) -> i64 {
        FIRST_WALL_MS + self.elapsed().as_millis() as i64
    }

    fn new_id(&self) -> u64 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    pub fn start_process(&self) -> (u64, Rc<Timers>) {
        let (id, timers) = (self.new_id(), Rc::<Timers>::default());
        self.processes.borrow_mut().insert(id, timers.clone());
        (id, timers)
    }

    pub fn end_process(&self, process: u64) {
        self.processes.borrow_mut().remove(&process);
        // Dropped outside the borrows, since a destructor may call back.
        let tasks: Vec<_> = self.tasks.borrow_mut().extract_if(.., |_, it| it.process == process).collect();
        drop(tasks);
        let events: Vec<_> = self.events.borrow_mut().extract_if(.., |_, it| it.process == process).collect();
        drop(events);
    }

    pub fn pause_process(&self, process: u64) {
        self.paused.borrow_mut().entry(process).or_default();
    }

    pub fn resume_process(&self, process: u64) {
        self.paused.borrow_mut().remove(&process).into_iter().flatten().for_each(Waker::wake);
    }

    fn new_woken_task(&self) -> (u64, Waker) {
        let id = self.new_id();
        let waker = Waker::from(Arc::new(TaskWaker(id, self.woken.clone())));
        waker.wake_by_ref();
        (id, waker)
    }

    pub fn spawn(&self, process: u64, task: LocalBoxFuture<'static, ()>) {
        if self.processes.borrow().contains_key(&process) {
            let (id, waker) = self.new_woken_task();
            self.tasks
                .borrow_mut()
                .insert(id, ProcessOwned { process, item: Rc::new((RefCell::new(task), waker)) });
        }
    }

    /// A random delay. It is occasionally long, so that many other events can overtake this one.
    pub fn short_delay(&self) -> Duration {
        let longest_us = if self.rng().random_ratio(1, 16) { 5000 } else { 200 };
        Duration::from_micros(self.rng().random_range(1..longest_us))
    }

    pub fn soon(&self, process: u64, event: impl FnOnce() + 'static) {
        self.after(process, self.short_delay(), event);
    }

    pub fn after(&self, process: u64, delay: Duration, event: impl FnOnce() + 'static) {
        assert!(self.processes.borrow().contains_key(&process), "a process that has ended starts no I/O");
        let at = self.now.get() + delay;
        self.events.borrow_mut().insert((at, self.new_id()), ProcessOwned { process, item: Box::new(event) });
    }

    pub fn run<T>(&self, main: impl Future<Output = T>, must_stop: impl Fn() -> bool) -> Option<T> {
        let (mut main, (main_id, main_waker)) = (pin!(main), self.new_woken_task());
        while !must_stop() {
            let next = self.woken.lock().unwrap().pop_front();
            self.poll_count.update(|count| count + 1);
            match next {
                Some(id) if id == main_id => {
                    if let Poll::Ready(value) = main.as_mut().poll(&mut Context::from_waker(&main_waker)) {
                        return Some(value);
                    }
                }
                Some(id) => self.poll_task(id),
                None => self.pass_time(),
            }
        }
        None
    }

    fn poll_task(&self, id: u64) {
        let Some((process, task)) = self.tasks.borrow().get(&id).map(|it| (it.process, it.item.clone()))
        else {
            return;
        };
        let (future, waker) = &*task;
        if let Some(held) = self.paused.borrow_mut().get_mut(&process) {
            return held.push(waker.clone());
        }
        if future.borrow_mut().as_mut().poll(&mut Context::from_waker(waker)).is_ready() {
            self.tasks.borrow_mut().remove(&id);
        }
    }

    fn pass_time(&self) {
        let fire = |timers: &Rc<Timers>| match timers.next_deadline()? {
            later if later > self.now.get() => Some(later),
            _ => timers.fire(self.now.get()),
        };
        let next_timer = self.processes.borrow().values().filter_map(fire).min();
        if !self.woken.lock().unwrap().is_empty() {
            return;
        }
        let mut events = self.events.borrow_mut();
        match events.first_entry().filter(|event| next_timer.is_none_or(|timer| event.key().0 < timer)) {
            Some(event) => {
                let ((at, _), event) = event.remove_entry();
                drop(events);
                self.now.set(self.now.get().max(at));
                (event.item)();
            }
            None => self.now.set(next_timer.expect("deadlock: every task waits, and nothing is under way")),
        }
    }
}
