//! Checking a segment's derived files when they are first needed, and making them anew from its batches.

use super::aborts::AbortFinder;
use super::error::Damage;
use super::names::Kind;
use super::scan::{STEP_BYTES, sound_batches};
use super::segment::Segment;
use super::summary::{Indexer, Summary};
use super::{Log, LogError};
use crate::runtime::io::BLOCK_BYTES;

impl Log {
    pub(super) async fn summary_of(&self, segment: &Segment) -> Result<Summary, LogError> {
        if let Some(summary) = segment.summary() {
            return Ok(summary);
        }
        let _upkeep = self.upkeep.acquire(1).await;
        self.load_summary(segment).await
    }

    /// The caller holds `upkeep`.
    pub(super) async fn load_summary(&self, segment: &Segment) -> Result<Summary, LogError> {
        if segment.is_retired() {
            return Err(LogError::Closed);
        }
        if let Some(summary) = segment.summary() {
            return Ok(summary);
        }
        let file = self.store.io.read_file(&Kind::Summary.path(&self.dir, segment.base), BLOCK_BYTES).await?;
        match file.and_then(|file| Summary::from_file(&file)).filter(|summary| summary.base == segment.base) {
            None => self.reindex(segment).await?,
            Some(summary) if summary.size_bytes != segment.size_bytes() => {
                return Err(self.damaged(
                    segment,
                    summary.size_bytes.min(segment.size_bytes()),
                    Damage::Changed,
                ));
            }
            Some(summary) if Some(summary.next) != self.sealed_at(segment) => {
                return Err(self.damaged(segment, summary.size_bytes, Damage::Missing(summary.next)));
            }
            Some(summary) => segment.set_indexer(Indexer::resume(summary)),
        }
        Ok(segment.indexer().summary)
    }

    pub(super) async fn trust_indexes(&self, segment: &Segment) -> Result<(), LogError> {
        if segment.indexes_trusted.get() {
            return Ok(());
        }
        let _upkeep = self.upkeep.acquire(1).await;
        self.load_summary(segment).await?;
        if !segment.indexes_trusted.get() && !self.indexes_match(segment).await? {
            self.reindex(segment).await?;
        }
        segment.indexes_trusted.set(true);
        Ok(())
    }

    /// Reads the whole segment and replaces its indexes. The caller holds `upkeep`.
    pub(super) async fn reindex(&self, segment: &Segment) -> Result<(), LogError> {
        let indexer = loop {
            let had_aborts = self.may_have_aborts(segment);
            let indexer = self.read_through(segment, self.abort_finder(segment, segment.base).await?).await?;
            // An append may have brought the first.
            if had_aborts == self.may_have_aborts(segment) {
                break indexer;
            }
        };
        self.state.borrow_mut().replacements += 1;
        tracing::warn!("rebuilt the indexes of {}", Kind::Log.path(&self.dir, segment.base).display());
        segment.set_indexer(indexer);
        segment.files_stale.set(true);
        self.store.forget_indexes(segment);
        self.note_backlog(0);
        Ok(())
    }

    /// Checks every batch, catching up with appends, and returns the indexes that they call for.
    pub(super) async fn read_through(
        &self,
        segment: &Segment,
        mut aborts: AbortFinder,
    ) -> Result<Indexer, LogError> {
        let file = self.store.file(&self.dir, segment, Kind::Log).await?;
        let (mut scanner, mut indexer) =
            (self.scanner(segment, &file), Indexer::resume(Summary::empty(segment.base)));
        let interval_bytes = self.config.get().index_interval_bytes;
        while scanner.position < segment.size_bytes() {
            scanner.end_position = segment.size_bytes();
            let bytes = self.next_batches(segment, &mut scanner, STEP_BYTES).await?.unwrap_or_default();
            for (header, batch) in sound_batches(&bytes) {
                indexer.observe(&header, interval_bytes);
                aborts.observe(&header, batch, &mut indexer);
            }
        }
        if let Some(next) = self.sealed_at(segment) {
            if indexer.summary.next != next && next > scanner.gaps_end {
                return Err(self.damaged(segment, scanner.position, Damage::Missing(indexer.summary.next)));
            }
            indexer.seal(
                next,
                segment.summary().and_then(|known| known.sealed_ms).unwrap_or(self.store.io.wall_ms()),
            );
        }
        match segment.summary() {
            Some(known) if !known.has_same_batches(&indexer.summary) => {
                Err(self.damaged(segment, 0, Damage::Changed))
            }
            _ => Ok(indexer),
        }
    }
}
