//! Finding files that only a newer ringlane can read. Opening a log mends it, so this comes first, and only reads.

use std::path::Path;

use super::LogError;
use super::checkpoint::Checkpoint;
use super::names::{Kind, PARTITION_METADATA};
use super::scan::{Expected, STEP_BYTES, Scanner, Step, offset_limit_of, sound_batches};
use crate::runtime::io::{Access, BLOCK_BYTES, Io};

/// Refuses a folder whose checkpoint or `partition.metadata` is newer. One that is missing passes.
pub async fn check_folder_versions(io: &Io, dir: &Path) -> Result<(), LogError> {
    Checkpoint::load(io, dir).await?;
    let path = dir.join(PARTITION_METADATA);
    let contents = io.read_file(&path, BLOCK_BYTES).await?.unwrap_or_default();
    newer_partition_metadata(&contents).map_or(Ok(()), |version| Err(LogError::NewerFormat { path, version }))
}

/// The version on the first line, unless it is 0, the only one so far.
pub(super) fn newer_partition_metadata(contents: &[u8]) -> Option<u64> {
    let text = String::from_utf8_lossy(contents);
    text.lines().next()?.strip_prefix("version:")?.trim().parse().ok().filter(|&version| version > 0)
}

/// Refuses a log in one of whose batches `newer_version` finds one. Damage is left to recovery.
pub async fn check_batch_versions(
    io: &Io,
    dir: &Path,
    newer_version: impl Fn(&[u8]) -> Option<u64>,
) -> Result<(), LogError> {
    for entry in io.list_dir(dir).await? {
        let Some((Kind::Log, base)) = Kind::parse(&entry.name) else { continue };
        let path = dir.join(&entry.name);
        let file = io.open(&path, Access::ReadOnly).await?;
        let mut scanner = Scanner {
            file: &file,
            position: 0,
            end_position: entry.size_bytes,
            expected: Expected::StartsAt(base),
            offset_limit: offset_limit_of(base),
            gaps_end: base,
        };
        while let Step::Batches(bytes) = scanner.step(STEP_BYTES).await? {
            if let Some(version) = sound_batches(&bytes).find_map(|(_, batch)| newer_version(batch)) {
                return Err(LogError::NewerFormat { path, version });
            }
        }
    }
    Ok(())
}
