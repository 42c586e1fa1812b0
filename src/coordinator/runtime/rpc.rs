//! Requests between transaction coordinators and partition leaders, on peer connections of their own.
//!
//! Each shard has one connection to each node that it calls, and many requests share it. A request may be
//! delivered more than once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::Coordinators;
use super::messages::{TransactionRpc, TransactionRpcResponse};
use crate::cluster::peer::{Link, LinkPurpose, Multiplexer, serve_multiplexed};
use crate::protocol::types::NodeId;

/// The called node responds within this time, so a connection that takes much longer is broken.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

type RpcConnection = Rc<Multiplexer<TransactionRpc, Option<TransactionRpcResponse>>>;

/// One connection for each called node. The calls in flight are bounded by the memory budget of the client
/// requests behind them, and by the number of transactions.
#[derive(Default)]
pub(super) struct RpcConnections(RefCell<BTreeMap<NodeId, RpcConnection>>);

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
        self.connection_to(node)?.call(call).await?
    }

    fn connection_to(&self, node: NodeId) -> Option<RpcConnection> {
        let mut connections = self.connections.0.borrow_mut();
        if connections.get(&node).is_none_or(|link| link.is_broken()) {
            let to = self.shard.peer_destination(node, LinkPurpose::Transactions)?;
            connections.insert(
                node,
                Multiplexer::open(&self.shard.io, self.shard.peer_security(), to, CALL_TIMEOUT),
            );
        }
        connections.get(&node).cloned()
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
