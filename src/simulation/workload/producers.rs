//! The producers that write to the plain topics: long-lived, short-lived and with `acks=1`. Also starts the consumers.

use std::rc::Rc;
use std::time::Duration;

use super::consumers;
use crate::protocol::record::{BatchBuilder, Codec};
use crate::simulation::client::context::SimClients;
use crate::simulation::client::metadata::MetadataCache;
use crate::simulation::client::producer::{KeyValue, SimProducer};
use crate::simulation::client::requests::produce_request;
use crate::simulation::client::requests::{PRODUCE_VERSION, check_error_code};
use crate::simulation::plan::{MAIN_TOPIC, TopicPartition};

/// An application waits once a partition has this many undelivered batches.
pub const MAX_BACKLOG: usize = 7;

pub fn start(clients: &Rc<SimClients>) {
    clients.running_producers.update(|count| count + 1);
    clients.io.spawn("producer", produce(clients.clone()));
    for _ in 0..2 {
        clients.io.spawn("short-lived producers", run_short_lived_producers(clients.clone()));
    }
    for partition in clients.plan.plain_partitions() {
        if partition.topic == MAIN_TOPIC {
            clients.io.spawn("acks=1 producer", produce_with_acks_1(clients.clone(), partition));
        }
        clients.running_consumers.update(|count| count + 1);
        clients.io.spawn("consumer", consumers::consume(clients.clone(), partition));
    }
}

pub fn random_records(clients: &SimClients) -> Vec<KeyValue> {
    (0..clients.random_in(1..4)).map(|_| (None, Some(vec![7; clients.choose(&[1, 30, 30, 900])]))).collect()
}

/// The plain partitions that exist or are being created.
pub fn open_partitions(clients: &SimClients) -> Vec<TopicPartition> {
    clients.plan.plain_partitions().filter(|&partition| clients.era(partition).is_some()).collect()
}

/// A long-lived producer, which is replaced only if it fails. It ends with a write to every partition.
async fn produce(clients: Rc<SimClients>) {
    let write = async |producer: &SimProducer| {
        let mut is_last = false;
        while !is_last {
            clients.wait_between_writes(1000).await;
            is_last = clients.winding_down.is_set();
            for partition in open_partitions(&clients) {
                let count = if is_last { 1 } else { clients.choose(&[0, 0, 0, 0, 1, 1, 2, 5]) };
                for _ in producer.backlog(partition)..MAX_BACKLOG.min(producer.backlog(partition) + count) {
                    producer.send(partition, random_records(&clients));
                }
            }
        }
        producer.flush().await;
    };
    loop {
        let producer = SimProducer::start(&clients).await;
        if producer.run(write(&producer)).await.is_some() {
            return clients.running_producers.update(|count| count - 1);
        }
    }
}

async fn run_short_lived_producers(clients: Rc<SimClients>) {
    while !clients.winding_down.is_set() {
        let producer = SimProducer::start(&clients).await;
        clients.wait_between_writes(3000).await;
        let mut partitions = open_partitions(&clients);
        partitions.retain(|_| clients.one_in(2));
        burst(&clients, producer, &partitions).await;
    }
}

/// Sends a few batches in quick succession, and drops the producer, possibly before they are delivered.
pub async fn burst(clients: &SimClients, mut producer: SimProducer, partitions: &[TopicPartition]) {
    producer.sending_time = Duration::from_millis(clients.choose(&[0, 10, 50, 50]));
    let longest_pause_us = clients.choose(&[1, 3000, 10_000]);
    let write = async {
        for _ in 0..clients.random_in(2..6) {
            partitions.iter().for_each(|&partition| _ = producer.send(partition, random_records(clients)));
            clients.io.sleep(Duration::from_micros(clients.random_in(0..longest_pause_us))).await;
        }
        clients.io.timeout(clients.random_millis(0..8000), producer.flush()).await;
    };
    producer.run(write).await;
}

/// Produces with `acks=1` and no retries. This leaves isolated leaders with log tails that they must truncate later.
async fn produce_with_acks_1(clients: Rc<SimClients>, partition: TopicPartition) {
    let metadata = MetadataCache::new(&clients);
    let mut leader = metadata.find_leader(&clients, partition).await.0;
    loop {
        clients.wait_between_writes(1500).await;
        if clients.winding_down.is_set() {
            return;
        }
        let (mut batch, timestamp) = (BatchBuilder::new(Codec::None), clients.unique_timestamp());
        random_records(&clients)
            .iter()
            .for_each(|(_, value)| batch.push(timestamp, None, value.as_deref(), &[]));
        let was_served = clients.expect_leader(partition, leader.node, "a write with acks=1");
        let response = leader.call(PRODUCE_VERSION, &produce_request(partition, batch, 1)).await;
        let code = response.map(|response| response.responses[0].partition_responses[0].error_code);
        match code.and_then(|code| check_error_code(code, partition, "a write with acks=1")) {
            Some(()) => was_served(),
            None => leader = metadata.find_leader(&clients, partition).await.0,
        }
    }
}
