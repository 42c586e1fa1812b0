//! A shard's append loop: one task that stores the small appends of all the partitions that the shard leads.
//!
//! Each round stages the queued batches of every waiting partition, writes them in one frame of the write-ahead
//! log, and completes them. Whatever arrives meanwhile makes up the next round, so there is no timer. A partition
//! whose append needs more, such as a roll or a write to its segment, gets a task of its own for that append.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::Partition;
use crate::runtime::io::{Io, Signal};
use crate::storage::log::{AppendGroup, Wal};

pub struct AppendLoop {
    wal: Rc<Wal>,
    /// No partition is here twice.
    waiting: RefCell<VecDeque<Rc<Partition>>>,
    has_work: Signal,
}

impl AppendLoop {
    pub fn start(io: &Io, wal: Rc<Wal>) -> Rc<Self> {
        let this = Rc::new(Self { wal, waiting: RefCell::default(), has_work: Signal::default() });
        io.spawn("append loop", this.clone().run(io.clone()));
        this
    }

    pub(super) fn accepts(&self, size_bytes: usize) -> bool {
        self.wal.accepts(size_bytes as u64)
    }

    pub(super) fn add(&self, partition: Rc<Partition>) {
        self.waiting.borrow_mut().push_back(partition);
        self.has_work.raise();
    }

    async fn run(self: Rc<Self>, io: Io) {
        let (mut staged, mut pacer) = (Vec::new(), io.pacer());
        loop {
            self.has_work.until(|| !self.waiting.borrow().is_empty()).await;
            let mut group = AppendGroup::new(&self.wal);
            while !group.is_full() {
                let Some(partition) = self.waiting.borrow_mut().pop_front() else { break };
                staged.extend(partition.stage_queued(&mut group).map(|write| (partition, write)));
                pacer.pace().await;
            }
            let written = group.write().await;
            for (partition, write) in staged.drain(..) {
                partition.finish_staged(write, &written);
                pacer.pace().await;
            }
        }
    }
}
