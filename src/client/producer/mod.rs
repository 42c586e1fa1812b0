//! The producer. Application threads fill each partition's batches, a thread for each leader sends them, and
//! a supervisor thread tracks the leaders.

mod builder;
mod partition_queue;
pub mod partitioner;
mod sender;
mod shared;
mod supervisor;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{SystemTime, UNIX_EPOCH};

pub use builder::ProducerBuilder;
use partition_queue::{BatchResult, PartitionQueue};
use shared::{ProducerState, SharedProducer};

use super::Acks;
use super::leader_cache::{LeaderCache, no_partition};
use super::threads::{lock, spawn, wait};
use crate::protocol::record::HEADER_BYTES;
use crate::protocol::types::{Error, ErrorCode, Record};

/// The most bytes of framing for a record, and for each of its headers.
const RECORD_FRAMING_BYTES: usize = 36;
const HEADER_FRAMING_BYTES: usize = 10;

/// Writes to one topic. Threads may share it; dropping it flushes.
///
/// Each partition stores its records in the order of sending. Once a record has failed permanently, so do the
/// later records of its partition and every later call, so no partition has a gap. Connect a new producer to
/// continue.
pub struct Producer {
    shared: Arc<SharedProducer>,
}

/// A record that the producer has accepted. Dropping this does not cancel the record.
#[derive(Clone, Debug)]
pub struct Delivery {
    partition: i32,
    batch: BatchResult,
    offset_delta: i32,
}

impl Delivery {
    /// Where the record goes.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// Blocks until the record is acknowledged, and returns its offset: -1 with [`Acks::None`].
    pub fn wait(&self) -> Result<i64, Error> {
        let base = self.batch.wait().clone()?.0;
        Ok(if base < 0 { base } else { base.saturating_add(self.offset_delta.into()) })
    }
}

/// A record whose bytes are borrowed.
#[derive(Clone, Copy)]
pub struct BorrowedRecord<'a> {
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [(&'a [u8], Option<&'a [u8]>)],
}

impl BorrowedRecord<'_> {
    pub fn now_ms() -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
    }

    fn max_size_bytes(&self) -> usize {
        let size = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        let headers =
            self.headers.iter().map(|(name, value)| HEADER_FRAMING_BYTES + name.len() + size(*value));
        RECORD_FRAMING_BYTES + size(self.key) + size(self.value) + headers.sum::<usize>()
    }
}

impl Producer {
    fn start(settings: ProducerBuilder) -> Result<Self, Error> {
        let mut leader_cache = LeaderCache::open(&settings.client, &settings.topic, true)?;
        let identity =
            (settings.acks == Acks::All).then(|| leader_cache.cluster.init_producer_id()).transpose()?;
        let sticky_partition = RandomState::new().hash_one(()) as usize % leader_cache.leaders.len();
        let shared = Arc::new(SharedProducer {
            settings,
            topic: leader_cache.topic.clone(),
            identity,
            state: Mutex::new(ProducerState { sticky_partition, ..ProducerState::default() }),
            has_work: Condvar::new(),
            has_capacity: Condvar::new(),
            needs_refresh: Condvar::new(),
        });
        let producer = Self { shared: shared.clone() };
        supervisor::apply_leaders(&shared, &mut lock(&shared.state), &leader_cache)?;
        spawn("ringlane-leaders", move || supervisor::run(&shared, leader_cache))?;
        Ok(producer)
    }

    /// Queues a record for its key's partition. Records without a key go to one partition until they fill a
    /// batch. Blocks while the buffer is full.
    pub fn send(&self, record: &Record) -> Result<Delivery, Error> {
        self.send_record(None, record)
    }

    /// Like [`Self::send`], to this partition whatever the key.
    pub fn send_to(&self, partition: i32, record: &Record) -> Result<Delivery, Error> {
        self.send_record(Some(partition), record)
    }

    /// Where [`Self::send`] puts `key`. That changes when the topic gains partitions.
    pub fn partition_for(&self, key: &[u8]) -> i32 {
        self.shared.settings.partitioner.partition_for(key, self.partitions())
    }

    /// How many partitions the topic has.
    pub fn partitions(&self) -> i32 {
        lock(&self.shared.state).queues.len() as i32
    }

