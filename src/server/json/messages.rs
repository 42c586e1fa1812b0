//! The requests and responses of the JSON listener.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::config::Secret;
use crate::protocol::types::{Error, ErrorCode, PartitionOffset, Record, StoredRecord};
use crate::server::operation::{
    Credentials, Fetch, Fetched, JoinGroup, Membership, Metadata, NewTopic, OperationSession,
};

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
    topic: String,
    partition: i32,
    offset: i64,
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

/// Returns the line's `id`, if it has one, even when the request is invalid.
pub fn parse(line: &[u8]) -> (Value, Result<JsonRequest, Error>) {
    let invalid = |cause: &dyn std::fmt::Display| Error::new(ErrorCode::InvalidRequest, cause);
    match serde_json::from_slice(line) {
        Ok(Value::Object(mut fields)) => {
            (fields.remove("id").unwrap_or_default(), request(fields).map_err(|cause| invalid(&cause)))
        }
        Ok(_) => (Value::Null, Err(invalid(&"a request is a JSON object"))),
        Err(cause) => (Value::Null, Err(invalid(&format_args!("the line is not JSON: {cause}")))),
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

pub fn print(id: Value, result: Result<JsonResponse, Error>) -> Vec<u8> {
    #[derive(Serialize)]
    struct Envelope {
        id: Value,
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

impl JsonRequest {
    pub async fn perform(self, session: &OperationSession) -> Result<JsonResponse, Error> {
        let member = |group: String, member_id, generation| Membership {
            member_id,
            generation,
            ..Membership::outsider(group)
        };
        if !matches!(self, Self::Authenticate { .. }) {
            session.check_authenticated()?;
        }
        match self {
            Self::Authenticate { username, password, token } => {
                let credentials = match (username, password, token) {
                    (Some(user), Some(password), None) => Credentials::Password(user, password),
                    (None, None, Some(token)) => Credentials::Token(token),
                    _ => {
                        let problem = "`authenticate` takes `username` and `password`, or `token`";
                        return Err(Error::new(ErrorCode::InvalidRequest, problem));
                    }
                };
                session.authenticate(&credentials).await?
            }
            Self::CreateTopic { topic, partitions, replicas, configs } => {
                let topic = NewTopic::new(topic)
                    .partitions(partitions.unwrap_or(-1))
                    .replicas(replicas.unwrap_or(-1));
                let set = |topic: NewTopic, (key, value): (String, Value)| {
                    topic.set(key, value.as_str().map_or(value.to_string(), str::to_owned))
                };
                session.create_topic(configs.into_iter().fold(topic, set)).await?;
            }
            Self::Metadata { topic, topics } => {
                let names = (topic.is_some() || topics.is_some())
                    .then(|| topics.into_iter().flatten().chain(topic).collect::<Vec<_>>());
                return session.metadata(names.as_deref()).await.map(metadata_response);
            }
            Self::Produce { topic, partition, records } => {
                let base_offset = session
                    .produce(&topic, partition, records.into_iter().map(Record::from).collect())
                    .await?;
                return Ok(JsonResponse::Produced { base_offset });
            }
            Self::Fetch { topic, partition, offset, max_bytes, max_wait_ms, read_uncommitted } => {
                let fetch = Fetch::new(topic, partition, offset).wait(Duration::from_millis(max_wait_ms));
                let fetch = max_bytes.into_iter().fold(fetch, Fetch::max_bytes);
                let Fetched { records, next_offset, high_watermark } =
                    session.fetch(if read_uncommitted { fetch.uncommitted() } else { fetch }).await?;
                let next_offset = Some(next_offset)
                    .filter(|&next| next != records.last().map_or(offset, |last| last.offset + 1));
                return Ok(JsonResponse::Fetched {
                    high_watermark,
                    records: records.into_iter().map(ReadRecord::from).collect(),
                    next_offset,
                });
            }
            Self::JoinGroup { group, topics, member_id, session_timeout_ms } => {
                let join = JoinGroup::new(group, topics).member_id(member_id);
                let join = session_timeout_ms
                    .map(Duration::from_millis)
                    .into_iter()
                    .fold(join, JoinGroup::session_timeout);
                let Membership { member_id, generation, partitions, .. } = session.join_group(join).await?;
                let partitions = partitions
                    .into_iter()
                    .map(|(topic, partition)| serde_json::json!({ "topic": topic, "partition": partition }));
                return Ok(JsonResponse::Joined { member_id, generation, partitions: partitions.collect() });
            }
            Self::Heartbeat { group, member_id, generation } => {
                session.heartbeat(&member(group, member_id, generation)).await?
            }
            Self::LeaveGroup { group, member_id } => {
                session.leave_group(&member(group, member_id, -1)).await?
            }
            Self::CommitOffsets { group, member_id, generation, offsets } => {
                let offsets = offsets.into_iter().map(|JsonOffset { topic, partition, offset }| {
                    PartitionOffset { topic, partition, offset }
                });
                session
                    .commit_offsets(
                        &member(group, member_id, generation.unwrap_or(-1)),
                        &offsets.collect::<Vec<_>>(),
                    )
                    .await?;
            }
            Self::FetchOffsets { group } => {
                let offsets = session.committed_offsets(&group).await?.into_iter();
                let offsets = offsets.map(|PartitionOffset { topic, partition, offset }| JsonOffset {
                    topic,
                    partition,
                    offset,
                });
                return Ok(JsonResponse::Offsets { offsets: offsets.collect() });
            }
        }
        Ok(JsonResponse::Done {})
    }
}

fn metadata_response(Metadata { nodes, topics }: Metadata) -> JsonResponse {
    let nodes = nodes.into_iter().map(|node| serde_json::json!({ "id": node.id, "address": node.address }));
    let topics = topics.into_iter().map(|topic| {
        let partitions = (0..).zip(topic.partitions).map(|(index, it)| {
            serde_json::json!({ "partition": index, "leader": it.leader, "replicas": it.replicas, "in_sync": it.in_sync })
        });
        serde_json::json!({ "topic": topic.name, "partitions": partitions.collect::<Vec<_>>() })
    });
    JsonResponse::Metadata { nodes: nodes.collect(), topics: topics.collect() }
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
