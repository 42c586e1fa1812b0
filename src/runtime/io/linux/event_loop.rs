//! A shard's event loop. It runs as one more task of the executor, and so gets a turn after each round of
//! tasks. In its turn it submits I/O, delivers completions, fires timers, and sleeps if no task can run.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::Linux;
use super::reactor::Reactor;
use super::ring::RingSleep;
use super::wait::Sleep;
use crate::runtime::io::Io;

/// While tasks keep waking each other, I/O is polled this often. Otherwise it waits until they have all run,
/// so that their operations share one system call.
const BUSY_POLL_INTERVAL: Duration = Duration::from_micros(100);

struct EventLoop<'a> {
    io: &'a Io,
    linux: &'a Linux,
    ring_sleep: RingSleep,
    polled_at: Instant,
}

/// Returns once every task has ended.
pub(super) async fn run(io: &Io, linux: &Linux) {
    let mut event_loop = EventLoop { io, linux, ring_sleep: RingSleep::default(), polled_at: Instant::now() };
    poll_fn(|cx| {
        if linux.tasks.is_empty() {
            return Poll::Ready(());
        }
        event_loop.turn();
        // Always runnable, or the executor would go to sleep by itself.
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl EventLoop<'_> {
    fn turn(&mut self) {
        let (linux, tasks) = (self.linux, &self.linux.tasks);
        let is_busy = tasks.schedule_woken();
        if is_busy && self.polled_at.elapsed() < BUSY_POLL_INTERVAL {
            return;
        }
        let may_sleep = !is_busy && linux.pause_lock.taken() == 0 && tasks.inbox.prepare_to_sleep();
        let sleep = if may_sleep { Sleep::Until(self.io.0.timers.next_deadline()) } else { Sleep::Not };
        match &linux.reactor {
            Reactor::Ring(ring) => {
                self.ring_sleep.enter(ring, &tasks.inbox, sleep);
                tasks.inbox.end_sleep();
                ring.deliver_completions();
            }
            Reactor::Epoll(epoll) => {
                epoll.wait(sleep);
                tasks.inbox.end_sleep();
                epoll.deliver_events();
            }
        }
        self.polled_at = linux.now();
        self.fire_timers(self.polled_at);
        linux.has_polled.raise();
        tasks.schedule_woken();
    }

    fn fire_timers(&self, now: Instant) {
        let timers = &self.io.0.timers;
        if let Some(due) = timers.next_deadline().filter(|&due| due <= now) {
            self.io.metrics().time_timer_delay(now - due);
            timers.fire(now);
        }
    }
}
