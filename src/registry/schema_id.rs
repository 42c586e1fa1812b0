//! How a record names its schema: before the key or the value, or in a header.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::protocol::types::StoredRecord;

const ID_MAGIC: u8 = 0;
const GUID_MAGIC: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SchemaId {
    Id(i32),
    Guid(Uuid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RecordPart {
    Key,
    Value,
}

impl RecordPart {
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }

    pub fn bytes_of(self, record: &StoredRecord) -> Option<&[u8]> {
        if self == Self::Key { &record.key } else { &record.value }.as_deref()
    }

    pub fn header_of(self, record: &StoredRecord) -> Option<&[u8]> {
        self.header_among(record.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref())))
    }

    /// Most keys are plain, and a plain one can begin like an id.
    pub fn may_have_schema(self, header: Option<&[u8]>, has_key_subject: bool) -> bool {
        self == Self::Value || has_key_subject || header.is_some()
    }

    /// The header with this part's id. If there is one, the part itself does not start with an id.
    pub fn header_among<'a>(
        self,
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    ) -> Option<&'a [u8]> {
        let wanted: &[u8] = match self {
            Self::Key => b"__key_schema_id",
            Self::Value => b"__value_schema_id",
        };
        headers.filter(|(name, _)| *name == wanted).last()?.1
    }
}

impl SchemaId {
    /// Also returns what follows the id.
    pub fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        match bytes.split_first()? {
            (&ID_MAGIC, rest) => {
                rest.split_first_chunk().map(|(id, rest)| (Self::Id(i32::from_be_bytes(*id)), rest))
            }
            (&GUID_MAGIC, rest) => {
                rest.split_first_chunk().map(|(id, rest)| (Self::Guid(Uuid::from_bytes(*id)), rest))
            }
            _ => None,
        }
    }

    pub fn prepend(id: i32, payload: &[u8]) -> Vec<u8> {
        [&[ID_MAGIC], &id.to_be_bytes()[..], payload].concat()
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}
