//! Keeps the bucket current: tiered storage, restore points, and restores from them.
//!
//! Each shard's [`Archiver`] uploads for the partitions that it leads, and notes the result in a *draft* of their
//! entries in the manifest. The controller runs the *writer*, which collects the drafts and appends manifests. Only
//! what a manifest names may leave a disk.
//!
//! For a restore point, the writer has all leaders make a *cut*: they note how far their logs reach, at a moment when
//! no transaction is half committed. They then upload exactly that much.

mod cut;
mod draft;
mod eviction;
mod messages;
mod node;
mod restore;
mod segments;
mod tail;
mod uploader;
mod writer;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

#[cfg(any(test, fuzzing))]
pub use messages::fuzz;
pub use messages::{BucketStatus, NodeBucketStats, STATUS_TAG};
pub use restore::{RESTORED_BUCKET_FILE, RestoreOptions, RestoreReport, restore, timestamp};

use crate::coordinator::Coordinators;
use crate::protocol::types::{Offset, PartitionKey};
use crate::runtime::io::bucket::Bucket;
use crate::runtime::io::{Instant, Io, Semaphore, Signal, unless};
use crate::shard::{ControlPlane, Mailbox, Outboxes, ReplicaManager, Shard, ShardGone, Sharded};
use crate::storage::bucket::{BucketReader, Manifest};

const TICK: Duration = Duration::from_secs(1);

pub struct Archiver {
    shard: Rc<Shard>,
    replicas: Rc<ReplicaManager>,
    coordinators: Rc<Coordinators>,
    reader: Rc<BucketReader>,
    upload_memory: Semaphore,
    /// Whether the bucket was this cluster's when the writer last spoke.
    is_owned: Cell<bool>,
    /// Uploads pause while no writer is heard, since nobody might collect them.
    heard_at: Cell<Option<Instant>>,
    births: draft::Births,
    drafts: RefCell<BTreeMap<PartitionKey, Rc<draft::Draft>>>,
    cut: RefCell<Option<Rc<cut::Cut>>>,
    has_work: Signal,
    /// How far logs would be evicted if the bucket had their records.
    eviction_targets: RefCell<BTreeMap<PartitionKey, Offset>>,
    is_short_of_space: Cell<bool>,
    /// A log with a gap evicts nothing until a manifest says that the bucket fills it.
    has_new_override: Cell<bool>,
    lag_bytes: Cell<u64>,
    /// Why the last uploads failed.
    problem: RefCell<Option<String>>,
    /// Only the control shard uses it.
    node: node::NodeState,
    outboxes: Outboxes<Self>,
}

impl Sharded for Archiver {
    fn outboxes(&self) -> &Outboxes<Self> {
        &self.outboxes
    }
}

impl Archiver {
    /// `None` without a bucket. Nothing happens before [`Self::start_tasks`].
    pub fn new(
        replicas: &Rc<ReplicaManager>,
        coordinators: &Rc<Coordinators>,
        mailbox: Mailbox<Self>,
    ) -> Option<Rc<Self>> {
        let (shard, reader) = (&replicas.shard, replicas.log_manager.bucket.get()?.clone());
        Some(mailbox.start(&shard.io, |outboxes| Self {
            shard: shard.clone(),
            replicas: replicas.clone(),
            coordinators: coordinators.clone(),
            reader,
            upload_memory: Semaphore::new(shard.budget.transfer_bytes),
            is_owned: Cell::default(),
            heard_at: Cell::default(),
            births: draft::Births::default(),
            drafts: RefCell::default(),
            cut: RefCell::default(),
            has_work: Signal::default(),
            eviction_targets: RefCell::default(),
            is_short_of_space: Cell::default(),
            has_new_override: Cell::default(),
            lag_bytes: Cell::default(),
            problem: RefCell::default(),
            node: node::NodeState::new(&shard.io),
            outboxes,
        }))
    }

    /// Call this on the control shard, once the partitions are open.
    pub async fn start_tasks(self: &Rc<Self>, control: &Rc<ControlPlane>) -> Result<(), ShardGone> {
        let this = self.clone();
        self.shard.repeat("disk space", TICK, TICK, move || this.clone().keep_space_free());
        control.spawn("manifest writer", writer::write_while_controller(self.clone(), control.clone()));
        let start = async |this: Rc<Self>| {
            let (drafting, evicting, uploading) = (this.clone(), this.clone(), this.clone());
            this.shard.repeat("drafts", TICK, TICK, move || drafting.clone().review_drafts());
            this.shard.repeat("eviction", TICK, TICK, move || evicting.clone().enforce_local_retention());
            this.io().spawn("uploader", async move {
                unless(uploading.shard.stopping.wait(), uploading.upload_forever()).await;
            });
        };
        self.ask_all(start).await.map(drop)
    }

    fn io(&self) -> &Io {
        &self.shard.io
    }

    fn bucket(&self) -> &Bucket {
        &self.reader.bucket
    }

    fn manifest(&self) -> Option<Arc<Manifest>> {
        self.reader.manifest.borrow().clone()
    }
}
