//! Making a partition's folder, and telling whose it is.

use std::path::Path;

use bytes::Bytes;

use super::checkpoint::Checkpoint;
use super::names::{Kind, PARTITION_METADATA};
use crate::io::{Access, FileError, Io};
use crate::types::{Offset, TopicId};

const MAX_METADATA_BYTES: usize = 4096;

/// Makes `dir` with an empty log in it. The caller syncs the parent directory.
pub async fn create_folder(io: &Io, dir: &Path, topic: TopicId) -> Result<(), FileError> {
    create_folder_at(io, dir, topic, Offset(0)).await
}

pub async fn create_folder_at(io: &Io, dir: &Path, topic: TopicId, start: Offset) -> Result<(), FileError> {
    io.create_dir(dir).await?;
    io.create(&Kind::Log.path(dir, start), Access::Direct).await?;
    let metadata = Bytes::from(format!("version: 0\ntopic_id: {topic}"));
    let metadata_path = dir.join(PARTITION_METADATA);
    let mut checkpoint = Checkpoint::starting_at(start);
    checkpoint.renew_stamp(io);
    futures::try_join!(io.write_file(&metadata_path, metadata), checkpoint.store(io, dir))?;
    io.sync_dir(dir).await
}

/// The id in the folder's `partition.metadata`; `None` if that is missing or unreadable.
pub async fn topic_id_of(io: &Io, dir: &Path) -> Result<Option<TopicId>, FileError> {
    let contents = io.read_file(&dir.join(PARTITION_METADATA), MAX_METADATA_BYTES).await?.unwrap_or_default();
    let text = String::from_utf8_lossy(&contents);
    Ok(text.lines().find_map(|line| TopicId::parse(line.strip_prefix("topic_id:")?.trim())))
}

/// The `.log` goes last, so that an interrupted removal is found again.
pub async fn remove_segment(io: &Io, dir: &Path, base: Offset) -> Result<(), FileError> {
    for kind in [Kind::Summary, Kind::Index, Kind::TimeIndex, Kind::TxnIndex, Kind::Log] {
        io.remove(&kind.path(dir, base)).await?;
    }
    Ok(())
}

/// The base offsets of the folder's `.log` files, in order.
pub async fn segment_bases(io: &Io, dir: &Path) -> Result<Vec<Offset>, FileError> {
    let named = io.list_dir(dir).await?.into_iter().filter_map(|entry| Kind::parse(&entry.name));
    Ok(named.filter(|(kind, _)| *kind == Kind::Log).map(|(_, base)| base).collect())
}
