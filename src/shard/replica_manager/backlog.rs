//! The work on partition directories that metadata images have left for a shard, and the locks under which it
//! is done.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;

use crate::protocol::types::PartitionKey;
use crate::replication::partition::Partition;
use crate::runtime::io::{Permit, Semaphore, Signal};

pub(super) struct DirectoryBacklog {
    pub unopened: RefCell<BTreeMap<PartitionKey, UnopenedReplica>>,
    /// Oldest first. Each update of the directories handles all entries that were added before it began.
    pub removed: RefCell<VecDeque<RemovedReplica>>,
    /// The replicas whose directories are being worked on.
    locked: RefCell<BTreeSet<PartitionKey>>,
    unlocked: Signal,
    /// Limits how many replicas are worked on at once, since each needs file descriptors.
    permits: Semaphore,
}

/// A replica that this shard owns, and has not tried to open yet.
#[derive(Clone, Copy)]
pub(super) struct UnopenedReplica {
    /// The version of the image that gave it to this shard.
    pub since_version: u64,
    /// Whether an image has shown that the partition does not depend on this replica's records.
    pub may_start_empty: bool,
    pub directory: DirectoryState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DirectoryState {
    /// The directory should exist already. If it does not, it was lost.
    Expected,
    /// The replica starts empty, and its directory is still to be created.
    NotCreated,
    /// The directory was created, and may be opened once the data directory is synced.
    Created,
}

/// A replica whose topic was deleted, or that was reassigned to another node. It has no role any more.
pub(super) struct RemovedReplica {
    /// The version of the image that took it from this shard.
    pub since_version: u64,
    pub key: PartitionKey,
    pub dir: PathBuf,
    pub partition: Option<Rc<Partition>>,
}

/// Held while one replica is created, opened, replaced or deleted.
pub(super) struct ReplicaLock<'a> {
    backlog: &'a DirectoryBacklog,
    key: PartitionKey,
    permit: Option<Permit>,
}

impl DirectoryBacklog {
    pub fn new(concurrency: usize) -> Self {
        let (unopened, removed, locked, unlocked) = Default::default();
        Self { unopened, removed, locked, unlocked, permits: Semaphore::new(concurrency) }
    }

    pub async fn lock_replica(&self, key: PartitionKey) -> ReplicaLock<'_> {
        self.unlocked.until(|| self.locked.borrow_mut().insert(key)).await;
        let mut lock = ReplicaLock { backlog: self, key, permit: None };
        lock.permit = Some(self.permits.acquire(1).await);
        lock
    }

    pub async fn until_all_unlocked(&self) {
        self.unlocked.until(|| self.locked.borrow().is_empty()).await;
    }
}

impl Drop for ReplicaLock<'_> {
    fn drop(&mut self) {
        self.backlog.locked.borrow_mut().remove(&self.key);
        self.backlog.unlocked.raise();
    }
}
