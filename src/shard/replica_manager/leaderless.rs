//! Partitions without a leader: reports their log end offsets, by which the controller elects one, and logs
//! the partitions whose data is lost.

use std::iter::successors;
use std::rc::Rc;

use super::ReplicaManager;
use crate::cluster::controller::ControllerRequest;
use crate::cluster::metadata::PartitionState;
use crate::protocol::types::{LeaderEpoch, NodeId, Offset, PartitionKey};
use crate::replication::partition::Partition;
use crate::shard::NodeIdentity;
use crate::storage::log::Log;

/// A log's end is reported last, after the ends of the epochs before it.
const REPORTED_EPOCHS: usize = 4;

impl ReplicaManager {
    pub(super) async fn report_leaderless_logs(self: Rc<Self>) {
        let NodeIdentity { node, incarnation } = self.shard.identity();
        let end_of = |(&key, partition): (&PartitionKey, &Rc<Partition>)| {
            let (router, log) =
                (self.shard.router.borrow(), partition.log().ok().filter(|_| partition.is_idle())?);
            let state = router.state(key).filter(|state| state.leader.is_none() && !state.is_lost())?;
            let (leader_epoch, ends) = (state.leader_epoch, ends_to_report(log, state, node));
            Some(ends.into_iter().rev().map(move |(epoch, end)| (key, leader_epoch, epoch, end)))
        };
        self.log_lost_partitions();
        let ends: Vec<_> = self.partitions.borrow().iter().filter_map(end_of).flatten().collect();
        if !ends.is_empty() && self.broker_epoch.get().is_some() {
            // The report is repeated for as long as there is no leader.
            drop(
                self.shard.control.submit(ControllerRequest::ReportLogEnds { node, incarnation, ends }).await,
            );
        }
    }

    /// Logs each lost partition once for each outage.
    fn log_lost_partitions(&self) {
        let (router, mut logged) = (self.shard.router.borrow(), self.logged_as_lost.borrow_mut());
        let is_lost = |key: &PartitionKey| router.state(*key).is_some_and(PartitionState::is_lost);
        logged.retain(is_lost);
        let partitions = self.partitions.borrow();
        for (&key, _) in partitions.iter().filter(|(key, partition)| partition.is_idle() && is_lost(key)) {
            if let Some(topic) = router.image().topic_by_id(key.topic)
                && logged.insert(key)
            {
                let (name, index) = (&topic.name, key.index);
                tracing::error!(
                    "{name}-{index} is offline: its last complete copy was wiped. To accept the loss of those records, run \
                     `ringlane cluster elect --unclean --topic {name} --partition {index}`"
                );
            }
        }
    }
}

/// The latest first.
fn ends_to_report(log: &Log, state: &PartitionState, node: NodeId) -> Vec<(Option<LeaderEpoch>, Offset)> {
    // A repaired log has holes, so its length counts only against logs that are no better.
    if log.has_lost_records() && !state.last_known.contains(&node) && !state.eligible.contains(&node) {
        return Vec::new();
    }
    let earlier = |&(epoch, _): &(Option<LeaderEpoch>, Offset)| {
        log.end_of_epoch(LeaderEpoch(epoch?.0 - 1)).map(|(epoch, end)| (Some(epoch), end))
    };
    successors(Some((log.last_epoch(), log.end_offset())), earlier).take(REPORTED_EPOCHS).collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::config::TopicConfig;
    use crate::protocol::types::TopicId;
    use crate::runtime::io::sim::{Disk, Sim};
    use crate::storage::log::{LogManager, LogManagerLimits, create_partition_dir};

    #[test]
    fn a_repaired_log_is_reported_only_if_its_replica_is_a_candidate_anyway() {
        let sim = Sim::new(0);
        let (node, dir, [own, other]) = (sim.node(Disk::default()), Path::new("/t-0"), [1, 2].map(NodeId));
        let io = node.boot();
        let manager = LogManager::new(io.clone(), LogManagerLimits { cache_bytes: 1 << 20, open_files: 64 });
        node.run(create_partition_dir(&io, dir, TopicId::from_random(1))).unwrap().unwrap();
        let log = node.run(Log::open(&manager, dir.to_owned(), TopicConfig::default())).unwrap().unwrap();
        let is_reported = |(eligible, last_known)| {
            let state = PartitionState { eligible, last_known, ..PartitionState::new(vec![own, other], 0) };
            !ends_to_report(&log, &state, own).is_empty()
        };
        let cases = [(vec![other], vec![]), (vec![own], vec![]), (vec![], vec![own])];
        assert_eq!(cases.clone().map(is_reported), [true; 3]);
        node.run(log.mark_repaired()).unwrap().unwrap();
        assert_eq!(cases.map(is_reported), [false, true, true]);
    }
}
