//! A member under the consumer protocol (KIP-848).

use std::collections::BTreeMap;

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId};
use uuid::Uuid;

use super::{GROUP, GroupMember, REBALANCE_MS};
use crate::coordinator::group::LEAVE_EPOCH;
use crate::protocol::types::{ErrorCode, KafkaFeature};
use crate::simulation::client::requests::topic_name;
use crate::simulation::plan::MAIN_TOPIC;

impl GroupMember<'_> {
    /// Runs until the member has had a heartbeat and its commits acknowledged after the faults ended.
    pub(super) async fn run_server_assigned(&mut self) {
        // A static member that returns keeps its epoch, which the checks would take for its predecessor's.
        self.instance = None;
        while self.clients.image.borrow().level_of(KafkaFeature::Group) == 0 {
            if self.clients.winding_down.is_set() {
                return;
            }
            self.clients.back_off().await;
        }
        while self.stay_member().await.is_none() {}
    }

    /// `None` if the member has left, crashed or been fenced.
    async fn stay_member(&mut self) -> Option<()> {
        self.id = self.clients.unique_timestamp().to_string().into();
        // Each partition has the epoch in which it came.
        let (mut epoch, mut topic, mut owned) = (0, Uuid::nil(), BTreeMap::<i32, i32>::new());
        loop {
            let is_last = self.clients.winding_down.is_set();
            let partitions = TopicPartitions::default()
                .with_topic_id(topic)
                .with_partitions(owned.keys().copied().collect());
            let request = ConsumerGroupHeartbeatRequest::default()
                .with_group_id(GroupId(GROUP.into()))
                .with_member_id(self.id.clone())
                .with_member_epoch(epoch)
                .with_rebalance_timeout_ms(REBALANCE_MS)
                .with_subscribed_topic_names(Some(vec![topic_name(MAIN_TOPIC)]))
                .with_topic_partitions(Some(Vec::from_iter((!owned.is_empty()).then_some(partitions))));
            let response = self.coordinator.call(1, &request, |response| response.error_code).await;
            match ErrorCode::try_from_code(response.error_code) {
                None => epoch = response.member_epoch,
                Some(ErrorCode::UnknownMemberId | ErrorCode::FencedMemberEpoch) => return None,
                Some(error) => panic!("a member is answered with {error:?}"),
            }
            if let Some(assignment) = response.assignment {
                let given = assignment.topic_partitions.into_iter().next().unwrap_or_default();
                topic = given.topic_id;
                owned.retain(|partition, _| given.partitions.contains(partition));
                for partition in given.partitions {
                    if *owned.entry(partition).or_insert(epoch) == epoch {
                        self.take_partition(partition as usize, epoch).await;
                    }
                }
            }
            self.clients.wait_between_writes(self.clients.choose(&[400, 400, 400, 400, 2500])).await;
            let mut has_committed_all = true;
            for (&partition, &generation) in &owned {
                let code = self.commit(epoch, generation, partition as usize).await;
                has_committed_all &= code == Some(0);
                match code.and_then(ErrorCode::try_from_code) {
                    None | Some(ErrorCode::UnknownMemberId | ErrorCode::StaleMemberEpoch) => {}
                    Some(error) => panic!("a member's commit is answered with {error:?}"),
                }
            }
            if is_last && has_committed_all {
                return Some(());
            }
            if self.clients.one_in(12) {
                if self.clients.one_in(2) {
                    self.coordinator
                        .attempt(1, &request.with_member_epoch(LEAVE_EPOCH), |it| it.error_code)
                        .await;
                }
                return None;
            }
        }
    }
}
