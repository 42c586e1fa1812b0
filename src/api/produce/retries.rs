//! A connection's idempotent batches that were told to retry. The next batch is often in flight already.
//!
//! A partition that did not see the refusal must hear of it with that next batch, or it could take that for
//! the head of the producer's queue. And where that batch meets a gap, it must be told to retry as well:
//! librdkafka answers OUT_OF_ORDER_SEQUENCE_NUMBER with a new epoch, and stores all that is in doubt twice.

use std::hash::{DefaultHasher, Hasher};
use std::rc::Rc;

use super::check::Rejection;
use crate::api::Context;
use crate::api::refusal::Refusal;
use crate::protocol::record::BatchHeader;
use crate::protocol::types::{ErrorCode, ProducerId};
use crate::runtime::io::{Instant, oneshot};
use crate::shard::TopicRef;
use crate::storage::producer_state::{NotePool, Notes, Predecessor, RETRY_WINDOW, SequenceError};

/// Beyond this, every batch is treated as if it might follow a refused one, for `RETRY_WINDOW`.
const MAX_RETRIES: usize = 32_768;

/// A point in one producer's sequence for one partition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SequenceKey {
    producer: ProducerId,
    epoch: i16,
    partition: i32,
    sequence: i32,
    topic: TopicKey,
}

/// A digest of the id or the name, whichever the request gives: a topic that is unknown here has only that.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicKey(u64);

impl TopicKey {
    pub fn of(topic: &TopicRef) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(match topic {
            TopicRef::Name(name) => name.as_bytes(),
            TopicRef::Id(id) => id.0.as_bytes(),
        });
        Self(hasher.finish())
    }
}

/// Where a batch begins, and where the next one does.
#[derive(Clone, Copy)]
pub struct Span {
    first: SequenceKey,
    next_sequence: i32,
}

impl Span {
    pub fn of(topic: TopicKey, partition: i32, batch: &[u8]) -> Option<Self> {
        let header = BatchHeader::parse(batch).ok().filter(BatchHeader::has_producer)?;
        let (producer, epoch) = (header.producer_id, header.producer_epoch);
        Some(Self {
            first: SequenceKey { producer, epoch, partition, sequence: header.base_sequence, topic },
            next_sequence: header.last_sequence().checked_add(1).unwrap_or(0),
        })
    }

    fn end(self) -> SequenceKey {
        SequenceKey { sequence: self.next_sequence, ..self.first }
    }
}

pub struct Retries {
    /// By where each batch ends: whether its partition has yet to hear of it.
    refused: Notes<SequenceKey, bool>,
    /// When a refusal last found no room, and when one did that its partition had not seen.
    overflowed_at: Option<Instant>,
    unseen_overflowed_at: Option<Instant>,
    last_review: Option<oneshot::Receiver<()>>,
    has_sweeper: bool,
}

/// A request's turn to have its outcomes reviewed. The next one's comes when this is dropped.
pub struct Review {
    previous: Option<oneshot::Receiver<()>>,
    _done: oneshot::Sender<()>,
}

impl Review {
    pub async fn await_turn(&mut self) {
        if let Some(previous) = self.previous.take() {
            let _ = previous.await;
        }
    }
}

impl Retries {
    pub fn new(pool: NotePool) -> Self {
        let refused = Notes::new(pool, MAX_RETRIES);
        Self {
            refused,
            overflowed_at: None,
            unseen_overflowed_at: None,
            last_review: None,
            has_sweeper: false,
        }
    }

    /// For a batch that goes on to its partition.
    pub fn predecessor_of(&mut self, span: Span, now: Instant) -> Predecessor {
        if self.refused.get(&span.first, now).is_some_and(std::mem::take) {
            Predecessor::Refused
        } else if is_recent(self.unseen_overflowed_at, now) {
            Predecessor::Forgotten
        } else {
            Predecessor::Seen
        }
    }

    /// For one that does not.
    pub fn note_early_refusal(&mut self, span: Span, rejection: &Rejection, now: Instant) {
        if rejection.refusal.code.is_retriable() && !self.note_refusal(span, true, now) {
            self.unseen_overflowed_at = Some(now);
        }
    }

