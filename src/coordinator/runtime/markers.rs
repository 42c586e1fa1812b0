//! Carrying a decided transaction's markers to its partitions, and writing them there.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;

use super::messages::{Answer, Call, Markers, Verdict};
use super::rpc::ANSWER_WITHIN;
use super::{CoordinatorContext, Coordinators, Outcome};
use crate::coordinator::state_machine::Machine;
use crate::coordinator::transaction::{Decision, Transactions};
use crate::protocol::record::Marker;
use crate::protocol::types::{
    ErrorCode, LeaderEpoch, NodeId, OFFSETS_TOPIC, PartitionKey, TRANSACTIONS_TOPIC, TopicPartition, code_of,
};
use crate::replication::partition::Acks;
use crate::replication::transaction_verification::Stamp;
use crate::runtime::io::oneshot;
use crate::shard::{Sharded, TopicRef};

const FIRST_RETRY_AFTER: Duration = Duration::from_millis(10);
const LAST_RETRY_AFTER: Duration = Duration::from_millis(250);

/// Completes each transaction that is decided during the tenure, or was before it.
pub(super) async fn deliver_all(
    coordinators: Rc<Coordinators>,
    tenure: Rc<CoordinatorContext<Transactions>>,
) {
    loop {
        tenure.until(Transactions::has_decisions).await;
        for decision in tenure.step(|transactions, _| transactions.take_decisions()) {
            let (coordinators, tenure, stamp) = (coordinators.clone(), tenure.clone(), tenure.stamp());
            tenure.shard.io.clone().spawn("markers", async move {
                _ = tenure.during(deliver(&coordinators, &tenure, decision, stamp)).await
            });
        }
    }
}

async fn deliver(
    coordinators: &Rc<Coordinators>,
    tenure: &CoordinatorContext<Transactions>,
    decision: Decision,
    stamp: Stamp,
) {
    let (shard, Decision { id, producer, is_commit, partitions }) = (&tenure.shard, decision);
    while tenure.await_commit(stamp.journal_end).await.is_err() {
        shard.io.sleep(LAST_RETRY_AFTER).await;
    }
    let (mut left, mut pause) = (Vec::from_iter(partitions), FIRST_RETRY_AFTER);
    loop {
        left = send(coordinators, Verdict { producer, is_commit, stamp }, left).await;
        if left.is_empty() {
            return tenure.step(|transactions, step| transactions.complete(&id, step));
        }
        shard.io.sleep(pause).await;
        pause = LAST_RETRY_AFTER.min(2 * pause);
    }
}

/// Returns the partitions that may still lack their marker.
async fn send(
    coordinators: &Rc<Coordinators>,
    verdict: Verdict,
    partitions: Vec<TopicPartition>,
) -> Vec<TopicPartition> {
    let (image, mut left) = (coordinators.shard.router.borrow().image().clone(), Vec::new());
    let mut by_leader = BTreeMap::<NodeId, (Vec<_>, Vec<_>)>::new();
    for partition in partitions {
        // This image is no older than the one by which it was added, so an unknown topic has been deleted.
        let topic = image.topic(&partition.0).filter(|topic| &*topic.name != TRANSACTIONS_TOPIC);
        let key = topic.map(|topic| PartitionKey { topic: topic.id, index: partition.1 });
        let Some((key, state)) = key.and_then(|key| Some((key, image.partition(key)?))) else { continue };
        match state.leader {
            Some(leader) => {
                by_leader.entry(leader).or_default().extend([((key, state.leader_epoch), partition)])
            }
            None => left.push(partition),
        }
    }
    let calls = by_leader.into_iter().map(|(leader, (targets, partitions))| async move {
        let codes = coordinators
            .call_node(leader, Call::Mark(Markers { verdict, targets }))
            .await
            .map_or(Vec::new(), |it| it.codes);
        partitions
            .into_iter()
            .enumerate()
            .filter_map(move |(at, partition)| (codes.get(at) != Some(&0)).then_some(partition))
    });
    left.extend(join_all(calls).await.into_iter().flatten());
    left
}

impl Coordinators {
    pub(super) async fn write_markers(self: &Rc<Self>, Markers { verdict, targets }: Markers) -> Answer {
        let (mut by_owner, mut codes) =
            (BTreeMap::<_, Vec<_>>::new(), vec![ErrorCode::NotLeaderOrFollower.code(); targets.len()]);
        for (place, (key, epoch)) in targets.into_iter().enumerate() {
            let Ok(route) = self.shard.router.borrow().route(&TopicRef::Id(key.topic)) else { continue };
            if let Ok((owner, _)) = route.locate(key.index, epoch) {
                by_owner.entry(owner).or_default().push((
                    place,
                    key,
                    epoch,
                    &*route.topic.name == OFFSETS_TOPIC,
                ));
            }
        }
        let asked = by_owner.into_iter().map(|(owner, targets)| {
            self.ask(owner, move |owner| {
                join_all(targets.into_iter().map(|(place, key, epoch, is_offsets)| {
                    let queued = queue(&owner, verdict, key, epoch, is_offsets);
                    async move { (place, code_of(&async { queued?.await }.await)) }
                }))
            })
        });
        join_all(asked).await.into_iter().flatten().flatten().for_each(|(place, code)| codes[place] = code);
        Answer { codes, stamp: None }
    }
}

/// The outcome comes when the marker is committed.
fn queue(
    coordinators: &Coordinators,
    verdict: Verdict,
    key: PartitionKey,
    epoch: LeaderEpoch,
    is_offsets: bool,
) -> Result<Outcome<()>, ErrorCode> {
    let Verdict { producer, is_commit, stamp } = verdict;
    let Coordinators { shard, replicas, .. } = coordinators;
    let partition = replicas.partition(key).ok().filter(|it| it.leader_epoch().is_ok_and(|now| now == epoch));
    let partition = partition.ok_or(ErrorCode::NotLeaderOrFollower)?;
    let groups = is_offsets.then(|| coordinators.groups.tenure(replicas, key)).transpose()?;
    if !partition.has_enough_replicas() {
        return Err(ErrorCode::NotEnoughReplicas);
    }
    if !partition.admit_marker(producer, stamp)? {
        return Ok(async { Ok(()) }.boxed_local());
    }
    let marker = Marker { is_commit, coordinator_epoch: stamp.coordinator_epoch };
    let batch = marker.batch(producer.id, producer.epoch, shard.io.wall_ms());
    if let Some(tenure) = groups {
        let written = tenure.read(move |groups, step| {
            groups.replay_marker(producer.id, marker);
            step.outbox.push_batch(batch);
            Ok(())
        });
        return Ok(written.boxed_local());
    }
    let (receipt, stored) = oneshot::channel();
    partition.append(batch, Acks::All(shard.io.now() + ANSWER_WITHIN), receipt);
    let outcome = stored.map(|stored| {
        stored.map_err(|_| ErrorCode::NotLeaderOrFollower)?.map(drop).map_err(|error| error.code())
    });
    Ok(outcome.boxed_local())
}
