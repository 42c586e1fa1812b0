//! The leader's side of replication: advancing the high watermark, completing `acks=all` writes, and serving
//! consumers. `replica_fetch` serves the followers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::follower::{ReplicaFetchKind, ReplicaFetchRequest};
use super::responder::{AppendResponder, StoredBatch};
use super::{Partition, PartitionError, Role};
use crate::cluster::controller::IsrChange;
use crate::protocol::record::BatchHeader;
use crate::protocol::types::{LeaderEpoch, NodeId, Offset, PartitionKey};
use crate::replication::transaction_verification::TransactionVerifier;
use crate::replication::{EpochEnd, IsrTracker};
use crate::runtime::io::{Instant, mpsc};
use crate::storage::log::{IsolationLevel, LogError, ReadLimits, Records};
use crate::storage::producer_state::{OvertakingTracker, RetryBudget};

/// Receives a parked fetch once the leader has a response for it. A follower has one fetch outstanding per
/// partition, which bounds the channel.
pub type ReadyFetchSender = mpsc::UnboundedSender<ReplicaFetchRequest>;

pub(super) struct LeaderState {
    pub isr_tracker: IsrTracker,
    pub verifier: TransactionVerifier,
    pub overtaking: OvertakingTracker,
    /// Whether a client may have been rejected since the last check that found leadership confirmed.
    pub was_possibly_replaced: bool,
    /// The followers whose last fetch said that they serve no consumers.
    pub refusing_consumers: BTreeSet<NodeId>,
    /// Writes that wait for the high watermark. The request memory that their senders hold bounds this list.
    uncommitted: Vec<UncommittedWrite>,
    parked_fetches: BTreeMap<NodeId, (ReplicaFetchRequest, ReadyFetchSender)>,
}

pub(super) struct UncommittedWrite {
    end: Offset,
    deadline: Instant,
    stored: StoredBatch,
    responder: AppendResponder,
}

impl LeaderState {
    pub fn new(isr_tracker: IsrTracker, retry_budget: RetryBudget) -> Self {
        Self {
            verifier: TransactionVerifier::new(isr_tracker.leader_epoch()),
            overtaking: OvertakingTracker::new(retry_budget),
            isr_tracker,
            was_possibly_replaced: false,
            refusing_consumers: BTreeSet::new(),
            uncommitted: Vec::new(),
            parked_fetches: BTreeMap::new(),
        }
    }

    pub fn step_down(mut self) {
        self.fail_writes(|_| true, &PartitionError::NotLeader);
        self.complete_fetches(|_| true);
    }

    pub fn complete_fetches(&mut self, is_ready: impl Fn(&ReplicaFetchRequest) -> bool) {
        self.parked_fetches.extract_if(.., |_, (request, _)| is_ready(request)).for_each(complete_fetch);
    }

    /// Forgets the follower's parked fetch, and parks `next` if there is one. The new fetch may be a late one
    /// from a closed connection, so a fetch parked by another connection is completed and not dropped.
    pub fn replace_parked_fetch(
        &mut self,
        follower: NodeId,
        next: Option<ReplicaFetchRequest>,
        ready: &ReadyFetchSender,
    ) {
        let displaced = self.parked_fetches.remove_entry(&follower);
        displaced.into_iter().filter(|(_, (_, link))| !link.same_receiver(ready)).for_each(complete_fetch);
        self.parked_fetches.extend(next.map(|request| (follower, (request, ready.clone()))));
    }

    /// Completes parked fetches, since a follower sends a new fetch after any response.
    pub fn prompt_fetches(&mut self, now: Instant) {
        self.parked_fetches
            .extract_if(.., |&node, _| self.isr_tracker.is_report_due(node, now))
            .for_each(complete_fetch);
    }

    pub fn fail_writes(&mut self, which: impl Fn(&UncommittedWrite) -> bool, error: &PartitionError) {
        for write in self.uncommitted.extract_if(.., |write| which(write)) {
            write.responder.send(Err(error.clone()));
        }
    }
}

fn complete_fetch((_, (request, ready)): (NodeId, (ReplicaFetchRequest, ReadyFetchSender))) {
    // If the connection has closed, the follower fetches again on its next one.
    let _ = ready.unbounded_send(request);
}

