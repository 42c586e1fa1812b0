//! The leader's side: the high watermark, those who wait for it, and what followers and consumers are sent.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::follower::{Position, Quota, ReplicaFetchResponse};
use super::writer::{Receipt, Stored};
use super::{Partition, PartitionError, Role};
use crate::cluster::controller::IsrChange;
use crate::protocol::record::BatchHeader;
use crate::protocol::types::{LeaderEpoch, NodeId, Offset, PartitionKey};
use crate::replication::transaction_verification::TransactionVerifier;
use crate::replication::{self, EpochEnd, FollowerReport, Leadership, Tail};
use crate::runtime::io::{Instant, mpsc};
use crate::storage::log::{Isolation, LogError, ReadLimits, Records};
use crate::storage::producer_state::{FirstBatches, NotePool};

/// Takes a follower's position back once there is something to answer it with. A follower has one
/// position out for each partition, which bounds the channel.
pub type Subscriber = mpsc::UnboundedSender<Position>;

pub(super) struct Leader {
    pub rules: Leadership,
    pub gates: TransactionVerifier,
    pub first_batches: FirstBatches,
    /// Whether anyone may have been turned away since the lease was last found to hold.
    pub was_in_doubt: bool,
    /// Bounded by the request memory that their senders hold.
    uncommitted: Vec<Uncommitted>,
    subscribers: BTreeMap<NodeId, (Position, Subscriber)>,
}

pub(super) struct Uncommitted {
    end: Offset,
    deadline: Instant,
    stored: Stored,
    receipt: Receipt,
}

impl Leader {
    pub fn new(rules: Leadership, notes: NotePool) -> Self {
        Self {
            gates: TransactionVerifier::new(rules.epoch()),
            first_batches: FirstBatches::new(notes),
            rules,
            was_in_doubt: false,
            uncommitted: Vec::new(),
            subscribers: BTreeMap::new(),
        }
    }

    pub fn dismiss(mut self) {
        self.fail(|_| true, &PartitionError::NotLeader);
        self.notify(|_| true);
    }

    pub fn notify(&mut self, has_news: impl Fn(&Position) -> bool) {
        self.subscribers.extract_if(.., |_, (position, _)| has_news(position)).for_each(hand_back);
    }

    /// A follower meets any answer with a new position.
    pub fn ask_for_reports(&mut self, now: Instant) {
        self.subscribers.extract_if(.., |&node, _| self.rules.is_report_due(node, now)).for_each(hand_back);
    }

    pub fn fail(&mut self, which: impl Fn(&Uncommitted) -> bool, error: &PartitionError) {
        for write in self.uncommitted.extract_if(.., |write| which(write)) {
            drop(write.receipt.send(Err(error.clone())));
        }
    }
}

fn hand_back((_, (position, subscriber)): (NodeId, (Position, Subscriber))) {
    // A follower whose link has gone subscribes again on the next.
    let _ = subscriber.unbounded_send(position);
}

impl Partition {
    /// Runs `work` on the leader's state, if this replica leads and its log is in service.
    pub(super) fn leading<T>(&self, work: impl FnOnce(&mut Leader) -> T) -> Result<T, PartitionError> {
        self.log()?;
        match &mut *self.role.borrow_mut() {
            Role::Leader(leader) => Ok(work(leader)),
            _ => Err(PartitionError::NotLeader),
        }
    }

    /// An error unless it leads, and is sure of that.
    pub fn leader_epoch(&self) -> Result<LeaderEpoch, PartitionError> {
        self.serving(|leader| leader.rules.epoch())
    }

    /// Whether it leads, and the high watermark can move.
    pub fn has_enough_replicas(&self) -> bool {
        self.leading(|leader| leader.rules.has_enough_replicas()).unwrap_or(false)
    }

    /// Whether another replica could have been elected in its place, short of an unclean election.
    pub fn has_rivals(&self) -> bool {
        self.leading(|leader| leader.rules.has_rivals()).unwrap_or(false)
    }

