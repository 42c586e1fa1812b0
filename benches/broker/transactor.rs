//! A transactional producer with one request in flight, as a stream processor drives it.

use std::collections::BTreeMap;
use std::thread;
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
use crate::broker::{Broker, TIMEOUT};
use crate::client::{Client, batch_of, check, name};
use crate::cluster::until;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const TIMEOUT_MS: i32 = 600_000;
const RETRY_PAUSE: Duration = Duration::from_millis(1);
const VALUE: Bytes = Bytes::from_static(&[b'v'; 100]);

/// Of the transaction protocol.
#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    One,
    Two,
}

impl Version {
    fn either(self, one: i16, two: i16) -> i16 {
        if self == Self::One { one } else { two }
    }
}

pub struct Transactor {
    version: Version,
    /// Its transactional id, and also its group's name.
    id: StrBytes,
    producer: (i64, i16),
    /// The partitions that it writes to, by their leaders.
    partitions: BTreeMap<i32, Vec<i32>>,
    connections: BTreeMap<i32, Client>,
    coordinator: i32,
    group_coordinator: Option<i32>,
    pub committed: i32,
    /// How often it was answered with CONCURRENT_TRANSACTIONS.
    pub retries: usize,
}

impl Transactor {
    pub fn start(
        nodes: &BTreeMap<i32, &Broker>,
        id: String,
        partitions: BTreeMap<i32, Vec<i32>>,
        sends_offsets: bool,
        version: Version,
    ) -> Result<Self> {
        let connections = nodes.iter().map(|(&id, node)| Ok((id, Client::connect(node)?)));
        let mut new = Self {
            version,
            id: id.into(),
            producer: (-1, -1),
            partitions,
            connections: connections.collect::<Result<_>>()?,
            coordinator: -1,
            group_coordinator: None,
            committed: 0,
            retries: 0,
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

    /// Gives the time from EndTxn to its response.
    pub fn transact(&mut self) -> Result<Duration> {
        if self.version == Version::One {
            self.add_partitions()?;
        }
        let started = Instant::now();
        // Partitions that took their record recognise the repeat by its sequence.
        while !self.write()? {
            if started.elapsed() > TIMEOUT {
                return Err("the last transaction did not end".into());
            }
            self.retries += 1;
            thread::sleep(RETRY_PAUSE);
        }
        if let Some(group_coordinator) = self.group_coordinator {
            self.send_offset(group_coordinator)?;
        }
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone().into())
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1)
            .with_committed(true);
        let (sent, version) = (Instant::now(), self.version.either(1, 5));
        let response = self.node(self.coordinator)?.call(&request, version)?;
        check(response.error_code)?;
        if self.version == Version::Two {
            self.producer = (response.producer_id.0, response.producer_epoch);
        }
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

    /// One record to each partition, with all leaders at work at once. False if the last transaction is still ending.
    fn write(&mut self) -> Result<bool> {
        let sequence = if self.version == Version::One { self.committed } else { 0 };
        let records = batch_of([Bytes::from("key")].into_iter(), &VALUE, Some((self.producer, sequence)))?;
        let (version, mut codes) = (self.version.either(7, 12), Vec::new());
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
            self.node(leader)?.send(&request, version)?;
        }
        for leader in self.partitions.clone().into_keys() {
            let topics = self.node(leader)?.receive::<ProduceRequest>(version)?.responses;
            codes.extend(topics.iter().flat_map(|topic| &topic.partition_responses).map(|it| it.error_code));
        }
        if codes.contains(&ResponseError::ConcurrentTransactions.code()) {
            return Ok(false);
        }
        codes.into_iter().try_for_each(check).map(|()| true)
    }

    fn add_offsets(&mut self) -> Result<()> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone().into())
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1)
            .with_group_id(self.id.clone().into());
        check(self.node(self.coordinator)?.call(&request, 1)?.error_code)
    }

    fn send_offset(&mut self, group_coordinator: i32) -> Result<()> {
        if self.version == Version::One {
            self.add_offsets()?;
        }
        let offset =
            TxnOffsetCommitRequestPartition::default().with_committed_offset(i64::from(self.committed) + 1);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(name()).with_partitions(vec![offset]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone().into())
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1)
            .with_group_id(self.id.clone().into())
            .with_topics(vec![topic]);
        let version = self.version.either(2, 5);
        let topics = self.node(group_coordinator)?.call(&request, version)?.topics;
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
