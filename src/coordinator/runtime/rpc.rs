//! Calls between transaction coordinators and partitions' leaders, on links of their own.
//!
//! Each shard has one link to each node that it calls, and many calls share it. A call may be repeated.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::Coordinators;
use super::messages::{Answer, Call};
use crate::cluster::peer::{Link, Multiplexer, Purpose, serve_multiplexed};
use crate::protocol::types::NodeId;

/// The called node answers within this, so a link that takes much longer is broken.
pub(super) const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

type CallLink = Rc<Multiplexer<Call, Option<Answer>>>;

/// The calls on them are bounded by the memory of their requests, and by the number of transactions.
#[derive(Default)]
pub(super) struct Links(RefCell<BTreeMap<NodeId, CallLink>>);

impl Coordinators {
    /// `None` if there was no answer, in which case the call may still take effect.
    pub(super) async fn call_node(self: &Rc<Self>, node: NodeId, call: Call) -> Option<Answer> {
        if node == self.shard.identity().node {
            return self.clone().handle_call(call).await;
        }
        self.link_to(node)?.call(call).await?
    }

    fn link_to(&self, node: NodeId) -> Option<CallLink> {
        let mut links = self.links.0.borrow_mut();
        if links.get(&node).is_none_or(|link| link.is_broken()) {
            let to = self.shard.destination(node, Purpose::Transactions)?;
            links.insert(node, Multiplexer::open(&self.shard.io, self.shard.trust(), to, CALL_TIMEOUT));
        }
        links.get(&node).cloned()
    }

    /// Answers another node's calls until it goes away.
    pub async fn serve_calls(self: &Rc<Self>, link: Link) {
        let handle = |call: Call| {
            #[cfg(test)]
            self.shard.io.perhaps_repeat({
                let again = self.clone().handle_call(call.clone());
                async move { drop(again.await) }
            });
            self.clone().handle_call(call)
        };
        serve_multiplexed(&self.shard.io, link, handle).await;
    }

    async fn handle_call(self: Rc<Self>, call: Call) -> Option<Answer> {
        let answering = async {
            match call {
                Call::Verify(question) => self.answer_verification(question).await,
                Call::Mark(markers) => self.write_markers(markers).await,
            }
        };
        self.shard.io.timeout(ANSWER_WITHIN, Box::pin(answering)).await
    }
}
