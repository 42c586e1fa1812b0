//! One attempt to send a request to the controller, whether it runs on this node or on another.

use std::rc::Rc;
use std::time::Duration;

use futures::future::select_ok;

use super::ControlPlane;
use super::controller_service::ControllerRpcResponse;
use crate::cluster::controller::{ControllerError, ControllerRequest, ControllerResponse};
use crate::cluster::metadata::MetadataError;
use crate::cluster::peer::{LinkPurpose, PeerDestination, PeerHello, RpcClient, RpcError};
use crate::config::HostPort;
use crate::protocol::types::NodeId;
use crate::runtime::io::unless;
use crate::shard::Shard;

const MAX_CONNECTIONS: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum ControllerCallError {
    #[error("no controller is elected, which takes a majority of the voters")]
    NoController,
    #[error("the controller, node {0}, cannot be reached: {1}")]
    Unreachable(NodeId, String),
    /// This is the only error after which the request may have taken effect.
    #[error("the controller, node {0}, did not say whether the request took effect")]
    Unanswered(NodeId),
}

pub(super) fn controller_client(shard: &Shard) -> RpcClient {
    RpcClient::new(&shard.io, shard.peer_security(), MAX_CONNECTIONS, CONNECT_TIMEOUT)
}

/// The controller's result, and the version of the metadata image that shows it.
pub(super) type VersionedResult = (Result<ControllerResponse, ControllerError>, u64);

fn result_of(
    controller: NodeId,
    response: Option<ControllerRpcResponse>,
) -> Result<VersionedResult, ControllerCallError> {
    match response {
        Some(ControllerRpcResponse::Decided { result, version }) => Ok((result, version)),
        Some(ControllerRpcResponse::NotController) => Err(ControllerCallError::NoController),
        Some(ControllerRpcResponse::Unknown) | None => Err(ControllerCallError::Unanswered(controller)),
    }
}

impl ControlPlane {
    pub(super) async fn call_controller(
        self: &Rc<Self>,
        rpc: &RpcClient,
        request: &ControllerRequest,
        timeout: Duration,
    ) -> Result<VersionedResult, ControllerCallError> {
        let (needed, current) = (request.required_level(), self.feature_level());
        if needed > current {
            return Ok((Err(MetadataError::LevelTooLow { needed, current }.into()), 0));
        }
        // The controller would reject this node's handshake until this node has learnt the cluster id.
        let has_joined = self.quorum.image().cluster_id().is_some();
        let (leader, address) =
            self.quorum.leader().filter(|_| has_joined).ok_or(ControllerCallError::NoController)?;
        let response = match address {
            _ if leader == self.quorum.node_id() => {
                self.io.timeout(timeout, self.handle_request(request.clone(), self.advertised.levels)).await
            }
            Some(address) => {
                let is_replaced = || self.quorum.leader().is_some_and(|(now, _)| now != leader);
                let calling = self.io.timeout(timeout, self.call_remote(rpc, leader, &address, request));
                unless(self.quorum.changed.until(is_replaced), calling).await.flatten().transpose()?
            }
            None => {
                return Err(ControllerCallError::Unreachable(
                    leader,
                    "its address is not known yet".to_owned(),
                ));
            }
        };
        result_of(leader, response)
    }

    /// Tries every other voter. A controller that is blocked on its disk may have been replaced, and cannot
    /// learn its successor from Raft.
    pub(super) async fn call_other_voters(
        &self,
        rpc: &RpcClient,
        request: &ControllerRequest,
        timeout: Duration,
    ) -> Result<VersionedResult, ControllerCallError> {
        let call = |(node, address)| async move {
            let response = self.io.timeout(timeout, self.call_remote(rpc, node, &address, request)).await;
            result_of(node, response.transpose()?)
        };
        let calls: Vec<_> = self.quorum.other_voters().into_iter().map(call).map(Box::pin).collect();
        if calls.is_empty() {
            return Err(ControllerCallError::NoController);
        }
        select_ok(calls).await.map(|(result, _)| result)
    }

    async fn call_remote(
        &self,
        rpc: &RpcClient,
        leader: NodeId,
        address: &HostPort,
        request: &ControllerRequest,
    ) -> Result<ControllerRpcResponse, ControllerCallError> {
        let hello = PeerHello {
            cluster_id: self.cluster_id(),
            node: self.quorum.node_id(),
            purpose: LinkPurpose::Control,
        };
        let to = PeerDestination { address: address.clone(), hello };
        // These go in the payload, of which a controller ignores what its release does not know.
        let payload = (self.advertised.levels, self.published_version.get().unwrap_or_default());
        let payload = postcard::to_stdvec(&payload).expect("these are three numbers");
        let (response, level) =
            rpc.call(&to, request, vec![payload.into()]).await.map_err(|error| match error {
                RpcError::NotSent(cause) => {
                    ControllerCallError::Unreachable(leader, format!("{address}: {cause}"))
                }
                RpcError::NoResponse(_) => ControllerCallError::Unanswered(leader),
            })?;
        self.reported_feature_level
            .update(|reported| reported.max(postcard::from_bytes(&level).unwrap_or_default()));
        self.last_controller_response.set(Some((leader, self.io.now())));
        Ok(response)
    }
}
