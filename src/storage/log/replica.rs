//! A log as one of several copies: taking another's batches unchanged, and knowing what is committed.

use bytes::Bytes;

use super::append::{GROUP_BYTES, Plan};
use super::compaction::possible_purge;
use super::scan::offset_limit_of;
use super::{Log, LogError};
use crate::protocol::record::VerifiedBatch;
use crate::protocol::types::{LeaderEpoch, Offset};

#[derive(Default)]
struct Copies {
    batches: Vec<VerifiedBatch>,
    /// The offset after the last gap, which compaction on the leader may have left.
    gaps_end: Offset,
    purged_before: Offset,
}

impl Log {
    /// Records before this are on enough replicas. Retention and compaction touch no others.
    pub fn high_watermark(&self) -> Offset {
        self.state
            .borrow()
            .committed
            .unwrap_or(Offset(i64::MAX))
            .clamp(self.start_offset(), self.end_offset())
    }

    /// Raises the high watermark to `offset`, or to where the checkpoint has it. Until the first call,
    /// all that is written counts as committed.
    pub fn commit(&self, offset: Offset) {
        let (now, mut state) = (self.store.io.now(), self.state.borrow_mut());
        let known = state.committed.unwrap_or(state.checkpoint.committed).min(state.end);
        let raised = known.max(offset.min(state.end));
        state.committed = Some(raised);
        if raised > known {
            state.backlog.unmarked_since.get_or_insert(now);
        }
    }

    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.latest()
    }

    /// Stores the leader's batches as they are. The first must not start before the log's end.
    pub async fn append_copies(&self, bytes: Bytes) -> Result<(), LogError> {
        let copies = self.check_copies(bytes)?;
        let appended = async {
            self.announce_gaps(&copies).await?;
            let mut rest = &copies.batches[..];
            while !rest.is_empty() {
                rest = &rest[self.write_copies(rest).await?..];
            }
            Ok(())
        };
        let appended = appended.await.map_err(|error| self.judge(error));
        self.report_room(appended.as_ref().err());
        if appended.is_err() {
            // If this replica leads next, its own batches will lie where the gaps were announced.
            let _upkeep = self.upkeep.acquire(1).await;
            self.health()?;
            self.lower_checkpoint_to_end().await.map_err(|error| self.go_offline(error))?;
        }
        appended
    }

    async fn announce_gaps(&self, &Copies { gaps_end, purged_before, .. }: &Copies) -> Result<(), LogError> {
        let known = self.state.borrow().checkpoint;
        if gaps_end <= known.gaps_end && purged_before <= known.purged_before {
            return Ok(());
        }
        let _upkeep = self.upkeep.acquire(1).await;
        self.health()?;
        self.update_checkpoint(|checkpoint| {
            checkpoint.gaps_end = checkpoint.gaps_end.max(gaps_end);
            checkpoint.purged_before = checkpoint.purged_before.max(purged_before);
        })
        .await
    }

    fn check_copies(&self, mut bytes: Bytes) -> Result<Copies, LogError> {
        let (mut copies, mut end, mut latest) = (Copies::default(), self.end_offset(), self.last_epoch());
        while !bytes.is_empty() {
            let batch =
                VerifiedBatch::split_copy(&mut bytes).map_err(|error| LogError::Unreadable(end, error))?;
            let header = batch.header();
            if let Some(latest) =
                latest.filter(|&latest| header.leader_epoch.0 >= 0 && latest > header.leader_epoch)
            {
                return Err(LogError::OldEpoch { found: header.leader_epoch, latest });
            }
            if header.base_offset < end {
                return Err(LogError::OutOfRange {
                    offset: header.base_offset,
                    start: self.start_offset(),
                    end,
                });
            }
            if header.base_offset > end {
                copies.gaps_end = header.base_offset;
            }
            copies.purged_before = possible_purge(header, end).unwrap_or(copies.purged_before);
            (end, latest) = (header.next_offset(), latest.max(Some(header.leader_epoch)));
            copies.batches.push(batch);
        }
        Ok(copies)
    }

    /// Returns how many of `batches` made one write.
    async fn write_copies(&self, batches: &[VerifiedBatch]) -> Result<usize, LogError> {
        let _writing = self.writing.acquire(1).await;
        let _turn = self.store.writes.acquire(1).await;
        self.health()?;
        self.sync_inherited().await?;
        let fits = |batch: &VerifiedBatch, after| {
            self.fits_active_segment(batch.header(), batch.header().base_offset, after)
        };
        if !fits(&batches[0], 0) {
            self.roll().await?;
        }
        if batches[0].header().next_offset() > offset_limit_of(self.active().base) {
            return Box::pin(self.write_past_gap(&batches[0])).await.map(|()| 1);
        }
        let mut plan = Plan::default();
        for batch in batches {
            let size_bytes = plan.size_bytes + batch.size_bytes() as u64;
            if !(plan.placed.is_empty() || size_bytes <= GROUP_BYTES && fits(batch, plan.size_bytes)) {
                break;
            }
            plan.size_bytes = size_bytes;
            plan.placed.push(batch.clone());
        }
        self.write(&plan).await.map(|()| plan.placed.len())
    }
}
