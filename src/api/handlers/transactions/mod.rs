//! The requests of transactional producers.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod describe_transactions;
pub mod end_txn;
pub mod init_producer_id;
pub mod list_transactions;
pub mod txn_offset_commit;

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;

use crate::api::shared::legacy_error_codes::wire_code_for_version;
use crate::api::{AclResource, ConnectionContext};
use crate::coordinator::state_machine::Step;
use crate::coordinator::transaction::{TransactionCoordinator, TransactionError};
use crate::coordinator::{CoordinatorContext, CoordinatorFuture};
use crate::protocol::types::{ErrorCode, ProducerId, ProducerIdAndEpoch};

/// How long a request waits for the previous transaction's markers before the client is told to retry.
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(1);
/// One attempt, plus one retry each for allocating a producer id, aborting the previous producer's
/// transaction, and a competing producer.
const MAX_ATTEMPTS: usize = 4;

/// Runs `attempt` on the transactional id's coordinator, and again once whatever blocked it is resolved.
/// `attempt` gets an unused producer id after it has asked for one. `None` means a stale EndTxn from an older
/// connection.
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
        let (shard, mut unused_id) = (&coordinator.shard, None);
        for _ in 0..MAX_ATTEMPTS {
            coordinator.check_writable()?;
            let outcome =
                match coordinator.step(|transactions, step| attempt(transactions, &owned, unused_id, step)) {
                    Ok(outcome) => Ok(Some(outcome)),
                    Err(TransactionError::Refused(code)) => Err(code),
                    Err(TransactionError::StaleConnection) => Ok(None),
                    Err(TransactionError::NeedsProducerId) => {
                        unused_id = Some(
                            shard
                                .control
                                .new_producer_id()
                                .await
                                .map_err(|_| ErrorCode::CoordinatorLoadInProgress)?,
                        );
                        continue;
                    }
                    Err(TransactionError::PreviousCompleting(completed)) => {
                        match shard.io.timeout(COMPLETION_TIMEOUT, completed).await {
                            Some(_) => continue,
                            None => break,
                        }
                    }
                };
            coordinator.confirm_leadership()?;
            return coordinator.await_commit(coordinator.end_offset()).await.and(outcome);
        }
        Err(ErrorCode::ConcurrentTransactions)
    };
    ctx.services.coordinators.submit(id, work).await
}

fn producer(id: kafka_protocol::messages::ProducerId, epoch: i16) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { id: ProducerId(id.0), epoch }
}
