//! The follower's side of replication: building fetch requests, and appending or truncating as the leader's
//! responses say.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Partition, Role};
use crate::protocol::record::{BatchError, BatchHeader};
use crate::protocol::types::{LeaderEpoch, NodeId, Offset, PartitionKey};
use crate::replication::{self, LogTail};
use crate::runtime::io::Permit;
use crate::storage::log::{AppendGroup, Log, LogError, LogSeed, StagedAppend, WrittenGroup};

/// A follower's fetch for one partition. The leader responds once, when it has something new.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReplicaFetchRequest {
    pub key: PartitionKey,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: u32,
    /// The follower's log end. Everything before it is as durable as the topic requires.
    pub tail: LogTail,
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub kind: ReplicaFetchKind,
}

/// What the follower wants of the response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaFetchKind {
    Regular,
    /// An adding replica without quota. It only asks whether there are batches to fetch.
    WithoutQuota,
    /// An adding replica that holds a share of its node's throttle. The leader responds at once.
    WithQuota,
    /// Like `Regular`, but a new high watermark is also worth a response. From the second feature level.
    ServingConsumers,
    /// Like `Regular`, from a follower that has to send consumers back. From the second feature level.
    RefusingConsumers,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ReplicaFetchResponse {
    /// Batches from the follower's end, or from the leader's start if that is later.
    Records { size_bytes: usize, log_start: Offset, high_watermark: Offset },
    /// There are batches, but the request had no quota for them.
    Throttled,
    /// The follower must truncate. Holds the last point up to which the two logs could agree.
    Diverged(LogTail),
    /// The replica does not lead in the request's epoch: one of the two nodes has not yet learned of an
    /// election.
    NotLeader,
    /// The follower's next records have left the leader's disk for the bucket. In place of batches, the response has
    /// the [`LogSeed`] from which the follower starts again. From the second feature level.
    Seed { size_bytes: usize },
}

impl ReplicaFetchResponse {
    /// Of its batches or its seed.
    pub fn size_bytes(&self) -> usize {
        if let Self::Records { size_bytes, .. } | Self::Seed { size_bytes } = self { *size_bytes } else { 0 }
    }

    /// Whether an immediate new fetch would only get the same response.
    pub fn is_nothing_new_to(&self, request: &ReplicaFetchRequest) -> bool {
        match *self {
            Self::Records { size_bytes, log_start, high_watermark } => {
                request.kind != ReplicaFetchKind::WithQuota
                    && size_bytes == 0
                    && log_start <= request.log_start
                    && high_watermark <= request.high_watermark
            }
            Self::Throttled | Self::Diverged(_) | Self::Seed { .. } => false,
            Self::NotLeader => true,
        }
    }
}

pub enum ResponseStaging {
    /// The response only moved the high watermark.
    Applied,
    Staged(StagedResponse),
}

/// A response whose batches are in an [`AppendGroup`].
pub struct StagedResponse {
    append: StagedAppend,
    high_watermark: Offset,
    _write_lock: Permit,
}

impl Partition {
    pub fn followed_leader(&self) -> Option<NodeId> {
        if let Role::Follower { leader, .. } = *self.role.borrow() { Some(leader) } else { None }
    }

    /// The next fetch to send to `leader`, if this replica follows it.
    pub fn next_fetch_request(&self, key: PartitionKey, leader: NodeId) -> Option<ReplicaFetchRequest> {
        let (log, Role::Follower { leader: followed, leader_epoch, partition_epoch, kind }) =
            (self.log().ok()?, &*self.role.borrow())
        else {
            return None;
        };
        (*followed == leader).then(|| ReplicaFetchRequest {
            key,
            leader_epoch: *leader_epoch,
            partition_epoch: *partition_epoch,
            tail: LogTail { end: log.end_offset(), epoch: log.last_epoch() },
            log_start: log.start_offset(),
            high_watermark: log.high_watermark(),
            kind: match *kind {
                ReplicaFetchKind::Regular if self.has_follower_readers() => {
                    match self.lease.holds_at(self.io.now()) {
                        true => ReplicaFetchKind::ServingConsumers,
                        false => ReplicaFetchKind::RefusingConsumers,
                    }
                }
                kind => kind,
            },
        })
    }

    fn is_current(&self, leader: NodeId, request: &ReplicaFetchRequest) -> bool {
        self.next_fetch_request(request.key, leader).is_some_and(|current| {
            (current.leader_epoch, current.tail) == (request.leader_epoch, request.tail)
        })
    }

