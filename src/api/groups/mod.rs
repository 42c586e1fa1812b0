//! The requests of consumer groups. Each goes to its group's coordinator in order, and is answered later.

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

use super::{Context, Target};
use crate::cluster::metadata::Image;
use crate::coordinator::group::{Groups, MemberRef};
use crate::coordinator::{CoordinatorContext, Outcome};
use crate::protocol::types::{ErrorCode, TopicId, TopicPartition};
use crate::runtime::io::oneshot;
use crate::runtime::io::unless;

/// `work` gets the group's id, copied so that the request's frame can go.
async fn submit<T, F>(
    ctx: &Context,
    api: ApiKey,
    id: &str,
    work: impl FnOnce(Rc<CoordinatorContext<Groups>>, String) -> F + Send + 'static,
) -> Outcome<T>
where
    T: Send + 'static,
    F: Future<Output = Result<T, ErrorCode>> + 'static,
{
    if let Err(code) = ctx.permit(api, Target::Group(id)) {
        return Box::pin(async move { Err(code) });
    }
    let owned = id.to_owned();
    ctx.services.coordinators.submit(id, move |tenure| work(tenure, owned)).await
}

/// An answer that the rest of the group holds up, once what it rests on is committed.
async fn await_rebalance<T>(
    tenure: Rc<CoordinatorContext<Groups>>,
    answered: oneshot::Receiver<T>,
) -> Result<T, ErrorCode> {
    let answer = tenure.during(answered).await?.map_err(|_| ErrorCode::NotCoordinator)?;
    tenure.await_commit(tenure.end()).await.map(|()| answer)
}

/// A rebalance may take minutes, which a closed connection or a stop does not wait for.
async fn while_open<T>(ctx: &Context, outcome: Outcome<T>) -> Result<T, ErrorCode> {
    let (closing, stopping) = (pin!(ctx.closing.wait()), pin!(ctx.shard.stopping.wait()));
    unless(select(closing, stopping), outcome).await.unwrap_or(Err(ErrorCode::NotCoordinator))
}

pub fn member(id: &StrBytes, instance: &Option<StrBytes>) -> MemberRef {
    MemberRef { id: id.to_string(), instance: instance.as_ref().map(ToString::to_string) }
}

pub fn existing(image: &Image, topic: &str, index: i32) -> Result<(TopicPartition, TopicId), ErrorCode> {
    let topic = image.topic(topic).filter(|topic| (0..topic.partitions.len() as i32).contains(&index));
    topic.map(|topic| ((topic.name.clone(), index), topic.id)).ok_or(ErrorCode::UnknownTopicOrPartition)
}
