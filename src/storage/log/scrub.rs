//! Reading a log through, slowly, to find rot in records that nobody asks for.

use std::time::Duration;

use super::error::Damage;
use super::names::Kind;
use super::scan::sound_batches;
use super::segment::Segment;
use super::summary::{Indexer, Summary};
use super::{Log, LogError};

const STEP_BYTES: usize = 256 << 10;

impl Log {
    /// Checks every batch and index that the log holds now. Damaged records take it offline.
    pub async fn scrub(&self, bytes_per_second: u64) -> Result<(), LogError> {
        let segments = self.state.borrow().segments.clone();
        // A sealed segment may be empty, and its summary still tells whether the next one is there.
        for segment in segments.iter().filter(|it| it.size_bytes() > 0 || self.sealed_at(it).is_some()) {
            let scrubbed = self.scrub_segment(segment, bytes_per_second).await;
            self.health()?;
            if !segment.is_retired() {
                scrubbed.map_err(|error| self.judge(error))?;
            }
        }
        Ok(())
    }

    async fn scrub_segment(&self, segment: &Segment, bytes_per_second: u64) -> Result<(), LogError> {
        let known = self.summary_of(segment).await?;
        let file = self.store.file(&self.dir, segment, Kind::Log).await?;
        let (mut scanner, mut found) =
            (self.scanner(segment, &file), Indexer::resume(Summary::empty(segment.base)));
        scanner.end_position = known.size_bytes;
        while let Some(bytes) = self.next_batches(segment, &mut scanner, STEP_BYTES).await? {
            if segment.is_retired() {
                return Ok(());
            }
            sound_batches(&bytes).for_each(|(batch, _)| found.observe(&batch, u64::MAX));
            // A small file costs a whole step, since the disk's time goes by requests too.
            let seconds = bytes.len().max(STEP_BYTES) as f64 / bytes_per_second.max(1) as f64;
            self.store.io.sleep(Duration::from_secs_f64(seconds)).await;
        }
        if !found.summary.has_same_batches(&known) {
            return Err(self.damaged(segment, 0, Damage::Changed));
        }
        segment.indexes_trusted.set(false);
        self.trust_indexes(segment).await
    }
}
