//! Sends a prepared transaction's commit or abort markers to the leaders of its partitions, and writes them
//! there.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;

use super::messages::{MarkerSpec, TransactionRpc, TransactionRpcResponse, WriteMarkersRequest};
use super::rpc::RESPONSE_TIMEOUT;
use super::{CoordinatorContext, CoordinatorFuture, Coordinators};
use crate::coordinator::state_machine::StateMachine;
use crate::coordinator::transaction::{PreparedTransaction, TransactionCoordinator};
use crate::protocol::record::TransactionMarker;
use crate::protocol::types::{
    ErrorCode, LeaderEpoch, NodeId, OFFSETS_TOPIC, PartitionKey, ProducerIdAndEpoch, TRANSACTIONS_TOPIC,
    TopicPartition, error_code_of,
};
use crate::replication::partition::{Partition, RequiredAcks};
use crate::replication::transaction_verification::CoordinatorPosition;
use crate::runtime::io::oneshot;
use crate::shard::{Sharded, TopicRef};

const FIRST_RETRY_AFTER: Duration = Duration::from_millis(10);
const MAX_RETRY_AFTER: Duration = Duration::from_millis(250);

/// Completes each transaction that this coordinator prepares, or that a predecessor left prepared.
pub(super) async fn complete_prepared_transactions(
    coordinators: Rc<Coordinators>,
    coordinator: Rc<CoordinatorContext<TransactionCoordinator>>,
) {
    loop {
        coordinator.until(TransactionCoordinator::has_prepared).await;
        for prepared in coordinator.step(|transactions, _| transactions.take_prepared()) {
            let (coordinators, coordinator, position) =
                (coordinators.clone(), coordinator.clone(), coordinator.position());
            // Taken before any other task runs, since an inherited commit may have some of its markers already.
            let (io, is_commit) = (coordinator.shard.io.clone(), prepared.is_commit);
            let pass = is_commit.then(|| coordinators.commit_gate.try_pass(&io)).flatten();
            io.spawn("markers", async move {
                let complete = async {
                    let _pass = match pass {
                        None if is_commit => Some(coordinators.commit_gate.pass(&coordinator.shard.io).await),
                        pass => pass,
                    };
                    complete_transaction(&coordinators, &coordinator, prepared, position).await;
                };
                _ = coordinator.while_active(complete).await;
            });
        }
    }
}

async fn complete_transaction(
    coordinators: &Rc<Coordinators>,
    coordinator: &CoordinatorContext<TransactionCoordinator>,
    prepared: PreparedTransaction,
    position: CoordinatorPosition,
) {
    let (shard, PreparedTransaction { id, producer, is_commit, partitions }) = (&coordinator.shard, prepared);
    while coordinator.await_commit(position.state_partition_end).await.is_err() {
        shard.io.sleep(MAX_RETRY_AFTER).await;
    }
    let (mut remaining, mut pause) = (Vec::from_iter(partitions), FIRST_RETRY_AFTER);
    loop {
        remaining = send_markers(coordinators, MarkerSpec { producer, is_commit, position }, remaining).await;
        if remaining.is_empty() {
            return coordinator.step(|transactions, step| transactions.complete(&id, step));
        }
        shard.io.sleep(pause).await;
        pause = MAX_RETRY_AFTER.min(2 * pause);
    }
}

/// Returns the partitions that may still lack their marker.
async fn send_markers(
    coordinators: &Rc<Coordinators>,
    spec: MarkerSpec,
    partitions: Vec<TopicPartition>,
) -> Vec<TopicPartition> {
    let (image, mut remaining) = (coordinators.shard.router.borrow().image().clone(), Vec::new());
    let mut by_leader = BTreeMap::<NodeId, (Vec<_>, Vec<_>)>::new();
    for partition in partitions {
        // This image is no older than the one under which the partition was added, so an unknown topic has
        // been deleted.
        let topic = image.topic(&partition.0).filter(|topic| &*topic.name != TRANSACTIONS_TOPIC);
        let key = topic.map(|topic| PartitionKey { topic: topic.id, index: partition.1 });
        let Some((key, state)) = key.and_then(|key| Some((key, image.partition(key)?))) else { continue };
        match state.leader {
            Some(leader) => {
                by_leader.entry(leader).or_default().extend([((key, state.leader_epoch), partition)])
            }
            None => remaining.push(partition),
        }
    }
    let calls = by_leader.into_iter().map(|(leader, (targets, partitions))| async move {
        let codes = coordinators
            .call_node(leader, TransactionRpc::WriteMarkers(WriteMarkersRequest { spec, targets }))
            .await
            .map_or(Vec::new(), |it| it.codes);
        partitions
            .into_iter()
            .enumerate()
            .filter_map(move |(at, partition)| (codes.get(at) != Some(&0)).then_some(partition))
    });
    remaining.extend(join_all(calls).await.into_iter().flatten());
    remaining
}

