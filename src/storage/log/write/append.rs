//! Appends on the leader: offsets are assigned, the batches are stored, and then they become visible.
//!
//! Large appends go straight to their segment (`segment_write`). Small ones go to the write-ahead log and
//! wait in the write buffer (`write_buffer`); `append_group` does that for many logs at once.

use crate::config::{Durability, TopicConfig};
use crate::protocol::record::{BatchHeader, TransactionMarker, VerifiedBatch};
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::runtime::io::{File, FileError, align_up};
use crate::storage::log::segment::Segment;
use crate::storage::log::{Log, LogError, LogState};
use crate::storage::producer_state::{SequenceCheck, SequenceError};

/// The most bytes in one write. Larger writes are no faster, and copying them would stall the shard.
pub(in crate::storage) const MAX_GROUP_BYTES: u64 = 2 << 20;
pub(super) const MAX_GROUP_BATCHES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogAppendInfo {
    pub base_offset: Offset,
    pub max_timestamp: i64,
}

pub(super) type AppendResult = Result<LogAppendInfo, LogError>;

/// The batches of one write, with their offsets assigned. It is built before anything changes.
#[derive(Default)]
pub(in crate::storage) struct AppendPlan {
    pub(super) results: Vec<AppendResult>,
    pub batches: Vec<VerifiedBatch>,
    pub size_bytes: u64,
}

impl AppendPlan {
    pub fn next_offset(&self) -> Option<Offset> {
        self.batches.last().map(|batch| batch.header().next_offset())
    }
}

impl Log {
    /// Stores as many of `batches` as fit one write, at least one, and returns a result for each of those.
    /// The caller calls again with the rest, and must not drop the future before it completes.
    pub async fn append(&self, batches: &[VerifiedBatch], epoch: LeaderEpoch) -> Vec<AppendResult> {
        self.append_checking_first_batches(batches, epoch, |_| true).await
    }

    /// Like [`Self::append`]. `may_start` says whether the batch at an index may be its producer's first.
    pub async fn append_checking_first_batches(
        &self,
        batches: &[VerifiedBatch],
        epoch: LeaderEpoch,
        may_start: impl Fn(usize) -> bool,
    ) -> Vec<AppendResult> {
        let batches = &batches[..batches.len().min(MAX_GROUP_BATCHES)];
        let _append_lock = self.append_lock.acquire(1).await;
        let _permit = self.manager.write_permits.acquire(1).await;
        let appended = async {
            self.check_appendable(epoch)?;
            self.sync_previous_run().await?;
            if batches
                .first()
                .is_some_and(|first| !self.fits_active_segment(first.header(), self.end_offset(), 0))
            {
                Box::pin(self.roll()).await?;
            }
            let plan = self.plan(batches, epoch, may_start);
            if !plan.batches.is_empty() {
                self.write(&plan).await?;
            } else if self.state.borrow().has_nondurable_batches
                && self.config.get().durability == Durability::Fsync
            {
                // A duplicate is acknowledged, and its original may predate the change of durability.
                Box::pin(self.flush_and_sync_active_segment()).await?;
            }
            Ok(plan.results)
        };
        let appended = appended.await;
        self.report_disk_space(appended.as_ref().err());
        appended.unwrap_or_else(|error| vec![Err(self.offline_if_fatal(error)); batches.len()])
    }

    pub(super) fn check_appendable(&self, epoch: LeaderEpoch) -> Result<(), LogError> {
        self.health()?;
        let newer = self.state.borrow().epochs.latest().filter(|&latest| latest > epoch);
        newer.map_or(Ok(()), |latest| Err(LogError::OldEpoch { found: epoch, latest }))
    }

    /// Logs when the disk fills up and when it has free space again, but not at every write in between.
    pub(in crate::storage) fn report_disk_space(&self, error: Option<&LogError>) {
        let is_out_of_space = error.is_some_and(LogError::is_out_of_space);
        if is_out_of_space {
            self.manager.has_run_out_of_space.set(true);
            self.manager.spare_pool.note_full_disk(self.manager.io.now());
        }
        match (std::mem::replace(&mut self.state.borrow_mut().is_out_of_space, is_out_of_space), error) {
            (false, Some(error)) if is_out_of_space => {
                tracing::warn!("rejecting writes until disk space is free: {error}")
            }
            (true, None) => tracing::info!("{} takes writes again", self.dir.display()),
            _ => {}
        }
    }

