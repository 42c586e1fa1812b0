//! What a data directory says of itself, read without opening any log.

use std::path::Path;

use super::{Disk, MAX_WHOLE_BYTES, OfflineError, Order, Piece, Walk};
use crate::log::names::PARTITION_METADATA;
use crate::metadata::{Command, Image};
use crate::record::{self, Inflater};
use crate::types::TopicId;

/// A folder in the data directory, from the start of an import until its end.
pub const IMPORT_DRAFTS: &str = "ringlane-import";
/// A file in each of Kafka's log directories.
pub const KAFKA_MARK: &str = "meta.properties";

impl Disk {
    /// As [`crate::log::topic_id_of`], for a folder that may be read-only.
    pub fn topic_id_of(&self, dir: &Path) -> Result<Option<TopicId>, OfflineError> {
        let contents = self.read(&dir.join(PARTITION_METADATA))?.unwrap_or_default();
        let text = String::from_utf8_lossy(&contents);
        Ok(text.lines().find_map(|line| TopicId::parse(line.strip_prefix("topic_id:")?.trim())))
    }
}

/// What the commands in the metadata log at `dir` add up to, as far as its batches are sound.
pub async fn read_image(disk: &Disk, dir: &Path) -> Result<Image, OfflineError> {
    let (mut image, mut inflater) = (Image::default(), Inflater::default());
    for (_, path) in disk.segments(dir).await? {
        let mut walk = Walk::open(disk, &path, Order::RISING)?;
        while let Some(piece) = walk.next_piece()? {
            let Piece::Batch { position, bytes, .. } = piece else { return Ok(image) };
            apply(&mut image, bytes, &mut inflater).map_err(|error| {
                OfflineError::unusable(&path, format!("has a bad command at byte {position}: {error}"))
            })?;
        }
    }
    Ok(image)
}

fn apply(image: &mut Image, batch: &[u8], inflater: &mut Inflater) -> Result<(), Box<dyn std::error::Error>> {
    for record in record::records(batch, inflater, MAX_WHOLE_BYTES)? {
        image.apply(&Command::decode(record?.value.unwrap_or_default())?)?;
    }
    Ok(())
}
