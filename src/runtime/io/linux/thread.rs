//! A shard's thread: one pinned executor, and the heartbeat by which a watchdog knows that it runs.

use std::future::{Future, poll_fn};
use std::io;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once};
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures::executor::LocalPool;
use futures::task::AtomicWaker;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};

use super::epoll::Epoll;
use super::reactor::Reactor;
use super::ring::Ring;
use super::tasks::{Executor, Inbox, Tasks};
use super::thread_pool::ThreadPool;
use super::{Linux, event_loop, scheduling};
use crate::config::IoBackend;
use crate::runtime::io::{Backend, Io, contain_panic};

/// glommio can park with runnable tasks when its preemption timer fires; tasks pace themselves instead.
const NEVER_PREEMPT: Duration = Duration::from_secs(50 * 365 * 24 * 3600);
/// glommio's rings carry only that timer, and count as locked memory.
const GLOMMIO_RING_DEPTH: usize = 8;
/// Enough threads that a slow deletion, a large decompression, an authentication and a status report together
/// do not delay a segment roll.
const BLOCKING_POOL_THREADS: usize = 5;
const EXIT_CHECK_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Default)]
pub struct ThreadOptions {
    pub backend: IoBackend,
    /// Shared by a broker's shards, so that only one of them logs a fall-back to epoll.
    pub fallback_logged: FallbackLogged,
    pub cpu: Option<usize>,
    pub direct_io: bool,
    /// Stays open until the kernel has finished the shard's last write, even after `kill -9`.
    pub held_during_io: Option<Arc<std::fs::File>>,
    /// Set only on a copy-on-write file system.
    pub reserve: Option<Arc<super::SpaceReserve>>,
    #[cfg(test)]
    pub tap: Option<crate::runtime::io::Tap>,
}

#[derive(Clone)]
pub struct FallbackLogged(Arc<Once>);

impl Default for FallbackLogged {
    fn default() -> Self {
        Self(Arc::new(Once::new()))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error(
        "too little locked memory for io_uring ({0}). Raise the limit to 8 MiB or more: `ulimit -l 8192`, \
         LimitMEMLOCK=8M under systemd, or `--ulimit memlock=8388608` for a container"
    )]
    LockedMemory(String),
    #[error(
        "io_uring is not available ({0}). It needs Linux 5.8 or later with kernel.io_uring_disabled=0; in a \
         container, a seccomp profile that allows io_uring_setup, io_uring_enter and io_uring_register"
    )]
    NoIoUring(String),
    #[error("cannot pin a shard to CPU {0}: {1}. Name other CPUs with --cpus, or pass `--cpus none`")]
    Pin(usize, io::Error),
    #[error("cannot start a shard: {0}")]
    Start(io::Error),
    #[error("{0}")]
    Panic(String),
}

impl From<io::Error> for RuntimeError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::OutOfMemory => Self::LockedMemory(error.to_string()),
            io::ErrorKind::Unsupported | io::ErrorKind::PermissionDenied => {
                Self::NoIoUring(error.to_string())
            }
            // glommio keeps only the text of its own check.
            _ if error.to_string().contains("MemLockLimit") => Self::LockedMemory("under 512 KiB".into()),
            _ => Self::Start(error),
        }
    }
}

pub struct ShardThread {
    handle: JoinHandle<()>,
    heartbeat: Arc<Heartbeat>,
}

#[derive(Default)]
struct Heartbeat {
    beats: AtomicU64,
    waker: AtomicWaker,
}

impl ShardThread {
    /// Runs `main` on a new thread. `on_failure` is called if the shard cannot start or one of its tasks
    /// panics.
    pub fn spawn<F: Future<Output = ()> + 'static>(
        name: String,
        options: ThreadOptions,
        on_failure: impl Fn(RuntimeError) + Clone + Send + 'static,
        main: impl FnOnce(Io) -> F + Send + 'static,
    ) -> Result<Self, RuntimeError> {
        let heartbeat = Arc::new(Heartbeat::default());
        let shard_heartbeat = heartbeat.clone();
        let handle = thread::Builder::new().name(name).spawn(move || {
            let report = on_failure.clone();
            let on_panic = Box::new(move |cause| report(RuntimeError::Panic(cause)));
            run(options, shard_heartbeat, on_panic, main).unwrap_or_else(on_failure);
        });
        Ok(Self { handle: handle.map_err(RuntimeError::Start)?, heartbeat })
    }

    /// Wakes the shard and returns its heartbeat count. If the count is the same at the next call, the shard
    /// has stalled.
    pub fn ping(&self) -> u64 {
        let beats = self.heartbeat.beats.load(Ordering::Relaxed);
        self.heartbeat.waker.wake();
        beats
    }

    pub fn is_finished(&self) -> bool {
        self.handle.is_finished()
    }

    /// Waits up to `timeout` for all threads to end. This blocks, so never call it on a shard.
    pub fn all_end_within(threads: &[Self], timeout: Duration) -> bool {
        let started = Instant::now();
        while !threads.iter().all(Self::is_finished) {
            if started.elapsed() >= timeout {
                return false;
            }
            thread::sleep(EXIT_CHECK_INTERVAL);
        }
        true
    }

    pub fn join(self) {
        // A panic has been reported by the time that anyone waits for the thread.
        let _ = self.handle.join();
    }
}

