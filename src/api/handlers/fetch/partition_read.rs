//! The part of a fetch that runs on the shard that owns the partitions.

use std::rc::Rc;

use futures::future::join_all;

use super::PartitionResult;
use super::rack::ReadAs;
use crate::protocol::record;
use crate::protocol::types::{NodeId, Offset, PartitionKey};
use crate::replication::partition::{FetchOffsets, OnChange, Partition, PartitionError};
use crate::shard::ReplicaManager;
use crate::storage::log::{IsolationLevel, ReadLimits, ReadPattern, Records};

#[derive(Clone)]
pub struct PartitionRead {
    /// The partition's index among all the partitions of the fetch.
    pub request_index: usize,
    pub key: PartitionKey,
    pub offset: Offset,
    pub max_bytes: usize,
    pub isolation: IsolationLevel,
    pub role: ReadAs,
}

/// One shard's share of a response.
#[derive(Clone, Copy)]
pub struct ShardAllowance {
    pub bytes: usize,
    /// The memory that its records may keep alive. It is reserved before the read.
    pub pinned_bytes: usize,
}

pub struct PartitionRecords {
    pub position: FetchOffsets,
    /// The end of what the consumer may see at its isolation level.
    pub end: Offset,
    pub records: Records,
    /// What counts towards `min_bytes`: a partition that holds more than was read counts as full.
    pub ready_bytes: usize,
    /// The follower to read from instead. There are no records then.
    pub preferred_read_replica: Option<NodeId>,
    /// The records are on their way from the bucket.
    pub is_pending: bool,
}

impl PartitionRecords {
    /// Keeps the whole batches that fit `max_bytes`.
    pub fn truncate_to(&mut self, max_bytes: usize) {
        let records = &mut self.records;
        while records.size_bytes > max_bytes {
            let last = records.chunks.pop().expect("the chunks add up to the size");
            records.size_bytes -= last.len();
            let ends = record::batches(&last).flatten().scan(0, |end, (_, batch)| {
                *end += batch.len();
                Some(*end)
            });
            if let Some(len) = ends.take_while(|end| records.size_bytes + end <= max_bytes).last() {
                records.chunks.push(last.slice(..len));
                records.size_bytes += len;
            }
        }
        // A consumer ignores aborted transactions whose batches it was not sent, but they would enlarge the
        // response.
        if records.chunks.is_empty() {
            records.aborted.clear();
        }
    }
}

pub async fn read(
    replicas: Rc<ReplicaManager>,
    reads: Vec<PartitionRead>,
    mut left: ShardAllowance,
) -> Vec<(usize, PartitionResult)> {
    let (mut outcomes, mut pacer) = (Vec::with_capacity(reads.len()), replicas.shard.io.pacer());
    let (mut at_least_one, mut unconfirmed) = (true, Vec::new());
    for read in reads {
        let limits = ReadLimits {
            max_bytes: read.max_bytes.min(left.bytes),
            at_least_one,
            max_pinned_bytes: left.pinned_bytes,
            is_pinned_limit_strict: true,
            pattern: ReadPattern::Sequential,
        };
        let outcome = async {
            let partition = replicas.partition(read.key)?;
            let fetched = read_one(&partition, &read, limits).await;
            if partition.leads_without_lease() {
                let (index, epoch) = (outcomes.len(), partition.leader_epoch()?);
                unconfirmed.push(async move { (index, partition.confirm_read(epoch).await) });
            }
            fetched
        };
        let outcome = outcome.await;
        if matches!((&read.role, &outcome), (ReadAs::Follower, Err(PartitionError::NotLeader))) {
            replicas.report_to_leader(read.key);
        }
        if let Ok(PartitionRecords { records, .. }) = &outcome {
            left.bytes = left.bytes.saturating_sub(records.size_bytes);
            left.pinned_bytes = left.pinned_bytes.saturating_sub(records.pinned_bytes);
            at_least_one &= records.size_bytes == 0 && records.wanted_bytes == 0;
        }
        outcomes.push((read.request_index, outcome.map_err(|error| error.code())));
        pacer.pace().await;
    }
    // Confirm leadership. A replaced leader would report a stale end offset, or reject a valid offset as out
    // of range.
    for (index, confirmed) in join_all(unconfirmed).await {
        if let Err(error) = confirmed {
            outcomes[index].1 = Err(error.code());
        }
    }
    outcomes
}

async fn read_one(
    partition: &Partition,
    read: &PartitionRead,
    limits: ReadLimits,
) -> Result<PartitionRecords, PartitionError> {
    let log = partition.log()?;
    let preferred_read_replica = match &read.role {
        ReadAs::DistantLeader { nearby, spread } => {
            partition.choose_read_replica(nearby, read.offset, *spread)
        }
        ReadAs::Leader | ReadAs::Follower => None,
    };
    let records = match read.role {
        _ if preferred_read_replica.is_some() => Ok(Records::empty_at(read.offset)),
        ReadAs::Follower => partition.read_as_follower(read.offset, limits, read.isolation).await,
        _ => partition.read_visible(read.offset, limits, read.isolation).await,
    };
    let is_pending = matches!(&records, Err(PartitionError::Log(error)) if error.is_pending());
    let records = if is_pending { Records::empty_at(read.offset) } else { records? };
    let position = partition.fetch_offsets()?;
    let end = log.visible_end(read.isolation);
    let has_more = records.next < end && !is_pending;
    let ready_bytes = if has_more { records.size_bytes.max(read.max_bytes) } else { records.size_bytes };
    Ok(PartitionRecords { position, end, records, ready_bytes, preferred_read_replica, is_pending })
}

/// A partition, the offsets that a fetch has seen there, and what to call when they change.
pub type PartitionWatch = (PartitionKey, FetchOffsets, OnChange);

pub fn watch(replicas: &ReplicaManager, watches: Vec<PartitionWatch>) {
    for (key, seen, on_change) in watches {
        replicas.partition(key).map_or_else(|_| on_change(), |partition| partition.watch(seen, &on_change));
    }
}
