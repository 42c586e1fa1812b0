//! A client's way to its coordinator.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    FindCoordinatorRequest, FindCoordinatorResponse, GroupId, OffsetCommitRequest, OffsetCommitResponse,
    OffsetFetchRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};

use super::TOPIC;
use super::client::{Clients, Connection, name};
use super::locator::Locator;
use super::plan::TopicPartition;
use crate::protocol::types::{ErrorCode, NodeId};

pub struct Coordinator<'a> {
    clients: &'a Clients,
    kind: i8,
    key: StrBytes,
    locator: Locator,
    connection: Option<Connection>,
}

impl<'a> Coordinator<'a> {
    pub fn of_group(clients: &'a Clients, key: &'static str) -> Self {
        Self { clients, kind: 0, key: key.into(), locator: Locator::new(clients), connection: None }
    }

    pub fn of_transaction(clients: &'a Clients, key: StrBytes) -> Self {
        Self { clients, kind: 1, key, locator: Locator::new(clients), connection: None }
    }

    /// `None` if the outcome is unknown. The next attempt looks the coordinator up again.
    pub async fn attempt<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Option<R::Response> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.find().await,
        };
        let reply = connection.call(version, request).await;
        if reply.is_none() {
            self.locator.turn_from(self.clients, connection.node);
        }
        let may_pass = |error: ErrorCode| error.is_retriable() || error == ErrorCode::ConcurrentTransactions;
        let reply = reply.filter(|reply| !ErrorCode::try_from_code(code(reply)).is_some_and(may_pass));
        match reply {
            Some(_) => self.connection = Some(connection),
            None => self.clients.back_off().await,
        }
        reply
    }

    pub async fn call<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> R::Response {
        loop {
            if let Some(reply) = self.attempt(version, request, &code).await {
                return reply;
            }
        }
    }

    /// Of the first topic. Waits for open transactions.
    pub async fn committed(&mut self, index: usize) -> i64 {
        self.stored(TopicPartition { topic: TOPIC, index }, true).await.0
    }

    /// The committed offset, and its note.
    pub async fn stored(&mut self, partition: TopicPartition, must_be_stable: bool) -> (i64, StrBytes) {
        let wanted = OffsetFetchRequestTopic::default()
            .with_name(name(partition.topic))
            .with_partition_indexes(vec![partition.index as i32]);
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(self.key.clone()))
            .with_topics(Some(vec![wanted]));
        let code = |reply: &<OffsetFetchRequest as Request>::Response| {
            reply.topics.first().map_or(reply.error_code, |topic| topic.partitions[0].error_code)
        };
        let reply = self.call(7, &request.with_require_stable(must_be_stable), code).await;
        assert_eq!(code(&reply), 0, "{reply:?}");
        let stored = &reply.topics[0].partitions[0];
        (stored.committed_offset, stored.metadata.clone().unwrap_or_default())
    }

    /// As a client that is no member. `None` if the outcome is unknown.
    pub async fn commit(&mut self, partition: TopicPartition, offset: i64, note: String) -> Option<()> {
        let wanted = OffsetCommitRequestPartition::default()
            .with_partition_index(partition.index as i32)
            .with_committed_offset(offset)
            .with_committed_metadata(Some(note.into()));
        let wanted = OffsetCommitRequestTopic::default()
            .with_name(name(partition.topic))
            .with_partitions(vec![wanted]);
        let request = OffsetCommitRequest::default()
            .with_group_id(GroupId(self.key.clone()))
            .with_generation_id_or_member_epoch(-1)
            .with_topics(vec![wanted]);
        let code = |reply: &OffsetCommitResponse| reply.topics[0].partitions[0].error_code;
        let reply = self.attempt(7, &request, code).await?;
        assert_eq!(code(&reply), 0, "{reply:?}");
        Some(())
    }

    async fn find(&self) -> Connection {
        let request = FindCoordinatorRequest::default().with_key(self.key.clone()).with_key_type(self.kind);
        let named =
            |reply: FindCoordinatorResponse| (reply.error_code == 0).then_some(NodeId(reply.node_id.0));
        loop {
            if let Some(node) = self.locator.ask(self.clients, 2, &request, named).await
                && let Some(connection) = self.locator.connect(self.clients, node).await
            {
                return connection;
            }
            self.clients.back_off().await;
        }
    }
}
