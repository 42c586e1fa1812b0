//! One consuming connection: it fetches its share of the partitions and verifies every record.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use super::BenchError;
use super::meter::Volume;
use super::state::RunState;
use super::verify::{CheckedBatch, PartitionVerifier, Violation};
use crate::client::{BrokerConnection, FetchLimits};
use crate::protocol::record::Inflater;
use crate::protocol::types::Offset;

/// The end offset of each partition. In an end-to-end run, these are known only once the producers have finished.
pub type EndOffsets = OnceLock<BTreeMap<i32, Offset>>;

pub struct BenchConsumer<'a> {
    pub connection: BrokerConnection,
    pub verifiers: BTreeMap<i32, PartitionVerifier<'a>>,
    pub limits: FetchLimits,
    /// How long to wait for records that should exist before reporting them missing.
    pub stall_timeout: Duration,
    /// If set, reads everything that this run produces, and measures latency from each record's scheduled send time.
    /// Otherwise latency is that of each fetch.
    pub follows_producers: bool,
}

impl<'a> BenchConsumer<'a> {
    pub fn run(
        mut self,
        ends: &EndOffsets,
        state: &RunState,
    ) -> Result<BTreeMap<i32, PartitionVerifier<'a>>, BenchError> {
        let mut inflater = Inflater::default();
        let mut last_progress = state.now();
        for round in 0.. {
            let ends = ends.get();
            let end = |partition: i32| ends.and_then(|ends| ends.get(&partition).copied());
            let mut unread: Vec<_> = (self.verifiers.values())
                .map(|verifier| (verifier.partition, verifier.position()))
                .filter(|&(partition, position)| end(partition).is_none_or(|end| position < end))
                .collect();
            if unread.is_empty() || state.has_failed() {
                break;
            }
            let turn = round % unread.len();
            unread.rotate_left(turn);

            let read = self.fetch(&unread, &mut inflater, state)?;
            let now = state.now();
            // Bytes count against the limit only after they are read. The second, empty claim checks whether the limit
            // has now been reached.
            let goes_on = self.follows_producers || (state.claim(now, read.bytes) && state.claim(now, 0));
            if !goes_on {
                break;
            }
            let (partition, position) = unread[0];
            match end(partition) {
                Some(end) if read.records == 0 => {
                    if now - last_progress > self.stall_timeout {
                        return Err(BenchError::Verification {
                            partition,
                            violation: Violation::Missing { position, end },
                        });
                    }
                }
                _ => last_progress = now,
            }
        }
        Ok(self.verifiers)
    }

    fn fetch(
        &mut self,
        positions: &[(i32, Offset)],
        inflater: &mut Inflater,
        state: &RunState,
    ) -> Result<Volume, BenchError> {
        let asked = state.now();
        let responses = self.connection.fetch(&state.topic, positions.iter().copied(), self.limits)?;
        let arrived = state.now();
        let mut read = Volume::default();
        let mut count = |CheckedBatch { records, payload_bytes, stamp }| {
            let amount = Volume { records, bytes: payload_bytes };
            let own_stamp = stamp.filter(|stamp| stamp.writer.run == state.id);
            let due = own_stamp.map(|stamp| Duration::from_nanos(stamp.due_ns));
            state.consumed().record(arrived, amount, if self.follows_producers { due } else { Some(asked) });
            read.add(amount);
        };
        for response in responses {
            let partition = response.partition;
            if let Some(verifier) = self.verifiers.get_mut(&partition) {
                (verifier.check(&response.batches?, inflater, &mut count))
                    .map_err(|violation| BenchError::Verification { partition, violation })?;
            }
        }
        Ok(read)
    }
}