    /// Adds the response's batches to `group`. Returns `None`, and changes nothing, if the response needs more
    /// than that: [`Self::apply_fetch_response`] handles every case.
    pub fn stage_fetch_response(
        &self,
        group: &mut AppendGroup,
        leader: NodeId,
        request: &ReplicaFetchRequest,
        response: ReplicaFetchResponse,
        batches: &Bytes,
    ) -> Option<ResponseStaging> {
        let ReplicaFetchResponse::Records { log_start, high_watermark, .. } = response else { return None };
        let (write_lock, log) = (self.write_lock.try_acquire(1)?, self.log().ok()?);
        let is_routine = self.is_current(leader, request)
            && !matches!(request.kind, ReplicaFetchKind::WithQuota | ReplicaFetchKind::WithoutQuota)
            && log_start <= log.start_offset()
            && !response.is_nothing_new_to(request);
        if !is_routine {
            return None;
        }
        if batches.is_empty() {
            self.follow_high_watermark(log, high_watermark);
            return Some(ResponseStaging::Applied);
        }
        let append = log.stage_as_follower(group, batches)?;
        Some(ResponseStaging::Staged(StagedResponse { append, high_watermark, _write_lock: write_lock }))
    }

    /// Returns false if the batches were not stored.
    pub fn finish_staged_response(&self, staged: StagedResponse, group: &WrittenGroup) -> bool {
        let log = self.log.as_ref().expect("only an open log stages a response");
        let is_stored = log.finish_staged(staged.append, group).is_some() && log.health().is_ok();
        if is_stored {
            self.follow_high_watermark(log, staged.high_watermark);
        }
        is_stored
    }

    fn follow_high_watermark(&self, log: &Log, high_watermark: Offset) {
        log.advance_high_watermark(high_watermark);
        self.notify();
    }

    /// Applies the response to `request`, unless the replica's epoch or log end has changed since. Returns a
    /// seed if the log must be discarded and restarted from it.
    pub async fn apply_fetch_response(
        &self,
        leader: NodeId,
        request: ReplicaFetchRequest,
        response: ReplicaFetchResponse,
        batches: Bytes,
    ) -> Result<Option<LogSeed>, LogError> {
        let _write_lock = self.write_lock.acquire(1).await;
        if !self.is_current(leader, &request) {
            return Ok(None);
        }
        let (log, end) = (self.log()?, request.tail.end);
        match response {
            ReplicaFetchResponse::NotLeader | ReplicaFetchResponse::Throttled => Ok(None),
            ReplicaFetchResponse::Seed { .. } => {
                let malformed =
                    |_| LogError::Unreadable(end, BatchError::Invalid("the leader's seed is malformed"));
                postcard::from_bytes(&batches).map(Some).map_err(malformed)
            }
            ReplicaFetchResponse::Diverged(diverging) => {
                let to = replication::truncation_point(
                    diverging,
                    diverging.epoch.and_then(|epoch| log.end_of_epoch(epoch)),
                );
                truncate(log, to).await
            }
            ReplicaFetchResponse::Records { log_start, high_watermark, .. } => {
                let first =
                    BatchHeader::parse(&batches).map_or(end.max(log_start), |first| first.base_offset);
                if first > end && log_start > end {
                    return Ok(Some(LogSeed::at(first.min(log_start))));
                }
                if first < end {
                    return truncate(log, first).await;
                }
                let appended = log.append_as_follower(batches).await;
                self.follow_high_watermark(log, high_watermark);
                // Delete even if the append failed, since deleting is what frees a full disk.
                if log_start > log.start_offset() {
                    log.delete_records(log_start.min(log.end_offset())).await?;
                    self.notify();
                }
                appended.map(|()| None)
            }
        }
    }
}

/// Returns a seed if `to` lies outside the log, which must then be discarded.
async fn truncate(log: &Log, to: Offset) -> Result<Option<LogSeed>, LogError> {
    let (start, end) = (log.local_start_offset(), log.end_offset());
    if to < start || to >= end {
        // A log that started at `to` would hide the history. From 0, it gets its start from the leader.
        return Ok(Some(LogSeed::at(if log.may_have_history() { Offset(0) } else { to })));
    }
    log.truncate(to).await?;
    tracing::warn!(
        "truncated offsets {} to {end} from {} to match the leader's log",
        log.end_offset(),
        log.dir().display()
    );
    Ok(None)
}
