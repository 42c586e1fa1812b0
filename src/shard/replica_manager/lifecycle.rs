//! Creating, opening, replacing, deleting and closing the replicas that this shard owns.
//!
//! New metadata images keep arriving meanwhile, so after each wait a replica may have another role, or be
//! gone.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::ReplicaManager;
use super::backlog::{DirectoryState, RemovedReplica, UnopenedReplica};
use crate::config::{BUCKET_URL, TopicKind};
use crate::protocol::types::{LeaderEpoch, PartitionKey, TopicId};
use crate::replication::partition::Partition;
use crate::runtime::io::FileError;
use crate::shard::{Route, TopicRef};
use crate::storage::log::{self, Log, LogError, LogSeed};

/// Files are closed asynchronously, so file descriptors can run out for a moment.
const OPEN_RETRIES: u32 = 20;
const OPEN_RETRY_AFTER: Duration = Duration::from_millis(10);
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

pub(in crate::shard) struct CreatedDirectories {
    /// Whether any replica is new on this node, so that the data directory must be synced.
    pub needs_sync: bool,
    pub failure: Option<FileError>,
}

impl ReplicaManager {
    fn route_of(&self, key: PartitionKey) -> Option<Arc<Route>> {
        self.shard.router.borrow().route(&TopicRef::Id(key.topic)).ok()
    }

    /// The unopened replicas that the images up to `version` gave this shard.
    fn unopened_keys(&self, version: u64) -> Vec<PartitionKey> {
        let unopened = self.backlog.unopened.borrow();
        unopened.iter().filter(|(_, it)| it.since_version <= version).map(|(&key, _)| key).collect()
    }

    /// Returns `None` if the replica was removed after `version`, even if it has been added again.
    fn unopened(&self, key: PartitionKey, version: u64) -> Option<(UnopenedReplica, Arc<Route>)> {
        let unopened = self.backlog.unopened.borrow().get(&key).copied();
        unopened.filter(|it| it.since_version <= version).zip(self.route_of(key))
    }

    /// The partitions that this shard leads and has yet to open for the first time. They have no records.
    ///
    /// A process on a wiped disk has opened nothing, and the metadata may still name its predecessor as a leader.
    pub fn new_led_partitions(&self, is_wanted: impl Fn(TopicKind) -> bool) -> Vec<PartitionKey> {
        let is_new = |key: &PartitionKey| {
            self.route_of(*key).is_some_and(|route| {
                let state = &route.topic.partitions[key.index as usize];
                is_wanted(route.config.kind)
                    && self.broker_epoch.get().is_some()
                    && (state.replicas.len() == 1 || self.lease.holds_at(self.shard.io.now()))
                    && self.shard.router.borrow().is_opening_as_leader(state)
            })
        };
        self.unopened_keys(u64::MAX).into_iter().filter(is_new).collect()
    }

    /// Whether the partition cannot depend on records in this replica, so that the replica may start empty.
    fn may_be_new(unopened: UnopenedReplica, route: &Route, index: usize, opened_version: u64) -> bool {
        route.topic.partitions[index].created_at > opened_version || unopened.may_start_empty
    }

    /// Creates the directories of the replicas that are new on this node. Returns `None` if a shutdown
    /// interrupts it.
    pub(in crate::shard) async fn create_directories(
        &self,
        version: u64,
        opened_version: u64,
    ) -> Option<CreatedDirectories> {
        let created = RefCell::new(CreatedDirectories { needs_sync: false, failure: None });
        let create = async |key: PartitionKey| {
            let _lock = self.backlog.lock_replica(key).await;
            let Some((unopened, route)) = self.unopened(key, version) else { return };
            let index = key.index as usize;
            if self.shard.stopping.is_set() || !Self::may_be_new(unopened, &route, index, opened_version) {
                return;
            }
            let result = match unopened.directory {
                DirectoryState::Created => Ok(()),
                _ => self.ensure_directory(&self.partition_dir(&route.topic.name, index), key.topic).await,
            };
            if let Some(it) =
                self.backlog.unopened.borrow_mut().get_mut(&key).filter(|it| it.since_version <= version)
            {
                it.directory =
                    if result.is_ok() { DirectoryState::Created } else { DirectoryState::NotCreated };
            }
            match result {
                Ok(()) => created.borrow_mut().needs_sync = true,
                Err(error) => _ = created.borrow_mut().failure.get_or_insert(error),
            }
        };
        self.for_each_replica(self.unopened_keys(version), create).await;
        (!self.shard.stopping.is_set()).then(|| created.into_inner())
    }

