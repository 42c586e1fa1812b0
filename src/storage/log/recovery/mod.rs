//! Opens a log after a clean stop or a crash.
//!
//! The fault model: each sector of an unfinished write holds its old or its new contents, in any order. Only
//! what lies past the checkpoint's recovery point is read. Where the valid batches stop, this table decides.
//! W is [`MAX_UNSYNCED_BYTES`], or the length of the one batch there if that is more.
//!
//! | Segment  | Stop is below the durable end | What follows the stop | Verdict                       |
//! |----------|-------------------------------|-----------------------|-------------------------------|
//! | sealed   | either                        | nothing               | intact                        |
//! | sealed   | either                        | anything              | damaged: sealing synced it    |
//! | active   | yes                           | anything or nothing   | damaged: it was acknowledged  |
//! | active   | no                            | nothing               | intact                        |
//! | active   | no                            | only zeros            | preallocation: cut            |
//! | active   | no                            | data, all within W    | torn: kept aside, logged, cut |
//! | active   | no                            | data beyond W         | damaged: it had been synced   |
//!
//! In a reused file, stale contents count as zeros (`segment::stale`).
//!
//! A damaged log is left as it was found, except that its spare files are removed.

pub mod lost_offsets;
mod previous_run;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::checkpoint::Checkpoint;
use super::error::Damage;
use super::file_names::FileKind;
use super::leader_epochs::LeaderEpochCache;
use super::segment::Segment;
use super::segment::index_format::INDEXES;
use super::segment::indexer::SegmentIndexer;
use super::segment::scanner::{BatchScanner, STEP_BYTES, ScanStep, verified_batches};
use super::segment::stale::{OwnData, StaleContents};
use super::segment::summary::SegmentSummary;
use super::transactions::last_stable_offset::StableOffsetHolds;
use super::write::preallocation::MIN_ALLOCATION_BYTES;
use super::write::write_buffer::WriteBuffer;
use super::{CheckpointBacklog, Log, LogError, LogManager, LogState, MAX_UNSYNCED_BYTES, compaction};
use crate::config::TopicConfig;
use crate::protocol::record::{BatchHeader, HEADER_BYTES, TransactionMarker};
use crate::protocol::types::Offset;
use crate::runtime::io::{Access, BLOCK_BYTES, File, FileError, Io, Semaphore, Signal};
use crate::storage::producer_state::ProducerStateTable;

/// The sizes of the directory's files that are named for an offset.
type Listing = BTreeMap<(FileKind, Offset), u64>;

/// What follows the last valid batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SegmentTail {
    Nothing,
    Zeros,
    DataWithinUnsyncedLimit { len: u64 },
    DataBeyondUnsyncedLimit,
}

#[derive(Debug, PartialEq, Eq)]
enum TailVerdict {
    Intact,
    Preallocation,
    Torn { len: u64 },
    Damaged,
}

fn decide(is_sealed: bool, is_below_durable_end: bool, tail: SegmentTail) -> TailVerdict {
    match (is_sealed, is_below_durable_end, tail) {
        (true, _, SegmentTail::Nothing) | (false, false, SegmentTail::Nothing) => TailVerdict::Intact,
        (true, _, _) | (false, true, _) | (false, false, SegmentTail::DataBeyondUnsyncedLimit) => {
            TailVerdict::Damaged
        }
        (false, false, SegmentTail::Zeros) => TailVerdict::Preallocation,
        (false, false, SegmentTail::DataWithinUnsyncedLimit { len }) => TailVerdict::Torn { len },
    }
}

impl Log {
    /// Opens a directory that [`super::create_partition_dir`] made. Afterwards all of the log is durable.
    pub async fn open(
        manager: &Rc<LogManager>,
        dir: PathBuf,
        config: TopicConfig,
    ) -> Result<Rc<Self>, LogError> {
        let stored = Checkpoint::load(&manager.io, &dir).await?;
        let mut entries = manager.io.list_dir(&dir).await?;
        if compaction::finish_interrupted_compaction(&manager.io, &dir, &entries).await? {
            entries = manager.io.list_dir(&dir).await?;
        }
        let listing: Listing = entries
            .iter()
            .filter_map(|entry| Some((FileKind::parse(&entry.name)?, entry.size_bytes)))
            .collect();
        // First, so that a damaged log does not keep expired records.
        remove_files_of_kind(&manager.io, &dir, &listing, FileKind::Spare).await?;
        let log = Self::assemble(manager, dir, config, &listing, stored)?;
        match log.recover(&listing, stored.is_some()).await {
            Ok(()) => Ok(Rc::new(log)),
            Err(error) => {
                log.abandon().await;
                Err(error)
            }
        }
    }

