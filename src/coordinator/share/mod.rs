//! A *share partition*: what one share group has done with the records of one partition (KIP-932).
//!
//! Each record before the share partition's *end* is either finished, and then takes no memory, or in one of
//! these states:
//!
//! ```text
//! Waiting ──due──> Available ──fetch──> Acquired ──accept──> finished
//!    ^                 ^                   │ │
//!    └──with a pause───┴──release, timeout─┘ └──reject, out of tries──> DeadLetter ──copied──> finished
//! ```
//!
//! The partition's leader holds the [`SharePartition`]. It sends each [`StateUpdate`] to the group's coordinator,
//! and tells a worker of no change before that is committed.

mod acknowledge;
mod acquire;
mod dead_letter;
mod locks;
mod span;
mod span_map;
mod stored;
mod survey;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Instant;

use acknowledge::after_pause;
pub use acknowledge::{AcknowledgeType, Acknowledgement, Outcomes};
pub use acquire::{AcquiredRange, Demand};
pub use dead_letter::{DeadLetterBatch, DeadLetterFormat, DeadLetters};
use locks::Locks;
pub use locks::{Holder, LockId};
pub use span::RecordCounts;
use span::{Packed, RecordState, Span};
use span_map::SpanMap;
pub use stored::{ShareSummary, StateUpdate};
pub use survey::{Survey, SurveyRules};

use crate::config::ShareSettings;

/// How many pages one step of bulk work changes.
const PAGES_AT_ONCE: usize = 128;
/// No new work starts while this many pages await the next update, which bounds its size.
const MAX_CHANGED_PAGES: usize = 1024;

#[derive(Clone, Copy)]
pub struct Time {
    pub now: Instant,
    pub wall_ms: i64,
}

pub struct SharePartition {
    settings: ShareSettings,
    spans: SpanMap,
    /// The first offset that has not been looked at.
    end: i64,
    locks: Locks,
    /// Where a pass continues that shortens the waits which the settings or the clock no longer justify.
    review_from: Option<i64>,
    last_wall_ms: i64,
}

impl SharePartition {
    pub fn new(settings: ShareSettings, end: i64) -> Self {
        Self {
            settings,
            spans: SpanMap::default(),
            end,
            locks: Locks::default(),
            review_from: Some(0),
            last_wall_ms: 0,
        }
    }

    pub fn settings(&self) -> &ShareSettings {
        &self.settings
    }

    pub fn set_settings(&mut self, settings: ShareSettings) {
        if settings != self.settings {
            self.review_from = Some(0);
        }
        if settings.schedules_by_timestamp && !self.settings.schedules_by_timestamp {
            self.forget_untouched_tail();
        }
        self.settings = settings;
    }

    /// Moves the end back over the records that were read ahead of the workers, so that they are surveyed under the
    /// present settings.
    pub fn forget_untouched_tail(&mut self) {
        let mut run = 0..0;
        for span in self.spans.available_from(0).filter(|span| span.deliveries == 0) {
            run = if span.first == run.end { run.start } else { span.first }..span.end();
        }
        if run.end == self.end {
            self.cut_at(run.start);
        }
    }

    /// Every record before this is finished.
    pub fn start(&self) -> i64 {
        self.spans.first().unwrap_or(self.end)
    }

    pub fn end(&self) -> i64 {
        self.end
    }

    pub fn counts(&self) -> RecordCounts {
        self.spans.counts()
    }

    pub fn size_bytes(&self) -> usize {
        self.spans.size_bytes() + self.locks.size_bytes()
    }

    pub fn is_congested(&self) -> bool {
        self.spans.changed_pages() >= MAX_CHANGED_PAGES
    }

    /// Drops some of the records that the log no longer has, and returns how many.
    pub fn skip_towards(&mut self, log_start: i64) -> u64 {
        let reached = self.spans.reach(0, PAGES_AT_ONCE).min(log_start);
        self.end = self.end.max(reached);
        self.discard(0..reached, |_| true)
    }

