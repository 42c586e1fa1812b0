//! Reads a partition's log for one share fetch, and acquires records in it.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;

use super::leader::{ShareLeader, isolation_of};
use crate::coordinator::share::{AcquiredRange, Demand, Holder, LockId, SharePartition, Survey, SurveyRules};
use crate::protocol::record::{self, BatchHeader};
use crate::protocol::types::Offset;
use crate::replication::partition::{OnChange, PartitionError};
use crate::runtime::metrics::Counter;
use crate::storage::log::{LogError, ReadLimits, ReadPattern, Records};

/// A fetch that has some records reads on for at most this long.
const GATHERING_TIME: Duration = Duration::from_millis(10);
/// One that finds only records that are not due gives up its turn and its memory after this.
const SEARCH_TIME: Duration = Duration::from_millis(50);
/// The pause after which records that are on their way from the bucket are looked for again.
pub(super) const DOWNLOAD_POLL: Duration = Duration::from_millis(10);
/// Of one survey, since a compressed batch can hold millions of different timestamps.
const MAX_EXTENTS: usize = 16_384;
/// The same while memory is short.
const FRUGAL_EXTENTS: usize = 256;
const MAX_READ_BYTES: usize = 1 << 20;
/// A smaller batch is sent whole, even for one record.
const MIN_EXCERPTED_BYTES: usize = 2048;

/// What a response may still take. It shrinks with each acquisition.
#[derive(Clone)]
pub struct AcquisitionLimits {
    pub demand: Demand,
    pub max_bytes: usize,
    /// The memory that its records may keep alive. It is reserved before the read.
    pub pinned_bytes: usize,
    /// A partition that has less than this gives nothing.
    pub min_bytes: usize,
    /// Whether it has no records yet, so that a batch is taken even if it exceeds `max_bytes`.
    pub is_empty: bool,
    /// The size of such a batch that did not fit `pinned_bytes`; else 0.
    pub wanted_bytes: usize,
    /// Otherwise it goes behind the fetches that are waiting.
    pub has_turn: bool,
    /// Called when a partition that gave nothing may have something.
    pub on_change: OnChange,
}

impl AcquisitionLimits {
    pub fn is_exhausted(&self) -> bool {
        self.demand.remaining() == 0
            || self.wanted_bytes > 0
            || !self.is_empty && self.max_bytes.min(self.pinned_bytes) == 0
    }
}

#[derive(Default)]
pub struct Acquisition {
    /// In order.
    pub ranges: Vec<AcquiredRange>,
    /// The batches that hold them, which may have other records too.
    pub chunks: Vec<Bytes>,
    pub pinned_bytes: usize,
    pub(super) locks: Vec<LockId>,
    /// Of the load that gave the locks.
    pub(super) serial: u64,
}

type Batches = Vec<(BatchHeader, Bytes)>;

impl ShareLeader {
    /// If this gives nothing, the fetch is registered to be woken.
    pub(super) async fn acquire(
        &self,
        holder: Holder,
        limits: &mut AcquisitionLimits,
    ) -> Result<Acquisition, PartitionError> {
        let mut acquisition = Acquisition { serial: self.serial, ..Acquisition::default() };
        self.turn_taken.raise();
        if limits.is_exhausted() {
            return Ok(acquisition);
        }
        let has_turn = self.state.borrow().is_some()
            && !self.is_reading.get()
            && (limits.has_turn || !self.has_waiters());
        if has_turn && self.inspect(|share| self.next_read(share, 0)).is_some() {
            self.is_reading.set(true);
            let outcome = self.gather(holder, limits, &mut acquisition).await;
            self.is_reading.set(false);
            self.changed.raise();
            match outcome {
                Ok(Gathered::TooLittle) => return Ok(acquisition),
                // The log's start has moved during the read.
                Ok(Gathered::All) | Err(PartitionError::Log(LogError::OutOfRange { .. })) => {}
                Err(error) if acquisition.ranges.is_empty() => return Err(error),
                Err(_) => {}
            }
        }
        if limits.is_empty {
            self.add_waiter(&limits.on_change);
        }
        Ok(acquisition)
    }

