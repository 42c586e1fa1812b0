//! Finding a group's coordinator, and following it when it moves.

use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, MetadataRequest};
use kafka_protocol::protocol::StrBytes;

use crate::client::network::address::host_port;
use crate::client::{BrokerConnection, ClientError, ClusterClient};
use crate::protocol::types::{ErrorCode, NodeId};

const BATCHED_SINCE: i16 = 4;

impl ClusterClient {
    /// Runs `send` on a connection to the coordinator. Retries if the coordinator is loading, has moved or
    /// disconnects.
    pub(in crate::client) fn with_coordinator<T>(
        &mut self,
        group: &str,
        mut send: impl FnMut(&mut BrokerConnection, NodeId) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        self.reconnecting(|cluster| cluster.send_to_coordinator(group, &mut send))
    }

    /// The connection is kept for the next request, unless it broke or its broker may no longer coordinate.
    pub(in crate::client) fn send_to_coordinator<T>(
        &mut self,
        group: &str,
        send: impl FnOnce(&mut BrokerConnection, NodeId) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let (node, mut connection) = match self.coordinator.take() {
            Some((known, node, connection)) if known == group => (node, connection),
            _ => self.find_coordinator(group).and_then(|(node, address)| Ok((node, self.open(&address)?)))?,
        };
        let outcome = send(&mut connection, node);
        if !outcome.as_ref().is_err_and(|error| error.is_retriable() || error.code().is_none()) {
            self.coordinator = Some((group.to_owned(), node, connection));
        }
        outcome
    }

    fn find_coordinator(&mut self, group: &str) -> Result<(NodeId, String), ClientError> {
        let key = group_id(group).0;
        let request = match self.bootstrap.sender.version::<FindCoordinatorRequest>()? {
            BATCHED_SINCE.. => FindCoordinatorRequest::default().with_coordinator_keys(vec![key]),
            _ => FindCoordinatorRequest::default().with_key(key),
        };
        let response = self.bootstrap.call(&request)?;
        let (code, message, node, host, port) = match response.coordinators.first() {
            Some(it) => (it.error_code, &it.error_message, it.node_id, &it.host, it.port),
            None if request.coordinator_keys.is_empty() => (
                response.error_code,
                &response.error_message,
                response.node_id,
                &response.host,
                response.port,
            ),
            None => return Err(omitted(&self.bootstrap, group)),
        };
        // A node that is cut off will close the connection, and the client needs another to go to.
        if code == ErrorCode::CoordinatorNotAvailable.code() && self.brokers.is_empty() {
            self.metadata(&MetadataRequest::default().with_topics(Some(Vec::new())))?;
        }
        ClientError::check(code, message.as_ref(), || format!("finding the coordinator of group {group:?}"))?;
        Ok((NodeId(node.0), host_port(host, port)))
    }
}

pub(in crate::client) fn group_id(group: &str) -> GroupId {
    StrBytes::from_string(group.to_owned()).into()
}

pub(in crate::client) fn omitted(connection: &BrokerConnection, group: &str) -> ClientError {
    connection.protocol_error(format_args!("its reply omits group {group:?}"))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::thread;

    use kafka_protocol::messages::offset_fetch_response::{
        OffsetFetchResponsePartition, OffsetFetchResponseTopic,
    };
    use kafka_protocol::messages::{FindCoordinatorResponse, OffsetFetchRequest, OffsetFetchResponse};
    use kafka_protocol::protocol::Request;

    use super::*;
    use crate::client::mock::Broker;
    use crate::client::{ConnectOptions, PartitionName};
    use crate::protocol::types::Offset;

    /// The last versions that name a single group. Against ringlane's own broker the client never uses them.
    const OFFERS: [(i16, i16); 2] = [(FindCoordinatorRequest::KEY, 3), (OffsetFetchRequest::KEY, 7)];

    /// The coordinator responds with each code in turn, and closes the connection for `None`.
    fn fetch_through(codes: &[Option<i16>]) -> Result<Vec<(PartitionName, Offset)>, ClientError> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let found =
            FindCoordinatorResponse::default().with_host("127.0.0.1".into()).with_port(address.port().into());
        let partitions = [(0, 42), (1, -1)].map(|(index, offset)| {
            OffsetFetchResponsePartition::default().with_partition_index(index).with_committed_offset(offset)
        });
        let topic = OffsetFetchResponseTopic::default()
            .with_name(StrBytes::from("orders").into())
            .with_partitions(partitions.into());
        let offsets = OffsetFetchResponse::default().with_topics(vec![topic]);
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut bootstrap = Broker::accept(&listener, &OFFERS);
                for code in codes {
                    let (header, request) = bootstrap.read::<FindCoordinatorRequest>();
                    assert_eq!(&*request.key, "billing");
                    bootstrap.respond(&header, &found);
                    let mut coordinator = Broker::accept(&listener, &OFFERS);
                    let (header, request) = coordinator.read::<OffsetFetchRequest>();
                    assert_eq!((request.group_id, request.topics), (group_id("billing"), None));
                    if let Some(code) = code {
                        coordinator.respond(&header, &offsets.clone().with_error_code(*code));
                    } else {
                        drop((coordinator, bootstrap));
                        bootstrap = Broker::accept(&listener, &OFFERS);
                    }
                }
            });
            let mut cluster =
                ClusterClient::connect(&address.to_string(), ConnectOptions::default()).unwrap();
            cluster.committed_offsets("billing").map(Vec::from_iter)
        })
    }

    #[test]
    fn a_request_follows_a_coordinator_that_moves_restarts_and_loads() {
        let (moved, loading) =
            (ErrorCode::NotCoordinator.code(), ErrorCode::CoordinatorLoadInProgress.code());
        let offsets = fetch_through(&[Some(moved), None, Some(loading), Some(0)]).unwrap();
        assert_eq!(offsets, [(PartitionName { topic: "orders".into(), partition: 0 }, Offset(42))]);
    }

    #[test]
    fn a_non_retriable_error_is_not_retried() {
        let error = fetch_through(&[Some(ErrorCode::GroupAuthorizationFailed.code())]).unwrap_err();
        assert_eq!(error.code(), Some(ErrorCode::GroupAuthorizationFailed));
    }
}
