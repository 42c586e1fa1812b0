//! Reads the records of a Fetch response within the shard's memory budget. Memory is reserved before reading.
//!
//! The first batch of a response is always sent whole, and its size is not known in advance. If it does not
//! fit, the fetch releases all of its memory before it waits for more, so fetches cannot deadlock.

use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;

use super::partition_read::{self, PartitionRead, PartitionRecords, ShardAllowance};
use super::{FetchOperation, PartitionResult, ReadsByShard, route};
use crate::runtime::io::{BLOCK_BYTES, Permit};
use crate::shard::{PartitionToFetch, ShardGone, Sharded};

/// Up to this size, each shard may fill the whole response, so that small limits behave as they do in Kafka.
const UNDIVIDED_BYTES: usize = 1 << 20;
/// A response of this size can be sent even when the memory budget is exhausted.
const SMALL_RESPONSE_BYTES: usize = 32 << 10;
/// How long a fetch that has more to read waits for memory before it sends a small response.
const MEMORY_TIMEOUT: Duration = Duration::from_millis(100);
/// The largest of the log's usual buffers. Without the memory to keep one alive, batches are copied out of
/// it.
const BUFFER_BYTES: usize = (2 << 20) + 2 * BLOCK_BYTES;

type ReadResults = (ReadsByShard, Vec<PartitionResult>);

/// A first batch that did not fit the memory granted to its shard.
#[derive(Clone, Copy, Default)]
struct FirstBatch {
    request_index: usize,
    size_bytes: usize,
}

/// How the reserved memory is divided among the shards.
#[derive(Clone, Copy)]
enum MemoryGrant {
    Each(usize),
    /// The shard with the first batch gets that batch's size, and all shards share the rest.
    Shared(usize, FirstBatch),
}

impl FetchOperation {
    /// Clients that do not read their responses can exhaust the budget, so a small response does not wait for
    /// it.
    pub(super) async fn read_within_budget(&self) -> Result<(Permit, ReadResults), ShardGone> {
        let (io, replies) = (&self.ctx.shard.io, &self.ctx.shard.budget.responses);
        let (mut first, mut has_waited) = (FirstBatch::default(), false);
        loop {
            let mut permit = replies.acquire(self.required_bytes() + first.size_bytes).now_or_never();
            if permit.is_none() && first.size_bytes <= SMALL_RESPONSE_BYTES {
                match self.read_small().await? {
                    Ok(small) if has_waited || reaches_every_end(&small.1) => {
                        return Ok((replies.overdraw(0), small));
                    }
                    Ok(_) => {}
                    Err(large) => first = large,
                }
            }
            if permit.is_none() {
                let timeout =
                    if first.size_bytes > SMALL_RESPONSE_BYTES { Duration::MAX } else { MEMORY_TIMEOUT };
                permit = io.timeout(timeout, replies.acquire(self.required_bytes() + first.size_bytes)).await;
                has_waited = true;
            }
            let Some(mut permit) = permit else { continue };
            permit.resize(permit.units() + self.spare_bytes());
            match self.read(self.max_bytes(), MemoryGrant::Shared(permit.units(), first)).await? {
                Ok(gathered) => return Ok((permit, gathered)),
                Err(large) => first = large,
            }
        }
    }

    fn max_owner_count(&self) -> usize {
        self.wanted.len().min(self.ctx.shard.count)
    }

    /// Enough memory for every shard's share of the response.
    fn required_bytes(&self) -> usize {
        let shares = self.max_bytes()
            + self.max_owner_count().saturating_sub(1) * self.max_bytes().min(UNDIVIDED_BYTES);
        let asked = self.wanted.iter().map(|wanted| wanted.max_bytes).sum();
        shares.min(asked).min(2 * self.ctx.shard.budget.max_fetch_bytes())
    }