impl Coordinators {
    pub(super) async fn write_markers(
        self: &Rc<Self>,
        WriteMarkersRequest { spec, targets }: WriteMarkersRequest,
    ) -> TransactionRpcResponse {
        let (mut by_owner, mut codes) =
            (BTreeMap::<_, Vec<_>>::new(), vec![ErrorCode::NotLeaderOrFollower.code(); targets.len()]);
        for (index, (key, epoch)) in targets.into_iter().enumerate() {
            let Ok(route) = self.shard.router.borrow().route(&TopicRef::Id(key.topic)) else { continue };
            if let Ok((owner, _)) = route.locate(key.index, epoch) {
                let is_offsets_topic = &*route.topic.name == OFFSETS_TOPIC;
                by_owner.entry(owner).or_default().push((index, key, epoch, is_offsets_topic));
            }
        }
        let pending = by_owner.into_iter().map(|(owner, targets)| {
            self.ask(owner, move |coordinators| {
                join_all(targets.into_iter().map(|(index, key, epoch, is_offsets_topic)| {
                    let MarkerSpec { producer, is_commit, position } = spec;
                    let marker =
                        TransactionMarker { is_commit, coordinator_epoch: position.coordinator_epoch };
                    let admit = |it: &Partition| Ok(it.admit_marker(producer, position)?.then_some(marker));
                    let queued =
                        append_marker(&coordinators, producer, (key, epoch), is_offsets_topic, admit);
                    async move { (index, error_code_of(&async { queued?.await }.await)) }
                }))
            })
        });
        join_all(pending).await.into_iter().flatten().flatten().for_each(|(index, code)| codes[index] = code);
        TransactionRpcResponse { codes, position: None }
    }
}

/// Writes the marker that `admit` returns, if any. The returned future completes when the marker is committed.
pub(super) fn append_marker(
    coordinators: &Coordinators,
    producer: ProducerIdAndEpoch,
    (key, epoch): (PartitionKey, LeaderEpoch),
    is_offsets_topic: bool,
    admit: impl FnOnce(&Partition) -> Result<Option<TransactionMarker>, ErrorCode>,
) -> Result<CoordinatorFuture<()>, ErrorCode> {
    let Coordinators { shard, replicas, .. } = coordinators;
    let partition = replicas.partition(key).ok().filter(|it| it.leader_epoch().is_ok_and(|now| now == epoch));
    let partition = partition.ok_or(ErrorCode::NotLeaderOrFollower)?;
    let groups = is_offsets_topic.then(|| coordinators.groups.coordinator_of(replicas, key)).transpose()?;
    if !partition.has_min_isr() {
        return Err(ErrorCode::NotEnoughReplicas);
    }
    let Some(marker) = admit(&partition)? else { return Ok(async { Ok(()) }.boxed_local()) };
    let batch = marker.to_batch(producer.id, producer.epoch, shard.io.wall_ms());
    if let Some(coordinator) = groups {
        let written = coordinator.read(move |groups, step| {
            groups.replay_marker(producer.id, marker);
            step.outbox.push_batch(batch);
            Ok(())
        });
        return Ok(written.boxed_local());
    }
    let (responder, stored) = oneshot::channel();
    partition.append(batch, RequiredAcks::All(shard.io.now() + RESPONSE_TIMEOUT), responder);
    let result = stored.map(|stored| {
        stored.map_err(|_| ErrorCode::NotLeaderOrFollower)?.map(drop).map_err(|error| error.code())
    });
    Ok(result.boxed_local())
}
