//! A leader's changes to its partition's entry in the manifest, until the writer has stored them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use super::Archiver;
use crate::config::RemoteStorage;
use crate::protocol::types::{LeaderEpoch, Offset, PartitionKey};
use crate::replication::partition::{Partition, PartitionError};
use crate::runtime::io::Io;
use crate::runtime::io::bucket::BucketError;
use crate::storage::bucket::{Manifest, ObjectId, RemoteLog};
use crate::storage::log::{Divergence, Log, LogError, LogPosition};

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error("another leader, a compaction or a deletion has come in between")]
    Overtaken,
    #[error(
        "offsets {0} to {1} have left the disk, and the bucket lacks them. Put its objects back, or give them up with \
         DeleteRecords"
    )]
    Hole(Offset, Offset),
}

impl UploadError {
    /// Whether it is part of normal operation.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::Overtaken
                | Self::Partition(PartitionError::NotLeader | PartitionError::OffsetNotAvailable)
                | Self::Partition(PartitionError::Log(LogError::Closed))
                | Self::Log(LogError::Closed | LogError::OutOfRange { .. })
        )
    }
}

/// The sequence of the manifest under which an upload began. It keeps the floor from passing it.
pub type Birth = Rc<u64>;

#[derive(Default)]
pub struct Births(RefCell<VecDeque<Birth>>);

impl Births {
    pub fn now(&self, manifest: &Manifest) -> Birth {
        let mut births = self.0.borrow_mut();
        if births.back().is_none_or(|last| **last != manifest.sequence) {
            births.retain(|birth| Rc::strong_count(birth) > 1);
            births.push_back(Rc::new(manifest.sequence));
        }
        births.back().expect("it was just added").clone()
    }

    pub fn oldest(&self) -> Option<u64> {
        self.0.borrow().iter().filter(|birth| Rc::strong_count(birth) > 1).map(|birth| **birth).min()
    }
}

pub fn new_object(io: &Io, birth: &Birth) -> ObjectId {
    ObjectId { born: **birth, random: io.random() as u64 }
}

pub struct Draft {
    pub key: PartitionKey,
    pub epoch: LeaderEpoch,
    pub log: Rc<Log>,
    partition: Rc<Partition>,
    origin: u64,
    author: u64,
    /// The version in the manifest that it builds on.
    base: Cell<(u64, u64)>,
    remote: RefCell<Arc<RemoteLog>>,
    /// Each revision that added objects and is in no manifest yet.
    births: RefCell<Vec<(u64, Birth)>>,
    pub is_reconciled: Cell<bool>,
    /// Of the history's end, and of what the manifest has. Finding one takes an index.
    positions: [Cell<Option<LogPosition>>; 2],
}

impl Draft {
    pub fn remote(&self) -> Arc<RemoteLog> {
        self.remote.borrow().clone()
    }

    /// `birth` is that of the objects which `change` adds.
    pub fn edit(&self, birth: Option<&Birth>, change: impl FnOnce(&mut RemoteLog)) {
        let (old, mut births) = (self.remote(), self.births.borrow_mut());
        let mut new = RemoteLog::clone(&old);
        change(&mut new);
        if new != *old {
            (new.author, new.revision) = (self.author, old.revision + 1);
            births.pop_if(|(_, last)| Some(&*last) == birth);
            births.extend(birth.map(|birth| (new.revision, birth.clone())));
            self.remote.replace(Arc::new(new));
        }
    }

    /// Takes note of what `manifest` has stored. Returns whether the draft can still go into the next one.
    pub fn rebase(&self, manifest: &Manifest) -> bool {
        let stored = manifest.logs.get(&self.key);
        let version @ (author, revision) = stored.map_or((0, 0), |it| it.version());
        if author == self.author {
            self.base.set(version);
            self.births.borrow_mut().retain(|(since, _)| *since > revision);
        }
        if let Some(same) = stored.filter(|_| version == self.remote.borrow().version()) {
            self.remote.replace(same.clone());
        }
        (manifest.origin, version) == (self.origin, self.base.get())
            && self.births.borrow().iter().all(|(_, birth)| **birth >= manifest.floor)
    }

    pub fn is_stored(&self, version: &RemoteLog) -> bool {
        version.version() == self.base.get()
    }

    pub fn check_leadership(&self) -> Result<(), UploadError> {
        (self.partition.leader_epoch()? == self.epoch).then_some(()).ok_or(PartitionError::NotLeader.into())
    }

    /// The size of the log beyond the draft's history.
    pub async fn backlog_bytes(&self) -> Result<u64, LogError> {
        self.bytes_from(self.remote().history_end(), &self.positions[0]).await
    }

    /// The size of the log beyond what the manifest has.
    pub async fn lag_bytes(&self) -> Result<u64, LogError> {
        self.bytes_from(self.log.remote().map_or(Offset(0), |remote| remote.end()), &self.positions[1]).await
    }

    async fn bytes_from(&self, offset: Offset, known: &Cell<Option<LogPosition>>) -> Result<u64, LogError> {
        let offset = offset.clamp(self.log.local_start_offset(), self.log.end_offset());
        let position = match known.get().filter(|known| known.offset == offset) {
            Some(position) => position,
            None => self.log.position_of(offset).await?,
        };
        known.set(Some(position));
        Ok(if offset == self.log.end_offset() { 0 } else { self.log.bytes_after(position) })
    }
}

