//! The leader lease: a leader serves clients only while no other replica can have been elected in its place.
//!
//! Either of two proofs is enough. One is the session lease: the controller does not fence a node within a
//! session timeout of its last heartbeat. The other is recent fetches: a replica that fetches as a follower
//! does not lead. The second proof is slightly out of date, so a response that would be wrong on a replaced
//! leader waits for new fetches.

use std::cell::Cell;
use std::time::Duration;

use super::leader::LeaderState;
use super::{Partition, PartitionError};
use crate::config::TopicKind;
use crate::protocol::types::LeaderEpoch;
use crate::runtime::io::Instant;

/// When less than this remains of the session lease, the followers are prompted to fetch, so that their proof
/// arrives in time.
const PROMPT_FOLLOWERS_WITHIN: Duration = Duration::from_millis(500);

/// The time until which this node cannot have been fenced without knowing it. A shard's partitions share one
/// lease.
#[derive(Default)]
pub struct SessionLease {
    end: Cell<Option<Instant>>,
    given_up_until: Cell<Option<Instant>>,
}

impl SessionLease {
    /// Called for a heartbeat's response, which may arrive after the lease was given up.
    pub fn extend(&self, sent_at: Instant, end: Instant) {
        if Some(sent_at) >= self.given_up_until.get() {
            self.end.update(|old| old.max(Some(end)));
        }
    }

    /// Call this before reporting a disk fault, upon which the controller elects other leaders at once.
    /// Heartbeats that are sent before `until` do not renew the lease.
    pub fn give_up(&self, until: Instant) {
        self.end.set(None);
        self.given_up_until.update(|old| old.max(Some(until)));
    }

    pub fn holds_at(&self, time: Instant) -> bool {
        self.end.get().is_some_and(|end| time < end)
    }
}

impl Partition {
    /// Like [`Self::with_leader`], but also requires confirmed leadership. Use it for clients' requests.
    pub(super) fn with_confirmed_leader<T>(
        &self,
        work: impl FnOnce(&mut LeaderState) -> T,
    ) -> Result<T, PartitionError> {
        self.with_leader(|leader| {
            let is_confirmed = self.is_leadership_confirmed(leader);
            leader.was_possibly_replaced |= !is_confirmed;
            is_confirmed.then(|| work(leader)).ok_or(PartitionError::NotLeader)
        })?
    }

    /// Whether this replica leads according to its metadata, but has neither proof that it has not been
    /// replaced.
    pub fn is_possibly_replaced(&self) -> bool {
        self.with_leader(|leader| !self.is_leadership_confirmed(leader)).unwrap_or(false)
    }

    /// Whether this replica leads without a session lease, so that only its followers' fetches can confirm
    /// it.
    pub fn leads_without_lease(&self) -> bool {
        self.with_leader(|leader| !self.has_lease(leader)).unwrap_or(false)
    }

    fn is_leadership_confirmed(&self, leader: &LeaderState) -> bool {
        self.has_lease(leader) || leader.isr_tracker.is_confirmed_by_followers(self.io.now())
    }

    fn has_lease(&self, leader: &LeaderState) -> bool {
        #[cfg(test)]
        if self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::LeadWithoutLease) {
            return true;
        }
        !leader.isr_tracker.has_other_electable_replicas() || self.lease.holds_at(self.io.now())
    }

    /// Prompts the followers to fetch while the session lease is running out, and fails waiting requests if
    /// this leader may have been replaced. Returns whether it has just resumed serving.
    pub fn check_lease(&self) -> bool {
        let now = self.io.now();
        let reviewed = self.with_leader(|leader| {
            if !self.lease.holds_at(now + PROMPT_FOLLOWERS_WITHIN) {
                leader.prompt_fetches(now);
            }
            let possibly_replaced = !self.is_leadership_confirmed(leader);
            if possibly_replaced {
                leader.fail_writes(|_| true, &PartitionError::NotLeader);
            }
            (std::mem::replace(&mut leader.was_possibly_replaced, possibly_replaced), possibly_replaced)
        });
        let (was_possibly_replaced, possibly_replaced) = reviewed.unwrap_or_default();
        if possibly_replaced {
            // A coordinator must learn the real result of its write, since it may reload the log in this same
            // epoch.
            if self.log().is_ok_and(|log| log.config().kind != TopicKind::Coordinator) {
                self.fail_queued_writes();
            }
            self.notify();
        } else if self.last_follower_read.get().is_some() && !self.lease.holds_at(now) {
            // A follower's consumers return to the leader.
            self.notify();
        }
        was_possibly_replaced && !possibly_replaced
    }

    /// Returns once it is certain that data read before this call came from the current leader.
    pub async fn confirm_read(&self, epoch: LeaderEpoch) -> Result<(), PartitionError> {
        if !self.leads_without_lease() {
            return self.with_confirmed_leader(|_| ());
        }
        let confirmed = self.confirm_leadership(epoch, self.io.now() + super::CONFIRMATION_TIMEOUT).await;
        confirmed.map_err(|_| PartitionError::NotLeader)
    }

    /// Waits for proof that no other replica had taken over by the time of this call.
    pub(super) async fn confirm_leadership(
        &self,
        epoch: LeaderEpoch,
        deadline: Instant,
    ) -> Result<(), PartitionError> {
        // Two rounds are needed, since the first round's fetches may have been sent before this call.
        for _ in 0..2 {
            let confirmation_round = self.with_confirmed_leader(|leader| {
                leader.complete_fetches(|_| true);
                leader.isr_tracker.start_confirmation_round()
            })?;
            let is_confirmed = || {
                self.with_confirmed_leader(|leader| match &leader.isr_tracker {
                    isr_tracker if isr_tracker.leader_epoch() != epoch => Err(PartitionError::NotLeader),
                    // Without the lease, the leader serves only while the eligible replicas fetch too, so
                    // they can confirm.
                    isr_tracker if !isr_tracker.has_min_isr() && self.has_lease(leader) => {
                        Err(PartitionError::NotEnoughReplicas)
                    }
                    isr_tracker => Ok(isr_tracker.is_round_confirmed(confirmation_round)),
                })?
            };
            self.wait_for(is_confirmed, deadline, PartitionError::LeadershipUnconfirmed).await?;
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