    async fn for_each_replica(&self, keys: Vec<PartitionKey>, work: impl AsyncFn(PartitionKey)) {
        self.shard.io.paced(keys).for_each_concurrent(self.logs_at_once, |key| work(key)).await;
    }

    async fn ensure_directory(&self, dir: &Path, topic: TopicId) -> Result<(), FileError> {
        if log::topic_id_of(&self.shard.io, dir).await? != Some(topic) {
            self.set_aside(dir).await?;
            self.create_directory(dir, topic, &LogSeed::default()).await?;
        }
        Ok(())
    }

    /// Creates the directory atomically. The caller syncs the data directory.
    async fn create_directory(&self, dir: &Path, topic: TopicId, seed: &LogSeed) -> Result<(), FileError> {
        let temporary = self.temporary_name(dir);
        let created = async {
            seed.create_dir(&self.shard.io, &temporary, topic).await?;
            self.shard.io.rename(&temporary, dir).await
        };
        let created = created.await;
        if created.is_err() {
            self.shard.io.remove(&temporary).await?;
        }
        created
    }

    /// Opens the replicas whose directories are durable, and gives them their roles. A replica that cannot be
    /// opened is offline, and does not affect the others.
    pub(in crate::shard) async fn open_replicas(
        self: &Rc<Self>,
        version: u64,
        opened_version: u64,
        is_synced: bool,
    ) {
        let keys = self.unopened_keys(version);
        let (total, opened) = (keys.len(), Cell::new(0));
        let open = async |key: PartitionKey| {
            let _lock = self.backlog.lock_replica(key).await;
            let Some((unopened, route)) = self.unopened(key, version) else { return };
            let index = key.index as usize;
            let is_durable = route.topic.partitions[index].created_at <= opened_version
                && (unopened.directory == DirectoryState::Expected
                    || unopened.directory == DirectoryState::Created && is_synced);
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
            if log.as_ref().is_err_and(LogError::is_out_of_space) {
                self.shard.io.sleep(OPEN_RETRY_AFTER).await;
                log = self.open_log(route, index).await;
            }
        }
        if let Err(error) = &log {
            let remedy = if error.is_out_of_space() {
                "It reopens automatically once disk space and file descriptors are available"
            } else {
                error.remedy()
            };
            tracing::error!("{}-{index} is offline: {error}. {remedy}", route.topic.name);
        }
        log
    }

