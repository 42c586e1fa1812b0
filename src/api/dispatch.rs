//! Passes each request to its handler.

use std::pin::pin;
use std::rc::Rc;

use futures::FutureExt;
use kafka_protocol::messages::ApiKey;

use super::handlers::cluster::{
    alter_partition_reassignments, alter_replica_log_dirs, describe_cluster, describe_log_dirs,
    describe_quorum, elect_leaders, list_partition_reassignments, raft_voters, update_features,
};
use super::handlers::configs::{
    alter_configs, describe_configs, incremental_alter_configs, list_config_resources,
};
use super::handlers::topics::{
    create_partitions, create_topics, delete_records, delete_topics, describe_producers,
    describe_topic_partitions,
};
use super::handlers::{
    api_versions, fetch, find_coordinator, groups, list_offsets, metadata, offset_for_leader_epoch, produce,
    sasl, security, share, transactions,
};
use super::shared::authentication::check_authentication;
use super::shared::request_quota;
use super::{ConnectionContext, EncodedResponse, FatalRequestError, HandlerResponse};
use crate::protocol::wire::{CheckedRequest, WireError};
use crate::security::quota::QuotaType;

#[cfg(test)]
pub const CLIENT_THAT_PANICS: &str = "panics";

/// Whether the request's result could differ if earlier writes on its connection were still in progress.
pub fn waits_for_earlier_writes(api: ApiKey) -> bool {
    matches!(
        api,
        ApiKey::Fetch
            | ApiKey::ShareFetch
            | ApiKey::ListOffsets
            | ApiKey::DeleteTopics
            | ApiKey::DeleteRecords
            | ApiKey::EndTxn
    )
}

/// Whether the request may wait for as long as clients choose.
pub fn may_wait_long(api: ApiKey) -> bool {
    matches!(api, ApiKey::Fetch | ApiKey::ShareFetch | ApiKey::JoinGroup | ApiKey::SyncGroup)
}

pub async fn dispatch(
    ctx: &Rc<ConnectionContext>,
    request: CheckedRequest,
) -> Result<HandlerResponse, FatalRequestError> {
    let (quota, handler) = (request_quota::quota_of(ctx, &request.head), pin!(run_handler(ctx, request)));
    match quota {
        Some(quota) => Box::pin(request_quota::enforce(ctx, quota, handler)).await,
        None => handler.await,
    }
}

