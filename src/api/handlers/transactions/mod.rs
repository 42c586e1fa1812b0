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
use crate::api::{Context, Target};
use crate::coordinator::state_machine::Step;
use crate::coordinator::transaction::{Hindrance, Transactions};
use crate::coordinator::{CoordinatorContext, Outcome};
use crate::protocol::types::{ErrorCode, Producer, ProducerId};

/// How long a request waits for the previous transaction's markers before the client is told to retry.
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(1);
/// One attempt, plus one retry each for allocating a producer id, aborting the previous producer's
/// transaction, and a competing producer.
const MAX_ATTEMPTS: usize = 4;

/// Runs `attempt` on the transactional id's coordinator, and again once whatever blocked it is resolved.
/// `attempt` gets an unused producer id after it has asked for one. `None` means a stale EndTxn from an older
/// connection.
async fn submit<T: Send + 'static>(
    ctx: &Context,
    api: ApiKey,
    id: &str,
    attempt: impl Fn(&mut Transactions, &str, Option<ProducerId>, &mut Step<'_>) -> Result<T, Hindrance>
    + Send
    + 'static,
) -> Outcome<Option<T>> {
    if let Err(code) = ctx.permit(api, Target::TransactionalId(id)) {
        return Box::pin(async move { Err(code) });
    }
    let owned = id.to_owned();
    let work = move |coordinator: Rc<CoordinatorContext<Transactions>>| async move {
        let (shard, mut unused_id) = (&coordinator.shard, None);
        for _ in 0..MAX_ATTEMPTS {
            coordinator.check_writable()?;
            let outcome =
                match coordinator.step(|transactions, step| attempt(transactions, &owned, unused_id, step)) {
                    Ok(outcome) => Ok(Some(outcome)),
                    Err(Hindrance::Refused(code)) => Err(code),
                    Err(Hindrance::Belated) => Ok(None),
                    Err(Hindrance::NeedsProducerId) => {
                        unused_id = Some(
                            shard
                                .control
                                .new_producer_id()
                                .await
                                .map_err(|_| ErrorCode::CoordinatorLoadInProgress)?,
                        );
                        continue;
                    }
                    Err(Hindrance::Completing(completed)) => {
                        match shard.io.timeout(COMPLETION_TIMEOUT, completed).await {
                            Some(_) => continue,
                            None => break,
                        }
                    }
                };
            coordinator.prove_office()?;
            return coordinator.await_commit(coordinator.end()).await.and(outcome);
        }
        Err(ErrorCode::ConcurrentTransactions)
    };
    ctx.services.coordinators.submit(id, work).await
}

fn producer(id: kafka_protocol::messages::ProducerId, epoch: i16) -> Producer {
    Producer { id: ProducerId(id.0), epoch }
}
