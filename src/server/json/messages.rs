//! The requests and responses of the JSON listener.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use crate::config::Secret;
use crate::protocol::types::{Error, ErrorCode, Record, StoredRecord};

/// Error messages are truncated, since they may quote the client's input.
const MAX_MESSAGE_CHARS: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum JsonRequest {
    Authenticate {
        username: Option<String>,
        password: Option<Secret>,
        token: Option<Secret>,
    },
    CreateTopic {
        topic: String,
        partitions: Option<i32>,
        replicas: Option<i16>,
        #[serde(default)]
        configs: BTreeMap<String, Value>,
    },
    Metadata {
        topic: Option<String>,
        topics: Option<Vec<String>>,
    },
    Produce {
        topic: String,
        partition: i32,
        records: Vec<NewRecord>,
    },
    Fetch {
        topic: String,
        partition: i32,
        offset: i64,
        max_bytes: Option<usize>,
        #[serde(default)]
        max_wait_ms: u64,
        #[serde(default)]
        read_uncommitted: bool,
    },
    JoinGroup {
        group: String,
        topics: Vec<String>,
        #[serde(default)]
        member_id: String,
        session_timeout_ms: Option<u64>,
    },
    Heartbeat {
        group: String,
        member_id: String,
        generation: i32,
    },
    LeaveGroup {
        group: String,
        member_id: String,
    },
    CommitOffsets {
        group: String,
        #[serde(default)]
        member_id: String,
        generation: Option<i32>,
        offsets: Vec<JsonOffset>,
    },
    FetchOffsets {
        group: String,
    },
}

struct Base64(Bytes);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewRecord {
    key: Option<Base64>,
    value: Option<Base64>,
    #[serde(default)]
    headers: Vec<Header>,
    timestamp: Option<i64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    name: String,
    value: Option<Base64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JsonOffset {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

#[derive(Serialize)]
pub struct ReadRecord {
    offset: i64,
    timestamp: i64,
    key: Option<Base64>,
    value: Option<Base64>,
    headers: Vec<Header>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum JsonResponse {
    Done {},
    Produced {
        base_offset: i64,
    },
    Fetched {
        high_watermark: i64,
        records: Vec<ReadRecord>,
        /// Sent only if it is not the offset after the last record.
        #[serde(skip_serializing_if = "Option::is_none")]
        next_offset: Option<i64>,
    },
    Joined {
        member_id: String,
        generation: i32,
        partitions: Vec<Value>,
    },
    Offsets {
        offsets: Vec<JsonOffset>,
    },
    Metadata {
        nodes: Vec<Value>,
        topics: Vec<Value>,
    },
    Failed {
        error: String,
        message: String,
    },
}

/// A request's `id`, as text. A tree of JSON can take a hundred times the memory that its line is charged.
pub type RequestId = Option<Box<RawValue>>;

/// Returns the line's `id`, if it has one, even when the request is invalid.
pub fn parse(line: &[u8]) -> (RequestId, Result<JsonRequest, Error>) {
    let invalid = |cause: &dyn std::fmt::Display| Error::new(ErrorCode::InvalidRequest, cause);
    match serde_json::from_slice(line) {
        Ok(Value::Object(mut fields)) => {
            let id = fields.remove("id").map(|id| to_raw_value(&id).expect("keys are text"));
            (id, request(fields).map_err(|cause| invalid(&cause)))
        }
        Ok(_) => (None, Err(invalid(&"a request is a JSON object"))),
        Err(cause) => (None, Err(invalid(&format_args!("the line is not JSON: {cause}")))),
    }
}

/// Deserialises `{op: fields}`, because serde cannot name the invalid field of an internally tagged enum.
fn request(mut fields: Map<String, Value>) -> Result<JsonRequest, String> {
    let Some(Value::String(op)) = fields.remove("op") else {
        return Err("a request needs an `op`, such as \"fetch\"".to_owned());
    };
    serde_path_to_error::deserialize(Value::from_iter([(op, fields)])).map_err(|error| {
        let is_in_a_field = error.path().iter().len() > 1;
        match error.path().to_string().split_once('.').filter(|_| is_in_a_field) {
            Some((_op, field)) => format!("{field}: {}", error.inner()),
            None => error.inner().to_string(),
        }
    })
}

pub fn print(id: RequestId, result: Result<JsonResponse, Error>) -> Vec<u8> {
    #[derive(Serialize)]
    struct Envelope {
        id: RequestId,
        ok: bool,
        #[serde(flatten)]
        result: JsonResponse,
    }
    let failed = |error: Error| JsonResponse::Failed {
        error: error.name(),
        message: error.message().chars().take(MAX_MESSAGE_CHARS).collect(),
    };
    let mut line =
        serde_json::to_vec(&Envelope { id, ok: result.is_ok(), result: result.unwrap_or_else(failed) })
            .expect("keys are text");
    line.push(b'\n');
    line
}

impl JsonResponse {
    /// An estimate of the encoded size. It is 0 for responses that are always small.
    pub fn size_bytes(&self) -> usize {
        const ITEM_BYTES: usize = 100;
        let len = |field: &Option<Base64>| ITEM_BYTES + field.as_ref().map_or(0, |field| field.0.len());
        let record = |it: &ReadRecord| {
            len(&it.key)
                + len(&it.value)
                + it.headers.iter().map(|it| it.name.len() + len(&it.value)).sum::<usize>()
        };
        match self {
            Self::Fetched { records, .. } => records.iter().map(record).sum(),
            Self::Offsets { offsets } => ITEM_BYTES * offsets.len(),
            Self::Metadata { topics, .. } => {
                ITEM_BYTES
                    * topics.iter().filter_map(|it| it["partitions"].as_array()).map(Vec::len).sum::<usize>()
            }
            _ => 0,
        }
    }
}

impl From<NewRecord> for Record {
    fn from(NewRecord { key, value, headers, timestamp }: NewRecord) -> Self {
        let headers = headers.into_iter().map(|header| (header.name, header.value.map(|it| it.0)));
        Self { key: key.map(|it| it.0), value: value.map(|it| it.0), headers: headers.collect(), timestamp }
    }
}

impl From<StoredRecord> for ReadRecord {
    fn from(StoredRecord { offset, timestamp, key, value, headers }: StoredRecord) -> Self {
        let headers = headers.into_iter().map(|(name, value)| Header { name, value: value.map(Base64) });
        Self { offset, timestamp, key: key.map(Base64), value: value.map(Base64), headers: headers.collect() }
    }
}

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let decoded = STANDARD.decode(String::deserialize(deserializer)?);
        decoded.map(|bytes| Self(bytes.into())).map_err(|cause| {
            serde::de::Error::custom(format_args!("keys and values are base64 or null: {cause}"))
        })
    }
}
