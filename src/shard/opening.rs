//! Making, opening, deleting and closing the partitions that this shard owns.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::{Route, Shard};
use crate::io::FileError;
use crate::log::{self, Log, LogError};
use crate::partition::Partition;

/// A close takes effect a little after it is asked for, so descriptors can be short for a moment.
const OPEN_RETRIES: u32 = 20;
const OPEN_RETRY_AFTER: Duration = Duration::from_millis(10);
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

impl Shard {
    /// Makes the folders of this shard's partitions from `first` on.
    pub(super) async fn create_folders(&self, route: &Route, first: usize) -> Result<(), FileError> {
        let create = |index| async move {
            let dir = self.folder(&route.topic.name, index);
            self.set_aside(&dir).await?;
            let created = log::create_folder(&self.io, &dir, route.topic.id).await;
            if created.is_err() {
                // Without its topic id, nothing later could tell that it is safe to delete.
                self.io.remove(&dir).await?;
            }
            created
        };
        // All run to their end, so that none is still at work when the caller cleans up.
        let results: Vec<_> = stream::iter(route.owned_by(self.id, first))
            .map(create)
            .buffer_unordered(self.logs_at_once)
            .collect()
            .await;
        results.into_iter().collect()
    }

    /// Opens this shard's partitions of these topics, or gives them their new settings if they are open.
    /// One that cannot be opened is offline, and the others serve.
    pub(super) async fn open_partitions(&self, routes: &[Arc<Route>]) {
        let owned: Vec<_> = routes
            .iter()
            .flat_map(|route| route.owned_by(self.id, 0).map(move |index| (route, index)))
            .collect();
        let (total, opened) = (owned.len(), &Cell::new(0));
        let opening =
            stream::iter(owned).for_each_concurrent(self.logs_at_once, |(route, index)| async move {
                self.open_partition(route, index).await;
                opened.set(opened.get() + 1);
            });
        let mut opening = pin!(opening);
        while self.io.timeout(PROGRESS_EVERY, opening.as_mut()).await.is_none() {
            tracing::info!("shard {} has opened {} of {total} partitions", self.id, opened.get());
        }
    }

    async fn open_partition(&self, route: &Route, index: usize) {
        if let Ok(open) = self.partition(route.key(index)) {
            return open.log().iter().for_each(|log| log.set_config(route.config));
        }
        let mut log = self.open_log(route, index).await;
        for _ in 0..OPEN_RETRIES {
            if log.as_ref().is_err_and(LogError::is_out_of_room) {
                self.io.sleep(OPEN_RETRY_AFTER).await;
                log = self.open_log(route, index).await;
            }
        }
        if let Err(error) = &log {
            tracing::error!("{}-{index} is offline: {error}. {}", route.topic.name, error.remedy());
        }
        let partition = Partition::new(self.io.clone(), log, route.topic.partitions[index].leader_epoch);
        self.partitions.borrow_mut().insert(route.key(index), partition);
    }

    async fn open_log(&self, route: &Route, index: usize) -> Result<Rc<Log>, LogError> {
        let (dir, expected) = (self.folder(&route.topic.name, index), route.topic.id);
        // A folder is made before its partition is announced, so starting afresh here would hide a loss.
        if log::topic_id_of(&self.io, &dir).await? != Some(expected) {
            return Err(LogError::WrongFolder { dir, expected });
        }
        Log::open(&self.store, dir, route.config).await
    }

    /// Deletes this shard's partitions from `first` on, open or not.
    pub(super) async fn delete_partitions(&self, route: &Route, first: usize) {
        let mut deleted = Vec::new();
        for index in route.owned_by(self.id, first) {
            let open = self.partitions.borrow_mut().remove(&route.key(index));
            if let Some(partition) = open {
                partition.abandon().await;
            }
            let dir = self.folder(&route.topic.name, index);
            if log::topic_id_of(&self.io, &dir).await.is_ok_and(|id| id == Some(route.topic.id)) {
                deleted.extend(self.mark_deleted(&dir).await);
            }
        }
        self.remove_in_background(deleted);
    }

    /// Closes every partition that is in service, and returns the first failure.
    pub async fn close_partitions(&self) -> Result<(), LogError> {
        let in_service = self.all_partitions().into_iter().filter(|partition| partition.log().is_ok());
        let close = |partition: Rc<Partition>| async move { partition.close().await };
        let results: Vec<_> =
            stream::iter(in_service).map(close).buffer_unordered(self.logs_at_once).collect().await;
        results.into_iter().collect()
    }
}
