//! The file error, access mode and directory entry, which the file API and both backends share.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A failed operation, with the file that it concerned.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct FileError {
    action: &'static str,
    path: PathBuf,
    cause: Arc<io::Error>,
}

impl FileError {
    pub(super) fn on<'a>(action: &'static str, path: &'a Path) -> impl FnOnce(io::Error) -> Self + 'a {
        move |cause| Self { action, path: path.to_owned(), cause: Arc::new(cause) }
    }

    pub fn is_not_found(&self) -> bool {
        self.cause.kind() == ErrorKind::NotFound
    }

    /// Whether the disk or the file descriptor table is full. Nothing is damaged, and a retry may succeed. A
    /// failed sync never counts, because the kernel may have dropped the data that it failed to write.
    pub fn is_resource_exhausted(&self) -> bool {
        let codes = [libc::ENOSPC, libc::EDQUOT, libc::EMFILE, libc::ENFILE];
        self.action != SYNC && self.cause.raw_os_error().is_some_and(|code| codes.contains(&code))
    }
}

pub(super) const SYNC: &str = "sync";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Bypasses the page cache where the file system allows it. Writes must be whole, aligned blocks.
    Direct,
    Buffered,
    ReadOnly,
}

#[derive(Clone, Debug)]
pub struct DirEntry {
    pub name: String,
    pub is_dir: bool,
    pub size_bytes: u64,
}