impl Archiver {
    /// The draft of a partition that this shard leads.
    pub(super) fn draft(
        &self,
        key: PartitionKey,
        partition: &Rc<Partition>,
    ) -> Result<Rc<Draft>, UploadError> {
        let (manifest, epoch) = (self.manifest().ok_or(UploadError::Overtaken)?, partition.leader_epoch()?);
        let mut drafts = self.drafts.borrow_mut();
        let is_current = |it: &&Rc<Draft>| {
            Rc::ptr_eq(&it.partition, partition) && it.epoch == epoch && it.rebase(&manifest)
        };
        if let Some(draft) = drafts.get(&key).filter(is_current) {
            return Ok(draft.clone());
        }
        let stored = manifest.logs.get(&key).cloned().unwrap_or_default();
        let draft = Rc::new(Draft {
            key,
            epoch,
            log: partition.log()?.clone(),
            partition: partition.clone(),
            origin: manifest.origin,
            author: (self.io().random() as u64).max(1),
            base: Cell::new(stored.version()),
            remote: RefCell::new(stored),
            births: RefCell::default(),
            is_reconciled: Cell::new(false),
            positions: Default::default(),
        });
        drafts.insert(key, draft.clone());
        Ok(draft)
    }

    /// Gives each partition that this shard leads a current draft, and measures the upload lag.
    pub(super) async fn review_drafts(self: Rc<Self>) {
        let (mut lag_bytes, mut pacer) = (0, self.io().pacer());
        for (key, partition, log) in self.replicas.open_partitions() {
            if partition.leader_epoch().is_ok() && log.config().remote_storage != RemoteStorage::Off {
                lag_bytes += match self.draft(key, &partition) {
                    Ok(draft) => draft.lag_bytes().await.unwrap_or(0),
                    Err(_) => log.size_bytes(),
                };
            }
            pacer.pace().await;
        }
        let manifest = self.manifest();
        self.drafts.borrow_mut().retain(|_, draft| {
            draft.check_leadership().is_ok()
                && manifest.as_ref().is_some_and(|manifest| draft.rebase(manifest))
        });
        self.lag_bytes.set(lag_bytes);
    }

    pub(super) fn new_birth(&self) -> Result<Birth, UploadError> {
        self.manifest().map(|manifest| self.births.now(&manifest)).ok_or(UploadError::Overtaken)
    }

    /// Call this before each upload for the draft.
    pub(super) async fn prepare(&self, draft: &Draft) -> Result<(), UploadError> {
        if !draft.is_reconciled.get() {
            draft.log.follow_manifest().await?;
            Box::pin(self.reconcile(draft)).await?;
            draft.is_reconciled.set(true);
        }
        draft.check_leadership()?;
        let start = draft.log.start_offset();
        if start > draft.remote().start {
            draft.edit(None, |remote| remote.advance_start(start));
        }
        let (history_end, local_start) = (draft.remote().history_end(), draft.log.local_start_offset());
        if history_end < local_start && draft.log.config().remote_storage != RemoteStorage::Off {
            return Err(UploadError::Hole(history_end, Offset(local_start.0 - 1)));
        }
        Ok(())
    }

    /// After an unclean election, the bucket may have records that this leader lacks. They stay where the leader has
    /// skipped their offsets. Where it has other records, or will have, its own count.
    async fn reconcile(&self, draft: &Draft) -> Result<(), UploadError> {
        let (log, remote) = (&draft.log, draft.remote());
        let end = remote.history.end();
        if let Some(Divergence { from: agreed, is_skipped }) = log.divergence_from(&remote).await? {
            let (dir, last) = (log.dir().display(), end.0 - 1);
            if is_skipped {
                tracing::warn!("{dir} lacks offsets {agreed} to {last}, and will serve them from the bucket");
                draft.edit(None, |remote| remote.overrides_before = end);
                self.has_new_override.set(true);
            } else {
                tracing::warn!(
                    "{dir} has lost offsets {agreed} to {last}; only earlier restore points have them now"
                );
                let mut history = remote.history.clone();
                while let Some(page) = history.truncate(agreed) {
                    let bytes = page.page(draft.key).expect("it is a page").download(self.bucket()).await?;
                    history.0.extend(page.children(&bytes)?);
                }
                history.drop_before(remote.start);
                draft.edit(None, |remote| remote.history = history);
            }
        } else if remote.tail_offsets.is_empty() || log.agrees_with(&remote, remote.tail_offsets.end) {
            return Ok(());
        }
        if let Some(point) = self.manifest().and_then(|it| it.last_point).filter(|_| remote.end() > end) {
            tracing::warn!(
                "{} lacks records before offset {} that the bucket has. `ringlane restore --drill --at {}` shows them",
                log.dir().display(),
                remote.end(),
                super::timestamp(point.time_ms)
            );
        }
        draft.edit(None, |remote| remote.restart_tail(Offset(0)));
        Ok(())
    }
}
