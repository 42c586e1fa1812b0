//! Reads a whole log slowly, to find corruption in records that no consumer reads.

use std::time::Duration;

use crate::storage::log::error::Damage;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::segment::Segment;
use crate::storage::log::segment::indexer::SegmentIndexer;
use crate::storage::log::segment::scanner::verified_batches;
use crate::storage::log::{Log, LogError};

const STEP_BYTES: usize = 256 << 10;

impl Log {
    /// Checks every batch and index that the log holds now. Damaged records take it offline.
    pub async fn scrub(&self, bytes_per_second: u64) -> Result<(), LogError> {
        let segments = self.state.borrow().segments.clone();
        // A sealed segment may be empty, but its summary still shows whether the next segment is missing.
        for segment in
            segments.iter().filter(|it| it.size_bytes() > 0 || self.next_segment_base(it).is_some())
        {
            let scrubbed = self.scrub_segment(segment, bytes_per_second).await;
            self.health()?;
            if !segment.is_retired() {
                scrubbed.map_err(|error| self.offline_if_fatal(error))?;
            }
        }
        Ok(())
    }

    async fn scrub_segment(&self, segment: &Segment, bytes_per_second: u64) -> Result<(), LogError> {
        let known = self.summary_of(segment).await?;
        let file = self.manager.segment_file(&self.dir, segment, FileKind::Log).await?;
        let (mut scanner, mut found) = (self.scanner(segment, &file), SegmentIndexer::new(segment.base));
        scanner.end_position = known.size_bytes;
        while let Some(bytes) = self.next_batches(segment, &mut scanner, STEP_BYTES).await? {
            if segment.is_retired() {
                return Ok(());
            }
            verified_batches(&bytes).for_each(|(batch, _)| found.observe(&batch, u64::MAX));
            // A small file is charged a whole step, since each request also takes disk time.
            let seconds = bytes.len().max(STEP_BYTES) as f64 / bytes_per_second.max(1) as f64;
            self.manager.io.sleep(Duration::from_secs_f64(seconds)).await;
        }
        if !found.summary.has_same_batches(&known) {
            return Err(self.damaged(segment, 0, Damage::Changed));
        }
        segment.are_indexes_verified.set(false);
        self.verify_indexes(segment).await
    }
}