    /// The high watermark, once it is at least as high as any that an earlier leader showed.
    pub fn settled_high_watermark(&self) -> Result<Offset, PartitionError> {
        let epoch_start = self.serving(|leader| leader.rules.epoch_start())?;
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
            std::cmp::Ordering::Less => log.end_of_epoch(epoch).or(Some((epoch, log.start_offset()))),
        })
    }

    /// What a consumer may see: nothing past the high watermark, at either isolation.
    pub async fn read_visible(
        &self,
        offset: Offset,
        limits: ReadLimits,
        isolation: Isolation,
    ) -> Result<Records, PartitionError> {
        let (epoch, log) = (self.leader_epoch()?, self.log()?);
        if (log.visible_end(isolation)..=log.end_offset()).contains(&offset) {
            return Ok(Records::none_at(offset));
        }
        let mut records = match isolation {
            Isolation::ReadUncommitted => log.read(offset, limits).await?,
            Isolation::ReadCommitted => log.read_stable(offset, limits).await?,
        };
        // As a follower, it may have had its tail replaced meanwhile.
        if self.leader_epoch()? != epoch {
            return Err(PartitionError::NotLeader);
        }
        records.cut_at(self.high_watermark());
        Ok(records)
    }

    /// Moves the log's start to `before`, or to the high watermark, and tells the followers.
    pub async fn delete_records(&self, before: Option<Offset>) -> Result<Offset, PartitionError> {
        let (log, shown) = (self.log()?, self.serving(|_| self.high_watermark())?);
        // On full disks the high watermark may never settle, and a deletion is the way out.
        let end = if before.is_some_and(|it| it <= shown) { shown } else { self.settled_high_watermark()? };
        let offset = before.unwrap_or(end);
        if offset > end {
            return Err(LogError::OutOfRange { offset, start: log.start_offset(), end }.into());
        }
        let kept = i64::from(log.config().kind.keeps_last_record() && end.0 > 0);
        let start = log.delete_records(offset.min(Offset(end.0 - kept))).await?;
        // A waiting fetch may now be out of range.
        self.changed.raise();
        self.leading(|leader| leader.notify(|position| position.log_start < start))?;
        Ok(start)
    }

    /// Waits until every in-sync replica starts at `start` or later.
    pub async fn await_deletion(&self, start: Offset, deadline: Instant) -> Result<(), PartitionError> {
        let is_done = || self.serving(|leader| leader.rules.have_all_deleted(start));
        self.wait_for(is_done, deadline, PartitionError::DeletionTimedOut).await
    }

    pub(super) async fn wait_for(
        &self,
        condition: impl Fn() -> Result<bool, PartitionError>,
        deadline: Instant,
        if_late: PartitionError,
    ) -> Result<(), PartitionError> {
        let patience = deadline.saturating_duration_since(self.io.now());
        self.io.timeout(patience, self.changed.until(|| condition().unwrap_or(true))).await;
        condition()?.then_some(()).ok_or(if_late)
    }

    /// Answers `receipt` once the high watermark has passed `batch`, which lies where `stored` says.
    pub(super) fn await_commit(
        &self,
        batch: &BatchHeader,
        stored: Stored,
        deadline: Instant,
        receipt: Receipt,
    ) {
        let end = Offset(stored.appended.base_offset.0 + i64::from(batch.last_offset_delta) + 1);
        match &mut *self.role.borrow_mut() {
            Role::Leader(leader) => leader.uncommitted.push(Uncommitted { end, deadline, stored, receipt }),
            _ => drop(receipt.send(Err(PartitionError::NotLeader))),
        }
    }

    /// Tells the followers that the log has grown from `old_end` to `end`, and commits what needs none of them.
    pub(super) fn on_append(&self, old_end: Offset, end: Offset) {
        drop(self.leading(|leader| {
            leader.rules.on_append(old_end, self.io.now());
            leader.notify(|position| position.tail.end < end);
        }));
        self.advance();
    }

    /// Raises the high watermark as far as the rules allow, and answers the writes that it passes.
    pub(super) fn advance(&self) {
        let Ok(log) = self.log() else { return self.resign() };
        drop(self.leading(|leader| {
            leader.rules.committable(log.end_offset()).into_iter().for_each(|offset| log.commit(offset));
            let high_watermark = log.high_watermark();
            for write in leader.uncommitted.extract_if(.., |write| write.end <= high_watermark) {
                drop(write.receipt.send(Ok(write.stored)));
            }
            if !leader.rules.has_enough_replicas() {
                leader.fail(|_| true, &PartitionError::NotEnoughReplicasAfterAppend);
            }
        }));
        self.changed.raise();
    }

    /// Takes note of where a follower is, and tells `subscriber` once there is news for it.
    pub fn on_position(
        &self,
        follower: NodeId,
        broker_epoch: u64,
        position: Position,
        subscriber: Subscriber,
    ) {
        let purged = self.log().map_or(Offset(0), |log| log.purged_before());
        drop(self.leading(|Leader { rules, .. }| {
            if rules.epoch() == position.leader_epoch {
                rules.note_end(follower, position.tail.end, purged);
            }
        }));
        let is_waiting = self.objection(follower, &position).is_none()
            && self.log().is_ok_and(|log| {
                let report = FollowerReport {
                    start: position.log_start,
                    end: position.tail.end,
                    broker_epoch,
                    partition_epoch: position.partition_epoch,
                };
                let waits = self.leading(|leader| {
                    if report.end == Offset(0) {
                        log.keep_tombstones_from(Some(report.end));
                    }
                    let waits = leader.rules.on_report(follower, report, log.end_offset(), self.io.now())
                        && report.end >= log.end_offset()
                        && report.start >= log.start_offset()
                        && position.quota != Quota::Admitted;
                    // This position may be a late one from a link that has ended, so the other link is asked again.
                    let displaced = leader.subscribers.remove_entry(&follower);
                    displaced
                        .into_iter()
                        .filter(|(_, (_, link))| !link.same_receiver(&subscriber))
                        .for_each(hand_back);
                    leader.subscribers.extend(waits.then(|| (follower, (position, subscriber.clone()))));
                    waits
                });
                waits.unwrap_or(false)
            });
        if !is_waiting {
            let _ = subscriber.unbounded_send(position);
        }
        self.advance();
    }

    /// Why a position counts for nothing: it is for another leader epoch, or its log is not a prefix of this.
    fn objection(&self, follower: NodeId, position: &Position) -> Option<ReplicaFetchResponse> {
        let (Ok(epoch), Ok(log)) = (self.leading(|leader| leader.rules.epoch()), self.log()) else {
            return Some(ReplicaFetchResponse::NotLeading);
        };
        #[cfg(test)]
        if self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::SkipEpochCheck)
            && position.tail.end <= log.end_offset()
        {
            return None;
        }
        if epoch != position.leader_epoch {
            return Some(ReplicaFetchResponse::NotLeading);
        }
        let in_leader = position.tail.epoch.and_then(|epoch| log.end_of_epoch(epoch));
        let parting = replication::divergence(position.tail, in_leader, log.start_offset());
        let everything = Tail { end: Offset(0), epoch: None };
        parting
            .or_else(|| self.has_missed_purge(follower, position).then_some(everything))
            .map(ReplicaFetchResponse::Diverged)
    }

    fn has_missed_purge(&self, follower: NodeId, position: &Position) -> bool {
        #[cfg(test)]
        if self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::KeepStaleReplica) {
            return false;
        }
        let purged = self.log().map_or(Offset(0), |log| log.purged_before());
        self.leading(|leader| leader.rules.has_missed_purge(follower, position.tail.end, purged))
            .unwrap_or(false)
    }

    /// The answer to `position`, with the log's own buffers.
    pub async fn news_for(
        &self,
        follower: NodeId,
        position: &Position,
        limits: ReadLimits,
    ) -> (ReplicaFetchResponse, Vec<Bytes>) {
        let log = match (self.objection(follower, position), self.log()) {
            (None, Ok(log)) => log,
            (objection, _) => return (objection.unwrap_or(ReplicaFetchResponse::NotLeading), Vec::new()),
        };
        if position.quota == Quota::Nothing && position.tail.end < log.end_offset() {
            return (ReplicaFetchResponse::Withheld, Vec::new());
        }
        let log_start = log.start_offset();
        match (log.read(position.tail.end.max(log_start), limits).await, self.objection(follower, position)) {
            (Ok(records), None) => (
                ReplicaFetchResponse::Records {
                    size_bytes: records.size_bytes,
                    log_start,
                    high_watermark: log.high_watermark(),
                },
                records.chunks,
            ),
            (_, objection) => (objection.unwrap_or(ReplicaFetchResponse::NotLeading), Vec::new()),
        }
    }

    /// The leader's periodic work. Returns the change of ISR that it wants, if any.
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
        let is_released = self.leading(|leader| {
            log.keep_tombstones_from(leader.rules.purge_limit(max_lag, now, &live_epoch));
            #[cfg(test)]
            if self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::OutrunJoiningFollower) {
                return false;
            }
            leader.rules.await_joiners(max_lag, now, &live_epoch)
        });
        if is_released.ok()? {
            self.advance();
        }
        let (start, high_watermark) = (log.start_offset(), log.high_watermark());
        let change = self.leading(|leader| {
            leader.fail(|write| write.deadline <= now, &PartitionError::TimedOut);
            leader.first_batches.sweep(now);
            // These two are not worth a message each time that they move.
            leader.notify(|position| position.high_watermark < high_watermark || position.log_start < start);
            let isr = leader.rules.wanted_isr(
                (start, high_watermark, log.end_offset()),
                max_lag,
                now,
                live_epoch,
            )?;
            Some(IsrChange {
                key,
                leader_epoch: leader.rules.epoch(),
                epoch: leader.rules.partition_epoch(),
                isr,
            })
        });
        change.ok()?
    }
}
