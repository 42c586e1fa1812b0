//! The one write path: offsets are assigned, the batches are stored, and then they become visible.
//!
//! Large appends go straight to their segment, by `tail`. Small ones wait for company first, in `deferral`.

use super::segment::Segment;
use super::{Log, LogError, State};
use crate::config::{Durability, TopicConfig};
use crate::protocol::record::{BatchHeader, Marker, VerifiedBatch};
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::runtime::io::{File, FileError, align_up};
use crate::storage::producer_state::{Admission, SequenceError};

/// Larger groups write no faster, and copying them would hold up the shard.
pub(super) const GROUP_BYTES: u64 = 2 << 20;
const MAX_GROUP_BATCHES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    pub max_timestamp: i64,
}

type Outcome = Result<Appended, LogError>;

/// One write's worth of batches, decided before anything changes.
#[derive(Default)]
pub(super) struct Plan {
    outcomes: Vec<Outcome>,
    pub placed: Vec<VerifiedBatch>,
    pub size_bytes: u64,
}

impl Plan {
    pub fn next_offset(&self) -> Option<Offset> {
        self.placed.last().map(|batch| batch.header().next_offset())
    }

    pub fn copy_to(&self, mut take: impl FnMut(&[u8])) {
        for batch in &self.placed {
            take(&batch.header_bytes());
            take(batch.body());
        }
    }
}

impl Log {
    /// Stores as many of `batches` as make one write, and returns an outcome for each of those: at
    /// least one. The caller comes back with the rest, and must not drop the future half way.
    pub async fn append(&self, batches: &[VerifiedBatch], epoch: LeaderEpoch) -> Vec<Outcome> {
        self.append_screened(batches, epoch, |_| true).await
    }

    /// Like [`Self::append`]. `may_start` says, by a batch's index, whether it may be its producer's first.
    pub async fn append_screened(
        &self,
        batches: &[VerifiedBatch],
        epoch: LeaderEpoch,
        may_start: impl Fn(usize) -> bool,
    ) -> Vec<Outcome> {
        let batches = &batches[..batches.len().min(MAX_GROUP_BATCHES)];
        let _writing = self.writing.acquire(1).await;
        let _turn = self.store.writes.acquire(1).await;
        let appended = async {
            self.health()?;
            if let Some(latest) = self.state.borrow().epochs.latest().filter(|&latest| latest > epoch) {
                return Err(LogError::OldEpoch { found: epoch, latest });
            }
            self.sync_inherited().await?;
            if batches
                .first()
                .is_some_and(|first| !self.fits_active_segment(first.header(), self.end_offset(), 0))
            {
                Box::pin(self.roll()).await?;
            }
            let plan = self.plan(batches, epoch, may_start);
            if !plan.placed.is_empty() {
                self.write(&plan).await?;
            }
            Ok(plan.outcomes)
        };
        let appended = appended.await;
        self.report_room(appended.as_ref().err());
        appended.unwrap_or_else(|error| vec![Err(self.judge(error)); batches.len()])
    }

    /// Logs when the disk fills up and when it has room again, and not at every write in between.
    pub(super) fn report_room(&self, error: Option<&LogError>) {
        let is_out_of_room = error.is_some_and(LogError::is_out_of_room);
        self.store.has_lacked_room.update(|has_lacked| has_lacked || is_out_of_room);
        match (std::mem::replace(&mut self.state.borrow_mut().is_out_of_room, is_out_of_room), error) {
            (false, Some(error)) if is_out_of_room => {
                tracing::warn!("refusing writes until there is room: {error}")
            }
            (true, None) => tracing::info!("{} takes writes again", self.dir.display()),
            _ => {}
        }
    }

