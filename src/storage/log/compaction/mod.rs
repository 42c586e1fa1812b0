//! Compaction: of the records with one key, only the last stays, at its own offset.
//!
//! A pass maps the keys of the uncompacted segments to their last offsets, as far as the map's bound
//! allows, and then rewrites the log up to there, oldest segments first. The shard only moves buffers:
//! hashing, filtering and compressing run on a helper thread, a megabyte at a time.

mod chunk;
mod filter;
mod key_map;
mod purge;
mod rewrite;
mod swap;

use std::rc::Rc;

use chunk::CompactionChunk;
use filter::CompactionFilter;
use key_map::KeyMap;
pub(super) use purge::{HeldTombstones, possible_purge};
pub(super) use swap::{draft_path, finish_interrupted_compaction, parse_swap};

use super::file_names::FileKind;
use super::segment::Segment;
use super::segment::scanner::{BatchScanner, STEP_BYTES, offset_limit_of};
use super::segment::summary::SegmentSummary;
use super::{Log, LogError, RetentionHold};
use crate::config::TopicKind;
use crate::protocol::types::Offset;
use crate::runtime::io::File;

const MIN_STATE_TOPIC_SEGMENT_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy)]
pub struct CompactionLimits {
    pub map_bytes: usize,
    pub max_inflated_bytes: usize,
    pub hold: RetentionHold,
}

type SealedSegment = (Rc<Segment>, SegmentSummary);

struct CompactionPass {
    /// From the log's first segment to the last that is old enough.
    segments: Vec<SealedSegment>,
    /// Where the records start that no pass has mapped.
    dirty_start: Offset,
    /// The log's truncation count at the start. A truncation may remove records that the map relies on.
    truncations: u64,
}

impl Log {
    /// Runs one pass if one is due, and says whether it did. Only one call at a time.
    pub async fn compact(&self, limits: CompactionLimits) -> Result<bool, LogError> {
        self.health()?;
        let Some(pass) = self.plan_pass(limits.hold).await.map_err(|error| self.offline_if_fatal(error))?
        else {
            return Ok(false);
        };
        match self.run_pass(&pass, limits).await {
            Ok(()) => Ok(true),
            // Retention, a truncation or a tombstone hold interfered. The next pass starts afresh.
            Err(LogError::Closed) => self.health().map(|()| false),
            Err(error) => Err(self.offline_if_fatal(error)),
        }
    }

    async fn plan_pass(&self, hold: RetentionHold) -> Result<Option<CompactionPass>, LogError> {
        let (config, now_ms) = (self.config.get(), self.manager.io.wall_ms());
        if !config.compact {
            return Ok(None);
        }
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        let is_overdue = |summary: &SegmentSummary| {
            summary.first_timestamp >= 0 && now_ms - summary.first_timestamp > config.max_compaction_lag_ms
        };
        if self.active().summary().is_some_and(|active| is_overdue(&active))
            || self.should_roll_state_partition()
        {
            let _append_lock = self.append_lock.acquire(1).await;
            self.health()?;
            self.roll().await?;
        }
        let (all, checkpoint) = (self.state.borrow().segments.clone(), self.state.borrow().checkpoint);
        let mut segments = Vec::new();
        for segment in &all[..all.len() - 1] {
            let summary = self.load_summary(segment).await?;
            if summary.next > self.last_stable_offset()
                || self.state.borrow().copy_ends.iter().any(|&end| summary.next > end)
                || hold.covers(summary.next, summary.max_timestamp, now_ms)
                || config.min_compaction_lag_ms > 0
                    && now_ms.saturating_sub(summary.max_timestamp) < config.min_compaction_lag_ms
            {
                break;
            }
            segments.push((segment.clone(), summary));
        }

        let dirty_start = checkpoint.cleaned_end.max(checkpoint.start);
        let dirty = &segments[segments.partition_point(|(_, summary)| summary.next <= dirty_start)..];
        let bytes = |segments: &[SealedSegment]| {
            segments.iter().map(|(_, summary)| summary.size_bytes).sum::<u64>() as f64
        };
        let is_dirty_enough = dirty.iter().find(|(_, it)| it.may_have_records()).is_some_and(|(_, first)| {
            bytes(dirty) > config.min_cleanable_dirty_ratio * bytes(&segments)
                || is_overdue(first)
                || self.state.borrow().is_compaction_behind
        });
        if segments.is_empty() || !is_dirty_enough && now_ms < self.tombstones_due_ms() {
            return Ok(None);
        }
        // Recovery must never have to read a segment that is being replaced.
        if checkpoint.recovery_point.base < all[all.len() - 1].base {
            self.advance_recovery_point().await?;
        }
        Ok(Some(CompactionPass { segments, dirty_start, truncations: self.state.borrow().truncations }))
    }

    /// A coordinator's state partition rolls as soon as most of it is in the active segment, so that its size
    /// follows its live keys.
    fn should_roll_state_partition(&self) -> bool {
        let active_bytes = self.active().size_bytes();
        self.config.get().kind == TopicKind::Coordinator
            && active_bytes >= MIN_STATE_TOPIC_SEGMENT_BYTES
            && 2 * active_bytes > self.size_bytes()
    }

