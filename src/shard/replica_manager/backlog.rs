//! The work on folders that images have left for a shard, and the turns in which it is done.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;

use crate::protocol::types::PartitionKey;
use crate::replication::partition::Partition;
use crate::runtime::io::{Permit, Semaphore, Signal};

pub(super) struct Backlog {
    pub unopened: RefCell<BTreeMap<PartitionKey, Unopened>>,
    /// Oldest first. Each update of the folders takes all that came before it began.
    pub removed: RefCell<VecDeque<Removed>>,
    /// Those whose folders are being worked on.
    busy: RefCell<BTreeSet<PartitionKey>>,
    freed: Signal,
    /// Each takes some descriptors.
    turns: Semaphore,
}

/// A replica that this shard owns, and has not tried to open yet.
#[derive(Clone, Copy)]
pub(super) struct Unopened {
    /// The version of the image that gave it to this shard.
    pub since: u64,
    /// Whether an image has shown that nobody counts on records in it.
    pub is_dispensable: bool,
    pub folder: Folder,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Folder {
    /// It is there, or was lost.
    Expected,
    /// The replica starts empty, and its folder is still to be made.
    Unmade,
    /// It may be opened once the data directory is synced.
    Made,
}

/// A replica of a deleted topic, or one that has moved away. It has no role any more.
pub(super) struct Removed {
    /// The version of the image that took it from this shard.
    pub since: u64,
    pub key: PartitionKey,
    pub dir: PathBuf,
    pub partition: Option<Rc<Partition>>,
}

/// Held by whoever makes, opens, replaces or deletes one replica.
pub(super) struct Claim<'a> {
    backlog: &'a Backlog,
    key: PartitionKey,
    turn: Option<Permit>,
}

impl Backlog {
    pub fn new(at_once: usize) -> Self {
        let (unopened, removed, busy, freed) = Default::default();
        Self { unopened, removed, busy, freed, turns: Semaphore::new(at_once) }
    }

    pub async fn claim(&self, key: PartitionKey) -> Claim<'_> {
        self.freed.until(|| self.busy.borrow_mut().insert(key)).await;
        let mut claim = Claim { backlog: self, key, turn: None };
        claim.turn = Some(self.turns.acquire(1).await);
        claim
    }

    pub async fn until_unclaimed(&self) {
        self.freed.until(|| self.busy.borrow().is_empty()).await;
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.backlog.busy.borrow_mut().remove(&self.key);
        self.backlog.freed.raise();
    }
}
