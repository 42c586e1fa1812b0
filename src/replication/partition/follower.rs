//! The follower's side: saying where its log ends, and acting on the leader's answer.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Partition, Role};
use crate::protocol::record::BatchHeader;
use crate::protocol::types::{LeaderEpoch, NodeId, Offset, PartitionKey};
use crate::replication::{self, Tail};
use crate::storage::log::{Log, LogError};

/// A follower's fetch. The leader answers it once, when it has news.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Position {
    pub key: PartitionKey,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: u32,
    /// All before it is as durable as the topic asks.
    pub tail: Tail,
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub quota: Quota,
}

/// Whether the answer may bring batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quota {
    Unlimited,
    /// A move is filling the replica, which only asks whether there are any.
    Nothing,
    /// It holds a share of its node's move rate, so it is answered at once.
    Admitted,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ReplicaFetchResponse {
    /// Batches from the follower's end, or from the leader's start if that is later.
    Records {
        size_bytes: usize,
        log_start: Offset,
        high_watermark: Offset,
    },
    /// There are batches, and the position had no quota for them.
    Withheld,
    Diverged(Tail),
    /// Not in that epoch: one of the two has yet to hear of an election.
    NotLeading,
}

impl ReplicaFetchResponse {
    /// Whether asking again at once would only get the same answer.
    pub fn is_nothing_new_to(&self, asked: &Position) -> bool {
        match *self {
            Self::Records { size_bytes, log_start, high_watermark } => {
                asked.quota != Quota::Admitted
                    && size_bytes == 0
                    && log_start <= asked.log_start
                    && high_watermark <= asked.high_watermark
            }
            Self::Withheld | Self::Diverged(_) => false,
            Self::NotLeading => true,
        }
    }
}

impl Partition {
    /// What to tell `leader`, if this replica follows it.
    pub fn position(&self, key: PartitionKey, leader: NodeId) -> Option<Position> {
        let (log, Role::Follower { leader: followed, leader_epoch, partition_epoch, quota }) =
            (self.log().ok()?, &*self.role.borrow())
        else {
            return None;
        };
        (*followed == leader).then(|| Position {
            key,
            leader_epoch: *leader_epoch,
            partition_epoch: *partition_epoch,
            tail: Tail { end: log.end_offset(), epoch: log.last_epoch() },
            log_start: log.start_offset(),
            high_watermark: log.high_watermark(),
            quota: *quota,
        })
    }

    /// Acts on the answer to `asked`, unless the replica has moved on since. Returns an offset if the
    /// log is of no use and has to start afresh there.
    pub async fn follow(
        &self,
        leader: NodeId,
        asked: Position,
        news: ReplicaFetchResponse,
        batches: Bytes,
    ) -> Result<Option<Offset>, LogError> {
        let _turn = self.turn.acquire(1).await;
        let now = self.position(asked.key, leader);
        if now.is_none_or(|now| (now.leader_epoch, now.tail) != (asked.leader_epoch, asked.tail)) {
            return Ok(None);
        }
        let (log, end) = (self.log()?, asked.tail.end);
        match news {
            ReplicaFetchResponse::NotLeading | ReplicaFetchResponse::Withheld => Ok(None),
            ReplicaFetchResponse::Diverged(parting) => {
                let to = replication::truncation_point(
                    parting,
                    parting.epoch.and_then(|epoch| log.end_of_epoch(epoch)),
                );
                cut(log, to).await
            }
            ReplicaFetchResponse::Records { log_start, high_watermark, .. } => {
                let first =
                    BatchHeader::parse(&batches).map_or(end.max(log_start), |first| first.base_offset);
                if first > end && log_start > end {
                    return Ok(Some(first.min(log_start)));
                }
                if first < end {
                    return cut(log, first).await;
                }
                let appended = log.append_copies(batches).await;
                log.commit(high_watermark);
                self.changed.raise();
                // Also if the append failed, since this is what frees a full disk.
                if log_start > log.start_offset() {
                    log.delete_records(log_start.min(log.end_offset())).await?;
                }
                appended.map(|()| None)
            }
        }
    }
}

/// Returns `to` if it lies outside the log, which then has to start afresh there.
async fn cut(log: &Log, to: Offset) -> Result<Option<Offset>, LogError> {
    let (start, end) = (log.start_offset(), log.end_offset());
    if to < start || to >= end {
        return Ok(Some(to));
    }
    log.truncate(to).await?;
    tracing::warn!(
        "cut offsets {} to {end} from {} to match the leader's log",
        log.end_offset(),
        log.dir().display()
    );
    Ok(None)
}
