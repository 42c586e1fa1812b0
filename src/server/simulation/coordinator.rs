//! A client's way to its coordinator.

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetFetchRequest};
use kafka_protocol::protocol::Request;

use super::client::{Clients, Connection, topic};
use crate::types::ErrorCode;

pub struct Coordinator<'a> {
    clients: &'a Clients,
    kind: i8,
    key: &'static str,
    connection: Option<Connection>,
}

impl<'a> Coordinator<'a> {
    pub fn of_group(clients: &'a Clients, key: &'static str) -> Self {
        Self { clients, kind: 0, key, connection: None }
    }

    pub fn of_transaction(clients: &'a Clients, key: &'static str) -> Self {
        Self { clients, kind: 1, key, connection: None }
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

    /// Waits for open transactions.
    pub async fn committed(&mut self, partition: usize) -> i64 {
        let wanted = OffsetFetchRequestTopic::default()
            .with_name(topic())
            .with_partition_indexes(vec![partition as i32]);
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(self.key.into()))
            .with_topics(Some(vec![wanted]));
        let code = |reply: &<OffsetFetchRequest as Request>::Response| {
            reply.topics.first().map_or(reply.error_code, |topic| topic.partitions[0].error_code)
        };
        let reply = self.call(7, &request.with_require_stable(true), code).await;
        assert_eq!(code(&reply), 0, "{reply:?}");
        reply.topics[0].partitions[0].committed_offset
    }

    async fn find(&self) -> Connection {
        let request = FindCoordinatorRequest::default().with_key(self.key.into()).with_key_type(self.kind);
        loop {
            if let Some(reply) = self.clients.ask_any(2, &request).await.filter(|reply| reply.error_code == 0)
                && let Some(connection) = self.clients.connect(&reply.host).await
            {
                return connection;
            }
            self.clients.back_off().await;
        }
    }
}
