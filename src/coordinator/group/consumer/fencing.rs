//! Fences heartbeats, offset commits and offset fetches by member id and member epoch.

use super::member::Member;
use super::{ConsumerGroup, ConsumerHeartbeat};
use crate::coordinator::group::classic::MemberRef;
use crate::protocol::types::{Error, ErrorCode, PartitionKey};

impl ConsumerGroup {
    /// A static member's request is fenced if a newer member id has taken over its instance id.
    pub(super) fn find_member(&self, id: &str, instance_id: Option<&str>) -> Result<&Member, ErrorCode> {
        match instance_id.map(|instance| self.static_members.get(instance)) {
            Some(None) => Err(ErrorCode::UnknownMemberId),
            Some(Some(current)) if **current != *id => Err(ErrorCode::FencedInstanceId),
            _ => self.members.get(id).ok_or(ErrorCode::UnknownMemberId),
        }
    }

    pub(super) fn find_consumer(&self, request: &ConsumerHeartbeat) -> Result<&Member, Error> {
        let found = self.find_member(&request.member_id, request.instance_id.as_deref());
        let speaks_this = |member: &&Member| member.profile.classic.is_none();
        found.and_then(|it| Some(it).filter(speaks_this).ok_or(ErrorCode::UnknownMemberId)).map_err(|code| {
            let problem = match code {
                ErrorCode::FencedInstanceId => "another member has taken over this instance id",
                _ => "the group has no such member, which must join again",
            };
            Error::new(code, problem)
        })
    }

    /// A member that has missed a response repeats its previous epoch. That passes if it claims nothing that
    /// another member may have.
    pub(super) fn fence_heartbeat(&self, request: &ConsumerHeartbeat) -> Result<(), Error> {
        let member = self.find_consumer(request)?;
        let holds = |it: &PartitionKey| member.assigned.contains_key(it) || member.revoking.contains_key(it);
        let claims_only_its_own = || request.owned.as_ref().is_some_and(|owned| owned.iter().all(holds));
        if request.epoch == member.epoch || request.epoch == member.previous_epoch && claims_only_its_own() {
            return Ok(());
        }
        let problem = format!(
            "the member has epoch {}, and not {}; it must give up its partitions and join again",
            member.epoch, request.epoch
        );
        Err(Error::new(ErrorCode::FencedMemberEpoch, problem))
    }

    /// A member's epoch can rise while its commit is under way. An older epoch therefore passes for the partitions
    /// that the member has had ever since (KIP-1251). `None` stands for a partition that no member can have.
    pub fn fence_commit(
        &self,
        sender: &MemberRef,
        epoch: i32,
        is_transactional: bool,
        mut partitions: impl Iterator<Item = Option<PartitionKey>>,
    ) -> Result<(), ErrorCode> {
        let is_anonymous = sender.id.is_empty() && sender.instance_id.is_none();
        if epoch < 0 && (self.is_empty() || is_anonymous && is_transactional) {
            return Ok(());
        }
        let member = self.members.get(&*sender.id).ok_or(ErrorCode::UnknownMemberId)?;
        let was_held = |partition: Option<PartitionKey>| {
            let since = partition.and_then(|it| member.assigned.get(&it).or(member.revoking.get(&it)));
            since.is_some_and(|&since| since <= epoch)
        };
        match epoch == member.epoch || epoch < member.epoch && partitions.all(was_held) {
            true => Ok(()),
            false if is_transactional => Err(ErrorCode::IllegalGeneration),
            false => Err(stale_epoch(member)),
        }
    }

    /// Anyone may read the offsets without giving an epoch.
    pub fn fence_offset_fetch(&self, id: &str, epoch: i32) -> Result<(), ErrorCode> {
        match self.members.get(id) {
            _ if epoch < 0 => Ok(()),
            None => Err(ErrorCode::UnknownMemberId),
            Some(member) if member.epoch == epoch => Ok(()),
            Some(member) => Err(stale_epoch(member)),
        }
    }
}

fn stale_epoch(member: &Member) -> ErrorCode {
    if member.profile.classic.is_some() { ErrorCode::IllegalGeneration } else { ErrorCode::StaleMemberEpoch }
}