    async fn gather(
        &self,
        holder: Holder,
        limits: &mut AcquisitionLimits,
        acquisition: &mut Acquisition,
    ) -> Result<Gathered, PartitionError> {
        let has_available_from = |from| self.inspect(|share| share.next_available(from).is_some());
        let mut taken_to = self.sweep_from.take().filter(|&from| has_available_from(from)).unwrap_or(0);
        let (started, mut pacer, mut min_read_bytes) = (self.io().now(), self.io().pacer(), 0);
        let mut bucket_error = None;
        while !limits.is_exhausted()
            && self.io().now() - started < if limits.is_empty { SEARCH_TIME } else { GATHERING_TIME }
            && let Some(from) = self.inspect(|share| self.next_read(share, taken_to))
        {
            let (read, isolation) = self.step(|share, _| {
                (self.plan_read(share, from, limits, min_read_bytes), isolation_of(share.settings()))
            });
            let staged = self.staged.borrow_mut().take(from, limits.max_bytes.min(limits.pinned_bytes));
            let records = match staged {
                Some(records) => records,
                None => match self.partition.read_visible(Offset(from), read, isolation).await {
                    // The records on the disk need not wait for these.
                    Err(PartitionError::Log(error @ LogError::Bucket(_))) => {
                        taken_to = self.partition.log()?.local_start_offset().0.max(from + 1);
                        bucket_error = Some(error);
                        continue;
                    }
                    read => read?,
                },
            };
            let log = self.partition.log()?;
            if limits.is_empty
                && records.size_bytes < limits.min_bytes
                && records.size_bytes > 0
                && records.next >= log.visible_end(isolation)
            {
                self.partition.watch(self.partition.fetch_offsets()?, &limits.on_change);
                return Ok(Gathered::TooLittle);
            }
            limits.wanted_bytes = if limits.is_empty { records.wanted_bytes } else { 0 };
            if records.next.0 <= from || !limits.is_empty && records.size_bytes > limits.max_bytes {
                break;
            }
            let (batches, survey) = self.survey(from, &records).await;
            if self.has_ended() {
                return Err(PartitionError::NotLeader);
            }
            let batch_end = |offset| {
                batches[batches.partition_point(|(it, _)| it.next_offset().0 <= offset)].0.next_offset().0
            };
            let (acquired, unneeded_to) = self.step(|share, time| {
                let admitted = share.admit(&survey);
                let acquired = share.acquire(holder, admitted.clone(), &mut limits.demand, batch_end, time);
                (acquired, share.next_available(from).map_or(admitted.end, |it| it.start.min(admitted.end)))
            });
            log.release_cached(Offset(from)..Offset(unneeded_to));
            match acquired {
                Some((lock, ranges)) => {
                    let count: i64 = ranges.iter().map(|it| it.offsets.end - it.offsets.start).sum();
                    self.io().metrics().add(Counter::ShareDeliveries, count as usize);
                    let chunks = chunks_for(&ranges, &batches, &records.chunks);
                    limits.max_bytes = limits.max_bytes.saturating_sub(chunks.iter().map(Bytes::len).sum());
                    limits.pinned_bytes = limits.pinned_bytes.saturating_sub(records.pinned_bytes);
                    (limits.is_empty, taken_to) = (false, records.next.0);
                    acquisition.ranges.extend(ranges);
                    acquisition.chunks.extend(chunks);
                    acquisition.pinned_bytes += records.pinned_bytes;
                    acquisition.locks.push(lock);
                }
                None => min_read_bytes = 4 * records.size_bytes,
            }
            pacer.pace().await;
        }
        let was_cut_short = !acquisition.ranges.is_empty() && !limits.is_exhausted();
        self.sweep_from.set((was_cut_short && has_available_from(taken_to)).then_some(taken_to));
        match bucket_error.filter(|_| acquisition.ranges.is_empty()) {
            Some(error) if error.is_pending() => {
                self.wake_after_download(&limits.on_change);
                Ok(Gathered::TooLittle)
            }
            Some(error) => Err(error.into()),
            None => Ok(Gathered::All),
        }
    }

    /// One timer serves all the fetches that wait.
    fn wake_after_download(&self, on_change: &OnChange) {
        let (waiters, io) = (self.download_waiters.clone(), self.io().clone());
        waiters.borrow_mut().push(Arc::downgrade(on_change));
        if waiters.borrow().len() == 1 {
            self.io().spawn("download wait", async move {
                io.sleep(DOWNLOAD_POLL).await;
                waiters.take().iter().filter_map(Weak::upgrade).for_each(|wake| wake());
            });
        }
    }

