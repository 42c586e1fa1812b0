//! Takes a request from any shard of any node to the leader of `_schemas`, and tries again through a failover.

use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;

use super::Registry;
use super::leader::Leader;
use super::rpc::{RegistryRpc, RegistryRpcResponse, RpcOutcome, Unavailable};
use crate::cluster::peer::{Link, serve_multiplexed};
use crate::coordinator::ensure_state_topic;
use crate::protocol::types::{FeatureLevel, LeaderEpoch, NodeId, PartitionKey, SCHEMAS_TOPIC};
use crate::registry::access::Principal;
use crate::registry::error::RegistryErrorCode;
use crate::registry::messages::{MAX_BODY_BYTES, Method, RegistryRequest, RegistryResponse};
use crate::registry::rest;
use crate::runtime::io::unless;
use crate::shard::{Sharded, TopicRef};

/// Less than the 30 s that clients usually wait.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// A call that takes `REQUEST_TIMEOUT` breaks the link, and with it the other calls.
const SERVE_TIMEOUT: Duration = Duration::from_secs(18);
const RETRY_AFTER: Duration = Duration::from_millis(50);
const MAX_TARGET_BYTES: usize = 16 << 10;
/// A larger response is refused while the memory for responses is used up.
const SMALL_RESPONSE_BYTES: usize = 64 << 10;

impl Registry {
    /// `principal` is `None` for a client that no ACL applies to.
    pub async fn respond(
        self: &Rc<Self>,
        request: RegistryRequest,
        principal: Option<Principal>,
    ) -> RegistryResponse {
        if request.body.len() > MAX_BODY_BYTES {
            return RegistryRequest::too_large().into();
        }
        if request.target.len() > MAX_TARGET_BYTES {
            return RegistryErrorCode::BadRequest
                .because(format!("A path and its query may have {MAX_TARGET_BYTES} bytes."))
                .into();
        }
        if self.shard.router.borrow().image().feature_level() < FeatureLevel::SECOND {
            let message = "The registry needs feature level 2, which the cluster reaches once all its nodes are upgraded.";
            return RegistryErrorCode::NotPermitted.because(message).into();
        }
        // A second deletion of the latest version would take another one.
        let may_repeat = request.method != Method::Delete;
        match self.call_leader(RegistryRpc::Rest(request, principal), may_repeat, REQUEST_TIMEOUT).await {
            Ok(RegistryRpcResponse::Rest(response))
                if response.body.len() <= SMALL_RESPONSE_BYTES
                    || !self.shard.budget.responses.is_exhausted() =>
            {
                response
            }
            Ok(_) => RegistryErrorCode::TooManyRequests
                .because("The broker has no memory free for the response.")
                .into(),
            Err(Unavailable { cause, may_have_written: true }) => RegistryErrorCode::Store
                .because(format!("The request may or may not have taken effect: {cause}."))
                .into(),
            Err(Unavailable { cause, .. }) => {
                RegistryErrorCode::Timeout.because(format!("The registry is not available: {cause}.")).into()
            }
        }
    }

    pub(super) async fn call_leader(
        self: &Rc<Self>,
        rpc: RegistryRpc,
        may_repeat: bool,
        timeout: Duration,
    ) -> RpcOutcome {
        let (io, is_write) =
            (&self.shard.io, matches!(&rpc, RegistryRpc::Rest(request, _) if rest::is_write(request)));
        let (mut cause, mut has_written, mut is_in_flight) =
            (format!("the leader of {SCHEMAS_TOPIC} has not answered"), false, false);
        let attempts = async {
            loop {
                // The probe tells a leader that is gone from one that failed during the request.
                let probed = if may_repeat {
                    Ok(())
                } else {
                    self.attempt(RegistryRpc::Check(Vec::new())).await.map(drop)
                };
                is_in_flight = probed.is_ok();
                let failure = match probed {
                    Ok(()) => match self.attempt(rpc.clone()).await {
                        Ok(response) => return Some(response),
                        Err(failure) => failure,
                    },
                    Err(failure) => Unavailable::because(failure.cause),
                };
                (cause, has_written, is_in_flight) =
                    (failure.cause, has_written || failure.may_have_written, false);
                if has_written && !may_repeat || self.shard.stopping.is_set() {
                    return None;
                }
                io.sleep(RETRY_AFTER).await;
            }
        };
        let response = io.timeout(timeout, attempts).await.flatten();
        response.ok_or(Unavailable { cause, may_have_written: is_write && (has_written || is_in_flight) })
    }

