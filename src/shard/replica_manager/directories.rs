//! The names of partition directories, and how a directory is deleted or set aside.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::ReplicaManager;
use crate::protocol::types::TopicName;
use crate::runtime::io::FileError;
use crate::storage::log::{self, PARTITION_METADATA, STRAY_SUFFIX, unique_sibling_path};

const DELETED_SUFFIX: &str = "-delete";
const RETRY_SYNC_AFTER: Duration = Duration::from_secs(1);

/// The topic and partition that a directory's name stands for.
pub fn parse_directory_name(name: &str) -> Option<(TopicName, usize)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index = digits.parse().ok().filter(|index: &usize| index.to_string() == digits)?;
    Some((TopicName::new(topic).ok()?, index))
}

/// Whether [`ReplicaManager::mark_deleted`] gave a directory this name.
pub fn is_deleted(name: &str) -> bool {
    is_marked(name, DELETED_SUFFIX)
}

/// Whether [`ReplicaManager::set_aside`] gave a directory this name.
pub fn is_stray(name: &str) -> bool {
    is_marked(name, STRAY_SUFFIX)
}

fn is_marked(name: &str, suffix: &str) -> bool {
    let mark = name.strip_suffix(suffix).and_then(|rest| rest.rsplit_once('.'));
    mark.is_some_and(|(_, mark)| mark.len() == 16 && mark.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl ReplicaManager {
    pub(super) fn partition_dir(&self, topic: &TopicName, index: usize) -> PathBuf {
        self.shard.config.data_dir.join(format!("{topic}-{index}"))
    }

    /// Frees the name `dir`. An existing directory is kept under a `-stray` name, unless it is empty or its
    /// topic was deleted.
    pub(super) async fn set_aside(&self, dir: &Path) -> Result<(), FileError> {
        let is_disposable = match log::topic_id_of(&self.shard.io, dir).await {
            Ok(Some(id)) => self.shard.router.borrow().image().was_deleted(id),
            Ok(None) => match self.shard.io.list_dir(dir).await {
                Err(error) if error.is_not_found() => return Ok(()),
                listing => listing.is_ok_and(|entries| entries.is_empty()),
            },
            Err(error) if error.is_resource_exhausted() => return Err(error),
            Err(_) => false,
        };
        if is_disposable {
            self.remove_in_background(self.delete_directory(dir).await?.into_iter().collect());
            return Ok(());
        }
        if let Some(aside) = self.rename_with(dir, STRAY_SUFFIX).await? {
            tracing::warn!(
                "{} is damaged or belongs to no known topic; it is now {}",
                dir.display(),
                aside.display()
            );
        }
        Ok(())
    }

    /// Frees the name at once. [`Self::remove_in_background`] removes the files, now or at the next start.
    pub(in crate::shard) async fn mark_deleted(&self, dir: &Path) -> Option<PathBuf> {
        self.delete_directory(dir).await.inspect_err(|error| tracing::error!("{error}")).ok()?
    }

    async fn delete_directory(&self, dir: &Path) -> Result<Option<PathBuf>, FileError> {
        if let Ok(renamed) = self.rename_with(dir, DELETED_SUFFIX).await {
            return Ok(renamed);
        }
        // On a full disk even a rename can fail, so delete in place. The file with the topic id goes last, so
        // that the next start can finish the deletion.
        for entry in
            self.shard.io.list_dir(dir).await?.iter().filter(|entry| entry.name != PARTITION_METADATA)
        {
            self.shard.io.remove(&dir.join(&entry.name)).await?;
        }
        self.shard.io.sync_dir(dir).await?;
        self.shard.io.remove(dir).await.map(|()| None)
    }

    pub(in crate::shard) fn remove_in_background(&self, dirs: Vec<PathBuf>) {
        if dirs.is_empty() {
            return;
        }
        let (io, removal_lock, data_dir) =
            (self.shard.io.clone(), self.removal_lock.clone(), self.shard.config.data_dir.clone());
        self.shard.io.spawn("directory removal", async move {
            // Sync the renames first. Otherwise a power cut could restore a directory's old name without the
            // topic id that identifies it.
            while let Err(error) = io.sync_dir(&data_dir).await {
                if !error.is_resource_exhausted() {
                    return tracing::error!(
                        "deleted partition directories stay on disk until the next start: {error}"
                    );
                }
                io.sleep(RETRY_SYNC_AFTER).await;
            }
            for dir in dirs {
                let _lock = removal_lock.acquire(1).await;
                io.remove(&dir).await.unwrap_or_else(|error| tracing::error!("{error}"));
            }
        });
    }

    /// A temporary name beside `dir`. The next start deletes a directory of that name.
    pub(super) fn temporary_name(&self, dir: &Path) -> PathBuf {
        unique_sibling_path(&self.shard.io, dir, DELETED_SUFFIX)
    }

    async fn rename_with(&self, dir: &Path, suffix: &str) -> Result<Option<PathBuf>, FileError> {
        let renamed = unique_sibling_path(&self.shard.io, dir, suffix);
        match self.shard.io.rename(dir, &renamed).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(|()| Some(renamed)),
        }
    }
}
