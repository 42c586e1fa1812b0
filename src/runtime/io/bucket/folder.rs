//! Notices that a folder's file system is no longer mounted. A write would otherwise create the folder anew under the
//! mount point, and count as an upload although it vanishes when the file system returns.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::BucketError;

pub struct FolderWatch {
    /// A directory that a bucket has from its first write on.
    anchor: PathBuf,
    has_been_seen: AtomicBool,
}

impl FolderWatch {
    pub fn new(anchor: PathBuf) -> Self {
        Self { anchor, has_been_seen: AtomicBool::new(false) }
    }

    pub async fn check(self: Arc<Self>) -> Result<(), BucketError> {
        let check = move || {
            let exists = self.anchor.is_dir();
            match self.has_been_seen.fetch_or(exists, Ordering::Relaxed) && !exists {
                false => Ok(()),
                true => Err(BucketError::other(format!(
                    "{:?} has disappeared. Mount its file system again, or restart the node if it was deleted",
                    self.anchor
                ))),
            }
        };
        tokio::task::spawn_blocking(check).await.map_err(BucketError::other)?
    }
}