    /// Tries again to open the replicas that lacked disk space or file descriptors.
    pub(super) async fn reopen_replicas(self: Rc<Self>) {
        let waiting = |(&key, partition): (_, &Rc<Partition>)| {
            partition.can_retry_open().then(|| (key, partition.clone()))
        };
        let waiting: Vec<_> = self.partitions.borrow().iter().filter_map(waiting).collect();
        for (key, old) in waiting {
            let _lock = self.backlog.lock_replica(key).await;
            let Some(route) = self.route_of(key) else { continue };
            if self.shard.stopping.is_set() || !self.is_installed(key, &old) {
                continue;
            }
            let (name, index) = (&route.topic.name, key.index as usize);
            let log = self.open_log(&route, index).await;
            match &log {
                Ok(_) => tracing::info!("{name}-{index} is back in service"),
                Err(error) if error.is_out_of_space() => continue,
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
        self.shard.roles_changed.raise();
    }

    /// Gives the opened replica its current role, or closes it if this shard no longer owns it.
    async fn install(self: &Rc<Self>, key: PartitionKey, log: Result<Rc<Log>, LogError>, is_owned: bool) {
        let partition =
            Partition::new(self.shard.io.clone(), self.lease.clone(), self.append_loop.clone(), log);
        #[cfg(test)]
        partition.planted_bug.set(self.shard.planted_bug);
        let Some(route) = self.route_of(key).filter(|_| is_owned) else { return partition.abandon().await };
        self.backlog.unopened.borrow_mut().remove(&key);
        self.partitions.borrow_mut().insert(key, partition.clone());
        self.apply_role(partition, route, key.index as usize);
    }

    async fn open_log(&self, route: &Route, index: usize) -> Result<Rc<Log>, LogError> {
        let (dir, expected) = (self.partition_dir(&route.topic.name, index), route.topic.id);
        if log::topic_id_of(&self.shard.io, &dir).await? != Some(expected) {
            log::check_partition_dir_versions(&self.shard.io, &dir).await?;
            return Err(LogError::WrongDirectory { dir, expected });
        }
        let unreplayed_wal = self.unreplayed_wal.borrow().clone();
        unreplayed_wal.ensure_replayed(&self.shard.io, &dir).await?;
        let log = Log::open(&self.log_manager, dir, route.config).await?;
        log.attach_wal(&self.wal);
        log.set_key(route.key(index));
        if log.has_history() && self.shard.bucket.is_none() {
            let (dir, end) = (log.dir().display(), log.local_start_offset());
            tracing::error!(
                "{dir} has its records before offset {end} in a bucket. Set {BUCKET_URL} to serve them"
            );
        }
        Ok(log)
    }

    /// Replaces `old` with an empty log. With `at`, the log starts from the seed that the leader of that
    /// epoch gave. Without it, `old` is damaged: its files are set aside, and the log starts at 0. If the
    /// replacement fails, the rebuild task tries again.
    pub(super) async fn replace_with_empty_log(
        self: &Rc<Self>,
        key: PartitionKey,
        old: &Rc<Partition>,
        at: Option<(LeaderEpoch, &LogSeed)>,
    ) {
        let _lock = self.backlog.lock_replica(key).await;
        let Some(route) = self.route_of(key) else { return };
        let index = key.index as usize;
        let state = &route.topic.partitions[index];
        let is_current =
            self.is_installed(key, old) && at.is_none_or(|(epoch, _)| epoch == state.leader_epoch);
        if !state.can_start_empty(route.node) || !is_current || self.shard.stopping.is_set() {
            return;
        }
        old.abandon().await;
        let (dir, empty) = (self.partition_dir(&route.topic.name, index), LogSeed::default());
        let seed = at.map_or(&empty, |(_, seed)| seed);
        let mut rebuild = self.rebuilds.borrow().get(&key).copied().unwrap_or_default();
        let replaced = async {
            if at.is_some() || rebuild.is_half_done {
                self.remove_in_background(self.mark_deleted(&dir).await.into_iter().collect());
            } else {
                self.set_aside(&dir).await?;
                rebuild.count += 1;
            }
            rebuild.is_half_done = true;
            self.create_directory(&dir, key.topic, seed).await?;
            self.shard.io.sync_dir(&self.shard.config.data_dir).await
        };
        let replaced = replaced.await;
        if let Some(error) = replaced.as_ref().err().filter(|_| !rebuild.has_failed) {
            tracing::error!("cannot replace {} yet, and will keep trying: {error}", dir.display());
        }
        rebuild.has_failed = replaced.is_err();
        rebuild.is_reported = at.is_none() && replaced.is_err();
        rebuild.is_half_done &= replaced.is_err();
        self.rebuilds.borrow_mut().insert(key, rebuild);
        if replaced.is_err() {
            return self.replace(key, old, Err(LogError::WrongDirectory { dir, expected: key.topic })).await;
        }
        let (dir, start) = (dir.display(), seed.start);
        match seed.history_start {
            Some(_) => {
                tracing::info!("{dir} will copy its leader from offset {start}; the bucket has the rest")
            }
            None => {
                tracing::warn!("{dir} was reset to an empty log at offset {start}, and will copy its leader")
            }
        }
        self.replace(key, old, self.open_replica(&route, index).await).await;
    }

    /// Deletes the replicas that the images up to `version` took from this shard, open or not. If a shutdown
    /// interrupts it, the next start deletes the rest.
    pub(in crate::shard) async fn delete_replicas(&self, version: u64) {
        let next = || {
            let is_due = |it: &RemovedReplica| it.since_version <= version && !self.shard.stopping.is_set();
            let mut removed = self.backlog.removed.borrow_mut();
            removed.front().is_some_and(is_due).then(|| removed.pop_front())?
        };
        let mut deleted = Vec::new();
        while let Some(RemovedReplica { key, dir, partition, .. }) = next() {
            let _lock = self.backlog.lock_replica(key).await;
            self.rebuilds.borrow_mut().remove(&key);
            // If the replica was opened, its topic id was already checked. Its directory must then be deleted
            // even if the id cannot be read now, since the log may lack its last batches.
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
        self.backlog.until_all_unlocked().await;
        let removed = self.backlog.removed.take().into_iter().filter_map(|it| it.partition);
        let in_service = self.all_partitions().into_iter().chain(removed).filter(|it| it.log().is_ok());
        let close = |partition: Rc<Partition>| async move { partition.close().await };
        let results: Vec<_> =
            stream::iter(in_service).map(close).buffer_unordered(self.logs_at_once).collect().await;
        self.wal.remove_unused_files().await;
        results.into_iter().collect()
    }
}
