//! Produce, fetch and offset look-ups, each on one partition.

use std::ops::Range;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ListOffsetsRequest, ProduceRequest};

use super::{OperationSession, REQUEST_TIMEOUT, check, millis, single_result, text};
use crate::protocol::record::{BatchBuilder, BatchError, Codec, RecordUnpacker};
use crate::protocol::types::{Error, ErrorCode, Offset, ProducerId, Record, StoredRecord};
use crate::runtime::io::unless;

const ALL_REPLICAS: i16 = -1;
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
const MAX_FETCH_BYTES: usize = 16 << 20;

/// A request to read records from one partition.
#[derive(Clone, Debug)]
pub struct Fetch {
    topic: String,
    partition: i32,
    offset: i64,
    max_bytes: usize,
    wait: Duration,
    is_committed_only: bool,
}

impl Fetch {
    /// Reads up to about 1 MiB from `offset`. By default it does not wait for records, and is
    /// `read_committed`.
    pub fn new(topic: impl Into<String>, partition: i32, offset: i64) -> Self {
        Self {
            topic: topic.into(),
            partition,
            offset,
            max_bytes: 1 << 20,
            wait: Duration::ZERO,
            is_committed_only: true,
        }
    }

    /// Sets the approximate size limit, at most 16 MiB. The first record is returned even if it is larger.
    #[must_use]
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes: max_bytes.min(MAX_FETCH_BYTES), ..self }
    }

    /// Sets how long to wait for a record, if there is none yet.
    #[must_use]
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Also reads the records of open and aborted transactions.
    #[must_use]
    pub fn uncommitted(self) -> Self {
        Self { is_committed_only: false, ..self }
    }
}

/// The result of a fetch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fetched {
    /// The records, in offset order.
    pub records: Vec<StoredRecord>,
    /// The offset to fetch next. Transactions and compaction leave gaps, so it may be more than one past the
    /// last record.
    pub next_offset: i64,
    /// The offset after the partition's last committed record.
    pub high_watermark: i64,
}

fn refused(error: BatchError) -> Error {
    Error::new(error.code(), error)
}

impl OperationSession {
    /// Returns the first record's offset, once every in-sync replica has them all.
    pub async fn produce(&self, topic: &str, partition: i32, records: Vec<Record>) -> Result<i64, Error> {
        self.write(topic, partition, BatchBuilder::new(Codec::None), records, None).await
    }

    pub(super) async fn write(
        &self,
        topic: &str,
        partition: i32,
        mut batch: BatchBuilder,
        records: Vec<Record>,
        transactional_id: Option<&str>,
    ) -> Result<i64, Error> {
        let (io, limit) = (&self.ctx.shard.io, self.ctx.shard.config.request_max_bytes);
        let (now_ms, mut pacer) = (io.wall_ms(), io.pacer());
        for record in records {
            batch.push_record(&record, now_ms);
            if batch.size_bytes() > limit {
                return Err(Error::new(
                    ErrorCode::MessageTooLarge,
                    format!("the records exceed socket.request.max.bytes, {limit}"),
                ));
            }
            pacer.pace().await;
        }
        let data = PartitionProduceData::default()
            .with_index(partition)
            .with_records(Some(batch.finish().map_err(refused)?.into_bytes()));
        let request = ProduceRequest::default()
            .with_transactional_id(transactional_id.map(|id| text(id).into()))
            .with_acks(ALL_REPLICAS)
            .with_timeout_ms(millis(REQUEST_TIMEOUT))
            .with_topic_data(vec![
                TopicProduceData::default().with_name(text(topic).into()).with_partition_data(vec![data]),
            ]);
        let send = async |request: ProduceRequest| {
            single_result(single_result(self.call(9, request).await?.responses)?.partition_responses)
        };
        let retry = transactional_id.map(|_| request.clone());
        let mut result = send(request).await?;
        // If the producer's state has expired on the partition, the second attempt succeeds.
        if let Some(retry) = retry.filter(|_| result.error_code == ErrorCode::NotEnoughReplicas.code()) {
            result = send(retry).await?;
        }
        check(result.error_code, result.error_message, || {
            format!("writing to partition {partition} of {topic:?}")
        })?;
        Ok(result.base_offset)
    }

