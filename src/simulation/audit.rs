//! Looking into the replicas themselves, for what clients would notice late or never.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::cluster::Cluster;
use super::history::{DEPOSED, LOST, Usurpation, Witness};
use super::member::Member;
use super::plan::TopicPartition;
use crate::cluster::metadata::BrokerState;
use crate::protocol::record::batches;
use crate::protocol::types::Offset;
use crate::storage::log::{Log, ReadLimits};

/// Whoever is in sync may lead next, so it must hold all that is committed.
pub fn check_in_sync_replicas(cluster: &Cluster) {
    for (partition, key, state) in cluster.judged_partitions() {
        let committed = end_of(cluster, partition);
        for member in state.isr.iter().map(|&id| cluster.member(id)) {
            let Some(end) = member.replica(key).map(|(log, _)| log.end_offset()) else { continue };
            assert!(
                end >= committed || !cluster.is_registered(member),
                "{LOST}: node {} has {end} of {partition}'s {committed} in {state:?}",
                member.id
            );
        }
    }
}

/// Notes which fenced nodes have been replaced as leaders, and judges what those have served since.
pub fn check_deposed_leaders(cluster: &Cluster) {
    let (image, mut history) = (cluster.image(), cluster.clients.history.borrow_mut());
    let mut deposed = BTreeMap::new();
    for node in image.brokers().filter(|broker| broker.state == BrokerState::Fenced).map(|broker| broker.id) {
        let topics = cluster.clients.plan.topics.iter().filter_map(|it| Some((it, image.topic(it.name)?)));
        for (partition, state) in topics.flat_map(|(plan, topic)| plan.partitions().zip(&topic.partitions)) {
            let Some(era) = history.era_id(partition) else { continue };
            let has_taken_over = || {
                let key = cluster.key_of(partition)?;
                let mut shards = cluster.member(state.leader?).shards();
                shards
                    .find_map(|it| it.partition(key).ok()?.leader_epoch().ok())
                    .filter(|it| *it == state.leader_epoch)
            };
            let known = history.deposed.get(&(era, node)).copied();
            deposed.extend(
                known.or_else(|| has_taken_over().map(|_| image.version())).map(|it| ((era, node), it)),
            );
        }
    }
    for Usurpation { partition, era, node, since, what } in std::mem::take(&mut history.usurpations) {
        assert!(
            deposed.get(&(era, node)) != Some(&since),
            "{DEPOSED}: node {node} served {what} for {partition}, which another led in image {since}"
        );
    }
    history.deposed = deposed;
}

/// Reads what has newly come below each replica's high watermark.
pub fn compare_replicas(cluster: &Cluster) {
    for member in cluster.members.iter().filter(|member| !member.node.has_hung_disk()) {
        let Some(process) = member.process.as_ref().filter(|process| !process.is_paused) else { continue };
        for (partition, key, state) in cluster.judged_partitions() {
            let Some((log, high_watermark)) = member.replica(key) else { continue };
            let era = cluster.clients.history.borrow().era(partition).map(|era| (era.id, era.given_up));
            let Some((era, given_up)) = era else { continue };
            // Until it has cut them off, a replica may hold records that were given up.
            if given_up.is_none() || state.isr.contains(&member.id) && cluster.is_registered(member) {
                let mut audited = process.audited.borrow_mut();
                let from = audited.entry(era).or_default();
                *from = read(cluster, member, partition, &log, *from, high_watermark);
            }
        }
    }
}

/// Reads every replica from its start.
pub fn is_everything_everywhere(cluster: &Cluster) -> bool {
    cluster.judged_partitions().all(|(partition, key, state)| {
        let end = end_of(cluster, partition);
        state.replicas.iter().map(|&id| cluster.member(id)).all(|member| {
            member
                .replica(key)
                .is_some_and(|(log, _)| read(cluster, member, partition, &log, Offset(0), end) >= end)
        })
    })
}

fn end_of(cluster: &Cluster, partition: TopicPartition) -> Offset {
    cluster.clients.history.borrow().era(partition).map_or(Offset(0), |era| era.end())
}

/// Returns how far it came.
fn read(
    cluster: &Cluster,
    member: &Member,
    partition: TopicPartition,
    log: &Rc<Log>,
    mut from: Offset,
    to: Offset,
) -> Offset {
    let (id, start, clients) = (member.id, log.start_offset(), &cluster.clients);
    let is_asked_for = start <= clients.history.borrow().start(partition);
    assert!(is_asked_for, "{LOST}: node {id} has nothing of {partition} before {start}");
    from = from.max(start);
    while from < to {
        let era = clients.era(partition);
        // The replica may be closed meanwhile, by a stop, a move or damage.
        let Ok(records) = cluster.run(log.read(from, ReadLimits::STEP)) else { break };
        let mut history = clients.history.borrow_mut();
        let Some(era) = history.lasting(partition, era) else { break };
        let headers = records.chunks.iter().flat_map(|chunk| batches(chunk)).map(|batch| batch.unwrap().0);
        let before = from;
        for header in headers.take_while(|header| header.next_offset() <= to) {
            era.observe_next(from, &header, Witness::Replica(id));
            from = header.next_offset();
        }
        if from == before {
            break;
        }
    }
    from
}
