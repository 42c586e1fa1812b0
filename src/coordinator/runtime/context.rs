//! One machine, from the load of its log until its leader epoch ends or a write fails.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::select;

use crate::coordinator::state_machine::{FormatError, Machine, Outbox, Step, topic_id_of};
use crate::protocol::record::{self, BatchError, Inflater, Marker};
use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset};
use crate::replication::partition::{Acks, Partition, PartitionError};
use crate::replication::transaction_verification::Stamp;
use crate::runtime::io::unless;
use crate::runtime::io::{Instant, Io, Signal, oneshot};
use crate::shard::Shard;
use crate::storage::log::{LogError, ReadLimits};

/// With this much unwritten, as behind a stuck disk, requests to write more are refused.
const MAX_OUTBOX_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Read(#[from] PartitionError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("at offset {0}, {1}")]
    Record(Offset, FormatError),
}

pub struct CoordinatorContext<M> {
    pub shard: Rc<Shard>,
    pub partition: Rc<Partition>,
    epoch: LeaderEpoch,
    commit_timeout: Duration,
    machine: RefCell<M>,
    outbox: RefCell<Outbox>,
    has_failed: Cell<bool>,
    /// Clients' writes are refused until then.
    pub(super) rests_until: Cell<Option<Instant>>,
    /// When the machine's time-out is next looked at.
    alarm: Cell<Option<Instant>>,
    alarm_moved: Signal,
    has_mail: Signal,
}

impl<M: Machine> CoordinatorContext<M> {
    /// Reads to the log's end. What is not committed yet will be, or else this leader epoch ends.
    pub(super) async fn load(
        shard: &Rc<Shard>,
        partition: Rc<Partition>,
        epoch: LeaderEpoch,
        commit_timeout: Duration,
        mut machine: M,
    ) -> Result<Rc<Self>, LoadError> {
        let (log, mut pacer, mut inflater) = (partition.log()?, shard.io.pacer(), Inflater::default());
        let (mut next, end) = (log.start_offset(), log.end_offset());
        #[cfg(test)]
        machine.plant(partition.planted_bug.get());
        machine.follow(shard.router.borrow().image(), shard.io.now());
        while next < end {
            let records = log.read(next, ReadLimits::STEP).await;
            if partition.leader_epoch()? != epoch {
                return Err(PartitionError::NotLeader.into());
            }
            let records = records?;
            for batch in records.chunks.iter().flat_map(|chunk| record::batches(chunk)) {
                let (header, batch) = batch?;
                pacer.pace().await;
                if header.is_control() {
                    Marker::of(&header, batch)
                        .into_iter()
                        .for_each(|it| machine.replay_marker(header.producer_id, it));
                    continue;
                }
                for record in record::records(batch, &mut inflater, shard.config.max_inflated_bytes)? {
                    let record = record?;
                    let key = record.key.unwrap_or_default();
                    let replayed = machine.replay(&header, key, record.value, topic_id_of(&record));
                    replayed.map_err(|error| LoadError::Record(record.offset, error))?;
                }
            }
            next = records.next;
        }
        let (rests_until, has_failed, alarm, alarm_moved, has_mail) = Default::default();
        let (shard, machine, outbox) =
            (shard.clone(), RefCell::new(machine), RefCell::new(Outbox::after(end)));
        let tenure = Self {
            shard,
            partition,
            epoch,
            commit_timeout,
            machine,
            outbox,
            rests_until,
            has_failed,
            alarm,
            alarm_moved,
            has_mail,
        };
        tenure.step(M::begin);
        Ok(Rc::new(tenure))
    }

    /// Returns once the tenure is over, and none of its writes is under way.
    pub(super) async fn serve(&self) {
        select(pin!(self.write_outbox()), pin!(self.keep_time())).await;
        self.has_failed.set(true);
        self.partition.changed.raise();
    }

    /// For good, though a leader that was in doubt may serve again in the same epoch.
    pub fn is_over(&self) -> bool {
        if !self.has_failed.get() && !self.partition.leader_epoch().is_ok_and(|epoch| epoch == self.epoch) {
            self.has_failed.set(true);
            self.partition.changed.raise();
        }
        self.has_failed.get()
    }

