//! Fences offset commits, heartbeats and SyncGroup requests by generation and member id.
//!
//! A transactional offset commit is also fenced by its producer epoch before it gets here. The transaction
//! coordinator's `fence_by_producer_epoch` checks a transaction's first commit, and the `TransactionVerifier`
//! of the `__consumer_offsets` partition checks every commit.

use std::time::Instant;

use super::{ClassicGroup, GroupState, Member, MemberRef};
use crate::protocol::types::ErrorCode;

impl ClassicGroup {
    /// Refuses an offset commit from a stale generation, an unknown member id or a replaced static member.
    ///
    /// A negative generation skips these checks if the group is empty, or if the commit is transactional and
    /// names no member.
    pub fn fence_commit_by_generation_and_member_id(
        &mut self,
        member: &MemberRef,
        generation: i32,
        is_transactional: bool,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        let is_anonymous = member.id.is_empty() && member.instance_id.is_none();
        if generation < 0 && (self.is_empty() || is_anonymous && is_transactional) {
            return Ok(());
        }
        self.validate_generation(member, generation, now)?;
        if self.state == GroupState::CompletingRebalance && !is_transactional {
            Err(ErrorCode::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    /// Finds the member. A static member's request is fenced if a newer member id has taken over its instance
    /// id.
    pub(super) fn validate_member_id(&mut self, member_ref: &MemberRef) -> Result<&mut Member, ErrorCode> {
        match member_ref.instance_id.as_ref().map(|instance| self.static_members.get(instance)) {
            Some(None) => Err(ErrorCode::UnknownMemberId),
            Some(Some(current)) if *current != member_ref.id => Err(ErrorCode::FencedInstanceId),
            _ => self.members.get_mut(&member_ref.id).ok_or(ErrorCode::UnknownMemberId),
        }
    }

    /// Checks the member id and the generation. Any request that passes renews the member's session.
    pub(super) fn validate_generation(
        &mut self,
        member_ref: &MemberRef,
        generation: i32,
        now: Instant,
    ) -> Result<&mut Member, ErrorCode> {
        let is_current = generation == self.generation;
        let member = Some(self.validate_member_id(member_ref)?)
            .filter(|_| is_current)
            .ok_or(ErrorCode::IllegalGeneration)?;
        member.last_heartbeat = Some(now);
        Ok(member)
    }
}
