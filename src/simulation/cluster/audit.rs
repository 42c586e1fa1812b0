//! Checks that inspect the replicas' logs directly, to find bugs that clients would notice late or never.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::SimCluster;
use crate::cluster::metadata::BrokerState;
use crate::protocol::record::batches;
use crate::protocol::types::Offset;
use crate::simulation::broker::SimBroker;
use crate::simulation::history::{DATA_LOST, Observer, STALE_LEADER, StaleLeaderResponse};
use crate::simulation::plan::TopicPartition;
use crate::storage::log::{IsolationLevel, Log, ReadLimits};

const DOWNLOAD_TIMEOUT: Duration = Duration::from_millis(100);

/// Any ISR member may become the leader, so each must hold every committed record.
pub fn check_in_sync_replicas(cluster: &SimCluster) {
    for (partition, key, state) in cluster.checked_partitions() {
        let committed = committed_end(cluster, partition);
        for broker in state.isr.iter().map(|&id| cluster.broker(id)) {
            let Some(end) = broker.replica(key).map(|(log, _)| log.end_offset()) else { continue };
            assert!(
                end >= committed || !cluster.is_registered(broker),
                "{DATA_LOST}: node {} has {end} of {partition}'s {committed} in {state:?}",
                broker.id
            );
        }
    }
}

/// Records which fenced nodes have been replaced as leaders, and checks that they have served nothing since.
pub fn check_stale_leaders(cluster: &SimCluster) {
    let (image, mut history) = (cluster.image(), cluster.clients.history.borrow_mut());
    let mut replaced_leaders = BTreeMap::new();
    for node in image.brokers().filter(|broker| broker.state == BrokerState::Fenced).map(|broker| broker.id) {
        let topics = cluster.clients.plan.topics.iter().filter_map(|it| Some((it, image.topic(it.name)?)));
        for (partition, state) in topics.flat_map(|(plan, topic)| plan.partitions().zip(&topic.partitions)) {
            let Some(era) = history.era_id(partition) else { continue };
            let has_taken_over = || {
                let key = cluster.key_of(partition)?;
                let mut shards = cluster.broker(state.leader?).shards();
                shards
                    .find_map(|it| it.partition(key).ok()?.leader_epoch().ok())
                    .filter(|it| *it == state.leader_epoch)
            };
            let known = history.replaced_leaders.get(&(era, node)).copied();
            replaced_leaders.extend(
                known.or_else(|| has_taken_over().map(|_| image.version())).map(|it| ((era, node), it)),
            );
        }
    }
    for StaleLeaderResponse { partition, era, node, since, what } in
        std::mem::take(&mut history.stale_responses)
    {
        assert!(
            replaced_leaders.get(&(era, node)) != Some(&since),
            "{STALE_LEADER}: node {node} served {what} for {partition}, which another led in image {since}"
        );
    }
    history.replaced_leaders = replaced_leaders;
}

/// Compares the batches that each replica has committed since the last call with the history.
pub fn compare_replicas(cluster: &SimCluster) {
    for broker in cluster.brokers.iter().filter(|broker| !broker.node.has_hung_disk()) {
        let Some(process) = broker.process.as_ref().filter(|process| !process.is_paused) else { continue };
        for (partition, key, state) in cluster.checked_partitions() {
            let Some((log, high_watermark)) = broker.replica(key) else { continue };
            let era =
                cluster.clients.history.borrow().era(partition).map(|era| (era.id, era.discarded_epoch));
            let Some((era, discarded_epoch)) = era else { continue };
            // After an unclean election, a replica may hold discarded records until it has truncated its log.
            if discarded_epoch.is_none() || state.isr.contains(&broker.id) && cluster.is_registered(broker) {
                let mut audited = process.audited.borrow_mut();
                let from = audited.entry(era).or_default();
                let local = (*from).max(log.local_start_offset());
                *from = observe_log(cluster, broker, partition, &log, local, high_watermark, Duration::ZERO);
            }
        }
    }
}

/// Whether every replica holds every committed batch. Reads each log from its start.
pub fn all_replicas_are_complete(cluster: &SimCluster) -> bool {
    cluster.checked_partitions().all(|(partition, key, state)| {
        let end = committed_end(cluster, partition);
        state.replicas.iter().map(|&id| cluster.broker(id)).all(|broker| {
            broker.replica(key).is_some_and(|(log, _)| {
                observe_log(cluster, broker, partition, &log, Offset(0), end, DOWNLOAD_TIMEOUT) >= end
            })
        })
    })
}

fn committed_end(cluster: &SimCluster, partition: TopicPartition) -> Offset {
    cluster.clients.history.borrow().era(partition).map_or(Offset(0), |era| era.end())
}

/// Reports the batches in `from..to` to the history, and returns the offset that it reached. Each read waits for the
/// bucket for `timeout`.
fn observe_log(
    cluster: &SimCluster,
    broker: &SimBroker,
    partition: TopicPartition,
    log: &Rc<Log>,
    mut from: Offset,
    to: Offset,
    timeout: Duration,
) -> Offset {
    let (id, start, clients) = (broker.id, log.start_offset(), &cluster.clients);
    let is_asked_for = start <= clients.history.borrow().start(partition);
    assert!(is_asked_for, "{DATA_LOST}: node {id} has nothing of {partition} before {start}");
    from = from.max(start);
    while from < to {
        let era = clients.era(partition);
        // A shutdown, a reassignment or corruption may close the replica during the read.
        let deadline = cluster.sim.elapsed() + timeout;
        // As a consumer reads, since the bucket may have records where the disk has a gap.
        let read = async {
            loop {
                match log.read_at_isolation(from, ReadLimits::STEP, IsolationLevel::ReadUncommitted).await {
                    Err(error) if error.is_pending() && cluster.sim.elapsed() < deadline => {
                        clients.io.sleep(Duration::from_millis(1)).await
                    }
                    read => break read,
                }
            }
        };
        let Ok(records) = cluster.run(read) else { break };
        let mut history = clients.history.borrow_mut();
        let Some(era) = history.unchanged_era(partition, era) else { break };
        let headers = records.chunks.iter().flat_map(|chunk| batches(chunk)).map(|batch| batch.unwrap().0);
        let before = from;
        for header in headers.take_while(|header| header.next_offset() <= to) {
            era.observe_next(from, &header, Observer::Replica(id));
            from = header.next_offset();
        }
        if from == before {
            break;
        }
    }
    from
}
