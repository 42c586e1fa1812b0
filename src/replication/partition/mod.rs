//! One replica of a partition, as its shard runs it: a log, and a role as leader or follower.
//!
//! Every change to the log holds the partition's write lock and checks the role under that lock. A role
//! change waits for the lock, so the new role starts from a log that no earlier role will touch again.

mod append_guard;
mod append_loop;
mod fetch_watchers;
mod follower;
mod follower_reads;
mod leader;
mod lease;
mod replica_fetch;
mod responder;
#[cfg(test)]
mod tests;
mod transactions;
mod writer;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

pub use append_guard::{AppendGuard, CommitReceiver};
pub use append_loop::AppendLoop;
pub use fetch_watchers::{FetchOffsets, OnChange};
pub use follower::{
    ReplicaFetchKind, ReplicaFetchRequest, ReplicaFetchResponse, ResponseStaging, StagedResponse,
};
pub use leader::ReadyFetchSender;
pub use lease::SessionLease;
pub use responder::{AppendOutcome, AppendOutcomes, AppendResponder, SharedResponse, StoredBatch};
pub use writer::RequiredAcks;

use super::IsrTracker;
use crate::cluster::metadata::PartitionState;
use crate::protocol::types::{ErrorCode, LeaderEpoch, NodeId, Offset, ShardId};
use crate::runtime::io::{Instant, Io, Semaphore, Signal};
use crate::storage::log::{Log, LogError};
use crate::storage::producer_state::FirstBatchTracker;

/// How long a request without its own timeout waits for the followers of a leader that has no session lease.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(5);
const SKIP_LOST_OFFSETS_RETRY: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, thiserror::Error)]
pub enum PartitionError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("this broker does not lead the partition")]
    NotLeader,
    #[error("fewer replicas are in sync than min.insync.replicas; nothing was stored")]
    NotEnoughReplicas,
    #[error("the batch is stored, but fewer replicas are in sync than min.insync.replicas")]
    NotEnoughReplicasAfterAppend,
    #[error("the batch is stored, but did not reach every in-sync replica in time")]
    TimedOut,
    #[error("the leader has deleted the records, but not every in-sync or eligible replica did so in time")]
    DeletionTimedOut,
    #[error(
        "the batch's sequence does not match this replica's log, and not every in-sync replica confirmed that this broker still leads"
    )]
    LeadershipUnconfirmed,
    #[error("the new leader's high watermark has not caught up yet")]
    OffsetNotAvailable,
    #[error("the partition could not be verified as part of the producer's open transaction")]
    Unverified(ErrorCode),
}

impl PartitionError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Log(error) => error.code(),
            Self::NotLeader => ErrorCode::NotLeaderOrFollower,
            Self::NotEnoughReplicas => ErrorCode::NotEnoughReplicas,
            Self::NotEnoughReplicasAfterAppend => ErrorCode::NotEnoughReplicasAfterAppend,
            Self::TimedOut | Self::DeletionTimedOut | Self::LeadershipUnconfirmed => {
                ErrorCode::RequestTimedOut
            }
            Self::OffsetNotAvailable => ErrorCode::OffsetNotAvailable,
            Self::Unverified(code) => *code,
        }
    }
}

enum Role {
    /// The partition has no leader, or this process is not yet registered in the metadata.
    Idle,
    /// Waiting for the write lock, to take the role that this state and minimum ISR size give the replica.
    Changing(Box<(PartitionState, usize)>),
    Leader(Box<leader::LeaderState>),
    Follower {
        leader: NodeId,
        leader_epoch: LeaderEpoch,
        partition_epoch: u32,
        kind: ReplicaFetchKind,
    },
}

