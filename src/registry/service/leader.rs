//! Serves the registry for one leader epoch of `_schemas`.
//!
//! The state has only committed records. Writes take turns, and each is planned once the whole log is committed, so no
//! two can get the same id.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::replay::{Replay, Replayed, WRITER_HEADER};
use super::rpc::Unavailable;
use crate::cluster::metadata::{LEADER_EPOCH_MARGIN, Policy};
use crate::config::{DEFAULT_SHARD_MEMORY_BYTES, Durability};
use crate::protocol::record::{BatchBuilder, BatchError, Codec, VerifiedBatch};
use crate::protocol::types::{LeaderEpoch, Offset, SCHEMAS_TOPIC, TopicId};
use crate::registry::access::{Access, Principal};
use crate::registry::error::{RegistryError, RegistryErrorCode};
use crate::registry::format::STACK_BYTES;
use crate::registry::messages::{RegistryRequest, RegistryResponse};
use crate::registry::parser::Parser;
use crate::registry::records::Change;
use crate::registry::rest::{self, Outcome};
use crate::registry::schema_use::SchemaUse;
use crate::replication::partition::{Partition, PartitionError, RequiredAcks};
use crate::runtime::io::{Permit, Semaphore, oneshot};
use crate::shard::Shard;
use crate::storage::log::Log;

const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
/// Of the requests that wait for their turn. Each counts for at least `MIN_QUEUED_BYTES`.
const MAX_QUEUED_BYTES: usize = 64 << 20;
const MIN_QUEUED_BYTES: usize = 64 << 10;
const BATCH_BYTES: usize = 512 << 10;
/// After a restore or a loss of records, clients may still hold ids that the log lacks.
const SKIPPED_IDS: i32 = 100_000;
/// 2026-01-01. An id after a skip also grows with the seconds since then, so that a second restore of the same point
/// passes the ids that were given out after the first.
const ID_EPOCH_S: i64 = 1_767_225_600;
/// Only a skip after lost records leaves a wider gap at the end of a log.
const MAX_USUAL_GAP: i64 = 1 << 31;

pub struct Leader {
    shard: Rc<Shard>,
    partition: Rc<Partition>,
    epoch: LeaderEpoch,
    topic: TopicId,
    replay: Replay,
    /// Once set it stays, even if a lease that was lost returns in the same epoch.
    has_resigned: Cell<bool>,
    queue: Semaphore,
    write_lock: Semaphore,
}

impl Leader {
    pub fn new(shard: Rc<Shard>, partition: Rc<Partition>, epoch: LeaderEpoch, topic: TopicId) -> Self {
        let (queue, write_lock) = (Semaphore::new(MAX_QUEUED_BYTES), Semaphore::new(1));
        Self {
            shard,
            partition,
            epoch,
            topic,
            replay: Replay::new(topic),
            has_resigned: Cell::new(false),
            queue,
            write_lock,
        }
    }

    pub fn is_current(&self) -> bool {
        !self.has_resigned.get() && self.partition.leader_epoch().is_ok_and(|epoch| epoch == self.epoch)
    }

    /// Frees the schemas once the epoch has ended.
    pub async fn resign_when_replaced(self: Rc<Self>) {
        self.partition.changed.until(|| !self.is_current()).await;
        self.has_resigned.set(true);
        let replayed = self.replay.take();
        self.shard.io.compute_report(|| drop(replayed)).await;
    }

    fn enter(&self, size_bytes: usize) -> Result<Permit, RegistryError> {
        let permit = self.queue.try_acquire(size_bytes.max(MIN_QUEUED_BYTES));
        permit.ok_or_else(|| {
            RegistryErrorCode::TooManyRequests.because("Too many requests are waiting for the registry.")
        })
    }

    /// It has every write that was answered before this call, on any node.
    async fn current(&self) -> Result<Replayed, Unavailable> {
        let replayed = self.replay.catch_up(&self.shard, &self.partition).await?;
        self.partition.confirm_read(self.epoch).await.map_err(Unavailable::because)?;
        self.is_current().then_some(replayed).ok_or_else(|| Unavailable::because(PartitionError::NotLeader))
    }

    fn policy(&self) -> Arc<Policy> {
        self.shard.router.borrow().image().policy().clone()
    }

