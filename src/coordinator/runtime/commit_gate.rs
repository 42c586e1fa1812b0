//! Holds back commit markers for the moment in which a restore point is cut.
//!
//! Once every commit that had begun has all of its markers, and no other may begin, each transaction is committed in
//! all of its partitions or in none.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::{CoordinatorContext, Coordinators};
use crate::coordinator::transaction::TransactionCoordinator;
use crate::protocol::types::PartitionKey;
use crate::runtime::io::{Instant, Io, Signal};

/// A hold ends by itself after this time, in case the controller has failed.
const MAX_HOLD: Duration = Duration::from_secs(2);
/// The limit on the wait for the commits that have begun.
const MAX_DRAIN: Duration = Duration::from_millis(500);

struct Hold {
    id: u64,
    until: Instant,
    /// Those that were loaded when it began. Any other may have inherited a commit with only some of its markers.
    coordinators: Vec<(PartitionKey, Rc<CoordinatorContext<TransactionCoordinator>>)>,
}

#[derive(Default)]
pub(super) struct CommitGate {
    hold: RefCell<Option<Hold>>,
    commits_under_way: Cell<usize>,
    /// Each commit that waits holds a clone.
    waiting: Rc<()>,
    changed: Signal,
    #[cfg(test)]
    is_leaky: Cell<bool>,
}

/// A commit that may write its markers.
pub(super) struct CommitPass(Rc<CommitGate>);

impl Drop for CommitPass {
    fn drop(&mut self) {
        self.0.commits_under_way.update(|count| count - 1);
        self.0.changed.raise();
    }
}

impl CommitGate {
    fn held_for(&self, io: &Io) -> Duration {
        self.hold
            .borrow()
            .as_ref()
            .map_or(Duration::ZERO, |hold| hold.until.saturating_duration_since(io.now()))
    }

    pub fn try_pass(self: &Rc<Self>, io: &Io) -> Option<CommitPass> {
        #[cfg(test)]
        if self.is_leaky.get() {
            self.commits_under_way.update(|count| count + 1);
            return Some(CommitPass(self.clone()));
        }
        self.held_for(io).is_zero().then(|| {
            self.hold.take();
            self.commits_under_way.update(|count| count + 1);
            CommitPass(self.clone())
        })
    }

    pub async fn pass(self: &Rc<Self>, io: &Io) -> CommitPass {
        let _waiting = self.waiting.clone();
        loop {
            if let Some(pass) = self.try_pass(io) {
                return pass;
            }
            io.timeout(self.held_for(io), self.changed.listen()).await;
        }
    }
}

impl Coordinators {
    /// Returns whether the commits of this shard that had begun have finished.
    pub async fn hold_commits(&self, id: u64) -> bool {
        let (gate, io) = (&self.commit_gate, &self.shard.io);
        // An earlier hold has stopped it, so it is older than this one, and must finish first.
        if Rc::strong_count(&gate.waiting) > 1 {
            return false;
        }
        gate.hold.replace(Some(Hold {
            id,
            until: io.now() + MAX_HOLD,
            coordinators: self.transactions.loaded(),
        }));
        #[cfg(test)]
        gate.is_leaky
            .set(self.shard.planted_bug == Some(crate::protocol::types::PlantedBug::CommitDuringCut));
        io.timeout(MAX_DRAIN, gate.changed.until(|| gate.commits_under_way.get() == 0)).await.is_some()
    }

    /// Returns the state partitions whose commits were held all the time.
    pub fn release_commits(&self, id: u64) -> Vec<PartitionKey> {
        let gate = &self.commit_gate;
        let has_lasted = !gate.held_for(&self.shard.io).is_zero();
        let hold = gate.hold.borrow_mut().take_if(|hold| hold.id == id).filter(|_| has_lasted);
        gate.changed.raise();
        let coordinators = hold.into_iter().flat_map(|hold| hold.coordinators);
        let is_sole = |it: &CoordinatorContext<_>| !it.has_resigned() && !it.partition.leads_without_lease();
        coordinators.filter(|(_, it)| is_sole(it)).map(|(key, _)| key).collect()
    }
}
