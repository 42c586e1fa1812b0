//! The second half of a rebalance: handing out the leader's assignment.

use bytes::Bytes;

use super::{Classic, MemberRef, Phase, Waiter};
use crate::coordinator::state_machine::Step;
use crate::protocol::types::ErrorCode;

#[derive(Default)]
pub struct SyncRequest {
    pub member: MemberRef,
    pub generation: i32,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// From the leader, by member id.
    pub assignments: Vec<(String, Bytes)>,
}

#[derive(Debug, PartialEq)]
pub struct Synced {
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub assignment: Bytes,
}

impl Classic {
    /// In bytes. Only the assignments that the group waits for are kept.
    pub fn growth_by_sync(&self, request: &SyncRequest) -> usize {
        let is_awaited = self.phase == Phase::Syncing
            && request.generation == self.generation
            && self.leader.as_ref() == Some(&request.member.id);
        request.assignments.iter().filter(|_| is_awaited).map(|(_, assignment)| assignment.len()).sum()
    }

    pub fn sync(&mut self, request: SyncRequest, waiter: Waiter<Synced>, step: &Step<'_>) {
        let is_inconsistent = request.protocol_type.is_some_and(|kind| kind != self.protocol_type)
            || request.protocol.is_some() && request.protocol != self.protocol;
        let (phase, is_leader) = (self.phase, self.leader.as_ref() == Some(&request.member.id));
        let member = match self.hear_from(&request.member, request.generation, step.now) {
            Ok(_) if is_inconsistent => Err(ErrorCode::InconsistentGroupProtocol),
            Ok(_) if matches!(phase, Phase::Joining { .. }) => Err(ErrorCode::RebalanceInProgress),
            other => other,
        };
        match member {
            Ok(member) => {
                member.turn_away(ErrorCode::RebalanceInProgress);
                (member.syncing, member.owes_sync) = (Some(waiter), false);
            }
            Err(code) => return drop(waiter.send(Err(code))),
        }
        if phase == Phase::Syncing && is_leader {
            self.assign(request.assignments, step);
        }
        if self.phase == Phase::Stable {
            for member in self.members.values_mut() {
                let Some(waiter) = member.syncing.take() else { continue };
                member.heard_at = Some(step.now);
                let (protocol_type, protocol) = (self.protocol_type.clone(), self.protocol.clone());
                drop(waiter.send(Ok(Synced {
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
            return self.enter(Phase::Stable, step);
        }
        self.clear_assignments();
        self.renew_sessions(step.now);
        self.members.values_mut().for_each(|member| member.turn_away(ErrorCode::MessageTooLarge));
        self.begin_joining(None, step);
    }
}
