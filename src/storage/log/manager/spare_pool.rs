//! The limits on a shard's spare files: those of expired segments, kept for later segments to overwrite.

use std::cell::Cell;
use std::time::Duration;

use crate::runtime::io::{Instant, Permit, Semaphore};

#[derive(Clone, Copy)]
pub struct ReuseLimits {
    /// The size of all spare files together.
    pub size_bytes: u64,
    /// How long an expired record may stay on the disk, in a spare file or in the rest of a reused one.
    pub lifetime: Duration,
    /// A smaller file is not worth the steps that its reuse takes.
    pub min_file_bytes: u64,
}

/// How long no spare file is kept after a write has found the disk full.
const PAUSE_AFTER_FULL_DISK: Duration = Duration::from_secs(60);

pub struct SparePool {
    /// `None` while no file may be reused.
    limits: Cell<Option<ReuseLimits>>,
    /// Only counts.
    held_bytes: Semaphore,
    full_disk_at: Cell<Option<Instant>>,
}

impl Default for SparePool {
    fn default() -> Self {
        Self { limits: Cell::new(None), held_bytes: Semaphore::new(0), full_disk_at: Cell::new(None) }
    }
}

impl SparePool {
    pub fn set_limits(&self, limits: Option<ReuseLimits>) {
        self.limits.set(limits);
    }

    pub fn note_full_disk(&self, now: Instant) {
        self.full_disk_at.set(Some(now));
    }

    pub fn limits(&self, now: Instant) -> Option<ReuseLimits> {
        let was_full = self.full_disk_at.get().is_some_and(|at| now - at < PAUSE_AFTER_FULL_DISK);
        self.limits.get().filter(|_| !was_full)
    }

    /// Counts a spare file until the permit is dropped. `None` if it may not be kept.
    pub fn admit(&self, now: Instant, file_bytes: u64) -> Option<Permit> {
        let limits = self.limits(now)?;
        let fits = self.held_bytes.taken() as u64 + file_bytes <= limits.size_bytes;
        (fits && file_bytes >= limits.min_file_bytes).then(|| self.held_bytes.overdraw(file_bytes as usize))
    }
}
