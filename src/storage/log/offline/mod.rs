//! Dumps, verifies and repairs a log's files while no broker has them open.
//!
//! This is the only work on its thread, so long reads may block. The caller supplies the function that opens
//! files, so that they can be opened read-only.

mod data_dir;
mod dump;
mod inspect_derived_files;
mod inspect_segments;
mod inspection;
mod lost_markers;
mod rebuild;
mod repair;
mod segment_walker;

use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

pub use data_dir::{IMPORT_STAGING_DIR, KAFKA_META_PROPERTIES, read_batches};
pub use dump::{DumpItem, dump};
pub use inspection::{ExpectedPartition, Inspection};
pub use rebuild::{OffsetExtent, adopt_segments, write_empty_segments};
pub use segment_walker::{OffsetConstraints, SegmentPiece, SegmentWalker};
use serde::Serialize;

use super::LogError;
use super::file_names::FileKind;
use crate::protocol::types::Offset;
use crate::runtime::io::{FileError, Io};

/// No file that is read whole is larger, and no batch's records are inflated to more.
pub const MAX_WHOLE_BYTES: usize = 256 << 20;

pub trait Input: Read + Seek {}
impl<T: Read + Seek> Input for T {}

pub struct OfflineDisk {
    pub io: Io,
    pub open_read_only: fn(&Path) -> io::Result<Box<dyn Input>>,
}

#[derive(Debug, thiserror::Error)]
pub enum OfflineError {
    #[error("cannot read {path:?}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("{path:?} {problem}")]
    Unusable { path: PathBuf, problem: String },
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Log(#[from] LogError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Not a fault, but worth knowing.
    Note,
    /// A fault that the broker repairs by itself.
    #[serde(rename = "mendable")]
    AutoRepairable,
    /// The broker takes the partition offline when it finds this.
    Damage,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub severity: Severity,
    pub path: PathBuf,
    pub position: Option<u64>,
    pub problem: String,
}

impl OfflineError {
    pub fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self + '_ {
        move |cause| Self::Read { path: path.to_owned(), cause }
    }

    pub fn unusable(path: &Path, problem: impl Into<String>) -> Self {
        Self::Unusable { path: path.to_owned(), problem: problem.into() }
    }
}

impl OfflineDisk {
    fn open(&self, path: &Path) -> Result<Box<dyn Input>, OfflineError> {
        (self.open_read_only)(path).map_err(OfflineError::reading(path))
    }

    /// The first [`MAX_WHOLE_BYTES`] of a file, or `None` if it does not exist.
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, OfflineError> {
        let mut bytes = Vec::new();
        match (self.open_read_only)(path)
            .and_then(|input| input.take(MAX_WHOLE_BYTES as u64).read_to_end(&mut bytes))
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(|_| Some(bytes)).map_err(OfflineError::reading(path)),
        }
    }

    /// The directory's `.log` files with their base offsets, in order.
    pub async fn segments(&self, dir: &Path) -> Result<Vec<(Offset, PathBuf)>, OfflineError> {
        let bases = super::partition_dir::segment_bases(&self.io, dir).await?;
        Ok(bases.into_iter().map(|base| (base, FileKind::Log.path(dir, base))).collect())
    }
}
