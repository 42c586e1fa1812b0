//! Opening a log after any kind of stop.
//!
//! The fault model: each sector of an unfinished write lands old or new, in any order. Only what lies
//! past the checkpoint's recovery point is read. Where the sound batches stop, this table decides; W
//! is [`MAX_UNSYNCED_BYTES`], or the length of the one batch there if that is more.
//!
//! | Segment  | Stop is below the durable end | What follows the stop | Verdict                       |
//! |----------|-------------------------------|-----------------------|-------------------------------|
//! | sealed   | either                        | nothing               | sound                         |
//! | sealed   | either                        | anything              | damaged: sealing synced it    |
//! | active   | yes                           | anything or nothing   | damaged: it was acknowledged  |
//! | active   | no                            | nothing               | sound                         |
//! | active   | no                            | only zeros            | preallocation: cut            |
//! | active   | no                            | data, all within W    | torn: kept aside, logged, cut |
//! | active   | no                            | data beyond W         | damaged: it had been synced   |
//!
//! A damaged log is left as it was found.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use super::allocation::MIN_ALLOCATION_BYTES;
use super::checkpoint::Checkpoint;
use super::deferral::Deferred;
use super::epochs::Epochs;
use super::error::Damage;
use super::index::INDEXES;
use super::names::Kind;
use super::scan::{STEP_BYTES, Scanner, Step, sound_batches};
use super::segment::Segment;
use super::stability::Holds;
use super::summary::{Indexer, Summary};
use super::{Backlog, Log, LogError, MAX_UNSYNCED_BYTES, State, Store, compaction};
use crate::config::TopicConfig;
use crate::protocol::record::{BatchHeader, HEADER_BYTES, Marker};
use crate::protocol::types::Offset;
use crate::runtime::io::{Access, BLOCK_BYTES, File, FileError, Semaphore, Signal};
use crate::storage::producer_state::Producers;

/// The sizes of the folder's files that are named for an offset.
type Listing = BTreeMap<(Kind, Offset), u64>;

/// What follows the last sound batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rest {
    Nothing,
    Zeros,
    DataWithinDoubt { len: u64 },
    DataBeyondDoubt,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Sound,
    Preallocation,
    Torn { len: u64 },
    Damaged,
}

fn decide(is_sealed: bool, is_below_durable_end: bool, rest: Rest) -> Verdict {
    match (is_sealed, is_below_durable_end, rest) {
        (true, _, Rest::Nothing) | (false, false, Rest::Nothing) => Verdict::Sound,
        (true, _, _) | (false, true, _) | (false, false, Rest::DataBeyondDoubt) => Verdict::Damaged,
        (false, false, Rest::Zeros) => Verdict::Preallocation,
        (false, false, Rest::DataWithinDoubt { len }) => Verdict::Torn { len },
    }
}

impl Log {
    /// Opens a folder that [`super::create_folder`] made. All that the log then holds is durable.
    pub async fn open(store: &Rc<Store>, dir: PathBuf, config: TopicConfig) -> Result<Rc<Self>, LogError> {
        let stored = Checkpoint::load(&store.io, &dir).await?;
        let mut entries = store.io.list_dir(&dir).await?;
        if compaction::finish_interrupted(&store.io, &dir, &entries).await? {
            entries = store.io.list_dir(&dir).await?;
        }
        let listing: Listing =
            entries.iter().filter_map(|entry| Some((Kind::parse(&entry.name)?, entry.size_bytes))).collect();
        let log = Self::assemble(store, dir, config, &listing, stored)?;
        match log.recover(&listing, stored.is_some()).await {
            Ok(()) => Ok(Rc::new(log)),
            Err(error) => {
                log.abandon().await;
                Err(error)
            }
        }
    }

