//! The applications that write to the plain topics.

use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};

use super::client::{Clients, name};
use super::history::LOST;
use super::locator::Locator;
use super::plan::TopicPartition;
use super::producer::{Producer, Record};
use super::{TOPIC, consumer};
use crate::protocol::record::{BatchBuilder, Codec};
use crate::protocol::types::ErrorCode;

pub const PRODUCE_VERSION: i16 = 7;
pub const BROKER_PATIENCE_MS: i32 = 1000;
/// An application waits once a partition has this many batches that were not reported.
pub const MAX_BACKLOG: usize = 7;

pub fn start(clients: &Rc<Clients>) {
    clients.producers.update(|count| count + 1);
    clients.io.spawn("producer", produce(clients.clone()));
    for _ in 0..2 {
        clients.io.spawn("short-lived producers", produce_briefly(clients.clone()));
    }
    for partition in clients.plan.plain_partitions() {
        if partition.topic == TOPIC {
            clients.io.spawn("careless producer", produce_carelessly(clients.clone(), partition));
        }
        clients.consumers.update(|count| count + 1);
        clients.io.spawn("consumer", consumer::consume(clients.clone(), partition));
    }
}

/// `None` for an error that a client retries. Any other would reach its user.
pub fn check(code: i16, who: impl Display, asked: &str) -> Option<()> {
    let Some(error) = ErrorCode::try_from_code(code) else { return Some(()) };
    let means_loss = matches!(error, ErrorCode::OutOfOrderSequenceNumber | ErrorCode::OffsetOutOfRange);
    assert!(!means_loss, "{LOST}: {who} answers {asked} with {error:?}");
    assert!(error.is_retriable(), "{who} answers {asked} with {error:?}");
    None
}

pub fn records(clients: &Clients) -> Vec<Record> {
    (0..clients.pick(1..4)).map(|_| (None, Some(vec![7; clients.any(&[1, 30, 30, 900])]))).collect()
}

/// The plain partitions that exist, or are being made.
pub fn open_partitions(clients: &Clients) -> Vec<TopicPartition> {
    clients.plan.plain_partitions().filter(|&partition| clients.era(partition).is_some()).collect()
}

/// Lives as long as it can, and ends with a write to every partition.
async fn produce(clients: Rc<Clients>) {
    let write = async |producer: &Producer| {
        let mut is_last = false;
        while !is_last {
            clients.think(1000).await;
            is_last = clients.winding_down.is_set();
            for partition in open_partitions(&clients) {
                let count = if is_last { 1 } else { clients.any(&[0, 0, 0, 0, 1, 1, 2, 5]) };
                for _ in producer.backlog(partition)..MAX_BACKLOG.min(producer.backlog(partition) + count) {
                    producer.send(partition, records(&clients));
                }
            }
        }
        producer.flush().await;
    };
    loop {
        let producer = Producer::start(&clients).await;
        if producer.run(write(&producer)).await.is_some() {
            return clients.producers.update(|count| count - 1);
        }
    }
}

async fn produce_briefly(clients: Rc<Clients>) {
    while !clients.winding_down.is_set() {
        let producer = Producer::start(&clients).await;
        clients.think(3000).await;
        let mut partitions = open_partitions(&clients);
        partitions.retain(|_| clients.one_in(2));
        burst(&clients, producer, &partitions).await;
    }
}

/// The whole life of a producer: a few batches in quick succession. It may end before they are reported.
pub async fn burst(clients: &Clients, mut producer: Producer, partitions: &[TopicPartition]) {
    producer.sending_time = Duration::from_millis(clients.any(&[0, 10, 50, 50]));
    let longest_pause_us = clients.any(&[1, 3000, 10_000]);
    let write = async {
        for _ in 0..clients.pick(2..6) {
            partitions.iter().for_each(|&partition| _ = producer.send(partition, records(clients)));
            clients.io.sleep(Duration::from_micros(clients.pick(0..longest_pause_us))).await;
        }
        clients.io.timeout(clients.millis(0..8000), producer.flush()).await;
    };
    producer.run(write).await;
}

/// With acks=1 and no retries. It is promised little, and gives cut-off leaders tails that must go.
async fn produce_carelessly(clients: Rc<Clients>, partition: TopicPartition) {
    let locator = Locator::new(&clients);
    let mut leader = locator.find_leader(&clients, partition).await.0;
    loop {
        clients.think(1500).await;
        if clients.winding_down.is_set() {
            return;
        }
        let (mut batch, timestamp) = (BatchBuilder::new(Codec::None), clients.unique_timestamp());
        records(&clients).iter().for_each(|(_, value)| batch.push(timestamp, None, value.as_deref(), &[]));
        let data = PartitionProduceData::default()
            .with_index(partition.index as i32)
            .with_records(Some(batch.finish().unwrap().into_bytes()));
        let data =
            TopicProduceData::default().with_name(name(partition.topic)).with_partition_data(vec![data]);
        let request = ProduceRequest::default().with_acks(1).with_topic_data(vec![data]);
        let was_served = clients.expect_leader(partition, leader.node, "a write with acks=1");
        let reply = leader.call(PRODUCE_VERSION, &request.with_timeout_ms(BROKER_PATIENCE_MS)).await;
        let code = reply.map(|reply| reply.responses[0].partition_responses[0].error_code);
        match code.and_then(|code| check(code, partition, "a write with acks=1")) {
            Some(()) => was_served(),
            None => leader = locator.find_leader(&clients, partition).await.0,
        }
    }
}