    pub async fn check(&self, uses: Vec<SchemaUse>) -> Result<Vec<bool>, Unavailable> {
        let _queued = self.enter(size_of_val(&uses[..])).map_err(Unavailable::because)?;
        let state = self.current().await?.state;
        let (mut verdicts, mut pacer) = (Vec::new(), self.shard.io.pacer());
        for schema_use in &uses {
            verdicts.push(schema_use.is_registered(&state, None));
            pacer.pace().await;
        }
        if let Some(verdicts) = verdicts.into_iter().collect() {
            return Ok(verdicts);
        }
        let check = move || {
            let parser = Parser::new(&state);
            uses.iter().map(|it| it.is_registered(&state, Some(&parser)) == Some(true)).collect()
        };
        self.shard.io.compute_schemas(STACK_BYTES, check).await.map_err(Unavailable::because)
    }

    pub async fn read(
        &self,
        request: RegistryRequest,
        principal: Option<Principal>,
    ) -> Result<RegistryResponse, Unavailable> {
        let _queued = match self.enter(request.body.len()) {
            Ok(permit) => permit,
            Err(refusal) => return Ok(refusal.into()),
        };
        let (state, policy) = (self.current().await?.state, self.policy());
        let access = Access { principal: principal.as_ref(), acls: &policy.acls };
        if rest::is_quick(&state, access, &request) {
            return Ok(rest::handle(&state, access, &request).response);
        }
        let handle = move || {
            rest::handle(&state, Access { principal: principal.as_ref(), acls: &policy.acls }, &request)
                .response
        };
        Ok(self
            .shard
            .io
            .compute_schemas(STACK_BYTES, handle)
            .await
            .unwrap_or_else(|cause| internal(cause).into()))
    }

    pub async fn write(
        &self,
        request: RegistryRequest,
        principal: Option<Principal>,
        refusal_for_others: impl AsyncFn(bool) -> Result<Option<RegistryError>, Unavailable>,
    ) -> Result<RegistryResponse, Unavailable> {
        let _queued = match self.enter(request.body.len()) {
            Ok(permit) => permit,
            Err(refusal) => return Ok(refusal.into()),
        };
        let (deadline, _write_lock) =
            (self.shard.io.now() + COMMIT_TIMEOUT, self.write_lock.acquire(1).await);
        if self.shard.io.now() > deadline {
            // Its client may have given up, and sent a later request.
            return Err(Unavailable::because("the earlier writes have taken too long"));
        }
        let log = self.partition.log().map_err(Unavailable::because)?;
        let is_settled = || {
            !self.partition.is_writing() && self.partition.high_watermark() >= log.end_offset()
                || !self.partition.has_min_isr()
        };
        self.shard.io.timeout(COMMIT_TIMEOUT, self.partition.changed.until(is_settled)).await;
        let Replayed { mut state, next, is_last_writer, records_end, .. } = self.current().await?;
        state.capacity_bytes = self.shard.config.memory_limit_bytes.unwrap_or(DEFAULT_SHARD_MEMORY_BYTES);
        let skip = self.may_have_lost_records(log, records_end).then(|| {
            let by_time = (self.shard.io.wall_ms() / 1000 - ID_EPOCH_S).clamp(0, (i32::MAX / 2).into());
            state.highest_id = state
                .highest_id
                .saturating_add(SKIPPED_IDS + by_time as i32 % SKIPPED_IDS)
                .max(by_time as i32);
            Change::HighestId(state.highest_id)
        });
        let (policy, topic, now_ms) = (self.policy(), self.topic, self.shard.io.wall_ms());
        let plan = move || {
            let Outcome { response, mut changes } =
                rest::handle(&state, Access { principal: principal.as_ref(), acls: &policy.acls }, &request);
            let skip = skip.filter(|_| !changes.is_empty());
            changes.splice(..0, skip);
            batches_of(&changes, topic, now_ms)
                .map(|batches| (response, batches))
                .map_err(|error| error.to_string())
        };
        let (response, batches) = match self.shard.io.compute_schemas(STACK_BYTES, plan).await.flatten() {
            Ok((response, batches)) if !batches.is_empty() => (response, batches),
            unchanged => {
                return Ok(unchanged.map_or_else(|cause| internal(cause).into(), |(response, _)| response));
            }
        };
        if let Some(refusal) = self.unfit_topic().or(refusal_for_others(is_last_writer).await?) {
            return Ok(refusal.into());
        }
        if !self.is_current() || !self.partition.has_min_isr() {
            return Err(Unavailable::because(PartitionError::NotEnoughReplicas));
        }
        if self.partition.is_writing() || log.end_offset() != next {
            return Err(Unavailable::because(format!(
                "{SCHEMAS_TOPIC} has records that are not committed yet"
            )));
        }
        self.append(batches, next)
            .await
            .map(|()| response)
            .map_err(|cause| Unavailable { cause, may_have_written: true })
    }

