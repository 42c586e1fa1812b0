//! One share partition on the shard that leads its log, and what its tasks and requests have in common.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use super::staged_records::StagedRecords;
use crate::cluster::metadata::Policy;
use crate::config::ShareSettings;
use crate::coordinator::runtime::Coordinators;
use crate::coordinator::share::{Outcomes, SharePartition, Time};
use crate::protocol::types::{ErrorCode, LeaderEpoch, PartitionKey};
use crate::replication::partition::{OnChange, Partition};
use crate::runtime::io::{Instant, Io, Permit, Signal, oneshot};
use crate::runtime::metrics::Counter;
use crate::storage::log::IsolationLevel;

type Waiter = Weak<dyn Fn() + Send + Sync>;

/// The approximate size of a share partition without records, including its task.
pub(super) const OVERHEAD_BYTES: usize = 4096;
/// A share partition below this size reads new records even while memory is short.
const SMALL_STATE_BYTES: usize = 8 << 10;

/// Completes when a change is committed. If it is cancelled, the change may or may not be.
pub type Commit = oneshot::Receiver<()>;

pub(super) struct ShareLeader {
    pub coordinators: Rc<Coordinators>,
    pub group: Arc<str>,
    pub key: PartitionKey,
    pub partition: Rc<Partition>,
    pub epoch: LeaderEpoch,
    /// Tells this load from the shard's others.
    pub serial: u64,
    /// `None` until it is loaded.
    pub state: RefCell<Option<SharePartition>>,
    /// What fetches are told after the load was refused.
    pub refusal: Cell<Option<ErrorCode>>,
    has_ended: Cell<bool>,
    policy: RefCell<Arc<Policy>>,
    _entry_memory: Permit,
    record_memory: RefCell<Permit>,
    pub last_used: Cell<Instant>,
    /// Raised after each step.
    pub changed: Signal,

    /// Fetches take turns, so that they do not all read the same batches.
    pub is_reading: Cell<bool>,
    /// The fetches that wait for their turn, oldest first.
    pub waiters: RefCell<VecDeque<Waiter>>,
    pub download_waiters: Rc<RefCell<Vec<Waiter>>>,
    pub turn_taken: Signal,
    /// Where the last fetch ran out of time. The next goes on there, or records that fall due all over a long log
    /// would starve those near its end.
    pub sweep_from: Cell<Option<i64>>,
    /// The average size of a record in the last read.
    pub record_bytes: Cell<usize>,
    pub staged: RefCell<StagedRecords>,

    pub uncommitted: RefCell<Vec<oneshot::Sender<()>>>,
    pub is_write_due: Cell<bool>,
    /// Set while an update has to be repeated. Nothing is acquired meanwhile.
    pub is_stalled: Cell<bool>,
    pub is_coordinator_short_of_memory: Cell<bool>,
    pub dead_letter_problem: RefCell<Option<String>>,
    /// Lowered when a batch of dead letters is refused for its size.
    pub dead_letter_bytes: Cell<usize>,
}

impl ShareLeader {
    pub fn new(
        coordinators: &Rc<Coordinators>,
        group: Arc<str>,
        key: PartitionKey,
        partition: Rc<Partition>,
        epoch: LeaderEpoch,
    ) -> Self {
        let (shard, all) = (&coordinators.shard, &coordinators.share);
        Self {
            coordinators: coordinators.clone(),
            group,
            key,
            partition,
            epoch,
            serial: all.load_count.replace(all.load_count.get() + 1),
            state: RefCell::default(),
            refusal: Cell::default(),
            has_ended: Cell::default(),
            policy: RefCell::new(shard.router.borrow().image().policy().clone()),
            _entry_memory: all.entry_memory.overdraw(OVERHEAD_BYTES),
            record_memory: RefCell::new(all.record_memory.overdraw(0)),
            last_used: Cell::new(shard.io.now()),
            changed: Signal::default(),
            is_reading: Cell::default(),
            waiters: RefCell::default(),
            download_waiters: Rc::default(),
            turn_taken: Signal::default(),
            sweep_from: Cell::default(),
            record_bytes: Cell::new(128),
            staged: RefCell::default(),
            uncommitted: RefCell::default(),
            is_write_due: Cell::default(),
            is_stalled: Cell::default(),
            is_coordinator_short_of_memory: Cell::default(),
            dead_letter_problem: RefCell::default(),
            dead_letter_bytes: Cell::new(usize::MAX),
        }
    }

    pub fn io(&self) -> &Io {
        &self.coordinators.shard.io
    }

    pub fn time(&self) -> Time {
        Time { now: self.io().now(), wall_ms: self.io().wall_ms() }
    }

