//! A partition's folder as a whole: making and naming it, telling whose it is, listing and removing segments.

use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::checkpoint::Checkpoint;
use super::names::{Kind, PARTITION_METADATA};
use super::versions::newer_partition_metadata;
use crate::protocol::types::{Offset, TopicId};
use crate::runtime::io::{Access, FileError, Io};

/// Ends the name of a folder that was set aside, for an operator to look at.
pub const STRAY: &str = "-stray";
const MAX_METADATA_BYTES: usize = 4096;
/// Leaves room for a mark and a suffix within a file name's 255 bytes.
const KEPT_NAME_CHARS: usize = 200;

/// Makes `dir` with an empty log in it. The caller syncs the parent directory.
pub async fn create_folder(io: &Io, dir: &Path, topic: TopicId) -> Result<(), FileError> {
    create_folder_at(io, dir, topic, Offset(0)).await
}

pub async fn create_folder_at(io: &Io, dir: &Path, topic: TopicId, start: Offset) -> Result<(), FileError> {
    io.create_dir(dir).await?;
    io.create(&Kind::Log.path(dir, start), Access::Direct).await?;
    let metadata_path = dir.join(PARTITION_METADATA);
    let mut checkpoint = Checkpoint::starting_at(start);
    checkpoint.renew_stamp(io);
    futures::try_join!(io.write_file(&metadata_path, encode_topic_id(topic)), checkpoint.store(io, dir))?;
    io.sync_dir(dir).await
}

/// The id in the folder's `partition.metadata`; `None` if that is missing, unreadable or newer.
pub async fn topic_id_of(io: &Io, dir: &Path) -> Result<Option<TopicId>, FileError> {
    let contents = io.read_file(&dir.join(PARTITION_METADATA), MAX_METADATA_BYTES).await?;
    Ok(contents.filter(|it| newer_partition_metadata(it).is_none()).and_then(|it| decode_topic_id(&it)))
}

/// The contents of Kafka's `partition.metadata`.
pub fn encode_topic_id(topic: TopicId) -> Bytes {
    format!("version: 0\ntopic_id: {topic}").into()
}

pub fn decode_topic_id(contents: &[u8]) -> Option<TopicId> {
    let text = String::from_utf8_lossy(contents);
    text.lines().find_map(|line| TopicId::parse(line.strip_prefix("topic_id:")?.trim()))
}

/// A name beside `dir` that no other folder has: its own, 16 random hex digits, and `suffix`.
pub fn marked_name(io: &Io, dir: &Path, suffix: &str) -> PathBuf {
    let name: String =
        dir.file_name().unwrap_or_default().to_string_lossy().chars().take(KEPT_NAME_CHARS).collect();
    dir.with_file_name(format!("{name}.{:016x}{suffix}", io.random() as u64))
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
