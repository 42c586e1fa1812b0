//! AddRaftVoter and RemoveRaftVoter. The cluster knows a node's disk and address, so the id is all that counts.

use kafka_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::Context;
use super::refusal::{Refusal, status};
use crate::controller::Request;
use crate::types::{ErrorCode, NodeId};

pub async fn add(ctx: &Context, request: AddRaftVoterRequest) -> AddRaftVoterResponse {
    let (code, message) =
        status(&change(ctx, request.cluster_id, Request::AddVoter(NodeId(request.voter_id))).await);
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

pub async fn remove(ctx: &Context, request: RemoveRaftVoterRequest) -> RemoveRaftVoterResponse {
    let (code, message) =
        status(&change(ctx, request.cluster_id, Request::RemoveVoter(NodeId(request.voter_id))).await);
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

async fn change(ctx: &Context, cluster_id: Option<StrBytes>, change: Request) -> Result<(), Refusal> {
    let image = ctx.shard.router.borrow().image().clone();
    if let Some((meant, own)) =
        cluster_id.as_deref().zip(image.cluster_id()).filter(|(meant, own)| meant != own)
    {
        return Err(Refusal::new(
            ErrorCode::InconsistentClusterId,
            format!("this is cluster {own}, not {meant:?}"),
        ));
    }
    ctx.shard.submit(change).await?;
    Ok(())
}