    fn assemble(
        manager: &Rc<LogManager>,
        dir: PathBuf,
        config: TopicConfig,
        listing: &Listing,
        stored: Option<Checkpoint>,
    ) -> Result<Self, LogError> {
        let of_kind = |kind| listing.range((kind, Offset(0))..=(kind, Offset(i64::MAX)));
        let segments: Vec<_> = of_kind(FileKind::Log)
            .map(|(&(_, base), &size)| Segment::unloaded(manager.new_id(), base, size))
            .collect();
        let checkpoint = stored.unwrap_or_else(|| {
            tracing::warn!("{} has no valid checkpoint, so the whole log is read", dir.display());
            let bases = |segment: Option<&Rc<Segment>>| segment.map_or(Offset(0), |segment| segment.base);
            Checkpoint { gaps_end: bases(segments.last()), ..Checkpoint::rebuilt_at(bases(segments.first())) }
        });
        let has_start = segments.first().is_some_and(|first| first.base <= checkpoint.start);
        let point = checkpoint.recovery_point.base;
        if !has_start || !listing.contains_key(&(FileKind::Log, point)) {
            let missing = if has_start { point } else { checkpoint.start };
            return Err(LogError::Damaged {
                path: FileKind::Log.path(&dir, missing),
                position: 0,
                damage: Damage::Missing(missing),
            });
        }
        let state = LogState {
            segments,
            end: checkpoint.recovery_point.next,
            high_watermark: None,
            allocated_bytes: 0,
            next_allocation_bytes: MIN_ALLOCATION_BYTES,
            synced_allocation_bytes: 0,
            unsynced_bytes: 0,
            has_nondurable_batches: false,
            write_buffer: WriteBuffer::default(),
            reuse: Default::default(),
            active_since_ms: manager.io.wall_ms(),
            last_write_ms: manager.io.wall_ms(),
            has_reserve: false,
            is_out_of_space: false,
            is_previous_run_synced: false,
            is_closing: false,
            epochs: LeaderEpochCache::default(),
            producers: ProducerStateTable::default(),
            holds: StableOffsetHolds::starting_with(checkpoint.hold),
            aborts_end: checkpoint.aborts_end,
            snapshots: of_kind(FileKind::Snapshot).map(|(&(_, offset), _)| offset).collect(),
            checkpoint,
            checkpoint_backlog: CheckpointBacklog::default(),
            read_aheads: BTreeSet::new(),
            truncations: 0,
            replacements: 0,
            is_compaction_behind: false,
            tombstone_hold: None,
            copy_ends: Vec::new(),
            held_tombstones: None,
            failure: None,
        };
        Ok(Self {
            manager: manager.clone(),
            id: manager.new_id(),
            dir,
            config: Cell::new(config),
            state: RefCell::new(state),
            append_lock: Semaphore::new(1),
            file_lock: Semaphore::new(1),
            maintenance_lock: Semaphore::new(1),
            wal_link: OnceCell::new(),
            key: OnceCell::new(),
            read_ahead_done: Signal::default(),
            first_kept_extent: Cell::default(),
            gap_seen_at: Cell::default(),
            deletions: Default::default(),
        })
    }

    async fn recover(&self, listing: &Listing, has_checkpoint: bool) -> Result<(), LogError> {
        let (Checkpoint { recovery_point: point, epochs_crc, .. }, segments) = {
            let state = self.state.borrow();
            (state.checkpoint, state.segments.clone())
        };
        let producers = self.producers_at(point.next).await?;
        let epochs = self.load_epochs(point.next, epochs_crc).await?;
        let has_epochs = epochs.is_some() || point.next == segments[0].base;
        {
            let mut state = self.state.borrow_mut();
            (state.producers, state.epochs) = (producers, epochs.unwrap_or_default());
        }

        for segment in segments.iter().filter(|segment| segment.base >= point.base) {
            self.recover_segment(
                segment,
                if segment.base == point.base { point } else { SegmentSummary::empty(segment.base) },
                listing,
            )
            .await?;
        }
        self.state.borrow_mut().forget_markers_past_end();
        self.remove_snapshots_after(self.end_offset()).await?;
        if self.active().base != point.base {
            self.manager.io.sync_dir(&self.dir).await?;
        }
        self.lower_checkpoint_to_end().await?;
        // Every segment has been cut to its own batches by now.
        remove_files_of_kind(&self.manager.io, &self.dir, listing, FileKind::Reused).await?;
        self.remove_segments_before_start(Offset(0)).await?;
        let segments = self.state.borrow().segments.clone();
        // A power cut may have kept the removal of a `.log`, and lost those of its other files.
        for &(kind, base) in listing.keys().filter(|(_, base)| *base < segments[0].base) {
            if kind != FileKind::Snapshot && !listing.contains_key(&(FileKind::Log, base)) {
                self.manager.io.remove(&kind.path(&self.dir, base)).await?;
            }
        }
        for segment in
            segments.iter().filter(|segment| segment.base <= point.base && lacks_files(segment, listing))
        {
            self.reindex(segment).await?;
        }
        if !has_epochs {
            self.rebuild_epochs().await?;
        }
        if !has_checkpoint {
            self.add_checkpoint_backlog(0);
        }
        Ok(())
    }

