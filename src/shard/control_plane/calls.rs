//! One attempt to put a request to the controller, wherever it runs.

use std::rc::Rc;
use std::time::Duration;

use futures::future::select_ok;

use super::ControlPlane;
use super::service::Answer;
use crate::cluster::controller::{Refused, Reply, Request};
use crate::cluster::metadata::MetadataError;
use crate::cluster::peer::{Destination, Hello, Purpose, RpcClient, RpcError};
use crate::config::HostPort;
use crate::protocol::types::NodeId;
use crate::runtime::io::unless;
use crate::shard::Shard;

const MAX_LINKS: usize = 4;
const CONNECT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error("no controller is elected, which takes a majority of the voters")]
    NoController,
    #[error("the controller, node {0}, cannot be reached: {1}")]
    Unreachable(NodeId, String),
    /// The only one after which the request may have taken effect.
    #[error("the controller, node {0}, did not say whether the request took effect")]
    Unanswered(NodeId),
}

pub(super) fn controller_client(shard: &Shard) -> RpcClient {
    RpcClient::new(&shard.io, shard.trust(), MAX_LINKS, CONNECT_PATIENCE)
}

/// The controller's verdict, and the version of the image that shows it.
pub(super) type Verdict = (Result<Reply, Refused>, u64);

fn verdict_of(controller: NodeId, answer: Option<Answer>) -> Result<Verdict, CallError> {
    match answer {
        Some(Answer::Decided { result, version }) => Ok((result, version)),
        Some(Answer::NotController) => Err(CallError::NoController),
        Some(Answer::Unknown) | None => Err(CallError::Unanswered(controller)),
    }
}

impl ControlPlane {
    pub(super) async fn call(
        self: &Rc<Self>,
        links: &RpcClient,
        request: &Request,
        patience: Duration,
    ) -> Result<Verdict, CallError> {
        let (needed, current) = (request.level(), self.feature_level());
        if needed > current {
            return Ok((Err(MetadataError::LevelTooLow { needed, current }.into()), 0));
        }
        // Until this node has learnt the cluster's id, the controller would take it for a stranger.
        let has_joined = self.quorum.image().cluster_id().is_some();
        let (leader, address) = self.quorum.leader().filter(|_| has_joined).ok_or(CallError::NoController)?;
        let answer = match address {
            _ if leader == self.quorum.node_id() => {
                self.io.timeout(patience, self.answer(request.clone(), self.announced.levels)).await
            }
            Some(address) => {
                let is_replaced = || self.quorum.leader().is_some_and(|(now, _)| now != leader);
                let calling = self.io.timeout(patience, self.call_remote(links, leader, &address, request));
                unless(self.quorum.changed.until(is_replaced), calling).await.flatten().transpose()?
            }
            None => return Err(CallError::Unreachable(leader, "its address is not known yet".to_owned())),
        };
        verdict_of(leader, answer)
    }

    /// For a controller that may have been replaced while it waits for its disk, and so cannot learn by whom.
    pub(super) async fn call_other_voters(
        &self,
        links: &RpcClient,
        request: &Request,
        patience: Duration,
    ) -> Result<Verdict, CallError> {
        let call = |(node, address)| async move {
            let answer = self.io.timeout(patience, self.call_remote(links, node, &address, request)).await;
            verdict_of(node, answer.transpose()?)
        };
        let calls: Vec<_> = self.quorum.other_voters().into_iter().map(call).map(Box::pin).collect();
        if calls.is_empty() {
            return Err(CallError::NoController);
        }
        select_ok(calls).await.map(|(verdict, _)| verdict)
    }

    async fn call_remote(
        &self,
        links: &RpcClient,
        leader: NodeId,
        address: &HostPort,
        request: &Request,
    ) -> Result<Answer, CallError> {
        let hello =
            Hello { cluster_id: self.cluster_id(), node: self.quorum.node_id(), purpose: Purpose::Control };
        let to = Destination { address: address.clone(), hello };
        // As the payload, which a controller of any level can pass over.
        let levels = postcard::to_stdvec(&self.announced.levels).expect("these are two numbers");
        let (answer, level) =
            links.call(&to, request, vec![levels.into()]).await.map_err(|error| match error {
                RpcError::NotSent(cause) => CallError::Unreachable(leader, format!("{address}: {cause}")),
                RpcError::Unanswered(_) => CallError::Unanswered(leader),
            })?;
        self.told_level.update(|told| told.max(postcard::from_bytes(&level).unwrap_or_default()));
        self.last_answer.set(Some((leader, self.io.now())));
        Ok(answer)
    }
}
