//! Turns a directory of valid `.log` files into a log that the broker can open without recovery.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

use super::{OfflineDisk, OfflineError};
use crate::config::TopicConfig;
use crate::protocol::types::{LeaderEpoch, Offset, TopicId};
use crate::runtime::io::{FileError, Io};
use crate::storage::log::checkpoint::Checkpoint;
use crate::storage::log::file_names::{FileKind, PARTITION_METADATA};
use crate::storage::log::partition_dir::encode_topic_id;
use crate::storage::log::recovery::lost_offsets::empty_batch;
use crate::storage::log::segment::scanner::offset_limit_of;
use crate::storage::log::segment::summary::SegmentSummary;
use crate::storage::log::{Log, LogManager, LogManagerLimits};

pub(super) const DRAFT: &str = "repairing";
const LIMITS: LogManagerLimits = LogManagerLimits { cache_bytes: 16 << 20, open_files: 64 };

/// The offsets of a directory's batches.
pub struct OffsetExtent {
    pub first_base: Offset,
    pub start: Offset,
    pub end: Offset,
    /// No gap between batches lies past this.
    pub gaps_end: Offset,
    /// The leader epoch of the last batch.
    pub leader_epoch: LeaderEpoch,
}

/// Writes all the other files of a directory that holds only synced `.log` files. Returns its last stable offset.
pub async fn adopt_segments(
    disk: &OfflineDisk,
    dir: &Path,
    topic: TopicId,
    extent: &OffsetExtent,
    config: TopicConfig,
) -> Result<Offset, OfflineError> {
    write_id(&disk.io, dir, topic).await?;
    let checkpoint = Checkpoint {
        durable_end: extent.end,
        gaps_end: extent.gaps_end,
        recovery_point: SegmentSummary::empty(extent.first_base),
        ..Checkpoint::rebuilt_at(extent.start)
    };
    checkpoint.store(&disk.io, dir).await?;
    derive_files(disk, dir, config, extent.end).await
}

/// Rebuilds the derived files past the checkpoint's recovery point, truncates the log at `end`, and returns
/// the last stable offset.
pub(super) async fn derive_files(
    disk: &OfflineDisk,
    dir: &Path,
    config: TopicConfig,
    end: Offset,
) -> Result<Offset, OfflineError> {
    let manager = LogManager::new(disk.io.clone(), LIMITS);
    let log = Log::open(&manager, dir.to_owned(), config).await?;
    log.truncate(end).await?;
    log.close().await?;
    disk.io.sync_dir(dir).await?;
    Ok(log.last_stable_offset())
}

pub(super) async fn write_id(io: &Io, dir: &Path, topic: TopicId) -> Result<(), FileError> {
    replace(io, &dir.join(PARTITION_METADATA), encode_topic_id(topic)).await
}

/// Writes segments that span `offsets` and hold no record, replacing any of the same name.
pub async fn write_empty_segments(
    io: &Io,
    dir: &Path,
    offsets: Range<Offset>,
    epoch: LeaderEpoch,
) -> Result<(), FileError> {
    fill_segments(io, dir, offsets, |part| empty_batch(part, epoch)).await
}

/// `batches_of` gives the contents of each segment.
pub(super) async fn fill_segments(
    io: &Io,
    dir: &Path,
    offsets: Range<Offset>,
    batches_of: impl Fn(Range<Offset>) -> Vec<u8>,
) -> Result<(), FileError> {
    let mut base = offsets.start;
    while base < offsets.end {
        let end = offsets.end.min(offset_limit_of(base));
        replace(io, &FileKind::Log.path(dir, base), batches_of(base..end).into()).await?;
        base = end;
    }
    Ok(())
}

async fn replace(io: &Io, path: &Path, contents: Bytes) -> Result<(), FileError> {
    let draft = path.with_extension(DRAFT);
    io.write_file(&draft, contents).await?;
    io.rename(&draft, path).await
}
