//! Reads a data directory's markers, topic ids and batches without opening any log.

use std::fmt::Display;
use std::path::Path;

use super::{OfflineDisk, OfflineError, OffsetConstraints, SegmentPiece, SegmentWalker};
use crate::protocol::types::TopicId;
use crate::storage::log::file_names::PARTITION_METADATA;
use crate::storage::log::partition_dir::decode_topic_id;

/// A directory in the data directory that exists only while an import is unfinished.
pub const IMPORT_STAGING_DIR: &str = "ringlane-import";
/// A file in each of Kafka's log directories.
pub const KAFKA_META_PROPERTIES: &str = "meta.properties";

impl OfflineDisk {
    /// Like [`crate::storage::log::topic_id_of`], for a directory that may be read-only.
    pub fn topic_id_of(&self, dir: &Path) -> Result<Option<TopicId>, OfflineError> {
        Ok(decode_topic_id(&self.read(&dir.join(PARTITION_METADATA))?.unwrap_or_default()))
    }
}

/// Calls `take` with the batches of the log at `dir` in order, up to the first invalid one.
pub async fn read_batches<E: Display>(
    disk: &OfflineDisk,
    dir: &Path,
    mut take: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), OfflineError> {
    for (_, path) in disk.segments(dir).await? {
        let mut walk = SegmentWalker::open(disk, &path, OffsetConstraints::RISING)?;
        while let Some(piece) = walk.next_piece()? {
            let SegmentPiece::Batch { position, bytes, .. } = piece else { return Ok(()) };
            take(bytes).map_err(|error| {
                OfflineError::unusable(&path, format!("has a bad record at byte {position}: {error}"))
            })?;
        }
    }
    Ok(())
}
