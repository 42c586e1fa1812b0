//! What a data directory says of itself, read without opening any log.

use std::fmt::Display;
use std::path::Path;

use super::{Disk, OfflineError, Order, Piece, Walk};
use crate::protocol::types::TopicId;
use crate::storage::log::folder::decode_topic_id;
use crate::storage::log::names::PARTITION_METADATA;

/// A folder in the data directory, from the start of an import until its end.
pub const IMPORT_DRAFTS: &str = "ringlane-import";
/// A file in each of Kafka's log directories.
pub const KAFKA_MARK: &str = "meta.properties";

impl Disk {
    /// As [`crate::storage::log::topic_id_of`], for a folder that may be read-only.
    pub fn topic_id_of(&self, dir: &Path) -> Result<Option<TopicId>, OfflineError> {
        Ok(decode_topic_id(&self.read(&dir.join(PARTITION_METADATA))?.unwrap_or_default()))
    }
}

/// Gives `take` the batches of the log at `dir` in order, as far as they are sound.
pub async fn read_batches<E: Display>(
    disk: &Disk,
    dir: &Path,
    mut take: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), OfflineError> {
    for (_, path) in disk.segments(dir).await? {
        let mut walk = Walk::open(disk, &path, Order::RISING)?;
        while let Some(piece) = walk.next_piece()? {
            let Piece::Batch { position, bytes, .. } = piece else { return Ok(()) };
            take(bytes).map_err(|error| {
                OfflineError::unusable(&path, format!("has a bad record at byte {position}: {error}"))
            })?;
        }
    }
    Ok(())
}
