//! Submits the items of an admin request to the controller as one request, and returns a result for each
//! item.

use kafka_protocol::messages::TopicName;

use super::item_error::ItemError;
use crate::api::ConnectionContext;
use crate::cluster::controller::{ControllerRequest, ControllerResponse};
use crate::cluster::metadata::{Image, PartitionState, PolicyChange};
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
    ctx: &ConnectionContext,
    items: Vec<Result<T, ItemError>>,
    request: impl FnOnce(Vec<T>) -> ControllerRequest,
) -> Vec<Result<(), ItemError>> {
    let valid: Vec<_> = items.iter().flatten().cloned().collect();
    let response = if valid.is_empty() {
        Ok(ControllerResponse::Done)
    } else {
        ctx.submit_to_controller(request(valid)).await
    };
    let (mut each, fallback_error) = match response {
        Ok(ControllerResponse::PerPartition(each)) => {
            (each.into_iter(), ErrorCode::UnknownServerError.into())
        }
        Ok(_) => (Default::default(), ErrorCode::UnknownServerError.into()),
        Err(refused) => (Default::default(), ItemError::from(refused)),
    };
    let mut next =
        || each.next().map_or_else(|| Err(ItemError::clone(&fallback_error)), |outcome| Ok(outcome?));
    items.into_iter().map(|item| item.and_then(|_| next())).collect()
}

/// Waits until this node has applied every change that any node has already acknowledged.
pub async fn await_latest_metadata(ctx: &ConnectionContext) -> Result<(), ItemError> {
    ctx.submit_to_controller(ControllerRequest::ChangePolicy(Vec::new())).await?;
    Ok(())
}

/// Submits the changes of all valid items as one controller request, and returns a result for each item.
pub async fn submit_policy_changes(
    ctx: &ConnectionContext,
    items: Vec<Result<Vec<PolicyChange>, ItemError>>,
) -> Vec<Result<(), ItemError>> {
    let changes: Vec<_> = items.iter().flatten().flatten().cloned().collect();
    let outcome = match changes.is_empty() {
        true => Ok(()),
        false => ctx
            .submit_to_controller(ControllerRequest::ChangePolicy(changes))
            .await
            .map(drop)
            .map_err(ItemError::from),
    };
    items.into_iter().map(|item| item.and_then(|_| outcome.clone())).collect()
}
