//! Sends and serves the requests of [`ShareRpc`].

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;

use super::messages::{ShareRpc, ShareRpcResponse, ShareRpcResult, StateRequest};
use crate::cluster::peer::{Link, serve_multiplexed};
use crate::coordinator::group::GroupCoordinator;
use crate::coordinator::runtime::rpc::RESPONSE_TIMEOUT;
use crate::coordinator::runtime::{CoordinatorContext, Coordinators, locate_coordinator};
use crate::coordinator::state_machine::partition_for;
use crate::protocol::record::VerifiedBatch;
use crate::protocol::types::{ErrorCode, LeaderEpoch, NodeId, OFFSETS_TOPIC, Offset, PartitionKey, ShardId};
use crate::replication::partition::RequiredAcks;
use crate::runtime::io::oneshot;
use crate::shard::{Sharded, TopicRef};

type Outcome = Result<ShareRpcResponse, ErrorCode>;

impl Coordinators {
    /// After an error the request may still take effect.
    pub(super) async fn call_for_share(self: &Rc<Self>, node: NodeId, call: ShareRpc) -> Outcome {
        let result = match node == self.shard.identity().node {
            true => self.clone().handle_share_call(call).await,
            false => self.share.connections.call(&self.shard, node, call).await,
        };
        let result = result.ok_or(ErrorCode::RequestTimedOut)?;
        result.map_err(|code| ErrorCode::try_from_code(code).unwrap_or(ErrorCode::UnknownServerError))
    }

    pub(super) async fn call_share_coordinator(
        self: &Rc<Self>,
        group: &Arc<str>,
        key: PartitionKey,
        request: StateRequest,
    ) -> Outcome {
        let state_topic = self
            .shard
            .router
            .borrow()
            .image()
            .topic(OFFSETS_TOPIC)
            .cloned()
            .ok_or(ErrorCode::GroupIdNotFound)?;
        let leader = state_topic.partitions[partition_for(group, state_topic.partitions.len())].leader;
        let call = ShareRpc::State { group: group.clone(), key, request };
        self.call_for_share(leader.ok_or(ErrorCode::CoordinatorNotAvailable)?, call).await
    }

    /// The log start offset and the high watermark of each partition whose leader responds.
    pub async fn offset_ranges(
        self: &Rc<Self>,
        keys: impl Iterator<Item = PartitionKey>,
    ) -> BTreeMap<PartitionKey, (Offset, Offset)> {
        let (image, mut by_leader) =
            (self.shard.router.borrow().image().clone(), BTreeMap::<_, Vec<_>>::new());
        for (leader, key) in keys.filter_map(|key| Some((image.partition(key)?.leader?, key))) {
            by_leader.entry(leader).or_default().push(key);
        }
        let calls = by_leader
            .into_iter()
            .map(|(leader, keys)| self.call_for_share(leader, ShareRpc::OffsetRanges(keys)));
        let ranges = |outcome| {
            if let Ok(ShareRpcResponse::OffsetRanges(ranges)) = outcome { ranges } else { Vec::new() }
        };
        join_all(calls).await.into_iter().flat_map(ranges).collect()
    }

    /// Serves another node's requests until it disconnects.
    pub async fn serve_share_rpcs(self: &Rc<Self>, link: Link) {
        let handle = |call: ShareRpc| {
            #[cfg(test)]
            self.shard.io.maybe_duplicate({
                let again = self.clone().handle_share_call(call.clone());
                async move { drop(again.await) }
            });
            self.clone().handle_share_call(call)
        };
        serve_multiplexed(&self.shard.io, link, handle).await;
    }

