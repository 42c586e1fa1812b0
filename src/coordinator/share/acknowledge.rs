//! How an acquired record is freed: by an acknowledgement, a timeout, or the end of its worker's session.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::span::{DeadLetterCause, Packed, RecordState, Span};
use super::{Holder, LockId, SharePartition, Time};
use crate::config::ShareSettings;
use crate::protocol::types::{Error, ErrorCode};

/// The numbers are the protocol's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcknowledgeType {
    /// The offset has no record.
    Gap = 0,
    Accept = 1,
    Release = 2,
    Reject = 3,
    Renew = 4,
}

impl AcknowledgeType {
    pub fn from_code(code: i8) -> Option<Self> {
        [Self::Gap, Self::Accept, Self::Release, Self::Reject, Self::Renew]
            .into_iter()
            .find(|it| *it as i8 == code)
    }
}

pub type Acknowledgement = (Range<i64>, AcknowledgeType);

/// How many records a step has freed in each way.
#[derive(Debug, Default, PartialEq)]
pub struct Outcomes {
    pub accepted: usize,
    pub released: usize,
    pub rejected: usize,
    /// Those of the released and the rejected that are finished without a dead letter.
    pub discarded: usize,
}

impl Outcomes {
    /// What becomes of an acquired span. `kind` is not a renewal.
    fn free(
        &mut self,
        span: Span,
        kind: AcknowledgeType,
        settings: &ShareSettings,
        time: Time,
    ) -> Option<Span> {
        let count = usize::from(span.len);
        let cause = match kind {
            AcknowledgeType::Gap | AcknowledgeType::Renew => return None,
            AcknowledgeType::Accept => {
                self.accepted += count;
                return None;
            }
            AcknowledgeType::Release => {
                self.released += count;
                if span.deliveries < settings.delivery_limit {
                    return Some(Span { state: after_pause(span.deliveries, settings, time), ..span });
                }
                DeadLetterCause::OutOfTries
            }
            AcknowledgeType::Reject => {
                self.rejected += count;
                DeadLetterCause::Rejected
            }
        };
        self.discarded += if settings.dead_letters.is_none() { count } else { 0 };
        settings.dead_letters.as_ref().map(|_| Span { state: RecordState::DeadLetter(cause), ..span })
    }
}

pub(super) fn after_pause(deliveries: u8, settings: &ShareSettings, time: Time) -> RecordState {
    let doubled_ms =
        settings.backoff_ms.saturating_mul(2_i64.saturating_pow(deliveries.saturating_sub(1).into()));
    match doubled_ms.min(settings.max_backoff_ms) {
        0 => RecordState::Available,
        // The clock has already used up a part of its current millisecond.
        pause_ms => RecordState::Waiting(Packed(time.wall_ms + pause_ms + 1)),
    }
}

impl SharePartition {
    /// Applies all of the acknowledgements, or none. They must ascend without overlapping.
    pub fn acknowledge(
        &mut self,
        holder: Holder,
        all: &[Acknowledgement],
        time: Time,
    ) -> Result<Outcomes, Error> {
        all.iter().try_for_each(|one| self.check_acknowledgement(holder, one))?;
        let renewed: Vec<_> =
            all.iter().filter(|it| it.1 == AcknowledgeType::Renew).map(|it| it.0.clone()).collect();
        let renewal =
            (!renewed.is_empty()).then(|| self.locks.add(holder, self.lock_deadline(time), renewed));
        let mut outcomes = Outcomes::default();
        for (offsets, kind) in all {
            self.spans.update(offsets.clone(), |span| {
                self.locks.note_freed(span);
                match renewal.filter(|_| *kind == AcknowledgeType::Renew) {
                    Some(lock) => Some(Span { state: RecordState::Acquired(lock), ..span }),
                    None => outcomes.free(span, *kind, &self.settings, time),
                }
            });
        }
        Ok(outcomes)
    }

    fn check_acknowledgement(&self, holder: Holder, (offsets, kind): &Acknowledgement) -> Result<(), Error> {
        if offsets.end > self.end && self.counts().total() > 0 {
            let problem = format!("offset {} has not been delivered", offsets.start.max(self.end));
            return Err(Error::new(ErrorCode::InvalidRequest, problem));
        }
        // As in Kafka, what lies before the start passes, so a request can be repeated. A renewal would promise a lock.
        let mut next =
            if *kind == AcknowledgeType::Renew { offsets.start } else { offsets.start.max(self.start()) };
        for span in self.spans.within(offsets.clone()) {
            match span.state {
                RecordState::Acquired(lock)
                    if span.first == next && self.locks.holder(lock).member == holder.member =>
                {
                    next = span.end()
                }
                _ => break,
            }
        }
        if next >= offsets.end {
            return Ok(());
        }
        let problem = format!("this member does not hold offset {next}; its lock may have timed out");
        Err(Error::new(ErrorCode::InvalidRecordState, problem))
    }

    pub(super) fn lock_deadline(&self, time: Time) -> Instant {
        time.now + Duration::from_millis(self.settings.lock_duration_ms.max(0) as u64)
    }

    /// Releases what was acquired in the holder's session.
    pub fn end_session(&mut self, holder: Holder, time: Time) -> Outcomes {
        self.release_locks(self.locks.of_member(holder.member, |it| it == holder), time)
    }

    /// Releases what other brokers gave to this member. Clients abandon those records, so one that asks for
    /// more has stopped working on them.
    pub fn release_inherited(&mut self, holder: Holder, time: Time) -> Outcomes {
        self.release_locks(self.inherited_locks(holder), time)
    }

    pub fn has_inherited(&self, holder: Holder) -> bool {
        !self.inherited_locks(holder).is_empty()
    }

    fn inherited_locks(&self, holder: Holder) -> Vec<LockId> {
        self.locks.of_member(holder.member, |it| it.process != holder.process)
    }

    /// Call this after a load. A lock lasts only while its worker is among `members`, and the broker process with
    /// that worker's session is among `incarnations`.
    pub fn release_orphans(&mut self, members: &[String], incarnations: &[u128], time: Time) -> Outcomes {
        let mut members: Vec<_> = members.iter().map(|id| Holder::new(id, 0, 0).member).collect();
        members.sort_unstable();
        let may_run = |holder: &Holder| incarnations.iter().any(|it| *it as u32 == holder.process);
        let is_orphan = |holder: &Holder| members.binary_search(&holder.member).is_err() || !may_run(holder);
        self.release_locks(self.locks.all().filter(|(it, _)| is_orphan(it)).map(|(_, id)| id).collect(), time)
    }

    pub(super) fn release_locks(&mut self, locks: Vec<LockId>, time: Time) -> Outcomes {
        let mut outcomes = Outcomes::default();
        for lock in locks {
            // The others time out later.
            if self.is_congested() {
                break;
            }
            self.free_lock(lock, |span, settings| {
                outcomes.free(span, AcknowledgeType::Release, settings, time)
            });
        }
        outcomes
    }

    /// Takes back records that were never sent. That does not count as a delivery.
    pub fn revoke(&mut self, lock: LockId) {
        self.free_lock(lock, |span, _| {
            Some(Span { state: RecordState::Available, deliveries: span.deliveries - 1, ..span })
        });
    }

    fn free_lock(&mut self, lock: LockId, mut free: impl FnMut(Span, &ShareSettings) -> Option<Span>) {
        for offsets in self.locks.given(lock) {
            self.spans.update(offsets, |span| {
                if span.state != RecordState::Acquired(lock) {
                    return Some(span);
                }
                self.locks.note_freed(span);
                free(span, &self.settings)
            });
        }
    }
}
