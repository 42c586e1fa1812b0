//! One loaded coordinator: a state machine and its state partition, from the replay of the log until the
//! leader epoch ends or a write fails.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::select;

use crate::coordinator::state_machine::{RecordFormatError, RecordOutbox, StateMachine, Step, topic_id_of};
use crate::protocol::record::{self, BatchError, Inflater, TransactionMarker, VerifiedBatch};
use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset};
use crate::replication::partition::{Partition, PartitionError, RequiredAcks};
use crate::replication::transaction_verification::CoordinatorPosition;
use crate::runtime::io::{Instant, Io, Signal, oneshot, unless};
use crate::shard::Shard;
use crate::storage::log::{LogError, ReadLimits};

/// Write requests are refused while this much is waiting to be written, as when the disk is stuck.
const MAX_OUTBOX_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum LoadError {
    #[error(transparent)]
    Read(#[from] PartitionError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("at offset {0}, {1}")]
    Record(Offset, RecordFormatError),
}

pub struct CoordinatorContext<M> {
    pub shard: Rc<Shard>,
    pub partition: Rc<Partition>,
    epoch: LeaderEpoch,
    commit_timeout: Duration,
    state_machine: RefCell<M>,
    outbox: RefCell<RecordOutbox>,
    /// The log has taken every record of the outbox before this offset. After a refusal, later records take the
    /// refused ones' offsets, so the high watermark alone proves nothing.
    stored_end: Cell<Offset>,
    resigned: Cell<bool>,
    /// Clients' writes are refused until this time.
    pub(super) refuses_writes_until: Cell<Option<Instant>>,
    /// When the timer task next checks the state machine's timeout.
    next_wakeup: Cell<Option<Instant>>,
    wakeup_moved: Signal,
    has_records: Signal,
}

impl<M: StateMachine> CoordinatorContext<M> {
    /// Replays the log to its end. Records that are not committed yet will be committed, or else this leader
    /// epoch ends.
    pub(super) async fn load(
        shard: &Rc<Shard>,
        partition: Rc<Partition>,
        epoch: LeaderEpoch,
        commit_timeout: Duration,
        mut state_machine: M,
    ) -> Result<Rc<Self>, LoadError> {
        let (log, mut pacer, mut inflater) = (partition.log()?, shard.io.pacer(), Inflater::default());
        let (mut next, end) = (log.start_offset(), log.end_offset());
        #[cfg(test)]
        state_machine.plant_bug(partition.planted_bug.get());
        state_machine.on_metadata_image(shard.router.borrow().image(), shard.io.now());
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
                    TransactionMarker::parse(&header, batch)
                        .into_iter()
                        .for_each(|it| state_machine.replay_marker(header.producer_id, it));
                    continue;
                }
                for record in record::records(batch, &mut inflater, shard.config.max_inflated_bytes)? {
                    let record = record?;
                    let key = record.key.unwrap_or_default();
                    let replayed = state_machine.replay(&header, key, record.value, topic_id_of(&record));
                    replayed.map_err(|error| LoadError::Record(record.offset, error))?;
                }
            }
            next = records.next;
        }
        let (refuses_writes_until, resigned, next_wakeup, wakeup_moved, has_records) = Default::default();
        let (shard, state_machine, outbox) =
            (shard.clone(), RefCell::new(state_machine), RefCell::new(RecordOutbox::after(end)));
        let coordinator = Self {
            shard,
            partition,
            epoch,
            commit_timeout,
            state_machine,
            outbox,
            stored_end: Cell::new(end),
            refuses_writes_until,
            resigned,
            next_wakeup,
            wakeup_moved,
            has_records,
        };
        coordinator.step(M::on_loaded);
        Ok(Rc::new(coordinator))
    }

    /// Writes records and fires timeouts. Returns once this coordinator has resigned and none of its writes
    /// is in progress.
    pub(super) async fn serve(&self) {
        select(pin!(self.write_outbox()), pin!(self.fire_timeouts())).await;
        self.resigned.set(true);
        self.partition.changed.raise();
    }

    /// Once true, this stays true, even though a leader that had lost its lease may serve again in the same
    /// epoch.
    pub fn has_resigned(&self) -> bool {
        if !self.resigned.get() && !self.partition.leader_epoch().is_ok_and(|epoch| epoch == self.epoch) {
            self.resigned.set(true);
            self.partition.changed.raise();
        }
        self.resigned.get()
    }

    /// Returns the result of `work`, or NOT_COORDINATOR if this coordinator resigns first.
    pub async fn while_active<T>(&self, work: impl Future<Output = T>) -> Result<T, ErrorCode> {
        unless(self.partition.changed.until(|| self.has_resigned()), work)
            .await
            .ok_or(ErrorCode::NotCoordinator)
    }

    /// Runs `work` on the state machine. The result may depend on records that are not committed yet.
    pub fn step<T>(&self, work: impl FnOnce(&mut M, &mut Step<'_>) -> T) -> T {
        let (mut state_machine, mut outbox) = (self.state_machine.borrow_mut(), self.outbox.borrow_mut());
        state_machine.on_metadata_image(self.shard.router.borrow().image(), self.io().now());
        let result = work(
            &mut state_machine,
            &mut Step { now: self.io().now(), wall_ms: self.io().wall_ms(), outbox: &mut outbox },
        );
        if outbox.size_bytes() > 0 {
            self.has_records.raise();
        }
        if state_machine
            .next_timeout()
            .is_some_and(|due| self.next_wakeup.get().is_none_or(|next_wakeup| due < next_wakeup))
        {
            self.wakeup_moved.raise();
        }
        result
    }

    /// Runs `work` now, and yields its result once every record that it saw or wrote is committed.
    pub fn read<T, W>(self: Rc<Self>, work: W) -> impl Future<Output = Result<T, ErrorCode>> + use<M, T, W>
    where
        W: FnOnce(&mut M, &mut Step<'_>) -> Result<T, ErrorCode>,
    {
        let (result, end) = (self.step(work), self.end_offset());
        async move { self.await_commit(end).await.and(result) }
    }

    /// Like [`Self::read`], but refused at once if the log could not take a write.
    pub fn write<T, W>(self: Rc<Self>, work: W) -> impl Future<Output = Result<T, ErrorCode>> + use<M, T, W>
    where
        W: FnOnce(&mut M, &mut Step<'_>) -> Result<T, ErrorCode>,
    {
        let writable = self.check_writable();
        let result = writable.map(|()| self.read(work));
        async move { result?.await }
    }

    /// Makes sure that at least one record is waiting to be written. A replaced coordinator cannot commit a
    /// record, so a response that waits for [`Self::end_offset`] after this call is not stale.
    pub fn confirm_leadership(&self) -> Result<(), ErrorCode> {
        if self.partition.has_other_electable_replicas() && self.outbox.borrow().size_bytes() == 0 {
            self.check_writable()?;
            self.step(|_, step| step.outbox.push(step.wall_ms, &[M::no_op_record()]));
        }
        Ok(())
    }

    pub fn check_writable(&self) -> Result<(), ErrorCode> {
        let is_writable = self.refuses_writes_until.get().is_none_or(|until| until <= self.io().now())
            && self.partition.has_min_isr()
            && self.has_room();
        is_writable.then_some(()).ok_or(ErrorCode::CoordinatorNotAvailable)
    }

    pub fn has_room(&self) -> bool {
        self.outbox.borrow().size_bytes() < MAX_OUTBOX_BYTES
    }

    /// The offset after the last record that the state machine has replayed or produced.
    pub fn end_offset(&self) -> Offset {
        self.outbox.borrow().end()
    }

    pub(super) fn position(&self) -> CoordinatorPosition {
        CoordinatorPosition { coordinator_epoch: self.epoch.0, state_partition_end: self.end_offset() }
    }

    /// Waits until `holds` is true. It is checked again only after a step that writes.
    pub(super) async fn until(&self, holds: impl Fn(&M) -> bool) {
        self.has_records.until(|| holds(&self.state_machine.borrow())).await;
    }

    /// Waits until the high watermark reaches `end`. Both errors are retriable, since the records may still
    /// be committed.
    pub async fn await_commit(&self, end: Offset) -> Result<(), ErrorCode> {
        #[cfg(test)]
        if self.partition.planted_bug.get() == Some(crate::protocol::types::PlantedBug::TrustUncommittedState)
        {
            return Ok(());
        }
        let is_committed = || self.partition.high_watermark().min(self.stored_end.get()) >= end;
        let is_known = || is_committed() || self.has_resigned() || !self.partition.has_min_isr();
        if !is_known() {
            self.io().timeout(self.commit_timeout, self.partition.changed.until(is_known)).await;
        }
        if self.has_resigned() {
            return Err(ErrorCode::NotCoordinator);
        }
        is_committed().then_some(()).ok_or(ErrorCode::CoordinatorNotAvailable)
    }

    fn io(&self) -> &Io {
        &self.shard.io
    }

    /// Records that are produced during one write are batched into the next.
    async fn write_outbox(&self) -> Option<()> {
        loop {
            self.while_active(self.has_records.until(|| self.outbox.borrow().size_bytes() > 0)).await.ok()?;
            let append = |batch: VerifiedBatch| {
                let ((responder, stored), count) = (oneshot::channel(), batch.header().record_count);
                self.partition.append(batch, RequiredAcks::Leader, responder);
                (stored, i64::from(count))
            };
            let batches = self.outbox.borrow_mut().take();
            for (stored, count) in batches.into_iter().map(append).collect::<Vec<_>>() {
                match stored.await {
                    Ok(Ok(_)) if !self.resigned.get() => self.stored_end.update(|end| Offset(end.0 + count)),
                    _ => self.resigned.set(true),
                }
                self.partition.changed.raise();
            }
            (!self.resigned.get()).then_some(())?;
        }
    }

    async fn fire_timeouts(&self) {
        let mut pacer = self.io().pacer();
        loop {
            let (due, now) = (self.state_machine.borrow().next_timeout(), self.io().now());
            self.next_wakeup.set(due);
            match due {
                Some(due) if due <= now => self.step(M::handle_timeout),
                Some(due) => drop(self.io().timeout(due - now, self.wakeup_moved.listen()).await),
                None => self.wakeup_moved.listen().await,
            }
            pacer.pace().await;
        }
    }
}
