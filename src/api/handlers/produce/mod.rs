//! Produce: validates the batches and queues them, in order, on the shards that own their partitions. The
//! response waits until they are stored.

mod schema_check;
mod validation;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use crate::api::shared::produce_retries::{ResponseOrderLock, SequenceRange, TopicKey};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;
use validation::{MAX_RECORD_ERRORS, validate_batch};

use crate::api::shared::item_error::{ItemError, RejectedBatch};
use crate::api::shared::legacy_error_codes::code_for_version;
use crate::api::{AclResource, ConnectionContext, FatalRequestError};
use crate::coordinator::VerificationMode;
use crate::protocol::record::VerifiedBatch;
use crate::protocol::types::{ErrorCode, LeaderEpoch, NO_TIMESTAMP, PartitionKey, ShardId, TopicId};
use crate::replication::partition::{
    AppendOutcome, AppendOutcomes, AppendResponder, PartitionError, RequiredAcks, SharedResponse, StoredBatch,
};
use crate::replication::transaction_verification::VerificationProof;
use crate::runtime::io::oneshot;
use crate::runtime::metrics::Counter;
use crate::shard::{ReplicaManager, Route, ShardGone, Sharded, TopicRef};
use crate::storage::producer_state::{PreviousBatch, RETRY_WINDOW};

const ADDS_PARTITIONS_SINCE: i16 = 12;
const TOPIC_IDS_SINCE: i16 = 13;

/// A request whose batches have all been queued or rejected.
pub struct PendingProduce {
    wants_response: bool,
    topics: Vec<(TopicProduceResponse, Vec<PartitionEntry>)>,
    /// One for each shard that got batches.
    outcomes: Vec<oneshot::Receiver<AppendOutcomes>>,
    queued_count: usize,
    /// Set if the request has idempotent batches.
    order: Option<ResponseOrderLock>,
}

/// A partition's index, its batch's sequence range, and whether the batch was queued.
type PartitionEntry = (i32, Option<SequenceRange>, Result<QueuedBatch, RejectedBatch>);

struct QueuedBatch {
    /// Counts the queued batches of the request.
    number: usize,
    has_append_time: bool,
}

struct AppendRequest {
    key: PartitionKey,
    batch: VerifiedBatch,
    number: usize,
    /// For a transactional batch.
    verified: Result<Option<VerificationProof>, PartitionError>,
    predecessor: PreviousBatch,
}

type AppendsByShard = BTreeMap<ShardId, Vec<AppendRequest>>;

