//! Reuses the files of expired segments. Durable writes over blocks that were written before need no commit of
//! the file system's journal, and freeing blocks stalls some disks.
//!
//! Retention turns an expired segment of a busy log into a *spare* file, and the log's next roll renames that into
//! place. `segment::stale` has the rules that keep its old contents from passing as new. They hold until the rest
//! of the file is cut off: at the next roll, a close or a truncation, or once the old records have to go.

use std::collections::VecDeque;

use crate::protocol::record::{BatchHeader, HEADER_BYTES};
use crate::protocol::types::Offset;
use crate::runtime::io::{Access, AlignedBuf, BLOCK_BYTES, FileError, Instant, Permit, align_down, align_up};
use crate::storage::log::file_names::FileKind;
use crate::storage::log::segment::Segment;
use crate::storage::log::segment::stale::StaleContents;
use crate::storage::log::{Log, LogError, ReuseLimits};

const MAX_SPARES: usize = 4;
/// A busy log with fewer spare files than this has its retention checked early.
const WANTED_SPARES: usize = 2;
/// How far the limit is raised at a time. A start after a crash reads this much.
const LIMIT_STEP_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct ReuseState {
    /// Oldest first.
    spares: VecDeque<SpareFile>,
    /// Set while the active segment has a `.reused` file.
    active: Option<ReusedFile>,
    /// When a segment was last sealed at half of its size limit or more.
    pub(super) filled_at: Option<Instant>,
}

struct SpareFile {
    old_base: Offset,
    file_bytes: u64,
    max_timestamp: i64,
    expired_at: Instant,
    _counted: Permit,
}

#[derive(Clone, Copy)]
struct ReusedFile {
    stale: StaleContents,
    /// The file holds no stale byte past this.
    stale_end: u64,
    expired_at: Instant,
}

impl Log {
    /// Whether the log fills large segments so fast that it would use a spare file in time.
    pub fn would_reuse_files(&self, limits: ReuseLimits) -> bool {
        self.state.borrow().reuse.filled_at.is_some_and(|at| self.manager.io.now() - at < limits.lifetime)
            && self.config.get().segment_bytes >= limits.min_file_bytes
    }

    pub fn wants_spare_file(&self) -> bool {
        self.is_reusing() && self.state.borrow().reuse.spares.len() < WANTED_SPARES
    }

    fn is_reusing(&self) -> bool {
        let limits = self.manager.spare_pool.limits(self.manager.io.now());
        limits.is_some_and(|limits| self.would_reuse_files(limits)) && !self.state.borrow().has_reserve
    }

    /// Takes the `.log` file of a segment that retention has removed, if that is of use. The caller then removes
    /// the segment's files, and holds `maintenance_lock`.
    pub(in crate::storage) async fn keep_as_spare(&self, segment: &Segment) -> Result<(), LogError> {
        let (io, expired_at) = (&self.manager.io, self.manager.io.now());
        let is_wanted = self.is_reusing() && self.state.borrow().reuse.spares.len() < MAX_SPARES;
        let Some(summary) = segment.summary().filter(|_| is_wanted) else { return Ok(()) };
        let Some(counted) = self.manager.spare_pool.admit(expired_at, summary.size_bytes) else {
            return Ok(());
        };
        let path = FileKind::Spare.path(&self.dir, segment.base);
        let prepared = async {
            io.rename(&FileKind::Log.path(&self.dir, segment.base), &path).await?;
            // A backup's hard link, or a read that is still under way, must keep the old contents.
            if !io.is_exclusive(&path).await? {
                return Ok(false);
            }
            io.sync_dir(&self.dir).await?;
            let mut zeros = AlignedBuf::with_capacity(BLOCK_BYTES);
            zeros.extend_from_slice(&[0; BLOCK_BYTES]);
            io.open(&path, Access::Direct).await?.write_durably_at(0, zeros.freeze_padded()).await?;
            Ok::<_, FileError>(true)
        };
        match prepared.await {
            Ok(true) => {}
            Err(error) if !error.is_resource_exhausted() && !error.is_not_found() => return Err(error.into()),
            _ => return Ok(io.remove(&path).await?),
        }
        self.state.borrow_mut().reuse.spares.push_back(SpareFile {
            old_base: segment.base,
            file_bytes: summary.size_bytes,
            max_timestamp: summary.max_timestamp,
            expired_at,
            _counted: counted,
        });
        Ok(())
    }

    /// Starts the next segment in a spare file, and returns whether there was one. The caller holds
    /// `append_lock`, and has trimmed the active segment.
    pub(super) async fn roll_into_spare(&self, base: Offset) -> Result<bool, LogError> {
        let (io, latest) = (&self.manager.io, self.active().indexer().summary.max_timestamp);
        // Unless timestamps rise, the first append would cut the file anyway.
        let is_usable = |spare: &mut SpareFile| spare.max_timestamp < latest;
        let spare = self.state.borrow_mut().reuse.spares.pop_front_if(is_usable);
        let Some(SpareFile { old_base, file_bytes, max_timestamp, expired_at, .. }) = spare else {
            return Ok(false);
        };
        let stale =
            StaleContents { base, max_timestamp, limit: LIMIT_STEP_BYTES.min(align_down(file_bytes)) };
        let path = FileKind::Spare.path(&self.dir, old_base);
        let renamed = async {
            stale.store(io, &self.dir).await?;
            io.sync_dir(&self.dir).await?;
            io.rename(&path, &FileKind::Log.path(&self.dir, base)).await
        };
        match renamed.await {
            Ok(()) => {}
            Err(error) if error.is_resource_exhausted() || error.is_not_found() => {
                // A new file with this base offset must not be read by the rules for a reused one.
                self.remove_reused_file(base).await.map_err(|error| self.go_offline(error.into()))?;
                io.remove(&path).await?;
                return Ok(false);
            }
            Err(error) => return Err(error.into()),
        }
        self.start_segment(base, stale.limit).await?;
        self.state.borrow_mut().reuse.active = Some(ReusedFile { stale, stale_end: file_bytes, expired_at });
        Ok(true)
    }

