//! One partition's batches, from the one being filled to those that await an acknowledgement.
//!
//! A batch gets its sequence number when it is opened, is sent again unchanged, and leaves only from the front.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Draft;
use crate::client::ProducerIdentity;
use crate::protocol::record::{BatchBuilder, Codec};
use crate::protocol::types::{Error, ErrorCode, Offset};

/// How many batches of a producer a broker remembers, and so recognises when they come again.
pub const MAX_IN_FLIGHT: usize = 5;

/// A batch's base offset, or why it has none.
pub type Outcome = Arc<OnceLock<Result<Offset, Error>>>;
type Encoded = Result<Bytes, Error>;
/// Compressed by the first thread that sends it, with no lock held.
pub type Parcel = Arc<LazyLock<Encoded, Box<dyn FnOnce() -> Encoded + Send>>>;

struct Tally {
    opened: Instant,
    records: i32,
    size_bytes: usize,
    outcome: Outcome,
}

#[derive(Default)]
pub struct Lane {
    pub leader: Option<Arc<str>>,
    /// Why the last attempt failed.
    pub trouble: Option<Error>,
    /// Rises when all that is in flight is given up, so that late replies are known as such.
    pub round: u64,
    open: Option<(BatchBuilder, Tally)>,
    sealed: VecDeque<(Parcel, Tally)>,
    /// When each of the first sealed batches was sent.
    in_flight: VecDeque<Instant>,
    /// Kafka lets a producer that it does not know start at any sequence, so a second batch could overtake
    /// a first that is refused. Batches overlap only right after an acknowledgement.
    may_overlap: bool,
    next_sequence: i32,
}

impl Lane {
    pub fn open_bytes(&self) -> Option<usize> {
        self.open.as_ref().map(|(builder, _)| builder.size_bytes())
    }

    /// Gives the record's batch, its place in that, and the bytes that it added.
    pub fn push(
        &mut self,
        draft: &Draft<'_>,
        codec: Codec,
        identity: Option<ProducerIdentity>,
    ) -> (Outcome, i32, usize) {
        let (builder, tally) = self.open.get_or_insert_with(|| {
            let mut builder = BatchBuilder::new(codec);
            if let Some(ProducerIdentity { id, epoch }) = identity {
                builder = builder.with_producer(id, epoch, self.next_sequence);
            }
            (
                builder,
                Tally { opened: Instant::now(), records: 0, size_bytes: 0, outcome: Outcome::default() },
            )
        });
        builder.push(draft.timestamp, draft.key, draft.value, draft.headers);
        self.next_sequence = self.next_sequence.checked_add(1).unwrap_or(0);
        let added_bytes = builder.size_bytes() - tally.size_bytes;
        tally.size_bytes += added_bytes;
        tally.records += 1;
        (tally.outcome.clone(), tally.records - 1, added_bytes)
    }

    pub fn seal(&mut self) {
        if let Some((builder, tally)) = self.open.take() {
            let encode = move || match builder.finish() {
                Ok(batch) => Ok(batch.into_bytes()),
                Err(error) => {
                    Err(Error::new(ErrorCode::InvalidRecord, format!("cannot build a batch: {error}")))
                }
            };
            self.sealed.push_back((Arc::new(LazyLock::new(Box::new(encode))), tally));
        }
    }

    /// How long until there is a batch to send. `None` if that depends on a record or a reply.
    pub fn due_in(&self, linger: Duration) -> Option<Duration> {
        if self.in_flight.len() >= if self.may_overlap { MAX_IN_FLIGHT } else { 1 } {
            return None;
        }
        if self.in_flight.len() < self.sealed.len() {
            return Some(Duration::ZERO);
        }
        self.open.as_ref().map(|(_, tally)| linger.saturating_sub(tally.opened.elapsed()))
    }

    /// The batch that is due, and its size before compression.
    pub fn take_due(&mut self) -> (Parcel, usize) {
        if self.in_flight.len() == self.sealed.len() {
            self.seal();
        }
        let (parcel, tally) = &self.sealed[self.in_flight.len()];
        self.in_flight.push_back(Instant::now());
        (parcel.clone(), tally.size_bytes)
    }

    /// The first batch in flight is stored. Gives its records and bytes.
    pub fn acknowledge(&mut self, offset: Offset, is_idempotent: bool) -> (i32, usize) {
        let (_, tally) = self.sealed.pop_front().expect("what is in flight is sealed");
        self.in_flight.pop_front();
        self.may_overlap = is_idempotent && self.oldest_age().is_some();
        self.trouble = None;
        tally.outcome.get_or_init(|| Ok(offset));
        (tally.records, tally.size_bytes)
    }

    /// Starts again from the first unacknowledged batch.
    pub fn redirect(&mut self, leader: Option<Arc<str>>) {
        self.in_flight.clear();
        (self.leader, self.round, self.may_overlap) = (leader, self.round + 1, false);
    }

    /// Gives up every batch, and says how many bytes that frees.
    pub fn fail(&mut self, error: &Error) -> usize {
        self.seal();
        self.redirect(None);
        let fail = |(_, tally): (Parcel, Tally)| {
            tally.outcome.get_or_init(|| Err(error.clone()));
            tally.size_bytes
        };
        self.sealed.drain(..).map(fail).sum()
    }

    fn tallies(&self) -> impl DoubleEndedIterator<Item = &Tally> {
        self.sealed.iter().map(|(_, tally)| tally).chain(self.open.iter().map(|(_, tally)| tally))
    }

    pub fn oldest_age(&self) -> Option<Duration> {
        self.tallies().next().map(|tally| tally.opened.elapsed())
    }

    pub fn last_outcome(&self) -> Option<Outcome> {
        self.tallies().next_back().map(|tally| tally.outcome.clone())
    }

    pub fn unanswered_for(&self) -> Duration {
        self.in_flight.front().map(Instant::elapsed).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::record::BatchHeader;
    use crate::protocol::types::ProducerId;

    fn with_batches(count: usize, first_sequence: i32) -> Lane {
        let mut lane = Lane { next_sequence: first_sequence, ..Lane::default() };
        let draft = Draft { timestamp: 0, key: None, value: Some(b"v"), headers: &[] };
        for _ in 0..count {
            lane.push(&draft, Codec::None, Some(ProducerIdentity { id: ProducerId(1), epoch: 0 }));
            lane.seal();
        }
        lane
    }

    fn send_all(lane: &mut Lane) -> Vec<i32> {
        let sequence =
            |parcel: Parcel| BatchHeader::parse((**parcel).as_ref().unwrap()).unwrap().base_sequence;
        std::iter::from_fn(|| lane.due_in(Duration::ZERO).map(|_| sequence(lane.take_due().0))).collect()
    }

    #[test]
    fn batches_overlap_only_after_an_acknowledgement_and_start_again_from_the_first() {
        let mut lane = with_batches(9, 0);
        assert_eq!(send_all(&mut lane), [0]);
        lane.acknowledge(Offset(0), true);
        assert_eq!(send_all(&mut lane), [1, 2, 3, 4, 5]);
        lane.redirect(None);
        assert_eq!(send_all(&mut lane), [1]);
        lane.acknowledge(Offset(1), false);
        assert_eq!(send_all(&mut lane), [2]);
    }

    #[test]
    fn sequences_wrap_to_zero() {
        let mut lane = with_batches(3, i32::MAX);
        assert_eq!(send_all(&mut lane), [i32::MAX]);
        lane.acknowledge(Offset(0), true);
        assert_eq!(send_all(&mut lane), [0, 1]);
    }
}