impl Partition {
    /// Runs `work` on the leader's state, if this replica leads and its log is in service.
    pub(super) fn with_leader<T>(
        &self,
        work: impl FnOnce(&mut LeaderState) -> T,
    ) -> Result<T, PartitionError> {
        self.log()?;
        match &mut *self.role.borrow_mut() {
            Role::Leader(leader) => Ok(work(leader)),
            _ => Err(PartitionError::NotLeader),
        }
    }

    /// Fails unless this replica leads and its leadership is confirmed.
    pub fn leader_epoch(&self) -> Result<LeaderEpoch, PartitionError> {
        self.with_confirmed_leader(|leader| leader.isr_tracker.leader_epoch())
    }

    /// Whether this replica leads and the ISR has its minimum size.
    pub fn has_min_isr(&self) -> bool {
        self.with_leader(|leader| leader.isr_tracker.has_min_isr()).unwrap_or(false)
    }

    /// Whether another replica could have been elected in its place, short of an unclean election.
    pub fn has_other_electable_replicas(&self) -> bool {
        self.with_leader(|leader| leader.isr_tracker.has_other_electable_replicas()).unwrap_or(false)
    }

    /// The high watermark, once it is at least as high as any that an earlier leader showed.
    pub fn caught_up_high_watermark(&self) -> Result<Offset, PartitionError> {
        let epoch_start = self.with_confirmed_leader(|leader| leader.isr_tracker.epoch_start())?;
        Some(self.high_watermark())
            .filter(|&offset| offset >= epoch_start)
            .ok_or(PartitionError::OffsetNotAvailable)
    }

