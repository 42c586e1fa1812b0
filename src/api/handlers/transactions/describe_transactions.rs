//! DescribeTransactions: each transactional id's producer, state and partitions.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::join_all;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{ApiKey, DescribeTransactionsRequest, DescribeTransactionsResponse};

use crate::api::shared::partition_state::wire_topic_name;
use crate::api::{AclResource, ConnectionContext};
use crate::coordinator::CoordinatorContext;
use crate::coordinator::transaction::{TransactionCoordinator, TransactionMetadata};
use crate::protocol::types::{ErrorCode, group_by_topic};

pub async fn handle(
    ctx: &Rc<ConnectionContext>,
    request: DescribeTransactionsRequest,
) -> impl Future<Output = DescribeTransactionsResponse> + use<> {
    let (mut outcomes, mut seen, mut pacer) = (Vec::new(), BTreeSet::new(), ctx.shard.io.pacer());
    for id in request.transactional_ids.into_iter().filter(|id| seen.insert(id.clone())) {
        let owned = id.to_string();
        let work = move |coordinator: Rc<CoordinatorContext<TransactionCoordinator>>| {
            coordinator.read(move |transactions, _| {
                transactions.get(&owned).map(describe).ok_or(ErrorCode::TransactionalIdNotFound)
            })
        };
        let outcome = match ctx.authorize(ApiKey::DescribeTransactions, AclResource::TransactionalId(&id)) {
            Ok(()) => ctx.services.coordinators.submit(&id, work).await,
            Err(code) => async move { Err(code) }.boxed_local(),
        };
        let ctx = ctx.clone();
        outcomes.push(outcome.map(move |outcome| {
            let mut state =
                outcome.unwrap_or_else(|code| TransactionState::default().with_error_code(code.code()));
            state
                .topics
                .retain(|it| ctx.is_authorized(ApiKey::DescribeTransactions, AclResource::Topic(&it.topic)));
            state.with_transactional_id(id)
        }));
        pacer.pace().await;
    }
    join_all(outcomes).map(|states| DescribeTransactionsResponse::default().with_transaction_states(states))
}

fn describe(transaction: &TransactionMetadata) -> TransactionState {
    let topics = group_by_topic(&transaction.partitions).into_iter().map(|(name, partitions)| {
        TopicData::default().with_topic(wire_topic_name(name)).with_partitions(partitions)
    });
    TransactionState::default()
        .with_transaction_state(transaction.status.name().into())
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(transaction.start_ms)
        .with_producer_id(transaction.producer.id.0.into())
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(topics.collect())
}
