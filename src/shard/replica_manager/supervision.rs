//! What a shard tells the controller of its replicas: ISR changes, damage, and the ends of leaderless logs.

use std::rc::Rc;
use std::time::Duration;

use super::ReplicaManager;
use crate::cluster::controller::Request;
use crate::cluster::metadata::PartitionState;
use crate::protocol::types::PartitionKey;
use crate::replication::partition::Partition;
use crate::runtime::io::unless;
use crate::shard::Identity;
use crate::storage::log::LogError;

const LEADER_TICK: Duration = Duration::from_millis(200);
const HEALTH_TICK: Duration = Duration::from_millis(500);
/// A disk that damages a fresh copy this often is not worth another.
const MAX_HEALINGS: u32 = 3;

/// How the replacing of one replica has gone in this process.
#[derive(Clone, Copy, Default)]
pub struct Healing {
    /// How many damaged copies were set aside. Tries that fail do not count.
    pub count: u32,
    /// The old copy is gone, and the new one is still to be made.
    pub is_half_done: bool,
    pub has_failed: bool,
    /// Each report costs a leader epoch, so a try that follows a failed one makes none.
    pub is_reported: bool,
}

impl ReplicaManager {
    pub(super) fn start_supervision(self: &Rc<Self>) {
        self.repeat("ISR", LEADER_TICK, LEADER_TICK, Self::tick_leaders);
        self.repeat("healing", HEALTH_TICK, HEALTH_TICK, Self::heal_replicas);
        self.repeat("unopened", HEALTH_TICK, HEALTH_TICK, Self::report_unopened_replicas);
        self.repeat("election", HEALTH_TICK, HEALTH_TICK, Self::report_leaderless_logs);
    }

    async fn tick_leaders(self: Rc<Self>) {
        let (image, max_lag) = (
            self.shard.router.borrow().image().clone(),
            Duration::from_millis(self.shard.config.replica_lag_time_max_ms),
        );
        let live_epoch =
            |node| image.broker(node).filter(|broker| broker.is_active()).map(|broker| broker.epoch);
        let (mut changes, mut serves_again) = (Vec::new(), false);
        let mut lacks_room = self.store.has_lacked_room.take();
        for (&key, partition) in self.partitions.borrow().iter() {
            serves_again |= partition.review_lease();
            lacks_room |= partition.log().is_ok_and(|log| log.is_out_of_room());
            changes.extend(partition.tick(key, max_lag, live_epoch));
        }
        if serves_again {
            self.shard.reassigned.raise();
        }
        if lacks_room {
            drop(self.shard.control.suspect_full_disk().await);
        }
        if let Some(broker_epoch) =
            self.broker_epoch.get().filter(|_| !changes.is_empty() && !self.is_altering_isr.replace(true))
        {
            // Apart, so that writes still time out while the controller is away. The outcome arrives with
            // the metadata, and what is still wanted is asked for again.
            self.shard.io.clone().spawn("ISR change", async move {
                drop(
                    self.shard
                        .control
                        .submit(Request::AlterIsr { node: self.shard.identity().node, broker_epoch, changes })
                        .await,
                );
                self.is_altering_isr.set(false);
            });
        }
    }

