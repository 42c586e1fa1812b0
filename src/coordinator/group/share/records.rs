//! A share group's records in `__consumer_offsets`. The format is ringlane's own.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::coordinator::state_machine::{FieldReader, FieldWriter, RecordFormatError, StateRecord};
use crate::protocol::types::{PartitionKey, TopicId};

/// These are far from the kinds of Kafka's keys.
const GROUP_KEY: i16 = 1000;
const MEMBER_KEY: i16 = 1001;
const STATE_KEY: i16 = 1002;
const PAGE_KEY: i16 = 1003;
const VERSION: i16 = 0;

pub enum ShareRecordKey {
    Group,
    Member(String),
    State(PartitionKey),
    Page(PartitionKey, u32),
}

impl ShareRecordKey {
    /// Returns the group's id too. `None` for a key of another kind.
    pub fn read(kind: i16, key: &mut FieldReader<'_>) -> Result<Option<(String, Self)>, RecordFormatError> {
        let partition = |key: &mut FieldReader<'_>| {
            Ok::<_, RecordFormatError>(PartitionKey { topic: TopicId(key.uuid()?), index: key.int32()? })
        };
        Ok(Some(match kind {
            GROUP_KEY => (key.text()?, Self::Group),
            MEMBER_KEY => (key.text()?, Self::Member(key.text()?)),
            STATE_KEY => (key.text()?, Self::State(partition(key)?)),
            PAGE_KEY => (key.text()?, Self::Page(partition(key)?, key.int32()?.cast_unsigned())),
            _ => return Ok(None),
        }))
    }

    pub(super) fn tombstone(&self, group: &str) -> StateRecord {
        let start = |kind| FieldWriter::versioned(kind).text(group);
        let of_partition = |kind, key: &PartitionKey| start(kind).uuid(key.topic.0).int32(key.index);
        let key = match self {
            Self::Group => start(GROUP_KEY),
            Self::Member(id) => start(MEMBER_KEY).text(id),
            Self::State(key) => of_partition(STATE_KEY, key),
            Self::Page(key, slot) => of_partition(PAGE_KEY, key).int32(slot.cast_signed()),
        };
        StateRecord { key: key.finish(), value: None, topic_id: None }
    }

    pub(super) fn record(&self, group: &str, value: &impl Serialize) -> StateRecord {
        let value =
            postcard::to_extend(value, FieldWriter::versioned(VERSION).finish()).expect("it can be encoded");
        StateRecord { value: Some(value), ..self.tombstone(group) }
    }
}

pub(super) fn read<T: DeserializeOwned>(value: &[u8]) -> Result<T, RecordFormatError> {
    FieldReader::versioned(value, VERSION)?;
    postcard::from_bytes(&value[size_of_val(&VERSION)..]).map_err(|_| RecordFormatError::Malformed)
}
