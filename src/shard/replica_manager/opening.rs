//! Making, opening, replacing, deleting and closing the replicas that this shard owns.
//!
//! Images keep coming meanwhile, so after each wait a replica may have another role, or be gone.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::ReplicaManager;
use super::backlog::{Folder, Removed, Unopened};
use crate::protocol::types::{LeaderEpoch, Offset, PartitionKey, TopicId};
use crate::replication::partition::Partition;
use crate::runtime::io::FileError;
use crate::shard::{Route, TopicRef};
use crate::storage::log::{self, Log, LogError};

/// A close takes effect a little after it is asked for, so descriptors can be short for a moment.
const OPEN_RETRIES: u32 = 20;
const OPEN_RETRY_AFTER: Duration = Duration::from_millis(10);
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

pub(in crate::shard) struct Made {
    /// Whether any replica is new here.
    pub needs_sync: bool,
    pub failure: Option<FileError>,
}

impl ReplicaManager {
    fn route_of(&self, key: PartitionKey) -> Option<Arc<Route>> {
        self.shard.router.borrow().route(&TopicRef::Id(key.topic)).ok()
    }

    /// Those that the images up to `version` gave this shard.
    fn unopened_keys(&self, version: u64) -> Vec<PartitionKey> {
        let unopened = self.backlog.unopened.borrow();
        unopened.iter().filter(|(_, it)| it.since <= version).map(|(&key, _)| key).collect()
    }

    /// `None` if the replica has left since `version`, even if it has come back.
    fn unopened(&self, key: PartitionKey, version: u64) -> Option<(Unopened, Arc<Route>)> {
        let unopened = self.backlog.unopened.borrow().get(&key).copied();
        unopened.filter(|it| it.since <= version).zip(self.route_of(key))
    }

    /// Whether nobody can be counting on records in this replica, so that it may start empty.
    fn may_be_new(unopened: Unopened, route: &Route, index: usize, opened_version: u64) -> bool {
        route.topic.partitions[index].created_at > opened_version || unopened.is_dispensable
    }

    /// Makes the folders of the replicas that are new here. `None` if a stop has cut that short.
    pub(in crate::shard) async fn make_folders(&self, version: u64, opened_version: u64) -> Option<Made> {
        let made = RefCell::new(Made { needs_sync: false, failure: None });
        let make = async |key: PartitionKey| {
            let _claim = self.backlog.claim(key).await;
            let Some((unopened, route)) = self.unopened(key, version) else { return };
            let index = key.index as usize;
            if self.shard.stopping.is_set() || !Self::may_be_new(unopened, &route, index, opened_version) {
                return;
            }
            let outcome = match unopened.folder {
                Folder::Made => Ok(()),
                _ => self.ensure_folder(&self.folder(&route.topic.name, index), key.topic).await,
            };
            if let Some(it) =
                self.backlog.unopened.borrow_mut().get_mut(&key).filter(|it| it.since <= version)
            {
                it.folder = if outcome.is_ok() { Folder::Made } else { Folder::Unmade };
            }
            match outcome {
                Ok(()) => made.borrow_mut().needs_sync = true,
                Err(error) => _ = made.borrow_mut().failure.get_or_insert(error),
            }
        };
        self.for_each_replica(self.unopened_keys(version), make).await;
        (!self.shard.stopping.is_set()).then(|| made.into_inner())
    }

    async fn for_each_replica(&self, keys: Vec<PartitionKey>, work: impl AsyncFn(PartitionKey)) {
        let paced =
            stream::unfold((keys.into_iter(), self.shard.io.pacer()), async |(mut keys, mut pacer)| {
                pacer.pace().await;
                Some((keys.next()?, (keys, pacer)))
            });
        paced.for_each_concurrent(self.logs_at_once, |key| work(key)).await;
    }

    async fn ensure_folder(&self, dir: &Path, topic: TopicId) -> Result<(), FileError> {
        if log::topic_id_of(&self.shard.io, dir).await? != Some(topic) {
            self.set_aside(dir).await?;
            self.make_folder(dir, topic, Offset(0)).await?;
        }
        Ok(())
    }

