//! Reading for a reply, with memory that is granted first.
//!
//! The size of the reply's first batch, which comes whole, is not known beforehand. If it does not fit, the
//! fetch gives back all that it holds before it waits for more, so fetches cannot deadlock.

use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;

use super::owner::{self, Allowance, Fetched, Read};
use super::{Fetch, Outcome, Reads, route};
use crate::runtime::io::{BLOCK_BYTES, Permit};
use crate::shard::Sharded;
use crate::shard::{ShardGone, Wanted};

/// Up to this size each owner may fill the whole reply, so that small limits are met as Kafka meets them.
const UNDIVIDED_BYTES: usize = 1 << 20;
/// What each connection can always be sent.
const SMALL_REPLY_BYTES: usize = 32 << 10;
/// How long a fetch that has more to read waits for memory, before it settles for a small reply.
const MEMORY_PATIENCE: Duration = Duration::from_millis(100);
/// The log's usual buffers are no larger. Without room to keep one alive, batches are copied out of it.
const BUFFER_BYTES: usize = (2 << 20) + 2 * BLOCK_BYTES;

type Gathered = (Reads, Vec<Outcome>);

/// A first batch for which its owner had too little memory.
#[derive(Clone, Copy, Default)]
struct FirstBatch {
    place: usize,
    size_bytes: usize,
}

/// How the memory is divided among the owners.
#[derive(Clone, Copy)]
enum Grant {
    Each(usize),
    /// The owner of the first batch gets room for that, and all share the rest.
    Shared(usize, FirstBatch),
}

impl Fetch {
    /// Clients that take no replies can use up the replies' memory, so a small reply does not queue for it.
    pub(super) async fn read_within_budget(&self) -> Result<(Permit, Gathered), ShardGone> {
        let (io, replies) = (&self.ctx.shard.io, &self.ctx.shard.budget.replies);
        let (mut first, mut has_waited) = (FirstBatch::default(), false);
        loop {
            let mut permit = replies.acquire(self.least_bytes() + first.size_bytes).now_or_never();
            if permit.is_none() && first.size_bytes <= SMALL_REPLY_BYTES {
                match self.read_small().await? {
                    Ok(small) if has_waited || is_all(&small.1) => return Ok((replies.overdraw(0), small)),
                    Ok(_) => {}
                    Err(large) => first = large,
                }
            }
            if permit.is_none() {
                let patience =
                    if first.size_bytes > SMALL_REPLY_BYTES { Duration::MAX } else { MEMORY_PATIENCE };
                permit = io.timeout(patience, replies.acquire(self.least_bytes() + first.size_bytes)).await;
                has_waited = true;
            }
            let Some(mut permit) = permit else { continue };
            permit.resize(permit.units() + self.spare_bytes());
            match self.read(self.max_bytes, Grant::Shared(permit.units(), first)).await? {
                Ok(gathered) => return Ok((permit, gathered)),
                Err(large) => first = large,
            }
        }
    }

    fn most_owners(&self) -> usize {
        self.wanted.len().min(self.ctx.shard.count)
    }

    /// Enough for every owner's share of the reply.
    fn least_bytes(&self) -> usize {
        let shares =
            self.max_bytes + self.most_owners().saturating_sub(1) * self.max_bytes.min(UNDIVIDED_BYTES);
        let asked = self.wanted.iter().map(|wanted| wanted.max_bytes).sum();
        shares.min(asked).min(2 * self.ctx.shard.budget.fetch_bytes())
    }

    /// More, so that nothing need be copied, as long as nobody else is short of memory.
    fn spare_bytes(&self) -> usize {
        let (budget, useful) = (&self.ctx.shard.budget, self.max_bytes + self.most_owners() * BUFFER_BYTES);
        let free = budget.replies.capacity().saturating_sub(budget.replies.taken());
        if budget.replies.has_waiters() { 0 } else { useful.min(free / 2) }
    }

    /// Copied into one piece for each partition, so that it keeps no larger buffer alive.
    async fn read_small(&self) -> Result<Result<Gathered, FirstBatch>, ShardGone> {
        let _turn = self.ctx.shard.budget.small_reads.acquire(1).await;
        let mut small =
            self.read(self.max_bytes.min(SMALL_REPLY_BYTES), Grant::Each(SMALL_REPLY_BYTES)).await?;
        for Fetched { records, .. } in small.iter_mut().flat_map(|(_, outcomes)| outcomes).flatten() {
            (records.chunks, records.pinned_bytes) =
                (vec![records.chunks.concat().into()], records.size_bytes);
        }
        Ok(small)
    }

    /// Reads on all owners at once.
    async fn read(&self, max_bytes: usize, grant: Grant) -> Result<Result<Gathered, FirstBatch>, ShardGone> {
        let (reads, mut outcomes) = route(&self.ctx, &self.wanted, self.isolation);
        let share_of = |reads: &Vec<Read>| {
            let share = (max_bytes * reads.len() / self.wanted.len()).max(max_bytes.min(UNDIVIDED_BYTES));
            share.min(reads.iter().map(|read| read.max_bytes).sum())
        };
        let all_shares: u128 = reads.values().map(|reads| share_of(reads).max(1) as u128).sum();
        let asked = reads.iter().map(|(&owner, reads)| {
            let bytes = share_of(reads);
            let pinned_bytes = match grant {
                Grant::Each(granted) => granted,
                Grant::Shared(granted, first) => {
                    let part = (granted - first.size_bytes) as u128 * bytes.max(1) as u128 / all_shares;
                    let has_first = reads.binary_search_by_key(&first.place, |read| read.place).is_ok();
                    part as usize + if has_first { first.size_bytes } else { 0 }
                }
            };
            let (reads, allowance) = (reads.clone(), Allowance { bytes, pinned_bytes });
            self.ctx.services.replicas.ask(owner, move |replicas| owner::read(replicas, reads, allowance))
        });
        for (place, outcome) in try_join_all(asked).await?.into_iter().flatten() {
            outcomes[place] = outcome;
        }
        Ok(hold_to_limits(&self.wanted, max_bytes, &mut outcomes).map(|()| (reads, outcomes)))
    }
}

fn is_all(outcomes: &[Outcome]) -> bool {
    outcomes.iter().flatten().all(|fetched| fetched.records.next >= fetched.end)
}

/// Each owner has read as if it came first. This applies the limits in the request's order.
fn hold_to_limits(wanted: &[Wanted], max_bytes: usize, outcomes: &mut [Outcome]) -> Result<(), FirstBatch> {
    let mut taken_bytes = 0;
    for (place, (wanted, outcome)) in wanted.iter().zip(outcomes).enumerate() {
        let Ok(fetched) = outcome else { continue };
        // The reply's first batch comes whole, or its consumer would be stuck for ever.
        if taken_bytes > 0 {
            fetched.cut_to(wanted.max_bytes.min(max_bytes.saturating_sub(taken_bytes)));
        } else if fetched.records.wanted_bytes > 0 {
            return Err(FirstBatch { place, size_bytes: fetched.records.wanted_bytes });
        }
        taken_bytes += fetched.records.size_bytes;
    }
    Ok(())
}
