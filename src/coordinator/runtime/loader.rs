//! Loads and unloads coordinators as this shard gains and loses the leadership of their state partitions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::context::LoadError;
use super::{CoordinatorContext, Coordinators, HostedStateMachine};
use crate::protocol::types::{ErrorCode, LeaderEpoch, PartitionKey};
use crate::replication::partition::{Partition, PartitionError};
use crate::runtime::io::unless;
use crate::shard::{NodeIdentity, ReplicaManager, TopicRef};

/// The pause before a reload after a failed write. On a full disk the next write would fail too.
const RELOAD_AFTER: Duration = Duration::from_millis(100);
/// How long writes are refused after such a reload, so that on a full disk the coordinator serves reads
/// instead of reloading all the time.
const REFUSE_WRITES_FOR: Duration = Duration::from_secs(2);
const RETRY_LOAD_AFTER: Duration = Duration::from_secs(10);

/// A loaded coordinator, or the error that requests get while there is none.
type CoordinatorSlot<M> = Result<Rc<CoordinatorContext<M>>, ErrorCode>;

/// Holds a slot for each partition of the state machine's topic that this shard leads.
pub struct CoordinatorRuntime<M> {
    slots: RefCell<BTreeMap<PartitionKey, CoordinatorSlot<M>>>,
}

impl<M> Default for CoordinatorRuntime<M> {
    fn default() -> Self {
        Self { slots: RefCell::default() }
    }
}

/// Frees a slot however its task ends.
struct SlotGuard<'a, M>(&'a CoordinatorRuntime<M>, PartitionKey);

impl<M> Drop for SlotGuard<'_, M> {
    fn drop(&mut self) {
        self.0.slots.borrow_mut().remove(&self.1);
    }
}

impl<M: HostedStateMachine> CoordinatorRuntime<M> {
    pub(super) fn coordinator_of(&self, replicas: &ReplicaManager, key: PartitionKey) -> CoordinatorSlot<M> {
        if led_partition(replicas, key).is_none() {
            // This node may be named as coordinator before it has opened a new state partition. librdkafka
            // passes NOT_COORDINATOR on to the application.
            let router = replicas.shard.router.borrow();
            return Err(match router.image().partition(key) {
                Some(state) if router.is_opening_as_leader(state) => ErrorCode::CoordinatorLoadInProgress,
                _ => ErrorCode::NotCoordinator,
            });
        }
        let slot = self.slots.borrow().get(&key).cloned();
        slot.filter(|slot| !slot.as_ref().is_ok_and(|coordinator| coordinator.has_resigned()))
            .unwrap_or(Err(ErrorCode::CoordinatorLoadInProgress))
    }

    pub(super) fn all_slots(&self) -> Vec<CoordinatorSlot<M>> {
        self.slots.borrow().values().cloned().collect()
    }

    pub(super) fn loaded(&self) -> Vec<(PartitionKey, Rc<CoordinatorContext<M>>)> {
        self.slots.borrow().iter().filter_map(|(&key, slot)| Some((key, slot.clone().ok()?))).collect()
    }

    pub(super) fn load_newly_led(&self, coordinators: &Rc<Coordinators>) {
        let Coordinators { shard, replicas, .. } = &**coordinators;
        let Ok(route) = shard.router.borrow().route(&TopicRef::Name(M::TOPIC.into())) else { return };
        for key in route.owned_by(shard.id).map(|index| route.key(index)) {
            if led_partition(replicas, key).is_some() && !self.slots.borrow().contains_key(&key) {
                self.set_slot(key, Err(ErrorCode::CoordinatorLoadInProgress));
                let task = Self::load_while_leader(coordinators.clone(), key, route.owners.len());
                shard.io.spawn("coordinator loader", task);
            }
        }
    }

    /// Loads one coordinator after another for as long as this shard leads the partition. Each load starts
    /// only after the previous coordinator has finished writing.
    async fn load_while_leader(coordinators: Rc<Coordinators>, key: PartitionKey, partitions: usize) {
        let Coordinators { shard, replicas, .. } = &*coordinators;
        let commit_timeout = Duration::from_millis(M::commit_timeout_ms(&shard.config));
        let runtime = M::runtime(&coordinators);
        let (_guard, mut has_failed) = (SlotGuard(runtime, key), false);
        while let Some((partition, epoch)) = led_partition(replicas, key) {
            let is_still_led = || partition.leader_epoch().is_ok_and(|now| now == epoch);
            let state_machine = M::new(&shard.config, partitions);
            let loaded =
                CoordinatorContext::load(shard, partition.clone(), epoch, commit_timeout, state_machine)
                    .await;
            let (pause, code) = match loaded {
                Ok(coordinator) => {
                    let writable_at = has_failed.then(|| shard.io.now() + REFUSE_WRITES_FOR);
                    coordinator.refuses_writes_until.set(writable_at);
                    runtime.set_slot(key, Ok(coordinator.clone()));
                    unless(
                        M::run_background_work(coordinators.clone(), coordinator.clone()),
                        coordinator.serve(),
                    )
                    .await;
                    (RELOAD_AFTER, ErrorCode::CoordinatorLoadInProgress)
                }
                Err(LoadError::Read(PartitionError::NotLeader)) => continue,
                Err(error) => {
                    tracing::error!("cannot load {}-{}: {error}", M::TOPIC, key.index);
                    (RETRY_LOAD_AFTER, ErrorCode::CoordinatorNotAvailable)
                }
            };
            has_failed = is_still_led();
            runtime.set_slot(key, Err(code));
            shard.io.timeout(pause, partition.changed.until(|| !is_still_led())).await;
        }
    }

    fn set_slot(&self, key: PartitionKey, slot: CoordinatorSlot<M>) {
        self.slots.borrow_mut().insert(key, slot);
    }
}

/// Returns the partition and its leader epoch if this shard leads it, and the metadata image shows that too.
/// Roles change before the image does. A coordinator waits for both, so that it knows every topic that its
/// predecessor knew.
fn led_partition(replicas: &ReplicaManager, key: PartitionKey) -> Option<(Rc<Partition>, LeaderEpoch)> {
    let (shard, partition) = (&replicas.shard, replicas.partition(key).ok()?);
    let epoch = partition.leader_epoch().ok()?;
    let (router, NodeIdentity { node, incarnation }) = (shard.router.borrow(), shard.identity());
    let is_in_image = router.image().partition(key)?.leader_epoch == epoch
        && router.image().broker(node)?.incarnation == incarnation;
    is_in_image.then_some((partition, epoch))
}
