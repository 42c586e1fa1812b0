//! Requests between coordinators and partition leaders, on peer connections of their own.
//!
//! Each shard has one connection to each node that it calls, and many requests share it. A request may be
//! delivered more than once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Coordinators;
use super::messages::{TransactionRpc, TransactionRpcResponse};
use crate::cluster::peer::{Link, LinkPurpose, Multiplexer, serve_multiplexed};
use crate::protocol::types::NodeId;
use crate::shard::Shard;

/// The called node responds within this time, so a connection that takes much longer is broken.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

type RpcConnection<Request, Response> = Rc<Multiplexer<Request, Option<Response>>>;

/// One connection for each called node. The calls in flight are bounded by the memory budget of the client
/// requests behind them, and by the number of transactions or share partitions.
pub struct RpcConnections<Request, Response> {
    purpose: LinkPurpose,
    timeout: Duration,
    by_node: RefCell<BTreeMap<NodeId, RpcConnection<Request, Response>>>,
}

impl<Request: Serialize + 'static, Response: DeserializeOwned + 'static> RpcConnections<Request, Response> {
    pub fn new(purpose: LinkPurpose) -> Self {
        Self { purpose, timeout: CALL_TIMEOUT, by_node: RefCell::default() }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Returns `None` if there was no response, in which case the request may still take effect.
    pub async fn call(&self, shard: &Shard, node: NodeId, request: Request) -> Option<Response> {
        self.connection_to(shard, node)?.call(request).await?
    }

    fn connection_to(&self, shard: &Shard, node: NodeId) -> Option<RpcConnection<Request, Response>> {
        let mut connections = self.by_node.borrow_mut();
        if connections.get(&node).is_none_or(|link| link.is_broken()) {
            let to = shard.peer_destination(node, self.purpose)?;
            connections.insert(node, Multiplexer::open(&shard.io, shard.peer_security(), to, self.timeout));
        }
        connections.get(&node).cloned()
    }
}

impl Coordinators {
    /// Returns `None` if there was no response, in which case the request may still take effect.
    pub(super) async fn call_node(
        self: &Rc<Self>,
        node: NodeId,
        call: TransactionRpc,
    ) -> Option<TransactionRpcResponse> {
        if node == self.shard.identity().node {
            return self.clone().handle_call(call).await;
        }
        self.connections.call(&self.shard, node, call).await
    }

    /// Serves another node's requests until it disconnects.
    pub async fn serve_transaction_rpcs(self: &Rc<Self>, link: Link) {
        let handle = |call: TransactionRpc| {
            #[cfg(test)]
            self.shard.io.maybe_duplicate({
                let again = self.clone().handle_call(call.clone());
                async move { drop(again.await) }
            });
            self.clone().handle_call(call)
        };
        serve_multiplexed(&self.shard.io, link, handle).await;
    }

    async fn handle_call(self: Rc<Self>, call: TransactionRpc) -> Option<TransactionRpcResponse> {
        let handling = async {
            match call {
                TransactionRpc::Verify(request) => self.handle_verify_request(request).await,
                TransactionRpc::AddPartitions(request) => self.handle_add_request(request).await,
                TransactionRpc::WriteMarkers(markers) => self.write_markers(markers).await,
                TransactionRpc::Fence { state_partition, producer } => {
                    self.handle_fence_request(state_partition, producer).await
                }
            }
        };
        self.shard.io.timeout(RESPONSE_TIMEOUT, Box::pin(handling)).await
    }
}
