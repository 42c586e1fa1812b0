//! A client's connection to its group or transaction coordinator, with FindCoordinator and retries.

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    FindCoordinatorRequest, FindCoordinatorResponse, GroupId, OffsetCommitResponse, OffsetFetchRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};

use super::connection::SimConnection;
use super::context::SimClients;
use super::metadata::MetadataCache;
use super::requests::topic_name;
use crate::protocol::types::{ErrorCode, NodeId};
use crate::simulation::client::requests::commit_request;
use crate::simulation::plan::{MAIN_TOPIC, TopicPartition};

pub struct CoordinatorClient<'a> {
    clients: &'a SimClients,
    kind: i8,
    key: StrBytes,
    metadata: MetadataCache,
    connection: Option<SimConnection>,
}

impl<'a> CoordinatorClient<'a> {
    pub fn of_group(clients: &'a SimClients, key: &'static str) -> Self {
        Self { clients, kind: 0, key: key.into(), metadata: MetadataCache::new(clients), connection: None }
    }

    pub fn of_transaction(clients: &'a SimClients, key: StrBytes) -> Self {
        Self { clients, kind: 1, key, metadata: MetadataCache::new(clients), connection: None }
    }

    /// Sends the request once. `None` means that the result is unknown; the next attempt then finds the coordinator
    /// again.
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
        let response = connection.call(version, request).await;
        if response.is_none() {
            self.metadata.switch_from(self.clients, connection.node);
        }
        let is_transient =
            |error: ErrorCode| error.is_retriable() || error == ErrorCode::ConcurrentTransactions;
        let response =
            response.filter(|response| !ErrorCode::try_from_code(code(response)).is_some_and(is_transient));
        match response {
            Some(_) => self.connection = Some(connection),
            None => self.clients.back_off().await,
        }
        response
    }

    pub async fn call<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> R::Response {
        loop {
            if let Some(response) = self.attempt(version, request, &code).await {
                return response;
            }
        }
    }

    /// The committed offset of a partition of the main topic. Waits for open transactions to end.
    pub async fn committed(&mut self, index: usize) -> i64 {
        self.fetch_offset(TopicPartition { topic: MAIN_TOPIC, index }, true).await.0
    }

    /// The committed offset and its metadata string.
    pub async fn fetch_offset(&mut self, partition: TopicPartition, must_be_stable: bool) -> (i64, StrBytes) {
        let wanted = OffsetFetchRequestTopic::default()
            .with_name(topic_name(partition.topic))
            .with_partition_indexes(vec![partition.index as i32]);
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(self.key.clone()))
            .with_topics(Some(vec![wanted]));
        let code = |response: &<OffsetFetchRequest as Request>::Response| {
            response.topics.first().map_or(response.error_code, |topic| topic.partitions[0].error_code)
        };
        let response = self.call(7, &request.with_require_stable(must_be_stable), code).await;
        assert_eq!(code(&response), 0, "{response:?}");
        let stored = &response.topics[0].partitions[0];
        (stored.committed_offset, stored.metadata.clone().unwrap_or_default())
    }

    /// Commits an offset without being a member of the group. `None` means that the result is unknown.
    pub async fn commit(
        &mut self,
        partition: TopicPartition,
        offset: i64,
        commit_metadata: String,
    ) -> Option<()> {
        let request = commit_request(self.key.clone(), partition, offset, commit_metadata);
        let code = |response: &OffsetCommitResponse| response.topics[0].partitions[0].error_code;
        let response = self.attempt(7, &request, code).await?;
        assert_eq!(code(&response), 0, "{response:?}");
        Some(())
    }

    async fn find(&self) -> SimConnection {
        let request = FindCoordinatorRequest::default().with_key(self.key.clone()).with_key_type(self.kind);
        let named = |response: FindCoordinatorResponse| {
            (response.error_code == 0).then_some(NodeId(response.node_id.0))
        };
        loop {
            if let Some(node) = self.metadata.ask(self.clients, 2, &request, named).await
                && let Some(connection) = self.metadata.connect(self.clients, node).await
            {
                return connection;
            }
            self.clients.back_off().await;
        }
    }
}
