//! Taking and leaving the coordinator's seat of a partition, as its leadership comes and goes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::{Hosted, Tenure};
use crate::partition::{Partition, PartitionError};
use crate::shard::{Identity, Shard, TopicRef, unless};
use crate::types::{ErrorCode, LeaderEpoch, PartitionKey};

/// After a failed write, which a full disk will repeat.
const RELOAD_AFTER: Duration = Duration::from_millis(100);
/// So that on a full disk the coordinator spends its time serving reads, and not loading.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(2);
const RETRY_LOAD_AFTER: Duration = Duration::from_secs(10);

type Seat<M> = Result<Rc<Tenure<M>>, ErrorCode>;

/// A seat for each partition of the machine's topic that this shard leads.
pub struct Office<M> {
    seats: RefCell<BTreeMap<PartitionKey, Seat<M>>>,
}

impl<M> Default for Office<M> {
    fn default() -> Self {
        Self { seats: RefCell::default() }
    }
}

/// Frees a seat however its task ends: a tenure holds the shard that holds the seat.
struct Held<'a, M>(&'a Office<M>, PartitionKey);

impl<M> Drop for Held<'_, M> {
    fn drop(&mut self) {
        self.0.seats.borrow_mut().remove(&self.1);
    }
}

impl<M: Hosted> Office<M> {
    pub(super) fn tenure(&self, shard: &Shard, key: PartitionKey) -> Seat<M> {
        led(shard, key).ok_or(ErrorCode::NotCoordinator)?;
        let seat = self.seats.borrow().get(&key).cloned();
        seat.filter(|seat| !seat.as_ref().is_ok_and(|tenure| tenure.is_over()))
            .unwrap_or(Err(ErrorCode::CoordinatorLoadInProgress))
    }

    pub(super) fn tenures(&self) -> Vec<Seat<M>> {
        self.seats.borrow().values().cloned().collect()
    }

    pub(super) fn fill_seats(&self, shard: &Rc<Shard>) {
        let Ok(route) = shard.router.borrow().route(&TopicRef::Name(M::TOPIC.into())) else { return };
        for key in route.owned_by(shard.id).map(|index| route.key(index)) {
            if led(shard, key).is_some() && !self.seats.borrow().contains_key(&key) {
                self.seat(key, Err(ErrorCode::CoordinatorLoadInProgress));
                shard.io.spawn("coordinator's seat", Self::hold(shard.clone(), key, route.owners.len()));
            }
        }
    }

    /// One tenure after another, so that each loads a log which the one before has finished with.
    async fn hold(shard: Rc<Shard>, key: PartitionKey, partitions: usize) {
        let coordinators = shard.layer();
        let office = M::office(&coordinators);
        let (_held, mut has_failed) = (Held(office, key), false);
        while let Some((partition, epoch)) = led(&shard, key) {
            let is_still_led = || partition.leader_epoch().is_ok_and(|now| now == epoch);
            let machine = M::new(&shard.config, partitions);
            let (pause, code) = match Tenure::load(&shard, partition.clone(), epoch, machine).await {
                Ok(tenure) => {
                    tenure.rests_until.set(has_failed.then(|| shard.io.now() + REST_AFTER_FAILURE));
                    office.seat(key, Ok(tenure.clone()));
                    unless(M::attend(tenure.clone()), tenure.serve()).await;
                    (RELOAD_AFTER, ErrorCode::CoordinatorLoadInProgress)
                }
                Err(super::tenure::LoadError::Read(PartitionError::NotLeader)) => continue,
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
fn led(shard: &Shard, key: PartitionKey) -> Option<(Rc<Partition>, LeaderEpoch)> {
    let partition = shard.partition(key).ok()?;
    let epoch = partition.leader_epoch().ok()?;
    let (router, Identity { node, incarnation }) = (shard.router.borrow(), shard.identity());
    let is_shown = router.image().partition(key)?.leader_epoch == epoch
        && router.image().broker(node)?.incarnation == incarnation;
    is_shown.then_some((partition, epoch))
}