    async fn run_pass(&self, pass: &CompactionPass, limits: CompactionLimits) -> Result<(), LogError> {
        let (config, started) = (self.config.get(), self.manager.io.now());
        let cleanable_end = pass.segments.last().expect("a pass has a segment").1.next;
        let map = self.map_keys(pass, cleanable_end, limits).await?;
        let mapped_end = map.end();
        let segments =
            &pass.segments[..pass.segments.partition_point(|(segment, _)| segment.base < mapped_end)];
        let end = segments.last().map_or(mapped_end, |(_, summary)| summary.next);

        let mut filter = CompactionFilter::new(
            map,
            end,
            self.manager.io.wall_ms(),
            config.delete_retention_ms,
            limits.max_inflated_bytes,
        );
        let (mut before_bytes, mut after_bytes) = (0, 0);
        for group in groups(segments, config.segment_bytes) {
            let size_bytes;
            (filter, size_bytes) = self.compact_group(group, filter, pass.truncations).await?;
            before_bytes += group.iter().map(|(_, summary)| summary.size_bytes).sum::<u64>();
            after_bytes += size_bytes;
        }

        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        self.check_unchanged(&[], pass.truncations)?;
        self.update_checkpoint(|checkpoint| {
            checkpoint.cleaned_end = checkpoint.cleaned_end.max(mapped_end);
            checkpoint.tombstones_due_ms = filter.tombstones_due_ms();
        })
        .await?;
        self.state.borrow_mut().is_compaction_behind = mapped_end < cleanable_end;
        self.state.borrow_mut().held_tombstones = filter.held_tombstones();
        let (dir, took) = (self.dir.display(), self.manager.io.now() - started);
        tracing::info!(
            "compacted {dir} up to offset {mapped_end}: {before_bytes} bytes to {after_bytes} in {took:.2?}"
        );
        Ok(())
    }

    async fn map_keys(
        &self,
        pass: &CompactionPass,
        end: Offset,
        limits: CompactionLimits,
    ) -> Result<KeyMap, LogError> {
        // A map spans 2^32 offsets at most, and a gap may be far wider.
        let mut summaries = pass.segments.iter().map(|(_, summary)| summary);
        let first = summaries.find(|it| it.next > pass.dirty_start && it.may_have_records());
        let start = first.map_or(end, |first| first.base.max(pass.dirty_start));
        let (io, seed) = (&self.manager.io, self.manager.io.random());
        let mut map = io.compute(move || KeyMap::new(start..end, limits.map_bytes, seed)).await;
        for (segment, _) in pass.segments.iter().filter(|(_, summary)| summary.next > start) {
            let file = self.open_unless_retired(segment).await?;
            let mut scanner = self.scanner(segment, &file);
            while !map.is_full() {
                let Some(chunk) = self.next_chunk(segment, &mut scanner).await? else { break };
                map = io.compute(move || map.add(&chunk, limits.max_inflated_bytes).map(|()| map)).await?;
            }
        }
        Ok(map)
    }

    async fn open_unless_retired(&self, segment: &Segment) -> Result<Rc<File>, LogError> {
        let file = self.manager.segment_file(&self.dir, segment, FileKind::Log).await;
        self.unless_retired(segment, file.map_err(LogError::from))
    }

    async fn next_chunk(
        &self,
        segment: &Segment,
        scanner: &mut BatchScanner<'_>,
    ) -> Result<Option<CompactionChunk>, LogError> {
        let step_bytes = STEP_BYTES.min(self.manager.read_throttle.read_allowance());
        let permit = self.manager.read_throttle.admit_read(step_bytes).await;
        let batches = self.next_batches(segment, scanner, step_bytes).await;
        drop(permit);
        let Some(batches) = self.unless_retired(segment, batches)? else { return Ok(None) };
        let aborted = self.aborted_txns_among(std::slice::from_ref(&batches)).await;
        Ok(Some(CompactionChunk::new(batches, self.unless_retired(segment, aborted)?)))
    }

    /// Discards `result` if the segment was retired meanwhile, since what was read from it is out of date.
    fn unless_retired<T>(&self, segment: &Segment, result: Result<T, LogError>) -> Result<T, LogError> {
        self.health()?;
        if segment.is_retired() { Err(LogError::Closed) } else { result }
    }

    fn check_unchanged(&self, segments: &[SealedSegment], truncations: u64) -> Result<(), LogError> {
        self.health()?;
        let is_changed = self.state.borrow().truncations != truncations
            || segments.iter().any(|(segment, _)| segment.is_retired());
        if is_changed { Err(LogError::Closed) } else { Ok(()) }
    }
}

/// Groups adjacent segments that fit one segment even if nothing is removed from them.
fn groups(mut segments: &[SealedSegment], segment_bytes: u64) -> impl Iterator<Item = &[SealedSegment]> {
    std::iter::from_fn(move || {
        let (limit, mut size_bytes) = (offset_limit_of(segments.first()?.1.base), 0);
        let fitting = segments.iter().take_while(|(_, summary)| {
            size_bytes += summary.size_bytes;
            size_bytes <= segment_bytes && summary.next <= limit
        });
        segments.split_off(..fitting.count().max(1))
    })
}