    /// It appears whole or not at all. The caller syncs the data directory.
    async fn make_folder(&self, dir: &Path, topic: TopicId, start: Offset) -> Result<(), FileError> {
        let draft = self.disposable_name(dir);
        let made = async {
            log::create_folder_at(&self.shard.io, &draft, topic, start).await?;
            self.shard.io.rename(&draft, dir).await
        };
        let made = made.await;
        if made.is_err() {
            self.shard.io.remove(&draft).await?;
        }
        made
    }

    /// Opens the replicas whose folders are durable, and gives them their roles. One that cannot be opened
    /// is offline, and the others serve.
    pub(in crate::shard) async fn open_replicas(
        self: &Rc<Self>,
        version: u64,
        opened_version: u64,
        is_synced: bool,
    ) {
        let keys = self.unopened_keys(version);
        let (total, opened) = (keys.len(), Cell::new(0));
        let open = async |key: PartitionKey| {
            let _claim = self.backlog.claim(key).await;
            let Some((unopened, route)) = self.unopened(key, version) else { return };
            let index = key.index as usize;
            let is_durable = route.topic.partitions[index].created_at <= opened_version
                && (unopened.folder == Folder::Expected || unopened.folder == Folder::Made && is_synced);
            if is_durable && !self.shard.stopping.is_set() {
                let log = self.open_replica(&route, index).await;
                self.install(key, log, self.unopened(key, version).is_some()).await;
                opened.set(opened.get() + 1);
            }
        };
        let mut opening = pin!(self.for_each_replica(keys, open));
        while self.shard.io.timeout(PROGRESS_EVERY, opening.as_mut()).await.is_none() {
            tracing::info!("shard {} has opened {} of {total} partitions", self.shard.id, opened.get());
        }
    }

    async fn open_replica(&self, route: &Route, index: usize) -> Result<Rc<Log>, LogError> {
        let mut log = self.open_log(route, index).await;
        for _ in 0..OPEN_RETRIES {
            if log.as_ref().is_err_and(LogError::is_out_of_room) {
                self.shard.io.sleep(OPEN_RETRY_AFTER).await;
                log = self.open_log(route, index).await;
            }
        }
        if let Err(error) = &log {
            let remedy =
                if error.is_out_of_room() { "It opens by itself once there is room" } else { error.remedy() };
            tracing::error!("{}-{index} is offline: {error}. {remedy}", route.topic.name);
        }
        log
    }

    /// Tries again to open the replicas for which space or descriptors were short.
    pub(super) async fn reopen_replicas(self: Rc<Self>) {
        let waiting = |(&key, partition): (_, &Rc<Partition>)| {
            partition.awaits_room().then(|| (key, partition.clone()))
        };
        let waiting: Vec<_> = self.partitions.borrow().iter().filter_map(waiting).collect();
        for (key, old) in waiting {
            let _claim = self.backlog.claim(key).await;
            let Some(route) = self.route_of(key) else { continue };
            if self.shard.stopping.is_set() || !self.is_installed(key, &old) {
                continue;
            }
            let (name, index) = (&route.topic.name, key.index as usize);
            let log = self.open_log(&route, index).await;
            match &log {
                Ok(_) => tracing::info!("{name}-{index} is back in service"),
                Err(error) if error.is_out_of_room() => continue,
                Err(error) => tracing::error!("{name}-{index} is offline: {error}. {}", error.remedy()),
            }
            self.replace(key, &old, log).await;
        }
    }

    fn is_installed(&self, key: PartitionKey, partition: &Rc<Partition>) -> bool {
        self.partition(key).is_ok_and(|now| Rc::ptr_eq(&now, partition))
    }

    async fn replace(
        self: &Rc<Self>,
        key: PartitionKey,
        old: &Rc<Partition>,
        log: Result<Rc<Log>, LogError>,
    ) {
        self.install(key, log, self.is_installed(key, old)).await;
        self.shard.reassigned.raise();
    }

