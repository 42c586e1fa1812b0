//! Turning a folder of sound `.log` files into a log that the broker can open at once.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

use super::{Disk, OfflineError};
use crate::config::TopicConfig;
use crate::protocol::types::{LeaderEpoch, Offset, TopicId};
use crate::runtime::io::{FileError, Io};
use crate::storage::log::checkpoint::Checkpoint;
use crate::storage::log::folder::encode_topic_id;
use crate::storage::log::names::{Kind, PARTITION_METADATA};
use crate::storage::log::scan::offset_limit_of;
use crate::storage::log::skip::empty_batch;
use crate::storage::log::summary::Summary;
use crate::storage::log::{Log, Store, StoreLimits};

pub(super) const DRAFT: &str = "repairing";
const LIMITS: StoreLimits = StoreLimits { cache_bytes: 16 << 20, open_files: 64 };

/// The offsets of a folder's batches.
pub struct Extent {
    pub first_base: Offset,
    pub start: Offset,
    pub end: Offset,
    /// No gap between batches lies past this.
    pub gaps_end: Offset,
    /// Of the last batch.
    pub leader_epoch: LeaderEpoch,
}

/// Writes all the other files of a folder that holds only synced `.log` files. Returns its last stable offset.
pub async fn adopt(
    disk: &Disk,
    dir: &Path,
    topic: TopicId,
    extent: &Extent,
    config: TopicConfig,
) -> Result<Offset, OfflineError> {
    write_id(&disk.io, dir, topic).await?;
    let checkpoint = Checkpoint {
        durable_end: extent.end,
        gaps_end: extent.gaps_end,
        recovery_point: Summary::empty(extent.first_base),
        ..Checkpoint::starting_at(extent.start)
    };
    checkpoint.store(&disk.io, dir).await?;
    derive_files(disk, dir, config, extent.end).await
}

/// Makes anew all that lies past the checkpoint's recovery point, cuts the log at `end`, and returns the
/// last stable offset.
pub(super) async fn derive_files(
    disk: &Disk,
    dir: &Path,
    config: TopicConfig,
    end: Offset,
) -> Result<Offset, OfflineError> {
    let store = Store::new(disk.io.clone(), LIMITS);
    let log = Log::open(&store, dir.to_owned(), config).await?;
    log.truncate(end).await?;
    log.close().await?;
    disk.io.sync_dir(dir).await?;
    Ok(log.last_stable_offset())
}

pub(super) async fn write_id(io: &Io, dir: &Path, topic: TopicId) -> Result<(), FileError> {
    replace(io, &dir.join(PARTITION_METADATA), encode_topic_id(topic)).await
}

/// Writes segments that take up `offsets` and hold no record, in place of any of the same name.
pub async fn cover(io: &Io, dir: &Path, offsets: Range<Offset>, epoch: LeaderEpoch) -> Result<(), FileError> {
    let mut base = offsets.start;
    while base < offsets.end {
        let end = offsets.end.min(offset_limit_of(base));
        replace(io, &Kind::Log.path(dir, base), empty_batch(base..end, epoch).into()).await?;
        base = end;
    }
    Ok(())
}

async fn replace(io: &Io, path: &Path, contents: Bytes) -> Result<(), FileError> {
    let draft = path.with_extension(DRAFT);
    io.write_file(&draft, contents).await?;
    io.rename(&draft, path).await
}
