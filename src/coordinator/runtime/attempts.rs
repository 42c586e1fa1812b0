//! Repeats a request to a transaction coordinator once whatever blocked it is resolved.

use std::time::Duration;

use super::CoordinatorContext;
use crate::coordinator::state_machine::Step;
use crate::coordinator::transaction::{TransactionCoordinator, TransactionError};
use crate::protocol::types::{ErrorCode, ProducerId};

/// How long a request waits for the previous transaction's markers before the client is told to retry.
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(1);
/// One attempt, plus one retry each for allocating a producer id, aborting the previous producer's
/// transaction, and a competing producer.
const MAX_ATTEMPTS: usize = 4;

impl CoordinatorContext<TransactionCoordinator> {
    /// `attempt` gets an unused producer id after it has asked for one. The outer error is temporary. The inner
    /// result is the state machine's, which may not be committed yet, and is `None` for a stale connection.
    pub async fn run_unblocked<T>(
        &self,
        attempt: impl Fn(
            &mut TransactionCoordinator,
            Option<ProducerId>,
            &mut Step<'_>,
        ) -> Result<T, TransactionError>,
    ) -> Result<Result<Option<T>, ErrorCode>, ErrorCode> {
        let mut unused_id = None;
        for _ in 0..MAX_ATTEMPTS {
            self.check_writable()?;
            match self.step(|transactions, step| attempt(transactions, unused_id, step)) {
                Ok(outcome) => return Ok(Ok(Some(outcome))),
                Err(TransactionError::Refused(code)) => return Ok(Err(code)),
                Err(TransactionError::StaleConnection) => return Ok(Ok(None)),
                Err(TransactionError::NeedsProducerId) => {
                    let id = self.shard.control.new_producer_id().await;
                    unused_id = Some(id.map_err(|_| ErrorCode::CoordinatorLoadInProgress)?);
                }
                Err(TransactionError::PreviousCompleting(completed)) => {
                    let completed = self.shard.io.timeout(COMPLETION_TIMEOUT, completed).await;
                    _ = completed.ok_or(ErrorCode::ConcurrentTransactions)?;
                }
            }
        }
        Err(ErrorCode::ConcurrentTransactions)
    }
}
