//! Finds out whether another registry writes `_schemas`. Confluent's and Karapace elect their writer in a group.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;

use super::Registry;
use super::rpc::{RegistryRpc, RegistryRpcResponse, RpcOutcome, Unavailable};
use crate::coordinator::group::GroupCoordinator;
use crate::protocol::types::{NodeId, OFFSETS_TOPIC, SCHEMAS_TOPIC};
use crate::registry::error::{RegistryError, RegistryErrorCode};

const PROTOCOL_TYPE: &str = "sr";
const DEFAULT_GROUP: &str = "schema-registry";
const LIST_TIMEOUT: Duration = Duration::from_millis(500);
/// While this registry is the last writer, it asks no more often than this.
const RECHECK_AFTER: Duration = Duration::from_secs(1);

impl Registry {
    pub(super) async fn list_other_registries(&self) -> RpcOutcome {
        let list = |groups: &GroupCoordinator| {
            let active =
                groups.list().filter(|group| group.protocol_type == PROTOCOL_TYPE && group.state != "Empty");
            Vec::from_iter(active.map(|group| group.id))
        };
        let found = self.coordinators.inspect_all(list).await.map_err(Unavailable::because)?;
        let found = found.into_iter().collect::<Result<Vec<_>, _>>().map_err(Unavailable::because)?;
        Ok(RegistryRpcResponse::OtherRegistries(found.concat()))
    }

    /// A registry with a group of another name may well use another topic. It counts unless the last record is ours.
    pub(super) async fn refusal_for_others(
        self: &Rc<Self>,
        is_last_writer: bool,
    ) -> Result<Option<RegistryError>, Unavailable> {
        let io = &self.shard.io;
        if is_last_writer && self.found_alone_at.get().is_some_and(|at| io.now() - at < RECHECK_AFTER) {
            return Ok(None);
        }
        let offsets = self.shard.router.borrow().image().topic(OFFSETS_TOPIC).cloned();
        let coordinators: BTreeSet<NodeId> =
            offsets.iter().flat_map(|it| it.partitions.iter()).filter_map(|it| it.leader).collect();
        let ask = async |node| {
            io.timeout(LIST_TIMEOUT, Box::pin(self.call_node(node, RegistryRpc::ListOtherRegistries))).await
        };
        for outcome in join_all(coordinators.into_iter().map(ask)).await {
            let groups = match outcome {
                Some(Ok(RegistryRpcResponse::OtherRegistries(groups))) => groups,
                _ if is_last_writer => continue,
                _ => {
                    return Err(Unavailable::because(
                        "it cannot tell yet whether another registry is running",
                    ));
                }
            };
            if let Some(group) = groups.iter().find(|group| *group == DEFAULT_GROUP || !is_last_writer) {
                let message = format!(
                    "Another schema registry, in the group {group:?}, writes {SCHEMAS_TOPIC}. This one only reads it \
                     until that one is stopped."
                );
                if !self.has_reported_other.replace(true) {
                    tracing::warn!("{message}");
                }
                return Ok(Some(RegistryErrorCode::NotPermitted.because(message)));
            }
        }
        self.found_alone_at.set(Some(io.now()));
        self.has_reported_other.set(false);
        Ok(None)
    }
}