    /// Reads about as much as the fetch can use, since the next one reads the rest again.
    fn plan_read(
        &self,
        share: &SharePartition,
        from: i64,
        limits: &AcquisitionLimits,
        min_bytes: usize,
    ) -> ReadLimits {
        let is_scattered = share.next_available(from).is_some_and(|offsets| offsets.end < share.end());
        let mut count = limits.demand.remaining().min(share.free_locks());
        if is_scattered {
            count = count.min(share.counts().available);
        }
        let expected_bytes = (count as usize * self.record_bytes.get()).max(min_bytes.min(MAX_READ_BYTES));
        ReadLimits {
            max_bytes: expected_bytes
                .max(if limits.is_empty { limits.min_bytes } else { 0 })
                .min(limits.max_bytes),
            at_least_one: true,
            max_pinned_bytes: limits.pinned_bytes,
            is_pinned_limit_strict: true,
            pattern: if is_scattered { ReadPattern::Scattered } else { ReadPattern::Overlapping },
        }
    }

    async fn survey(&self, from: i64, records: &Records) -> (Batches, Survey) {
        let batches = batches_of(records);
        if let Some(((first, _), (last, _))) = batches.first().zip(batches.last()) {
            self.record_bytes
                .set(records.size_bytes.div_ceil((last.next_offset().0 - first.base_offset.0) as usize));
        }
        let (known_end, schedules) =
            self.inspect(|share| (share.end(), share.settings().schedules_by_timestamp));
        let rules = SurveyRules {
            offsets: from..records.next.0,
            known_end,
            latest_due_ms: if schedules { self.io().wall_ms() } else { i64::MAX },
            max_extents: if self.is_short_of_memory() { FRUGAL_EXTENTS } else { MAX_EXTENTS },
            aborted: records.aborted.iter().map(|it| (it.producer, it.first.0..it.marker.0)).collect(),
            max_inflated_bytes: self.coordinators.shard.config.max_inflated_bytes,
        };
        let is_costly = rules.is_costly(&batches);
        let survey = move || {
            let survey = Survey::of(&batches, rules);
            (batches, survey)
        };
        if is_costly { self.io().compute(survey).await } else { survey() }
    }
}

enum Gathered {
    All,
    /// There is less than `min_bytes`, and the fetch now watches the log.
    TooLittle,
}

pub(super) fn batches_of(records: &Records) -> Batches {
    let batches = records.chunks.iter().flat_map(|chunk| {
        record::batches(chunk).flatten().map(move |(header, batch)| (header, chunk.slice_ref(batch)))
    });
    batches.collect()
}

/// Slices of `buffers`, in which `batches` lie. Of a batch that is mostly not acquired, only an excerpt is sent.
fn chunks_for(mut ranges: &[AcquiredRange], batches: &Batches, buffers: &[Bytes]) -> Vec<Bytes> {
    let (mut chunks, mut batches) = (Vec::new(), batches.iter());
    for buffer in buffers {
        // The whole batches since the last one that was left out or excerpted.
        let mut run = 0..0;
        while run.end < buffer.len()
            && let Some((header, batch)) = batches.next()
        {
            let (first, end) = (header.base_offset.0, header.next_offset().0);
            ranges = &ranges[ranges.partition_point(|it| it.offsets.end <= first)..];
            let wanted = ranges
                .iter()
                .take_while(|it| it.offsets.start < end)
                .map(|it| it.offsets.start.max(first)..it.offsets.end.min(end));
            let count: i64 = wanted.clone().map(|it| it.end - it.start).sum();
            let replacement = match count {
                0 => Some(Vec::new()),
                _ if 2 * count > end - first || batch.len() < MIN_EXCERPTED_BYTES => None,
                _ => record::excerpt(header, batch, &wanted.collect::<Vec<Range<i64>>>()),
            };
            if let Some(replacement) = replacement {
                chunks.extend(
                    (!run.is_empty()).then(|| buffer.slice(run.clone())).into_iter().chain(replacement),
                );
                run.start = run.end + batch.len();
            }
            run.end += batch.len();
        }
        chunks.extend((!run.is_empty()).then(|| buffer.slice(run)));
    }
    chunks
}
