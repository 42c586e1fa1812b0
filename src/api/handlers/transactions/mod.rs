//! The requests of transactional producers.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod describe_transactions;
pub mod end_txn;
pub mod init_producer_id;
pub mod list_transactions;
pub mod txn_offset_commit;
pub mod write_txn_markers;

use std::rc::Rc;

use kafka_protocol::messages::ApiKey;

use crate::api::shared::legacy_error_codes::wire_code_for_version;
use crate::api::{AclResource, ConnectionContext};
use crate::coordinator::state_machine::Step;
use crate::coordinator::transaction::{TransactionCoordinator, TransactionError};
use crate::coordinator::{CoordinatorContext, CoordinatorFuture};
use crate::protocol::types::{ProducerId, ProducerIdAndEpoch};

/// Runs `attempt` on the transactional id's coordinator, and yields its result once that is committed. `None` means
/// a stale EndTxn from an older connection.
async fn submit<T: Send + 'static>(
    ctx: &ConnectionContext,
    api: ApiKey,
    id: &str,
    attempt: impl Fn(
        &mut TransactionCoordinator,
        &str,
        Option<ProducerId>,
        &mut Step<'_>,
    ) -> Result<T, TransactionError>
    + Send
    + 'static,
) -> CoordinatorFuture<Option<T>> {
    if let Err(code) = ctx.authorize(api, AclResource::TransactionalId(id)) {
        return Box::pin(async move { Err(code) });
    }
    let owned = id.to_owned();
    let work = move |coordinator: Rc<CoordinatorContext<TransactionCoordinator>>| async move {
        let outcome = coordinator.run_unblocked(|all, unused_id, step| attempt(all, &owned, unused_id, step));
        let outcome = outcome.await?;
        coordinator.confirm_leadership()?;
        coordinator.await_commit(coordinator.end_offset()).await.and(outcome)
    };
    ctx.services.coordinators.submit(id, work).await
}

fn producer(id: kafka_protocol::messages::ProducerId, epoch: i16) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { id: ProducerId(id.0), epoch }
}
