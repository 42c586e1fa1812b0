//! Verifies a segment's summary and indexes when they are first needed, and rebuilds them from its batches.

use super::Segment;
use super::indexer::SegmentIndexer;
use super::scanner::{STEP_BYTES, verified_batches};
use super::summary::SegmentSummary;
use super::txn_index_builder::TxnIndexBuilder;
use crate::runtime::io::BLOCK_BYTES;
use crate::storage::log::error::Damage;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::{Log, LogError};

impl Log {
    pub(in crate::storage) async fn summary_of(&self, segment: &Segment) -> Result<SegmentSummary, LogError> {
        if let Some(summary) = segment.summary() {
            return Ok(summary);
        }
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        self.load_summary(segment).await
    }

    /// The caller holds `maintenance_lock`.
    pub(in crate::storage) async fn load_summary(
        &self,
        segment: &Segment,
    ) -> Result<SegmentSummary, LogError> {
        if segment.is_retired() {
            return Err(LogError::Closed);
        }
        if let Some(summary) = segment.summary() {
            return Ok(summary);
        }
        let file = {
            let _permit = self.manager.index_read_permits.acquire(1).await;
            self.manager
                .io
                .read_file(&FileKind::SegmentSummary.path(&self.dir, segment.base), BLOCK_BYTES)
                .await?
        };
        match file
            .and_then(|file| SegmentSummary::from_file(&file))
            .filter(|summary| summary.base == segment.base)
        {
            None => self.reindex(segment).await?,
            Some(summary) if summary.size_bytes != segment.size_bytes() => {
                return Err(self.damaged(
                    segment,
                    summary.size_bytes.min(segment.size_bytes()),
                    Damage::Changed,
                ));
            }
            Some(summary) if Some(summary.next) != self.next_segment_base(segment) => {
                return Err(self.damaged(segment, summary.size_bytes, Damage::Missing(summary.next)));
            }
            Some(summary) => segment.set_indexer(SegmentIndexer::resume(summary)),
        }
        Ok(segment.indexer().summary)
    }

    pub(in crate::storage) async fn verify_indexes(&self, segment: &Segment) -> Result<(), LogError> {
        if segment.are_indexes_verified.get() {
            return Ok(());
        }
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        self.load_summary(segment).await?;
        if !segment.are_indexes_verified.get() && !self.indexes_match(segment).await? {
            self.reindex(segment).await?;
        }
        segment.are_indexes_verified.set(true);
        Ok(())
    }

    /// Reads the whole segment and replaces its indexes. The caller holds `maintenance_lock`.
    pub(in crate::storage) async fn reindex(&self, segment: &Segment) -> Result<(), LogError> {
        let indexer = loop {
            let had_aborts = self.may_have_aborts(segment);
            let indexer = self
                .verify_and_index(segment, self.txn_index_builder_at(segment, segment.base).await?)
                .await?;
            // A concurrent append may have added the segment's first aborted transaction.
            if had_aborts == self.may_have_aborts(segment) {
                break indexer;
            }
        };
        self.state.borrow_mut().replacements += 1;
        tracing::warn!("rebuilt the indexes of {}", FileKind::Log.path(&self.dir, segment.base).display());
        segment.set_indexer(indexer);
        segment.are_files_stale.set(true);
        self.manager.forget_indexes(segment);
        self.add_checkpoint_backlog(0);
        Ok(())
    }

    /// Verifies every batch, including those appended meanwhile, and returns the indexes built from them.
    pub(in crate::storage) async fn verify_and_index(
        &self,
        segment: &Segment,
        mut aborts: TxnIndexBuilder,
    ) -> Result<SegmentIndexer, LogError> {
        let file = self.manager.segment_file(&self.dir, segment, FileKind::Log).await?;
        let (mut scanner, mut indexer) = (self.scanner(segment, &file), SegmentIndexer::new(segment.base));
        let interval_bytes = self.config.get().index_interval_bytes;
        while scanner.position < segment.size_bytes() {
            scanner.end_position = segment.size_bytes();
            let bytes = self.next_batches(segment, &mut scanner, STEP_BYTES).await?.unwrap_or_default();
            for (header, batch) in verified_batches(&bytes) {
                indexer.observe(&header, interval_bytes);
                aborts.observe(&header, batch, &mut indexer);
            }
        }
        if let Some(next) = self.next_segment_base(segment) {
            if indexer.summary.next != next && next > scanner.gaps_end {
                return Err(self.damaged(segment, scanner.position, Damage::Missing(indexer.summary.next)));
            }
            indexer.seal(
                next,
                segment.summary().and_then(|known| known.sealed_ms).unwrap_or(self.manager.io.wall_ms()),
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
