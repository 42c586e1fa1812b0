//! Uploads what a restore needs beyond a log's history.
//!
//! The small pieces of all logs of a shard go into one object, so that quiet partitions cost no requests of their own.
//! A new piece takes in the ones before it that are less than twice its size, which keeps each log's list short.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use futures::{TryStreamExt, stream};

use super::Archiver;
use super::draft::{Birth, Draft, UploadError, new_object};
use super::segments::{Batches, MAX_UPLOADS_PER_LOG};
use crate::config::RemoteStorage;
use crate::protocol::types::Offset;
use crate::runtime::io::Semaphore;
use crate::runtime::io::bucket::BucketError;
use crate::storage::bucket::{ObjectId, ObjectKind, RemoteLog, TailPiece, shared_name};
use crate::storage::log::IsolationLevel;

/// After this time a piece moves to an object of its own, and a copy catches up with compaction. Otherwise deleted
/// records could stay in the bucket for ever.
const MAX_PIECE_AGE_MS: i64 = if cfg!(test) { 8000 } else { 24 * 3_600_000 };
const MAX_SHARED_BYTES: usize = 4 << 20;

/// The objects that the logs of one cut share.
pub struct SharedObjects<'a> {
    archiver: &'a Archiver,
    birth: Birth,
    open: RefCell<(ObjectId, Vec<u8>)>,
    /// Held while a full one is uploaded.
    lock: Semaphore,
    /// Any log may have had a piece in the object that failed.
    failure: RefCell<Option<BucketError>>,
}

/// A log's new tail. It counts only once the shared objects are uploaded.
pub struct TailChange {
    draft: Rc<Draft>,
    tail: RemoteLog,
    birth: Birth,
}

impl TailChange {
    pub fn apply(self) {
        let RemoteLog { tail, tail_offsets, epochs, .. } = self.tail;
        self.draft.edit(Some(&self.birth), |it| {
            (it.tail, it.tail_offsets, it.epochs) = (tail, tail_offsets, epochs)
        });
    }
}

impl<'a> SharedObjects<'a> {
    pub fn new(archiver: &'a Archiver) -> Result<Self, UploadError> {
        let birth = archiver.new_birth()?;
        let open = RefCell::new((new_object(archiver.io(), &birth), Vec::new()));
        Ok(Self { archiver, birth, open, lock: Semaphore::new(1), failure: RefCell::default() })
    }

    /// Returns the object, and the position in it.
    async fn add(&self, chunks: &[Bytes]) -> Result<(ObjectId, u64), BucketError> {
        let _lock = self.lock.acquire(1).await;
        if self.open.borrow().1.len() >= MAX_SHARED_BYTES.min(self.archiver.upload_memory.capacity() / 8) {
            self.flush().await?;
        }
        let (object, bytes) = &mut *self.open.borrow_mut();
        let position = bytes.len() as u64;
        chunks.iter().for_each(|chunk| bytes.extend_from_slice(chunk));
        Ok((*object, position))
    }

    pub async fn flush(&self) -> Result<(), BucketError> {
        let (object, bytes) = self.open.replace((new_object(self.archiver.io(), &self.birth), Vec::new()));
        if !bytes.is_empty() && self.failure.borrow().is_none() {
            // It stays if this is dropped.
            self.failure.replace(Some(BucketError::other("an upload was given up")));
            let put = self.archiver.bucket().put(shared_name(object), vec![bytes.into()]).await;
            self.failure.replace(put.err());
        }
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }
}

impl Archiver {
    pub(super) fn has_old_shared_piece(&self, remote: &RemoteLog) -> bool {
        remote.tail.iter().any(|piece| piece.shared_position.is_some() && self.is_old(piece))
    }

    fn is_old(&self, piece: &TailPiece) -> bool {
        self.io().wall_ms().saturating_sub(piece.uploaded_ms) > MAX_PIECE_AGE_MS
    }