    async fn handle_share_call(self: Rc<Self>, call: ShareRpc) -> Option<ShareRpcResult> {
        let handling = async {
            match call {
                ShareRpc::State { group, key, request } => {
                    let location = locate_coordinator(&self.shard, OFFSETS_TOPIC, &group)
                        .ok_or(ErrorCode::NotCoordinator)?;
                    let serve = move |this: Rc<Self>| async move {
                        let coordinator = this.groups.coordinator_of(&this.replicas, location.1)?;
                        this.serve_state_request(coordinator, group, key, request).await
                    };
                    self.ask(location.0, serve).await.unwrap_or(Err(ErrorCode::NotCoordinator))
                }
                ShareRpc::Holds { state_partition } => {
                    let route = self.shard.router.borrow().route(&TopicRef::Name(OFFSETS_TOPIC.into()))?;
                    let location = route.locate(state_partition, LeaderEpoch(-1)).ok();
                    // This does not wait for a commit, so that retention goes on when the disks are full.
                    let inspect = |it: Rc<CoordinatorContext<GroupCoordinator>>| async move {
                        Ok(ShareRpcResponse::Holds(it.step(|groups, step| groups.share_holds(step))))
                    };
                    self.submit_at(location, inspect).await.await
                }
                ShareRpc::KeepLoaded(all) => {
                    for (group, key) in all {
                        let Ok(owner) = self.owner_as_leader(key) else { continue };
                        _ = self.post(owner, move |this| drop(this.share_leader(&group.into(), key))).await;
                    }
                    Ok(ShareRpcResponse::Done)
                }
                ShareRpc::OffsetRanges(keys) => {
                    Ok(ShareRpcResponse::OffsetRanges(self.local_offset_ranges(keys).await))
                }
                ShareRpc::AppendDeadLetters(key, batch) => {
                    let appended = self
                        .ask(self.owner_as_leader(key)?, move |this| this.append_dead_letters(key, batch));
                    appended.await.unwrap_or(Err(ErrorCode::NotLeaderOrFollower))
                }
            }
        };
        let outcome = self.shard.io.timeout(RESPONSE_TIMEOUT, Box::pin(handling)).await;
        outcome.map(|outcome| outcome.map_err(|code| code.code()))
    }

    fn owner_as_leader(&self, key: PartitionKey) -> Result<ShardId, ErrorCode> {
        Ok(self.shard.router.borrow().route(&TopicRef::Id(key.topic))?.locate(key.index, LeaderEpoch(-1))?.0)
    }

    async fn serve_state_request(
        &self,
        coordinator: Rc<CoordinatorContext<GroupCoordinator>>,
        group: Arc<str>,
        key: PartitionKey,
        request: StateRequest,
    ) -> Outcome {
        if matches!(request, StateRequest::Load(_) | StateRequest::Update(_, Some(_))) {
            coordinator.check_writable()?;
        }
        let is_short_of_memory = self.share.is_short_of_memory();
        let outcome = coordinator.read(move |groups, step| match request {
            StateRequest::Load(epoch) => {
                groups.load_share_state(&group, key, epoch, step).map(ShareRpcResponse::Loaded)
            }
            StateRequest::Pages { version, from_slot } => {
                groups.share_state_pages(&group, key, version, from_slot).map(ShareRpcResponse::Pages)
            }
            StateRequest::Update(version, update) => {
                groups.update_share_state(&group, key, version, update, step)?;
                Ok(ShareRpcResponse::Updated { is_short_of_memory })
            }
        });
        outcome.await
    }

    async fn local_offset_ranges(
        self: &Rc<Self>,
        keys: Vec<PartitionKey>,
    ) -> Vec<(PartitionKey, (Offset, Offset))> {
        let keys = Arc::new(keys);
        let found = self.ask_all(|this| async move {
            let range_of = |&key| {
                let partition = this.replicas.partition(key).ok()?;
                Some((
                    key,
                    (partition.log().ok()?.start_offset(), partition.caught_up_high_watermark().ok()?),
                ))
            };
            keys.iter().filter_map(range_of).collect::<Vec<_>>()
        });
        found.await.into_iter().flatten().flatten().collect()
    }

    async fn append_dead_letters(self: Rc<Self>, key: PartitionKey, mut batch: Bytes) -> Outcome {
        let batch = VerifiedBatch::split_replicated(&mut batch).map_err(|error| error.code())?;
        let (partition, (responder, stored)) =
            (self.replicas.partition(key).map_err(|error| error.code())?, oneshot::channel());
        partition.append(batch, RequiredAcks::All(self.shard.io.now() + RESPONSE_TIMEOUT), responder);
        let stored = stored.await.map_err(|_| ErrorCode::NotLeaderOrFollower)?;
        stored.map(|_| ShareRpcResponse::Done).map_err(|error| error.code())
    }
}