    pub(super) fn plan(
        &self,
        batches: &[VerifiedBatch],
        epoch: LeaderEpoch,
        may_start: impl Fn(usize) -> bool,
    ) -> AppendPlan {
        let (TopicConfig { segment_bytes, kind, .. }, now_ms) = (self.config.get(), self.manager.uptime_ms());
        let known = &self.state.borrow().producers;
        // Each batch is checked against a copy of the producer state that includes the batches before it.
        let mut trial =
            (batches.len() > 1).then(|| known.subset(batches.iter().map(|it| it.header().producer_id)));
        let (mut plan, mut next) = (AppendPlan::default(), self.end_offset());
        for (index, batch) in batches.iter().enumerate() {
            let (header, batch_bytes) = (batch.header(), batch.size_bytes());
            let fits_write = plan.size_bytes + batch_bytes as u64 <= MAX_GROUP_BYTES;
            if !(plan.results.is_empty()
                || fits_write && self.fits_active_segment(header, next, plan.size_bytes))
            {
                break;
            }
            let (producers, producer_capacity) =
                (trial.as_ref().unwrap_or(known), &self.manager.producer_capacity);
            // The broker's own batches have no sequence, and are never refused.
            let adds_producer =
                header.has_producer() && header.base_sequence >= 0 && !producers.contains(header.producer_id);
            let result = match producers.check_sequence(header, may_start(index)) {
                Err(error) => Err(error.into()),
                // If the first attempt is in this same plan, the retry succeeds or fails with it.
                Ok(SequenceCheck::Duplicate { base_offset, timestamp, .. }) => {
                    Ok(LogAppendInfo { base_offset, max_timestamp: timestamp })
                }
                Ok(SequenceCheck::New)
                    if batch_bytes as u64 > segment_bytes && kind.limits_batches_to_a_segment() =>
                {
                    Err(LogError::LargerThanSegment { batch_bytes, segment_bytes })
                }
                Ok(SequenceCheck::New)
                    if next.checked_add(i64::from(header.last_offset_delta) + 1).is_none() =>
                {
                    Err(LogError::OffsetsUsedUp)
                }
                Ok(SequenceCheck::New) if adds_producer && producer_capacity.get() == 0 => {
                    Err(SequenceError::TooManyProducers.into())
                }
                Ok(SequenceCheck::New) => {
                    producer_capacity.set(producer_capacity.get() - usize::from(adds_producer));
                    let (mut assigned, base_offset) = (batch.clone(), next);
                    assigned.assign_offsets(base_offset, epoch);
                    trial.as_mut().map(|trial| trial.record(assigned.header(), marker_in(&assigned), now_ms));
                    next = assigned.header().next_offset();
                    plan.size_bytes += batch_bytes as u64;
                    plan.batches.push(assigned);
                    Ok(LogAppendInfo { base_offset, max_timestamp: header.max_timestamp })
                }
            };
            plan.results.push(result);
        }
        plan
    }

    /// The caller holds `append_lock`. Steps that most small appends skip are boxed, to keep their task small.
    pub(in crate::storage) async fn write(&self, plan: &AppendPlan) -> Result<(), LogError> {
        if !self.state.borrow().has_reserve {
            self.manager.io.check_free_space(&self.dir).await?;
        }
        if !self.is_newer_than_stale(plan.batches.iter().map(VerifiedBatch::header)) {
            Box::pin(self.trim_and_sync_active_segment()).await?;
        }
        let _in_flight = self.manager.read_throttle.note_append(plan.size_bytes as usize);
        if self.append_to_write_buffer(plan).await? {
            Ok(())
        } else {
            Box::pin(self.write_to_file(plan)).await
        }
    }

    /// Writes the write buffer and then `plan` to the active segment's file, in one write.
    async fn write_to_file(&self, plan: &AppendPlan) -> Result<(), LogError> {
        let _file_lock = self.file_lock.acquire(1).await;
        self.health()?;
        let segment = self.active();
        let write =
            self.prepare_write(self.first_buffered_offset().unwrap_or(self.end_offset()), plan).await?;
        let must_be_durable = self.config.get().durability == Durability::Fsync;
        let written = async {
            self.allocate(&write.file, align_up(write.run.end.position)).await?;
            self.write_blocks(&write, must_be_durable).await
        };
        if let Err(error) = written.await {
            self.roll_back(&write.file, segment.size_bytes(), &error).await;
            return Err(error.into());
        }
        self.publish(&segment, plan, must_be_durable);
        self.finish_write(write);
        Ok(())
    }

    /// Erases what a failed write may have left. If that fails too, the log goes offline.
    pub(in crate::storage) async fn roll_back(&self, file: &File, position: u64, cause: &FileError) {
        // This comes first, so that a later successful sync is not taken as proof that earlier data is safe.
        self.offline_if_fatal(cause.clone().into());
        if let Err(error) = self.resize_and_sync_active_file(file, position).await {
            self.go_offline(error.into());
        }
    }

    /// Makes a finished write visible.
    pub(in crate::storage) fn publish(&self, segment: &Segment, plan: &AppendPlan, is_durable: bool) {
        let (io, interval_bytes) = (&self.manager.io, self.config.get().index_interval_bytes);
        let now_ms = self.manager.uptime_ms();
        self.add_checkpoint_backlog(plan.size_bytes);
        let mut state = self.state.borrow_mut();
        for batch in &plan.batches {
            state.apply_batch(segment, batch.header(), marker_in(batch), interval_bytes, now_ms);
        }
        state.last_write_ms = io.wall_ms();
        state.has_nondurable_batches = !is_durable;
    }
}

impl LogState {
    /// Moves the log end offset past `batch`, which `segment` holds, and updates the indexes, the producer
    /// state and the leader epochs.
    pub(in crate::storage) fn apply_batch(
        &mut self,
        segment: &Segment,
        batch: &BatchHeader,
        marker: Option<TransactionMarker>,
        index_interval_bytes: u64,
        now_ms: i64,
    ) {
        let indexer = &mut segment.indexer();
        indexer.observe(batch, index_interval_bytes);
        self.update_producer_state(batch, marker, indexer, now_ms);
        let previous_end = std::mem::replace(&mut self.end, batch.next_offset());
        self.epochs.observe(batch, previous_end);
    }
}

fn marker_in(batch: &VerifiedBatch) -> Option<TransactionMarker> {
    let header = batch.header();
    header
        .is_control()
        .then(|| TransactionMarker::parse(header, &[&batch.header_bytes(), batch.body()].concat()))?
}
