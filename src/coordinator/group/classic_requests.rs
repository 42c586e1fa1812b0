//! The coordinator's side of JoinGroup, SyncGroup, Heartbeat and LeaveGroup, for a group of either protocol.

use super::classic::{
    ClassicGroup, JoinError, JoinRequest, JoinResponse, MemberRef, ResponseSender, SyncRequest, SyncResponse,
};
use super::membership::Membership;
use super::{Group, GroupCoordinator, unknown_member};
use crate::coordinator::state_machine::Step;
use crate::protocol::types::ErrorCode;

impl GroupCoordinator {
    /// `waiter` gets its response when the join phase ends, or at once.
    pub fn join(
        &mut self,
        id: &str,
        join: JoinRequest,
        waiter: ResponseSender<JoinResponse, JoinError>,
        step: &mut Step<'_>,
    ) {
        let config = self.config;
        let admitted = match self.by_id.contains_key(id) {
            _ if id.is_empty() => Err(ErrorCode::InvalidGroupId),
            _ if self.share.contains(id) => Err(ErrorCode::InconsistentGroupProtocol),
            _ if !config.session_timeouts_ms().contains(&join.session_timeout_ms) => {
                Err(ErrorCode::InvalidSessionTimeout)
            }
            false if !join.member.id.is_empty() => Err(ErrorCode::UnknownMemberId),
            true => self.check_capacity(id, self.by_id[id].members.growth_by_join(&join, &self.topics.image)),
            false => self.check_capacity(id, ClassicGroup::default().growth_by_join(&join)),
        };
        match admitted {
            Ok(()) => {
                _ = self.with_members(id, step, |members, env, step| {
                    members.join(id, join, waiter, &config, env, step)
                })
            }
            Err(code) => drop(waiter.send(Err(code.into()))),
        }
    }

    /// `waiter` gets its response when the group's leader has sent the assignment, or at once.
    pub fn sync(
        &mut self,
        id: &str,
        request: SyncRequest,
        waiter: ResponseSender<SyncResponse>,
        step: &mut Step<'_>,
    ) {
        let classic = self.by_id.get(id).map(|group| group.members.as_classic());
        let growth = classic.map(|group| group.map_or(0, |group| group.growth_by_sync(&request)));
        match growth.ok_or(unknown_member(id)).and_then(|growth_bytes| self.check_capacity(id, growth_bytes))
        {
            Ok(()) => {
                _ = self.with_members(id, step, |members, env, step| members.sync(request, waiter, env, step))
            }
            Err(code) => drop(waiter.send(Err(code))),
        }
    }

    pub fn heartbeat(
        &mut self,
        id: &str,
        member: &MemberRef,
        generation: i32,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        // This changes nothing but a session, and `with_members` would visit every member.
        if let Some(Group { members: Membership::Classic(group), .. }) = self.by_id.get_mut(id) {
            return group.heartbeat(member, generation, step.now);
        }
        self.with_members(id, step, |members, env, _| match members {
            Membership::Consumer(group) => group.classic_heartbeat(member, generation, env),
            Membership::Classic(_) => unreachable!("it has been served"),
        })?
    }

    pub fn leave(
        &mut self,
        id: &str,
        leaving: &[MemberRef],
        step: &mut Step<'_>,
    ) -> Vec<Result<(), ErrorCode>> {
        self.with_members(id, step, |members, env, step| members.leave(leaving, env, step))
            .unwrap_or_else(|code| vec![Err(code); leaving.len()])
    }
}
