//! Looking into the replicas themselves, for what clients would notice late or never.

use std::rc::Rc;

use super::cluster::Cluster;
use super::history::{LOST, Witness};
use super::member::Member;
use crate::log::{Log, ReadLimits};
use crate::record::batches;
use crate::types::Offset;

/// Whoever is in sync may lead next, so it must hold all that is committed.
pub fn check_in_sync_replicas(cluster: &Cluster) {
    for (index, key, state) in cluster.partitions() {
        let committed = cluster.clients.history.borrow().end(index);
        for member in state.isr.iter().map(|&id| cluster.member(id)).filter(|it| cluster.is_registered(it)) {
            let Some(end) = member.replica(key).map(|(log, _)| log.end_offset()) else { continue };
            let id = member.id;
            assert!(
                end >= committed,
                "{LOST}: node {id} has {end} of partition {index}'s {committed} in {state:?}"
            );
        }
    }
}

/// Reads what has newly come below each replica's high watermark.
pub fn compare_replicas(cluster: &Cluster) {
    for (index, key, _) in cluster.partitions() {
        for member in &cluster.members {
            let Some(process) = member.process.as_ref().filter(|process| !process.is_paused) else {
                continue;
            };
            if let Some((log, high_watermark)) = member.replica(key) {
                process.audited[index]
                    .update(|from| read(cluster, member, index, &log, from, high_watermark));
            }
        }
    }
}

/// Reads every replica from its start.
pub fn is_everything_everywhere(cluster: &Cluster) -> bool {
    cluster.partitions().all(|(index, key, state)| {
        let end = cluster.clients.history.borrow().end(index);
        state.replicas.iter().map(|&id| cluster.member(id)).all(|member| {
            member
                .replica(key)
                .is_some_and(|(log, _)| read(cluster, member, index, &log, Offset(0), end) == end)
        })
    })
}

/// Returns how far it came.
fn read(
    cluster: &Cluster,
    member: &Member,
    index: usize,
    log: &Rc<Log>,
    mut from: Offset,
    to: Offset,
) -> Offset {
    let (id, start) = (member.id, log.start_offset());
    let is_asked_for = start <= cluster.clients.history.borrow().start[index];
    assert!(is_asked_for, "{LOST}: node {id} has nothing of partition {index} before {start}");
    from = from.max(start);
    while from < to {
        // The replica may be closed meanwhile, by a stop, a move or damage.
        let Ok(records) = cluster.run(log.read(from, ReadLimits::STEP)) else { break };
        let headers = records.chunks.iter().flat_map(|chunk| batches(chunk)).map(|batch| batch.unwrap().0);
        let before = from;
        for header in headers.take_while(|header| header.next_offset() <= to) {
            cluster.clients.history.borrow_mut().observe(index, &header, Witness::Replica(member.id));
            from = header.next_offset();
        }
        if from == before {
            break;
        }
    }
    from
}
