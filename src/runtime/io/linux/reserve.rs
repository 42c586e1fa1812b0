//! Disk space reserved on a copy-on-write file system, where even overwriting a checkpoint needs free space.
//!
//! The reserve is a few files, called slices. A write that finds the disk full deletes one slice and retries.
//! Appends and allocations are refused while a slice is missing, so the freed space is left for the deletions
//! that fix the shortage. Every method except [`SpaceReserve::is_complete`] blocks.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Each slice is a separate file, because btrfs does not free part of an extent.
const SLICES: usize = 8;
const SLICE_BYTES: usize = 1 << 20;
/// Long enough for the write that freed a slice to use it.
const REFILL_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct SpaceReserve {
    dir: PathBuf,
    is_complete: AtomicBool,
    /// When the disk was last found full.
    full_at: Mutex<Option<Instant>>,
}

impl SpaceReserve {
    pub fn of(dir: &Path) -> Self {
        let reserve = Self { dir: dir.to_owned(), is_complete: false.into(), full_at: Mutex::default() };
        reserve.is_complete.store(reserve.slices().all(|slice| is_full_size(&slice)), Ordering::Relaxed);
        reserve
    }

    pub(super) fn is_complete(&self) -> bool {
        self.is_complete.load(Ordering::Relaxed)
    }

    /// Deletes one slice. Returns whether there was one.
    pub(super) fn release(&self) -> bool {
        let mut full_at = self.full_at.lock().unwrap_or_else(PoisonError::into_inner);
        self.is_complete.store(false, Ordering::Relaxed);
        let is_released = self.slices().any(|slice| fs::remove_file(slice).is_ok());
        // The space becomes free only when the file system commits the deletion.
        drop(File::open(&self.dir).and_then(|dir| dir.sync_all()));
        *full_at = Some(Instant::now());
        is_released
    }

    pub(super) fn refill(&self) -> io::Result<()> {
        let mut full_at = self.full_at.lock().unwrap_or_else(PoisonError::into_inner);
        if full_at.is_some_and(|time| time.elapsed() < REFILL_AFTER) {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        let filled = self.slices().filter(|slice| !is_full_size(slice)).try_for_each(|slice| fill(&slice));
        self.is_complete.store(filled.is_ok(), Ordering::Relaxed);
        *full_at = filled.is_err().then(Instant::now);
        filled
    }

    fn slices(&self) -> impl Iterator<Item = PathBuf> {
        (0..SLICES).map(|number| self.dir.join(format!(".reserve-{number}")))
    }
}

fn is_full_size(slice: &Path) -> bool {
    slice.metadata().is_ok_and(|details| details.len() == SLICE_BYTES as u64)
}

fn fill(slice: &Path) -> io::Result<()> {
    // Random bytes, so that neither compression nor deduplication shrinks the file.
    let mut noise = vec![0; SLICE_BYTES];
    ChaCha8Rng::from_os_rng().fill_bytes(&mut noise);
    drop(fs::remove_file(slice));
    let filled =
        File::create_new(slice).and_then(|mut file| file.write_all(&noise).and_then(|()| file.sync_data()));
    filled.inspect_err(|_| drop(fs::remove_file(slice)))
}
