//! Asking the owners of a request's partitions: one message to each shard, and an answer for each partition.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;

use super::Context;
use crate::protocol::types::{PartitionKey, ShardId};
use crate::shard::ReplicaManager;
use crate::shard::ShardGone;
use crate::shard::Sharded;

/// A topic's place in the reply, and a partition's place in that.
pub type Place = (usize, usize);

/// What is to be asked of each partition.
pub struct ScatterGather<Q>(BTreeMap<ShardId, Vec<(Place, PartitionKey, Q)>>);

impl<Q: Send + 'static> ScatterGather<Q> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn add(&mut self, place: Place, (owner, key): (ShardId, PartitionKey), question: Q) {
        self.0.entry(owner).or_default().push((place, key, question));
    }

    /// Each owner takes its partitions one after another.
    pub async fn run<A, F>(
        self,
        ctx: &Context,
        answer: impl Fn(Rc<ReplicaManager>, PartitionKey, Q) -> F + Copy + Send + 'static,
    ) -> Result<Vec<(Place, A)>, ShardGone>
    where
        A: Send + 'static,
        F: Future<Output = A> + 'static,
    {
        let in_turn = move |replicas: Rc<ReplicaManager>, errands: Vec<(Place, PartitionKey, Q)>| async move {
            let (mut answers, mut pacer) = (Vec::with_capacity(errands.len()), replicas.shard.io.pacer());
            for (place, key, question) in errands {
                answers.push((place, answer(replicas.clone(), key, question).await));
                pacer.pace().await;
            }
            answers
        };
        self.run_by_owner(ctx, in_turn).await
    }

    /// Each owner gets all of its partitions at once.
    pub async fn run_by_owner<A, F>(
        self,
        ctx: &Context,
        answer_all: impl FnOnce(Rc<ReplicaManager>, Vec<(Place, PartitionKey, Q)>) -> F + Copy + Send + 'static,
    ) -> Result<Vec<(Place, A)>, ShardGone>
    where
        A: Send + 'static,
        F: Future<Output = Vec<(Place, A)>> + 'static,
    {
        let asked = (self.0.into_iter()).map(|(owner, errands)| {
            ctx.services.replicas.ask(owner, move |replicas| answer_all(replicas, errands))
        });
        Ok(try_join_all(asked).await?.into_iter().flatten().collect())
    }
}