    /// Extra memory that avoids copying batches. It is taken only while no other request waits for memory.
    fn spare_bytes(&self) -> usize {
        let (budget, useful) =
            (&self.ctx.shard.budget, self.max_bytes() + self.max_owner_count() * BUFFER_BYTES);
        let free = budget.responses.capacity().saturating_sub(budget.responses.taken());
        if budget.responses.has_waiters() { 0 } else { useful.min(free / 2) }
    }

    /// Each partition's records are copied into a buffer of their own, so that they keep no larger buffer
    /// alive.
    async fn read_small(&self) -> Result<Result<ReadResults, FirstBatch>, ShardGone> {
        let _permit = self.ctx.shard.budget.small_reads.acquire(1).await;
        let mut small = self
            .read(self.max_bytes().min(SMALL_RESPONSE_BYTES), MemoryGrant::Each(SMALL_RESPONSE_BYTES))
            .await?;
        for PartitionRecords { records, .. } in small.iter_mut().flat_map(|(_, outcomes)| outcomes).flatten()
        {
            (records.chunks, records.pinned_bytes) =
                (vec![records.chunks.concat().into()], records.size_bytes);
        }
        Ok(small)
    }

    /// Reads on all owning shards concurrently.
    async fn read(
        &self,
        max_bytes: usize,
        grant: MemoryGrant,
    ) -> Result<Result<ReadResults, FirstBatch>, ShardGone> {
        let (reads, mut outcomes) = route(self);
        let share_of = |reads: &Vec<PartitionRead>| {
            let share = (max_bytes * reads.len() / self.wanted.len()).max(max_bytes.min(UNDIVIDED_BYTES));
            share.min(reads.iter().map(|read| read.max_bytes).sum())
        };
        let all_shares: u128 = reads.values().map(|reads| share_of(reads).max(1) as u128).sum();
        let asked = reads.iter().map(|(&owner, reads)| {
            let bytes = share_of(reads);
            let pinned_bytes = match grant {
                MemoryGrant::Each(granted) => granted,
                MemoryGrant::Shared(granted, first) => {
                    let part = (granted - first.size_bytes) as u128 * bytes.max(1) as u128 / all_shares;
                    let has_first =
                        reads.binary_search_by_key(&first.request_index, |read| read.request_index).is_ok();
                    part as usize + if has_first { first.size_bytes } else { 0 }
                }
            };
            let (reads, allowance) = (reads.clone(), ShardAllowance { bytes, pinned_bytes });
            self.ctx
                .services
                .replicas
                .ask(owner, move |replicas| partition_read::read(replicas, reads, allowance))
        });
        for (request_index, outcome) in try_join_all(asked).await?.into_iter().flatten() {
            outcomes[request_index] = outcome;
        }
        Ok(apply_size_limits(&self.wanted, max_bytes, &mut outcomes).map(|()| (reads, outcomes)))
    }
}

fn reaches_every_end(outcomes: &[PartitionResult]) -> bool {
    outcomes.iter().flatten().all(|fetched| fetched.records.next >= fetched.end)
}

/// Each shard has read as if its partitions came first. This applies the size limits in the request's order.
fn apply_size_limits(
    wanted: &[PartitionToFetch],
    max_bytes: usize,
    outcomes: &mut [PartitionResult],
) -> Result<(), FirstBatch> {
    let mut taken_bytes = 0;
    for (request_index, (wanted, outcome)) in wanted.iter().zip(outcomes).enumerate() {
        let Ok(fetched) = outcome else { continue };
        // The first batch of a response is sent whole, or a consumer could never get past a large batch.
        if taken_bytes > 0 {
            fetched.truncate_to(wanted.max_bytes.min(max_bytes.saturating_sub(taken_bytes)));
        } else if fetched.records.wanted_bytes > 0 {
            return Err(FirstBatch { request_index, size_bytes: fetched.records.wanted_bytes });
        }
        taken_bytes += fetched.records.size_bytes;
    }
    Ok(())
}
