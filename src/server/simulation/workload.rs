//! Producers and consumers, which retry as stock clients do and report all that they are told.

use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, InitProducerIdRequest, ListOffsetsRequest, ProduceRequest};

use super::PARTITIONS;
use super::client::{Clients, Connection, topic};
use super::history::{LOST, Witness};
use crate::record::{BatchBuilder, BatchHeader, Codec, batches};
use crate::types::{ErrorCode, Offset, ProducerId};

pub const PRODUCE_VERSION: i16 = 7;
const MAX_IN_FLIGHT: u64 = 3;
const BROKER_PATIENCE_MS: i32 = 1000;
const LATEST: i64 = -1;

pub fn start(clients: &Rc<Clients>) {
    clients.producers.set(PARTITIONS);
    clients.consumers.set(PARTITIONS);
    for partition in 0..PARTITIONS {
        clients.io.spawn("producer", produce(clients.clone(), partition));
        clients.io.spawn("careless producer", produce_carelessly(clients.clone(), partition));
        clients.io.spawn("consumer", consume(clients.clone(), partition));
    }
}

/// `None` for an error that a client retries. Any other would reach its user.
pub fn check(code: i16, partition: usize, asked: &str) -> Option<()> {
    let Some(error) = ErrorCode::try_from_code(code) else { return Some(()) };
    let means_loss = matches!(error, ErrorCode::OutOfOrderSequenceNumber | ErrorCode::OffsetOutOfRange);
    assert!(!means_loss, "{LOST}: partition {partition} answers {asked} with {error:?}");
    assert!(error.is_retriable(), "partition {partition} answers {asked} with {error:?}");
    None
}

/// Also returns how many records it has.
fn fill(clients: &Clients, mut batch: BatchBuilder) -> (Bytes, i32) {
    let (timestamp, count) = (clients.unique_timestamp(), clients.pick(1..4) as i32);
    for _ in 0..count {
        batch.push(timestamp, None, Some(&vec![7; clients.any(&[1, 30, 30, 900])]), &[]);
    }
    (batch.finish().unwrap().into_bytes(), count)
}

pub fn produce_request(partition: usize, acks: i16, batch: Bytes) -> ProduceRequest {
    let data = PartitionProduceData::default().with_index(partition as i32).with_records(Some(batch));
    let data = TopicProduceData::default().with_name(topic()).with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(acks).with_timeout_ms(BROKER_PATIENCE_MS).with_topic_data(vec![data])
}

pub fn fetch_request(partition: usize, epoch: i32, position: Offset, max_bytes: i32) -> FetchRequest {
    let wanted = FetchPartition::default()
        .with_partition(partition as i32)
        .with_current_leader_epoch(epoch)
        .with_fetch_offset(position.0)
        .with_partition_max_bytes(max_bytes);
    let wanted = FetchTopic::default().with_topic(topic()).with_partitions(vec![wanted]);
    FetchRequest::default().with_max_wait_ms(BROKER_PATIENCE_MS).with_min_bytes(1).with_topics(vec![wanted])
}

/// Idempotent, with acks=all.
async fn produce(clients: Rc<Clients>, partition: usize) {
    let (id, producer_epoch) = loop {
        let reply = clients.ask_any(1, &InitProducerIdRequest::default().with_transactional_id(None)).await;
        match reply.filter(|reply| check(reply.error_code, partition, "InitProducerId").is_some()) {
            Some(reply) => break (ProducerId(reply.producer_id.0), reply.producer_epoch),
            None => clients.back_off().await,
        }
    };
    let (mut sequence, mut epoch, mut is_last) = (0, 0, false);
    let mut leader = clients.find_leader(partition, &mut epoch).await;
    while !is_last {
        clients.think(600).await;
        is_last = clients.winding_down.is_set();
        // A partition takes any sequence from a producer that is new to it, so the first batch goes alone.
        let count = if sequence == 0 { 1 } else { clients.pick(1..MAX_IN_FLIGHT + 1) };
        let mut unanswered = VecDeque::new();
        for _ in 0..count {
            let (batch, records) =
                fill(&clients, BatchBuilder::new(Codec::None).with_producer(id, producer_epoch, sequence));
            sequence += records;
            unanswered.push_back(batch);
        }
        while deliver(&clients, &mut leader, partition, &mut unanswered).await.is_none() {
            clients.back_off().await;
            leader = clients.find_leader(partition, &mut epoch).await;
        }
    }
    clients.producers.update(|count| count - 1);
}

