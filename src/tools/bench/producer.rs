//! One producing connection. It writes to its broker's partitions round-robin.
//!
//! One thread sends and another reads responses, so a response is timed when it arrives. At a fixed rate, each
//! request's send time is scheduled in advance, so a stall adds to the latency of every request that it delays.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::meter::Volume;
use super::payload::{KEY_BYTES, RecordStamp, ValuePool, WriterId};
use super::state::RunState;
use super::verify::{Violation, WrittenRecords};
use super::{BenchError, ProduceLoad};
use crate::client::{
    Acks, BorrowedRecord, BrokerConnection, OffsetSpec, PartitionBatch, PendingProduce, ProducerIdentity,
    RequestSender, ResponseReceiver,
};
use crate::protocol::record::{BatchBuilder, HEADER_BYTES};
use crate::protocol::types::Offset;

/// The most that a record's own framing takes, at the sizes used here.
const RECORD_FRAMING_BYTES: usize = 16;

pub struct BenchProducer<'a> {
    pub writer: WriterId,
    /// How many producers share the rate.
    pub writers: usize,
    /// Used round-robin, one for each request. Empty without idempotence.
    pub identities: Vec<ProducerIdentity>,
    pub partitions: &'a [i32],
    pub load: ProduceLoad,
    pub pool: &'a ValuePool,
}

struct InFlight {
    pending: PendingProduce,
    partitions: Vec<i32>,
    due: Duration,
}

impl BenchProducer<'_> {
    /// Produces until the run ends, and returns what was written to each partition.
    pub fn run(
        &self,
        mut connection: BrokerConnection,
        state: &RunState,
    ) -> Result<BTreeMap<i32, WrittenRecords>, BenchError> {
        let (in_flight, awaited) = mpsc::sync_channel(self.load.in_flight);
        let (response_done, responses_done) = mpsc::sync_channel(self.load.in_flight);
        let BrokerConnection { sender, receiver, .. } = &mut connection;
        let (sent, last_offsets) = thread::scope(|scope| {
            let responses =
                state.spawn(scope, || self.read_responses(receiver, awaited, response_done, state));
            let sent = state.check(self.send(sender, in_flight, responses_done, state));
            (sent.unwrap_or_default(), responses.join().unwrap_or_default())
        });
        if self.load.acks == Acks::None && !state.has_failed() {
            // Requests are served in order and an error closes the connection, so any response proves that all earlier
            // requests were accepted.
            connection.list_offsets(&state.topic, self.partitions, OffsetSpec::Latest)?;
            state.produced().extend_to(state.now());
        }
        let written = |(partition, records)| {
            (partition, WrittenRecords { records, last_offset: last_offsets.get(&partition).copied() })
        };
        Ok(sent.into_iter().map(written).collect())
    }

    fn request_batches(&self) -> usize {
        self.load.request_batches.min(self.partitions.len())
    }

    fn request_amount(&self) -> Volume {
        let records = (self.request_batches() * self.load.batch_records) as u64;
        Volume { records, bytes: records * self.load.record_bytes as u64 }
    }

    /// When request number `request` is scheduled, if the rate is fixed. The connections' requests are interleaved.
    fn scheduled(&self, request: u64) -> Option<Duration> {
        let turn = request * self.writers as u64 + u64::from(self.writer.connection);
        let records_before = turn as f64 * self.request_amount().records as f64;
        self.load.records_per_s.map(|rate| Duration::from_secs_f64(records_before / rate as f64))
    }

    fn send(
        &self,
        sender: &mut RequestSender,
        in_flight: mpsc::SyncSender<InFlight>,
        responses_done: mpsc::Receiver<()>,
        state: &RunState,
    ) -> Result<BTreeMap<i32, u64>, BenchError> {
        let amount = self.request_amount();
        let first = self.writer.connection as usize * self.partitions.len() / self.writers;
        let mut rotation = self.partitions.iter().copied().cycle().skip(first);
        let (mut sent, mut sequences) = (BTreeMap::new(), BTreeMap::new());
        for request in 0.. {
            let window_is_full = self.load.acks != Acks::None && request >= self.load.in_flight as u64;
            if window_is_full && responses_done.recv().is_err() {
                break;
            }
            let now = state.now();
            let due = self.scheduled(request).unwrap_or(now);
            if !state.claim(due.max(now), amount.bytes) {
                break;
            }
            state.sleep_until(due);
            let partitions: Vec<_> = rotation.by_ref().take(self.request_batches()).collect();
            let identity = self.identities.get(request as usize % self.identities.len().max(1));
            let build = |&partition| {
                let numbered = identity.map(|it| (*it, sequences.entry((it.id, partition)).or_default()));
                self.build(partition, sent.entry(partition).or_default(), numbered, due)
            };
            let batches = partitions.iter().map(build).collect::<Result<Vec<_>, _>>()?;
            match sender.produce(&state.topic, self.load.acks, &batches)? {
                // If the response reader has stopped, it has failed the run, and the next iteration ends the loop.
                Some(pending) => drop(in_flight.send(InFlight { pending, partitions, due })),
                None => state.produced().record(state.now(), amount, None),
            }
        }
        Ok(sent)
    }

    /// `sequence` counts this connection's records in the partition. `numbered` holds the producer id and its next
    /// Kafka sequence number.
    fn build(
        &self,
        partition: i32,
        sequence: &mut u64,
        numbered: Option<(ProducerIdentity, &mut i32)>,
        due: Duration,
    ) -> Result<PartitionBatch, BenchError> {
        let ProduceLoad { record_bytes, batch_records, codec, .. } = self.load;
        let capacity_bytes = HEADER_BYTES + batch_records * (record_bytes + RECORD_FRAMING_BYTES);
        let mut builder = BatchBuilder::with_capacity(codec, capacity_bytes);
        if let Some((ProducerIdentity { id, epoch }, next)) = numbered {
            builder = builder.with_producer(id, epoch, *next);
            *next = next.wrapping_add(batch_records as i32) & i32::MAX;
        }
        let timestamp_ms = BorrowedRecord::now_ms();
        let due_ns = due.as_nanos() as u64;
        for _ in 0..batch_records {
            let stamp = RecordStamp { writer: self.writer, sequence: *sequence, due_ns };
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
    fn read_responses(
        &self,
        receiver: &mut ResponseReceiver,
        awaited: mpsc::Receiver<InFlight>,
        response_done: mpsc::SyncSender<()>,
        state: &RunState,
    ) -> Result<BTreeMap<i32, Offset>, BenchError> {
        let mut last_offsets = BTreeMap::new();
        for InFlight { pending, partitions, due } in awaited {
            let outcomes = receiver.receive_produce(&state.topic, pending)?;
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
            response_done.send(()).ok();
        }
        Ok(last_offsets)
    }
}
