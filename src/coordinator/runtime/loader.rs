//! Taking and leaving the coordinator's seat of a partition, as its leadership comes and goes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::{CoordinatorContext, Coordinators, Hosted};
use crate::protocol::types::{ErrorCode, LeaderEpoch, PartitionKey};
use crate::replication::partition::{Partition, PartitionError};
use crate::runtime::io::unless;
use crate::shard::{Identity, ReplicaManager, TopicRef};

/// After a failed write, which a full disk will repeat.
const RELOAD_AFTER: Duration = Duration::from_millis(100);
/// So that on a full disk the coordinator spends its time serving reads, and not loading.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(2);
const RETRY_LOAD_AFTER: Duration = Duration::from_secs(10);

type Seat<M> = Result<Rc<CoordinatorContext<M>>, ErrorCode>;

/// A seat for each partition of the machine's topic that this shard leads.
pub struct CoordinatorRuntime<M> {
    seats: RefCell<BTreeMap<PartitionKey, Seat<M>>>,
}

impl<M> Default for CoordinatorRuntime<M> {
    fn default() -> Self {
        Self { seats: RefCell::default() }
    }
}

/// Frees a seat however its task ends.
struct Held<'a, M>(&'a CoordinatorRuntime<M>, PartitionKey);

impl<M> Drop for Held<'_, M> {
    fn drop(&mut self) {
        self.0.seats.borrow_mut().remove(&self.1);
    }
}

impl<M: Hosted> CoordinatorRuntime<M> {
    pub(super) fn tenure(&self, replicas: &ReplicaManager, key: PartitionKey) -> Seat<M> {
        led(replicas, key).ok_or(ErrorCode::NotCoordinator)?;
        let seat = self.seats.borrow().get(&key).cloned();
        seat.filter(|seat| !seat.as_ref().is_ok_and(|tenure| tenure.is_over()))
            .unwrap_or(Err(ErrorCode::CoordinatorLoadInProgress))
    }

    pub(super) fn tenures(&self) -> Vec<Seat<M>> {
        self.seats.borrow().values().cloned().collect()
    }

    pub(super) fn fill_seats(&self, coordinators: &Rc<Coordinators>) {
        let Coordinators { shard, replicas, .. } = &**coordinators;
        let Ok(route) = shard.router.borrow().route(&TopicRef::Name(M::TOPIC.into())) else { return };
        for key in route.owned_by(shard.id).map(|index| route.key(index)) {
            if led(replicas, key).is_some() && !self.seats.borrow().contains_key(&key) {
                self.seat(key, Err(ErrorCode::CoordinatorLoadInProgress));
                shard
                    .io
                    .spawn("coordinator's seat", Self::hold(coordinators.clone(), key, route.owners.len()));
            }
        }
    }

    /// One tenure after another, so that each loads a log which the one before has finished with.
    async fn hold(coordinators: Rc<Coordinators>, key: PartitionKey, partitions: usize) {
        let Coordinators { shard, replicas, .. } = &*coordinators;
        let commit_timeout = Duration::from_millis(M::commit_timeout_ms(&shard.config));
        let office = M::office(&coordinators);
        let (_held, mut has_failed) = (Held(office, key), false);
        while let Some((partition, epoch)) = led(replicas, key) {
            let is_still_led = || partition.leader_epoch().is_ok_and(|now| now == epoch);
            let machine = M::new(&shard.config, partitions);
            let (pause, code) = match CoordinatorContext::load(
                shard,
                partition.clone(),
                epoch,
                commit_timeout,
                machine,
            )
            .await
            {
                Ok(tenure) => {
                    tenure.rests_until.set(has_failed.then(|| shard.io.now() + REST_AFTER_FAILURE));
                    office.seat(key, Ok(tenure.clone()));
                    unless(M::attend(coordinators.clone(), tenure.clone()), tenure.serve()).await;
                    (RELOAD_AFTER, ErrorCode::CoordinatorLoadInProgress)
                }
                Err(super::context::LoadError::Read(PartitionError::NotLeader)) => continue,
                Err(error) => {
                    tracing::error!("cannot load {}-{}: {error}", M::TOPIC, key.index);
                    (RETRY_LOAD_AFTER, ErrorCode::CoordinatorNotAvailable)
                }
            };
            has_failed = is_still_led();
            office.seat(key, Err(code));
            shard.io.timeout(pause, partition.changed.until(|| !is_still_led())).await;
        }
    }

    fn seat(&self, key: PartitionKey, seat: Seat<M>) {
        self.seats.borrow_mut().insert(key, seat);
    }
}

/// Roles change before the image does. A coordinator waits for both, so that it knows every topic that
/// its predecessor knew.
fn led(replicas: &ReplicaManager, key: PartitionKey) -> Option<(Rc<Partition>, LeaderEpoch)> {
    let (shard, partition) = (&replicas.shard, replicas.partition(key).ok()?);
    let epoch = partition.leader_epoch().ok()?;
    let (router, Identity { node, incarnation }) = (shard.router.borrow(), shard.identity());
    let is_shown = router.image().partition(key)?.leader_epoch == epoch
        && router.image().broker(node)?.incarnation == incarnation;
    is_shown.then_some((partition, epoch))
}
