//! Runs share partitions on the shards that lead their logs, and connects them to their groups' coordinators.
//!
//! A share partition is loaded when a worker asks for it, or when its coordinator finds that it has unsettled
//! records. It ends with the leader epoch, when it is fenced, or when it has been idle for a while.

mod acquisition;
mod dead_letters;
mod holds;
mod leader;
mod lifecycle;
mod messages;
mod persister;
mod requests;
mod rpc;
mod staged_records;
mod staging;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use acquisition::AcquisitionLimits;
use futures::future::join_all;
use leader::ShareLeader;
#[cfg(any(test, fuzzing))]
pub use messages::fuzz;
use messages::{ShareRpc, ShareRpcResult};
pub use requests::{ShareOutcome, ShareRequest, ShareWork};

use super::Coordinators;
use super::rpc::RpcConnections;
use crate::cluster::peer::LinkPurpose;
use crate::protocol::types::{NodeId, PartitionKey};
use crate::runtime::io::Semaphore;
use crate::shard::Shard;

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
const KEEP_LOADED_INTERVAL: Duration = Duration::from_secs(5);

/// A partition, and a group's id.
type SharePartitionKey = (PartitionKey, Arc<str>);

pub(super) struct SharePartitions {
    leaders: RefCell<BTreeMap<SharePartitionKey, Rc<ShareLeader>>>,
    load_count: Cell<u64>,
    /// For unfinished records, at their leaders and their coordinators. The caches shrink by what is taken.
    record_memory: Semaphore,
    /// For share sessions, and for share partitions without their records. The two have one capacity in common.
    entry_memory: Semaphore,
    connections: RpcConnections<ShareRpc, ShareRpcResult>,
    /// So that each pause is logged once.
    is_retention_paused: Cell<bool>,
}

impl SharePartitions {
    pub fn new(shard: &Shard) -> Self {
        Self {
            leaders: RefCell::default(),
            load_count: Cell::new(0),
            record_memory: Semaphore::new(shard.budget.max_share_state_bytes() / 8 * 7),
            entry_memory: Semaphore::new(shard.budget.max_share_state_bytes()),
            connections: RpcConnections::new(LinkPurpose::ShareGroups),
            is_retention_paused: Cell::default(),
        }
    }

    fn used_bytes(&self) -> usize {
        self.record_memory.taken() + self.entry_memory.taken()
    }

    fn is_short_of_memory(&self) -> bool {
        self.used_bytes() >= self.record_memory.capacity()
    }
}

impl Coordinators {
    pub fn share_entry_memory(&self) -> &Semaphore {
        &self.share.entry_memory
    }

    /// Records never take the last eighth, even if a failover has brought more of them: only workers can free them.
    pub fn has_room_for_share_entries(&self, bytes: usize) -> bool {
        let SharePartitions { record_memory: records, entry_memory: entries, .. } = &self.share;
        records.taken().min(records.capacity()) + entries.taken() + bytes <= entries.capacity()
    }

    pub(super) async fn maintain_share_partitions(self: Rc<Self>) {
        let (io, mut stored_states) = (&self.shard.io, self.share.record_memory.overdraw(0));
        let mut next_keep_loaded = io.now();
        while io.timeout(MAINTENANCE_INTERVAL, self.shard.stopping.wait()).await.is_none() {
            let coordinators = self.groups.all_slots().into_iter().flatten();
            stored_states
                .resize(coordinators.map(|it| it.step(|groups, _| groups.share_state_bytes())).sum());
            self.replicas.log_manager.lend_cache(self.share.used_bytes());
            if stored_states.units() > 0 && io.now() >= next_keep_loaded {
                next_keep_loaded = io.now() + KEEP_LOADED_INTERVAL;
                io.spawn("share keep-loaded", self.clone().send_keep_loaded());
            }
        }
    }

    /// Locks must time out, and dead letters must be written, even if no worker comes back after a failover.
    async fn send_keep_loaded(self: Rc<Self>) {
        let (image, mut by_leader) =
            (self.shard.router.borrow().image().clone(), BTreeMap::<NodeId, Vec<_>>::new());
        for coordinator in self.groups.all_slots().into_iter().flatten() {
            for (group, key) in coordinator.step(|groups, _| groups.unsettled_share_partitions()) {
                let Some(leader) = image.partition(key).and_then(|state| state.leader) else { continue };
                by_leader.entry(leader).or_default().push((group, key));
            }
        }
        join_all(
            by_leader.into_iter().map(|(leader, all)| self.call_for_share(leader, ShareRpc::KeepLoaded(all))),
        )
        .await;
    }
}
