//! Applies a new metadata image to one shard: its routes, and its replicas' roles as leader or follower.
//! Nothing here waits for the disk.

use std::rc::Rc;
use std::sync::Arc;

use super::ReplicaManager;
use super::backlog::{DirectoryState, RemovedReplica, UnopenedReplica};
use crate::config::{TopicConfig, TopicKind};
use crate::protocol::types::{NodeId, PartitionKey, TopicId};
use crate::replication::partition::Partition;
use crate::shard::Route;

/// What one image changes for the shards.
pub struct ImageUpdate {
    pub version: u64,
    pub routes: Vec<Arc<Route>>,
    pub deleted: Vec<TopicId>,
    /// This process's broker epoch, once the metadata shows its registration. Until then the broker neither
    /// leads nor follows.
    pub broker_epoch: Option<u64>,
}

impl ReplicaManager {
    /// Gives the open replicas their settings and roles, and leaves the others in the backlog.
    pub(in crate::shard) async fn apply_update(self: &Rc<Self>, update: &ImageUpdate) {
        self.set_routes(update);
        let mut pacer = self.shard.io.pacer();
        for route in &update.routes {
            for index in route.owned_by(self.shard.id) {
                match self.partition(route.key(index)) {
                    Ok(partition) => self.apply_role(partition, route.clone(), index),
                    Err(_) => self.add_to_backlog(route, index, update),
                }
                pacer.pace().await;
            }
            pacer.pace().await;
        }
    }

    /// Sets all routes and the broker epoch without a wait, since a replica that is opened meanwhile takes
    /// its role from them.
    fn set_routes(&self, update: &ImageUpdate) {
        self.broker_epoch.set(update.broker_epoch);
        for earlier in update.deleted.iter().filter_map(|&id| self.shard.router.borrow_mut().remove_route(id))
        {
            earlier
                .owned_by(self.shard.id)
                .for_each(|index| self.remove_replica(&earlier, index, update.version));
        }
        for route in &update.routes {
            let Some(earlier) = self.shard.router.borrow_mut().set_route(route.clone()) else { continue };
            for index in
                earlier.owned_by(self.shard.id).filter(|&index| route.owners[index] != Some(self.shard.id))
            {
                self.remove_replica(&earlier, index, update.version);
            }
        }
    }

    fn add_to_backlog(&self, route: &Route, index: usize, update: &ImageUpdate) {
        let state = &route.topic.partitions[index];
        let is_listed =
            [&state.isr, &state.eligible, &state.last_known].iter().any(|nodes| nodes.contains(&route.node));
        let mut unopened = self.backlog.unopened.borrow_mut();
        let new = UnopenedReplica {
            since_version: update.version,
            may_start_empty: false,
            directory: DirectoryState::Expected,
        };
        unopened.entry(route.key(index)).or_insert(new).may_start_empty |=
            update.broker_epoch.is_some() && !is_listed && state.replicas.len() > 1;
    }

    fn remove_replica(&self, route: &Route, index: usize, since_version: u64) {
        let key = route.key(index);
        self.backlog.unopened.borrow_mut().remove(&key);
        let partition = self.partitions.borrow_mut().remove(&key);
        partition.iter().for_each(|partition| partition.resign());
        let dir = self.partition_dir(&route.topic.name, index);
        self.backlog.removed.borrow_mut().push_back(RemovedReplica { since_version, key, dir, partition });
    }

    /// The old role ends at once. If a write is in progress, the new role begins later, in its own task.
    pub(super) fn apply_role(self: &Rc<Self>, partition: Rc<Partition>, route: Arc<Route>, index: usize) {
        partition.log().iter().for_each(|log| log.set_config(self.log_config(&route)));
        if self.broker_epoch.get().is_none() {
            return partition.resign();
        }
        let (replicas, key) = (self.clone(), route.key(index));
        self.shard.io.spawn_eagerly("role change", async move {
            let role_under = |leader| {
                let request = partition.next_fetch_request(key, leader)?;
                Some((leader, request.leader_epoch, request.partition_epoch))
            };
            let state = &route.topic.partitions[index];
            let before = state.leader.and_then(role_under);
            partition.become_leader_or_follower(route.node, state, state.min_isr(&route.config)).await;
            if route.config.kind == TopicKind::Coordinator {
                replicas.shard.roles_changed.raise();
            }
            // A later image may have named another leader meanwhile.
            let after = replicas.leader_of(key).and_then(role_under);
            if let Some((leader, ..)) = after.filter(|_| after != before) {
                replicas.fetch_from(leader, key);
            }
        });
    }

    fn leader_of(&self, key: PartitionKey) -> Option<NodeId> {
        self.shard.router.borrow().state(key)?.leader
    }

    fn log_config(&self, route: &Route) -> TopicConfig {
        #[cfg(test)]
        if self.shard.planted_bug == Some(crate::protocol::types::PlantedBug::CountUnsyncedData) {
            return TopicConfig { durability: crate::config::Durability::Write, ..route.config };
        }
        route.config
    }
}
