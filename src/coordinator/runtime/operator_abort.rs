//! An operator's abort of a transaction that hangs in one partition.
//!
//! The transaction may not hang at all. So every coordinator first fences the producer, or its commit would succeed
//! without this partition's records.

use std::rc::Rc;

use futures::future::join_all;

use super::markers::append_marker;
use super::messages::{TransactionRpc, TransactionRpcResponse};
use super::{CoordinatorContext, Coordinators};
use crate::coordinator::transaction::TransactionCoordinator;
use crate::protocol::record::TransactionMarker;
use crate::protocol::types::{
    ErrorCode, FeatureLevel, LeaderEpoch, OFFSETS_TOPIC, ProducerIdAndEpoch, TRANSACTIONS_TOPIC,
    error_code_of,
};
use crate::replication::partition::Partition;
use crate::shard::{Route, Sharded, TopicRef};

impl Coordinators {
    /// Returns whether the producer had a transaction open in the partition.
    pub async fn abort_for_operator(
        self: &Rc<Self>,
        (route, index): (&Route, i32),
        producer: ProducerIdAndEpoch,
        coordinator_epoch: i32,
    ) -> Result<bool, ErrorCode> {
        let (owner, key) = route.locate(index, LeaderEpoch(-1))?;
        let (epoch, is_offsets_topic) =
            (route.topic.partitions[index as usize].leader_epoch, &*route.topic.name == OFFSETS_TOPIC);
        let first_offset = self.replicas.call(owner, move |replicas| {
            let partition = replicas.partition(key).map_err(|error| error.code())?;
            partition.transaction_to_abort(producer, coordinator_epoch)
        });
        let Some(first_offset) = first_offset.await.map_err(|_| ErrorCode::NotLeaderOrFollower)?? else {
            return Ok(false);
        };
        self.fence_everywhere(producer).await?;
        let written = self.ask(owner, async move |coordinators| {
            let admit = |partition: &Partition| {
                let admitted = partition.admit_operator_abort(producer, first_offset)?;
                Ok(admitted
                    .map(|coordinator_epoch| TransactionMarker { is_commit: false, coordinator_epoch }))
            };
            append_marker(&coordinators, producer, (key, epoch), is_offsets_topic, admit)?.await
        });
        written.await.map_err(|_| ErrorCode::NotLeaderOrFollower)?.map(|()| true)
    }

    async fn fence_everywhere(self: &Rc<Self>, producer: ProducerIdAndEpoch) -> Result<(), ErrorCode> {
        let image = self.shard.router.borrow().image().clone();
        image.require_feature_level(FeatureLevel::SECOND).map_err(|_| ErrorCode::UnsupportedVersion)?;
        let states = image.topic(TRANSACTIONS_TOPIC).into_iter().flat_map(|topic| topic.partitions.iter());
        let calls = (0..).zip(states).map(|(state_partition, state)| async move {
            let response = self.call_node(state.leader?, TransactionRpc::Fence { state_partition, producer });
            response.await?.codes.first().copied()
        });
        join_all(calls).await.into_iter().try_for_each(|code| {
            ErrorCode::try_from_code(code.ok_or(ErrorCode::CoordinatorNotAvailable)?).map_or(Ok(()), Err)
        })
    }

    pub(super) async fn handle_fence_request(
        self: &Rc<Self>,
        state_partition: i32,
        producer: ProducerIdAndEpoch,
    ) -> TransactionRpcResponse {
        let route = self.shard.router.borrow().route(&TopicRef::Name(TRANSACTIONS_TOPIC.into()));
        let location = route.and_then(|route| route.locate(state_partition, LeaderEpoch(-1))).ok();
        let fence = move |coordinator: Rc<CoordinatorContext<TransactionCoordinator>>| {
            let confirmed = coordinator.confirm_leadership();
            coordinator.write(move |all, step| confirmed.map(|()| all.fence_for_operator(producer, step)))
        };
        let outcome = self.submit_at(location, fence).await.await;
        TransactionRpcResponse { codes: outcome.iter().map(error_code_of).collect(), position: None }
    }
}