async fn deliver(
    clients: &Clients,
    leader: &mut Connection,
    partition: usize,
    unanswered: &mut VecDeque<Bytes>,
) -> Option<()> {
    for batch in unanswered.iter() {
        leader.send(PRODUCE_VERSION, &produce_request(partition, -1, batch.clone())).await?;
    }
    while let Some(batch) = unanswered.front() {
        let reply = leader.receive::<ProduceRequest>(PRODUCE_VERSION).await?;
        let reply = &reply.responses[0].partition_responses[0];
        check(reply.error_code, partition, "a write")?;
        let header =
            BatchHeader { base_offset: Offset(reply.base_offset), ..BatchHeader::parse(batch).unwrap() };
        clients.history.borrow_mut().observe(partition, &header, Witness::Acknowledgement);
        unanswered.pop_front();
    }
    Some(())
}

/// With acks=1 and no retries. It is promised nothing, and gives cut-off leaders tails that must go.
async fn produce_carelessly(clients: Rc<Clients>, partition: usize) {
    let mut leader = clients.find_leader(partition, &mut 0).await;
    loop {
        clients.think(1500).await;
        if clients.winding_down.is_set() {
            return;
        }
        let request = produce_request(partition, 1, fill(&clients, BatchBuilder::new(Codec::None)).0);
        let reply = leader.call(PRODUCE_VERSION, &request).await;
        let code = reply.map(|reply| reply.responses[0].partition_responses[0].error_code);
        if code.and_then(|code| check(code, partition, "a write with acks=1")).is_none() {
            leader = clients.find_leader(partition, &mut 0).await;
        }
    }
}

async fn consume(clients: Rc<Clients>, partition: usize) {
    let mut consumer = Consumer { clients: &clients, partition, epoch: 0, position: Offset(0) };
    consumer.read_until(|_| clients.reading_back.is_set()).await;
    consumer.position = Offset(0);
    consumer.read_until(|position| position >= clients.history.borrow().end(partition)).await;
    clients.consumers.update(|count| count - 1);
}

struct Consumer<'a> {
    clients: &'a Clients,
    partition: usize,
    epoch: i32,
    position: Offset,
}

impl Consumer<'_> {
    async fn read_until(&mut self, is_done: impl Fn(Offset) -> bool) {
        while !is_done(self.position) {
            let mut leader = self.clients.find_leader(self.partition, &mut self.epoch).await;
            let mut outcome = self.check_end(&mut leader).await;
            while outcome.is_some() && !is_done(self.position) {
                outcome = self.fetch(&mut leader).await;
            }
            self.clients.back_off().await;
        }
    }

    /// A new leader must not name an end before what its predecessor has served.
    async fn check_end(&self, leader: &mut Connection) -> Option<()> {
        let Self { partition, position, .. } = *self;
        let wanted = ListOffsetsPartition::default()
            .with_partition_index(partition as i32)
            .with_current_leader_epoch(self.epoch)
            .with_timestamp(LATEST);
        let wanted = ListOffsetsTopic::default().with_name(topic()).with_partitions(vec![wanted]);
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![wanted]);
        let reply = &leader.call(5, &request).await?.topics[0].partitions[0];
        if check(reply.error_code, partition, "ListOffsets").is_some() {
            let end = reply.offset;
            assert!(
                end >= position.0,
                "{LOST}: partition {partition} ends at {end}, and was read to {position}"
            );
        }
        Some(())
    }

    async fn fetch(&mut self, leader: &mut Connection) -> Option<()> {
        let partition = self.partition;
        let request = fetch_request(partition, self.epoch, self.position, self.clients.any(&[2000, 1 << 20]));
        let reply = &leader.call(11, &request).await?.responses[0].partitions[0];
        let start = self.clients.history.borrow().start[partition];
        if reply.error_code == ErrorCode::OffsetOutOfRange.code() && self.position < start {
            self.position = start;
            return Some(());
        }
        check(reply.error_code, partition, "a fetch")?;
        for batch in batches(reply.records.as_ref().unwrap()) {
            let (header, bytes) = batch.unwrap();
            header.check_crc(bytes).unwrap();
            assert_eq!(header.base_offset, self.position, "{LOST}: partition {partition} has a gap");
            self.clients.history.borrow_mut().observe(partition, &header, Witness::Consumer);
            self.position = header.next_offset();
        }
        Some(())
    }
}
