//! Counts a connection's latest produce and fetch requests whose partitions were all on one shard.

use std::cell::Cell;

use crate::protocol::types::ShardId;

#[derive(Default)]
pub struct OwnerStreak {
    /// `None` after a request that went to several shards.
    owner: Cell<Option<ShardId>>,
    length: Cell<usize>,
}

impl OwnerStreak {
    /// `owners` are the different shards that one request went to.
    pub(in crate::api) fn record(&self, mut owners: impl Iterator<Item = ShardId>) {
        let Some(first) = owners.next() else { return };
        let sole = owners.next().is_none().then_some(first);
        let is_same = self.owner.replace(sole) == sole && sole.is_some();
        self.length.update(|length| if is_same { length.saturating_add(1) } else { 1 });
    }

    /// The one shard that the last `length` requests went to, if there is one.
    pub fn owner_of_last(&self, length: usize) -> Option<ShardId> {
        self.owner.get().filter(|_| self.length.get() >= length)
    }
}
