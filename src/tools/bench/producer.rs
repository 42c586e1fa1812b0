//! One producing connection. It writes to all of its broker's partitions in turn.
//!
//! One thread sends and another reads replies, so a reply is timed when it arrives. At a fixed rate
//! each request has its due time set in advance, and a stall counts against all that it delays.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::meter::Amount;
use super::payload::{KEY_BYTES, Pool, Stamp, Writer};
use super::state::RunState;
use super::verify::{Violation, Written};
use super::{BenchError, Load};
use crate::client::{
    Acks, Boundary, Connection, Draft, PartitionBatch, PendingProduce, ProducerIdentity, Receiver, Sender,
};
use crate::protocol::record::{BatchBuilder, HEADER_BYTES};
use crate::protocol::types::Offset;

/// The most that a record's own framing takes, at the sizes used here.
const RECORD_FRAMING_BYTES: usize = 16;

pub struct Producer<'a> {
    pub writer: Writer,
    /// How many producers share the rate.
    pub writers: usize,
    /// They take turns, a request each. Empty without idempotence.
    pub identities: Vec<ProducerIdentity>,
    pub partitions: &'a [i32],
    pub load: Load,
    pub pool: &'a Pool,
}

struct InFlight {
    pending: PendingProduce,
    partitions: Vec<i32>,
    due: Duration,
}

impl Producer<'_> {
    /// Produces until the run ends, and says what each partition was given.
    pub fn run(
        &self,
        mut connection: Connection,
        state: &RunState,
    ) -> Result<BTreeMap<i32, Written>, BenchError> {
        let (in_flight, awaited) = mpsc::sync_channel(self.load.in_flight);
        let (answered, answers) = mpsc::sync_channel(self.load.in_flight);
        let Connection { sender, receiver } = &mut connection;
        let (sent, last_offsets) = thread::scope(|scope| {
            let replies = state.spawn(scope, || self.read_replies(receiver, awaited, answered, state));
            let sent = state.check(self.send(sender, in_flight, answers, state));
            (sent.unwrap_or_default(), replies.join().unwrap_or_default())
        });
        if self.load.acks == Acks::None && !state.has_failed() {
            // Requests are served in order and an error closes the connection, so any reply
            // shows that all before it were taken.
            connection.list_offsets(&state.topic, self.partitions, Boundary::Latest)?;
            state.produced().extend_to(state.now());
        }
        let written = |(partition, records)| {
            (partition, Written { records, last_offset: last_offsets.get(&partition).copied() })
        };
        Ok(sent.into_iter().map(written).collect())
    }

    fn request_batches(&self) -> usize {
        self.load.request_batches.min(self.partitions.len())
    }

    fn request_amount(&self) -> Amount {
        let records = (self.request_batches() * self.load.batch_records) as u64;
        Amount { records, bytes: records * self.load.record_bytes as u64 }
    }

    /// When request number `request` is due at a fixed rate. The connections take turns.
    fn scheduled(&self, request: u64) -> Option<Duration> {
        let turn = request * self.writers as u64 + u64::from(self.writer.connection);
        let records_before = turn as f64 * self.request_amount().records as f64;
        self.load.records_per_s.map(|rate| Duration::from_secs_f64(records_before / rate as f64))
    }

    fn send(
        &self,
        sender: &mut Sender,
        in_flight: mpsc::SyncSender<InFlight>,
        answers: mpsc::Receiver<()>,
        state: &RunState,
    ) -> Result<BTreeMap<i32, u64>, BenchError> {
        let amount = self.request_amount();
        let first = self.writer.connection as usize * self.partitions.len() / self.writers;
        let mut turns = self.partitions.iter().copied().cycle().skip(first);
        let (mut sent, mut sequences) = (BTreeMap::new(), BTreeMap::new());
        for request in 0.. {
            let window_is_full = self.load.acks != Acks::None && request >= self.load.in_flight as u64;
            if window_is_full && answers.recv().is_err() {
                break;
            }
            let now = state.now();
            let due = self.scheduled(request).unwrap_or(now);
            if !state.claim(due.max(now), amount.bytes) {
                break;
            }
            state.sleep_until(due);
            let partitions: Vec<_> = turns.by_ref().take(self.request_batches()).collect();
            let identity = self.identities.get(request as usize % self.identities.len().max(1));
            let build = |&partition| {
                let numbered = identity.map(|it| (*it, sequences.entry((it.id, partition)).or_default()));
                self.build(partition, sent.entry(partition).or_default(), numbered, due)
            };
            let batches = partitions.iter().map(build).collect::<Result<Vec<_>, _>>()?;
            match sender.produce(&state.topic, self.load.acks, &batches)? {
                // If the reader is gone, it has failed the run and the next turn ends it.
                Some(pending) => drop(in_flight.send(InFlight { pending, partitions, due })),
                None => state.produced().record(state.now(), amount, None),
            }
        }
        Ok(sent)
    }

    /// `sequence` counts this connection's records in the partition; `numbered` has the producer id's own count.
    fn build(
        &self,
        partition: i32,
        sequence: &mut u64,
        numbered: Option<(ProducerIdentity, &mut i32)>,
        due: Duration,
    ) -> Result<PartitionBatch, BenchError> {
        let Load { record_bytes, batch_records, codec, .. } = self.load;
        let capacity_bytes = HEADER_BYTES + batch_records * (record_bytes + RECORD_FRAMING_BYTES);
        let mut builder = BatchBuilder::with_capacity(codec, capacity_bytes);
        if let Some((ProducerIdentity { id, epoch }, next)) = numbered {
            builder = builder.with_producer(id, epoch, *next);
            *next = next.wrapping_add(batch_records as i32) & i32::MAX;
        }
        let timestamp_ms = Draft::now_ms();
        let due_ns = due.as_nanos() as u64;
        for _ in 0..batch_records {
            let stamp = Stamp { writer: self.writer, sequence: *sequence, due_ns };
            let value = self.pool.value(stamp, partition, record_bytes - KEY_BYTES);
            builder.push(
                timestamp_ms,
                Some(&stamp.to_key()),
                Some(value.expect("the pool holds the largest record")),
                &[],
            );
            *sequence += 1;
        }
        Ok(PartitionBatch { partition, bytes: builder.finish()?.into_bytes() })
    }

    /// Returns the last acknowledged offset of each partition.
    fn read_replies(
        &self,
        receiver: &mut Receiver,
        awaited: mpsc::Receiver<InFlight>,
        answered: mpsc::SyncSender<()>,
        state: &RunState,
    ) -> Result<BTreeMap<i32, Offset>, BenchError> {
        let mut last_offsets = BTreeMap::new();
        for InFlight { pending, partitions, due } in awaited {
            let outcomes = receiver.produced(&state.topic, pending)?;
            let now = state.now();
            for (partition, outcome) in partitions.into_iter().zip(outcomes) {
                let found = outcome?;
                let last = last_offsets.entry(partition).or_insert(Offset(-1));
                if found <= *last {
                    return Err(BenchError::Verification {
                        partition,
                        violation: Violation::Overlap { last: *last, found },
                    });
                }
                *last = Offset(found.0.saturating_add(self.load.batch_records as i64 - 1));
            }
            state.produced().record(now, self.request_amount(), Some(due));
            // The sender stops listening once it has sent its last request.
            answered.send(()).ok();
        }
        Ok(last_offsets)
    }
}
