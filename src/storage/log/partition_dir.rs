//! A partition directory as a whole: creating and naming it, its topic id, and listing and removing segments.

use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::checkpoint::Checkpoint;
use super::file_names::{FileKind, PARTITION_METADATA};
use super::format_versions::newer_partition_metadata;
use crate::protocol::types::{Offset, TopicId};
use crate::runtime::io::{Access, FileError, Io};

/// The suffix of a directory that was set aside for an operator to inspect.
pub const STRAY_SUFFIX: &str = "-stray";
const MAX_METADATA_BYTES: usize = 4096;
/// Leaves space for the random digits and a suffix within a file name's 255 bytes.
const KEPT_NAME_CHARS: usize = 200;

/// Makes `dir` with an empty log in it. The caller syncs the parent directory.
pub async fn create_partition_dir(io: &Io, dir: &Path, topic: TopicId) -> Result<(), FileError> {
    create_log_files(io, dir, topic, Checkpoint::starting_at(Offset(0))).await
}

pub(super) async fn create_log_files(
    io: &Io,
    dir: &Path,
    topic: TopicId,
    mut checkpoint: Checkpoint,
) -> Result<(), FileError> {
    io.create_dir(dir).await?;
    io.create(&FileKind::Log.path(dir, checkpoint.start), Access::Direct).await?;
    let metadata_path = dir.join(PARTITION_METADATA);
    checkpoint.renew_wal_nonce(io);
    futures::try_join!(io.write_file(&metadata_path, encode_topic_id(topic)), checkpoint.store(io, dir))?;
    io.sync_dir(dir).await
}

/// The id in the directory's `partition.metadata`; `None` if that is missing, unreadable or of a newer version.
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

/// A unique name beside `dir`: its own name, 16 random hex digits, and `suffix`.
pub fn unique_sibling_path(io: &Io, dir: &Path, suffix: &str) -> PathBuf {
    let name: String =
        dir.file_name().unwrap_or_default().to_string_lossy().chars().take(KEPT_NAME_CHARS).collect();
    dir.with_file_name(format!("{name}.{:016x}{suffix}", io.random() as u64))
}

/// The `.log` is removed last, so that the next start notices an interrupted removal.
pub async fn remove_segment(io: &Io, dir: &Path, base: Offset) -> Result<(), FileError> {
    for kind in
        [FileKind::SegmentSummary, FileKind::Index, FileKind::TimeIndex, FileKind::TxnIndex, FileKind::Log]
    {
        io.remove(&kind.path(dir, base)).await?;
    }
    Ok(())
}

/// The base offsets of the directory's `.log` files, in order.
pub async fn segment_bases(io: &Io, dir: &Path) -> Result<Vec<Offset>, FileError> {
    let named = io.list_dir(dir).await?.into_iter().filter_map(|entry| FileKind::parse(&entry.name));
    Ok(named.filter(|(kind, _)| *kind == FileKind::Log).map(|(_, base)| base).collect())
}
