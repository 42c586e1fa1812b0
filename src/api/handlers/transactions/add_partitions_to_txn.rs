//! AddPartitionsToTxn: adds all of the partitions or none. Adding the first partition begins the transaction.

use futures::FutureExt;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, ApiKey};

use super::{producer, submit, wire_code_for_version};
use crate::api::handlers::groups::existing_partition;
use crate::api::{AclResource, ConnectionContext};
use crate::protocol::types::{ErrorCode, error_code_of};
use crate::shard::TopicRef;

pub async fn handle(
    ctx: &ConnectionContext,
    request: AddPartitionsToTxnRequest,
    version: i16,
) -> impl Future<Output = AddPartitionsToTxnResponse> + use<> {
    let (image, mut partitions) = (ctx.shard.router.borrow().image().clone(), Vec::new());
    let permit = |target: AclResource| ctx.authorize(ApiKey::AddPartitionsToTxn, target);
    let txn_authorized = permit(AclResource::TransactionalId(&request.v3_and_below_transactional_id));
    let topics = request.v3_and_below_topics.into_iter().map(|topic| {
        let route = ctx.shard.router.borrow().route(&TopicRef::Name(topic.name.0.clone()));
        let is_read_only = route.is_ok_and(|route| route.config.kind.check_client_write().is_err());
        let authorized = txn_authorized.and_then(|()| permit(AclResource::Topic(&topic.name)));
        let results = topic.partitions.iter().map(|&index| {
            let found = authorized.and_then(|()| existing_partition(&image, &topic.name, index)).and_then(
                |(partition, _)| match partition.0.is_internal() || is_read_only {
                    true => Err(ErrorCode::InvalidTopicException),
                    false => Ok(partition),
                },
            );
            let result =
                AddPartitionsToTxnPartitionResult::default().with_partition_error_code(error_code_of(&found));
            partitions.push(found);
            result.with_partition_index(index)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_results_by_partition(results.collect())
            .with_name(topic.name)
    });
    let mut topics: Vec<_> = topics.collect();
    let (producer, connected_at) =
        (producer(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch), ctx.connected_at);
    let outcome = match partitions.into_iter().collect::<Result<Vec<_>, _>>() {
        Ok(partitions) => {
            let id = &request.v3_and_below_transactional_id;
            submit(ctx, ApiKey::AddPartitionsToTxn, id, move |transactions, id, _, step| {
                transactions.add_partitions(id, producer, &partitions, Some(connected_at), step)
            })
            .await
        }
        Err(_) => async { Err(ErrorCode::OperationNotAttempted) }.boxed_local(),
    };
    outcome.map(move |outcome| {
        let results = topics.iter_mut().flat_map(|topic| &mut topic.results_by_partition);
        let code = wire_code_for_version(ApiKey::AddPartitionsToTxn, version, &outcome);
        results.filter(|it| it.partition_error_code == 0).for_each(|it| it.partition_error_code = code);
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics)
    })
}
