//! The throttle time that most responses carry.

use kafka_protocol::messages::*;

use crate::protocol::wire::ListOffsetsResponseV11;

/// A response that can tell its client to pause.
pub trait Throttled {
    fn raise_throttle_time(&mut self, _ms: i32) {}
}

impl Throttled for DescribeQuorumResponse {}
impl Throttled for SaslAuthenticateResponse {}
impl Throttled for SaslHandshakeResponse {}
impl Throttled for WriteTxnMarkersResponse {}

impl Throttled for ListOffsetsResponseV11 {
    fn raise_throttle_time(&mut self, ms: i32) {
        self.base.raise_throttle_time(ms);
    }
}

macro_rules! with_throttle_time {
    ($($response:ident)*) => {$(
        impl Throttled for $response {
            fn raise_throttle_time(&mut self, ms: i32) {
                self.throttle_time_ms = self.throttle_time_ms.max(ms);
            }
        }
    )*};
}

with_throttle_time! {
    AddOffsetsToTxnResponse AddPartitionsToTxnResponse AddRaftVoterResponse AlterClientQuotasResponse
    AlterConfigsResponse AlterPartitionReassignmentsResponse AlterReplicaLogDirsResponse
    AlterUserScramCredentialsResponse ApiVersionsResponse ConsumerGroupDescribeResponse
    ConsumerGroupHeartbeatResponse CreateAclsResponse CreatePartitionsResponse CreateTopicsResponse
    DeleteAclsResponse DeleteGroupsResponse DeleteRecordsResponse DeleteTopicsResponse DescribeAclsResponse
    DescribeClientQuotasResponse DescribeClusterResponse DescribeConfigsResponse DescribeGroupsResponse
    DescribeLogDirsResponse DescribeProducersResponse DescribeTopicPartitionsResponse
    DescribeTransactionsResponse DescribeUserScramCredentialsResponse ElectLeadersResponse EndTxnResponse
    FindCoordinatorResponse HeartbeatResponse IncrementalAlterConfigsResponse InitProducerIdResponse
    JoinGroupResponse LeaveGroupResponse ListConfigResourcesResponse ListGroupsResponse ListOffsetsResponse
    ListPartitionReassignmentsResponse ListTransactionsResponse MetadataResponse OffsetCommitResponse
    OffsetDeleteResponse OffsetFetchResponse OffsetForLeaderEpochResponse ProduceResponse
    RemoveRaftVoterResponse
    AlterShareGroupOffsetsResponse DeleteShareGroupOffsetsResponse ShareGroupDescribeResponse
    ShareGroupHeartbeatResponse SyncGroupResponse TxnOffsetCommitResponse UpdateFeaturesResponse
}
