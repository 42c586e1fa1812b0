//! What ElectLeaders and AlterPartitionReassignments share: one order to the controller, an answer for each partition.

use kafka_protocol::messages::TopicName;

use super::Context;
use super::refusal::Refusal;
use crate::cluster::controller::{Reply, Request};
use crate::cluster::metadata::{Image, PartitionState};
use crate::protocol::types::{ErrorCode, PartitionKey};

pub fn find<'a>(
    image: &'a Image,
    name: &TopicName,
    index: i32,
) -> Result<(PartitionKey, &'a PartitionState), Refusal> {
    let unknown = |what| Refusal::new(ErrorCode::UnknownTopicOrPartition, what);
    let topic = image.topic(name).ok_or_else(|| unknown("there is no such topic"))?;
    let state = usize::try_from(index).ok().and_then(|place| topic.partitions.get(place));
    Ok((
        PartitionKey { topic: topic.id, index },
        state.ok_or_else(|| unknown("the topic has no such partition"))?,
    ))
}

/// Submits the orders that were not refused already, and gives an outcome for each of `orders`.
pub async fn submit<T: Clone>(
    ctx: &Context,
    orders: Vec<Result<T, Refusal>>,
    request: impl FnOnce(Vec<T>) -> Request,
) -> Vec<Result<(), Refusal>> {
    let sound: Vec<_> = orders.iter().flatten().cloned().collect();
    let reply = if sound.is_empty() { Ok(Reply::Done) } else { ctx.submit(request(sound)).await };
    let (mut each, otherwise) = match reply {
        Ok(Reply::Each(each)) => (each.into_iter(), ErrorCode::UnknownServerError.into()),
        Ok(_) => (Default::default(), ErrorCode::UnknownServerError.into()),
        Err(refused) => (Default::default(), Refusal::from(refused)),
    };
    let mut next = || each.next().map_or_else(|| Err(Refusal::clone(&otherwise)), |outcome| Ok(outcome?));
    orders.into_iter().map(|order| order.and_then(|_| next())).collect()
}
