//! Consecutive records that are in the same state.

use std::ops::{Add, Range, Sub};

use serde::{Deserialize, Serialize};

/// A number that needs only half of its usual alignment. It makes a [`Span`] 24 bytes and not 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub struct Packed(pub(super) i64);

/// The order of the variants is the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeadLetterCause {
    Rejected,
    OutOfTries,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RecordState {
    Available,
    /// Until this time, in milliseconds since 1970.
    Waiting(Packed),
    /// Under the lock with this id.
    Acquired(Packed),
    DeadLetter(DeadLetterCause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub first: i64,
    pub len: u16,
    pub deliveries: u8,
    pub state: RecordState,
}

impl Span {
    pub fn end(self) -> i64 {
        self.first + i64::from(self.len)
    }

    pub fn offsets(self) -> Range<i64> {
        self.first..self.end()
    }

    pub fn within(self, offsets: Range<i64>) -> Option<Self> {
        let (first, end) = (self.first.max(offsets.start), self.end().min(offsets.end));
        (first < end).then(|| Self { first, len: (end - first) as u16, ..self })
    }

    /// The two as one, if `next` continues this span.
    pub fn joined(self, next: Self) -> Option<Self> {
        let continues =
            (self.end(), self.deliveries, self.state) == (next.first, next.deliveries, next.state);
        self.len.checked_add(next.len).filter(|_| continues).map(|len| Self { len, ..self })
    }
}

/// How many records are in each state. The order of the fields is the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordCounts {
    pub available: u64,
    pub acquired: u64,
    pub waiting: u64,
    pub dead_letters: u64,
}

impl RecordCounts {
    pub fn total(self) -> u64 {
        self.available + self.unsettled()
    }

    /// The records whose state will change without a fetch.
    pub fn unsettled(self) -> u64 {
        self.acquired + self.waiting + self.dead_letters
    }

    pub(super) fn count(&mut self, span: &Span) {
        *match span.state {
            RecordState::Available => &mut self.available,
            RecordState::Waiting(_) => &mut self.waiting,
            RecordState::Acquired(_) => &mut self.acquired,
            RecordState::DeadLetter(_) => &mut self.dead_letters,
        } += u64::from(span.len);
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            available: with(self.available, other.available),
            acquired: with(self.acquired, other.acquired),
            waiting: with(self.waiting, other.waiting),
            dead_letters: with(self.dead_letters, other.dead_letters),
        }
    }
}

impl Add for RecordCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::add)
    }
}

impl Sub for RecordCounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::sub)
    }
}
