//! The second half of a rebalance, SyncGroup: distributes the leader's assignment.

use bytes::Bytes;

use super::{ClassicGroup, GroupState, ResponseSender, SyncRequest, SyncResponse};
use crate::coordinator::state_machine::Step;
use crate::protocol::types::ErrorCode;

impl ClassicGroup {
    /// How many bytes the request adds to the group. Assignments are kept only if the group is waiting for
    /// them.
    pub fn growth_by_sync(&self, request: &SyncRequest) -> usize {
        let is_awaited = self.state == GroupState::CompletingRebalance
            && request.generation == self.generation
            && self.leader.as_ref() == Some(&request.member.id);
        request.assignments.iter().filter(|_| is_awaited).map(|(_, assignment)| assignment.len()).sum()
    }

    pub fn sync(&mut self, request: SyncRequest, waiter: ResponseSender<SyncResponse>, step: &Step<'_>) {
        let is_inconsistent = request.protocol_type.is_some_and(|kind| kind != self.protocol_type)
            || request.protocol.is_some() && request.protocol != self.protocol;
        let (state, is_leader) = (self.state, self.leader.as_ref() == Some(&request.member.id));
        let member = match self.validate_generation(&request.member, request.generation, step.now) {
            Ok(_) if is_inconsistent => Err(ErrorCode::InconsistentGroupProtocol),
            Ok(_) if matches!(state, GroupState::PreparingRebalance { .. }) => {
                Err(ErrorCode::RebalanceInProgress)
            }
            other => other,
        };
        match member {
            Ok(member) => {
                member.fail_waiting_requests(ErrorCode::RebalanceInProgress);
                (member.awaiting_sync, member.is_sync_pending) = (Some(waiter), false);
            }
            Err(code) => return drop(waiter.send(Err(code))),
        }
        if state == GroupState::CompletingRebalance && is_leader {
            self.assign(request.assignments, step);
        }
        if self.state == GroupState::Stable {
            for member in self.members.values_mut() {
                let Some(waiter) = member.awaiting_sync.take() else { continue };
                member.last_heartbeat = Some(step.now);
                let (protocol_type, protocol) = (self.protocol_type.clone(), self.protocol.clone());
                drop(waiter.send(Ok(SyncResponse {
                    protocol_type,
                    protocol,
                    assignment: member.assignment.clone(),
                })));
            }
        }
    }

    fn assign(&mut self, assignments: Vec<(String, Bytes)>, step: &Step<'_>) {
        for (id, assignment) in assignments {
            if let Some(member) = self.members.get_mut(&id) {
                member.assignment = assignment;
            }
        }
        if self.fits_record() {
            self.needs_storing = true;
            return self.transition_to(GroupState::Stable, step);
        }
        self.clear_assignments();
        self.renew_sessions(step.now);
        self.members.values_mut().for_each(|member| member.fail_waiting_requests(ErrorCode::MessageTooLarge));
        self.prepare_rebalance(None, step);
    }
}