    /// Gives the replica the role that it has by now, or lets go of its folder if it has left meanwhile.
    async fn install(self: &Rc<Self>, key: PartitionKey, log: Result<Rc<Log>, LogError>, is_owned: bool) {
        let partition = Partition::new(self.shard.io.clone(), self.lease.clone(), log);
        #[cfg(test)]
        partition.planted_bug.set(self.shard.planted_bug);
        let Some(route) = self.route_of(key).filter(|_| is_owned) else { return partition.abandon().await };
        self.backlog.unopened.borrow_mut().remove(&key);
        self.partitions.borrow_mut().insert(key, partition.clone());
        self.give_role(partition, route, key.index as usize);
    }

    async fn open_log(&self, route: &Route, index: usize) -> Result<Rc<Log>, LogError> {
        let (dir, expected) = (self.folder(&route.topic.name, index), route.topic.id);
        if log::topic_id_of(&self.shard.io, &dir).await? != Some(expected) {
            log::check_folder_versions(&self.shard.io, &dir).await?;
            return Err(LogError::WrongFolder { dir, expected });
        }
        let unreplayed = self.unreplayed.borrow().clone();
        unreplayed.catch_up(&self.shard.io, &dir).await?;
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
        let _claim = self.backlog.claim(key).await;
        let Some(route) = self.route_of(key) else { return };
        let index = key.index as usize;
        let state = &route.topic.partitions[index];
        let is_current =
            self.is_installed(key, old) && at.is_none_or(|(epoch, _)| epoch == state.leader_epoch);
        if !state.lets_start_afresh(route.node) || !is_current || self.shard.stopping.is_set() {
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
            self.shard.io.sync_dir(&self.shard.config.data_dir).await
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
            return self.replace(key, old, Err(LogError::WrongFolder { dir, expected: key.topic })).await;
        }
        tracing::warn!("{} starts afresh at offset {start}, to copy its leader", dir.display());
        self.replace(key, old, self.open_replica(&route, index).await).await;
    }

    /// Deletes the replicas that the images up to `version` took from this shard, open or not. After a stop,
    /// the next start deletes the rest.
    pub(in crate::shard) async fn delete_replicas(&self, version: u64) {
        let next = || {
            let is_due = |it: &Removed| it.since <= version && !self.shard.stopping.is_set();
            let mut removed = self.backlog.removed.borrow_mut();
            removed.front().is_some_and(is_due).then(|| removed.pop_front())?
        };
        let mut deleted = Vec::new();
        while let Some(Removed { key, dir, partition, .. }) = next() {
            let _claim = self.backlog.claim(key).await;
            self.healings.borrow_mut().remove(&key);
            // Its id is known then. It must go whatever else fails, since it may lack its last batches now.
            let was_opened = partition.as_ref().is_some_and(|partition| partition.was_opened());
            if let Some(partition) = partition {
                partition.abandon().await;
            }
            if was_opened
                || log::topic_id_of(&self.shard.io, &dir).await.is_ok_and(|id| id == Some(key.topic))
            {
                deleted.extend(self.mark_deleted(&dir).await);
            }
        }
        self.remove_in_background(deleted);
    }

    /// Closes every partition that is in service, and returns the first failure. Call it once `stopping` is set.
    pub async fn close_partitions(&self) -> Result<(), LogError> {
        self.backlog.until_unclaimed().await;
        let removed = self.backlog.removed.take().into_iter().filter_map(|it| it.partition);
        let in_service = self.all_partitions().into_iter().chain(removed).filter(|it| it.log().is_ok());
        let close = |partition: Rc<Partition>| async move { partition.close().await };
        let results: Vec<_> =
            stream::iter(in_service).map(close).buffer_unordered(self.logs_at_once).collect().await;
        self.wal.shed_files().await;
        results.into_iter().collect()
    }
}
