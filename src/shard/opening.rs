//! Making, opening, replacing, deleting and closing the replicas that this shard owns.

use std::cell::Cell;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::assignment::Update;
use super::{Route, Shard, TopicRef};
use crate::io::FileError;
use crate::log::{self, Log, LogError};
use crate::partition::Partition;
use crate::types::{LeaderEpoch, Offset, PartitionKey, TopicId};

/// A close takes effect a little after it is asked for, so descriptors can be short for a moment.
const OPEN_RETRIES: u32 = 20;
const OPEN_RETRY_AFTER: Duration = Duration::from_millis(10);
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

impl Shard {
    fn owned<'a>(&self, update: &'a Update) -> Vec<(&'a Route, usize)> {
        update
            .routes
            .iter()
            .flat_map(|route| route.owned_by(self.id).map(move |index| (&**route, index)))
            .collect()
    }

    /// Whether nobody can be counting on records in this replica, so that it may start empty.
    fn may_be_new(&self, route: &Route, index: usize, update: &Update) -> bool {
        let state = &route.topic.partitions[index];
        let is_listed =
            [&state.isr, &state.eligible, &state.last_known].iter().any(|nodes| nodes.contains(&route.node));
        state.created_at > update.opened_version
            || update.broker_epoch.is_some() && !is_listed && state.replicas.len() > 1
    }

    /// Says whether any replica is new here, so that the data directory needs a sync.
    pub(super) async fn make_own_folders(&self, update: &Update) -> Result<bool, FileError> {
        let mut new = self.owned(update);
        new.retain(|&(route, index)| {
            self.partition(route.key(index)).is_err() && self.may_be_new(route, index, update)
        });
        let make = |(route, index): (&Route, usize)| {
            let (dir, id) = (self.folder(&route.topic.name, index), route.topic.id);
            async move {
                if log::topic_id_of(&self.io, &dir).await? != Some(id) {
                    self.set_aside(&dir).await?;
                    self.make_folder(&dir, id, Offset(0)).await?;
                }
                Ok(true)
            }
        };
        let results: Vec<_> = stream::iter(new).map(make).buffer_unordered(self.logs_at_once).collect().await;
        results.into_iter().try_fold(false, |_, made| made)
    }

    /// It appears whole or not at all. The caller syncs the data directory.
    async fn make_folder(&self, dir: &Path, topic: TopicId, start: Offset) -> Result<(), FileError> {
        let draft = self.disposable_name(dir);
        let made = async {
            log::create_folder_at(&self.io, &draft, topic, start).await?;
            self.io.rename(&draft, dir).await
        };
        let made = made.await;
        if made.is_err() {
            self.io.remove(&draft).await?;
        }
        made
    }

    /// Opens this shard's replicas of these topics if they are not open, and gives them their settings
    /// and roles. One that cannot be opened is offline, and the others serve.
    pub(super) async fn take_on_replicas(self: &Rc<Self>, update: &Update) {
        let _alone = self.reshaping.acquire(1).await;
        self.broker_epoch.set(update.broker_epoch);
        let mut owned = self.owned(update);
        owned.retain(|&(route, index)| route.topic.partitions[index].created_at <= update.opened_version);
        let (total, opened) = (owned.len(), &Cell::new(0));
        let opening =
            stream::iter(owned).for_each_concurrent(self.logs_at_once, |(route, index)| async move {
                if self.partition(route.key(index)).is_err() && !self.stopping.is_set() {
                    self.open_replica(route, index).await;
                }
                self.give_role(route, index).await;
                opened.set(opened.get() + 1);
            });
        let mut opening = pin!(opening);
        while self.io.timeout(PROGRESS_EVERY, opening.as_mut()).await.is_none() {
            tracing::info!("shard {} has opened {} of {total} partitions", self.id, opened.get());
        }
        // Its own routes change with its roles; the other shards' topics stay hidden until the image follows.
        self.router.borrow_mut().set_routes(&update.routes);
    }

    async fn give_role(self: &Rc<Self>, route: &Route, index: usize) {
        let (key, state) = (route.key(index), &route.topic.partitions[index]);
        let Ok(partition) = self.partition(key) else { return };
        partition.log().iter().for_each(|log| log.set_config(self.log_config(route)));
        if self.broker_epoch.get().is_none() {
            return partition.resign();
        }
        let role_of = |leader| {
            partition.position(key, leader).map(|position| (position.leader_epoch, position.partition_epoch))
        };
        let before = state.leader.and_then(role_of);
        partition.assume(route.node, state, state.min_isr(&route.config)).await;
        self.reassigned.raise();
        if let Some(leader) = state.leader.filter(|&leader| role_of(leader) != before) {
            self.fetch_from(leader, key);
        }
    }

    fn log_config(&self, route: &Route) -> crate::config::TopicConfig {
        #[cfg(test)]
        if self.planted_bug == Some(crate::replication::PlantedBug::CountUnsyncedData) {
            return crate::config::TopicConfig {
                durability: crate::config::Durability::Write,
                ..route.config
            };
        }
        route.config
    }

    async fn open_replica(&self, route: &Route, index: usize) {
        let mut log = self.open_log(route, index).await;
        for _ in 0..OPEN_RETRIES {
            if log.as_ref().is_err_and(LogError::is_out_of_room) {
                self.io.sleep(OPEN_RETRY_AFTER).await;
                log = self.open_log(route, index).await;
            }
        }
        if let Err(error) = &log {
            let remedy =
                if error.is_out_of_room() { "It opens by itself once there is room" } else { error.remedy() };
            tracing::error!("{}-{index} is offline: {error}. {remedy}", route.topic.name);
        }
        self.install(route.key(index), log);
    }

    /// Tries again to open the replicas for which space or descriptors were short.
    pub(super) async fn reopen_replicas(self: Rc<Self>) {
        let waiting = |(&key, partition): (_, &Rc<Partition>)| partition.awaits_room().then_some(key);
        let keys: Vec<PartitionKey> = self.partitions.borrow().iter().filter_map(waiting).collect();
        for key in keys {
            let _alone = self.reshaping.acquire(1).await;
            let Ok(route) = self.router.borrow().route(&TopicRef::Id(key.topic)) else { continue };
            if self.stopping.is_set() || !self.partition(key).is_ok_and(|partition| partition.awaits_room()) {
                continue;
            }
            let (name, index) = (&route.topic.name, key.index as usize);
            let log = self.open_log(&route, index).await;
            match &log {
                Ok(_) => tracing::info!("{name}-{index} is back in service"),
                Err(error) if error.is_out_of_room() => continue,
                Err(error) => tracing::error!("{name}-{index} is offline: {error}. {}", error.remedy()),
            }
            self.install(key, log);
            self.give_role(&route, index).await;
        }
    }

    fn install(&self, key: PartitionKey, log: Result<Rc<Log>, LogError>) {
        let partition = Partition::new(self.io.clone(), self.lease.clone(), log);
        #[cfg(test)]
        partition.planted_bug.set(self.planted_bug);
        self.partitions.borrow_mut().insert(key, partition);
    }

    async fn open_log(&self, route: &Route, index: usize) -> Result<Rc<Log>, LogError> {
        let (dir, expected) = (self.folder(&route.topic.name, index), route.topic.id);
        if log::topic_id_of(&self.io, &dir).await? != Some(expected) {
            log::check_folder_versions(&self.io, &dir).await?;
            return Err(LogError::WrongFolder { dir, expected });
        }
        let unreplayed = self.unreplayed.borrow().clone();
        unreplayed.catch_up(&self.io, &dir).await?;
        Log::open(&self.store, dir, route.config).await.inspect(|log| log.write_ahead_to(&self.wal))
    }

    /// Replaces `old` with an empty log: at an offset that the leader of that epoch gave, or, for a
    /// damaged one, whose files are kept aside, at 0. If that fails, the replica is left for healing.
    pub(super) async fn start_afresh(
        self: &Rc<Self>,
        key: PartitionKey,
        old: &Rc<Partition>,
        at: Option<(LeaderEpoch, Offset)>,
    ) {
        let _alone = self.reshaping.acquire(1).await;
        let Ok(route) = self.router.borrow().route(&TopicRef::Id(key.topic)) else { return };
        let index = key.index as usize;
        let state = &route.topic.partitions[index];
        let has_other_leader = state.leader.is_some_and(|leader| leader != route.node);
        let is_current = self.partition(key).is_ok_and(|now| Rc::ptr_eq(&now, old))
            && at.is_none_or(|(epoch, _)| epoch == state.leader_epoch);
        if !has_other_leader || !is_current || self.stopping.is_set() {
            return;
        }
        old.abandon().await;
        let (dir, start) = (self.folder(&route.topic.name, index), at.map_or(Offset(0), |(_, start)| start));
        let mut healing = self.healings.borrow().get(&key).copied().unwrap_or_default();
        let replaced = async {
            if at.is_some() || healing.is_half_done {
                self.remove_in_background(self.mark_deleted(&dir).await.into_iter().collect());
            } else {
                self.set_aside(&dir).await?;
                healing.count += 1;
            }
            healing.is_half_done = true;
            self.make_folder(&dir, key.topic, start).await?;
            self.io.sync_dir(&self.config.data_dir).await
        };
        let replaced = replaced.await;
        if let Some(error) = replaced.as_ref().err().filter(|_| !healing.has_failed) {
            tracing::error!("cannot replace {} yet, and will keep trying: {error}", dir.display());
        }
        healing.has_failed = replaced.is_err();
        healing.is_reported = at.is_none() && replaced.is_err();
        healing.is_half_done &= replaced.is_err();
        self.healings.borrow_mut().insert(key, healing);
        if replaced.is_err() {
            return self.install(key, Err(LogError::WrongFolder { dir, expected: key.topic }));
        }
        tracing::warn!("{} starts afresh at offset {start}, to copy its leader", dir.display());
        self.open_replica(&route, index).await;
        self.give_role(&route, index).await;
    }

    /// Deletes those of this shard's replicas that `is_doomed` picks, open or not.
    pub(super) async fn delete_replicas(&self, route: &Route, is_doomed: impl Fn(usize) -> bool) {
        let _alone = self.reshaping.acquire(1).await;
        let mut deleted = Vec::new();
        for index in route.owned_by(self.id).filter(|&index| is_doomed(index)) {
            self.healings.borrow_mut().remove(&route.key(index));
            let open = self.partitions.borrow_mut().remove(&route.key(index));
            // Its id is known then. It must go whatever else fails, since it may lack its last batches now.
            let was_opened = open.as_ref().is_some_and(|partition| partition.was_opened());
            if let Some(partition) = open {
                partition.abandon().await;
            }
            let dir = self.folder(&route.topic.name, index);
            if was_opened || log::topic_id_of(&self.io, &dir).await.is_ok_and(|id| id == Some(route.topic.id))
            {
                deleted.extend(self.mark_deleted(&dir).await);
            }
        }
        self.remove_in_background(deleted);
    }

    /// Closes every partition that is in service, and returns the first failure.
    pub async fn close_partitions(&self) -> Result<(), LogError> {
        let _alone = self.reshaping.acquire(1).await;
        let in_service = self.all_partitions().into_iter().filter(|partition| partition.log().is_ok());
        let close = |partition: Rc<Partition>| async move { partition.close().await };
        let results: Vec<_> =
            stream::iter(in_service).map(close).buffer_unordered(self.logs_at_once).collect().await;
        self.wal.shed_files().await;
        results.into_iter().collect()
    }
}
