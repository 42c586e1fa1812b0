//! What a producer's threads have in common.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex};

use super::ProducerBuilder;
use super::partition_queue::PartitionQueue;
use crate::client::{ProducerIdentity, TopicMetadata};
use crate::protocol::types::{Error, Offset};

pub struct SharedProducer {
    pub settings: ProducerBuilder,
    /// Used only for the name and id. The queues know the current leaders.
    pub topic: Arc<TopicMetadata>,
    pub identity: Option<ProducerIdentity>,
    pub state: Mutex<ProducerState>,
    /// Sender threads wait for this.
    pub has_work: Condvar,
    /// Application threads wait for this while the buffer is full.
    pub has_capacity: Condvar,
    /// The supervisor waits for this.
    pub needs_refresh: Condvar,
}

#[derive(Default)]
pub struct ProducerState {
    /// By partition number.
    pub queues: Vec<PartitionQueue>,
    /// The leaders that have a thread.
    pub sender_threads: BTreeSet<Arc<str>>,
    pub buffered_bytes: usize,
    pub acknowledged: u64,
    /// The number of callers that wait for a flush or for buffer capacity. No batch lingers while there are
    /// any.
    pub waiters: usize,
    /// Where records without a key go, and how much has gone there since it was chosen.
    pub sticky_partition: usize,
    pub sticky_bytes: usize,
    /// The first permanent failure. No record is accepted after it, so no partition gets a gap.
    pub failure: Option<Error>,
    pub is_closed: bool,
}

impl SharedProducer {
    /// Applies the result of a partition's first batch in flight, unless that attempt has been abandoned.
    pub fn complete(
        &self,
        state: &mut ProducerState,
        (index, attempt): (usize, u64),
        outcome: Result<Offset, Error>,
    ) {
        let queue = &mut state.queues[index];
        match outcome {
            _ if queue.attempt != attempt => {}
            Ok(offset) => {
                let (records, size_bytes) = queue.acknowledge(offset, self.identity.is_some());
                state.acknowledged += records as u64;
                state.buffered_bytes -= size_bytes;
                self.has_capacity.notify_all();
            }
            Err(error) if error.is_retriable() => {
                queue.last_error = Some(error);
                queue.restart_with_leader(None);
                self.needs_refresh.notify_one();
            }
            Err(error) => self.fail(state, index, error),
        }
    }

    /// Fails one partition's batches. The other partitions still deliver theirs.
    pub fn fail(&self, state: &mut ProducerState, index: usize, error: Error) {
        state.buffered_bytes -= state.queues[index].fail(&error);
        state.failure.get_or_insert(error);
        self.has_capacity.notify_all();
    }
}
