//! A shard's thread: one pinned executor, and the heartbeat by which a watchdog knows that it runs.

use std::future::{Future, poll_fn};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures::future::join_all;
use futures::task::AtomicWaker;
use glommio::{LocalExecutorBuilder, Placement, PoolPlacement};

use super::{Linux, drive_timers, scheduling};
use crate::runtime::io::time::Timers;
use crate::runtime::io::{Backend, Io, contain_panic};

/// glommio can park with runnable tasks when its preemption timer fires; tasks pace themselves instead.
const NEVER_PREEMPT: Duration = Duration::from_secs(3600);
/// Enough threads that a slow deletion, a large decompression, an authentication and a status report together
/// do not delay a segment roll.
const BLOCKING_POOL_THREADS: usize = 5;
const EXIT_CHECK_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Default)]
pub struct ThreadOptions {
    pub cpu: Option<usize>,
    pub direct_io: bool,
    /// Stays open until the kernel has finished the shard's last write, even after `kill -9`.
    pub held_during_io: Option<Arc<std::fs::File>>,
    /// Set only on a copy-on-write file system.
    pub reserve: Option<Arc<super::SpaceReserve>>,
    #[cfg(test)]
    pub tap: Option<crate::runtime::io::Tap>,
}

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error(
        "too little locked memory for io_uring ({0}). Raise the limit to 8 MiB or more: `ulimit -l 8192`, \
         LimitMEMLOCK=8M under systemd, or `--ulimit memlock=8388608` for a container"
    )]
    LockedMemory(String),
    #[error(
        "io_uring is not available ({0}). ringlane needs Linux 5.8 or later with kernel.io_uring_disabled=0; in a \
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

fn run<F: Future<Output = ()> + 'static>(
    options: ThreadOptions,
    heartbeat: Arc<Heartbeat>,
    on_panic: Box<dyn Fn(String)>,
    main: impl FnOnce(Io) -> F,
) -> Result<(), RuntimeError> {
    let executor = LocalExecutorBuilder::new(Placement::Unbound)
        .preempt_timer(NEVER_PREEMPT)
        .io_memory(0)
        .blocking_thread_pool_placement(PoolPlacement::Unbound(BLOCKING_POOL_THREADS))
        .make()
        .map_err(io::Error::from)?;
    // Pin only after the pool threads have started, so that they may run on any CPU.
    if let Some(cpu) = options.cpu {
        scheduling::pin_this_thread(cpu).map_err(|error| RuntimeError::Pin(cpu, error))?;
    }
    scheduling::request_short_time_slice();
    let ring = executor.run(async {
        let (linux, timers) = (Linux::new(options)?, Rc::new(Timers::default()));
        let (ring, tasks, blocking_pool) =
            (linux.ring.clone(), linux.tasks.clone(), linux.blocking_pool.clone());
        let io = Io::new(Backend::Linux(linux), timers, on_panic);
        io.spawn("file ring", ring.clone().drive());
        io.spawn("timer", drive_timers(io.clone()));
        io.spawn(
            "heartbeat",
            poll_fn(move |cx| {
                heartbeat.waker.register(cx.waker());
                heartbeat.beats.fetch_add(1, Ordering::Relaxed);
                Poll::Pending
            }),
        );
        if let Err(cause) = contain_panic(main(io.clone())).await {
            (io.0.on_panic)(format!("a shard panicked: {cause}"));
        }
        while !tasks.borrow().is_empty() {
            join_all(tasks.take().into_iter().map(|(_, task)| task.cancel())).await;
        }
        blocking_pool.wait_until_idle().await;
        Ok::<_, RuntimeError>(ring)
    })?;
    ring.drain();
    Ok(())
}
