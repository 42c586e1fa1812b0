//! One replica of a partition, as its owning shard runs it: a log, and the role that it plays.
//!
//! Whatever changes the log holds the partition's turn and checks the role under it. A new role waits
//! for the turn, so it starts from a log that no earlier role will touch again.

mod blocks;
mod follower;
mod leader;
mod lease;
#[cfg(test)]
mod tests;
mod transactions;
mod writer;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

pub use blocks::{Commit, Turn};
pub use follower::{Position, Quota, ReplicaFetchResponse};
pub use leader::Subscriber;
pub use lease::SessionLease;
pub use writer::{Acks, Receipt, Stored};

use super::Leadership;
use crate::cluster::metadata::PartitionState;
use crate::protocol::types::{ErrorCode, LeaderEpoch, NodeId, Offset};
use crate::runtime::io::{Io, Semaphore, Signal};
use crate::storage::log::{Log, LogError};

/// How long a request without a time-out of its own waits for the followers of a leader without a session.
const CONFIRM_WITHIN: Duration = Duration::from_secs(5);
const PASS_LOSSES_AGAIN_AFTER: Duration = Duration::from_millis(200);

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
    #[error("the leader has deleted the records, but not every in-sync replica did so in time")]
    DeletionTimedOut,
    #[error(
        "the batch does not fit this replica's log, and not every in-sync replica confirmed that it leads"
    )]
    Unconfirmed,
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
            Self::TimedOut | Self::DeletionTimedOut | Self::Unconfirmed => ErrorCode::RequestTimedOut,
            Self::OffsetNotAvailable => ErrorCode::OffsetNotAvailable,
            Self::Unverified(code) => *code,
        }
    }
}

enum Role {
    /// No leader, or this process is not yet the one that the metadata knows.
    Idle,
    /// It waits for the turn, to play the part that this state and minimum ISR give it.
    Changing(Box<(PartitionState, usize)>),
    Leader(Box<leader::Leader>),
    Follower {
        leader: NodeId,
        leader_epoch: LeaderEpoch,
        partition_epoch: u32,
        quota: Quota,
    },
}

pub struct Partition {
    io: Io,
    /// Or why it could not be opened.
    log: Result<Rc<Log>, LogError>,
    role: RefCell<Role>,
    lease: Rc<SessionLease>,
    turn: Semaphore,
    queue: RefCell<writer::Queue>,
    is_writing: Cell<bool>,
    /// Raised when records become visible, the queue runs empty, the role changes or the partition goes away.
    pub changed: Signal,
    #[cfg(test)]
    pub planted_bug: Cell<Option<crate::protocol::types::PlantedBug>>,
    #[cfg(test)]
    pub batches_read: Cell<i64>,
}

