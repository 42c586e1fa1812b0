//! The responses to ShareFetch, ShareAcknowledge and DescribeShareGroupOffsets. They are encoded by hand, for the
//! versions that `kafka-protocol` lacks and so that the log's buffers reach the socket without a copy.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::describe_share_group_offsets_response::DescribeShareGroupOffsetsResponsePartition;
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{ApiKey, DescribeShareGroupOffsetsResponse};
use kafka_protocol::protocol::Encodable;
use serde::{Deserialize, Serialize};

use super::frame::FrameWriter;
use super::{RequestHead, ResponseFrame, WireError};
use crate::protocol::types::{Error, ErrorCode, LeaderEpoch, NodeId, PartitionKey};
use crate::protocol::varint;

const ACKNOWLEDGE_HAS_LOCK_TIMEOUT_SINCE: i16 = 2;
const LAG_SINCE: i16 = 1;
/// The lag follows a partition's index, start offset and leader epoch.
const LAG_POSITION: usize = 16;
/// ringlane's own tag, far from Kafka's.
const BACKLOG_TAG: i32 = 1000;
const NO_TAGS: u8 = 0;

#[derive(Default)]
pub struct ShareResponseData {
    pub throttle_time_ms: i32,
    pub error: Option<Error>,
    pub lock_timeout_ms: i32,
    pub partitions: BTreeMap<PartitionKey, SharePartitionData>,
    /// The leaders that `partitions` name.
    pub endpoints: Vec<MetadataResponseBroker>,
}

#[derive(Default)]
pub struct SharePartitionData {
    pub fetch_error: Option<ErrorCode>,
    pub acknowledge_error: Option<Error>,
    pub new_leader: Option<(NodeId, LeaderEpoch)>,
    /// Each buffer becomes a chunk of the frame, without a copy.
    pub records: Vec<Bytes>,
    /// With their delivery counts.
    pub acquired: Vec<(Range<i64>, u8)>,
}

/// `head` is that of a ShareFetch or of a ShareAcknowledge.
pub fn encode_share_response(
    head: &RequestHead,
    response: ShareResponseData,
) -> Result<ResponseFrame, WireError> {
    let (mut frame, is_fetch) = (new_frame(head), head.api == ApiKey::ShareFetch);
    frame.out.put_i32(response.throttle_time_ms);
    put_error(&mut frame.out, response.error.as_ref());
    if is_fetch || head.version >= ACKNOWLEDGE_HAS_LOCK_TIMEOUT_SINCE {
        frame.out.put_i32(response.lock_timeout_ms);
    }
    let partitions = Vec::from_iter(response.partitions);
    let topics = partitions.chunk_by(|one, other| one.0.topic == other.0.topic);
    put_length(&mut frame.out, topics.clone().count());
    for topic in topics {
        frame.out.put_slice(topic[0].0.topic.0.as_bytes());
        put_length(&mut frame.out, topic.len());
        topic.iter().for_each(|(key, partition)| put_partition(&mut frame, key.index, partition, is_fetch));
        frame.out.put_u8(NO_TAGS);
    }
    put_length(&mut frame.out, response.endpoints.len());
    for MetadataResponseBroker { node_id, host, port, rack, .. } in response.endpoints {
        frame.out.put_i32(node_id.0);
        put_text(&mut frame.out, Some(&host));
        frame.out.put_i32(port);
        put_text(&mut frame.out, rack.as_deref());
        frame.out.put_u8(NO_TAGS);
    }
    frame.out.put_u8(NO_TAGS);
    frame.finish()
}

fn put_partition(frame: &mut FrameWriter, index: i32, partition: &SharePartitionData, is_fetch: bool) {
    frame.out.put_i32(index);
    if is_fetch {
        frame.out.put_i16(partition.fetch_error.map_or(0, |code| code.code()));
        put_text(&mut frame.out, None);
    }
    put_error(&mut frame.out, partition.acknowledge_error.as_ref());
    let (leader, epoch) = partition.new_leader.unwrap_or((NodeId(-1), LeaderEpoch(-1)));
    frame.out.put_i32(leader.0);
    frame.out.put_i32(epoch.0);
    frame.out.put_u8(NO_TAGS);
    if is_fetch {
        put_length(&mut frame.out, partition.records.iter().map(Bytes::len).sum());
        partition.records.iter().for_each(|chunk| frame.splice(chunk.clone()));
        put_length(&mut frame.out, partition.acquired.len());
        for (offsets, deliveries) in &partition.acquired {
            frame.out.put_i64(offsets.start);
            frame.out.put_i64(offsets.end - 1);
            frame.out.put_i16((*deliveries).into());
            frame.out.put_u8(NO_TAGS);
        }
    }
    frame.out.put_u8(NO_TAGS);
}

/// What a share group has left to do in one partition. It travels as JSON in a tagged field, which other clients
/// skip.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShareBacklog {
    /// All unfinished records, those counted below included. `None` if the partition's leader did not respond.
    pub lag: Option<u64>,
    pub in_flight: u64,
    pub waiting: u64,
    pub dead_letters: u64,
    pub problem: Option<String>,
}

impl ShareBacklog {
    pub fn add_to(&self, partition: &mut DescribeShareGroupOffsetsResponsePartition) {
        let json = serde_json::to_vec(self).expect("it has only numbers and text");
        partition.unknown_tagged_fields.insert(BACKLOG_TAG, json.into());
    }

    pub fn of(partition: &DescribeShareGroupOffsetsResponsePartition) -> Option<Self> {
        serde_json::from_slice(partition.unknown_tagged_fields.get(&BACKLOG_TAG)?).ok()
    }
}

pub fn encode_share_offsets(
    head: &RequestHead,
    response: &DescribeShareGroupOffsetsResponse,
) -> Result<ResponseFrame, WireError> {
    let mut frame = new_frame(head);
    let out = &mut frame.out;
    out.put_i32(response.throttle_time_ms);
    put_length(out, response.groups.len());
    for group in &response.groups {
        put_text(out, Some(&group.group_id));
        put_length(out, group.topics.len());
        for topic in &group.topics {
            put_text(out, Some(&topic.topic_name));
            out.put_slice(topic.topic_id.as_bytes());
            put_length(out, topic.partitions.len());
            for partition in &topic.partitions {
                let position = out.len() + LAG_POSITION;
                let failure = |cause| WireError::Encode {
                    api: head.api,
                    version: head.version,
                    cause: format!("{cause:#}"),
                };
                partition.encode(out, 0).map_err(failure)?;
                if head.version >= LAG_SINCE {
                    let lag = ShareBacklog::of(partition).and_then(|it| it.lag).map_or(-1, u64::cast_signed);
                    out.splice(position..position, lag.to_be_bytes());
                }
            }
            out.put_u8(NO_TAGS);
        }
        out.put_i16(group.error_code);
        put_text(out, group.error_message.as_deref());
        out.put_u8(NO_TAGS);
    }
    out.put_u8(NO_TAGS);
    frame.finish()
}

fn new_frame(head: &RequestHead) -> FrameWriter {
    FrameWriter::new(head.correlation_id, head.api.response_header_version(head.version), 128)
}

fn put_error(out: &mut Vec<u8>, error: Option<&Error>) {
    out.put_i16(error.map_or(0, Error::code));
    put_text(out, error.map(Error::message));
}

fn put_text(out: &mut Vec<u8>, text: Option<&str>) {
    varint::put_unsigned(out, text.map_or(0, |text| text.len() + 1));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

fn put_length(out: &mut Vec<u8>, length: usize) {
    varint::put_unsigned(out, length + 1);
}