    async fn attempt(self: &Rc<Self>, rpc: RegistryRpc) -> RpcOutcome {
        let leader =
            || self.shard.router.borrow().image().topic(SCHEMAS_TOPIC).map(|it| it.partitions[0].leader);
        if leader().is_none() {
            // Only the controller can tell a topic that does not exist from one that this node has yet to hear of.
            Box::pin(ensure_state_topic(&self.shard, SCHEMAS_TOPIC)).await.map_err(Unavailable::because)?;
        }
        let node = leader()
            .flatten()
            .ok_or_else(|| Unavailable::because(format!("{SCHEMAS_TOPIC} has no leader")))?;
        let is_replaced = self.shard.roles_changed.until(|| leader() != Some(Some(node)));
        unless(is_replaced, self.call_node(node, rpc)).await.unwrap_or_else(|| Err(no_response(node)))
    }

    pub(super) async fn call_node(self: &Rc<Self>, node: NodeId, rpc: RegistryRpc) -> RpcOutcome {
        if node == self.shard.identity().node {
            return self.clone().handle(rpc).await;
        }
        self.connections.call(&self.shard, node, rpc).await.unwrap_or_else(|| Err(no_response(node)))
    }

    /// Serves another node's requests until it disconnects.
    pub async fn serve_rpcs(self: &Rc<Self>, link: Link) {
        let serve = |rpc| {
            let this = self.clone();
            async move {
                let outcome = this.shard.io.timeout(SERVE_TIMEOUT, this.clone().handle(rpc)).await;
                Some(outcome.unwrap_or_else(|| Err(no_response(this.shard.identity().node))))
            }
        };
        serve_multiplexed(&self.shard.io, link, serve).await;
    }

    async fn handle(self: Rc<Self>, rpc: RegistryRpc) -> RpcOutcome {
        if let RegistryRpc::ListOtherRegistries = rpc {
            return self.list_other_registries().await;
        }
        let route = self.shard.router.borrow().route(&TopicRef::Name(SCHEMAS_TOPIC.into()));
        let (owner, key) =
            route.and_then(|route| route.locate(0, LeaderEpoch(-1))).map_err(Unavailable::because)?;
        let served = self.ask(owner, move |this| this.serve_as_leader(key, rpc).boxed_local()).await;
        served.unwrap_or_else(|_| Err(no_response(self.shard.identity().node)))
    }

    async fn serve_as_leader(self: Rc<Self>, key: PartitionKey, rpc: RegistryRpc) -> RpcOutcome {
        let leader = self.leader(key)?;
        match rpc {
            RegistryRpc::Rest(request, principal) if rest::is_write(&request) => {
                let refusal_for_others = async |is_last_writer| self.refusal_for_others(is_last_writer).await;
                Box::pin(leader.write(request, principal, refusal_for_others))
                    .await
                    .map(RegistryRpcResponse::Rest)
            }
            RegistryRpc::Rest(request, principal) => {
                leader.read(request, principal).await.map(RegistryRpcResponse::Rest)
            }
            RegistryRpc::Check(uses) => leader.check(uses).await.map(RegistryRpcResponse::Checked),
            RegistryRpc::ListOtherRegistries => self.list_other_registries().await,
        }
    }

    /// The first request of a leader epoch loads the schemas, and the end of the epoch frees them.
    fn leader(self: &Rc<Self>, key: PartitionKey) -> Result<Rc<Leader>, Unavailable> {
        if let Some(leader) = self.leader.borrow().upgrade().filter(|leader| leader.is_current()) {
            return Ok(leader);
        }
        let partition = self.replicas.partition(key).map_err(Unavailable::because)?;
        let epoch = partition.leader_epoch().map_err(Unavailable::because)?;
        let leader = Rc::new(Leader::new(self.shard.clone(), partition, epoch, key.topic));
        self.leader.replace(Rc::downgrade(&leader));
        self.shard.io.spawn("registry", leader.clone().resign_when_replaced());
        Ok(leader)
    }
}

fn no_response(node: NodeId) -> Unavailable {
    Unavailable {
        cause: format!("node {node}, which led {SCHEMAS_TOPIC}, did not answer"),
        may_have_written: true,
    }
}