pub async fn handle(
    ctx: &ConnectionContext,
    request: ProduceRequest,
    version: i16,
) -> Result<PendingProduce, ShardGone> {
    let (mut appends, mut topics, mut pacer) = (AppendsByShard::new(), Vec::new(), ctx.shard.io.pacer());
    let deadline = ctx.shard.io.now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let acks = if request.acks == -1 { RequiredAcks::All(deadline) } else { RequiredAcks::Leader };
    let txn_authorized = request
        .transactional_id
        .as_ref()
        .map_or(Ok(()), |id| ctx.authorize(ApiKey::Produce, AclResource::TransactionalId(id)));
    let (mut max_record_errors, mut is_idempotent, mut queued_count) = (MAX_RECORD_ERRORS, false, 0);
    for topic in request.topic_data {
        let named = if version < TOPIC_IDS_SINCE {
            TopicRef::Name(topic.name.0.clone())
        } else {
            TopicRef::Id(TopicId(topic.topic_id))
        };
        let route = match request.acks {
            -1..=1 => txn_authorized.and_then(|()| ctx.authorized_route(ApiKey::Produce, &named)),
            _ => Err(ErrorCode::InvalidRequiredAcks),
        };
        let topic_key = TopicKey::of(&named);
        let mut partitions = Vec::with_capacity(topic.partition_data.len());
        for partition in topic.partition_data {
            let sequences = partition
                .records
                .as_ref()
                .and_then(|batch| SequenceRange::of(topic_key, partition.index, batch));
            let queued = async {
                let route = route.as_ref().map_err(|&code| code)?;
                check_writable(route)?;
                let (owner, key) = route.locate(partition.index, LeaderEpoch(-1))?;
                let bytes = partition.records.unwrap_or_default();
                let to_check = (route.config.schema_validation != [None; 2]).then(|| bytes.clone());
                let batch = validate_batch(ctx, bytes, &route.config, version, max_record_errors).await?;
                if let Some(bytes) = to_check {
                    Box::pin(schema_check::check_schemas(ctx, route, &bytes, max_record_errors)).await?;
                }
                if batch.header().is_transactional() && request.transactional_id.is_none() {
                    let code = ErrorCode::TransactionalIdAuthorizationFailed;
                    return Err(
                        ItemError::new(code, "a transactional batch needs its transactional id").into()
                    );
                }
                ctx.shard.io.metrics().add(Counter::ProducedBytes, batch.size_bytes());
                ctx.shard.io.metrics().add(Counter::ProducedRecords, batch.header().record_count as usize);
                let predecessor = match sequences {
                    Some(sequences) if request.acks != 0 => {
                        ctx.retries.borrow_mut().predecessor_of(sequences, ctx.shard.io.recent())
                    }
                    _ => PreviousBatch::Irrelevant,
                };
                let number = queued_count;
                queued_count += 1;
                appends.entry(owner).or_default().push(AppendRequest {
                    key,
                    batch,
                    number,
                    verified: Ok(None),
                    predecessor,
                });
                Ok(QueuedBatch { number, has_append_time: route.config.log_append_time })
            };
            let queued: Result<_, RejectedBatch> = queued.await;
            max_record_errors -= queued.as_ref().err().map_or(0, |rejection| rejection.record_errors.len());
            if let (Some(sequences), Err(rejection)) = (sequences, &queued) {
                ctx.retries.borrow_mut().record_early_rejection(sequences, rejection, ctx.shard.io.now());
            }
            is_idempotent |= sequences.is_some();
            partitions.push((partition.index, sequences, queued));
            pacer.pace().await;
        }
        // A copy of the name, or the response would keep the whole frame alive.
        let name = StrBytes::from_string(topic.name.to_string());
        topics.push((
            TopicProduceResponse::default().with_name(name.into()).with_topic_id(topic.topic_id),
            partitions,
        ));
    }
    if let Some(id) = &request.transactional_id {
        verify_transaction(ctx, id, VerificationMode::of(version, ADDS_PARTITIONS_SINCE), &mut appends)
            .await?;
    }
    ctx.leader_wait.note_produce_or_fetch();
    ctx.owners.record(appends.keys().copied());
    let outcomes = queue_appends(ctx, appends, acks).await?;
    let order = is_idempotent.then(|| ctx.retries.borrow_mut().next_order_lock());
    Ok(PendingProduce { wants_response: request.acks != 0, topics, outcomes, queued_count, order })
}

fn check_writable(route: &Route) -> Result<(), ItemError> {
    route
        .config
        .kind
        .check_client_write()
        .map_err(|message| ItemError::new(ErrorCode::InvalidTopicException, message))
}

/// Verifies that the partitions belong to the producer's transaction. The wait happens on the connection, so
/// that its later requests cannot overtake this one and no other producer is delayed.
async fn verify_transaction(
    ctx: &ConnectionContext,
    id: &str,
    mode: VerificationMode,
    appends: &mut AppendsByShard,
) -> Result<(), ShardGone> {
    let Some(producer) = appends.values().flatten().find_map(|it| it.batch.header().transaction()) else {
        return Ok(());
    };
    let (mut targets, mut waiting) = (Vec::new(), Vec::new());
    for (&owner, append) in appends.iter_mut().flat_map(|(owner, each)| std::iter::repeat(owner).zip(each)) {
        match append.batch.header().transaction() {
            Some(own) if own == producer => {
                targets.push((owner, append.key));
                waiting.push(&mut append.verified);
            }
            Some(_) => append.verified = Err(PartitionError::Unverified(ErrorCode::InvalidProducerIdMapping)),
            None => {}
        }
    }
    let outcomes =
        Box::pin(ctx.services.coordinators.verify_transaction(id, producer, mode, &targets)).await?;
    waiting.into_iter().zip(outcomes).for_each(|(verified, outcome)| *verified = outcome);
    Ok(())
}

