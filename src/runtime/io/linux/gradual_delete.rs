//! Deletes large files gradually, by truncating them a few megabytes at a time.
//!
//! A file system that discards blocks as it frees them stalls all writes meanwhile. These functions block.

use std::fs::{self, File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

const STEP_BYTES: u64 = 4 << 20;
const MAX_PAUSE: Duration = Duration::from_millis(10);
/// The shard closes its descriptor asynchronously, so the check for other descriptors is retried.
const CLOSE_CHECKS: usize = 20;
const CLOSE_CHECK: Duration = Duration::from_millis(1);
/// The `libc` crate does not define this constant.
const F_SETSIG: libc::c_int = 10;

pub fn remove(path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        return unlink_and_shrink(path, || fs::remove_file(path));
    }
    // The files behind a symbolic link must not be removed.
    if !path.is_symlink() {
        for file in fs::read_dir(path)?.flatten().map(|entry| entry.path()).filter(|it| is_large(it)) {
            unlink_and_shrink(&file, || fs::remove_file(&file))?;
        }
    }
    fs::remove_dir_all(path)
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    unlink_and_shrink(to, || fs::rename(from, to))
}

pub fn is_exclusive(path: &Path) -> io::Result<bool> {
    let details = path.symlink_metadata()?;
    Ok(details.is_file()
        && details.nlink() == 1
        && is_open_only_here(&OpenOptions::new().write(true).open(path)?))
}

fn is_large(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|details| details.is_file() && details.len() > STEP_BYTES)
}

/// Runs `unlink`, which removes or replaces the directory entry `path`, and then frees the old file's blocks.
fn unlink_and_shrink(path: &Path, unlink: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let file = is_large(path).then(|| OpenOptions::new().write(true).open(path).ok()).flatten();
    unlink()?;
    file.map_or(Ok(()), |file| shrink(&file, path))
}

/// Truncates an unlinked file in steps. Skips a file that is still readable through a hard link or another
/// descriptor. The last close frees whatever remains, so only a failed sync is an error.
fn shrink(file: &File, path: &Path) -> io::Result<()> {
    let unreadable = file.metadata().ok().filter(|details| details.nlink() == 0 && is_open_only_here(file));
    let Some(details) = unreadable else { return Ok(()) };
    // Sync the unlink first. Otherwise a power cut could bring the file back truncated.
    let Ok(directory) = File::open(path.parent().unwrap_or(path)) else { return Ok(()) };
    // The kernel reports a sync failure only once, so the caller's own sync would not see it.
    directory
        .sync_all()
        .map_err(|error| io::Error::other(format!("its directory cannot be synced: {error}")))?;
    for step in (0..details.len().div_ceil(STEP_BYTES)).rev() {
        let started = Instant::now();
        if file.set_len(step * STEP_BYTES).is_err() {
            break;
        }
        thread::sleep(started.elapsed().min(MAX_PAUSE));
    }
    Ok(())
}

/// The kernel grants a write lease only on a file that nobody else has open.
fn is_open_only_here(file: &File) -> bool {
    for _ in 0..CLOSE_CHECKS {
        if take_lease(file) {
            return fcntl(file, libc::F_SETLEASE, libc::F_UNLCK);
        }
        thread::sleep(CLOSE_CHECK);
    }
    false
}

/// If another `open` conflicts with the lease, the kernel signals this process. SIGURG is used because the
/// default, SIGIO, would terminate it.
fn take_lease(file: &File) -> bool {
    fcntl(file, F_SETSIG, libc::SIGURG) && fcntl(file, libc::F_SETLEASE, libc::F_WRLCK)
}

fn fcntl(file: &File, command: libc::c_int, number: libc::c_int) -> bool {
    // SAFETY: the commands used here take no pointer, and the descriptor is open.
    unsafe { libc::fcntl(file.as_raw_fd(), command, number) == 0 }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::OpenOptionsExt;
    use std::os::unix::fs::symlink;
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

        let (directory, backup) = (dir.path().join("directory"), dir.path().join("backup"));
        fs::create_dir(&directory).unwrap();
        fs::hard_link(large_file(&directory), &backup).unwrap();
        remove(&directory).unwrap();
        assert!(!directory.exists());
        assert_eq!(backup.metadata().unwrap().len(), LEN);
    }

    #[test]
    fn an_open_that_meets_the_lease_does_not_end_the_process() {
        let dir = tempfile::tempdir().unwrap();
        let path = large_file(dir.path());
        let file = OpenOptions::new().write(true).open(&path).unwrap();
        // A child that another test forks may still have the descriptor that made the file.
        assert!((0..100).any(|_| is_open_only_here(&file)) && take_lease(&file));
        let late = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(&path);
        assert_eq!(late.unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }

    #[test]
    fn a_failed_sync_of_the_directory_is_reported() {
        let dir = tempfile::tempdir().unwrap();
        let fails = |attempt: usize| {
            let (large, directory) = (large_file(dir.path()), dir.path().join(attempt.to_string()));
            symlink(dir.path(), &directory).unwrap();
            // The directory's path now leads to something that cannot be synced.
            let unlink = || {
                [&large, &directory]
                    .into_iter()
                    .try_for_each(fs::remove_file)
                    .and(symlink("/dev/null", &directory))
            };
            unlink_and_shrink(&directory.join("large"), unlink).err()
        };
        let error = (0..100).find_map(fails).unwrap();
        assert!(error.to_string().starts_with("its directory cannot be synced"), "{error}");
    }

    #[test]
    fn only_the_link_to_a_directory_is_removed() {
        let dir = tempfile::tempdir().unwrap();
        let (large, link) = (large_file(dir.path()), dir.path().join("link"));
        symlink(dir.path(), &link).unwrap();
        remove(&link).unwrap();
        assert!(!link.exists());
        assert_eq!(large.metadata().unwrap().len(), LEN);
    }
}
