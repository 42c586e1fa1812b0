//! Detects files that only a newer ringlane can read. Opening a log may change its files, so these read-only
//! checks come first.

use std::path::Path;

use super::LogError;
use super::checkpoint::Checkpoint;
use super::file_names::{FileKind, PARTITION_METADATA};
use super::segment::scanner::{
    BatchScanner, ExpectedOffset, STEP_BYTES, ScanStep, offset_limit_of, verified_batches,
};
use crate::runtime::io::{Access, BLOCK_BYTES, Io};

/// Refuses a directory whose checkpoint or `partition.metadata` is newer. One that is missing passes.
pub async fn check_partition_dir_versions(io: &Io, dir: &Path) -> Result<(), LogError> {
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

/// Refuses a log if `newer_version` returns a version for any of its batches. Damage is left to recovery.
pub async fn check_batch_versions(
    io: &Io,
    dir: &Path,
    newer_version: impl Fn(&[u8]) -> Option<u64>,
) -> Result<(), LogError> {
    for entry in io.list_dir(dir).await? {
        let Some((FileKind::Log, base)) = FileKind::parse(&entry.name) else { continue };
        let path = dir.join(&entry.name);
        let file = io.open(&path, Access::ReadOnly).await?;
        let mut scanner = BatchScanner {
            file: &file,
            position: 0,
            end_position: entry.size_bytes,
            expected: ExpectedOffset::StartsAt(base),
            offset_limit: offset_limit_of(base),
            gaps_end: base,
        };
        while let ScanStep::Batches(bytes) = scanner.step(STEP_BYTES).await? {
            if let Some(version) = verified_batches(&bytes).find_map(|(_, batch)| newer_version(batch)) {
                return Err(LogError::NewerFormat { path, version });
            }
        }
    }
    Ok(())
}
