//! Follows the committed records of `_schemas`. They are decoded on another thread.

use std::cell::RefCell;

use bytes::Bytes;

use super::rpc::Unavailable;
use crate::protocol::record::{BatchError, RecordUnpacker};
use crate::protocol::types::{Offset, SCHEMAS_TOPIC, StoredRecord, TopicId};
use crate::registry::records::Change;
use crate::registry::state::State;
use crate::replication::partition::Partition;
use crate::runtime::io::Semaphore;
use crate::shard::Shard;
use crate::storage::log::{IsolationLevel, ReadLimits};

/// Marks this registry's records. Its value is the topic's id, so that a mirrored record does not pass for one.
pub const WRITER_HEADER: &str = "ringlane.registry";
const MAX_UNPACKED_BYTES: usize = 16 << 20;

#[derive(Clone, Default)]
pub struct Replayed {
    pub state: State,
    pub next: Offset,
    /// Whether this registry wrote the last record.
    pub is_last_writer: bool,
    /// The offset after the last record, which markers and skipped offsets may follow.
    pub records_end: Offset,
    skipped_count: u64,
}

pub struct Replay {
    topic: TopicId,
    /// Empty while another thread adds to it.
    current: RefCell<Replayed>,
    lock: Semaphore,
}

impl Replay {
    pub fn new(topic: TopicId) -> Self {
        Self { topic, current: RefCell::default(), lock: Semaphore::new(1) }
    }

    pub fn take(&self) -> Replayed {
        self.current.take()
    }

    /// The state after at least all that is committed now.
    pub async fn catch_up(&self, shard: &Shard, partition: &Partition) -> Result<Replayed, Unavailable> {
        partition.caught_up_high_watermark().map_err(Unavailable::because)?;
        let log = partition.log().map_err(Unavailable::because)?;
        let end = log.visible_end(IsolationLevel::ReadCommitted);
        if self.current.borrow().next < end {
            let _lock = self.lock.acquire(1).await;
            if log.purged_before() > self.current.borrow().next {
                // Tombstones that this state has not seen are gone.
                let stale = self.take();
                shard.io.compute_report(|| drop(stale)).await;
            }
            let next = || self.current.borrow().next.max(log.start_offset());
            while next() < end {
                self.replay_from(shard, partition, next()).await?;
            }
        }
        Ok(self.current.borrow().clone())
    }

    async fn replay_from(
        &self,
        shard: &Shard,
        partition: &Partition,
        from: Offset,
    ) -> Result<(), Unavailable> {
        let records = partition.read_visible(from, ReadLimits::STEP, IsolationLevel::ReadCommitted).await;
        let (records, mut replayed, topic) =
            (records.map_err(Unavailable::because)?, self.take(), self.topic);
        let max_inflated_bytes = shard.config.max_inflated_bytes;
        let replay = move || {
            let (batches, mut from) = (Bytes::from(records.chunks.concat()), from);
            loop {
                let aborted = records.aborted.iter().map(|it| (it.producer, it.first)).collect();
                let unpacker =
                    RecordUnpacker { from, aborted, max_bytes: MAX_UNPACKED_BYTES, max_inflated_bytes };
                let unpacked = unpacker.unpack(&batches)?;
                unpacked.records.iter().for_each(|record| replayed.apply(record, topic));
                if unpacked.records.is_empty() || unpacked.next >= records.next {
                    return Ok::<_, BatchError>(Replayed { next: records.next, ..replayed });
                }
                from = unpacked.next;
            }
        };
        // Not in the registry's own queue, where a slow schema would hold up every look-up.
        let replayed = shard.io.compute_report(replay).await;
        self.current.replace(replayed.map_err(Unavailable::because)?);
        Ok(())
    }
}

impl Replayed {
    /// As in other registries, a record that cannot be used is skipped.
    fn apply(&mut self, StoredRecord { offset, key, value, headers, .. }: &StoredRecord, topic: TopicId) {
        let is_own = |(name, value): &(String, Option<Bytes>)| {
            name == WRITER_HEADER && value.as_deref() == Some(topic.0.as_bytes())
        };
        self.is_last_writer = headers.iter().any(is_own);
        self.records_end = Offset(offset + 1);
        let mut change =
            Change::decode(key.as_deref().unwrap_or_default(), value.as_deref()).map_err(|it| it.to_string());
        if let Ok(Some(Change::Version { value: Some(version), .. })) = &mut change {
            version.is_foreign = !self.is_last_writer;
        }
        if let Err(cause) = change.and_then(|change| change.map_or(Ok(()), |change| self.state.apply(change)))
        {
            self.skipped_count += 1;
            if self.skipped_count.is_power_of_two() {
                tracing::warn!(
                    "the registry skips offset {offset} of {SCHEMAS_TOPIC}: {cause:.200} ({} so far)",
                    self.skipped_count
                );
            }
        }
    }
}