    /// Loads the segment's batches past `from`, and applies the decision table to whatever follows them.
    async fn recover_segment(
        &self,
        segment: &Segment,
        from: SegmentSummary,
        listing: &Listing,
    ) -> Result<(), LogError> {
        let (file_bytes, next_segment_base) = (segment.size_bytes(), self.next_segment_base(segment));
        if file_bytes < from.size_bytes {
            return Err(self.damaged(segment, file_bytes, Damage::Changed));
        }
        segment.set_indexer(SegmentIndexer::resume(from));
        let (mut tail, mut fault) = (SegmentTail::Nothing, None);
        let stale =
            match next_segment_base.is_none() && listing.contains_key(&(FileKind::Reused, segment.base)) {
                true => StaleContents::load(&self.manager.io, &self.dir, segment.base).await?,
                false => None,
            };
        if file_bytes > from.size_bytes {
            let file = self.manager.segment_file(&self.dir, segment, FileKind::Log).await?;
            let own = match stale {
                Some(stale) => stale.find_own_data(&file, file_bytes, from.size_bytes, from.next).await?,
                None => OwnData { intact_end: file_bytes, end: file_bytes },
            };
            fault = self.load_valid_batches(segment, &file, own.intact_end).await?;
            if segment.size_bytes() < own.end {
                tail = self.classify_tail(&file, segment.size_bytes(), own.end).await?;
            }
        }
        let (SegmentSummary { next, size_bytes, .. }, checkpoint) =
            (segment.indexer().summary, self.state.borrow().checkpoint);
        let damaged = || self.damaged(segment, size_bytes, fault.clone().unwrap_or(Damage::Missing(next)));
        match decide(next_segment_base.is_some(), next < checkpoint.durable_end, tail) {
            TailVerdict::Damaged => return Err(damaged()),
            TailVerdict::Torn { len } => self.keep_torn_tail(segment, len).await?,
            TailVerdict::Intact | TailVerdict::Preallocation => {}
        }
        if let Some(following) = next_segment_base {
            if following != next && (following < next || following > checkpoint.gaps_end) {
                return Err(damaged());
            }
            self.state.borrow_mut().note_possible_purge((following > next).then_some(following));
            segment.indexer().seal(following, self.manager.io.wall_ms());
            segment.are_files_stale.set(true);
            self.add_checkpoint_backlog(0);
            return Ok(());
        }
        {
            let mut state = self.state.borrow_mut();
            (state.end, state.allocated_bytes, state.unsynced_bytes) =
                (next, file_bytes, size_bytes - from.size_bytes);
        }
        stale.into_iter().for_each(|stale| self.adopt_stale_contents(stale, file_bytes));
        self.trim_and_sync_active_segment().await
    }

    /// Loads the valid batches, and returns the fault that stopped it before the end of the file, if any.
    async fn load_valid_batches(
        &self,
        segment: &Segment,
        file: &File,
        file_bytes: u64,
    ) -> Result<Option<Damage>, LogError> {
        let Checkpoint { durable_end, durable_crc, .. } = self.state.borrow().checkpoint;
        let (from, interval_bytes) = (segment.indexer().summary, self.config.get().index_interval_bytes);
        let mut scanner =
            BatchScanner { end_position: file_bytes, ..self.scanner_from(segment, file, &from) };
        loop {
            let bytes = match scanner.step(STEP_BYTES).await? {
                ScanStep::Batches(bytes) => bytes,
                ScanStep::End => return Ok(None),
                ScanStep::Fault(fault) => return Ok(Some(fault)),
            };
            self.add_checkpoint_backlog(bytes.len() as u64);
            let (now_ms, mut state) = (self.manager.uptime_ms(), self.state.borrow_mut());
            for (batch, whole) in verified_batches(&bytes) {
                let end = state.end;
                state.note_possible_purge(compaction::possible_purge(&batch, end));
                state.apply_batch(
                    segment,
                    &batch,
                    TransactionMarker::parse(&batch, whole),
                    interval_bytes,
                    now_ms,
                );
                let has_stored_crc = batch.next_offset() == durable_end && durable_crc != 0;
                if has_stored_crc && segment.indexer().summary.offset_epoch_crc != durable_crc {
                    return Err(self.damaged(segment, from.size_bytes, Damage::Changed));
                }
            }
        }
    }

