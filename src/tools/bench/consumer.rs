//! One consuming connection: it fetches its share of the partitions and verifies every record.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use super::BenchError;
use super::meter::Amount;
use super::state::RunState;
use super::verify::{Checked, Verifier, Violation};
use crate::client::{Connection, FetchLimits};
use crate::protocol::record::Inflater;
use crate::protocol::types::Offset;

/// Where each partition ends. Beside producers it is known only once they have finished.
pub type Ends = OnceLock<BTreeMap<i32, Offset>>;

pub struct Consumer<'a> {
    pub connection: Connection,
    pub verifiers: BTreeMap<i32, Verifier<'a>>,
    pub limits: FetchLimits,
    /// How long records that should be there may stay away.
    pub patience: Duration,
    /// Reads all that this run produces and times it from its due time, rather than timing fetches.
    pub follows_producers: bool,
}

impl<'a> Consumer<'a> {
    pub fn run(mut self, ends: &Ends, state: &RunState) -> Result<BTreeMap<i32, Verifier<'a>>, BenchError> {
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
            // What was read is claimed after the fact; an empty claim then asks whether any is left.
            let goes_on = self.follows_producers || (state.claim(now, read.bytes) && state.claim(now, 0));
            if !goes_on {
                break;
            }
            let (partition, position) = unread[0];
            match end(partition) {
                Some(end) if read.records == 0 => {
                    if now - last_progress > self.patience {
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
    ) -> Result<Amount, BenchError> {
        let asked = state.now();
        let replies = self.connection.fetch(&state.topic, positions.iter().copied(), self.limits)?;
        let arrived = state.now();
        let mut read = Amount::default();
        let mut count = |Checked { records, payload_bytes, stamp }| {
            let amount = Amount { records, bytes: payload_bytes };
            let own_stamp = stamp.filter(|stamp| stamp.writer.run == state.id);
            let due = own_stamp.map(|stamp| Duration::from_nanos(stamp.due_ns));
            state.consumed().record(arrived, amount, if self.follows_producers { due } else { Some(asked) });
            read.add(amount);
        };
        for reply in replies {
            let partition = reply.partition;
            if let Some(verifier) = self.verifiers.get_mut(&partition) {
                (verifier.check(&reply.batches?, inflater, &mut count))
                    .map_err(|violation| BenchError::Verification { partition, violation })?;
            }
        }
        Ok(read)
    }
}
