//! The two operations that end a shard's sleep in its ring: a timeout, and a read of the inbox's eventfd. Both
//! outlast a sleep, so most sleeps submit neither.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use io_uring::opcode;
use io_uring::types::{Fd, Timespec};

use super::{OnDrop, Operation, Ring};
use crate::runtime::io::linux::tasks::Inbox;
use crate::runtime::io::linux::wait::Sleep;

#[derive(Default)]
pub(in crate::runtime::io::linux) struct RingSleep {
    timeout: Option<(Instant, Operation<Box<Timespec>>)>,
    wake_up: Option<Operation<(Box<u64>, Arc<Inbox>)>>,
}

impl RingSleep {
    /// Submits the queued operations, and sleeps in the same system call.
    pub(in crate::runtime::io::linux) fn enter(&mut self, ring: &Rc<Ring>, inbox: &Arc<Inbox>, sleep: Sleep) {
        if let Sleep::Until(deadline) = sleep {
            self.expect_wake_up(ring, inbox);
            deadline.into_iter().for_each(|deadline| self.time_out_by(ring, deadline));
        }
        ring.enter(matches!(sleep, Sleep::Until(_)));
    }

    fn expect_wake_up(&mut self, ring: &Rc<Ring>, inbox: &Arc<Inbox>) {
        if self.wake_up.as_ref().is_none_or(Operation::is_done) {
            let mut count = Box::new(0_u64);
            let read = opcode::Read::new(Fd(inbox.eventfd()), (&raw mut *count).cast(), 8).build();
            // SAFETY: the entry points into the box, and names the inbox's descriptor.
            self.wake_up = Some(unsafe { ring.start(read, (count, inbox.clone()), OnDrop::Cancel) });
        }
    }

    /// An earlier timeout is left in place. It costs one needless wake-up at most.
    fn time_out_by(&mut self, ring: &Rc<Ring>, deadline: Instant) {
        if self.timeout.as_ref().is_none_or(|(at, timeout)| deadline < *at || timeout.is_done()) {
            let delay = Box::new(Timespec::from(deadline.saturating_duration_since(Instant::now())));
            let timeout = opcode::Timeout::new(&raw const *delay).build();
            // SAFETY: the entry points into the box.
            self.timeout = Some((deadline, unsafe { ring.start(timeout, delay, OnDrop::Cancel) }));
        }
    }
}
