//! The few requests that the load tool does not offer, on the benchmark's one topic.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use crate::Result;
use crate::broker::{Broker, TIMEOUT};
use crate::load::TOPIC;

const FETCH_BYTES: i32 = 4 << 20;

pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn connect(broker: &Broker) -> Result<Self> {
        let socket = TcpStream::connect(broker.address)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::new(socket)))
    }

    pub fn create_topic(&mut self, partitions: i32) -> Result<()> {
        self.create(partitions, 1, Vec::new())
    }

    pub fn create_replicated_topic(&mut self, partitions: usize, replicas: i16) -> Result<()> {
        let two_in_sync = CreatableTopicConfig::default()
            .with_name("min.insync.replicas".into())
            .with_value(Some("2".into()));
        self.create(partitions.try_into()?, replicas, vec![two_in_sync])
    }

    fn create(&mut self, partitions: i32, replicas: i16, configs: Vec<CreatableTopicConfig>) -> Result<()> {
        let topic = CreatableTopic::default()
            .with_name(name())
            .with_num_partitions(partitions)
            .with_replication_factor(replicas)
            .with_configs(configs);
        let response = self.call(&CreateTopicsRequest::default().with_topics(vec![topic]), 4)?;
        response.topics.iter().try_for_each(|topic| check(topic.error_code))
    }

    pub fn layout(&mut self) -> Result<MetadataResponse> {
        self.call(&MetadataRequest::default().with_topics(None), 1)
    }

    pub fn partitions(&mut self) -> Result<Vec<MetadataResponsePartition>> {
        let wanted = MetadataRequestTopic::default().with_name(Some(name()));
        let request =
            MetadataRequest::default().with_topics(Some(vec![wanted])).with_allow_auto_topic_creation(false);
        Ok(self.call(&request, 4)?.topics.into_iter().flat_map(|topic| topic.partitions).collect())
    }

    pub fn controller(&mut self) -> Result<i32> {
        let topic = TopicData::default()
            .with_topic_name(TopicName("__cluster_metadata".into()))
            .with_partitions(vec![PartitionData::default()]);
        let response = self.call(&DescribeQuorumRequest::default().with_topics(vec![topic]), 0)?;
        let quorum = response.topics.iter().flat_map(|topic| &topic.partitions).next();
        Ok(quorum.ok_or("the broker did not describe the quorum")?.leader_id.0)
    }

    pub fn elect_preferred_leaders(&mut self) -> Result<()> {
        check(self.call(&ElectLeadersRequest::default().with_topic_partitions(None), 1)?.error_code)
    }

    /// Sends one record to each, with acks=all, and gives those that acknowledged it.
    pub fn write_to(&mut self, partitions: &[i32]) -> Result<Vec<i32>> {
        let records = batch([Bytes::from("key")].into_iter(), &Bytes::from("value"))?;
        let data =
            |&index| PartitionProduceData::default().with_index(index).with_records(Some(records.clone()));
        let topic = TopicProduceData::default()
            .with_name(name())
            .with_partition_data(partitions.iter().map(data).collect());
        let request =
            ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic]);
        let entries =
            self.call(&request, 7)?.responses.into_iter().flat_map(|topic| topic.partition_responses);
        Ok(entries.filter(|entry| entry.error_code == 0).map(|entry| entry.index).collect())
    }

    pub fn replace_settings(&mut self, settings: &[(&'static str, &'static str)]) -> Result<()> {
        const TOPIC_RESOURCE: i8 = 2;
        let configs = settings.iter().map(|&(key, value)| {
            AlterableConfig::default().with_name(key.into()).with_value(Some(value.into()))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(TOPIC.into())
            .with_configs(configs.collect());
        let response = self.call(&AlterConfigsRequest::default().with_resources(vec![resource]), 1)?;
        response.responses.iter().try_for_each(|response| check(response.error_code))
    }

    /// Fails unless every partition is in service.
    pub fn end_offsets(&mut self, partitions: usize) -> Result<Vec<i64>> {
        self.offsets_at(partitions, -1)
    }

    pub fn offsets_at(&mut self, partitions: usize, timestamp: i64) -> Result<Vec<i64>> {
        let partitions = (0..partitions as i32).map(|index| {
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
        });
        let topic = ListOffsetsTopic::default().with_name(name()).with_partitions(partitions.collect());
        let response = self.call(&ListOffsetsRequest::default().with_topics(vec![topic]), 1)?;
        let entries = response.topics.iter().flat_map(|topic| &topic.partitions);
        entries.map(|entry| check(entry.error_code).map(|()| entry.offset)).collect()
    }

    /// One batch, with a record for each key.
    pub fn append(&mut self, keys: impl Iterator<Item = Bytes>, value: &Bytes) -> Result<()> {
        let partition = PartitionProduceData::default().with_records(Some(batch(keys, value)?));
        let topic = TopicProduceData::default().with_name(name()).with_partition_data(vec![partition]);
        let response = self.call(&ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic]), 7)?;
        response
            .responses
            .iter()
            .flat_map(|topic| &topic.partition_responses)
            .try_for_each(|entry| check(entry.error_code))
    }

    pub fn fetch(&mut self, offset: i64) -> Result<Vec<Record>> {
        let response = self.call(&fetch_from(offset), 4)?;
        let mut records = Vec::new();
        for entry in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            check(entry.error_code)?;
            let batches = RecordBatchDecoder::decode_all(&mut entry.records.unwrap_or_default())?;
            records.extend(batches.into_iter().flat_map(|batch| batch.records));
        }
        Ok(records)
    }

    pub fn call<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
        self.send(request, version)?;
        self.receive::<R>(version)
    }

    pub fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<()> {
        Ok(self.0.get_mut().write_all(&frame(request, version)?)?)
    }

    pub fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response> {
        let mut size = [0; 4];
        self.0.read_exact(&mut size)?;
        let mut response = vec![0; u32::from_be_bytes(size) as usize];
        self.0.read_exact(&mut response)?;
        let mut response = Bytes::from(response);
        ResponseHeader::decode(&mut response, R::Response::header_version(version))?;
        Ok(R::Response::decode(&mut response, version)?)
    }
}

