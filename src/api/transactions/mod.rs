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

use super::old_versions::code_for;
use super::{Context, Target};
use crate::coordinator::state_machine::Step;
use crate::coordinator::transaction::{Hindrance, Transactions};
use crate::coordinator::{CoordinatorContext, Outcome};
use crate::protocol::types::{ErrorCode, Producer, ProducerId};

/// How long a request waits for the markers of the transaction before it, before its client has to ask again.
const COMPLETION_PATIENCE: Duration = Duration::from_secs(1);
/// A new id's producer id, the abort of its predecessor's transaction, and a spare for a rival.
const MAX_ATTEMPTS: usize = 4;

/// Runs `attempt` at the id's coordinator, and again when what hindered it is out of the way. It gets an
/// unused producer id once it has asked for one. `None` stands for [`Hindrance::Belated`].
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
    let work = move |tenure: Rc<CoordinatorContext<Transactions>>| async move {
        let (shard, mut unused_id) = (&tenure.shard, None);
        for _ in 0..MAX_ATTEMPTS {
            tenure.check_writable()?;
            let outcome =
                match tenure.step(|transactions, step| attempt(transactions, &owned, unused_id, step)) {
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
                        match shard.io.timeout(COMPLETION_PATIENCE, completed).await {
                            Some(_) => continue,
                            None => break,
                        }
                    }
                };
            tenure.prove_office()?;
            return tenure.await_commit(tenure.end()).await.and(outcome);
        }
        Err(ErrorCode::ConcurrentTransactions)
    };
    ctx.services.coordinators.submit(id, work).await
}

fn producer(id: kafka_protocol::messages::ProducerId, epoch: i16) -> Producer {
    Producer { id: ProducerId(id.0), epoch }
}
