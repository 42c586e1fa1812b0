//! Runs a query on each partition of a request, with one message to each owning shard, and gathers the
//! results.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;

use crate::api::ConnectionContext;
use crate::protocol::types::{PartitionKey, ShardId};
use crate::shard::{ReplicaManager, ShardGone, Sharded};

/// A topic's index in the response, and a partition's index within that topic.
pub type ResponseSlot = (usize, usize);

/// The query for each partition, grouped by owning shard.
pub struct ScatterGather<Q>(BTreeMap<ShardId, Vec<(ResponseSlot, PartitionKey, Q)>>);

impl<Q: Send + 'static> ScatterGather<Q> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn add(&mut self, slot: ResponseSlot, (owner, key): (ShardId, PartitionKey), query: Q) {
        self.0.entry(owner).or_default().push((slot, key, query));
    }

    /// Each shard handles its partitions one after another.
    pub async fn run<A, F>(
        self,
        ctx: &ConnectionContext,
        handle: impl Fn(Rc<ReplicaManager>, PartitionKey, Q) -> F + Copy + Send + 'static,
    ) -> Result<Vec<(ResponseSlot, A)>, ShardGone>
    where
        A: Send + 'static,
        F: Future<Output = A> + 'static,
    {
        let sequentially = move |replicas: Rc<ReplicaManager>,
                                 queries: Vec<(ResponseSlot, PartitionKey, Q)>| async move {
            let (mut results, mut pacer) = (Vec::with_capacity(queries.len()), replicas.shard.io.pacer());
            for (slot, key, query) in queries {
                results.push((slot, handle(replicas.clone(), key, query).await));
                pacer.pace().await;
            }
            results
        };
        self.run_by_owner(ctx, sequentially).await
    }

    /// Each shard gets all of its partitions in one call.
    pub async fn run_by_owner<A, F>(
        self,
        ctx: &ConnectionContext,
        handle_all: impl FnOnce(Rc<ReplicaManager>, Vec<(ResponseSlot, PartitionKey, Q)>) -> F
        + Copy
        + Send
        + 'static,
    ) -> Result<Vec<(ResponseSlot, A)>, ShardGone>
    where
        A: Send + 'static,
        F: Future<Output = Vec<(ResponseSlot, A)>> + 'static,
    {
        let calls = (self.0.into_iter()).map(|(owner, queries)| {
            ctx.services.replicas.ask(owner, move |replicas| handle_all(replicas, queries))
        });
        Ok(try_join_all(calls).await?.into_iter().flatten().collect())
    }
}
