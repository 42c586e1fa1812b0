//! The Fetch response, encoded by hand so that the log's buffers reach the socket without a copy.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use super::frame::FrameWriter;
use super::{RequestHead, ResponseFrame, WireError};
use crate::protocol::types::{ErrorCode, NodeId, Offset, ProducerId, TopicId};
use crate::protocol::varint;

const LOG_START_SINCE: i16 = 5;
const SESSIONS_SINCE: i16 = 7;
const READ_REPLICA_SINCE: i16 = 11;
const FLEXIBLE_SINCE: i16 = 12;
const TOPIC_IDS_SINCE: i16 = 13;

/// An estimate of the size of the response's own fields, of a topic's without its name, or of a partition's.
const ENTRY_BYTES: usize = 48;

#[derive(Clone, Debug, Default)]
pub struct FetchResponseData {
    pub error: Option<ErrorCode>,
    pub session_id: i32,
    pub throttle_time_ms: i32,
    pub topics: Vec<FetchedTopic>,
}

/// Sent by name or by id, as the version demands.
#[derive(Clone, Debug)]
pub struct FetchedTopic {
    pub name: StrBytes,
    pub id: TopicId,
    pub partitions: Vec<FetchedPartition>,
}

#[derive(Clone, Debug)]
pub struct FetchedPartition {
    pub index: i32,
    pub error: Option<ErrorCode>,
    pub high_watermark: Offset,
    pub last_stable_offset: Offset,
    pub log_start_offset: Offset,
    /// The producer and the first offset of each aborted transaction among the records.
    pub aborted: Vec<(ProducerId, Offset)>,
    pub preferred_read_replica: Option<NodeId>,
    /// Each buffer becomes a chunk of the frame, without a copy.
    pub records: Vec<Bytes>,
}

pub fn encode_fetch(head: &RequestHead, response: FetchResponseData) -> Result<ResponseFrame, WireError> {
    let version = head.version;
    let topic_bytes = |topic: &FetchedTopic| topic.name.len() + ENTRY_BYTES * (1 + topic.partitions.len());
    let capacity = ENTRY_BYTES + response.topics.iter().map(topic_bytes).sum::<usize>();
    let frame =
        FrameWriter::new(head.correlation_id, ApiKey::Fetch.response_header_version(version), capacity);
    let mut encoder = Encoder { frame, version };
    encoder.response(response)?;
    encoder.frame.finish()
}

struct Encoder {
    frame: FrameWriter,
    version: i16,
}

impl Encoder {
    fn response(&mut self, response: FetchResponseData) -> Result<(), WireError> {
        self.frame.out.put_i32(response.throttle_time_ms);
        if self.version >= SESSIONS_SINCE {
            self.error(response.error);
            self.frame.out.put_i32(response.session_id);
        }
        self.length(response.topics.len());
        for topic in response.topics {
            self.topic(topic)?;
        }
        self.no_tagged_fields();
        Ok(())
    }

    fn topic(&mut self, topic: FetchedTopic) -> Result<(), WireError> {
        if self.version >= TOPIC_IDS_SINCE {
            self.frame.out.put_slice(topic.id.0.as_bytes());
        } else {
            self.name(&topic.name)?;
        }
        self.length(topic.partitions.len());
        for partition in topic.partitions {
            self.partition(partition);
        }
        self.no_tagged_fields();
        Ok(())
    }

    fn partition(&mut self, partition: FetchedPartition) {
        const NO_PREFERRED_REPLICA: i32 = -1;
        self.frame.out.put_i32(partition.index);
        self.error(partition.error);
        self.frame.out.put_i64(partition.high_watermark.0);
        self.frame.out.put_i64(partition.last_stable_offset.0);
        if self.version >= LOG_START_SINCE {
            self.frame.out.put_i64(partition.log_start_offset.0);
        }
        self.length(partition.aborted.len());
        for (producer, first) in partition.aborted {
            self.frame.out.put_i64(producer.0);
            self.frame.out.put_i64(first.0);
            self.no_tagged_fields();
        }
        if self.version >= READ_REPLICA_SINCE {
            self.frame
                .out
                .put_i32(partition.preferred_read_replica.map_or(NO_PREFERRED_REPLICA, |node| node.0));
        }
        // Empty, never null: several clients fail on null.
        self.length(partition.records.iter().map(Bytes::len).sum());
        for chunk in partition.records {
            self.frame.splice(chunk);
        }
        self.no_tagged_fields();
    }

    fn error(&mut self, error: Option<ErrorCode>) {
        self.frame.out.put_i16(error.map_or(0, |error| error.code()));
    }

    fn name(&mut self, name: &str) -> Result<(), WireError> {
        if self.version >= FLEXIBLE_SINCE {
            self.length(name.len());
        } else {
            let length = i16::try_from(name.len()).map_err(|_| WireError::Encode {
                api: ApiKey::Fetch,
                version: self.version,
                cause: format!("a topic name has {} bytes", name.len()),
            })?;
            self.frame.out.put_i16(length);
        }
        self.frame.out.put_slice(name.as_bytes());
        Ok(())
    }

    /// A length too large for its field makes the frame too large as well, which `finish` refuses.
    fn length(&mut self, length: usize) {
        if self.version < FLEXIBLE_SINCE {
            return self.frame.out.put_i32(length as i32);
        }
        varint::put_unsigned(&mut self.frame.out, length + 1);
    }

    fn no_tagged_fields(&mut self) {
        if self.version >= FLEXIBLE_SINCE {
            self.frame.out.put_u8(0);
        }
    }
}