    fn plan(&self, batches: &[VerifiedBatch], epoch: LeaderEpoch, may_start: impl Fn(usize) -> bool) -> Plan {
        let (TopicConfig { segment_bytes, kind, .. }, now_ms) = (self.config.get(), self.store.uptime_ms());
        let known = &self.state.borrow().producers;
        // Only a later batch needs to see what the earlier ones would do.
        let mut trial =
            (batches.len() > 1).then(|| known.subset(batches.iter().map(|it| it.header().producer_id)));
        let (mut plan, mut next) = (Plan::default(), self.end_offset());
        for (index, batch) in batches.iter().enumerate() {
            let (header, batch_bytes) = (batch.header(), batch.size_bytes());
            let fits_write = plan.size_bytes + batch_bytes as u64 <= GROUP_BYTES;
            if !(plan.outcomes.is_empty()
                || fits_write && self.fits_active_segment(header, next, plan.size_bytes))
            {
                break;
            }
            let (producers, room) = (trial.as_ref().unwrap_or(known), &self.store.producer_room);
            // The broker's own batches have no sequence, and are never refused.
            let adds_producer =
                header.has_producer() && header.base_sequence >= 0 && !producers.contains(header.producer_id);
            let outcome = match producers.check(header, may_start(index)) {
                Err(error) => Err(error.into()),
                // If the first attempt is in this plan, the retry shares its fate.
                Ok(Admission::Retry { base_offset, timestamp, .. }) => {
                    Ok(Appended { base_offset, max_timestamp: timestamp })
                }
                Ok(Admission::New)
                    if batch_bytes as u64 > segment_bytes && kind.limits_batches_to_a_segment() =>
                {
                    Err(LogError::LargerThanSegment { batch_bytes, segment_bytes })
                }
                Ok(Admission::New) if next.checked_add(i64::from(header.last_offset_delta) + 1).is_none() => {
                    Err(LogError::OffsetsUsedUp)
                }
                Ok(Admission::New) if adds_producer && room.get() == 0 => {
                    Err(SequenceError::TooManyProducers.into())
                }
                Ok(Admission::New) => {
                    room.set(room.get() - usize::from(adds_producer));
                    let (mut placed, base_offset) = (batch.clone(), next);
                    placed.place(base_offset, epoch);
                    trial.as_mut().map(|trial| trial.record(placed.header(), marker_in(&placed), now_ms));
                    next = placed.header().next_offset();
                    plan.size_bytes += batch_bytes as u64;
                    plan.placed.push(placed);
                    Ok(Appended { base_offset, max_timestamp: header.max_timestamp })
                }
            };
            plan.outcomes.push(outcome);
        }
        plan
    }

    /// The caller holds `writing`. Steps that most small appends skip are boxed, to keep their task small.
    pub(super) async fn write(&self, plan: &Plan) -> Result<(), LogError> {
        if !self.state.borrow().has_reserve {
            self.store.io.check_room(&self.dir).await?;
        }
        let _under_way = self.store.traffic.note_append(plan.size_bytes as usize);
        if self.defer(plan).await? { Ok(()) } else { Box::pin(self.write_to_file(plan)).await }
    }

    /// Writes all that is deferred, and then `plan`.
    async fn write_to_file(&self, plan: &Plan) -> Result<(), LogError> {
        let _filing = self.filing.acquire(1).await;
        self.health()?;
        let segment = self.active();
        let write = self.prepare_write(self.first_deferred().unwrap_or(self.end_offset()), plan).await?;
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
    pub(super) async fn roll_back(&self, file: &File, position: u64, cause: &FileError) {
        // First, so that no later sync can pass for proof that earlier data is safe.
        self.judge(cause.clone().into());
        if let Err(error) = self.cut_active_file(file, position).await {
            self.go_offline(error.into());
        }
    }

    /// Makes a finished write visible.
    pub(super) fn publish(&self, segment: &Segment, plan: &Plan, is_durable: bool) {
        let (io, interval_bytes) = (&self.store.io, self.config.get().index_interval_bytes);
        let now_ms = self.store.uptime_ms();
        self.note_backlog(plan.size_bytes);
        let mut state = self.state.borrow_mut();
        for batch in &plan.placed {
            state.take_in(segment, batch.header(), marker_in(batch), interval_bytes, now_ms);
        }
        state.last_write_ms = io.wall_ms();
        state.has_volatile_batches = !is_durable;
    }
}

impl State {
    /// Moves the log's end past `batch`, which `segment` holds, with all that follows from that.
    pub(super) fn take_in(
        &mut self,
        segment: &Segment,
        batch: &BatchHeader,
        marker: Option<Marker>,
        index_interval_bytes: u64,
        now_ms: i64,
    ) {
        let indexer = &mut segment.indexer();
        indexer.observe(batch, index_interval_bytes);
        self.follow_producer(batch, marker, indexer, now_ms);
        let previous_end = std::mem::replace(&mut self.end, batch.next_offset());
        self.epochs.observe(batch, previous_end);
    }
}

fn marker_in(batch: &VerifiedBatch) -> Option<Marker> {
    let header = batch.header();
    header.is_control().then(|| Marker::of(header, &[&batch.header_bytes(), batch.body()].concat()))?
}
