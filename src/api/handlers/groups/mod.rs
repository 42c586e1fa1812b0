//! Consumer group requests. Each is queued at its group's coordinator in arrival order, and gets its response
//! later.

pub mod consumer_group_describe;
pub mod consumer_group_heartbeat;
pub mod delete_groups;
pub mod describe_groups;
pub mod heartbeat;
pub mod join_group;
pub mod leave_group;
pub mod list_groups;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;
pub mod sync_group;

use std::pin::pin;
use std::rc::Rc;

use futures::future::select;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use crate::api::{AclResource, ConnectionContext};
use crate::cluster::metadata::Image;
use crate::coordinator::group::{GroupCoordinator, MemberRef};
use crate::coordinator::{CoordinatorContext, CoordinatorFuture};
use crate::protocol::types::{ErrorCode, TopicId, TopicPartition};
use crate::runtime::io::oneshot;
use crate::runtime::io::unless;

/// The limit for a client id or instance id where it serves only to label a member.
const MAX_LABEL_CHARS: usize = 255;

/// Authorizes the request and runs `work` on the group's coordinator. `work` gets a copy of the group id, so
/// that the request's frame can be freed.
pub(super) async fn submit<T, F>(
    ctx: &ConnectionContext,
    api: ApiKey,
    id: &str,
    work: impl FnOnce(Rc<CoordinatorContext<GroupCoordinator>>, String) -> F + Send + 'static,
) -> CoordinatorFuture<T>
where
    T: Send + 'static,
    F: Future<Output = Result<T, ErrorCode>> + 'static,
{
    if let Err(code) = ctx.authorize(api, AclResource::Group(id)) {
        return Box::pin(async move { Err(code) });
    }
    let owned = id.to_owned();
    ctx.services.coordinators.submit(id, move |coordinator| work(coordinator, owned)).await
}

/// Waits for a response that depends on the other members, and then until the state behind it is committed.
async fn await_rebalance<T>(
    coordinator: Rc<CoordinatorContext<GroupCoordinator>>,
    receiver: oneshot::Receiver<T>,
) -> Result<T, ErrorCode> {
    let response = coordinator.while_active(receiver).await?.map_err(|_| ErrorCode::NotCoordinator)?;
    coordinator.await_commit(coordinator.end_offset()).await.map(|()| response)
}

/// A rebalance may take minutes, so the wait ends early if the connection closes or the broker stops.
async fn unless_closing<T>(ctx: &ConnectionContext, outcome: CoordinatorFuture<T>) -> Result<T, ErrorCode> {
    let (closing, stopping) = (pin!(ctx.closing.wait()), pin!(ctx.shard.stopping.wait()));
    unless(select(closing, stopping), outcome).await.unwrap_or(Err(ErrorCode::NotCoordinator))
}

pub(super) fn client_label(text: &str) -> String {
    text.chars().take(MAX_LABEL_CHARS).collect()
}

/// In the form that Kafka gives it.
pub(super) fn client_host(ctx: &ConnectionContext) -> String {
    format!("/{}", ctx.client.address)
}

pub fn member(id: &StrBytes, instance: &Option<StrBytes>) -> MemberRef {
    MemberRef { id: id.to_string(), instance_id: instance.as_ref().map(ToString::to_string) }
}

pub fn existing_partition(
    image: &Image,
    topic: &str,
    index: i32,
) -> Result<(TopicPartition, TopicId), ErrorCode> {
    let topic = image.topic(topic).filter(|topic| (0..topic.partitions.len() as i32).contains(&index));
    topic.map(|topic| ((topic.name.clone(), index), topic.id)).ok_or(ErrorCode::UnknownTopicOrPartition)
}
