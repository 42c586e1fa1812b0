//! The partition folders of the data directory: their names, and getting them out of the way.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::ReplicaManager;
use crate::protocol::types::TopicName;
use crate::runtime::io::FileError;
use crate::storage::log::{self, PARTITION_METADATA, STRAY, marked_name};

const DELETED: &str = "-delete";
const RETRY_SYNC_AFTER: Duration = Duration::from_secs(1);

/// The topic and partition that a folder's name stands for.
pub fn parse_name(name: &str) -> Option<(TopicName, usize)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index = digits.parse().ok().filter(|index: &usize| index.to_string() == digits)?;
    Some((TopicName::new(topic).ok()?, index))
}

/// Whether [`ReplicaManager::mark_deleted`] gave a folder this name.
pub fn is_deleted(name: &str) -> bool {
    is_marked(name, DELETED)
}

/// Whether [`ReplicaManager::set_aside`] gave a folder this name.
pub fn is_stray(name: &str) -> bool {
    is_marked(name, STRAY)
}

fn is_marked(name: &str, suffix: &str) -> bool {
    let mark = name.strip_suffix(suffix).and_then(|rest| rest.rsplit_once('.'));
    mark.is_some_and(|(_, mark)| mark.len() == 16 && mark.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl ReplicaManager {
    pub(super) fn folder(&self, topic: &TopicName, index: usize) -> PathBuf {
        self.shard.config.data_dir.join(format!("{topic}-{index}"))
    }

    /// Frees the name `dir`. A folder that has it is kept under another, unless its topic was deleted.
    pub(super) async fn set_aside(&self, dir: &Path) -> Result<(), FileError> {
        let is_worthless = match log::topic_id_of(&self.shard.io, dir).await {
            Ok(Some(id)) => self.shard.router.borrow().image().was_deleted(id),
            Ok(None) => match self.shard.io.list_dir(dir).await {
                Err(error) if error.is_not_found() => return Ok(()),
                listing => listing.is_ok_and(|entries| entries.is_empty()),
            },
            Err(error) if error.is_exhaustion() => return Err(error),
            Err(_) => false,
        };
        if is_worthless {
            self.remove_in_background(self.delete_folder(dir).await?.into_iter().collect());
            return Ok(());
        }
        if let Some(aside) = self.rename_with(dir, STRAY).await? {
            tracing::warn!(
                "{} is damaged or belongs to no known topic; it is now {}",
                dir.display(),
                aside.display()
            );
        }
        Ok(())
    }

    /// Frees the name at once. The files go with [`Self::remove_in_background`], now or at the next start.
    pub(in crate::shard) async fn mark_deleted(&self, dir: &Path) -> Option<PathBuf> {
        self.delete_folder(dir).await.inspect_err(|error| tracing::error!("{error}")).ok()?
    }

    async fn delete_folder(&self, dir: &Path) -> Result<Option<PathBuf>, FileError> {
        if let Ok(renamed) = self.rename_with(dir, DELETED).await {
            return Ok(renamed);
        }
        // A full disk may have no room even for a new name. The id goes last, so that a start can finish this.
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
        let (io, removing, data_dir) =
            (self.shard.io.clone(), self.removing.clone(), self.shard.config.data_dir.clone());
        self.shard.io.spawn("folder removal", async move {
            // Or a power cut could bring a folder's old name back, without the id that tells whose it was.
            while let Err(error) = io.sync_dir(&data_dir).await {
                if !error.is_exhaustion() {
                    return tracing::error!("deleted folders stay until the next start: {error}");
                }
                io.sleep(RETRY_SYNC_AFTER).await;
            }
            for dir in dirs {
                let _turn = removing.acquire(1).await;
                io.remove(&dir).await.unwrap_or_else(|error| tracing::error!("{error}"));
            }
        });
    }

    /// A name beside `dir` that start-up clears away.
    pub(super) fn disposable_name(&self, dir: &Path) -> PathBuf {
        marked_name(&self.shard.io, dir, DELETED)
    }

    async fn rename_with(&self, dir: &Path, suffix: &str) -> Result<Option<PathBuf>, FileError> {
        let renamed = marked_name(&self.shard.io, dir, suffix);
        match self.shard.io.rename(dir, &renamed).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(|()| Some(renamed)),
        }
    }
}