pub fn frame<R: Request>(request: &R, version: i16) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    header.encode(&mut body, R::header_version(version))?;
    request.encode(&mut body, version)?;
    Ok([&u32::try_from(body.len())?.to_be_bytes()[..], &body].concat())
}

pub fn fetch_from(offset: i64) -> FetchRequest {
    let partition = FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(FETCH_BYTES);
    FetchRequest::default()
        .with_topics(vec![FetchTopic::default().with_topic(name()).with_partitions(vec![partition])])
}

fn batch(keys: impl Iterator<Item = Bytes>, value: &Bytes) -> Result<Bytes> {
    batch_of(keys, value, None)
}

/// `transaction` is a producer's id and epoch, and the first record's sequence.
pub fn batch_of(
    keys: impl Iterator<Item = Bytes>,
    value: &Bytes,
    transaction: Option<((i64, i16), i32)>,
) -> Result<Bytes> {
    let ((producer_id, producer_epoch), first_sequence) = transaction.unwrap_or(((-1, -1), -1));
    let timestamp = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis().try_into()?;
    let record = |(key, place): (Bytes, i32)| Record {
        transactional: transaction.is_some(),
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id,
        producer_epoch,
        timestamp_type: TimestampType::Creation,
        offset: place.into(),
        // The encoder keeps records in one batch only while their sequences follow on.
        sequence: first_sequence + place,
        timestamp,
        key: Some(key),
        value: Some(value.clone()),
        headers: Default::default(),
    };
    let (records, mut batch) = (keys.zip(0..).map(record).collect::<Vec<_>>(), bytes::BytesMut::new());
    RecordBatchEncoder::encode(
        &mut batch,
        &records,
        &RecordEncodeOptions { version: 2, compression: Compression::None },
    )?;
    Ok(batch.freeze())
}

pub fn name() -> TopicName {
    TopicName(TOPIC.into())
}

pub fn check(code: i16) -> Result<()> {
    code.err().map_or(Ok(()), |error| Err(format!("the broker answered {error}").into()))
}