    /// Classifies what the file holds from `stop`, where the valid batches end.
    async fn classify_tail(&self, file: &File, stop: u64, file_bytes: u64) -> Result<SegmentTail, FileError> {
        // A batch longer than the limit is written in pieces, each synced before the next.
        let claimed = BatchHeader::parse(&file.read_at(stop, HEADER_BYTES).await?)
            .map_or(0, |header| header.size_bytes);
        let max_torn_bytes = MAX_UNSYNCED_BYTES.max(claimed.min(self.config.get().max_message_bytes) as u64);
        let mut tail = SegmentTail::Zeros;
        for position in (stop..file_bytes).step_by(STEP_BYTES) {
            let Some(len) = length_without_zeros(
                &file.read_at(position, STEP_BYTES.min((file_bytes - position) as usize)).await?,
            ) else {
                continue;
            };
            tail = match position - stop + len as u64 {
                len if len <= max_torn_bytes => SegmentTail::DataWithinUnsyncedLimit { len },
                _ => return Ok(SegmentTail::DataBeyondUnsyncedLimit),
            };
        }
        Ok(tail)
    }

    async fn keep_torn_tail(&self, segment: &Segment, len: u64) -> Result<(), FileError> {
        let (io, SegmentSummary { next, size_bytes, .. }) = (&self.manager.io, segment.indexer().summary);
        let aside = FileKind::Log.path(&self.dir, next).with_extension("torn");
        let source = self.manager.segment_file(&self.dir, segment, FileKind::Log).await?;
        let copied = async {
            let copy = io.create(&aside, Access::Buffered).await?;
            for at in (0..len).step_by(STEP_BYTES) {
                copy.write_at(
                    at,
                    source.read_at(size_bytes + at, STEP_BYTES.min((len - at) as usize)).await?,
                )
                .await?;
            }
            copy.set_len(len).await?;
            copy.sync().await?;
            io.sync_dir(&self.dir).await
        };
        let outcome = match copied.await {
            Ok(()) => format!("kept in {}", aside.display()),
            Err(error) if error.is_resource_exhausted() => format!("not kept: {error}"),
            Err(error) => return Err(error),
        };
        let path = FileKind::Log.path(&self.dir, segment.base);
        tracing::warn!(
            "cut a torn tail of {len} bytes from {} at byte {size_bytes}, offset {next}; {outcome}",
            path.display()
        );
        Ok(())
    }
}

/// Whether the listing alone shows that a segment's derived files are not all there.
fn lacks_files(segment: &Segment, listing: &Listing) -> bool {
    let size_of = |kind| listing.get(&(kind, segment.base)).copied();
    match segment.summary() {
        Some(_) => {
            INDEXES.iter().any(|&index| size_of(index).unwrap_or(0) < segment.indexer().written_bytes(index))
        }
        None => [FileKind::Index, FileKind::TimeIndex, FileKind::SegmentSummary]
            .iter()
            .any(|&kind| size_of(kind).is_none()),
    }
}

/// The length up to the last byte that is not zero, if there is one.
fn length_without_zeros(bytes: &[u8]) -> Option<usize> {
    let block = bytes.chunks(BLOCK_BYTES).rposition(|block| block != &[0; BLOCK_BYTES][..block.len()])?;
    bytes[..bytes.len().min((block + 1) * BLOCK_BYTES)]
        .iter()
        .rposition(|&byte| byte != 0)
        .map(|last| last + 1)
}

/// A later segment may get the base offset of a `.reused` file that has none, so the removal is synced.
async fn remove_files_of_kind(
    io: &Io,
    dir: &Path,
    listing: &Listing,
    kind: FileKind,
) -> Result<(), FileError> {
    let mut has_removed = false;
    for &(_, base) in listing.keys().filter(|(found, _)| *found == kind) {
        io.remove(&kind.path(dir, base)).await?;
        has_removed = true;
    }
    if has_removed { io.sync_dir(dir).await } else { Ok(()) }
}
