//! Produce: batches are checked here and queued at their owners in order; the reply waits for the disk.

mod check;
mod retries;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use check::{MAX_CULPRITS, Rejection, check};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;
pub use retries::Retries;
use retries::{Review, Span, TopicKey};

use super::old_versions::known_code;
use super::refusal::Refusal;
use super::{ApiError, Context, Target};
use crate::protocol::record::VerifiedBatch;
use crate::protocol::types::{ErrorCode, LeaderEpoch, NO_TIMESTAMP, PartitionKey, ShardId, TopicId};
use crate::replication::partition::{Acks, PartitionError, Receipt, Stored};
use crate::replication::transaction_verification::Proof;
use crate::runtime::io::oneshot;
use crate::runtime::metrics::Counter;
use crate::shard::ReplicaManager;
use crate::shard::Sharded;
use crate::shard::{Route, ShardGone, TopicRef};
use crate::storage::producer_state::Predecessor;

const TOPIC_IDS_SINCE: i16 = 13;

/// A request whose batches are all queued or refused.
pub struct Pending {
    wants_reply: bool,
    topics: Vec<(TopicProduceResponse, Vec<Admitted>)>,
    /// If it has idempotent batches.
    review: Option<Review>,
}

/// A partition's number, its batch's sequences, and what became of the batch.
type Admitted = (i32, Option<Span>, Result<Queued, Rejection>);

struct Queued {
    stored: oneshot::Receiver<Result<Stored, PartitionError>>,
    has_append_time: bool,
}

struct Delivery {
    key: PartitionKey,
    batch: VerifiedBatch,
    receipt: Receipt,
    /// For a transactional batch.
    verified: Result<Option<Proof>, PartitionError>,
    predecessor: Predecessor,
}

type Deliveries = BTreeMap<ShardId, Vec<Delivery>>;

pub async fn handle(ctx: &Context, request: ProduceRequest, version: i16) -> Result<Pending, ShardGone> {
    let (mut deliveries, mut topics, mut pacer) = (Deliveries::new(), Vec::new(), ctx.shard.io.pacer());
    let deadline = ctx.shard.io.now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let acks = if request.acks == -1 { Acks::All(deadline) } else { Acks::Leader };
    let may_transact = request
        .transactional_id
        .as_ref()
        .map_or(Ok(()), |id| ctx.permit(ApiKey::Produce, Target::TransactionalId(id)));
    let (mut max_culprits, mut is_idempotent) = (MAX_CULPRITS, false);
    for topic in request.topic_data {
        let named = if version < TOPIC_IDS_SINCE {
            TopicRef::Name(topic.name.0.clone())
        } else {
            TopicRef::Id(TopicId(topic.topic_id))
        };
        let route = match request.acks {
            -1..=1 => may_transact.and_then(|()| ctx.route(ApiKey::Produce, &named)),
            _ => Err(ErrorCode::InvalidRequiredAcks),
        };
        let topic_key = TopicKey::of(&named);
        let mut partitions = Vec::with_capacity(topic.partition_data.len());
        for partition in topic.partition_data {
            let span =
                partition.records.as_ref().and_then(|batch| Span::of(topic_key, partition.index, batch));
            let queued = async {
                let route = route.as_ref().map_err(|&code| code)?;
                check_writable(route)?;
                let (owner, key) = route.locate(partition.index, LeaderEpoch(-1))?;
                let batch =
                    check(ctx, partition.records.unwrap_or_default(), &route.config, version, max_culprits)
                        .await?;
                if batch.header().is_transactional() && request.transactional_id.is_none() {
                    let code = ErrorCode::TransactionalIdAuthorizationFailed;
                    return Err(Refusal::new(code, "a transactional batch needs its transactional id").into());
                }
                ctx.shard.io.metrics().add(Counter::ProducedBytes, batch.size_bytes());
                ctx.shard.io.metrics().add(Counter::ProducedRecords, batch.header().record_count as usize);
                let predecessor = match span {
                    Some(span) if request.acks != 0 => {
                        ctx.retries.borrow_mut().predecessor_of(span, ctx.shard.io.now())
                    }
                    _ => Predecessor::Irrelevant,
                };
                let (receipt, stored) = oneshot::channel();
                deliveries.entry(owner).or_default().push(Delivery {
                    key,
                    batch,
                    receipt,
                    verified: Ok(None),
                    predecessor,
                });
                Ok(Queued { stored, has_append_time: route.config.log_append_time })
            };
            let queued: Result<_, Rejection> = queued.await;
            max_culprits -= queued.as_ref().err().map_or(0, |rejection| rejection.culprits.len());
            if let (Some(span), Err(rejection)) = (span, &queued) {
                ctx.retries.borrow_mut().note_early_refusal(span, rejection, ctx.shard.io.now());
            }
            is_idempotent |= span.is_some();
            partitions.push((partition.index, span, queued));
            pacer.pace().await;
        }
        // A copy of the name, or the reply would keep the whole frame alive.
        let name = StrBytes::from_string(topic.name.to_string());
        topics.push((
            TopicProduceResponse::default().with_name(name.into()).with_topic_id(topic.topic_id),
            partitions,
        ));
    }
    if let Some(id) = &request.transactional_id {
        verify(ctx, id, &mut deliveries).await?;
    }
    deliver(ctx, deliveries, acks).await?;
    let review = is_idempotent.then(|| ctx.retries.borrow_mut().queue_review());
    Ok(Pending { wants_reply: request.acks != 0, topics, review })
}