    /// Makes the rules for stale contents apply to an active segment that an earlier process reused.
    pub(in crate::storage) fn adopt_stale_contents(&self, stale: StaleContents, file_bytes: u64) {
        let reused = ReusedFile { stale, stale_end: file_bytes, expired_at: self.manager.io.now() };
        self.state.borrow_mut().reuse.active = Some(reused);
    }

    pub(super) fn has_reused_file(&self) -> bool {
        self.state.borrow().reuse.active.is_some()
    }

    /// False if the stale contents have to be cut off before these batches are written.
    pub(super) fn is_newer_than_stale<'a>(&self, mut batches: impl Iterator<Item = &'a BatchHeader>) -> bool {
        self.state.borrow().reuse.active.is_none_or(|file| batches.all(|batch| file.stale.admits(batch)))
    }

    /// How many zeros a write must put after its last batch, which ends at `end`.
    pub(super) fn terminator_bytes(&self, end: u64) -> usize {
        let stale_end = self.state.borrow().reuse.active.map_or(0, |file| align_up(file.stale_end));
        HEADER_BYTES.min(stale_end.saturating_sub(end) as usize)
    }

    /// Lets writes reach `needed_bytes`. As far as the file's old blocks go, that also counts as its allocation.
    pub(super) async fn raise_stale_limit(&self, needed_bytes: u64) -> Result<(), FileError> {
        let (reused, is_allocated) = {
            let state = self.state.borrow();
            (state.reuse.active, needed_bytes <= state.allocated_bytes)
        };
        // Small appends use allocated space without asking, so a file that was cut must not grow past the limit.
        let is_too_low = |file: &ReusedFile| {
            file.stale.limit < needed_bytes || !is_allocated && file.stale.limit < u64::MAX
        };
        let Some(mut file) = reused.filter(is_too_low) else { return Ok(()) };
        let old_blocks_end = align_down(file.stale_end);
        file.stale.limit = match needed_bytes <= old_blocks_end {
            true => old_blocks_end.min(needed_bytes + LIMIT_STEP_BYTES),
            false => u64::MAX,
        };
        file.stale.store(&self.manager.io, &self.dir).await?;
        let mut state = self.state.borrow_mut();
        let allocated_bytes = file.stale.limit.min(old_blocks_end);
        state.allocated_bytes = state.allocated_bytes.max(allocated_bytes);
        state.synced_allocation_bytes = state.synced_allocation_bytes.max(allocated_bytes);
        state.reuse.active = Some(file);
        Ok(())
    }

    pub(super) fn note_active_file_cut(&self, len: u64) {
        self.state
            .borrow_mut()
            .reuse
            .active
            .iter_mut()
            .for_each(|file| file.stale_end = file.stale_end.min(len));
    }

    /// Ends the rules for stale contents. The file must durably hold nothing but its own batches.
    pub(super) async fn forget_stale_contents(&self) -> Result<(), FileError> {
        let reused = self.state.borrow().reuse.active;
        if let Some(file) = reused {
            self.remove_reused_file(file.stale.base).await?;
            self.state.borrow_mut().reuse.active = None;
        }
        Ok(())
    }

    async fn remove_reused_file(&self, base: Offset) -> Result<(), FileError> {
        self.manager.io.remove(&FileKind::Reused.path(&self.dir, base)).await?;
        self.manager.io.sync_dir(&self.dir).await
    }

    fn must_go(&self, expired_at: Instant) -> bool {
        let now = self.manager.io.now();
        self.manager.spare_pool.limits(now).is_none_or(|limits| now - expired_at >= limits.lifetime)
    }

    /// Whether expired records have been kept for as long as they may, or their space is needed.
    pub fn has_overdue_stale_files(&self) -> bool {
        let reuse = &self.state.borrow().reuse;
        reuse.spares.front().is_some_and(|spare| self.must_go(spare.expired_at))
            || reuse.active.is_some_and(|file| self.must_go(file.expired_at))
    }

    pub async fn remove_overdue_stale_files(&self) -> Result<(), LogError> {
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        self.health()?;
        let removed = async {
            self.remove_spares(|expired_at| self.must_go(expired_at)).await?;
            if self.state.borrow().reuse.active.is_some_and(|file| self.must_go(file.expired_at)) {
                self.release_allocation().await?;
            }
            Ok(())
        };
        removed.await.map_err(|error| self.offline_if_fatal(error))
    }

    pub(in crate::storage) async fn remove_spares(
        &self,
        is_due: impl Fn(Instant) -> bool,
    ) -> Result<(), FileError> {
        loop {
            let spare = self.state.borrow_mut().reuse.spares.pop_front_if(|spare| is_due(spare.expired_at));
            let Some(spare) = spare else { return Ok(()) };
            self.manager.io.remove(&FileKind::Spare.path(&self.dir, spare.old_base)).await?;
        }
    }
}
