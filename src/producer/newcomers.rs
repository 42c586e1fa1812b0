//! Keeping the order of a producer's first batches.
//!
//! A partition takes any sequence from a producer that it does not know. If its first batch is refused for
//! now, the next one in flight must not take its place.

use std::collections::BTreeMap;

use crate::record::BatchHeader;
use crate::types::ProducerId;

/// Beyond this, the one with the lowest id is forgotten.
const MAX_NEWCOMERS: usize = 10_000;

/// The epoch and sequence of each one's earliest refused batch.
#[derive(Default)]
pub struct Newcomers(BTreeMap<ProducerId, (i16, i32)>);

impl Newcomers {
    pub fn note_refusal(&mut self, batch: &BatchHeader) {
        if !self.overtakes(batch) {
            self.0.insert(batch.producer_id, (batch.producer_epoch, batch.base_sequence));
        }
        if self.0.len() > MAX_NEWCOMERS {
            self.0.pop_first();
        }
    }

    /// Whether the batch may be queued.
    pub fn admit(&mut self, batch: &BatchHeader) -> bool {
        let is_in_order = !self.overtakes(batch);
        if is_in_order {
            self.0.remove(&batch.producer_id);
        }
        is_in_order
    }

    fn overtakes(&self, batch: &BatchHeader) -> bool {
        self.0
            .get(&batch.producer_id)
            .is_some_and(|&(epoch, first)| epoch == batch.producer_epoch && first < batch.base_sequence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{BatchBuilder, Codec};

    fn batch(epoch: i16, sequence: i32) -> BatchHeader {
        let mut batch = BatchBuilder::new(Codec::None).with_producer(ProducerId(1), epoch, sequence);
        batch.push(0, None, None, &[]);
        *batch.finish().unwrap().header()
    }

    #[test]
    fn later_batches_wait_for_a_refused_first_one_or_for_a_new_epoch() {
        let mut newcomers = Newcomers::default();
        [0, 5].into_iter().for_each(|sequence| newcomers.note_refusal(&batch(0, sequence)));
        assert_eq!(
            [5, 9, 0, 5].map(|sequence| newcomers.admit(&batch(0, sequence))),
            [false, false, true, true]
        );
        newcomers.note_refusal(&batch(0, 0));
        assert!(newcomers.admit(&batch(1, 3)));
    }
}