async fn run_handler(
    ctx: &Rc<ConnectionContext>,
    request: CheckedRequest,
) -> Result<HandlerResponse, FatalRequestError> {
    let (head, version) = (&request.head, request.head.version);
    #[cfg(test)]
    assert_ne!(head.client_id.as_deref(), Some(CLIENT_THAT_PANICS), "a test asked for this panic");
    check_authentication(ctx, head.api)?;
    let encoded = match head.api {
        ApiKey::Produce => {
            let pending = produce::handle(ctx, request.decode()?, version).await?;
            let throttle_time_ms =
                ctx.throttle(ctx.quota(head, QuotaType::Produce), request.size_bytes()).await?;
            let (ctx, head) = (ctx.clone(), request.head);
            let encoded = async move {
                let response = pending.collect(&ctx, version).await?;
                let response = response.map(|response| response.with_throttle_time_ms(throttle_time_ms));
                response.map(|response| ctx.encode_response(&head, response)).transpose()
            };
            return Ok(HandlerResponse::Later(encoded.boxed_local()));
        }
        ApiKey::Fetch => return fetch::handle(ctx, request.decode()?, request.head).await,
        ApiKey::ShareFetch => {
            return Box::pin(share::fetch::handle(ctx, request.decode()?, request.head)).await;
        }
        ApiKey::ShareAcknowledge => {
            return Box::pin(share::acknowledge::handle(ctx, request.decode()?, request.head)).await;
        }
        ApiKey::ShareGroupHeartbeat => {
            let response = Box::pin(share::heartbeat::handle(ctx, request.decode()?, head)).await;
            return Ok(ctx.respond_later(head, response));
        }
        ApiKey::ListOffsets => {
            ctx.encode_response(head, list_offsets::handle(ctx, request.decode()?, version).await?)?
        }
        ApiKey::Metadata => {
            ctx.encode_response(head, metadata::handle(ctx, request.decode()?, head).await)?
        }
        ApiKey::ApiVersions => {
            api_versions::delay_without_lease(ctx).await;
            ctx.encode_response(head, api_versions::handle(ctx, version))?
        }
        ApiKey::CreateTopics => {
            ctx.encode_response(head, create_topics::handle(ctx, request.decode()?, head).await)?
        }
        ApiKey::CreatePartitions => {
            ctx.encode_response(head, create_partitions::handle(ctx, request.decode()?, head).await)?
        }
        ApiKey::DeleteTopics => {
            ctx.encode_response(head, delete_topics::handle(ctx, request.decode()?, head).await)?
        }
        ApiKey::DeleteRecords => {
            ctx.encode_response(head, delete_records::handle(ctx, request.decode()?).await?)?
        }
        ApiKey::DescribeConfigs => {
            ctx.encode_response(head, describe_configs::handle(ctx, request.decode()?).await)?
        }
        ApiKey::AlterConfigs => {
            ctx.encode_response(head, alter_configs::handle(ctx, request.decode()?).await)?
        }
        ApiKey::IncrementalAlterConfigs => {
            ctx.encode_response(head, incremental_alter_configs::handle(ctx, request.decode()?).await)?
        }
        ApiKey::InitProducerId => {
            return Ok(ctx.respond_later(
                head,
                transactions::init_producer_id::handle(ctx, request.decode()?, version).await,
            ));
        }
        ApiKey::AddPartitionsToTxn => {
            return Ok(ctx.respond_later(
                head,
                transactions::add_partitions_to_txn::handle(ctx, request.decode()?, version).await,
            ));
        }
        ApiKey::AddOffsetsToTxn => {
            return Ok(ctx.respond_later(
                head,
                transactions::add_offsets_to_txn::handle(ctx, request.decode()?, version).await,
            ));
        }
        ApiKey::TxnOffsetCommit => {
            return Ok(ctx.respond_later(
                head,
                transactions::txn_offset_commit::handle(ctx, request.decode()?, version).await,
            ));
        }
        ApiKey::DescribeTransactions => {
            return Ok(ctx.respond_later(
                head,
                transactions::describe_transactions::handle(ctx, request.decode()?).await,
            ));
        }
        ApiKey::EndTxn => {
            let response = transactions::end_txn::handle(ctx, request.decode()?, version).await;
            let (ctx, head) = (ctx.clone(), request.head);
            return Ok(HandlerResponse::Later(
                async move { ctx.encode_response(&head, response.await?).map(Some) }.boxed_local(),
            ));
        }
        ApiKey::ListTransactions => {
            ctx.encode_response(head, transactions::list_transactions::handle(ctx, request.decode()?).await?)?
        }
        ApiKey::FindCoordinator => {
            ctx.encode_response(head, find_coordinator::handle(ctx, request.decode()?, version).await)?
        }
        ApiKey::JoinGroup => {
            return Ok(
                ctx.respond_later(head, groups::join_group::handle(ctx, request.decode()?, head).await)
            );
        }
        ApiKey::SyncGroup => {
            return Ok(ctx.respond_later(head, groups::sync_group::handle(ctx, request.decode()?).await));
        }
        ApiKey::Heartbeat => {
            return Ok(ctx.respond_later(head, groups::heartbeat::handle(ctx, request.decode()?).await));
        }
        ApiKey::ConsumerGroupHeartbeat => {
            let response =
                Box::pin(groups::consumer_group_heartbeat::handle(ctx, request.decode()?, head)).await;
            return Ok(ctx.respond_later(head, response));
        }
        ApiKey::ConsumerGroupDescribe => {
            return Ok(ctx
                .respond_later(head, groups::consumer_group_describe::handle(ctx, request.decode()?).await));
        }
        ApiKey::LeaveGroup => {
            return Ok(
                ctx.respond_later(head, groups::leave_group::handle(ctx, request.decode()?, version).await)
            );
        }
        ApiKey::OffsetCommit => {
            return Ok(ctx.respond_later(head, groups::offset_commit::handle(ctx, request.decode()?).await));
        }
        ApiKey::OffsetFetch => {
            return Ok(
                ctx.respond_later(head, groups::offset_fetch::handle(ctx, request.decode()?, version).await)
            );
        }
        ApiKey::OffsetDelete => {
            return Ok(ctx.respond_later(head, groups::offset_delete::handle(ctx, request.decode()?).await));
        }
        ApiKey::DescribeGroups => {
            return Ok(ctx.respond_later(
                head,
                groups::describe_groups::handle(ctx, request.decode()?, version).await,
            ));
        }
        ApiKey::DeleteGroups => {
            return Ok(ctx.respond_later(head, groups::delete_groups::handle(ctx, request.decode()?).await));
        }
        ApiKey::ListGroups => {
            ctx.encode_response(head, groups::list_groups::handle(ctx, request.decode()?).await?)?
        }
        ApiKey::OffsetForLeaderEpoch => {
            ctx.encode_response(head, offset_for_leader_epoch::handle(ctx, request.decode()?).await?)?
        }
        ApiKey::DescribeProducers => {
            ctx.encode_response(head, describe_producers::handle(ctx, request.decode()?).await?)?
        }
        ApiKey::DescribeTopicPartitions => {
            ctx.encode_response(head, describe_topic_partitions::handle(ctx, request.decode()?).await)?
        }
        ApiKey::ListConfigResources => {
            ctx.encode_response(head, list_config_resources::handle(ctx, request.decode()?, version).await)?
        }
        ApiKey::DescribeCluster => {
            ctx.encode_response(head, describe_cluster::handle(ctx, request.decode()?).await)?
        }
        ApiKey::ElectLeaders => {
            ctx.encode_response(head, elect_leaders::handle(ctx, request.decode()?, version).await)?
        }
        ApiKey::AlterPartitionReassignments => {
            ctx.encode_response(head, alter_partition_reassignments::handle(ctx, request.decode()?).await)?
        }
        ApiKey::ListPartitionReassignments => {
            ctx.encode_response(head, list_partition_reassignments::handle(ctx, request.decode()?).await)?
        }
        ApiKey::DescribeQuorum => {
            ctx.encode_response(head, describe_quorum::handle(ctx, request.decode()?, version).await?)?
        }
        ApiKey::AddRaftVoter => ctx.encode_response(head, raft_voters::add(ctx, request.decode()?).await)?,
        ApiKey::RemoveRaftVoter => {
            ctx.encode_response(head, raft_voters::remove(ctx, request.decode()?).await)?
        }
        _ => Box::pin(dispatch_rare(ctx, &request)).await?,
    };
    Ok(HandlerResponse::Now(encoded))
}

