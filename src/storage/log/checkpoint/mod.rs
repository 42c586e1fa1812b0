//! The `checkpoint` file: how far the log is known to be durable, and where recovery starts. `update` decides
//! when it is written.
//!
//! It is one block, overwritten in place, so it works on a full disk.

mod update;

use std::path::Path;

use bytes::{Buf, BufMut, TryGetError};

use super::LogError;
use super::envelope::{load_copies, store_two_copies};
use super::file_names::CHECKPOINT;
use super::segment::summary::SegmentSummary;
use super::transactions::last_stable_offset::StableOffsetHold;
use crate::protocol::types::Offset;
use crate::runtime::io::{FileError, Io};

/// The version of the whole partition directory. Raise it with any change that an older broker would misread.
const VERSION: u16 = 2;
/// For a log that has all of its records on the disk.
const VERSION_WITHOUT_HISTORY: u16 = 1;
const UNKNOWN: Offset = Offset(-1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// Tells the newer copy from the older.
    pub sequence: u64,
    /// The first offset on the disk.
    pub start: Offset,
    /// The log start offset. The bucket has the records from here up to `start`. `None` if they are the same.
    pub history_start: Option<Offset>,
    /// The checkpoint was rebuilt from the segments, so only the manifest can tell where the log starts.
    pub is_history_unknown: bool,
    /// Every record before this was on stable storage.
    pub durable_end: Offset,
    /// The `offset_epoch_crc` of the recovery point's segment up to the durable end; 0 if unknown.
    pub durable_crc: u32,
    /// A high watermark that was reached; the true one may be higher.
    pub high_watermark: Offset,
    /// Holds the last stable offset back for ended transactions whose markers are above `high_watermark`.
    pub hold: StableOffsetHold,
    /// No transaction was aborted between here and the recovery point.
    pub aborts_end: Offset,
    /// Compaction may have left gaps between batches before this.
    pub gaps_end: Offset,
    /// Compaction has mapped the keys before this.
    pub cleaned_end: Offset,
    /// When the first tombstone or marker that compaction has kept may be removed.
    pub tombstones_due_ms: i64,
    /// The checksum of the leader epochs before the recovery point.
    pub epochs_crc: u32,
    /// The segment that was active, as far as its indexes and the producer snapshot reach.
    pub recovery_point: SegmentSummary,
    /// Write-ahead log entries are replayed only if they carry this random value; 0 if there is none yet. It
    /// is renewed before any batch is truncated, which invalidates the older entries.
    pub wal_nonce: u64,
    /// See [`super::Log::purged_before`].
    pub purged_before: Offset,
    /// Nothing has changed since the log was closed, so the durable end is its end.
    pub is_closed: bool,
    /// A repair discarded records, and [`super::Log::resume_after_loss`] has not handled that yet.
    pub has_lost_records: bool,
}

impl Checkpoint {
    pub fn starting_at(start: Offset) -> Self {
        Self {
            sequence: 0,
            start,
            history_start: None,
            is_history_unknown: false,
            durable_end: start,
            durable_crc: 0,
            high_watermark: start,
            hold: StableOffsetHold::default(),
            aborts_end: Offset(0),
            gaps_end: start,
            cleaned_end: start,
            tombstones_due_ms: i64::MAX,
            epochs_crc: 0,
            recovery_point: SegmentSummary::empty(start),
            wal_nonce: 0,
            purged_before: Offset(0),
            is_closed: false,
            has_lost_records: false,
        }
    }

    /// Replaces a checkpoint that was lost.
    pub fn rebuilt_at(start: Offset) -> Self {
        Self { is_history_unknown: start > Offset(0), ..Self::starting_at(start) }
    }

    pub fn has_history(&self) -> bool {
        self.history_start.is_some_and(|history_start| history_start < self.start)
    }

    pub fn renew_wal_nonce(&mut self, io: &Io) {
        self.wal_nonce = (io.random() as u64).max(1);
    }

    /// `None` if the file is missing or both copies are damaged. An error if either copy has a newer version.
    pub async fn load(io: &Io, dir: &Path) -> Result<Option<Self>, LogError> {
        let path = dir.join(CHECKPOINT);
        let copies = load_copies(io, &path).await?;
        if let Some(&(version, _)) = copies.iter().find(|(version, _)| *version > VERSION) {
            return Err(LogError::NewerFormat { path, version: version.into() });
        }
        Ok(copies
            .into_iter()
            .filter_map(|(_, body)| Self::decode(&body).ok())
            .max_by_key(|copy| copy.sequence))
    }

    pub async fn store(&self, io: &Io, dir: &Path) -> Result<(), FileError> {
        let version = if self.has_history() { VERSION } else { VERSION_WITHOUT_HISTORY };
        store_two_copies(io, &dir.join(CHECKPOINT), version, &self.encode()).await
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        body.put_u64(self.sequence);
        for offset in [self.start, self.durable_end, self.gaps_end, self.cleaned_end] {
            body.put_i64(offset.0);
        }
        body.put_i64(self.tombstones_due_ms);
        body.put_u32(self.epochs_crc);
        self.recovery_point.put(&mut body);
        body.put_u32(self.durable_crc);
        for offset in [self.high_watermark, self.hold.at, self.hold.until, self.aborts_end] {
            body.put_i64(offset.0);
        }
        body.put_u64(self.wal_nonce);
        body.put_i64(self.purged_before.0);
        body.put_slice(&[self.is_closed.into(), self.has_lost_records.into()]);
        self.is_history_unknown
            .then_some(UNKNOWN)
            .or(self.history_start)
            .inspect(|start| body.put_i64(start.0));
        body
    }

    pub(super) fn decode(mut body: &[u8]) -> Result<Self, TryGetError> {
        let mut checkpoint = Self {
            sequence: body.try_get_u64()?,
            start: Offset(body.try_get_i64()?),
            durable_end: Offset(body.try_get_i64()?),
            gaps_end: Offset(body.try_get_i64()?),
            cleaned_end: Offset(body.try_get_i64()?),
            tombstones_due_ms: body.try_get_i64()?,
            epochs_crc: body.try_get_u32()?,
            recovery_point: SegmentSummary::get(&mut body)?,
            durable_crc: body.try_get_u32()?,
            high_watermark: Offset(body.try_get_i64()?),
            hold: StableOffsetHold { at: Offset(body.try_get_i64()?), until: Offset(body.try_get_i64()?) },
            aborts_end: Offset(body.try_get_i64()?),
            // A checkpoint from an older version may end before any of these fields.
            wal_nonce: body.try_get_u64().unwrap_or(0),
            purged_before: Offset(body.try_get_i64().unwrap_or(-1)),
            is_closed: body.try_get_u8().is_ok_and(|flag| flag != 0),
            has_lost_records: body.try_get_u8().is_ok_and(|flag| flag != 0),
            history_start: body.try_get_i64().ok().map(Offset),
            is_history_unknown: false,
        };
        if checkpoint.purged_before.0 < 0 {
            // The version that wrote it did not record purges, so assume one wherever compaction ran.
            checkpoint.purged_before = checkpoint.gaps_end.max(checkpoint.cleaned_end);
        }
        checkpoint.is_history_unknown = checkpoint.history_start.take_if(|it| *it == UNKNOWN).is_some();
        Ok(checkpoint)
    }
}