    /// Makes the tail reach exactly to `end`. Returns `None` if it does already.
    pub(super) async fn upload_tail(
        &self,
        draft: &Rc<Draft>,
        end: Offset,
        shared: &SharedObjects<'_>,
    ) -> Result<Option<TailChange>, UploadError> {
        let (log, old) = (&draft.log, draft.remote());
        let may_share = !self.has_old_shared_piece(&old);
        let mut remote = self.reusable_tail(draft, end).await?;
        let (Offset(first), from) = (remote.tail_offsets.start, remote.tail_offsets.end);
        if from < end {
            log.make_durable().await?;
            let read_next = async |from: Offset| {
                if from >= end {
                    return Ok(None);
                }
                let batches = self.read_batches(draft, from..end, IsolationLevel::ReadUncommitted).await?;
                let next = batches.offsets.end;
                Ok::<_, UploadError>(Some((batches, next)))
            };
            let upload = |batches: Batches| {
                let is_shared = may_share
                    && batches.offsets.end == end
                    && batches.size_bytes() < self.own_object_bytes(log);
                self.upload_piece(draft, batches, shared, is_shared)
            };
            let pieces = stream::try_unfold(from, &read_next).map_ok(upload);
            let mut pieces = pin!(pieces.try_buffered(MAX_UPLOADS_PER_LOG));
            let uploaded = async {
                while let Some(piece) = pieces.try_next().await? {
                    remote.tail.extend(piece);
                }
                Ok::<_, UploadError>(())
            };
            let outcome = uploaded.await;
            draft.check_leadership()?;
            if log.config().compact && from.0 > first && log.purged_before() > from {
                return Err(UploadError::Overtaken);
            }
            let reached =
                if outcome.is_ok() { end } else { remote.tail.last().map_or(from, |it| it.offsets.end) };
            remote.tail_offsets.end = reached;
            remote.set_epochs(from..reached, &log.epochs_before(reached));
            if let Err(error) = outcome {
                // Only the last piece can be shared, so the next cut can go on from these.
                if reached > from {
                    TailChange { draft: draft.clone(), tail: remote, birth: shared.birth.clone() }.apply();
                }
                return Err(error);
            }
        }
        Ok((remote != *old).then(|| TailChange {
            draft: draft.clone(),
            tail: remote,
            birth: shared.birth.clone(),
        }))
    }

    /// The draft without the pieces that are to be uploaded again.
    async fn reusable_tail(&self, draft: &Draft, end: Offset) -> Result<RemoteLog, UploadError> {
        let (log, mut remote) = (&draft.log, RemoteLog::clone(&draft.remote()));
        let first = match log.config().remote_storage {
            RemoteStorage::Off => end.max(remote.start),
            RemoteStorage::Tiered => remote.history_end(),
            RemoteStorage::Copied => log.local_start_offset().max(remote.start),
        };
        if remote.tail_offsets.start > first || remote.tail_offsets.end > end.max(first) {
            remote.restart_tail(first);
        }
        remote.advance_tail_start(first);
        let mut added_bytes = match remote.tail_offsets.end {
            from if from < end => log.bytes_after(log.position_of(from).await?),
            _ => 0,
        };
        while let Some(last) = remote.tail.last() {
            let size_bytes = u64::from(last.digest.size_bytes);
            let is_small = size_bytes < (self.own_object_bytes(log) as u64).min(2 * added_bytes);
            if !is_small && !self.has_old_shared_piece(&remote) {
                break;
            }
            (added_bytes, remote.tail_offsets.end) =
                (added_bytes + size_bytes, last.offsets.start.max(first));
            remote.tail.pop();
        }
        if log.config().remote_storage == RemoteStorage::Copied {
            let copied_bytes: u64 = remote.tail.iter().map(|piece| u64::from(piece.digest.size_bytes)).sum();
            let is_old = remote.tail.first().is_some_and(|first| self.is_old(first));
            let has_shrunk = || copied_bytes + added_bytes > log.size_bytes();
            // The copy may have a record whose tombstone is gone.
            let has_missed_purge = log.purged_before() > remote.tail_offsets.end;
            if has_missed_purge
                || copied_bytes > 2 * log.size_bytes()
                || is_old && log.config().compact && has_shrunk()
            {
                remote.restart_tail(first);
            }
        }
        Ok(remote)
    }

    async fn upload_piece(
        &self,
        draft: &Draft,
        batches: Batches,
        shared: &SharedObjects<'_>,
        is_shared: bool,
    ) -> Result<Option<TailPiece>, UploadError> {
        let (offsets, digest) = (batches.offsets.clone(), batches.digest());
        let (object, shared_position) = match is_shared {
            _ if digest.size_bytes == 0 => return Ok(None),
            true => shared.add(&batches.chunks).await.map(|(object, position)| (object, Some(position)))?,
            false => {
                let object = new_object(self.io(), &shared.birth);
                let name = ObjectKind::Log.name(draft.key, offsets.start, object);
                self.bucket().put(name, batches.chunks.clone()).await.map(|()| (object, None))?
            }
        };
        Ok(Some(TailPiece { offsets, object, shared_position, digest, uploaded_ms: self.io().wall_ms() }))
    }
}