/// A reactor, with the executor that goes with it.
enum Runtime {
    IoUring(Rc<Ring>, LocalExecutor),
    Epoll(Rc<Epoll>, LocalPool),
}

impl Runtime {
    fn new(options: &ThreadOptions, inbox: &Inbox) -> Result<Self, RuntimeError> {
        let epoll = || Ok(Self::Epoll(Epoll::new(inbox).map_err(RuntimeError::Start)?, LocalPool::new()));
        match options.backend {
            IoBackend::IoUring => Self::io_uring(options),
            IoBackend::Epoll => epoll(),
            IoBackend::Auto => Self::io_uring(options).or_else(|error| {
                options.fallback_logged.0.call_once(|| {
                    tracing::warn!("using epoll and threads, which are as durable but slower: {error}");
                });
                epoll()
            }),
        }
    }

    fn io_uring(options: &ThreadOptions) -> Result<Self, RuntimeError> {
        let ring = Ring::new(options.held_during_io.as_deref())?;
        let executor = LocalExecutorBuilder::new(Placement::Unbound)
            .preempt_timer(NEVER_PREEMPT)
            .ring_depth(GLOMMIO_RING_DEPTH)
            .io_memory(0)
            .make()
            .inspect_err(|_| ring.drain())
            .map_err(io::Error::from)?;
        Ok(Self::IoUring(ring, executor))
    }
}

fn run<F: Future<Output = ()> + 'static>(
    options: ThreadOptions,
    heartbeat: Arc<Heartbeat>,
    on_panic: Box<dyn Fn(String)>,
    main: impl FnOnce(Io) -> F + 'static,
) -> Result<(), RuntimeError> {
    let inbox = Inbox::new().map_err(RuntimeError::Start)?;
    let blocking_pool =
        Rc::new(ThreadPool::new("blocking", BLOCKING_POOL_THREADS).map_err(RuntimeError::Start)?);
    let runtime = Runtime::new(&options, &inbox)?;
    if let Some(cpu) = options.cpu {
        scheduling::pin_this_thread(cpu).map_err(|error| RuntimeError::Pin(cpu, error))?;
    }
    scheduling::request_short_time_slice();
    let (reactor, executor) = match &runtime {
        Runtime::IoUring(ring, _) => (Reactor::Ring(ring.clone()), Executor::Glommio),
        Runtime::Epoll(epoll, pool) => (Reactor::Epoll(epoll.clone()), Executor::LocalPool(pool.spawner())),
    };
    let tasks = Tasks::new(executor, inbox);
    let held_during_io = options.held_during_io.clone();
    let linux = Rc::new(Linux::new(tasks.clone(), reactor.clone(), blocking_pool.clone(), options));
    let io = Io::new(Backend::Linux(linux.clone()), Rc::default(), on_panic);
    let own_io = io.clone();
    let shard = async move {
        io.spawn(
            "heartbeat",
            poll_fn(move |cx| {
                heartbeat.waker.register(cx.waker());
                heartbeat.beats.fetch_add(1, Ordering::Relaxed);
                Poll::Pending
            }),
        );
        let main_io = io.clone();
        linux.spawn(async move {
            if let Err(cause) = contain_panic(main(main_io.clone())).await {
                (main_io.0.on_panic)(format!("a shard panicked: {cause}"));
            }
            tasks.cancel_all();
        });
        event_loop::run(&io, &linux).await;
    };
    let shard = contain_panic(shard);
    let ended = match runtime {
        Runtime::IoUring(_, executor) => executor.run(shard),
        Runtime::Epoll(_, mut pool) => pool.run_until(shard),
    };
    if let Err(cause) = ended {
        (own_io.0.on_panic)(format!("a shard's event loop panicked: {cause}"));
    }
    drop(own_io);
    blocking_pool.join();
    reactor.drain();
    drop(held_during_io);
    Ok(())
}