pub struct Partition {
    io: Io,
    /// The log, or the error from opening it.
    log: Result<Rc<Log>, LogError>,
    role: RefCell<Role>,
    lease: Rc<SessionLease>,
    write_lock: Semaphore,
    queue: RefCell<writer::WriteQueue>,
    /// It outlasts a leader epoch, since a batch that was refused in one may have successors that arrive in the next.
    first_batches: RefCell<FirstBatchTracker>,
    /// Set while the queue is waiting for the append loop, or a write is in progress.
    is_writing: Cell<bool>,
    append_loop: Rc<AppendLoop>,
    /// Raised when records become visible, the queue runs empty, the role changes or the partition goes away.
    pub changed: Signal,
    /// A leader and its shard, if this replica's fetches take a link of their own to that shard.
    pub direct_link: Cell<Option<(NodeId, ShardId)>>,
    fetch_watchers: RefCell<Vec<fetch_watchers::FetchWatcher>>,
    /// When a consumer last read from this replica as a follower.
    last_follower_read: Cell<Option<Instant>>,
    #[cfg(test)]
    pub planted_bug: Cell<Option<crate::protocol::types::PlantedBug>>,
    #[cfg(test)]
    pub batches_read: Cell<i64>,
}

impl Partition {
    pub fn new(
        io: Io,
        lease: Rc<SessionLease>,
        append_loop: Rc<AppendLoop>,
        log: Result<Rc<Log>, LogError>,
    ) -> Rc<Self> {
        // The first call makes the log take its high watermark from its checkpoint.
        log.iter().for_each(|log| log.advance_high_watermark(Offset(0)));
        let retry_budget = log.as_ref().map(|log| log.retry_budget()).unwrap_or_default();
        Rc::new(Self {
            io,
            log,
            role: RefCell::new(Role::Idle),
            lease,
            write_lock: Semaphore::new(1),
            queue: RefCell::default(),
            first_batches: RefCell::new(FirstBatchTracker::new(retry_budget)),
            is_writing: Cell::new(false),
            append_loop,
            changed: Signal::default(),
            direct_link: Cell::new(None),
            fetch_watchers: RefCell::default(),
            last_follower_read: Cell::new(None),
            #[cfg(test)]
            planted_bug: Cell::new(None),
            #[cfg(test)]
            batches_read: Cell::new(0),
        })
    }

    /// The log, if it is in service.
    pub fn log(&self) -> Result<&Rc<Log>, LogError> {
        let log = self.log.as_ref().map_err(Clone::clone)?;
        log.health().map(|()| log)
    }

    /// Whether the log was opened, even if it has failed since.
    pub fn was_opened(&self) -> bool {
        self.log.is_ok()
    }

    /// Whether opening the log failed for lack of disk space or file descriptors, so that a retry may
    /// succeed.
    pub fn can_retry_open(&self) -> bool {
        self.log.as_ref().is_err_and(LogError::is_out_of_space)
    }

    pub fn high_watermark(&self) -> Offset {
        self.log.as_ref().map_or(Offset(0), |log| log.high_watermark())
    }

    /// Whether the log may still grow by a batch that is queued or being written, even one that was reported as failed.
    pub fn is_writing(&self) -> bool {
        self.is_writing.get()
    }

    pub fn is_idle(&self) -> bool {
        matches!(*self.role.borrow(), Role::Idle)
    }

