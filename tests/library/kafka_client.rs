//! The scenario's steps as Kafka's requests over TCP. It uses none of ringlane's code.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use serde_json::{Value, json};

use crate::rig::until;
use crate::transports::{bytes, headers, items, number, shown, text};

/// The error is Kafka's name for it.
type Outcome = Result<Value, String>;

pub struct Kafka(TcpStream);

impl Kafka {
    pub fn connect(address: SocketAddr) -> Self {
        Self(TcpStream::connect(address).unwrap())
    }

    fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.try_call(version, request).unwrap()
    }

    fn try_call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        let (mut frame, mut size) = (Vec::new(), [0; 4]);
        let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        header.encode(&mut frame, R::header_version(version)).unwrap();
        request.encode(&mut frame, version).unwrap();
        self.0.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat())?;
        self.0.read_exact(&mut size)?;
        let mut response = vec![0; u32::from_be_bytes(size) as usize];
        self.0.read_exact(&mut response)?;
        let mut response = Bytes::from(response);
        ResponseHeader::decode(&mut response, R::Response::header_version(version)).unwrap();
        Ok(R::Response::decode(&mut response, version).unwrap())
    }

    /// Whether it was done.
    pub fn set_retention(&mut self, topic: &'static str, days: i64) -> bool {
        let value = (days * 86_400_000).to_string();
        let config =
            AlterableConfig::default().with_name("retention.ms".into()).with_value(Some(value.into()));
        let topic = AlterConfigsResource::default().with_resource_type(2).with_resource_name(topic.into());
        let request = AlterConfigsRequest::default().with_resources(vec![topic.with_configs(vec![config])]);
        self.try_call(1, &request).is_ok_and(|response| response.responses[0].error_code == 0)
    }

    pub fn perform(&mut self, step: &Value) -> Outcome {
        let (group, member) = (name(&step["group"]), name(&step["member_id"]));
        match step["op"].as_str().unwrap() {
            "create_topic" => self.create_topic(step),
            "metadata" => Ok(self.metadata()),
            "produce" => self.produce(step),
            "fetch" => self.fetch(step),
            "join_group" => self.join_group(step),
            "heartbeat" => {
                let request = HeartbeatRequest::default().with_group_id(group).with_member_id(member);
                check(self.call(3, &request.with_generation_id(number(&step["generation"]))).error_code)
            }
            "leave_group" => {
                let request = LeaveGroupRequest::default().with_group_id(group).with_member_id(member);
                check(self.call(1, &request).error_code)
            }
            "commit_offsets" => {
                let only = &step["offsets"][0];
                let partition = OffsetCommitRequestPartition::default()
                    .with_partition_index(number(&only["partition"]))
                    .with_committed_offset(number(&only["offset"]));
                let topic = OffsetCommitRequestTopic::default()
                    .with_name(name(&only["topic"]))
                    .with_partitions(vec![partition]);
                let request = OffsetCommitRequest::default()
                    .with_group_id(group)
                    .with_member_id(member)
                    .with_generation_id_or_member_epoch(number(&step["generation"]))
                    .with_topics(vec![topic]);
                check(self.call(7, &request).topics[0].partitions[0].error_code)
            }
            "fetch_offsets" => {
                let response =
                    self.call(5, &OffsetFetchRequest::default().with_group_id(group).with_topics(None));
                let offsets = response.topics.iter().flat_map(|topic| {
                    topic.partitions.iter().map(|it| {
                        json!({ "topic": topic.name.as_str(), "partition": it.partition_index, "offset": it.committed_offset })
                    })
                });
                check(response.error_code).map(|_| json!({ "offsets": Value::from_iter(offsets) }))
            }
            other => panic!("no such step: {other}"),
        }
    }

    fn create_topic(&mut self, step: &Value) -> Outcome {
        let configs = step["configs"].as_object().into_iter().flatten().map(|(key, value)| {
            CreatableTopicConfig::default().with_name(key.clone().into()).with_value(Some(name(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(name(&step["topic"]))
            .with_num_partitions(number(&step["partitions"]))
            .with_replication_factor(number(&step["replicas"]))
            .with_configs(configs.collect());
        check(self.call(5, &CreateTopicsRequest::default().with_topics(vec![topic])).topics[0].error_code)
    }

    fn metadata(&mut self) -> Value {
        let ids = |nodes: &[BrokerId]| Value::from_iter(nodes.iter().map(|node| node.0));
        let topics =
            self.call(8, &MetadataRequest::default().with_topics(None)).topics.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|it| {
                    json!({
                        "partition": it.partition_index, "leader": it.leader_id.0,
                        "replicas": ids(&it.replica_nodes), "in_sync": ids(&it.isr_nodes),
                    })
                });
                json!({ "topic": topic.name.unwrap().as_str(), "partitions": Value::from_iter(partitions) })
            });
        json!({ "topics": Value::from_iter(topics) })
    }

    fn produce(&mut self, step: &Value) -> Outcome {
        let records = (0..).zip(items(&step["records"])).map(|(index, it)| Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: -1,
            producer_epoch: -1,
            timestamp_type: TimestampType::Creation,
            offset: index.into(),
            sequence: index - 1,
            timestamp: number(&it["timestamp"]),
            key: bytes(&it["key"]),
            value: bytes(&it["value"]),
            headers: headers(it).map(|(name, value)| (name.into(), value)).collect(),
        });
        let (mut batch, options) =
            (Vec::new(), RecordEncodeOptions { version: 2, compression: Compression::None });
        RecordBatchEncoder::encode(&mut batch, &Vec::from_iter(records), &options).unwrap();
        let data = PartitionProduceData::default()
            .with_index(number(&step["partition"]))
            .with_records(Some(batch.into()));
        let topic =
            TopicProduceData::default().with_name(name(&step["topic"])).with_partition_data(vec![data]);
        let request =
            ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic]);
        let result = &self.call(8, &request).responses[0].partition_responses[0];
        check(result.error_code).map(|_| json!({ "base_offset": result.base_offset }))
    }

    fn fetch(&mut self, step: &Value) -> Outcome {
        let offset = number(&step["offset"]);
        let partition = FetchPartition::default()
            .with_partition(number(&step["partition"]))
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default().with_topic(name(&step["topic"])).with_partitions(vec![partition]);
        let result =
            &self.call(11, &FetchRequest::default().with_topics(vec![topic])).responses[0].partitions[0];
        check(result.error_code)?;
        let batches =
            RecordBatchDecoder::decode_all(&mut result.records.clone().unwrap_or_default()).unwrap();
        let records = batches.into_iter().flat_map(|batch| batch.records).filter(|it| it.offset >= offset);
        let records = records.map(|it| shown(it.offset, it.timestamp, it.key, it.value, it.headers));
        Ok(json!({ "high_watermark": result.high_watermark, "records": Value::from_iter(records) }))
    }

    /// As the only member, which takes every partition of its one topic.
    fn join_group(&mut self, step: &Value) -> Outcome {
        let subscription =
            ConsumerProtocolSubscription::default().with_topics(vec![name(&step["topics"][0])]);
        let protocol = JoinGroupRequestProtocol::default()
            .with_name("range".into())
            .with_metadata(versioned(subscription));
        let request = JoinGroupRequest::default()
            .with_group_id(name(&step["group"]))
            .with_session_timeout_ms(number(&step["session_timeout_ms"]))
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol]);
        let joined = until("the coordinator", || {
            self.call(2, &FindCoordinatorRequest::default().with_key(name(&step["group"])));
            let response = self.call(3, &request);
            ResponseError::try_from_code(response.error_code)
                .is_none_or(|it| !it.is_retriable())
                .then_some(response)
        });
        check(joined.error_code)?;
        let metadata = self.metadata();
        let topic = items(&metadata["topics"]).find(|it| it["topic"] == step["topics"][0]).unwrap();
        let share = TopicPartition::default()
            .with_topic(name(&topic["topic"]))
            .with_partitions(items(&topic["partitions"]).map(|it| number(&it["partition"])).collect());
        let assignment =
            SyncGroupRequestAssignment::default().with_member_id(joined.member_id.clone()).with_assignment(
                versioned(ConsumerProtocolAssignment::default().with_assigned_partitions(vec![share])),
            );
        let request = SyncGroupRequest::default()
            .with_group_id(request.group_id)
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id)
            .with_assignments(vec![assignment]);
        let mut synced = self.call(3, &request);
        check(synced.error_code)?;
        let version = synced.assignment.get_i16();
        let share = &ConsumerProtocolAssignment::decode(&mut synced.assignment, version)
            .unwrap()
            .assigned_partitions[0];
        let partitions =
            share.partitions.iter().map(|it| json!({ "topic": share.topic.as_str(), "partition": it }));
        Ok(json!({
            "member_id": joined.member_id.as_str(), "generation": joined.generation_id,
            "partitions": Value::from_iter(partitions),
        }))
    }
}

fn name<T: From<StrBytes>>(field: &Value) -> T {
    StrBytes::from(text(field)).into()
}

fn versioned(message: impl Encodable) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0).unwrap();
    bytes.into()
}

/// Uses the codes in Kafka's protocol guide, so that the other transports' error names are checked too.
fn check(code: i16) -> Outcome {
    let name = match code {
        0 => return Ok(json!({})),
        1 => "OFFSET_OUT_OF_RANGE",
        3 => "UNKNOWN_TOPIC_OR_PARTITION",
        10 => "MESSAGE_TOO_LARGE",
        17 => "INVALID_TOPIC_EXCEPTION",
        22 => "ILLEGAL_GENERATION",
        24 => "INVALID_GROUP_ID",
        25 => "UNKNOWN_MEMBER_ID",
        26 => "INVALID_SESSION_TIMEOUT",
        32 => "INVALID_TIMESTAMP",
        36 => "TOPIC_ALREADY_EXISTS",
        37 => "INVALID_PARTITIONS",
        38 => "INVALID_REPLICATION_FACTOR",
        40 => "INVALID_CONFIG",
        87 => "INVALID_RECORD",
        other => return Err(format!("error {other}")),
    };
    Err(name.to_owned())
}
