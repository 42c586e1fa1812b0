//! A member under the classic protocol.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::{GROUP, GroupMember, REBALANCE_MS};
use crate::protocol::types::ErrorCode;
use crate::simulation::plan::PARTITIONS;

impl GroupMember<'_> {
    /// Runs until the member has joined a generation after the faults ended.
    pub(super) async fn run_classic(&mut self) {
        loop {
            let is_last = self.clients.winding_down.is_set();
            let Some((generation, partitions)) = self.rebalance().await else { continue };
            for &partition in &partitions {
                self.take_partition(partition, generation).await;
            }
            while self.commit_and_heartbeat(generation, &partitions).await.is_some()
                && !self.clients.winding_down.is_set()
            {}
            if is_last {
                return;
            }
        }
    }

    async fn rebalance(&mut self) -> Option<(i32, Vec<usize>)> {
        let join = JoinGroupRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_session_timeout_ms(self.clients.plan.session_ms)
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_protocol_type("shares".into())
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("any".into())]);
        let joined = self.coordinator.attempt(5, &join, |response| response.error_code).await?;
        self.id = joined.member_id.clone();
        self.handle_error_code(joined.error_code)?;
        let owners: Vec<_> =
            (0..PARTITIONS).map(|_| self.clients.random_in(0..joined.members.len().max(1) as u64)).collect();
        let assignments = (0..).zip(joined.members).map(|(index, member)| {
            let assigned: Vec<_> =
                (0..PARTITIONS as u8).filter(|&it| owners[usize::from(it)] == index).collect();
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id)
                .with_assignment(assigned.into())
        });
        let sync = SyncGroupRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_generation_id(joined.generation_id)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_assignments(assignments.collect());
        let synced = self.coordinator.attempt(3, &sync, |response| response.error_code).await?;
        self.handle_error_code(synced.error_code)?;
        Some((joined.generation_id, synced.assignment.iter().map(|&partition| partition.into()).collect()))
    }

    /// Commits and sends a heartbeat. `None` means that the member has to rejoin.
    async fn commit_and_heartbeat(&mut self, generation: i32, partitions: &[usize]) -> Option<()> {
        self.clients.wait_between_writes(self.clients.choose(&[400, 400, 400, 400, 2500])).await;
        for &partition in partitions {
            let code = self.commit(generation, generation, partition).await.unwrap_or(0);
            self.handle_error_code(code)?;
        }
        if self.clients.one_in(12) {
            let leave = LeaveGroupRequest::default()
                .with_group_id(GroupId(GROUP.into()))
                .with_member_id(std::mem::take(&mut self.id));
            if self.clients.one_in(2) {
                self.coordinator.attempt(1, &leave, |response| response.error_code).await;
            }
            return None;
        }
        let heartbeat = HeartbeatRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_generation_id(generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone());
        let response = self.coordinator.attempt(3, &heartbeat, |response| response.error_code).await;
        response.map_or(Some(()), |response| self.handle_error_code(response.error_code))
    }

    fn handle_error_code(&mut self, code: i16) -> Option<()> {
        match ErrorCode::try_from_code(code) {
            None => return Some(()),
            Some(
                ErrorCode::MemberIdRequired | ErrorCode::RebalanceInProgress | ErrorCode::IllegalGeneration,
            ) => {}
            Some(ErrorCode::UnknownMemberId | ErrorCode::FencedInstanceId) => self.id = StrBytes::new(),
            Some(error) => panic!("a member is answered with {error:?}"),
        }
        None
    }
}