    /// A replica that is out of service first forfeits its place, and only then is replaced by a copy.
    async fn heal_replicas(self: Rc<Self>) {
        let Identity { node, incarnation } = self.shard.identity();
        let needs_healing = |key: PartitionKey, partition: &Partition| {
            // An open log that ran out of room half way through a change is as unsound as a damaged one.
            partition
                .log()
                .is_err_and(|error| !matches!(error, LogError::Closed | LogError::NewerFormat { .. }))
                && !partition.awaits_room()
                && self.shard.router.borrow().state(key).is_some_and(|state| state.replicas.len() > 1)
        };
        let is_spare =
            |key| self.shard.router.borrow().state(key).is_some_and(|state| state.lets_start_afresh(node));
        let may_heal = |key| {
            self.healings.borrow().get(&key).is_none_or(|it| it.count < MAX_HEALINGS || it.is_half_done)
        };
        let is_listed = |key| {
            self.shard.router.borrow().state(key).is_none_or(|state| {
                let is_awaited = state.leader.is_none() && state.last_known.contains(&node);
                is_awaited || state.isr.contains(&node) || state.eligible.contains(&node)
            })
        };
        let damaged: Vec<_> = {
            let partitions = self.partitions.borrow();
            let damaged = partitions.iter().filter(|&(&key, partition)| {
                needs_healing(key, partition) && (may_heal(key) || is_listed(key))
            });
            damaged.map(|(&key, partition)| (key, partition.clone())).collect()
        };
        let is_news =
            |key| is_listed(key) || self.healings.borrow().get(&key).is_none_or(|it| !it.is_reported);
        let keys: Vec<_> = damaged.iter().map(|(key, _)| *key).filter(|&key| is_news(key)).collect();
        if self.broker_epoch.get().is_none()
            || !keys.is_empty()
                && self.shard.control.submit(Request::Damaged { node, incarnation, keys }).await.is_err()
        {
            return;
        }
        let replace_all = async {
            for (key, partition) in damaged {
                if needs_healing(key, &partition) && is_spare(key) && may_heal(key) && !is_listed(key) {
                    self.start_afresh(key, &partition, None).await;
                }
            }
        };
        // That can take long, and a replica that is damaged meanwhile must not keep its place.
        let report_others = async {
            loop {
                self.shard.io.sleep(HEALTH_TICK).await;
                let is_in_the_way = |(&key, partition): (_, &Rc<Partition>)| {
                    (needs_healing(key, partition) && is_listed(key)).then_some(key)
                };
                let keys: Vec<_> = self.partitions.borrow().iter().filter_map(is_in_the_way).collect();
                if !keys.is_empty() {
                    drop(self.shard.control.submit(Request::Damaged { node, incarnation, keys }).await);
                }
            }
        };
        unless(report_others, replace_all).await;
    }

    /// A replica that cannot be opened yet leaves the ISR to the others, and keeps its files.
    async fn report_unopened_replicas(self: Rc<Self>) {
        let Identity { node, incarnation } = self.shard.identity();
        let is_in_the_way = |(&key, partition): (&PartitionKey, &Rc<Partition>)| {
            let router = self.shard.router.borrow();
            let isr = &partition.awaits_room().then(|| router.state(key))??.isr;
            (isr.len() > 1 && isr.contains(&node)).then_some(key)
        };
        let keys: Vec<_> = self.partitions.borrow().iter().filter_map(is_in_the_way).collect();
        if !keys.is_empty() && self.broker_epoch.get().is_some() {
            drop(self.shard.control.submit(Request::Damaged { node, incarnation, keys }).await);
        }
    }

    async fn report_leaderless_logs(self: Rc<Self>) {
        let Identity { node, incarnation } = self.shard.identity();
        let end_of = |(&key, partition): (&PartitionKey, &Rc<Partition>)| {
            let (router, log) =
                (self.shard.router.borrow(), partition.log().ok().filter(|_| partition.is_idle())?);
            let state = router
                .state(key)
                .filter(|state| state.leader.is_none() && state.last_known.contains(&node))?;
            Some((key, state.leader_epoch, log.last_epoch(), log.end_offset()))
        };
        self.log_lost_partitions();
        let ends: Vec<_> = self.partitions.borrow().iter().filter_map(end_of).collect();
        if !ends.is_empty() && self.broker_epoch.get().is_some() {
            // It is sent again for as long as there is no leader.
            drop(self.shard.control.submit(Request::LogEnds { node, incarnation, ends }).await);
        }
    }

    /// Once for each outage.
    fn log_lost_partitions(&self) {
        let (router, mut logged) = (self.shard.router.borrow(), self.lost.borrow_mut());
        let is_lost = |key: &PartitionKey| router.state(*key).is_some_and(PartitionState::is_lost);
        logged.retain(is_lost);
        let partitions = self.partitions.borrow();
        for (&key, _) in partitions.iter().filter(|(key, partition)| partition.is_idle() && is_lost(key)) {
            if let Some(topic) = router.image().topic_by_id(key.topic)
                && logged.insert(key)
            {
                let (name, index) = (&topic.name, key.index);
                tracing::error!(
                    "{name}-{index} is offline: its last complete copy was wiped. To give the lost records up, run \
                     `ringlane cluster elect --unclean --topic {name} --partition {index}`"
                );
            }
        }
    }
}