    /// Call this after a load. With `durability=write` the log may have lost its tail, and new records may then
    /// have got the same offsets.
    pub fn cut_at(&mut self, log_end: i64) {
        self.discard(log_end..self.end, |_| true);
        self.end = self.end.min(log_end);
    }

    /// The records within `offsets` that are scheduled for a time in `due_ms` and for no other record's.
    pub fn scheduled(&self, offsets: Range<i64>, due_ms: Range<i64>) -> impl Iterator<Item = i64> {
        let spans =
            self.spans.pages_due_before(if due_ms.is_empty() { i64::MIN } else { due_ms.end }, offsets);
        let is_wanted = move |span: &Span| match span.state {
            RecordState::Waiting(Packed(at_ms)) => due_ms.contains(&{ at_ms }),
            _ => false,
        };
        spans.filter(is_wanted).filter(|span| (span.len, span.deliveries) == (1, 0)).map(|span| span.first)
    }

    /// The dead letters of one page, starting at `from`.
    pub fn dead_letters(&self, from: i64) -> Vec<DeadLetters> {
        let describe = |span: Span| match span.state {
            RecordState::DeadLetter(cause) => {
                Some(DeadLetters { offsets: span.offsets(), deliveries: span.deliveries, cause })
            }
            _ => None,
        };
        self.spans.next_page_with_dead_letters(from).filter_map(describe).collect()
    }

    pub fn finish_dead_letters(&mut self, offsets: Range<i64>) -> u64 {
        self.discard(offsets, |state| matches!(state, RecordState::DeadLetter(_)))
    }

    fn discard(&mut self, offsets: Range<i64>, applies_to: impl Fn(RecordState) -> bool) -> u64 {
        let mut count = 0;
        self.spans.update(offsets, |span| {
            if !applies_to(span.state) {
                return Some(span);
            }
            count += u64::from(span.len);
            self.locks.note_freed(span);
            None
        });
        count
    }

    /// In how many milliseconds [`Self::handle_timeout`] has something to do.
    pub fn next_timeout_ms(&self, time: Time) -> Option<i64> {
        let lock_ms = self
            .locks
            .next_deadline()
            .filter(|_| !self.is_congested())
            .map(|it| it.saturating_duration_since(time.now).as_micros().div_ceil(1000) as i64);
        let due_ms = self.spans.next_due_ms().map(|due_ms| due_ms.saturating_sub(time.wall_ms).max(0));
        let pass_ms = self.review_from.filter(|_| !self.is_congested()).map(|_| 0);
        [lock_ms, due_ms, pass_ms].into_iter().flatten().min()
    }

    /// Does a bounded part of what is due. `released` counts the records whose lock has timed out.
    pub fn handle_timeout(&mut self, time: Time) -> Outcomes {
        self.spans.make_due_records_available(time.wall_ms, PAGES_AT_ONCE);
        if std::mem::replace(&mut self.last_wall_ms, time.wall_ms) > time.wall_ms {
            self.review_from = Some(0);
        }
        if let Some(from) = self.review_from.filter(|_| !self.is_congested()) {
            self.review_waits(from, time);
        }
        self.release_locks(self.locks.expired(time.now), time)
    }

    fn review_waits(&mut self, from: i64, time: Time) {
        let reached = self.spans.reach(from, PAGES_AT_ONCE);
        self.spans.update(from..reached, |span| {
            let state = match span.state {
                RecordState::Waiting(_) if span.deliveries == 0 && self.settings.schedules_by_timestamp => {
                    span.state
                }
                RecordState::Waiting(_) if span.deliveries == 0 => RecordState::Available,
                RecordState::Waiting(due_ms) => match after_pause(span.deliveries, &self.settings, time) {
                    RecordState::Waiting(latest_ms) => RecordState::Waiting(due_ms.min(latest_ms)),
                    available => available,
                },
                other => other,
            };
            Some(Span { state, ..span })
        });
        self.review_from = (reached < self.end).then_some(reached);
    }
}
