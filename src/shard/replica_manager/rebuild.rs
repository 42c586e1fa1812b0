//! Reports damaged and unopened replicas to the controller, and rebuilds the damaged ones from their leaders.

use std::rc::Rc;
use std::time::Duration;

use super::ReplicaManager;
use crate::cluster::controller::ControllerRequest;
use crate::protocol::types::PartitionKey;
use crate::replication::partition::Partition;
use crate::runtime::io::unless;
use crate::shard::NodeIdentity;
use crate::storage::log::LogError;

pub(super) const HEALTH_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A replica is rebuilt at most this many times. A disk that keeps damaging new copies is not worth another.
const MAX_REBUILDS: u32 = 3;

/// The progress of one replica's rebuilds in this process.
#[derive(Clone, Copy, Default)]
pub(super) struct RebuildState {
    /// How many damaged copies were set aside. Failed attempts do not count.
    pub count: u32,
    /// The old copy is gone, and the new one is still to be created.
    pub is_half_done: bool,
    pub has_failed: bool,
    /// Whether the controller already knows of the damage. Each report costs a leader epoch, so a retry after
    /// a failed attempt does not report again.
    pub is_reported: bool,
}

impl ReplicaManager {
    /// A damaged replica first gives up its place in the ISR, and only then is replaced by an empty log that
    /// copies the leader.
    pub(super) async fn rebuild_damaged_replicas(self: Rc<Self>) {
        let node = self.shard.identity().node;
        let needs_rebuild = |key: PartitionKey, partition: &Partition| {
            // An open log that ran out of disk space in the middle of a change counts as damaged too.
            partition
                .log()
                .is_err_and(|error| !matches!(error, LogError::Closed | LogError::NewerFormat { .. }))
                && !partition.can_retry_open()
                && self.shard.router.borrow().state(key).is_some_and(|state| state.replicas.len() > 1)
        };
        let may_discard =
            |key| self.shard.router.borrow().state(key).is_some_and(|state| state.can_start_empty(node));
        let may_rebuild = |key| {
            self.rebuilds.borrow().get(&key).is_none_or(|it| it.count < MAX_REBUILDS || it.is_half_done)
        };
        let is_leader_candidate = |key| {
            self.shard.router.borrow().state(key).is_none_or(|state| {
                let is_awaited = state.leader.is_none() && state.last_known.contains(&node);
                is_awaited || state.isr.contains(&node) || state.eligible.contains(&node)
            })
        };
        let damaged: Vec<_> = {
            let partitions = self.partitions.borrow();
            let damaged = partitions.iter().filter(|&(&key, partition)| {
                needs_rebuild(key, partition) && (may_rebuild(key) || is_leader_candidate(key))
            });
            damaged.map(|(&key, partition)| (key, partition.clone())).collect()
        };
        let needs_report = |key| {
            is_leader_candidate(key) || self.rebuilds.borrow().get(&key).is_none_or(|it| !it.is_reported)
        };
        let keys: Vec<_> = damaged.iter().map(|(key, _)| *key).filter(|&key| needs_report(key)).collect();
        if self.broker_epoch.get().is_none() || !self.report_damaged(keys).await {
            return;
        }
        let replace_all = async {
            for (key, partition) in damaged {
                if needs_rebuild(key, &partition)
                    && may_discard(key)
                    && may_rebuild(key)
                    && !is_leader_candidate(key)
                {
                    self.replace_with_empty_log(key, &partition, None).await;
                }
            }
        };
        // Rebuilding can take long, and a replica that is damaged meanwhile must not stay in the ISR.
        let report_others = async {
            loop {
                self.shard.io.sleep(HEALTH_CHECK_INTERVAL).await;
                let must_step_down = |(&key, partition): (_, &Rc<Partition>)| {
                    (needs_rebuild(key, partition) && is_leader_candidate(key)).then_some(key)
                };
                let keys: Vec<_> = self.partitions.borrow().iter().filter_map(must_step_down).collect();
                self.report_damaged(keys).await;
            }
        };
        unless(report_others, replace_all).await;
    }

    /// A replica that cannot be opened yet leaves the ISR if it has other members, and keeps its files.
    pub(super) async fn report_unopened_replicas(self: Rc<Self>) {
        let node = self.shard.identity().node;
        let must_step_down = |(&key, partition): (&PartitionKey, &Rc<Partition>)| {
            let router = self.shard.router.borrow();
            let isr = &partition.can_retry_open().then(|| router.state(key))??.isr;
            (isr.len() > 1 && isr.contains(&node)).then_some(key)
        };
        let keys: Vec<_> = self.partitions.borrow().iter().filter_map(must_step_down).collect();
        if self.broker_epoch.get().is_some() {
            self.report_damaged(keys).await;
        }
    }

    /// Returns false if there was something to report and the controller has not confirmed it.
    async fn report_damaged(&self, keys: Vec<PartitionKey>) -> bool {
        let NodeIdentity { node, incarnation } = self.shard.identity();
        keys.is_empty()
            || self
                .shard
                .control
                .submit(ControllerRequest::ReportDamagedReplicas { node, incarnation, keys })
                .await
                .is_ok()
    }
}
