//! Submits the items of an admin request to the controller as one request, and returns a result for each
//! item.

use kafka_protocol::messages::TopicName;

use super::item_error::ItemError;
use crate::api::Context;
use crate::cluster::controller::{Reply, Request};
use crate::cluster::metadata::{Change, Image, PartitionState};
use crate::protocol::types::{ErrorCode, PartitionKey};

pub fn find_partition<'a>(
    image: &'a Image,
    name: &TopicName,
    index: i32,
) -> Result<(PartitionKey, &'a PartitionState), ItemError> {
    let unknown = |what| ItemError::new(ErrorCode::UnknownTopicOrPartition, what);
    let topic = image.topic(name).ok_or_else(|| unknown("there is no such topic"))?;
    let state = usize::try_from(index).ok().and_then(|index| topic.partitions.get(index));
    Ok((
        PartitionKey { topic: topic.id, index },
        state.ok_or_else(|| unknown("the topic has no such partition"))?,
    ))
}

/// Submits the items that passed validation, and returns a result for each of `items`.
pub async fn submit_each<T: Clone>(
    ctx: &Context,
    items: Vec<Result<T, ItemError>>,
    request: impl FnOnce(Vec<T>) -> Request,
) -> Vec<Result<(), ItemError>> {
    let valid: Vec<_> = items.iter().flatten().cloned().collect();
    let response =
        if valid.is_empty() { Ok(Reply::Done) } else { ctx.submit_to_controller(request(valid)).await };
    let (mut each, fallback_error) = match response {
        Ok(Reply::Each(each)) => (each.into_iter(), ErrorCode::UnknownServerError.into()),
        Ok(_) => (Default::default(), ErrorCode::UnknownServerError.into()),
        Err(refused) => (Default::default(), ItemError::from(refused)),
    };
    let mut next =
        || each.next().map_or_else(|| Err(ItemError::clone(&fallback_error)), |outcome| Ok(outcome?));
    items.into_iter().map(|item| item.and_then(|_| next())).collect()
}

/// Waits until this node has applied every change that any node has already acknowledged.
pub async fn await_latest_metadata(ctx: &Context) -> Result<(), ItemError> {
    ctx.submit_to_controller(Request::ChangePolicy(Vec::new())).await?;
    Ok(())
}

/// Submits the changes of all valid items as one controller request, and returns a result for each item.
pub async fn submit_policy_changes(
    ctx: &Context,
    items: Vec<Result<Vec<Change>, ItemError>>,
) -> Vec<Result<(), ItemError>> {
    let changes: Vec<_> = items.iter().flatten().flatten().cloned().collect();
    let outcome = match changes.is_empty() {
        true => Ok(()),
        false => {
            ctx.submit_to_controller(Request::ChangePolicy(changes)).await.map(drop).map_err(ItemError::from)
        }
    };
    items.into_iter().map(|item| item.and_then(|_| outcome.clone())).collect()
}
