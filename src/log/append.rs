//! The one write path: offsets are assigned, batches are copied once into an aligned buffer, and that
//! buffer goes to the disk and then serves as the tail cache.

use bytes::Bytes;

use super::cache::{Cursor, Run};
use super::error::Damage;
use super::names::Kind;
use super::segment::Segment;
use super::{Log, LogError, MAX_UNSYNCED_BYTES};
use crate::config::{Durability, TopicConfig};
use crate::io::{AlignedBuf, File, FileError, align_down, align_up};
use crate::producer::Admission;
use crate::record::{Marker, VerifiedBatch};
use crate::types::{LeaderEpoch, Offset};

/// Half of what may be unsynced; earlier writes with `durability=write` may take the other half.
const MAX_WRITE_BYTES: usize = MAX_UNSYNCED_BYTES as usize / 2;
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

impl Log {
    /// Stores as many of `batches` as make one write, and returns an outcome for each of those: at
    /// least one. The caller comes back with the rest, and must not drop the future half way.
    pub async fn append(&self, batches: &[VerifiedBatch], epoch: LeaderEpoch) -> Vec<Outcome> {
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
                self.roll().await?;
            }
            let plan = self.plan(batches, epoch);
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
        match (std::mem::replace(&mut self.state.borrow_mut().is_out_of_room, is_out_of_room), error) {
            (false, Some(error)) if is_out_of_room => {
                tracing::warn!("refusing writes until there is room: {error}")
            }
            (true, None) => tracing::info!("{} takes writes again", self.dir.display()),
            _ => {}
        }
    }

    fn plan(&self, batches: &[VerifiedBatch], epoch: LeaderEpoch) -> Plan {
        let (TopicConfig { segment_bytes, is_journal, is_log_storage, .. }, now_ms) =
            (self.config.get(), self.store.io.wall_ms());
        let mut producers =
            self.state.borrow().producers.subset(batches.iter().map(|batch| batch.header().producer_id));
        let (mut plan, mut next) = (Plan::default(), self.end_offset());
        for batch in batches {
            let (header, batch_bytes) = (batch.header(), batch.size_bytes());
            let fits_write = plan.size_bytes + batch_bytes as u64 <= GROUP_BYTES;
            if !(plan.outcomes.is_empty()
                || fits_write && self.fits_active_segment(header, next, plan.size_bytes))
            {
                break;
            }
            let outcome = match producers.check(header) {
                Err(error) => Err(error.into()),
                // If the first attempt is in this plan, the retry shares its fate.
                Ok(Admission::Retry { base_offset, timestamp, .. }) => {
                    Ok(Appended { base_offset, max_timestamp: timestamp })
                }
                Ok(Admission::New)
                    if batch_bytes as u64 > segment_bytes && !is_journal && !is_log_storage =>
                {
                    Err(LogError::LargerThanSegment { batch_bytes, segment_bytes })
                }
                Ok(Admission::New) if next.checked_add(i64::from(header.last_offset_delta) + 1).is_none() => {
                    Err(LogError::OffsetsUsedUp)
                }
                Ok(Admission::New) => {
                    let (mut placed, base_offset) = (batch.clone(), next);
                    placed.place(base_offset, epoch);
                    producers.record(placed.header(), marker_in(&placed), now_ms);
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

    pub(super) async fn write(&self, plan: &Plan) -> Result<(), LogError> {
        let segment = self.active();
        let file = self.store.file(&self.dir, &segment, Kind::Log).await?;
        let position = segment.size_bytes();
        let partial_block = self.partial_block(&segment, &file).await?;
        let mut buffer = AlignedBuf::with_capacity(partial_block.len() + plan.size_bytes as usize);
        buffer.extend_from_slice(&partial_block);
        for batch in &plan.placed {
            buffer.extend_from_slice(&batch.header_bytes());
            buffer.extend_from_slice(batch.body());
        }
        let blocks = buffer.freeze_padded();
        let written = async {
            self.allocate(&file, align_up(position + plan.size_bytes)).await?;
            self.write_blocks(&file, align_down(position), &blocks).await
        };
        if let Err(error) = written.await {
            self.roll_back(&file, position, &error).await;
            return Err(error.into());
        }
        self.publish(&segment, plan, blocks.slice(..partial_block.len() + plan.size_bytes as usize));
        Ok(())
    }

    /// The start of the last block, which every write has to write again.
    async fn partial_block(&self, segment: &Segment, file: &File) -> Result<Bytes, LogError> {
        let position = segment.size_bytes();
        let (start, end) = (align_down(position), Cursor { segment: segment.id, position });
        let len = (position - start) as usize;
        if len == 0 {
            return Ok(Bytes::new());
        }
        if let Some(cached) = self.store.cache.borrow().last_written(self.id, self.end_offset(), end, len) {
            return Ok(cached);
        }
        let read = file.read_at(start, len).await?;
        if read.len() < len {
            return Err(self.damaged(segment, start + read.len() as u64, Damage::Changed));
        }
        Ok(read)
    }

    async fn write_blocks(&self, file: &File, position: u64, blocks: &Bytes) -> Result<(), FileError> {
        let must_be_durable = self.config.get().durability == Durability::Fsync;
        for at in (0..blocks.len()).step_by(MAX_WRITE_BYTES) {
            let piece = blocks.slice(at..blocks.len().min(at + MAX_WRITE_BYTES));
            let earlier_bytes = self.state.borrow().unsynced_bytes;
            let mut unsynced_bytes = earlier_bytes + piece.len() as u64;
            if must_be_durable && earlier_bytes == 0 {
                file.write_durably_at(position + at as u64, piece).await?;
                continue;
            }
            file.write_at(position + at as u64, piece).await?;
            if must_be_durable || unsynced_bytes >= MAX_WRITE_BYTES as u64 || blocks.len() > MAX_WRITE_BYTES {
                file.sync().await?;
                unsynced_bytes = 0;
            }
            self.state.borrow_mut().unsynced_bytes = unsynced_bytes;
        }
        Ok(())
    }

    /// Erases what a failed write may have left. If that fails too, the log goes offline.
    async fn roll_back(&self, file: &File, position: u64, cause: &FileError) {
        // First, so that no later sync can pass for proof that earlier data is safe.
        self.judge(cause.clone().into());
        if let Err(error) = self.cut_active_file(file, position).await {
            self.go_offline(error.into());
        }
    }

    /// Makes a finished write visible.
    fn publish(&self, segment: &Segment, plan: &Plan, buffer: Bytes) {
        let (io, interval_bytes) = (&self.store.io, self.config.get().index_interval_bytes);
        let (first, now_ms) = (self.end_offset(), io.wall_ms());
        self.note_backlog(plan.size_bytes);
        let mut state = self.state.borrow_mut();
        for batch in &plan.placed {
            let header = batch.header();
            segment.indexer().observe(header, interval_bytes);
            state.follow_producer(header, marker_in(batch), &mut segment.indexer(), now_ms);
            let previous_end = std::mem::replace(&mut state.end, header.next_offset());
            state.epochs.observe(header, previous_end);
        }
        state.last_write_ms = now_ms;
        let run = Run {
            first,
            next: state.end,
            batches_at: buffer.len() - plan.size_bytes as usize,
            buffer,
            end: Cursor { segment: segment.id, position: segment.size_bytes() },
            was_read: false,
            since: io.now(),
        };
        self.store.cache.borrow_mut().insert(self.id, run);
    }
}

fn marker_in(batch: &VerifiedBatch) -> Option<Marker> {
    let header = batch.header();
    header.is_control().then(|| Marker::of(header, &[&batch.header_bytes(), batch.body()].concat()))?
}