impl Partition {
    pub fn new(io: Io, lease: Rc<SessionLease>, log: Result<Rc<Log>, LogError>) -> Rc<Self> {
        log.iter().for_each(|log| log.commit(Offset(0)));
        Rc::new(Self {
            io,
            log,
            role: RefCell::new(Role::Idle),
            lease,
            turn: Semaphore::new(1),
            queue: RefCell::default(),
            is_writing: Cell::new(false),
            changed: Signal::default(),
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

    /// Whether or not it is still in service.
    pub fn was_opened(&self) -> bool {
        self.log.is_ok()
    }

    /// Whether it could not be opened for want of space or descriptors, so that a later try may work.
    pub fn awaits_room(&self) -> bool {
        self.log.as_ref().is_err_and(LogError::is_out_of_room)
    }

    pub fn high_watermark(&self) -> Offset {
        self.log.as_ref().map_or(Offset(0), |log| log.high_watermark())
    }

    pub fn is_idle(&self) -> bool {
        matches!(*self.role.borrow(), Role::Idle)
    }

    /// Plays the part that `state` gives `node`. The old role ends at the first poll. If an earlier call is
    /// waiting for the turn, this one returns at once, and that one takes `state` in place of its own.
    pub async fn assume(&self, node: NodeId, state: &PartitionState, min_isr: usize) {
        let quota_in = |state: &PartitionState| {
            let is_filling = !state.isr.contains(&node)
                && state.moving.as_ref().is_some_and(|moving| !moving.original.contains(&node));
            if is_filling { Quota::Nothing } else { Quota::Unlimited }
        };
        let is_same_epoch = match &mut *self.role.borrow_mut() {
            Role::Changing(next) => return **next = (state.clone(), min_isr),
            Role::Leader(leader)
                if state.leader == Some(node) && leader.rules.epoch() == state.leader_epoch =>
            {
                leader.rules.update(state, min_isr, self.io.now());
                true
            }
            Role::Follower { leader, leader_epoch, partition_epoch, quota }
                if (Some(*leader), *leader_epoch) == (state.leader, state.leader_epoch) =>
            {
                (*partition_epoch, *quota) = (state.epoch, quota_in(state));
                true
            }
            _ => false,
        };
        if !is_same_epoch {
            self.resign();
            self.role.replace(Role::Changing(Box::new((state.clone(), min_isr))));
            let _turn = self.turn.acquire(1).await;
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
                let part = Some((state.leader, state.leader_epoch));
                if std::mem::replace(&mut prepared_for, part) == part {
                    break (state, min_isr);
                }
                if self.pass_losses(node, &state).await.is_err() {
                    // If that took the log offline, the next round has nothing to do.
                    prepared_for = None;
                    self.changed.raise();
                    self.io.sleep(PASS_LOSSES_AGAIN_AFTER).await;
                }
            };
            let role = match (state.leader, self.log()) {
                (Some(leader), Ok(log)) if leader == node => {
                    let rules = Leadership::new(node, state, *min_isr, log.end_offset(), self.io.now());
                    Role::Leader(Box::new(leader::Leader::new(rules, log.note_pool())))
                }
                (Some(leader), Ok(_)) => Role::Follower {
                    leader,
                    leader_epoch: state.leader_epoch,
                    partition_epoch: state.epoch,
                    quota: quota_in(state),
                },
                _ => Role::Idle,
            };
            self.role.replace(role);
        }
        self.advance();
    }

    /// Makes sure that the offsets of records which were given up are not used again. The caller holds the turn.
    async fn pass_losses(&self, node: NodeId, state: &PartitionState) -> Result<(), LogError> {
        let (Some(leader), Ok(log)) = (state.leader, self.log()) else { return Ok(()) };
        #[cfg(test)]
        if self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::ReuseLostOffsets) {
            return Ok(());
        }
        let own_epoch = (leader == node).then_some(state.leader_epoch);
        log.resume_after_loss(own_epoch).await?;
        match own_epoch {
            Some(epoch) => log.skip_once_since(state.lost_before, epoch).await,
            None => Ok(()),
        }
    }

    /// Returns once a role that had to wait for the disk has begun, or has found it full.
    pub async fn await_role(&self) {
        let is_full = || self.log().is_ok_and(|log| log.is_out_of_room());
        self.changed.until(|| !matches!(*self.role.borrow(), Role::Changing(_)) || is_full()).await;
    }

    /// Gives up any role at once, and tells those who were waiting on it.
    pub fn resign(&self) {
        if let Role::Leader(leader) = self.role.replace(Role::Idle) {
            leader.dismiss();
            self.dismiss_writers();
            self.log.iter().for_each(|log| log.keep_tombstones_from(None));
        }
        self.changed.raise();
    }

    /// Finishes the queue, then closes the log cleanly.
    pub async fn close(&self) -> Result<(), LogError> {
        self.changed.until(|| !self.is_writing.get()).await;
        self.resign();
        let _turn = self.turn.acquire(1).await;
        self.log()?.close().await
    }

    /// Stops all use of the folder, and answers whoever is waiting.
    pub async fn abandon(&self) {
        if let Ok(log) = &self.log {
            log.abandon().await;
        }
        self.resign();
    }
}
