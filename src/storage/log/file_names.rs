//! The names of the files in a partition directory.

use std::path::{Path, PathBuf};

use crate::protocol::types::Offset;

pub const CHECKPOINT: &str = "checkpoint";
pub const LEADER_EPOCHS: &str = "leader-epoch-checkpoint";
pub const PARTITION_METADATA: &str = "partition.metadata";
const OFFSET_DIGITS: usize = 20;

/// The files that are named for an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileKind {
    Log,
    Index,
    TimeIndex,
    TxnIndex,
    SegmentSummary,
    Snapshot,
    /// The file of an expired segment, kept for a later one.
    Spare,
    /// Describes the stale contents of a segment that was given a spare file.
    Reused,
}

impl FileKind {
    const ALL: [Self; 8] = [
        Self::Log,
        Self::Index,
        Self::TimeIndex,
        Self::TxnIndex,
        Self::SegmentSummary,
        Self::Snapshot,
        Self::Spare,
        Self::Reused,
    ];

    fn extension(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Index => "index",
            Self::TimeIndex => "timeindex",
            Self::TxnIndex => "txnindex",
            Self::SegmentSummary => "summary",
            Self::Snapshot => "snapshot",
            Self::Spare => "spare",
            Self::Reused => "reused",
        }
    }

    pub fn path(self, dir: &Path, offset: Offset) -> PathBuf {
        dir.join(format!("{:0OFFSET_DIGITS$}.{}", offset.0, self.extension()))
    }

    pub fn parse(name: &str) -> Option<(Self, Offset)> {
        let (digits, extension) = name.split_once('.')?;
        let kind = Self::ALL.into_iter().find(|kind| kind.extension() == extension)?;
        let is_offset = digits.len() == OFFSET_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
        Some((kind, Offset(digits.parse().ok().filter(|_| is_offset)?)))
    }
}