    /// The outcome of `work`, unless the tenure ends first.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> Result<T, ErrorCode> {
        unless(self.partition.changed.until(|| self.is_over()), work).await.ok_or(ErrorCode::NotCoordinator)
    }

    /// What it returns may rest on records that are not committed.
    pub fn step<T>(&self, work: impl FnOnce(&mut M, &mut Step<'_>) -> T) -> T {
        let (mut machine, mut outbox) = (self.machine.borrow_mut(), self.outbox.borrow_mut());
        machine.follow(self.shard.router.borrow().image(), self.io().now());
        let outcome = work(
            &mut machine,
            &mut Step { now: self.io().now(), wall_ms: self.io().wall_ms(), outbox: &mut outbox },
        );
        if outbox.size_bytes() > 0 {
            self.has_mail.raise();
        }
        if machine.next_timeout().is_some_and(|due| self.alarm.get().is_none_or(|alarm| due < alarm)) {
            self.alarm_moved.raise();
        }
        outcome
    }

    /// Runs `work` now, and gives its outcome once all that it saw or wrote is committed.
    pub fn read<T, W>(self: Rc<Self>, work: W) -> impl Future<Output = Result<T, ErrorCode>> + use<M, T, W>
    where
        W: FnOnce(&mut M, &mut Step<'_>) -> Result<T, ErrorCode>,
    {
        let (outcome, end) = (self.step(work), self.end());
        async move { self.await_commit(end).await.and(outcome) }
    }

    /// Like [`Self::read`], but refused at once if the log could not take a write.
    pub fn write<T, W>(self: Rc<Self>, work: W) -> impl Future<Output = Result<T, ErrorCode>> + use<M, T, W>
    where
        W: FnOnce(&mut M, &mut Step<'_>) -> Result<T, ErrorCode>,
    {
        let writable = self.check_writable();
        let outcome = writable.map(|()| self.read(work));
        async move { outcome?.await }
    }

    /// Makes sure that a record is yet to be written. A deposed coordinator cannot commit one, so an answer
    /// that waits for [`Self::end`] after this call is not out of date.
    pub fn prove_office(&self) -> Result<(), ErrorCode> {
        if self.partition.has_rivals() && self.outbox.borrow().size_bytes() == 0 {
            self.check_writable()?;
            self.step(|_, step| step.outbox.push(step.wall_ms, &[M::blank()]));
        }
        Ok(())
    }

    pub fn check_writable(&self) -> Result<(), ErrorCode> {
        let is_writable = self.rests_until.get().is_none_or(|until| until <= self.io().now())
            && self.partition.has_enough_replicas()
            && self.outbox.borrow().size_bytes() < MAX_OUTBOX_BYTES;
        is_writable.then_some(()).ok_or(ErrorCode::CoordinatorNotAvailable)
    }

    /// The offset after the last record that the machine has seen or decided on.
    pub fn end(&self) -> Offset {
        self.outbox.borrow().end()
    }

    pub(super) fn stamp(&self) -> Stamp {
        Stamp { coordinator_epoch: self.epoch.0, journal_end: self.end() }
    }

    /// `holds` may become true only with a write.
    pub(super) async fn until(&self, holds: impl Fn(&M) -> bool) {
        self.has_mail.until(|| holds(&self.machine.borrow())).await;
    }

    /// Either error is one that clients retry, since the records may yet be committed.
    pub async fn await_commit(&self, end: Offset) -> Result<(), ErrorCode> {
        #[cfg(test)]
        if self.partition.planted_bug.get() == Some(crate::protocol::types::PlantedBug::TrustUncommittedState)
        {
            return Ok(());
        }
        let is_committed = || self.partition.high_watermark() >= end;
        let is_known = || is_committed() || self.is_over() || !self.partition.has_enough_replicas();
        if !is_known() {
            self.io().timeout(self.commit_timeout, self.partition.changed.until(is_known)).await;
        }
        if self.is_over() {
            return Err(ErrorCode::NotCoordinator);
        }
        is_committed().then_some(()).ok_or(ErrorCode::CoordinatorNotAvailable)
    }

    fn io(&self) -> &Io {
        &self.shard.io
    }

    /// All that was decided during a write goes out as the next one.
    async fn write_outbox(&self) -> Option<()> {
        loop {
            self.during(self.has_mail.until(|| self.outbox.borrow().size_bytes() > 0)).await.ok()?;
            let append = |batch| {
                let (receipt, stored) = oneshot::channel();
                self.partition.append(batch, Acks::Leader, receipt);
                stored
            };
            let (batches, mut is_stored) = (self.outbox.borrow_mut().take(), true);
            for stored in batches.into_iter().map(append).collect::<Vec<_>>() {
                is_stored &= matches!(stored.await, Ok(Ok(_)));
            }
            is_stored.then_some(())?;
        }
    }

    async fn keep_time(&self) {
        let mut pacer = self.io().pacer();
        loop {
            let (due, now) = (self.machine.borrow().next_timeout(), self.io().now());
            self.alarm.set(due);
            match due {
                Some(due) if due <= now => self.step(M::handle_timeout),
                Some(due) => drop(self.io().timeout(due - now, self.alarm_moved.listen()).await),
                None => self.alarm_moved.listen().await,
            }
            pacer.pace().await;
        }
    }
}