async fn queue_appends(
    ctx: &ConnectionContext,
    appends: AppendsByShard,
    acks: RequiredAcks,
) -> Result<Vec<oneshot::Receiver<AppendOutcomes>>, ShardGone> {
    let mut receivers = Vec::with_capacity(appends.len());
    for (owner, batches) in appends {
        let (sender, outcomes) = oneshot::channel();
        let queue = move |replicas: &Rc<ReplicaManager>| {
            let response = SharedResponse::new(batches.len(), sender);
            for AppendRequest { key, batch, number, verified, predecessor } in batches {
                match replicas.partition(key) {
                    Ok(partition) => {
                        let responder = AppendResponder::Shared(response.clone(), number);
                        partition.produce(batch, verified, predecessor, acks, responder);
                    }
                    Err(error) => response.add(number, Err(error.into())),
                }
            }
        };
        ctx.services.replicas.post(owner, queue).await?;
        receivers.push(outcomes);
    }
    Ok(receivers)
}

impl PendingProduce {
    /// Waits until every batch is stored or has failed.
    pub async fn collect(
        mut self,
        ctx: &Rc<ConnectionContext>,
        version: i16,
    ) -> Result<Option<ProduceResponse>, FatalRequestError> {
        if let Some(order) = &mut self.order {
            order.acquire().await;
        }
        let mut stored: Vec<_> = std::iter::repeat_with(|| None).take(self.queued_count).collect();
        for outcomes in self.outcomes {
            for (number, outcome) in outcomes.await.map_err(|_| ShardGone)? {
                stored[number] = Some(outcome);
            }
        }
        let (mut responses, mut failure) = (Vec::with_capacity(self.topics.len()), None);
        for (mut topic, partitions) in self.topics {
            for (index, sequences, queued) in partitions {
                let mut outcome = match queued {
                    Ok(queued) => queued
                        .response(stored[queued.number].take().ok_or(ShardGone)?)
                        .map_err(RejectedBatch::from),
                    Err(rejection) => Err(rejection),
                };
                if let Some(sequences) = sequences {
                    ctx.retries.borrow_mut().review(sequences, &mut outcome, ctx.shard.io.recent());
                }
                topic.partition_responses.push(
                    outcome
                        .unwrap_or_else(|mut rejection| {
                            rejection.error.code =
                                code_for_version(ApiKey::Produce, version, rejection.error.code);
                            failure = Some(rejection.error.code);
                            error_response(rejection)
                        })
                        .with_index(index),
                );
            }
            responses.push(topic);
        }
        sweep_retries_later(ctx);
        match failure {
            _ if self.wants_response => Ok(Some(ProduceResponse::default().with_responses(responses))),
            Some(code) => Err(FatalRequestError::AcksZeroWriteFailed(code)),
            None => Ok(None),
        }
    }
}

/// Starts a task that removes expired entries, so that an idle connection does not hold capacity that all
/// connections share.
fn sweep_retries_later(ctx: &Rc<ConnectionContext>) {
    if !ctx.retries.borrow_mut().claim_sweeper() {
        return;
    }
    let (io, weak) = (ctx.shard.io.clone(), Rc::downgrade(ctx));
    ctx.shard.io.spawn("sweeper", async move {
        let sweep = |ctx: Rc<ConnectionContext>| ctx.retries.borrow_mut().sweep(io.now());
        while weak.upgrade().is_some_and(sweep) {
            io.sleep(RETRY_WINDOW / 8).await;
        }
    });
}

impl QueuedBatch {
    fn response(&self, outcome: AppendOutcome) -> Result<PartitionProduceResponse, ItemError> {
        let StoredBatch { appended, log_start } =
            outcome.map_err(|error| ItemError::new(error.code(), error))?;
        Ok(PartitionProduceResponse::default()
            .with_base_offset(appended.base_offset.0)
            .with_log_append_time_ms(if self.has_append_time { appended.max_timestamp } else { NO_TIMESTAMP })
            .with_log_start_offset(log_start.0))
    }
}

fn error_response(RejectedBatch { error, record_errors }: RejectedBatch) -> PartitionProduceResponse {
    PartitionProduceResponse::default()
        .with_error_code(error.code.code())
        .with_error_message(error.message)
        .with_record_errors(record_errors)
        .with_base_offset(-1)
}
