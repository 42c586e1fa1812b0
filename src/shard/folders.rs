//! The partition folders of the data directory: their names, and getting them out of the way.

use std::path::{Path, PathBuf};

use super::Shard;
use crate::io::FileError;
use crate::log::{STRAY, marked_name};
use crate::types::TopicName;

const DELETED: &str = "-delete";

/// The topic and partition that a folder's name stands for.
pub fn parse_name(name: &str) -> Option<(TopicName, usize)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index = digits.parse().ok().filter(|index: &usize| index.to_string() == digits)?;
    Some((TopicName::new(topic).ok()?, index))
}

/// Whether [`Shard::mark_deleted`] gave a folder this name.
pub fn is_deleted(name: &str) -> bool {
    let mark = name.strip_suffix(DELETED).and_then(|rest| rest.rsplit_once('.'));
    mark.is_some_and(|(_, mark)| mark.len() == 16 && mark.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl Shard {
    pub(super) fn folder(&self, topic: &TopicName, index: usize) -> PathBuf {
        self.config.data_dir.join(format!("{topic}-{index}"))
    }

    /// Moves a folder that belongs to no known topic, if there is one, so that its name is free.
    pub(super) async fn set_aside(&self, dir: &Path) -> Result<(), FileError> {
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
    pub(super) async fn mark_deleted(&self, dir: &Path) -> Option<PathBuf> {
        match self.rename_with(dir, DELETED).await {
            Ok(renamed) => renamed,
            // A full disk may have no room even for a new name.
            Err(_) => {
                self.io.remove(dir).await.unwrap_or_else(|error| tracing::error!("{error}"));
                None
            }
        }
    }

    pub(super) fn remove_in_background(&self, dirs: Vec<PathBuf>) {
        let (io, removing) = (self.io.clone(), self.removing.clone());
        self.io.spawn("folder removal", async move {
            for dir in dirs {
                let _turn = removing.acquire(1).await;
                io.remove(&dir).await.unwrap_or_else(|error| tracing::error!("{error}"));
            }
        });
    }

    /// A name beside `dir` that start-up clears away.
    pub(super) fn disposable_name(&self, dir: &Path) -> PathBuf {
        marked_name(&self.io, dir, DELETED)
    }

    async fn rename_with(&self, dir: &Path, suffix: &str) -> Result<Option<PathBuf>, FileError> {
        let renamed = marked_name(&self.io, dir, suffix);
        match self.io.rename(dir, &renamed).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(|()| Some(renamed)),
        }
    }
}
