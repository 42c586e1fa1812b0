//! A share partition as its coordinator stores it: a summary, and the pages of its unfinished records.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::span::{DeadLetterCause, Packed, RecordCounts, RecordState, Span};
use super::{Holder, SharePartition, Time};
use crate::coordinator::state_machine::RecordFormatError;
use crate::protocol::types::LeaderEpoch;

/// The order of the fields is the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShareSummary {
    pub start: i64,
    pub end: i64,
    /// No record before `end` was written in a later epoch. `None` after a reset.
    pub leader_epoch: Option<LeaderEpoch>,
    pub counts: RecordCounts,
    /// Why dead letters cannot be written or new records are not read, for the operator.
    pub problem: Option<String>,
}

/// What has changed. It is stored whole or not at all.
#[derive(Clone, Serialize, Deserialize)]
pub struct StateUpdate {
    pub summary: ShareSummary,
    /// By slot. `None` empties the slot.
    pub pages: Vec<(u32, Option<Bytes>)>,
}

/// A page is a list of these. The order of the fields and of the variants is the stored format.
#[derive(Serialize, Deserialize)]
struct StoredSpan {
    /// The distance from the end of the page's previous span, or from 0.
    gap: u64,
    len: u16,
    deliveries: u8,
    state: StoredState,
}

#[derive(Serialize, Deserialize)]
enum StoredState {
    Available,
    /// The difference from the previous time in the page, or from 0.
    Waiting(i64),
    Acquired(Holder),
    DeadLetter(DeadLetterCause),
}

impl SharePartition {
    pub fn has_changed_pages(&self) -> bool {
        self.spans.changed_pages() > 0
    }

    /// The pages of the next [`StateUpdate`].
    pub fn take_pages(&mut self) -> Vec<(u32, Option<Bytes>)> {
        let encode = |spans: &[Span]| {
            let (mut end, mut time_ms) = (0, 0_i64);
            let stored = spans.iter().map(|span| StoredSpan {
                gap: (span.first - std::mem::replace(&mut end, span.end())) as u64,
                len: span.len,
                deliveries: span.deliveries,
                state: match span.state {
                    RecordState::Available => StoredState::Available,
                    RecordState::Waiting(Packed(due_ms)) => {
                        StoredState::Waiting(due_ms.wrapping_sub(std::mem::replace(&mut time_ms, due_ms)))
                    }
                    RecordState::Acquired(lock) => StoredState::Acquired(self.locks.holder(lock)),
                    RecordState::DeadLetter(cause) => StoredState::DeadLetter(cause),
                },
            });
            let bytes = postcard::to_stdvec(&Vec::from_iter(stored)).expect("a page can be encoded");
            Bytes::from(bytes.into_boxed_slice())
        };
        let pages =
            self.spans.take_changes().map(|(slot, spans)| (slot, (!spans.is_empty()).then(|| encode(spans))));
        pages.collect()
    }

    /// Adds a stored page. The slots must ascend. A lock starts anew, since no clock is shared with its giver.
    /// After an error this share partition must not be used.
    pub fn restore_page(&mut self, slot: u32, page: &[u8], time: Time) -> Result<(), RecordFormatError> {
        let stored: Vec<StoredSpan> = postcard::from_bytes(page).map_err(|_| RecordFormatError::Malformed)?;
        let (mut end, mut time_ms, deadline) = (0_i64, 0_i64, self.lock_deadline(time));
        let restore = |StoredSpan { gap, len, deliveries, state }| {
            let first = end.checked_add_unsigned(gap)?;
            end = first
                .checked_add(len.into())
                .filter(|&end| len > 0 && end <= self.end && deliveries < u8::MAX)?;
            let state = match state {
                StoredState::Available => RecordState::Available,
                StoredState::Waiting(later_ms) => {
                    time_ms = time_ms.wrapping_add(later_ms);
                    RecordState::Waiting(Packed(time_ms))
                }
                StoredState::Acquired(holder) => RecordState::Acquired(self.locks.add(
                    holder,
                    deadline,
                    std::iter::once(first..end).collect(),
                )),
                StoredState::DeadLetter(cause) => RecordState::DeadLetter(cause),
            };
            Some(Span { first, len, deliveries, state })
        };
        let spans: Option<Vec<_>> = stored.into_iter().map(restore).collect();
        let is_added = spans.is_some_and(|spans| self.spans.restore_page(slot, spans));
        is_added.then_some(()).ok_or(RecordFormatError::Malformed)
    }
}
