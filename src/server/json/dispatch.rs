//! Runs a JSON request as an operation.

use std::time::Duration;

use serde_json::Value;

use super::messages::{JsonOffset, JsonRequest, JsonResponse, ReadRecord};
use crate::protocol::types::{Error, ErrorCode, PartitionOffset, Record};
use crate::server::operation::{
    Credentials, Fetch, Fetched, JoinGroup, Membership, Metadata, NewTopic, OperationSession,
};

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