    /// Becomes leader, follower or idle, as `state` says for `node`. The old role ends at the first poll. If
    /// an earlier call is still waiting for the write lock, this call returns at once and the earlier call
    /// applies `state` in place of its own.
    pub async fn become_leader_or_follower(&self, node: NodeId, state: &PartitionState, min_isr: usize) {
        let fetch_kind = |state: &PartitionState| {
            let is_adding = !state.isr.contains(&node)
                && state.reassignment.as_ref().is_some_and(|it| !it.original.contains(&node));
            if is_adding { ReplicaFetchKind::WithoutQuota } else { ReplicaFetchKind::Regular }
        };
        let is_same_epoch = match &mut *self.role.borrow_mut() {
            Role::Changing(next) => return **next = (state.clone(), min_isr),
            Role::Leader(leader)
                if state.leader == Some(node) && leader.isr_tracker.leader_epoch() == state.leader_epoch =>
            {
                leader.isr_tracker.update(state, min_isr, self.io.now());
                true
            }
            Role::Follower { leader, leader_epoch, partition_epoch, kind }
                if (Some(*leader), *leader_epoch) == (state.leader, state.leader_epoch) =>
            {
                (*partition_epoch, *kind) = (state.epoch, fetch_kind(state));
                true
            }
            _ => false,
        };
        if !is_same_epoch {
            self.resign();
            self.role.replace(Role::Changing(Box::new((state.clone(), min_isr))));
            let _write_lock = self.write_lock.acquire(1).await;
            #[cfg(test)]
            if state.leader.is_some_and(|leader| leader != node)
                && self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::TruncateToHighWatermark)
                && let Ok(log) = self.log()
            {
                drop(log.truncate(log.high_watermark()).await);
            }
            let mut prepared_for = None;
            let (state, min_isr) = &loop {
                let (state, min_isr) = match &*self.role.borrow() {
                    Role::Changing(next) => (**next).clone(),
                    // It has resigned meanwhile.
                    _ => return,
                };
                let leader_and_epoch = Some((state.leader, state.leader_epoch));
                if std::mem::replace(&mut prepared_for, leader_and_epoch) == leader_and_epoch {
                    break (state, min_isr);
                }
                if self.skip_lost_offsets(node, &state).await.is_err() {
                    // If that took the log offline, the next round has nothing to do.
                    prepared_for = None;
                    self.notify();
                    self.io.sleep(SKIP_LOST_OFFSETS_RETRY).await;
                }
            };
            let role = match (state.leader, self.log()) {
                (Some(leader), Ok(log)) if leader == node => {
                    let isr_tracker = IsrTracker::new(node, state, *min_isr, log.end_offset(), self.io.now());
                    self.first_batches.borrow_mut().begin_leader_epoch(self.io.now());
                    Role::Leader(Box::new(leader::LeaderState::new(isr_tracker, log.retry_budget())))
                }
                (Some(leader), Ok(_)) => Role::Follower {
                    leader,
                    leader_epoch: state.leader_epoch,
                    partition_epoch: state.epoch,
                    kind: fetch_kind(state),
                },
                _ => Role::Idle,
            };
            self.role.replace(role);
        }
        self.advance_high_watermark();
    }

    /// Makes sure that the offsets of lost records are not reused. The caller holds the write lock.
    async fn skip_lost_offsets(&self, node: NodeId, state: &PartitionState) -> Result<(), LogError> {
        let (Some(leader), Ok(log)) = (state.leader, self.log()) else { return Ok(()) };
        #[cfg(test)]
        if self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::ReuseLostOffsets) {
            return Ok(());
        }
        let own_epoch = (leader == node).then_some(state.leader_epoch);
        log.resume_after_loss(own_epoch).await?;
        match own_epoch {
            Some(epoch) => log.skip_offsets_lost_before(state.unclean_election_epoch, epoch).await,
            None => Ok(()),
        }
    }

    /// Returns once a role change that had to wait for the disk has finished, or has found the disk full.
    pub async fn await_role(&self) {
        let is_full = || self.log().is_ok_and(|log| log.is_out_of_space());
        self.changed.until(|| !matches!(*self.role.borrow(), Role::Changing(_)) || is_full()).await;
    }

    /// Gives up any role at once, and fails the requests that were waiting on it.
    pub fn resign(&self) {
        if let Role::Leader(leader) = self.role.replace(Role::Idle) {
            leader.step_down();
            self.fail_queued_writes();
            self.log.iter().for_each(|log| log.keep_tombstones_from(None));
        }
        self.notify();
    }

    /// Finishes the queue, then closes the log cleanly.
    pub async fn close(&self) -> Result<(), LogError> {
        self.changed.until(|| !self.is_writing.get()).await;
        self.resign();
        let _write_lock = self.write_lock.acquire(1).await;
        self.log()?.close().await
    }

    /// Stops all use of the partition directory, and fails all waiting requests.
    pub async fn abandon(&self) {
        if let Ok(log) = &self.log {
            log.abandon().await;
        }
        self.resign();
    }
}
