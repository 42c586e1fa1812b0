//! ListTransactions: the transactional ids that this node coordinates.

use std::collections::BTreeSet;

use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ApiKey, ListTransactionsRequest, ListTransactionsResponse};
use kafka_protocol::protocol::StrBytes;

use crate::api::{AclResource, ConnectionContext};
use crate::coordinator::transaction::{TransactionCoordinator, TransactionMetadata, TransactionStatus};
use crate::protocol::types::NamePattern;
use crate::shard::ShardGone;

pub async fn handle(
    ctx: &ConnectionContext,
    request: ListTransactionsRequest,
) -> Result<ListTransactionsResponse, ShardGone> {
    let states: BTreeSet<_> = request.state_filters.iter().map(ToString::to_string).collect();
    let unknown =
        states.iter().filter(|name| !TransactionStatus::is_known_name(name)).map(|name| name.clone().into());
    let mut response = ListTransactionsResponse::default().with_unknown_state_filters(unknown.collect());
    let producers: BTreeSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let (now_ms, min_age_ms) = (ctx.shard.io.wall_ms(), request.duration_filter);
    let list = move |transactions: &TransactionCoordinator| {
        let is_wanted = |(_, it): &(_, &TransactionMetadata)| {
            (states.is_empty() || states.contains(it.status.name()))
                && (producers.is_empty() || producers.contains(&it.producer.id.0))
                && (min_age_ms < 0 || now_ms.saturating_sub(it.start_ms) > min_age_ms)
        };
        transactions.all().filter(is_wanted).map(describe).collect::<Vec<_>>()
    };
    let is_visible = |it: &TransactionState| {
        ctx.is_authorized(ApiKey::ListTransactions, AclResource::TransactionalId(&it.transactional_id))
    };
    let mut pacer = ctx.shard.io.pacer();
    for found in ctx.services.coordinators.inspect_all(list).await? {
        match found {
            Ok(states) => response.transaction_states.extend(states.into_iter().filter(is_visible)),
            Err(code) => response.error_code = code.code(),
        }
        pacer.pace().await;
    }
    let Some(pattern) = request.transactional_id_pattern.filter(|pattern| !pattern.is_empty()) else {
        return Ok(response);
    };
    Ok(ctx.shard.io.compute_report(move || keep_matching(response, &pattern)).await)
}

/// Takes too long for a shard's thread.
fn keep_matching(mut response: ListTransactionsResponse, pattern: &str) -> ListTransactionsResponse {
    match NamePattern::new(pattern) {
        Ok(pattern) => response.transaction_states.retain(|it| pattern.matches(&it.transactional_id)),
        Err(error) => {
            response = ListTransactionsResponse::default().with_error_code(error.error_code().code())
        }
    }
    response
}

fn describe((id, transaction): (&str, &TransactionMetadata)) -> TransactionState {
    TransactionState::default()
        .with_transactional_id(StrBytes::from_string(id.to_owned()).into())
        .with_producer_id(transaction.producer.id.0.into())
        .with_transaction_state(transaction.status.name().into())
}
