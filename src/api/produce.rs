//! Produce: batches are checked here and queued at their owners in order; the reply waits for the disk.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;

use super::refusal::Refusal;
use super::{ApiError, Context, Target};
use crate::config::{LOG_STORAGE, TopicConfig};
use crate::coordinator;
use crate::io::oneshot;
use crate::metrics::Counter;
use crate::partition::{Acks, PartitionError, Receipt, Stored};
use crate::record::{self, BatchError, Inflater, Rules, VerifiedBatch};
use crate::shard::{Shard, ShardGone, TopicRef};
use crate::txn::Proof;
use crate::types::{ErrorCode, LeaderEpoch, NO_TIMESTAMP, PartitionKey, ShardId, TopicId};

const ZSTD_SINCE: i16 = 7;
const TOPIC_IDS_SINCE: i16 = 13;
/// A batch that decompresses to more is checked on another thread.
const INLINE_INFLATED_BYTES: usize = 1 << 20;

/// A request whose batches are all queued or refused.
pub struct Pending {
    wants_reply: bool,
    topics: Vec<(TopicProduceResponse, Vec<Admitted>)>,
}

/// A partition's number, and what became of its batch.
type Admitted = (i32, Result<Queued, Refusal>);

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
        let mut partitions = Vec::with_capacity(topic.partition_data.len());
        for partition in topic.partition_data {
            let queued = async {
                let route = route.as_ref().map_err(|&code| code)?;
                if route.topic.name.is_internal() {
                    return Err(Refusal::new(
                        ErrorCode::InvalidTopicException,
                        "clients may not write to this topic",
                    ));
                }
                if route.config.is_log_storage {
                    let message = format!("only a LogStorage may write to a topic with {LOG_STORAGE}=true");
                    return Err(Refusal::new(ErrorCode::InvalidTopicException, message));
                }
                let (owner, key) = route.locate(partition.index, LeaderEpoch(-1))?;
                let batch = check(ctx, partition.records.unwrap_or_default(), &route.config, version).await?;
                if batch.header().is_transactional() && request.transactional_id.is_none() {
                    let code = ErrorCode::TransactionalIdAuthorizationFailed;
                    return Err(Refusal::new(code, "a transactional batch needs its transactional id"));
                }
                ctx.shard.io.metrics().add(Counter::ProducedBytes, batch.size_bytes());
                ctx.shard.io.metrics().add(Counter::ProducedRecords, batch.header().record_count as usize);
                let (receipt, stored) = oneshot::channel();
                deliveries.entry(owner).or_default().push(Delivery {
                    key,
                    batch,
                    receipt,
                    verified: Ok(None),
                });
                Ok(Queued { stored, has_append_time: route.config.log_append_time })
            };
            partitions.push((partition.index, queued.await));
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
    Ok(Pending { wants_reply: request.acks != 0, topics })
}

async fn check(
    ctx: &Context,
    bytes: Bytes,
    config: &TopicConfig,
    version: i16,
) -> Result<VerifiedBatch, Refusal> {
    let (shard, max_inflated_bytes) = (&ctx.shard, ctx.shard.config.max_inflated_bytes);
    let rules = Rules {
        now_ms: shard.io.wall_ms(),
        log_append_time: config.log_append_time,
        timestamp_before_max_ms: config.timestamp_before_max_ms,
        timestamp_after_max_ms: config.timestamp_after_max_ms,
        require_keys: config.compact,
        max_batch_bytes: config.max_message_bytes,
        max_inflated_bytes: max_inflated_bytes.min(INLINE_INFLATED_BYTES),
        allow_zstd: version >= ZSTD_SINCE,
    };
    let checked = record::verify(bytes.clone(), &rules, &mut shard.inflater.borrow_mut());
    Ok(match checked {
        Err(BatchError::InflatedTooLarge { max_bytes }) if max_bytes < max_inflated_bytes => {
            let rules = Rules { max_inflated_bytes, ..rules };
            shard.io.compute(move || record::verify(bytes, &rules, &mut Inflater::default())).await?
        }
        other => other?,
    })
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
    let outcomes = Box::pin(coordinator::verify(&ctx.shard, id, producer, &targets)).await?;
    waiting.into_iter().zip(outcomes).for_each(|(verified, outcome)| *verified = outcome);
    Ok(())
}

async fn deliver(ctx: &Context, deliveries: Deliveries, acks: Acks) -> Result<(), ShardGone> {
    for (owner, batches) in deliveries {
        let queue = move |shard: &Rc<Shard>| {
            for Delivery { key, batch, receipt, verified } in batches {
                match shard.partition(key) {
                    Ok(partition) => partition.produce(batch, verified, acks, receipt),
                    Err(error) => drop(receipt.send(Err(error.into()))),
                }
            }
        };
        ctx.shard.post(owner, queue).await?;
    }
    Ok(())
}

impl Pending {
    /// Waits until every batch is stored or has failed.
    pub async fn collect(self) -> Result<Option<ProduceResponse>, ApiError> {
        let (mut responses, mut failure) = (Vec::with_capacity(self.topics.len()), None);
        for (mut topic, partitions) in self.topics {
            for (index, queued) in partitions {
                let outcome = match queued {
                    Ok(queued) => queued.outcome().await?,
                    Err(refusal) => Err(refusal),
                };
                topic.partition_responses.push(
                    outcome
                        .unwrap_or_else(|refusal| {
                            failure = Some(refusal.code);
                            refused(refusal)
                        })
                        .with_index(index),
                );
            }
            responses.push(topic);
        }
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

fn refused(refusal: Refusal) -> PartitionProduceResponse {
    PartitionProduceResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(refusal.message)
        .with_base_offset(-1)
}
