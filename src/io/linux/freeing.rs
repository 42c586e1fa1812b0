//! Giving a large file's blocks back a few at a time.
//!
//! A filesystem that discards blocks as it frees them holds up every write meanwhile. These calls block.

use std::fs::{self, File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

const STEP_BYTES: u64 = 4 << 20;
const MAX_PAUSE: Duration = Duration::from_millis(10);
/// The shard's own descriptor is closed a moment after it is dropped.
const CLOSE_CHECKS: usize = 20;
const CLOSE_CHECK: Duration = Duration::from_millis(1);

pub fn remove(path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        return unlinking(path, || fs::remove_file(path));
    }
    // What a link leads to is not ours to remove.
    if !path.is_symlink() {
        for file in fs::read_dir(path)?.flatten().map(|entry| entry.path()).filter(|it| is_large(it)) {
            unlinking(&file, || fs::remove_file(&file))?;
        }
    }
    fs::remove_dir_all(path)
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    unlinking(to, || fs::rename(from, to))
}

fn is_large(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|details| details.is_file() && details.len() > STEP_BYTES)
}

/// Runs `unlink`, which takes the name `path` from its file, and then frees that file.
fn unlinking(path: &Path, unlink: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let file = is_large(path).then(|| OpenOptions::new().write(true).open(path).ok()).flatten();
    unlink()?;
    // Whatever is left goes with the last close.
    drop(file.map(|file| shrink(&file, path)));
    Ok(())
}

/// Leaves alone a file that anyone can still read: by another name, or through another descriptor.
fn shrink(file: &File, path: &Path) -> io::Result<()> {
    let details = file.metadata()?;
    if details.nlink() > 0 || !is_open_only_here(file) {
        return Ok(());
    }
    // Or a power cut could bring the name back, with a part of the file.
    File::open(path.parent().unwrap_or(path))?.sync_all()?;
    for step in (0..details.len().div_ceil(STEP_BYTES)).rev() {
        let started = Instant::now();
        file.set_len(step * STEP_BYTES)?;
        thread::sleep(started.elapsed().min(MAX_PAUSE));
    }
    Ok(())
}

/// The kernel grants a write lease only on a file that nobody else has open.
fn is_open_only_here(file: &File) -> bool {
    // SAFETY: the call takes no pointer, and the descriptor is open.
    let lease = |kind: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) } == 0;
    for _ in 0..CLOSE_CHECKS {
        if lease(libc::F_WRLCK) {
            return lease(libc::F_UNLCK);
        }
        thread::sleep(CLOSE_CHECK);
    }
    false
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;

    const LEN: u64 = 3 * STEP_BYTES + 1;

    fn large_file(dir: &Path) -> PathBuf {
        let path = dir.join("large");
        File::create(&path).unwrap().set_len(LEN).unwrap();
        path
    }

    #[test]
    fn a_file_that_nobody_can_read_is_emptied() {
        let dir = tempfile::tempdir().unwrap();
        let path = large_file(dir.path());
        let file = OpenOptions::new().write(true).open(&path).unwrap();
        fs::remove_file(&path).unwrap();
        // A child that another test forks has the descriptor too, until its `exec`.
        assert!((0..100).any(|_| shrink(&file, &path).is_ok() && file.metadata().unwrap().len() == 0));
    }

    #[test]
    fn a_reader_and_a_hard_link_keep_the_whole_file() {
        let dir = tempfile::tempdir().unwrap();
        let reader = File::open(large_file(dir.path())).unwrap();
        remove(&dir.path().join("large")).unwrap();
        assert_eq!(reader.metadata().unwrap().len(), LEN);

        let (folder, backup) = (dir.path().join("folder"), dir.path().join("backup"));
        fs::create_dir(&folder).unwrap();
        fs::hard_link(large_file(&folder), &backup).unwrap();
        remove(&folder).unwrap();
        assert!(!folder.exists());
        assert_eq!(backup.metadata().unwrap().len(), LEN);
    }

    #[test]
    fn only_the_link_to_a_folder_is_removed() {
        let dir = tempfile::tempdir().unwrap();
        let (large, link) = (large_file(dir.path()), dir.path().join("link"));
        std::os::unix::fs::symlink(dir.path(), &link).unwrap();
        remove(&link).unwrap();
        assert!(!link.exists());
        assert_eq!(large.metadata().unwrap().len(), LEN);
    }
}
