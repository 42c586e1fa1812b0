//! One shard's downloads from the bucket, and their cache.
//!
//! A download runs in a task of its own, so a reader may stop waiting and come back for it. Nothing queues: while the
//! memory is taken, a reader is told to come back too.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::history::{Entry, Extent};
use super::manifest::Manifest;
use super::object_part::ObjectPart;
use super::remote_log::RemoteLog;
use crate::protocol::types::{Offset, PartitionKey};
use crate::runtime::io::bucket::{Bucket, BucketError};
use crate::runtime::io::{Instant, Signal};

/// The least that an entry counts for. It bounds the number of entries, and of downloads at once.
const MIN_WEIGHT_BYTES: usize = 128 << 10;
/// What nobody has asked for in this time gives way to other downloads.
const CLAIM_TIME: Duration = Duration::from_secs(2);
const LIFETIME: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(10);

/// Whether a reader needs a part now, or is reading ahead.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadRole {
    /// It waits this long from the start of the download.
    Needed(Duration),
    /// It leaves a quarter of the memory to the others, and does not wait.
    Ahead,
}

struct Download {
    outcome: Option<Result<Bytes, BucketError>>,
    weight_bytes: usize,
    /// When it started, or once it has ended, when it was last used.
    since: Instant,
    /// Whether a reader is expected to come for it.
    is_claimed: bool,
}

pub struct BucketReader {
    pub bucket: Bucket,
    /// `None` until the controller has named one.
    pub manifest: RefCell<Option<Arc<Manifest>>>,
    /// The bucket is empty or another cluster's, so no manifest is on its way.
    pub is_unusable: Cell<bool>,
    /// How often this shard has learnt that `manifest` is the one that counts.
    pub confirmation_count: Cell<u64>,
    pub capacity_bytes: usize,
    /// By the object's name and the position in it.
    downloads: RefCell<BTreeMap<(String, u64), Download>>,
    used_bytes: Cell<usize>,
    finished: Signal,
    logged_at: Cell<Option<Instant>>,
}

impl BucketReader {
    pub fn new(bucket: Bucket, capacity_bytes: usize) -> Rc<Self> {
        let (manifest, is_unusable, downloads, used_bytes, finished, logged_at) = Default::default();
        Rc::new(Self {
            bucket,
            manifest,
            is_unusable,
            confirmation_count: Cell::default(),
            capacity_bytes,
            downloads,
            used_bytes,
            finished,
            logged_at,
        })
    }

    pub fn awaits_manifest(&self) -> bool {
        self.manifest.borrow().is_none() && !self.is_unusable.get()
    }

    pub fn remote_log(&self, key: PartitionKey) -> Option<Arc<RemoteLog>> {
        self.manifest.borrow().as_ref()?.logs.get(&key).cloned()
    }

    /// The first segment that ends after `from` and is `wanted`. A page must be wanted if any of its segments is.
    pub async fn find_segment(
        self: &Rc<Self>,
        (key, log): (PartitionKey, &RemoteLog),
        from: Offset,
        wanted: impl Fn(&Extent) -> bool,
        role: ReadRole,
    ) -> Result<Option<Entry>, BucketError> {
        let is_wanted = |entry: &Entry| entry.extent.end > from && wanted(&entry.extent);
        for root in log.history.0.iter().filter(|entry| is_wanted(entry)) {
            let mut stack = vec![root.clone()];
            while let Some(entry) = stack.pop() {
                let Some(page) = entry.page(key) else { return Ok(Some(entry)) };
                let bytes = self.get(&page, role).await?;
                self.release(&page);
                stack.extend(entry.children(&bytes)?.into_iter().rev().filter(is_wanted));
            }
        }
        Ok(None)
    }

    pub async fn get(self: &Rc<Self>, part: &ObjectPart, role: ReadRole) -> Result<Bytes, BucketError> {
        let (io, key) = (&self.bucket.io, (part.name.clone(), part.position));
        let (timeout, asked_at) =
            (if let ReadRole::Needed(it) = role { it } else { Duration::ZERO }, io.now());
        loop {
            let now = io.now();
            let found = self.downloads.borrow_mut().get_mut(&key).map(|download| {
                if let Some(Ok(_)) = download.outcome {
                    download.since = now;
                }
                (download.outcome.clone(), download.since)
            });
            let started = match found {
                Some((Some(Err(_)), since)) if now - since >= RETRY_AFTER => {
                    self.remove(&key);
                    continue;
                }
                Some((Some(outcome), _)) => return outcome,
                Some((None, started)) => started,
                None if self.start(part, role) => now,
                None => asked_at,
            };
            let left = (started + timeout).saturating_duration_since(now);
            if left.is_zero() {
                return Err(BucketError::pending());
            }
            io.timeout(left.min(CLAIM_TIME), self.finished.listen()).await;
        }
    }

