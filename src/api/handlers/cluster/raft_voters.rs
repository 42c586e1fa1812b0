//! AddRaftVoter and RemoveRaftVoter. Only the node id is used, since the cluster already knows each node's
//! directory id and address.

use kafka_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, ApiKey, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};
use kafka_protocol::protocol::StrBytes;

use crate::api::shared::item_error::{ItemError, code_and_message};
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::controller::ControllerRequest;
use crate::protocol::types::{ErrorCode, NodeId};

pub async fn add(ctx: &ConnectionContext, request: AddRaftVoterRequest) -> AddRaftVoterResponse {
    let (code, message) = code_and_message(
        &change(
            ctx,
            ApiKey::AddRaftVoter,
            request.cluster_id,
            ControllerRequest::AddVoter(NodeId(request.voter_id)),
        )
        .await,
    );
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

pub async fn remove(ctx: &ConnectionContext, request: RemoveRaftVoterRequest) -> RemoveRaftVoterResponse {
    let (code, message) = code_and_message(
        &change(
            ctx,
            ApiKey::RemoveRaftVoter,
            request.cluster_id,
            ControllerRequest::RemoveVoter(NodeId(request.voter_id)),
        )
        .await,
    );
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

async fn change(
    ctx: &ConnectionContext,
    api: ApiKey,
    cluster_id: Option<StrBytes>,
    change: ControllerRequest,
) -> Result<(), ItemError> {
    ctx.authorize(api, AclResource::Cluster)?;
    let image = ctx.shard.router.borrow().image().clone();
    if let Some((requested, own)) =
        cluster_id.as_deref().zip(image.cluster_id()).filter(|(requested, own)| requested != own)
    {
        return Err(ItemError::new(
            ErrorCode::InconsistentClusterId,
            format!("this is cluster {own}, not {requested:?}"),
        ));
    }
    ctx.submit_to_controller(change).await?;
    Ok(())
}
