//! The keys of `__consumer_offsets` and the values of its offsets, in Kafka's format.

use super::{Committed, TopicBinding, TopicPartition};
use crate::coordinator::state_machine::{Entry, FormatError, Reader, Writer};
use crate::protocol::types::{TopicId, TopicName};

const OFFSET_KEY: i16 = 1;
const MEMBERSHIP_KEY: i16 = 2;
const WITH_EXPIRY: i16 = 1;
/// The newest that every lag monitor reads.
const WITH_LEADER_EPOCH: i16 = 3;
const NEWEST: i16 = 4;
/// Where Kafka keeps the id, in the newest version.
const TOPIC_ID_TAG: u32 = 0;

pub enum Key {
    Offset(String, TopicPartition),
    Membership(String),
    /// Of another group protocol. Its offsets are ordinary ones.
    Other,
}

impl Key {
    pub fn read(key: &[u8]) -> Result<Self, FormatError> {
        let mut key = Reader::new(key, false);
        Ok(match key.int16()? {
            0..=OFFSET_KEY => {
                let (group, topic, index) = (key.text()?, key.text()?, key.int32()?);
                TopicName::new(&topic).map_or(Self::Other, |topic| Self::Offset(group, (topic, index)))
            }
            MEMBERSHIP_KEY => Self::Membership(key.text()?),
            _ => Self::Other,
        })
    }
}

pub fn membership(group: &str, value: Option<Vec<u8>>) -> Entry {
    Entry { key: Writer::versioned(MEMBERSHIP_KEY).text(group).finish(), value, topic_id: None }
}

pub fn offset(group: &str, (topic, index): &TopicPartition, committed: Option<&Committed>) -> Entry {
    let value = committed.map(
        |Committed { offset, leader_epoch, metadata, commit_ms, expire_ms, .. }| match expire_ms {
            Some(expire_ms) => Writer::versioned(WITH_EXPIRY)
                .int64(*offset)
                .text(metadata)
                .int64(*commit_ms)
                .int64(*expire_ms),
            None => Writer::versioned(WITH_LEADER_EPOCH)
                .int64(*offset)
                .int32(*leader_epoch)
                .text(metadata)
                .int64(*commit_ms),
        },
    );
    let key = Writer::versioned(OFFSET_KEY).text(group).text(topic).int32(*index);
    let topic_id = committed.and_then(|committed| committed.topic.id());
    Entry { key: key.finish(), value: value.map(Writer::finish), topic_id }
}

pub fn read_offset(value: &[u8]) -> Result<Committed, FormatError> {
    let (version, mut value) = Reader::versioned(value, NEWEST)?;
    Ok(Committed {
        offset: value.int64()?,
        leader_epoch: if version >= WITH_LEADER_EPOCH { value.int32()? } else { -1 },
        metadata: value.text()?,
        commit_ms: value.int64()?,
        expire_ms: if version == WITH_EXPIRY { Some(value.int64()?).filter(|&ms| ms != -1) } else { None },
        topic: match value.tag(TOPIC_ID_TAG)?.as_mut().map(Reader::uuid).transpose()? {
            Some(id) if !id.is_nil() => TopicBinding::Stored(TopicId(id)),
            _ => TopicBinding::Missing,
        },
    })
}