    /// Requests finish in any order, but an outcome can only be judged after those before it.
    pub fn queue_review(&mut self) -> Review {
        let (done, next) = oneshot::channel();
        Review { previous: self.last_review.replace(next), _done: done }
    }

    /// Notes a batch's outcome. A gap right behind a batch that will be retried becomes a reason to retry.
    pub fn review<T>(&mut self, span: Span, outcome: &mut Result<T, Rejection>, now: Instant) {
        let Err(Rejection { refusal, .. }) = outcome else {
            self.refused.remove(&span.first);
            self.refused.remove(&span.end());
            return;
        };
        let is_behind_retry =
            self.refused.get(&span.first, now).is_some() || is_recent(self.overflowed_at, now);
        if refusal.code == ErrorCode::OutOfOrderSequenceNumber && is_behind_retry {
            *refusal = Refusal::new(SequenceError::BehindRetry.code(), SequenceError::BehindRetry);
        }
        if refusal.code.is_retriable() {
            self.note_refusal(span, false, now);
        } else {
            self.refused.remove(&span.end());
        }
    }

    /// Says whether there was room for it.
    fn note_refusal(&mut self, span: Span, is_unseen: bool, now: Instant) -> bool {
        let is_unseen = is_unseen || self.refused.get(&span.end(), now).is_some_and(|was| *was);
        let is_noted = self.refused.put(span.end(), is_unseen, RETRY_WINDOW, now);
        if !is_noted {
            self.overflowed_at = Some(now);
        }
        is_noted
    }
}

/// A connection that falls silent must not keep the room that the others share.
pub fn sweep_later(ctx: &Rc<Context>) {
    let mut retries = ctx.retries.borrow_mut();
    if !retries.refused.uses_pool() || std::mem::replace(&mut retries.has_sweeper, true) {
        return;
    }
    let (io, weak) = (ctx.shard.io.clone(), Rc::downgrade(ctx));
    ctx.shard.io.spawn("sweeper", async move {
        let sweep = |ctx: Rc<Context>| {
            let mut retries = ctx.retries.borrow_mut();
            retries.refused.sweep(io.now());
            retries.has_sweeper = retries.refused.uses_pool();
            retries.has_sweeper
        };
        while weak.upgrade().is_some_and(sweep) {
            io.sleep(RETRY_WINDOW / 8).await;
        }
    });
}

fn is_recent(time: Option<Instant>, now: Instant) -> bool {
    time.is_some_and(|time| now - time < RETRY_WINDOW)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(partition: i32, sequence: i32) -> Span {
        let first =
            SequenceKey { producer: ProducerId(1), epoch: 0, partition, sequence, topic: TopicKey(0) };
        Span { first, next_sequence: sequence + 1 }
    }

    fn answer_to_gap(retries: &mut Retries, span: Span, now: Instant) -> ErrorCode {
        let mut outcome = Err::<(), _>(ErrorCode::OutOfOrderSequenceNumber.into());
        retries.review(span, &mut outcome, now);
        outcome.unwrap_err().refusal.code
    }

    #[test]
    fn a_refusal_that_finds_no_room_still_holds_back_the_next_batch() {
        let (mut retries, now, last) =
            (Retries::new(NotePool::default()), Instant::now(), MAX_RETRIES as i32);
        for partition in 0..=last {
            assert_eq!(retries.predecessor_of(span(-1, 1), now), Predecessor::Seen);
            retries.note_early_refusal(span(partition, 0), &ErrorCode::NotLeaderOrFollower.into(), now);
        }
        assert_eq!(retries.predecessor_of(span(0, 1), now), Predecessor::Refused);
        assert_eq!(retries.predecessor_of(span(last, 1), now), Predecessor::Forgotten);
        assert_eq!(answer_to_gap(&mut retries, span(last, 1), now), ErrorCode::NotEnoughReplicas);

        let later = now + RETRY_WINDOW;
        assert_eq!(retries.predecessor_of(span(1, 1), later), Predecessor::Seen);
        assert_eq!(answer_to_gap(&mut retries, span(1, 1), later), ErrorCode::OutOfOrderSequenceNumber);
    }
}
