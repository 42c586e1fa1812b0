//! What the bucket holds, and how it is read.
//!
//! Objects never change. A chain of [`Manifest`]s says which of them count, with a [`RemoteLog`] for each partition.
//! That has two parts. The *history* is read on demand, and lets segments leave the disk. The *tail* is whatever else
//! a restore needs: the newest records, or all of a compacted log.

mod history;
mod manifest;
mod names;
mod object_part;
mod reader;
mod remote_log;

pub use history::{Block, Content, Entry, Extent};
pub use manifest::{Manifest, RestorePoint};
#[cfg(any(test, fuzzing))]
pub use manifest::{fuzz, fuzz_seeds};
pub use names::{
    CHECK_OBJECT, MANIFESTS, ObjectId, ObjectKind, SHARED, TOPICS, parse_manifest_name, parse_name,
    shared_name,
};
pub use object_part::Digest;
pub use reader::{BucketReader, ReadRole};
pub use remote_log::{RemoteLog, TailPiece};