    pub async fn fetch(&self, fetch: Fetch) -> Result<Fetched, Error> {
        let Fetch { topic, partition, offset, max_bytes, .. } = &fetch;
        let wanted = FetchPartition::default()
            .with_partition(*partition)
            .with_fetch_offset(*offset)
            .with_partition_max_bytes(*max_bytes as i32);
        let request = FetchRequest::default()
            .with_max_wait_ms(millis(fetch.wait))
            .with_min_bytes(1)
            .with_isolation_level(fetch.is_committed_only.into())
            .with_topics(vec![
                FetchTopic::default().with_topic(text(topic).into()).with_partitions(vec![wanted]),
            ]);
        let response = self.fetch_within_quota(request).await?;
        check(response.error_code, None, || format!("reading {topic:?}"))?;
        let result = single_result(single_result(response.responses)?.partitions)?;
        if result.error_code == ErrorCode::OffsetOutOfRange.code() {
            let message = match self.offsets(topic, *partition).await? {
                held if *offset < held.start => {
                    format!("offset {offset} is before the start, {}", held.start)
                }
                held => format!("offset {offset} is past the end, {}", held.end),
            };
            return Err(Error::new(ErrorCode::OffsetOutOfRange, message));
        }
        check(result.error_code, None, || format!("reading partition {partition} of {topic:?}"))?;
        let aborted = result.aborted_transactions.into_iter().flatten();
        let unpacker = RecordUnpacker {
            from: Offset(*offset),
            aborted: aborted.map(|it| (ProducerId(it.producer_id.0), Offset(it.first_offset))).collect(),
            max_bytes: *max_bytes,
            max_inflated_bytes: self.ctx.shard.config.max_inflated_bytes,
        };
        let batches = result.records.unwrap_or_default();
        let unpacked = if unpacker.is_cheap(&batches) {
            unpacker.unpack(&batches)
        } else {
            self.ctx.shard.io.compute(move || unpacker.unpack(&batches)).await
        };
        let unpacked = unpacked.map_err(refused)?;
        Ok(Fetched {
            records: unpacked.records,
            next_offset: unpacked.next.0,
            high_watermark: result.high_watermark,
        })
    }

    /// Retries a throttled fetch, whose response holds only the throttle time. The JSON listener limits the
    /// wait to `connections.max.idle.ms`.
    async fn fetch_within_quota(&self, request: FetchRequest) -> Result<FetchResponse, Error> {
        let (ctx, shard) = (&self.ctx, &self.ctx.shard);
        loop {
            let response = self.call(12, request.clone()).await?;
            if response.throttle_time_ms == 0 || !response.responses.is_empty() {
                return Ok(response);
            }
            let ended = select(ctx.closing.wait().boxed_local(), shard.stopping.wait().boxed_local());
            unless(ended, ctx.client.wait_while_throttled(shard)).await.ok_or_else(|| {
                Error::new(ErrorCode::ThrottlingQuotaExceeded, "this client is over its consumer_byte_rate")
            })?;
        }
    }

    /// From the log's start to its high watermark.
    pub async fn offsets(&self, topic: &str, partition: i32) -> Result<Range<i64>, Error> {
        Ok(self.offset_at(topic, partition, EARLIEST).await?
            ..self.offset_at(topic, partition, LATEST).await?)
    }

    async fn offset_at(&self, topic: &str, partition: i32, timestamp: i64) -> Result<i64, Error> {
        let wanted =
            ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp);
        let wanted = ListOffsetsTopic::default().with_name(text(topic).into()).with_partitions(vec![wanted]);
        let response = self.call(6, ListOffsetsRequest::default().with_topics(vec![wanted])).await?;
        let result = single_result(single_result(response.topics)?.partitions)?;
        check(result.error_code, None, || {
            format!("looking up the offsets of partition {partition} of {topic:?}")
        })
        .map(|()| result.offset)
    }
}
