//! A transactional producer with one request in flight, as a stream processor drives it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::error::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::Result;
use crate::broker::Broker;
use crate::client::{Client, batch_of, check, name};
use crate::cluster::until;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const TIMEOUT_MS: i32 = 600_000;
const PRODUCE: i16 = 7;
const VALUE: Bytes = Bytes::from_static(&[b'v'; 100]);

pub struct Transactor {
    /// Its transactional id, and also its group's name.
    id: StrBytes,
    producer: (i64, i16),
    /// The partitions that it writes to, by their leaders.
    partitions: BTreeMap<i32, Vec<i32>>,
    connections: BTreeMap<i32, Client>,
    coordinator: i32,
    group_coordinator: Option<i32>,
    pub committed: i32,
}

impl Transactor {
    pub fn start(
        nodes: &BTreeMap<i32, Broker>,
        id: String,
        partitions: BTreeMap<i32, Vec<i32>>,
        sends_offsets: bool,
    ) -> Result<Self> {
        let connections = nodes.iter().map(|(&id, node)| Ok((id, Client::connect(node)?)));
        let mut new = Self {
            id: id.into(),
            producer: (-1, -1),
            partitions,
            connections: connections.collect::<Result<_>>()?,
            coordinator: -1,
            group_coordinator: None,
            committed: 0,
        };
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(new.id.clone().into()))
            .with_transaction_timeout_ms(TIMEOUT_MS);
        until("a transaction coordinator", || {
            new.coordinator = new.find(TRANSACTION_KEY)?;
            let response = new.node(new.coordinator)?.call(&request, 1)?;
            new.producer = (response.producer_id.0, response.producer_epoch);
            is_served(response.error_code)
        })?;
        if sends_offsets {
            new.group_coordinator = Some(new.find(GROUP_KEY)?);
            until("a group coordinator", || is_served(new.fetch_offset()?.error_code))?;
        }
        Ok(new)
    }

    /// Gives the time from EndTxn to its response. Nothing is retried, so CONCURRENT_TRANSACTIONS fails the run.
    pub fn transact(&mut self) -> Result<Duration> {
        self.add_partitions()?;
        self.write()?;
        if let Some(group_coordinator) = self.group_coordinator {
            self.send_offset(group_coordinator)?;
        }
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone().into())
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1)
            .with_committed(true);
        let sent = Instant::now();
        check(self.node(self.coordinator)?.call(&request, 1)?.error_code)?;
        self.committed += 1;
        Ok(sent.elapsed())
    }

    /// Until its group, if it has one, shows the offset of its last transaction.
    pub fn await_offset(&mut self) -> Result<()> {
        until("the last transaction's offset", || {
            if self.group_coordinator.is_none() {
                return Ok(true);
            }
            let offsets = self.fetch_offset()?.topics.into_iter().flat_map(|topic| topic.partitions);
            Ok(offsets.map(|each| each.committed_offset).eq([i64::from(self.committed)]))
        })
    }

    pub fn partitions(&self) -> impl Iterator<Item = i32> {
        self.partitions.values().flatten().copied()
    }

    fn node(&mut self, id: i32) -> Result<&mut Client> {
        Ok(self.connections.get_mut(&id).ok_or_else(|| format!("there is no node {id}"))?)
    }

    fn find(&mut self, key_type: i8) -> Result<i32> {
        let request = FindCoordinatorRequest::default().with_key(self.id.clone()).with_key_type(key_type);
        let (client, mut node) = (self.connections.values_mut().next().ok_or("no node is running")?, -1);
        until("a coordinator", || {
            let response = client.call(&request, 1)?;
            node = response.node_id.0;
            is_served(response.error_code)
        })?;
        Ok(node)
    }

    fn fetch_offset(&mut self) -> Result<OffsetFetchResponse> {
        let request = OffsetFetchRequest::default().with_group_id(self.id.clone().into()).with_topics(None);
        self.node(self.group_coordinator.ok_or("it has no group")?)?.call(&request, 5)
    }

    fn add_partitions(&mut self) -> Result<()> {
        let topic =
            AddPartitionsToTxnTopic::default().with_name(name()).with_partitions(self.partitions().collect());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone().into())
            .with_v3_and_below_producer_id(self.producer.0.into())
            .with_v3_and_below_producer_epoch(self.producer.1)
            .with_v3_and_below_topics(vec![topic]);
        let topics = self.node(self.coordinator)?.call(&request, 1)?.results_by_topic_v3_and_below;
        let mut entries = topics.iter().flat_map(|topic| &topic.results_by_partition);
        entries.try_for_each(|entry| check(entry.partition_error_code))
    }

    /// One record to each partition, with all leaders at work at once.
    fn write(&mut self) -> Result<()> {
        let records =
            batch_of([Bytes::from("key")].into_iter(), &VALUE, Some((self.producer, self.committed)))?;
        for (leader, indexes) in self.partitions.clone() {
            let data =
                |index| PartitionProduceData::default().with_index(index).with_records(Some(records.clone()));
            let topic = TopicProduceData::default()
                .with_name(name())
                .with_partition_data(indexes.into_iter().map(data).collect());
            let request = ProduceRequest::default()
                .with_transactional_id(Some(self.id.clone().into()))
                .with_acks(-1)
                .with_timeout_ms(30_000)
                .with_topic_data(vec![topic]);
            self.node(leader)?.send(&request, PRODUCE)?;
        }
        for leader in self.partitions.clone().into_keys() {
            let topics = self.node(leader)?.receive::<ProduceRequest>(PRODUCE)?.responses;
            let mut entries = topics.iter().flat_map(|topic| &topic.partition_responses);
            entries.try_for_each(|entry| check(entry.error_code))?;
        }
        Ok(())
    }

    fn send_offset(&mut self, group_coordinator: i32) -> Result<()> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone().into())
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1)
            .with_group_id(self.id.clone().into());
        check(self.node(self.coordinator)?.call(&request, 1)?.error_code)?;
        let offset =
            TxnOffsetCommitRequestPartition::default().with_committed_offset(i64::from(self.committed) + 1);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(name()).with_partitions(vec![offset]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone().into())
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1)
            .with_group_id(self.id.clone().into())
            .with_topics(vec![topic]);
        let topics = self.node(group_coordinator)?.call(&request, 2)?.topics;
        topics.iter().flat_map(|topic| &topic.partitions).try_for_each(|entry| check(entry.error_code))
    }
}

/// False for an error that a retry may cure.
fn is_served(code: i16) -> Result<bool> {
    match ResponseError::try_from_code(code) {
        Some(error) if error.is_retriable() => Ok(false),
        _ => check(code).map(|()| true),
    }
}
