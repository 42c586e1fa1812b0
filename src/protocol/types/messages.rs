//! The records and offsets that programs pass to ringlane and get back, through any of its APIs.

use bytes::Bytes;

/// A record to be written. Null and empty differ, in keys, values and header values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Compaction keeps the latest record for each key.
    pub key: Option<Bytes>,
    /// `None` deletes the key from a compacted topic.
    pub value: Option<Bytes>,
    /// Names may repeat, and the order is kept.
    pub headers: Vec<(String, Option<Bytes>)>,
    /// Milliseconds since 1970. `None` stands for the time of writing.
    pub timestamp: Option<i64>,
}

impl Record {
    /// A record without a key.
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    /// Sets the key.
    #[must_use]
    pub fn key(self, key: impl Into<Bytes>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Bytes>) -> Self {
        self.headers.push((name.into(), Some(value.into())));
        self
    }

    /// Sets the time, in milliseconds since 1970.
    #[must_use]
    pub fn timestamp(self, timestamp: i64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }
}

/// A record that was read. Its keys and values keep the whole fetched buffer in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredRecord {
    /// Its offset in its partition.
    pub offset: i64,
    /// Milliseconds since 1970, or -1 if it has none.
    pub timestamp: i64,
    /// See [`Record::key`](Record#structfield.key).
    pub key: Option<Bytes>,
    /// See [`Record::value`].
    pub value: Option<Bytes>,
    /// See [`Record::headers`].
    pub headers: Vec<(String, Option<Bytes>)>,
}

/// An offset in one partition. For a consumer it is the next offset to read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionOffset {
    /// The topic's name.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// The offset.
    pub offset: i64,
}