fn check_writable(route: &Route) -> Result<(), Refusal> {
    route
        .config
        .kind
        .check_client_write()
        .map_err(|message| Refusal::new(ErrorCode::InvalidTopicException, message))
}

/// The connection waits for this, so nothing of its own overtakes, and no other producer is held up.
async fn verify(ctx: &Context, id: &str, deliveries: &mut Deliveries) -> Result<(), ShardGone> {
    let Some(producer) = deliveries.values().flatten().find_map(|it| it.batch.header().transaction()) else {
        return Ok(());
    };
    let (mut targets, mut waiting) = (Vec::new(), Vec::new());
    for (&owner, delivery) in
        deliveries.iter_mut().flat_map(|(owner, each)| std::iter::repeat(owner).zip(each))
    {
        match delivery.batch.header().transaction() {
            Some(own) if own == producer => {
                targets.push((owner, delivery.key));
                waiting.push(&mut delivery.verified);
            }
            Some(_) => {
                delivery.verified = Err(PartitionError::Unverified(ErrorCode::InvalidProducerIdMapping))
            }
            None => {}
        }
    }
    let outcomes = Box::pin(ctx.services.coordinators.verify(id, producer, &targets)).await?;
    waiting.into_iter().zip(outcomes).for_each(|(verified, outcome)| *verified = outcome);
    Ok(())
}

async fn deliver(ctx: &Context, deliveries: Deliveries, acks: Acks) -> Result<(), ShardGone> {
    for (owner, batches) in deliveries {
        let queue = move |replicas: &Rc<ReplicaManager>| {
            for Delivery { key, batch, receipt, verified, predecessor } in batches {
                match replicas.partition(key) {
                    Ok(partition) => partition.produce(batch, verified, predecessor, acks, receipt),
                    Err(error) => drop(receipt.send(Err(error.into()))),
                }
            }
        };
        ctx.services.replicas.post(owner, queue).await?;
    }
    Ok(())
}

impl Pending {
    /// Waits until every batch is stored or has failed.
    pub async fn collect(
        mut self,
        ctx: &Rc<Context>,
        version: i16,
    ) -> Result<Option<ProduceResponse>, ApiError> {
        if let Some(review) = &mut self.review {
            review.await_turn().await;
        }
        let (mut responses, mut failure) = (Vec::with_capacity(self.topics.len()), None);
        for (mut topic, partitions) in self.topics {
            for (index, span, queued) in partitions {
                let mut outcome = match queued {
                    Ok(queued) => queued.outcome().await?.map_err(Rejection::from),
                    Err(rejection) => Err(rejection),
                };
                if let Some(span) = span {
                    ctx.retries.borrow_mut().review(span, &mut outcome, ctx.shard.io.now());
                }
                topic.partition_responses.push(
                    outcome
                        .unwrap_or_else(|mut rejection| {
                            rejection.refusal.code =
                                known_code(ApiKey::Produce, version, rejection.refusal.code);
                            failure = Some(rejection.refusal.code);
                            refused(rejection)
                        })
                        .with_index(index),
                );
            }
            responses.push(topic);
        }
        retries::sweep_later(ctx);
        match failure {
            _ if self.wants_reply => Ok(Some(ProduceResponse::default().with_responses(responses))),
            Some(code) => Err(ApiError::Unacknowledged(code)),
            None => Ok(None),
        }
    }
}

impl Queued {
    async fn outcome(self) -> Result<Result<PartitionProduceResponse, Refusal>, ShardGone> {
        let stored = self.stored.await.map_err(|_| ShardGone)?;
        Ok(stored.map_err(|error| Refusal::new(error.code(), error)).map(|Stored { appended, log_start }| {
            PartitionProduceResponse::default()
                .with_base_offset(appended.base_offset.0)
                .with_log_append_time_ms(if self.has_append_time {
                    appended.max_timestamp
                } else {
                    NO_TIMESTAMP
                })
                .with_log_start_offset(log_start.0)
        }))
    }
}

fn refused(Rejection { refusal, culprits }: Rejection) -> PartitionProduceResponse {
    PartitionProduceResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(refusal.message)
        .with_record_errors(culprits)
        .with_base_offset(-1)
}