    /// Whether a restore, a recovery or an unclean election has come after the last record.
    fn may_have_lost_records(&self, log: &Log, records_end: Offset) -> bool {
        let last_epoch = log.epoch_at(Offset(records_end.0 - 1)).map_or(0, |epoch| epoch.0);
        // The topic itself may be newer than the restore point.
        let lineage = self.shard.router.borrow().image().lineage().clone();
        let is_first_of_successor = records_end == Offset(0)
            && (lineage.former_cluster_id.is_some() || lineage.drill_manifest.is_some());
        is_first_of_successor
            || self.epoch.0 - last_epoch >= LEADER_EPOCH_MARGIN
            || log.end_offset().0 - records_end.0 > MAX_USUAL_GAP
    }

    fn unfit_topic(&self) -> Option<RegistryError> {
        let config = self.partition.log().ok()?.config();
        let problem = match self.shard.router.borrow().image().topic_by_id(self.topic)?.partitions.len() {
            2.. => "must have exactly one partition",
            _ if config.delete || !config.compact => {
                "must have cleanup.policy=compact, or it would lose schemas"
            }
            _ if config.durability != Durability::Fsync => {
                "must have durability=fsync, or it could lose schemas"
            }
            _ if config.unclean_election => {
                "must have unclean.leader.election.enable=false, or it could lose schemas"
            }
            _ => return None,
        };
        Some(RegistryErrorCode::NotPermitted.because(format!("The topic {SCHEMAS_TOPIC} {problem}.")))
    }

    /// Fails unless the batches are committed right at `next`, where the state that they follow from ends.
    async fn append(&self, batches: Vec<VerifiedBatch>, mut next: Offset) -> Result<(), String> {
        for batch in batches {
            let ((responder, stored), count) = (oneshot::channel(), batch.header().record_count);
            let acks = RequiredAcks::All(self.shard.io.now() + COMMIT_TIMEOUT);
            #[cfg(test)]
            let acks = match self.partition.planted_bug.get() {
                Some(crate::protocol::types::PlantedBug::AnswerRegistrationsEarly) => RequiredAcks::Leader,
                _ => acks,
            };
            self.partition.append(batch, acks, responder);
            let stored =
                stored.await.unwrap_or(Err(PartitionError::NotLeader)).map_err(|error| error.to_string())?;
            if stored.appended.base_offset != next {
                return Err(format!("a client wrote to {SCHEMAS_TOPIC} at the same time"));
            }
            next = Offset(next.0 + i64::from(count));
        }
        Ok(())
    }
}

fn batches_of(changes: &[Change], topic: TopicId, now_ms: i64) -> Result<Vec<VerifiedBatch>, BatchError> {
    let mut batches = Vec::<BatchBuilder>::new();
    for (key, value) in changes.iter().map(Change::encode) {
        if batches.last().is_none_or(|last| last.size_bytes() > BATCH_BYTES) {
            batches.push(BatchBuilder::new(Codec::None));
        }
        let headers = [(WRITER_HEADER.as_bytes(), Some(&topic.0.as_bytes()[..]))];
        batches.last_mut().expect("one was added").push(now_ms, Some(&key), value.as_deref(), &headers);
    }
    batches.into_iter().map(BatchBuilder::finish).collect()
}

fn internal(cause: String) -> RegistryError {
    tracing::error!("a request to the registry failed: {cause}");
    RegistryErrorCode::Internal.because(format!("The request failed: {cause}"))
}
