//! AddRaftVoter and RemoveRaftVoter. The cluster knows a node's disk and address, so the id is all that counts.

use kafka_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, ApiKey, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::refusal::{Refusal, status};
use super::{Context, Target};
use crate::cluster::controller::Request;
use crate::protocol::types::{ErrorCode, NodeId};

pub async fn add(ctx: &Context, request: AddRaftVoterRequest) -> AddRaftVoterResponse {
    let (code, message) = status(
        &change(ctx, ApiKey::AddRaftVoter, request.cluster_id, Request::AddVoter(NodeId(request.voter_id)))
            .await,
    );
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

pub async fn remove(ctx: &Context, request: RemoveRaftVoterRequest) -> RemoveRaftVoterResponse {
    let (code, message) = status(
        &change(
            ctx,
            ApiKey::RemoveRaftVoter,
            request.cluster_id,
            Request::RemoveVoter(NodeId(request.voter_id)),
        )
        .await,
    );
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

async fn change(
    ctx: &Context,
    api: ApiKey,
    cluster_id: Option<StrBytes>,
    change: Request,
) -> Result<(), Refusal> {
    ctx.permit(api, Target::Cluster)?;
    let image = ctx.shard.router.borrow().image().clone();
    if let Some((meant, own)) =
        cluster_id.as_deref().zip(image.cluster_id()).filter(|(meant, own)| meant != own)
    {
        return Err(Refusal::new(
            ErrorCode::InconsistentClusterId,
            format!("this is cluster {own}, not {meant:?}"),
        ));
    }
    ctx.submit(change).await?;
    Ok(())
}
