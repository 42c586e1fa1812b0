//! The producer. Callers fill each partition's batches; a thread for each leader sends them, and one more
//! follows the leaders.

mod builder;
mod lane;
mod link;
mod shared;
mod supervisor;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{SystemTime, UNIX_EPOCH};

pub use builder::ProducerBuilder;
use lane::{Lane, Outcome};
use shared::{Shared, State};

use super::Acks;
use super::directory::{Directory, no_partition};
use super::threads::{lock, spawn, wait};
use crate::protocol::record::HEADER_BYTES;
use crate::protocol::types::{Error, ErrorCode, Record};

/// The most that a record's own framing takes, and each of its headers'.
const RECORD_FRAMING_BYTES: usize = 36;
const HEADER_FRAMING_BYTES: usize = 10;

/// Writes to one topic. Threads may share it; dropping it flushes.
///
/// Each partition stores its records in the order of sending. Once a record has failed for good, so do those
/// behind it in its partition and every later call, which leaves no gap: connect a new producer to go on.
pub struct Producer {
    shared: Arc<Shared>,
}

/// A record that the producer has taken. Dropping this does not take it back.
#[derive(Clone, Debug)]
pub struct Delivery {
    partition: i32,
    batch: Outcome,
    place: i32,
}

impl Delivery {
    /// Where the record goes.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// Blocks until the record is acknowledged, and gives its offset: -1 with [`Acks::None`].
    pub fn wait(&self) -> Result<i64, Error> {
        let base = self.batch.wait().clone()?.0;
        Ok(if base < 0 { base } else { base.saturating_add(self.place.into()) })
    }
}

/// A record whose bytes are borrowed.
#[derive(Clone, Copy)]
pub struct Draft<'a> {
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [(&'a [u8], Option<&'a [u8]>)],
}

impl Draft<'_> {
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
        let mut directory = Directory::open(&settings.client, &settings.topic, true)?;
        let identity = (settings.acks == Acks::All).then(|| directory.cluster.init_producer()).transpose()?;
        let sticky_lane = RandomState::new().hash_one(()) as usize % directory.leaders.len();
        let shared = Arc::new(Shared {
            settings,
            topic: directory.topic.clone(),
            identity,
            state: Mutex::new(State { sticky_lane, ..State::default() }),
            has_work: Condvar::new(),
            has_room: Condvar::new(),
            has_trouble: Condvar::new(),
        });
        let producer = Self { shared: shared.clone() };
        supervisor::follow(&shared, &mut lock(&shared.state), &directory)?;
        spawn("ringlane-leaders", move || supervisor::run(&shared, directory))?;
        Ok(producer)
    }

    /// Takes a record for its key's partition. Those without a key stay with one partition for a batch's
    /// worth of bytes. It blocks while the buffer is full.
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
        lock(&self.shared.state).lanes.len() as i32
    }

    /// How many records have been acknowledged.
    pub fn acknowledged(&self) -> u64 {
        lock(&self.shared.state).acknowledged
    }

    /// Blocks until all that was sent before has its outcome. `Ok` means that every record was acknowledged.
    pub fn flush(&self) -> Result<(), Error> {
        let mut state = lock(&self.shared.state);
        let outcomes: Vec<_> = state.lanes.iter().filter_map(Lane::last_outcome).collect();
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
        let timestamp = record.timestamp.unwrap_or_else(Draft::now_ms);
        self.send_draft(
            partition,
            Draft {
                timestamp,
                key: record.key.as_deref(),
                value: record.value.as_deref(),
                headers: &headers,
            },
        )
    }

    pub(crate) fn send_draft(&self, partition: Option<i32>, mut draft: Draft<'_>) -> Result<Delivery, Error> {
        let Shared { settings, identity, .. } = &*self.shared;
        let route = if settings.omit_keys { draft.key.take() } else { draft.key };
        let size_bytes = draft.max_size_bytes();
        let mut state = self.await_room(size_bytes + HEADER_BYTES)?;
        let count = state.lanes.len();
        let index = match (partition, route) {
            (Some(partition), _) => usize::try_from(partition)
                .ok()
                .filter(|index| *index < count)
                .ok_or_else(|| no_partition(&settings.topic, partition, count))?,
            (None, Some(key)) => settings.partitioner.partition_for(key, count as i32) as usize,
            (None, None) => stick(&mut state, size_bytes, settings.batch_bytes),
        };
        let lane = &mut state.lanes[index];
        if lane.open_bytes().is_some_and(|open| open + size_bytes > settings.batch_bytes) {
            lane.seal();
        }
        let (batch, place, added_bytes) = lane.push(&draft, settings.compression, *identity);
        state.buffered_bytes += added_bytes;
        drop(state);
        if place == 0 {
            self.shared.has_work.notify_all();
        }
        Ok(Delivery { partition: index as i32, batch, place })
    }

    fn await_room(&self, size_bytes: usize) -> Result<MutexGuard<'_, State>, Error> {
        let limit = self.shared.settings.buffer_bytes;
        if size_bytes > limit {
            let problem = format!("a record of up to {size_bytes} bytes does not fit the buffer of {limit}");
            return Err(Error::new(ErrorCode::MessageTooLarge, problem));
        }
        let mut state = lock(&self.shared.state);
        while state.failure.is_none() && state.buffered_bytes + size_bytes > limit {
            state.waiters += 1;
            self.shared.has_work.notify_all();
            state = wait(&self.shared.has_room, state, None);
            state.waiters -= 1;
        }
        state.failure.clone().map_or(Ok(state), Err)
    }
}

/// The lane for a record without a key. When it moves on, it passes over those that have no leader.
fn stick(state: &mut State, size_bytes: usize, batch_bytes: usize) -> usize {
    let count = state.lanes.len();
    if state.sticky_bytes == 0 || state.sticky_bytes + size_bytes > batch_bytes {
        let mut others = (1..=count).map(|step| (state.sticky_lane + step) % count);
        let led = others.find(|index| state.lanes[*index].leader.is_some());
        (state.sticky_lane, state.sticky_bytes) = (led.unwrap_or(state.sticky_lane), 0);
    }
    state.sticky_bytes += size_bytes;
    state.sticky_lane
}

impl Drop for Producer {
    fn drop(&mut self) {
        // Whoever wants the outcome has called `flush`.
        self.flush().ok();
        lock(&self.shared.state).is_closed = true;
        self.shared.has_work.notify_all();
        self.shared.has_trouble.notify_one();
    }
}
