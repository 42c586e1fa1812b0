//! The keys of `__consumer_offsets` and the values of its offsets, in Kafka's format.

use super::consumer::ConsumerRecordKey;
use super::share::ShareRecordKey;
use super::{CommittedOffset, TopicBinding, TopicPartition};
use crate::coordinator::state_machine::{FieldReader, FieldWriter, RecordFormatError, StateRecord};
use crate::protocol::types::{TopicId, TopicName};

const OFFSET_KEY: i16 = 1;
const MEMBERSHIP_KEY: i16 = 2;
const WITH_EXPIRY: i16 = 1;
/// The newest version that every lag monitor can read.
const WITH_LEADER_EPOCH: i16 = 3;
const NEWEST: i16 = 4;
/// The tagged field in which Kafka's newest version stores the topic id.
const TOPIC_ID_TAG: u32 = 0;

pub enum RecordKey {
    Offset(String, TopicPartition),
    Membership(String),
    ConsumerGroup(String, ConsumerRecordKey),
    ShareGroup(String, ShareRecordKey),
    /// A record of another group protocol. Such groups store their offsets in ordinary offset records.
    Other,
}

impl RecordKey {
    pub fn read(key: &[u8]) -> Result<Self, RecordFormatError> {
        let mut key = FieldReader::new(key, false);
        Ok(match key.int16()? {
            0..=OFFSET_KEY => {
                let (group, topic, index) = (key.text()?, key.text()?, key.int32()?);
                TopicName::new(&topic).map_or(Self::Other, |topic| Self::Offset(group, (topic, index)))
            }
            MEMBERSHIP_KEY => Self::Membership(key.text()?),
            kind => match ConsumerRecordKey::read(kind, &mut key)? {
                Some((id, key)) => Self::ConsumerGroup(id, key),
                None => ShareRecordKey::read(kind, &mut key)?
                    .map_or(Self::Other, |(id, key)| Self::ShareGroup(id, key)),
            },
        })
    }
}

pub fn membership(group: &str, value: Option<Vec<u8>>) -> StateRecord {
    StateRecord { key: FieldWriter::versioned(MEMBERSHIP_KEY).text(group).finish(), value, topic_id: None }
}

pub fn offset(
    group: &str,
    (topic, index): &TopicPartition,
    committed: Option<&CommittedOffset>,
) -> StateRecord {
    let value =
        committed.map(|CommittedOffset { offset, leader_epoch, metadata, commit_ms, expire_ms, .. }| {
            match expire_ms {
                Some(expire_ms) => FieldWriter::versioned(WITH_EXPIRY)
                    .int64(*offset)
                    .text(metadata)
                    .int64(*commit_ms)
                    .int64(*expire_ms),
                None => FieldWriter::versioned(WITH_LEADER_EPOCH)
                    .int64(*offset)
                    .int32(*leader_epoch)
                    .text(metadata)
                    .int64(*commit_ms),
            }
        });
    let key = FieldWriter::versioned(OFFSET_KEY).text(group).text(topic).int32(*index);
    let topic_id = committed.and_then(|committed| committed.topic.id());
    StateRecord { key: key.finish(), value: value.map(FieldWriter::finish), topic_id }
}

pub fn read_offset(value: &[u8]) -> Result<CommittedOffset, RecordFormatError> {
    let (version, mut value) = FieldReader::versioned(value, NEWEST)?;
    Ok(CommittedOffset {
        offset: value.int64()?,
        leader_epoch: if version >= WITH_LEADER_EPOCH { value.int32()? } else { -1 },
        metadata: value.text()?,
        commit_ms: value.int64()?,
        expire_ms: if version == WITH_EXPIRY { Some(value.int64()?).filter(|&ms| ms != -1) } else { None },
        topic: match value.tag(TOPIC_ID_TAG)?.as_mut().map(FieldReader::uuid).transpose()? {
            Some(id) if !id.is_nil() => TopicBinding::Stored(TopicId(id)),
            _ => TopicBinding::Missing,
        },
    })
}