    /// For log lines.
    pub fn name(&self) -> String {
        let router = self.coordinators.shard.router.borrow();
        let topic = router.image().topic_by_id(self.key.topic).map_or("a deleted topic", |topic| &topic.name);
        format!("share group {:?} in {topic}-{}", self.group, self.key.index)
    }

    /// Once true, this stays true, even though a leader that had lost its lease may serve again in the same epoch.
    pub fn has_ended(&self) -> bool {
        self.has_ended
            .update(|has| has || !self.partition.leader_epoch().is_ok_and(|epoch| epoch == self.epoch));
        self.has_ended.get()
    }

    pub fn end(&self) {
        self.has_ended.set(true);
        self.wake_all();
    }

    pub fn wake_all(&self) {
        self.waiters.take().iter().filter_map(Weak::upgrade).for_each(|wake| wake());
    }

    pub fn current_settings(&self) -> ShareSettings {
        let shard = &self.coordinators.shard;
        let policy = shard.router.borrow().image().policy().clone();
        let settings = shard.config.groups.share.of_group(policy.group_settings.get(&*self.group));
        self.policy.replace(policy);
        settings
    }

    /// It must be loaded, as for [`Self::step`].
    pub fn inspect<T>(&self, look: impl FnOnce(&SharePartition) -> T) -> T {
        look(self.state.borrow().as_ref().expect("the share partition is loaded"))
    }

    /// Changes the share partition. What it changes is stored after the next [`Self::flush`], or within a second.
    pub fn step<T>(&self, work: impl FnOnce(&mut SharePartition, Time) -> T) -> T {
        let mut state = self.state.borrow_mut();
        let share = state.as_mut().expect("the share partition is loaded");
        if !Arc::ptr_eq(&self.policy.borrow(), self.coordinators.shard.router.borrow().image().policy()) {
            share.set_settings(self.current_settings());
        }
        let result = work(share, self.time());
        self.charge_for(share);
        self.is_write_due.update(|is_due| is_due || share.is_congested());
        self.changed.raise();
        result
    }

    pub fn charge_for(&self, share: &SharePartition) {
        self.record_memory.borrow_mut().resize(share.size_bytes() + self.staged.borrow().size_bytes);
    }

    /// Covers every step so far, once [`Self::flush`] has been called.
    pub fn commit(&self) -> Commit {
        let (sender, receiver) = oneshot::channel();
        if !self.has_ended() {
            self.uncommitted.borrow_mut().push(sender);
        }
        receiver
    }

    pub fn flush(&self) {
        self.is_write_due.set(true);
        self.changed.raise();
    }

    pub fn count(&self, outcomes: &Outcomes, released_as: Counter) {
        let metrics = self.io().metrics();
        metrics.add(Counter::ShareAccepts, outcomes.accepted);
        metrics.add(released_as, outcomes.released);
        metrics.add(Counter::ShareRejects, outcomes.rejected);
        metrics.add(Counter::ShareDiscards, outcomes.discarded);
    }

    pub fn may_grow(&self, share: &SharePartition) -> bool {
        share.size_bytes() < SMALL_STATE_BYTES || !self.is_short_of_memory()
    }

    pub fn is_short_of_memory(&self) -> bool {
        self.coordinators.share.is_short_of_memory() || self.is_coordinator_short_of_memory.get()
    }

    /// Where a fetch that has got as far as `from` should read, if it could get anything.
    pub fn next_read(&self, share: &SharePartition, from: i64) -> Option<i64> {
        let log = self.partition.log().ok()?;
        let new = || (share.end() >= from && self.may_grow(share)).then_some(share.end());
        let next = share.next_available(from).map(|offsets| offsets.start).or_else(new)?;
        let is_open = !self.is_stalled.get() && share.free_locks() > 0;
        (is_open && (log.start_offset().0..log.visible_end(isolation_of(share.settings())).0).contains(&next))
            .then_some(next)
    }

    pub fn add_waiter(&self, on_change: &OnChange) {
        let mut waiters = self.waiters.borrow_mut();
        if waiters.len() == waiters.capacity() {
            waiters.retain(|waiter| waiter.strong_count() > 0);
            // Keeps these sweeps rare even if they remove little.
            let live = waiters.len();
            waiters.reserve(live);
        }
        waiters.push_back(Arc::downgrade(on_change));
        self.changed.raise();
    }

    pub fn has_waiters(&self) -> bool {
        let mut waiters = self.waiters.borrow_mut();
        while waiters.pop_front_if(|waiter| waiter.strong_count() == 0).is_some() {}
        !waiters.is_empty()
    }
}

pub(super) fn isolation_of(settings: &ShareSettings) -> IsolationLevel {
    if settings.is_read_committed { IsolationLevel::ReadCommitted } else { IsolationLevel::ReadUncommitted }
}