    fn assemble(
        store: &Rc<Store>,
        dir: PathBuf,
        config: TopicConfig,
        listing: &Listing,
        stored: Option<Checkpoint>,
    ) -> Result<Self, LogError> {
        let of_kind = |kind| listing.range((kind, Offset(0))..=(kind, Offset(i64::MAX)));
        let segments: Vec<_> =
            of_kind(Kind::Log).map(|(&(_, base), &size)| Segment::unread(store, base, size)).collect();
        let checkpoint = stored.unwrap_or_else(|| {
            tracing::warn!("{} has no sound checkpoint, so all of it is read", dir.display());
            let bases = |segment: Option<&Rc<Segment>>| segment.map_or(Offset(0), |segment| segment.base);
            Checkpoint {
                gaps_end: bases(segments.last()),
                ..Checkpoint::starting_at(bases(segments.first()))
            }
        });
        let has_start = segments.first().is_some_and(|first| first.base <= checkpoint.start);
        let point = checkpoint.recovery_point.base;
        if !has_start || !listing.contains_key(&(Kind::Log, point)) {
            let missing = if has_start { point } else { checkpoint.start };
            return Err(LogError::Damaged {
                path: Kind::Log.path(&dir, missing),
                position: 0,
                damage: Damage::Missing(missing),
            });
        }
        let state = State {
            segments,
            end: checkpoint.recovery_point.next,
            committed: None,
            allocated_bytes: 0,
            next_allocation_bytes: MIN_ALLOCATION_BYTES,
            synced_allocation_bytes: 0,
            unsynced_bytes: 0,
            has_volatile_batches: false,
            deferred: Deferred::default(),
            active_since_ms: store.io.wall_ms(),
            last_write_ms: store.io.wall_ms(),
            has_reserve: false,
            is_out_of_room: false,
            is_inherited_synced: false,
            is_closing: false,
            epochs: Epochs::default(),
            producers: Producers::default(),
            holds: Holds::starting_with(checkpoint.hold),
            aborts_end: checkpoint.aborts_end,
            snapshots: of_kind(Kind::Snapshot).map(|(&(_, offset), _)| offset).collect(),
            checkpoint,
            backlog: Backlog::default(),
            loading: BTreeSet::new(),
            truncations: 0,
            replacements: 0,
            is_compaction_behind: false,
            tombstone_hold: None,
            held_tombstones: None,
            failure: None,
        };
        Ok(Self {
            store: store.clone(),
            id: store.new_id(),
            dir,
            config: Cell::new(config),
            state: RefCell::new(state),
            writing: Semaphore::new(1),
            filing: Semaphore::new(1),
            upkeep: Semaphore::new(1),
            link: OnceCell::new(),
            loaded: Signal::default(),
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
            self.replay(
                segment,
                if segment.base == point.base { point } else { Summary::empty(segment.base) },
            )
            .await?;
        }
        self.state.borrow_mut().forget_markers_past_end();
        self.remove_snapshots_after(self.end_offset()).await?;
        if self.active().base != point.base {
            self.store.io.sync_dir(&self.dir).await?;
        }
        self.lower_checkpoint_to_end().await?;
        self.remove_segments_before_start().await?;
        let segments = self.state.borrow().segments.clone();
        // A power cut may have kept the removal of a `.log`, and lost those of its other files.
        for &(kind, base) in listing.keys().filter(|(_, base)| *base < segments[0].base) {
            if kind != Kind::Snapshot && !listing.contains_key(&(Kind::Log, base)) {
                self.store.io.remove(&kind.path(&self.dir, base)).await?;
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
            self.note_backlog(0);
        }
        Ok(())
    }

    /// Takes in the segment's batches past `from`, and deals with whatever follows them.
    async fn replay(&self, segment: &Segment, from: Summary) -> Result<(), LogError> {
        let (file_bytes, sealed_at) = (segment.size_bytes(), self.sealed_at(segment));
        if file_bytes < from.size_bytes {
            return Err(self.damaged(segment, file_bytes, Damage::Changed));
        }
        segment.set_indexer(Indexer::resume(from));
        let (mut rest, mut fault) = (Rest::Nothing, None);
        if file_bytes > from.size_bytes {
            let file = self.store.file(&self.dir, segment, Kind::Log).await?;
            fault = self.take_in_batches(segment, &file, file_bytes).await?;
            if fault.is_some() {
                rest = self.survey(&file, segment.size_bytes(), file_bytes).await?;
            }
        }
        let (Summary { next, size_bytes, .. }, checkpoint) =
            (segment.indexer().summary, self.state.borrow().checkpoint);
        let damaged = || self.damaged(segment, size_bytes, fault.clone().unwrap_or(Damage::Missing(next)));
        match decide(sealed_at.is_some(), next < checkpoint.durable_end, rest) {
            Verdict::Damaged => return Err(damaged()),
            Verdict::Torn { len } => self.keep_torn_tail(segment, len).await?,
            Verdict::Sound | Verdict::Preallocation => {}
        }
        if let Some(following) = sealed_at {
            if following != next && (following < next || following > checkpoint.gaps_end) {
                return Err(damaged());
            }
            self.state.borrow_mut().note_possible_purge((following > next).then_some(following));
            segment.indexer().seal(following, self.store.io.wall_ms());
            segment.files_stale.set(true);
            self.note_backlog(0);
            return Ok(());
        }
        {
            let mut state = self.state.borrow_mut();
            (state.end, state.allocated_bytes, state.unsynced_bytes) =
                (next, file_bytes, size_bytes - from.size_bytes);
        }
        self.trim_active().await
    }

    /// Returns what stopped it before the end of the file.
    async fn take_in_batches(
        &self,
        segment: &Segment,
        file: &File,
        file_bytes: u64,
    ) -> Result<Option<Damage>, LogError> {
        let Checkpoint { durable_end, durable_crc, .. } = self.state.borrow().checkpoint;
        let (from, interval_bytes) = (segment.indexer().summary, self.config.get().index_interval_bytes);
        let mut scanner = Scanner { end_position: file_bytes, ..self.scanner_from(segment, file, &from) };
        loop {
            let bytes = match scanner.step(STEP_BYTES).await? {
                Step::Batches(bytes) => bytes,
                Step::End => return Ok(None),
                Step::Fault(fault) => return Ok(Some(fault)),
            };
            self.note_backlog(bytes.len() as u64);
            let (now_ms, mut state) = (self.store.uptime_ms(), self.state.borrow_mut());
            for (batch, whole) in sound_batches(&bytes) {
                let end = state.end;
                state.note_possible_purge(compaction::possible_purge(&batch, end));
                state.take_in(segment, &batch, Marker::of(&batch, whole), interval_bytes, now_ms);
                let is_vouched_for = batch.next_offset() == durable_end && durable_crc != 0;
                if is_vouched_for && segment.indexer().summary.placement_crc != durable_crc {
                    return Err(self.damaged(segment, from.size_bytes, Damage::Changed));
                }
            }
        }
    }

    /// What lies in the file from `stop`, where the sound batches end.
    async fn survey(&self, file: &File, stop: u64, file_bytes: u64) -> Result<Rest, FileError> {
        // A batch longer than the limit goes down in pieces, each synced before the next.
        let claimed = BatchHeader::parse(&file.read_at(stop, HEADER_BYTES).await?)
            .map_or(0, |header| header.size_bytes);
        let doubt_bytes = MAX_UNSYNCED_BYTES.max(claimed.min(self.config.get().max_message_bytes) as u64);
        let mut rest = Rest::Zeros;
        for position in (stop..file_bytes).step_by(STEP_BYTES) {
            let Some(len) = length_without_zeros(&file.read_at(position, STEP_BYTES).await?) else {
                continue;
            };
            rest = match position - stop + len as u64 {
                len if len <= doubt_bytes => Rest::DataWithinDoubt { len },
                _ => return Ok(Rest::DataBeyondDoubt),
            };
        }
        Ok(rest)
    }

    async fn keep_torn_tail(&self, segment: &Segment, len: u64) -> Result<(), FileError> {
        let (io, Summary { next, size_bytes, .. }) = (&self.store.io, segment.indexer().summary);
        let aside = Kind::Log.path(&self.dir, next).with_extension("torn");
        let source = self.store.file(&self.dir, segment, Kind::Log).await?;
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
        let fate = match copied.await {
            Ok(()) => format!("kept in {}", aside.display()),
            Err(error) if error.is_exhaustion() => format!("not kept: {error}"),
            Err(error) => return Err(error),
        };
        let path = Kind::Log.path(&self.dir, segment.base);
        tracing::warn!(
            "cut a torn tail of {len} bytes from {} at byte {size_bytes}, offset {next}; {fate}",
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
        None => [Kind::Index, Kind::TimeIndex, Kind::Summary].iter().any(|&kind| size_of(kind).is_none()),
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