    /// The greatest epoch up to `epoch` that this leader knows, and where it ends.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Result<EpochEnd, PartitionError> {
        let (current, log) = (self.leader_epoch()?, self.log()?);
        Ok(match epoch.cmp(&current) {
            std::cmp::Ordering::Greater => None,
            std::cmp::Ordering::Equal => Some((current, log.end_offset())),
            std::cmp::Ordering::Less => log.end_of_epoch(epoch).or(Some((epoch, log.local_start_offset()))),
        })
    }

    /// What a consumer may see: nothing past the high watermark, at either isolation.
    pub async fn read_visible(
        &self,
        offset: Offset,
        limits: ReadLimits,
        isolation: IsolationLevel,
    ) -> Result<Records, PartitionError> {
        let (epoch, log) = (self.leader_epoch()?, self.log()?);
        if (log.visible_end(isolation)..=log.end_offset()).contains(&offset) {
            return Ok(Records::empty_at(offset));
        }
        let mut records = log.read_at_isolation(offset, limits, isolation).await?;
        // The replica may have been a follower during the read, and had its tail replaced.
        if self.leader_epoch()? != epoch {
            return Err(PartitionError::NotLeader);
        }
        records.cut_at(self.high_watermark());
        Ok(records)
    }

    /// Moves the log's start to `before`, or to the high watermark, and tells the followers.
    pub async fn delete_records(&self, before: Option<Offset>) -> Result<Offset, PartitionError> {
        self.log()?.await_deletion_turn(before.unwrap_or(Offset(i64::MAX))).await;
        let (log, shown) = (self.log()?, self.with_confirmed_leader(|_| self.high_watermark())?);
        // On full disks the high watermark may never catch up, and a deletion is the only way to free space.
        let end = if before.is_some_and(|it| it <= shown) { shown } else { self.caught_up_high_watermark()? };
        let offset = before.unwrap_or(end);
        if offset > end {
            return Err(LogError::OutOfRange { offset, start: log.start_offset(), end }.into());
        }
        let kept = i64::from(log.config().kind.keeps_last_record() && end.0 > 0);
        let start = log.delete_records(offset.min(Offset(end.0 - kept))).await?;
        // A waiting fetch may now be out of range.
        self.notify();
        self.with_leader(|leader| leader.complete_fetches(|request| request.log_start < start))?;
        Ok(start)
    }

    /// Waits until every replica that can be elected starts at `start` or later.
    pub async fn await_deletion(&self, start: Offset, deadline: Instant) -> Result<(), PartitionError> {
        let is_done = || self.with_confirmed_leader(|leader| leader.isr_tracker.have_all_deleted(start));
        self.wait_for(is_done, deadline, PartitionError::DeletionTimedOut).await
    }

    pub(super) async fn wait_for(
        &self,
        condition: impl Fn() -> Result<bool, PartitionError>,
        deadline: Instant,
        timeout_error: PartitionError,
    ) -> Result<(), PartitionError> {
        let timeout = deadline.saturating_duration_since(self.io.now());
        self.io.timeout(timeout, self.changed.until(|| condition().unwrap_or(true))).await;
        condition()?.then_some(()).ok_or(timeout_error)
    }

    /// Responds once the high watermark has passed `batch`, whose offset is in `stored`.
    pub(super) fn await_commit(
        &self,
        batch: &BatchHeader,
        stored: StoredBatch,
        deadline: Instant,
        responder: AppendResponder,
    ) {
        let end = Offset(stored.appended.base_offset.0 + i64::from(batch.last_offset_delta) + 1);
        match &mut *self.role.borrow_mut() {
            Role::Leader(leader) => {
                leader.uncommitted.push(UncommittedWrite { end, deadline, stored, responder })
            }
            _ => responder.send(Err(PartitionError::NotLeader)),
        }
    }

    /// Wakes the followers' fetches after the log has grown from `old_end` to `end`, and advances the high
    /// watermark if it needs no follower.
    pub(super) fn on_append(&self, old_end: Offset, end: Offset) {
        drop(self.with_leader(|leader| {
            leader.isr_tracker.on_append(old_end, self.io.recent());
            leader.complete_fetches(|request| request.tail.end < end);
        }));
        self.advance_high_watermark();
    }

    /// Advances the high watermark as far as the ISR allows, and completes the writes that it passes.
    pub(super) fn advance_high_watermark(&self) {
        let Ok(log) = self.log() else { return self.resign() };
        if let Ok(Some(offset)) =
            self.with_leader(|leader| leader.isr_tracker.max_high_watermark(log.end_offset()))
        {
            log.advance_high_watermark(offset);
        }
        // First, so that a fetch which follows an acknowledgement knows of its records.
        self.notify();
        drop(self.with_leader(|leader| {
            let high_watermark = log.high_watermark();
            for write in leader.uncommitted.extract_if(.., |write| write.end <= high_watermark) {
                write.responder.send(Ok(write.stored));
            }
            leader.complete_fetches(|request| {
                request.kind == ReplicaFetchKind::ServingConsumers && request.high_watermark < high_watermark
            });
            if !leader.isr_tracker.has_min_isr() {
                leader.fail_writes(|_| true, &PartitionError::NotEnoughReplicasAfterAppend);
            }
        }));
    }

    /// The leader's periodic work. Returns the ISR expansion or shrink to request from the controller, if
    /// any.
    pub fn tick(
        &self,
        key: PartitionKey,
        max_lag: Duration,
        live_epoch: impl Fn(NodeId) -> Option<u64>,
    ) -> Option<IsrChange> {
        let Ok(log) = self.log() else {
            self.resign();
            return None;
        };
        let now = self.io.now();
        let is_released = self.with_leader(|leader| {
            log.keep_tombstones_from(leader.isr_tracker.tombstone_purge_limit(max_lag, now, &live_epoch));
            #[cfg(test)]
            if self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::OutrunJoiningFollower) {
                return false;
            }
            leader.isr_tracker.update_joining_followers(max_lag, now, &live_epoch)
        });
        if is_released.ok()? {
            self.advance_high_watermark();
        }
        let (start, high_watermark) = (log.start_offset(), log.high_watermark());
        let change = self.with_leader(|leader| {
            leader.fail_writes(|write| write.deadline <= now, &PartitionError::TimedOut);
            // Changes to the high watermark and the log start are sent here, since a message for each would
            // cost too much. Only a follower with consumers gets each high watermark at once.
            leader.complete_fetches(|request| {
                request.high_watermark < high_watermark || request.log_start < start
            });
            let isr = leader.isr_tracker.maybe_expand_or_shrink_isr(
                (start, high_watermark, log.end_offset()),
                max_lag,
                now,
                live_epoch,
            )?;
            Some(IsrChange {
                key,
                leader_epoch: leader.isr_tracker.leader_epoch(),
                partition_epoch: leader.isr_tracker.partition_epoch(),
                isr,
            })
        });
        change.ok()?
    }
}
