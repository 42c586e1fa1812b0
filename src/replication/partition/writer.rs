//! The queue of producers' batches in front of a leader's log.
//!
//! Batches are stored in the order in which they were queued. All that arrive during a write go out as
//! the next one, with no timer. The shard's append loop makes small writes, and a task of the partition's
//! own makes the others. The queue is bounded by the request memory that its senders hold.

use std::collections::VecDeque;
use std::rc::Rc;

use super::responder::{AppendOutcome, AppendResponder, StoredBatch};
use super::{CONFIRMATION_TIMEOUT, Partition, PartitionError};
use crate::config::TopicKind;
use crate::protocol::record::{BatchHeader, VerifiedBatch};
use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset};
use crate::replication::transaction_verification::VerificationProof;
use crate::runtime::io::{Instant, Permit, oneshot};
use crate::storage::log::{AppendGroup, Log, LogAppendInfo, LogError, StagedAppend, WrittenGroup};
use crate::storage::producer_state::PreviousBatch;

#[derive(Clone, Copy)]
pub enum RequiredAcks {
    Leader,
    /// Every in-sync replica, by this time.
    All(Instant),
}

struct Waiter {
    acks: RequiredAcks,
    responder: AppendResponder,
    /// Whether its batch may be the first of a producer whose sequence is not known.
    may_be_first: bool,
}

#[derive(Default)]
pub(super) struct WriteQueue {
    /// The batches that no write has taken yet.
    batches: Vec<VerifiedBatch>,
    /// One per batch, including those that are being written, so that a hung disk delays no error
    /// response. `None` once the response was sent.
    waiters: VecDeque<Option<Waiter>>,
}

/// The queued batches that are in the append loop's current round.
pub(super) struct StagedWrite {
    batches: Vec<VerifiedBatch>,
    append: StagedAppend,
    epoch: LeaderEpoch,
    write_lock: Permit,
}

/// A marker has a producer too, but says nothing of which batch is the first.
fn has_sequence(batch: &BatchHeader) -> bool {
    batch.has_producer() && batch.base_sequence >= 0
}

impl Partition {
    /// Queues a client's batch. `verified` is the transaction coordinator's verification result, if one was
    /// needed.
    pub fn produce(
        self: &Rc<Self>,
        batch: VerifiedBatch,
        verified: Result<Option<VerificationProof>, PartitionError>,
        predecessor: PreviousBatch,
        acks: RequiredAcks,
        responder: AppendResponder,
    ) {
        let header = batch.header();
        let admitted = verified.and_then(|proof| {
            self.check_min_isr(acks)?;
            header.transaction().map_or(Ok(()), |producer| self.fence_transactional_write(producer, proof))
        });
        let may_be_first = self.record_arrival(header, predecessor);
        match admitted {
            Ok(()) => self.enqueue(batch, Waiter { acks, responder, may_be_first }),
            Err(error) => {
                self.record_rejection(header, error.code());
                responder.send(Err(error));
            }
        }
    }

    fn lacks_sequence_of(&self, batch: &BatchHeader) -> bool {
        has_sequence(batch) && self.log().is_ok_and(|log| !log.knows_sequence_of(batch))
    }

