//! Which records a fetch gets.

use std::ops::Range;

use super::span::{Packed, RecordState, Span};
use super::survey::{Found, Survey};
use super::{Holder, LockId, PAGES_AT_ONCE, SharePartition, Time};

/// The most records in a response that has one on its last try but one.
const NEXT_TO_LAST_TRY_RECORDS: u64 = 16;

/// How many records one response may still get, across its partitions.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    max_records: u64,
    /// Otherwise up to twice as many are given, if that reaches the end of a batch.
    is_strict: bool,
    taken: u64,
}

impl Demand {
    pub fn new(max_records: u64, is_strict: bool) -> Self {
        Self { max_records, is_strict, taken: 0 }
    }

    pub fn remaining(self) -> u64 {
        self.max_records.saturating_sub(self.taken)
    }

    /// Records near the delivery limit travel in small groups, and alone on their last try. One that kills its
    /// worker then takes no other record with it to the dead letters.
    fn make_room_for(&mut self, deliveries: u8, limit: u8) {
        let max_records = match limit.saturating_sub(deliveries) {
            _ if deliveries == 0 => return,
            0 | 1 => 1,
            2 => NEXT_TO_LAST_TRY_RECORDS,
            _ => return,
        };
        (self.max_records, self.is_strict) = (self.max_records.min(max_records), true);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AcquiredRange {
    pub offsets: Range<i64>,
    /// This delivery included.
    pub deliveries: u8,
}

impl SharePartition {
    /// How many more records may be acquired now.
    pub fn free_locks(&self) -> u64 {
        if self.is_congested() { 0 } else { self.settings.max_locks.saturating_sub(self.counts().acquired) }
    }

    /// The first available records at or after `from`.
    pub fn next_available(&self, from: i64) -> Option<Range<i64>> {
        self.spans.available_from(from).next().map(Span::offsets)
    }

    /// Takes in the records that are new, and drops those that the log no longer has. Returns the offsets for
    /// which that is done, and from which a fetch may now acquire.
    pub fn admit(&mut self, survey: &Survey) -> Range<i64> {
        // The end has moved back during the read.
        if survey.from > self.end {
            return survey.from..survey.from;
        }
        let (mut new, mut reached) = (Vec::new(), survey.from);
        for (offsets, found) in &survey.extents {
            let state = match *found {
                Found::Ready => RecordState::Available,
                Found::DueAt(due_ms) => RecordState::Waiting(Packed(due_ms)),
                Found::Nothing => {
                    reached = offsets.end.min(self.spans.reach(offsets.start, PAGES_AT_ONCE));
                    self.discard(offsets.start..reached, |state| state == RecordState::Available);
                    if reached < offsets.end {
                        break;
                    }
                    continue;
                }
            };
            let firsts = (offsets.start.max(self.end)..offsets.end).step_by(u16::MAX.into());
            let len_from = |first: i64| u16::try_from(offsets.end - first).unwrap_or(u16::MAX);
            new.extend(firsts.map(|first| Span { first, len: len_from(first), deliveries: 0, state }));
            reached = offsets.end;
        }
        self.spans.append(new);
        self.end = self.end.max(reached);
        survey.from..reached
    }

    /// Locks available records within `offsets`. `batch_end` gives the end of the batch that holds an offset.
    pub fn acquire(
        &mut self,
        holder: Holder,
        offsets: Range<i64>,
        demand: &mut Demand,
        batch_end: impl Fn(i64) -> i64,
        time: Time,
    ) -> Option<(LockId, Vec<AcquiredRange>)> {
        let (mut free_locks, mut chosen) = (self.free_locks(), Vec::new());
        for span in self.spans.available_from(offsets.start).map_while(|span| span.within(offsets.clone())) {
            demand.make_room_for(span.deliveries, self.settings.delivery_limit);
            let (most, wanted) = (free_locks.min(span.len.into()), demand.remaining());
            if most.min(wanted) == 0 {
                break;
            }
            let mut count = most.min(wanted);
            if !demand.is_strict && wanted < most {
                let whole = (batch_end(span.first + wanted as i64 - 1) - span.first) as u64;
                count = if whole <= most.min(wanted + demand.max_records) { whole } else { wanted };
            }
            (demand.taken, free_locks) = (demand.taken + count, free_locks - count);
            chosen.push(AcquiredRange {
                offsets: span.first..span.first + count as i64,
                deliveries: span.deliveries + 1,
            });
        }
        if chosen.is_empty() {
            return None;
        }
        let lock = self.locks.add(
            holder,
            self.lock_deadline(time),
            chosen.iter().map(|it| it.offsets.clone()).collect(),
        );
        // Every available record between the first and the last was chosen.
        self.spans.update(chosen[0].offsets.start..chosen[chosen.len() - 1].offsets.end, |span| {
            match span.state {
                RecordState::Available => {
                    Some(Span { state: RecordState::Acquired(lock), deliveries: span.deliveries + 1, ..span })
                }
                _ => Some(span),
            }
        });
        Some((lock, chosen))
    }
}