/// A separate, boxed future, so that these rare requests do not enlarge every connection's state.
async fn dispatch_rare(
    ctx: &ConnectionContext,
    request: &CheckedRequest,
) -> Result<EncodedResponse, FatalRequestError> {
    let head = &request.head;
    match head.api {
        ApiKey::SaslHandshake => {
            ctx.encode_response(head, sasl::handshake(ctx, request.decode()?, head.version))
        }
        ApiKey::SaslAuthenticate => {
            ctx.encode_response(head, sasl::authenticate(ctx, request.decode()?).await)
        }
        ApiKey::UpdateFeatures => {
            ctx.encode_response(head, update_features::handle(ctx, request.decode()?, head.version).await)
        }
        ApiKey::WriteTxnMarkers => {
            ctx.encode_response(head, transactions::write_txn_markers::handle(ctx, request.decode()?).await)
        }
        ApiKey::ShareGroupDescribe => {
            ctx.encode_response(head, share::describe::handle(ctx, request.decode()?).await)
        }
        ApiKey::DescribeShareGroupOffsets => {
            share::describe_offsets::handle(ctx, request.decode()?, head).await
        }
        ApiKey::AlterShareGroupOffsets => {
            ctx.encode_response(head, share::change_offsets::alter(ctx, request.decode()?).await)
        }
        ApiKey::DeleteShareGroupOffsets => {
            ctx.encode_response(head, share::change_offsets::delete(ctx, request.decode()?).await)
        }
        ApiKey::DescribeLogDirs => {
            ctx.encode_response(head, describe_log_dirs::handle(ctx, request.decode()?).await?)
        }
        ApiKey::AlterReplicaLogDirs => {
            ctx.encode_response(head, alter_replica_log_dirs::handle(ctx, request.decode()?).await)
        }
        ApiKey::DescribeAcls => {
            ctx.encode_response(head, security::acls::describe(ctx, request.decode()?).await)
        }
        ApiKey::CreateAcls => ctx.encode_response(head, security::acls::create(ctx, request.decode()?).await),
        ApiKey::DeleteAcls => ctx.encode_response(head, security::acls::delete(ctx, request.decode()?).await),
        ApiKey::DescribeUserScramCredentials => {
            ctx.encode_response(head, security::user_scram_credentials::describe(ctx, request.decode()?))
        }
        ApiKey::AlterUserScramCredentials => {
            ctx.encode_response(head, security::user_scram_credentials::alter(ctx, request.decode()?).await)
        }
        ApiKey::DescribeClientQuotas => {
            ctx.encode_response(head, security::client_quotas::describe(ctx, request.decode()?))
        }
        ApiKey::AlterClientQuotas => {
            ctx.encode_response(head, security::client_quotas::alter(ctx, request.decode()?).await)
        }
        other => Err(WireError::UnservedApi(other).into()),
    }
}