    /// Whether the batch may be its producer's first.
    fn record_arrival(&self, batch: &BatchHeader, predecessor: PreviousBatch) -> bool {
        #[cfg(test)]
        if self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::AcceptAnyFirstSequence) {
            return true;
        }
        if !self.lacks_sequence_of(batch) {
            return batch.base_sequence == 0;
        }
        self.first_batches.borrow_mut().arrive(batch, predecessor, self.io.now())
    }

    fn record_rejection(&self, batch: &BatchHeader, code: ErrorCode) {
        if self.lacks_sequence_of(batch) {
            self.first_batches.borrow_mut().record_rejection(batch, code, self.io.now());
        }
    }

    /// Gives their share of the shard's budget back, also on a partition that gets no more writes.
    pub fn expire_retries(&self) {
        let now = self.io.now();
        self.first_batches.borrow_mut().remove_expired(now);
        drop(self.with_leader(|leader| leader.overtaking.remove_expired(now)));
    }

    fn excuse_overtaking(&self, log: &Log, batch: &BatchHeader, error: LogError) -> LogError {
        let LogError::Sequence(gap) = error else { return error };
        #[cfg(test)]
        if self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::RefuseOvertakingBatch) {
            return error;
        }
        let reviewed = self.with_leader(|leader| {
            let (epoch, start) = (leader.isr_tracker.leader_epoch(), leader.isr_tracker.epoch_start());
            let may_be_retrying = epoch.0 > 0 && !log.has_producer_settled_since(batch.producer_id, start);
            if may_be_retrying { leader.overtaking.review(gap, self.io.now()) } else { gap }
        });
        reviewed.unwrap_or(gap).into()
    }

    fn check_min_isr(&self, acks: RequiredAcks) -> Result<(), PartitionError> {
        let has_enough = self.with_confirmed_leader(|leader| leader.isr_tracker.has_min_isr())?
            || matches!(acks, RequiredAcks::Leader) && !self.must_wait_for_isr();
        has_enough.then_some(()).ok_or(PartitionError::NotEnoughReplicas)
    }

    /// Whether `acks=1` must be treated as `acks=all`: another replica may lead by now, and records that only
    /// this one has would be truncated.
    fn must_wait_for_isr(&self) -> bool {
        self.leads_without_lease() && self.log().is_ok_and(|log| log.config().kind != TopicKind::Coordinator)
    }

    /// Queues a batch that the broker itself produced, such as a marker. It skips the checks for client
    /// batches.
    pub fn append(
        self: &Rc<Self>,
        batch: VerifiedBatch,
        acks: RequiredAcks,
        responder: oneshot::Sender<AppendOutcome>,
    ) {
        let responder = AppendResponder::Single(responder);
        match self.check_min_isr(acks) {
            Ok(()) => self.enqueue(batch, Waiter { acks, responder, may_be_first: true }),
            Err(error) => responder.send(Err(error)),
        }
    }

    fn enqueue(self: &Rc<Self>, batch: VerifiedBatch, waiter: Waiter) {
        {
            let mut queue = self.queue.borrow_mut();
            queue.batches.push(batch);
            queue.waiters.push_back(Some(waiter));
        }
        if !self.is_writing.replace(true) {
            self.schedule_write();
        }
    }

    /// Hands the queue to whatever makes its next write. No write is in progress.
    fn schedule_write(self: &Rc<Self>) {
        if self.queue.borrow().batches.is_empty() {
            // An idle partition holds no memory.
            self.queue.take();
            self.is_writing.set(false);
            self.changed.raise();
        } else if self.is_small_write() {
            self.append_loop.add(self.clone());
        } else {
            self.start_own_write();
        }
    }

    fn is_small_write(&self) -> bool {
        let queue = self.queue.borrow();
        let mut ends = queue.batches.iter().scan(0, |end, batch| {
            *end += batch.size_bytes();
            Some(*end)
        });
        ends.all(|end| self.append_loop.accepts(end))
    }

    /// Fails every batch that is queued or being written. Only a batch that is being written may still be
    /// stored.
    pub(super) fn fail_queued_writes(&self) {
        self.fail_queued(usize::MAX, &PartitionError::NotLeader);
    }

    fn fail_queued(&self, count: usize, error: &PartitionError) {
        let mut queue = self.queue.borrow_mut();
        for Waiter { responder, .. } in queue.waiters.iter_mut().take(count).filter_map(Option::take) {
            responder.send(Err(error.clone()));
        }
    }

    /// Takes the queued batches, without those that have already been failed.
    fn take_queued(&self) -> Vec<VerifiedBatch> {
        let queue = &mut *self.queue.borrow_mut();
        let mut batches = std::mem::take(&mut queue.batches);
        let answered = queue.waiters.iter().take_while(|waiter| waiter.is_none()).count();
        batches.drain(..answered);
        queue.waiters.drain(..answered);
        batches
    }

    /// Puts batches that were taken and not written back at the front of the queue.
    fn put_back(&self, mut batches: Vec<VerifiedBatch>) {
        if !batches.is_empty() {
            let queue = &mut *self.queue.borrow_mut();
            batches.append(&mut queue.batches);
            queue.batches = batches;
        }
    }

    fn may_be_first(&self, index: usize) -> bool {
        self.queue.borrow().waiters[index].as_ref().is_some_and(|it| it.may_be_first)
    }

    /// Adds the queued batches to `group`. If they cannot go there, this starts a task that writes them.
    pub(super) fn stage_queued(self: &Rc<Self>, group: &mut AppendGroup) -> Option<StagedWrite> {
        let batches = self.take_queued();
        if let (Some(write_lock), Ok(epoch), Ok(log)) =
            (self.write_lock.try_acquire(1), self.leader_epoch(), self.log())
            && let Some(append) = log.stage(group, &batches, epoch, |index| self.may_be_first(index))
        {
            return Some(StagedWrite { batches, append, epoch, write_lock });
        }
        self.put_back(batches);
        self.start_own_write();
        None
    }

    pub(super) fn finish_staged(self: &Rc<Self>, staged: StagedWrite, group: &WrittenGroup) {
        let StagedWrite { mut batches, append, epoch, write_lock } = staged;
        let log = self.log.as_ref().expect("only an open log stages an append");
        let old_end = log.end_offset();
        let outcomes = log.finish_staged(append, group);
        let is_done =
            outcomes.map(|outcomes| self.respond(log, epoch, old_end, &mut batches, outcomes)).is_some();
        self.put_back(batches);
        drop(write_lock);
        if is_done { self.schedule_write() } else { self.start_own_write() }
    }

    fn start_own_write(self: &Rc<Self>) {
        let this = self.clone();
        self.io.spawn("partition writer", async move {
            let write_lock = this.write_lock.acquire(1).await;
            let mut batches = this.take_queued();
            if !batches.is_empty()
                && let Err(error) = this.write_some(&mut batches).await
            {
                this.fail_queued(batches.len(), &error);
            }
            this.put_back(batches);
            drop(write_lock);
            this.schedule_write();
        });
    }

    async fn write_some(self: &Rc<Self>, batches: &mut Vec<VerifiedBatch>) -> Result<(), PartitionError> {
        let (epoch, log) = (self.leader_epoch()?, self.log()?);
        let old_end = log.end_offset();
        let outcomes =
            log.append_checking_first_batches(batches, epoch, |index| self.may_be_first(index)).await;
        self.respond(log, epoch, old_end, batches, outcomes);
        Ok(())
    }

    /// Removes the batches that have an outcome. Each gets its response now, or once it is committed.
    fn respond(
        self: &Rc<Self>,
        log: &Log,
        epoch: LeaderEpoch,
        old_end: Offset,
        batches: &mut Vec<VerifiedBatch>,
        outcomes: Vec<Result<LogAppendInfo, LogError>>,
    ) {
        let (must_wait_for_isr, mut responses) = (self.must_wait_for_isr(), Vec::new());
        for (batch, outcome) in batches.drain(..outcomes.len()).zip(outcomes) {
            let waiter = self.queue.borrow_mut().waiters.pop_front().flatten();
            let Some(Waiter { mut acks, responder, may_be_first }) = waiter else { continue };
            if must_wait_for_isr && matches!(acks, RequiredAcks::Leader) {
                acks = RequiredAcks::All(self.io.now() + CONFIRMATION_TIMEOUT);
            }
            let outcome = outcome.map_err(|error| self.excuse_overtaking(log, batch.header(), error));
            match &outcome {
                Ok(_) if may_be_first && has_sequence(batch.header()) => {
                    self.first_batches.borrow_mut().forget(batch.header())
                }
                Ok(_) => {}
                Err(error) => self.record_rejection(batch.header(), error.code()),
            }
            match (outcome.map(|appended| StoredBatch { appended, log_start: log.start_offset() }), acks) {
                // A duplicate waits too, since the original may not have reached the followers yet.
                (Ok(stored), RequiredAcks::All(deadline)) => {
                    self.await_commit(batch.header(), stored, deadline, responder)
                }
                // Clients treat this error as fatal, but a leader that was replaced without knowing it lacks
                // their latest batches. So leadership is confirmed first.
                (Err(refusal @ LogError::Sequence(_)), RequiredAcks::All(deadline))
                    if !refusal.code().is_retriable() && self.has_other_electable_replicas() =>
                {
                    let partition = self.clone();
                    self.io.spawn("leadership confirmation", async move {
                        let confirmed = partition.confirm_leadership(epoch, deadline).await;
                        responder.send(confirmed.and(Err(refusal.into())));
                    });
                }
                (outcome, _) => responses.push((responder, outcome.map_err(PartitionError::from))),
            }
        }
        // First, so that a fetch which follows a response knows of its records.
        self.on_append(old_end, log.end_offset());
        responses.into_iter().for_each(|(responder, outcome)| responder.send(outcome));
    }
}
