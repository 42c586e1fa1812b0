//! The ways in which a transaction is decided: by its producer in either protocol version, by a successor, by its
//! timeout, or by an operator.

use std::time::Instant;

use super::{
    LAST_EPOCH, TransactionCoordinator, TransactionError, TransactionMetadata, TransactionStatus,
    as_prepared, record,
};
use crate::coordinator::state_machine::Step;
use crate::protocol::types::{ErrorCode, ProducerId, ProducerIdAndEpoch};

impl TransactionCoordinator {
    /// EndTxn of transaction version 1, in which the producer keeps its epoch.
    pub fn end_transaction(
        &mut self,
        id: &str,
        producer: ProducerIdAndEpoch,
        is_commit: bool,
        connected_at: Instant,
        step: &mut Step<'_>,
    ) -> Result<(), TransactionError> {
        let existing = self.fence_by_producer_epoch(id, producer)?;
        match existing.status {
            // Version 1 does not number transactions. Only the connection's age tells a delayed EndTxn of
            // the previous transaction from one of this transaction.
            TransactionStatus::Ongoing
                if self
                    .first_connected_at
                    .get(id)
                    .is_some_and(|&first_connected_at| connected_at < first_connected_at) =>
            {
                Err(TransactionError::StaleConnection)
            }
            TransactionStatus::Ongoing => {
                self.prepare_commit_or_abort(id, existing.clone(), is_commit, step);
                Ok(())
            }
            status if status.decision() == Some(is_commit) => Ok(()),
            _ => Err(ErrorCode::InvalidTxnState.into()),
        }
    }

    /// EndTxn of transaction version 2 (KIP-890). Returns the id and epoch for the next transaction, which no
    /// delayed request of this one has.
    pub fn end_transaction_and_bump_epoch(
        &mut self,
        id: &str,
        producer: ProducerIdAndEpoch,
        is_commit: bool,
        unused_id: Option<ProducerId>,
        step: &mut Step<'_>,
    ) -> Result<ProducerIdAndEpoch, TransactionError> {
        if let Some(ended) = self.by_id.get(id).filter(|it| it.ended_producer == Some(producer)) {
            return match ended.current_producer() {
                _ if ended.status.decision() != Some(is_commit) => Err(ErrorCode::InvalidTxnState.into()),
                next if next.epoch > LAST_EPOCH => Err(ErrorCode::ProducerFenced.into()),
                next => Ok(next),
            };
        }
        match self.fence_by_producer_epoch(id, producer)?.status {
            TransactionStatus::Ongoing => {}
            _ if is_commit => return Err(ErrorCode::InvalidTxnState.into()),
            TransactionStatus::Prepare { .. } => return Err(self.await_completion(id)),
            // The transaction's first write may still be on its way, and the new epoch fences it.
            TransactionStatus::Empty | TransactionStatus::Complete { .. } => {}
        }
        let next_producer_id = match producer.epoch {
            LAST_EPOCH => Some(unused_id.ok_or(TransactionError::NeedsProducerId)?),
            _ => None,
        };
        let ended = TransactionMetadata {
            ended_producer: Some(producer),
            next_producer_id,
            ..self.with_next_epoch(id)
        };
        let next = ended.current_producer();
        self.prepare_commit_or_abort(id, ended, is_commit, step);
        Ok(next)
    }

    /// Call this before an operator aborts `producer`'s transaction in one partition. Afterwards the producer
    /// cannot commit in that epoch, so no transaction is committed with a part missing.
    pub fn fence_for_operator(
        &mut self,
        producer: ProducerIdAndEpoch,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        let Some((id, existing)) = self.by_id.iter().find(|(_, it)| it.producer.id == producer.id) else {
            return Ok(());
        };
        match existing.status {
            TransactionStatus::Prepare { .. } => return Err(ErrorCode::ConcurrentTransactions),
            _ if existing.producer == producer && producer.epoch <= LAST_EPOCH => {
                self.abort_abandoned(&id.clone(), step);
            }
            _ => {}
        }
        Ok(())
    }

    /// Aborts for a successor, or for a producer that asks as `expected` for a new epoch.
    pub(super) fn abort_for_new_epoch(
        &mut self,
        id: &str,
        expected: Option<ProducerIdAndEpoch>,
        step: &mut Step<'_>,
    ) {
        let fenced = TransactionMetadata { previous_producer: expected, ..self.with_next_epoch(id) };
        self.prepare_commit_or_abort(id, fenced, false, step);
    }

    /// The producer has no successor, so it may go on after it has aborted the transaction on its side too.
    pub(super) fn abort_abandoned(&mut self, id: &str, step: &mut Step<'_>) {
        let ended_producer = Some(self.by_id[id].producer);
        let fenced = TransactionMetadata { ended_producer, ..self.with_next_epoch(id) };
        self.prepare_commit_or_abort(id, fenced, false, step);
    }

    /// The markers carry the new epoch to every partition that the old one could write to, which fences it there.
    fn with_next_epoch(&self, id: &str) -> TransactionMetadata {
        let existing = self.by_id[id].clone();
        let producer =
            ProducerIdAndEpoch { epoch: existing.producer.epoch.saturating_add(1), ..existing.producer };
        TransactionMetadata { producer, previous_producer: None, ended_producer: None, ..existing }
    }

    fn prepare_commit_or_abort(
        &mut self,
        id: &str,
        open: TransactionMetadata,
        is_commit: bool,
        step: &mut Step<'_>,
    ) {
        self.first_connected_at.remove(id);
        let (updated_ms, steady_updated_ms) = (step.wall_ms, self.clock.now_ms(step));
        let decided = TransactionMetadata {
            status: TransactionStatus::Prepare { is_commit },
            updated_ms,
            steady_updated_ms,
            ..open
        };
        step.outbox.push(step.wall_ms, &[record::entry(id, Some(&decided))]);
        self.prepared.extend(as_prepared(id, &decided));
        self.by_id.insert(id.into(), decided);
    }
}