    /// Returns whether the part is cached or on its way.
    pub fn prefetch(self: &Rc<Self>, part: &ObjectPart) -> bool {
        let now = self.bucket.io.now();
        let known =
            self.downloads.borrow_mut().get_mut(&(part.name.clone(), part.position)).map(|download| {
                if let Some(Ok(_)) = download.outcome {
                    (download.since, download.is_claimed) = (now, true);
                }
            });
        known.is_some() || self.start(part, ReadRole::Ahead)
    }

    /// Lets the part give way to other downloads at once.
    pub fn release(&self, part: &ObjectPart) {
        let mut downloads = self.downloads.borrow_mut();
        downloads
            .get_mut(&(part.name.clone(), part.position))
            .into_iter()
            .for_each(|it| it.is_claimed = false);
    }

    /// Whether a download has been under way for longer than `limit`.
    pub fn is_stalled(&self, limit: Duration) -> bool {
        let now = self.bucket.io.now();
        self.downloads.borrow().values().any(|it| it.outcome.is_none() && now - it.since > limit)
    }

    pub fn evict_idle(&self) {
        let now = self.bucket.io.now();
        while self.evict_oldest(|it| now - it.since > LIFETIME) {}
    }

    fn evict_oldest(&self, may_go: impl Fn(&Download) -> bool) -> bool {
        let downloads = self.downloads.borrow();
        let ended = downloads.iter().filter(|(_, it)| it.outcome.is_some() && may_go(it));
        let oldest = ended.min_by_key(|(_, it)| it.since).map(|(key, _)| key.clone());
        drop(downloads);
        oldest.inspect(|key| self.remove(key)).is_some()
    }

    fn remove(&self, key: &(String, u64)) {
        let removed = self.downloads.borrow_mut().remove(key);
        self.used_bytes.update(|used| used - removed.map_or(0, |it| it.weight_bytes));
    }

    /// Returns `false` if there is no memory for it.
    fn start(self: &Rc<Self>, part: &ObjectPart, role: ReadRole) -> bool {
        let (now, weight_bytes) =
            (self.bucket.io.now(), MIN_WEIGHT_BYTES.max(part.digest.size_bytes as usize));
        let is_free = |it: &Download| match it.outcome {
            Some(Ok(_)) => !it.is_claimed || now - it.since > CLAIM_TIME,
            Some(Err(_)) => true,
            None => false,
        };
        let claimed: usize =
            self.downloads.borrow().values().filter(|it| !is_free(it)).map(|it| it.weight_bytes).sum();
        let limit = if role == ReadRole::Ahead { self.capacity_bytes / 4 * 3 } else { self.capacity_bytes };
        // A batch that is larger than all of the memory is read alone.
        if claimed + weight_bytes > limit && (claimed > 0 || role == ReadRole::Ahead) {
            return false;
        }
        while self.used_bytes.get() + weight_bytes > self.capacity_bytes && self.evict_oldest(is_free) {}
        let (this, part, key) = (self.clone(), part.clone(), (part.name.clone(), part.position));
        self.used_bytes.update(|used| used + weight_bytes);
        self.downloads
            .borrow_mut()
            .insert(key.clone(), Download { outcome: None, weight_bytes, since: now, is_claimed: true });
        self.bucket.io.spawn("download", async move {
            let (outcome, now) = (part.download(&this.bucket).await, this.bucket.io.now());
            if let Some(error) =
                outcome.as_ref().err().filter(|_| this.logged_at.get().is_none_or(|at| now - at > LOG_EVERY))
            {
                this.logged_at.set(Some(now));
                tracing::error!("{error}");
            }
            let mut downloads = this.downloads.borrow_mut();
            let download = downloads.get_mut(&key).expect("a download stays until it has ended");
            (download.outcome, download.since) = (Some(outcome), now);
            this.finished.raise();
        });
        true
    }
}