    /// How many records have been acknowledged.
    pub fn acknowledged(&self) -> u64 {
        lock(&self.shared.state).acknowledged
    }

    /// Blocks until every record sent so far is acknowledged or has failed. `Ok` means that all were
    /// acknowledged.
    pub fn flush(&self) -> Result<(), Error> {
        let mut state = lock(&self.shared.state);
        let outcomes: Vec<_> = state.queues.iter().filter_map(PartitionQueue::last_outcome).collect();
        state.waiters += 1;
        self.shared.has_work.notify_all();
        drop(state);
        for outcome in outcomes {
            outcome.wait();
        }
        let mut state = lock(&self.shared.state);
        state.waiters -= 1;
        state.failure.clone().map_or(Ok(()), Err)
    }

    fn send_record(&self, partition: Option<i32>, record: &Record) -> Result<Delivery, Error> {
        let headers: Vec<_> =
            record.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref())).collect();
        let timestamp = record.timestamp.unwrap_or_else(BorrowedRecord::now_ms);
        self.send_borrowed(
            partition,
            BorrowedRecord {
                timestamp,
                key: record.key.as_deref(),
                value: record.value.as_deref(),
                headers: &headers,
            },
        )
    }

    pub(crate) fn send_borrowed(
        &self,
        partition: Option<i32>,
        mut record: BorrowedRecord<'_>,
    ) -> Result<Delivery, Error> {
        let SharedProducer { settings, identity, .. } = &*self.shared;
        let partition_key = if settings.omit_keys { record.key.take() } else { record.key };
        let size_bytes = record.max_size_bytes();
        let mut state = self.await_capacity(size_bytes + HEADER_BYTES)?;
        let count = state.queues.len();
        let index = match (partition, partition_key) {
            (Some(partition), _) => usize::try_from(partition)
                .ok()
                .filter(|index| *index < count)
                .ok_or_else(|| no_partition(&settings.topic, partition, count))?,
            (None, Some(key)) => settings.partitioner.partition_for(key, count as i32) as usize,
            (None, None) => choose_sticky_partition(&mut state, size_bytes, settings.batch_bytes),
        };
        let queue = &mut state.queues[index];
        if queue.open_bytes().is_some_and(|open| open + size_bytes > settings.batch_bytes) {
            queue.seal();
        }
        let (batch, offset_delta, added_bytes) = queue.push(&record, settings.compression, *identity);
        state.buffered_bytes += added_bytes;
        drop(state);
        if offset_delta == 0 {
            self.shared.has_work.notify_all();
        }
        Ok(Delivery { partition: index as i32, batch, offset_delta })
    }

    fn await_capacity(&self, size_bytes: usize) -> Result<MutexGuard<'_, ProducerState>, Error> {
        let limit = self.shared.settings.buffer_bytes;
        if size_bytes > limit {
            let problem = format!("a record of up to {size_bytes} bytes does not fit the buffer of {limit}");
            return Err(Error::new(ErrorCode::MessageTooLarge, problem));
        }
        let mut state = lock(&self.shared.state);
        while state.failure.is_none() && state.buffered_bytes + size_bytes > limit {
            state.waiters += 1;
            self.shared.has_work.notify_all();
            state = wait(&self.shared.has_capacity, state, None);
            state.waiters -= 1;
        }
        state.failure.clone().map_or(Ok(state), Err)
    }
}

/// The partition for a record without a key. When it switches partitions, it skips those that have no leader.
fn choose_sticky_partition(state: &mut ProducerState, size_bytes: usize, batch_bytes: usize) -> usize {
    let count = state.queues.len();
    if state.sticky_bytes == 0 || state.sticky_bytes + size_bytes > batch_bytes {
        let mut others = (1..=count).map(|step| (state.sticky_partition + step) % count);
        let led = others.find(|index| state.queues[*index].leader.is_some());
        (state.sticky_partition, state.sticky_bytes) = (led.unwrap_or(state.sticky_partition), 0);
    }
    state.sticky_bytes += size_bytes;
    state.sticky_partition
}

impl Drop for Producer {
    fn drop(&mut self) {
        // A caller that wants the result has already called `flush`.
        self.flush().ok();
        lock(&self.shared.state).is_closed = true;
        self.shared.has_work.notify_all();
        self.shared.needs_refresh.notify_one();
    }
}
