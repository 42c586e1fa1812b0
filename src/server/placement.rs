//! Decides when a client's connection moves to another shard.
//!
//! A connection whose partitions are all on one shard moves there, which saves two messages between threads for
//! each request. That must not pile the clients of one busy partition onto one core. So a shard takes a connection
//! only while it has CPU time to spare, and sends those that it took back to their first shards once it has none.

use std::cell::Cell;
use std::time::Duration;

use crate::api::ConnectionContext;
use crate::protocol::types::ShardId;
use crate::runtime::io::Instant;
use crate::shard::Sharded;

/// How many requests in a row must go to one shard.
const MIN_STREAK: usize = 64;
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
/// Otherwise a connection that keeps a core busy by itself would go back and forth.
const STAY_AFTER_OVERLOAD: Duration = Duration::from_secs(60);
const MAX_LOAD_TO_TAKE: f64 = 0.5;
const MAX_LOAD_TO_KEEP: f64 = 0.9;

pub struct Placement {
    /// The shard that the acceptor chose.
    home: ShardId,
    next_review: Cell<Instant>,
}

impl Placement {
    pub fn new(home: ShardId, now: Instant) -> Self {
        Self { home, next_review: Cell::new(now) }
    }

    /// The shard to move to, if any. Call it before a request is read.
    pub async fn review(&self, ctx: &ConnectionContext) -> Option<ShardId> {
        let shard = &ctx.shard;
        let owner = ctx.owners.owner_of_last(MIN_STREAK).filter(|&owner| owner != shard.id);
        let now = (owner.is_some() || shard.id != self.home).then(|| shard.io.now())?;
        if now < self.next_review.get() {
            return None;
        }
        let mut owner_load = None;
        if let Some(owner) = owner {
            let load = ctx.services.call(owner, |services| services.shard.cpu_load.sample()).await;
            owner_load = load.ok().flatten().map(|load| (owner, load));
        }
        self.choose(shard.id, owner_load, || shard.cpu_load.sample(), now)
    }

    fn choose(
        &self,
        here: ShardId,
        owner_load: Option<(ShardId, f64)>,
        own_load: impl FnOnce() -> Option<f64>,
        now: Instant,
    ) -> Option<ShardId> {
        self.next_review.set(now + REVIEW_INTERVAL);
        match owner_load {
            Some((owner, load)) if load < MAX_LOAD_TO_TAKE => Some(owner),
            _ if here != self.home && own_load()? > MAX_LOAD_TO_KEEP => {
                self.next_review.set(now + STAY_AFTER_OVERLOAD);
                Some(self.home)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_shard_takes_no_connection_and_an_overloaded_one_sends_them_home() {
        let (home, owner, now) = (ShardId(0), ShardId(1), Instant::now());
        let placement = Placement::new(home, now);
        assert_eq!(placement.choose(home, Some((owner, 0.6)), || Some(1.0), now), None);
        assert_eq!(placement.choose(home, Some((owner, 0.4)), || Some(1.0), now), Some(owner));
        assert_eq!(placement.choose(owner, None, || Some(0.8), now), None);
        assert_eq!(placement.next_review.get(), now + REVIEW_INTERVAL);
        assert_eq!(placement.choose(owner, None, || Some(0.95), now), Some(home));
        assert_eq!(placement.next_review.get(), now + STAY_AFTER_OVERLOAD);
    }
}
