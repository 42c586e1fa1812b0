//! When a leader may serve clients: only while no other replica can have been elected in its place.
//!
//! Either of two proofs will do. The controller fences no node within a session of its last heartbeat, and a
//! replica that reports as a follower does not lead. The second is a moment old, so it backs no answer that
//! would be wrong on a replaced leader: such answers wait for the followers.

use std::cell::Cell;
use std::time::Duration;

use super::leader::Leader;
use super::{Partition, PartitionError};
use crate::config::TopicKind;
use crate::protocol::types::LeaderEpoch;
use crate::runtime::io::Instant;

/// With less than this left of the session, the followers are asked, so that their proof is there in time.
const ASK_FOLLOWERS_WITHIN: Duration = Duration::from_millis(500);

/// Until when this node cannot have been fenced unawares. A shard's partitions share one.
#[derive(Default)]
pub struct SessionLease {
    end: Cell<Option<Instant>>,
    given_up_at: Cell<Option<Instant>>,
}

impl SessionLease {
    /// For the answer to a heartbeat, which may arrive after the lease was given up.
    pub fn extend(&self, sent_at: Instant, end: Instant) {
        if Some(sent_at) >= self.given_up_at.get() {
            self.end.update(|old| old.max(Some(end)));
        }
    }

    /// Call this before asking the controller for other leaders.
    pub fn give_up(&self, now: Instant) {
        self.end.set(None);
        self.given_up_at.set(Some(now));
    }

    pub fn holds_at(&self, time: Instant) -> bool {
        self.end.get().is_some_and(|end| time < end)
    }
}

impl Partition {
    /// Like [`Self::leading`], for work on behalf of clients.
    pub(super) fn serving<T>(&self, work: impl FnOnce(&mut Leader) -> T) -> Result<T, PartitionError> {
        self.leading(|leader| {
            let is_sure = self.is_sure_of(leader);
            leader.was_in_doubt |= !is_sure;
            is_sure.then(|| work(leader)).ok_or(PartitionError::NotLeader)
        })?
    }

    /// Whether the metadata names it as leader, though it may have been replaced.
    pub fn is_in_doubt(&self) -> bool {
        self.leading(|leader| !self.is_sure_of(leader)).unwrap_or(false)
    }

    /// Whether it leads on the word of its followers alone.
    pub fn rests_on_followers(&self) -> bool {
        self.leading(|leader| !self.has_lease(leader)).unwrap_or(false)
    }

    fn is_sure_of(&self, leader: &Leader) -> bool {
        self.has_lease(leader) || leader.rules.is_followed(self.io.now())
    }

    fn has_lease(&self, leader: &Leader) -> bool {
        #[cfg(test)]
        if self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::LeadWithoutLease) {
            return true;
        }
        !leader.rules.has_rivals() || self.lease.holds_at(self.io.now())
    }

    /// Keeps the followers' proof fresh while the session's is not, and sends away those who wait for a leader
    /// in doubt. Says whether it serves again after a doubt.
    pub fn review_lease(&self) -> bool {
        let now = self.io.now();
        let reviewed = self.leading(|leader| {
            if !self.lease.holds_at(now + ASK_FOLLOWERS_WITHIN) {
                leader.ask_for_reports(now);
            }
            let is_in_doubt = !self.is_sure_of(leader);
            if is_in_doubt {
                leader.fail(|_| true, &PartitionError::NotLeader);
            }
            (std::mem::replace(&mut leader.was_in_doubt, is_in_doubt), is_in_doubt)
        });
        let (was_in_doubt, is_in_doubt) = reviewed.unwrap_or_default();
        if is_in_doubt {
            // A coordinator must learn the true fate of its write, since it may read the log again in this epoch.
            if self.log().is_ok_and(|log| log.config().kind != TopicKind::Coordinator) {
                self.dismiss_writers();
            }
            self.changed.raise();
        }
        was_in_doubt && !is_in_doubt
    }

    /// Returns once an answer that was read before the call is known to be the true leader's.
    pub async fn confirm_read(&self, epoch: LeaderEpoch) -> Result<(), PartitionError> {
        if !self.rests_on_followers() {
            return self.serving(|_| ());
        }
        let confirmed = self.confirm_leadership(epoch, self.io.now() + super::CONFIRM_WITHIN).await;
        confirmed.map_err(|_| PartitionError::NotLeader)
    }

    /// Waits for proof that no other replica had taken over by the time of this call.
    pub(super) async fn confirm_leadership(
        &self,
        epoch: LeaderEpoch,
        deadline: Instant,
    ) -> Result<(), PartitionError> {
        // Twice, since the first answers may have been on their way already.
        for _ in 0..2 {
            let roll_call = self.serving(|leader| {
                leader.notify(|_| true);
                leader.rules.call_roll()
            })?;
            let is_answered = || {
                self.serving(|leader| match &leader.rules {
                    rules if rules.epoch() != epoch => Err(PartitionError::NotLeader),
                    // Without the lease it serves only while the eligible replicas report too.
                    rules if !rules.has_enough_replicas() && self.has_lease(leader) => {
                        Err(PartitionError::NotEnoughReplicas)
                    }
                    rules => Ok(rules.have_all_answered(roll_call)),
                })?
            };
            self.wait_for(is_answered, deadline, PartitionError::Unconfirmed).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_that_was_given_up_comes_back_only_with_a_later_heartbeat() {
        let (lease, start) = (SessionLease::default(), Instant::now());
        let at = |ms| start + Duration::from_millis(ms);
        lease.extend(at(0), at(1500));
        lease.give_up(at(300));
        lease.extend(at(250), at(1750));
        assert!(!lease.holds_at(at(400)));
        lease.extend(at(300), at(1800));
        assert!(lease.holds_at(at(1799)) && !lease.holds_at(at(1800)));
    }
}
