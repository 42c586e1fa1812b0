//! The transaction coordinator's state machine: the transactions of one partition of `__transaction_state`.
//!
//! ```text
//! Empty or Complete ──add──> Ongoing ──end, timeout or a new producer──> Prepare ──markers──> Complete
//! ```
//!
//! `Prepare` is the decision. Markers are sent only once it is committed, and by every later coordinator
//! until one has stored `Complete`.

mod ending;
mod record;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use futures::channel::oneshot;
pub use record::{TransactionMetadata, TransactionStatus};

use super::state_machine::{
    KeySweep, MAX_WRITE_BYTES, RecordFormatError, StateMachine, StateRecord, SteadyClock, Step,
};
use crate::config::TransactionConfig;
use crate::protocol::record::BatchHeader;
use crate::protocol::types::{
    ErrorCode, ProducerId, ProducerIdAndEpoch, TRANSACTIONS_TOPIC, TopicId, TopicPartition,
};

/// The highest epoch that a producer is given. `i16::MAX` is kept for the markers that fence it.
const LAST_EPOCH: i16 = i16::MAX - 1;
/// A smaller jump of the system clock is not worth a new record.
const MIN_JUMP_MS: u64 = 1000;

/// Why a request was not carried out.
#[derive(Debug)]
pub enum TransactionError {
    Refused(ErrorCode),
    /// The previous transaction is still being completed. Retry when this fires.
    PreviousCompleting(oneshot::Receiver<()>),
    /// Retry with an unused producer id.
    NeedsProducerId,
    /// The request came on a connection that its client had abandoned before this transaction began.
    StaleConnection,
}

impl From<ErrorCode> for TransactionError {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

/// A transaction in the `Prepare` state, which awaits its markers.
pub struct PreparedTransaction {
    pub id: Arc<str>,
    pub producer: ProducerIdAndEpoch,
    pub is_commit: bool,
    pub partitions: BTreeSet<TopicPartition>,
}

pub struct TransactionCoordinator {
    config: TransactionConfig,
    max_ids: usize,
    by_id: BTreeMap<Arc<str>, TransactionMetadata>,
    /// For each open transaction, the `connected_at` of the request that began it.
    first_connected_at: BTreeMap<Arc<str>, Instant>,
    prepared: Vec<PreparedTransaction>,
    awaiting_completion: BTreeMap<Arc<str>, Vec<oneshot::Sender<()>>>,
    timeouts: KeySweep,
    expiry: KeySweep,
    clock: SteadyClock,
}

impl TransactionCoordinator {
    /// Creates the state machine of one of `partitions` state partitions, which share the configured limits.
    pub fn new(config: TransactionConfig, partitions: usize) -> Self {
        let (by_id, first_connected_at, prepared, awaiting_completion, clock) = Default::default();
        let (timeouts, expiry) =
            (KeySweep::every_ms(config.timeout_check_ms), KeySweep::every_ms(config.expiry_check_ms));
        let max_ids = config.max_ids.div_ceil(partitions);
        Self {
            config,
            max_ids,
            by_id,
            first_connected_at,
            prepared,
            awaiting_completion,
            timeouts,
            expiry,
            clock,
        }
    }

    /// InitProducerId: bumps the producer epoch, and aborts any transaction that the previous epoch left
    /// open. A producer that passes its current id and epoch as `expected` asks only to bump its own epoch,
    /// and may repeat the request (KIP-360).
    pub fn init_producer_id(
        &mut self,
        id: &str,
        timeout_ms: i32,
        expected: Option<ProducerIdAndEpoch>,
        unused_id: Option<ProducerId>,
        step: &mut Step<'_>,
    ) -> Result<ProducerIdAndEpoch, TransactionError> {
        if !(1..=self.config.max_timeout_ms).contains(&timeout_ms) {
            return Err(ErrorCode::InvalidTransactionTimeout.into());
        }
        let (existing, ended) = self
            .by_id
            .get(id)
            .map(|it| ((it.current_producer(), it.previous_producer, it.status), it.ended_producer))
            .unzip();
        let next = match existing {
            None if self.by_id.len() >= self.max_ids => return Err(ErrorCode::PolicyViolation.into()),
            None => None,
            Some((current, previous, _))
                if expected.is_some() && ![Some(current), previous, ended.flatten()].contains(&expected) =>
            {
                return Err(ErrorCode::ProducerFenced.into());
            }
            Some((_, _, TransactionStatus::Prepare { .. })) => return Err(self.await_completion(id)),
            Some((current, previous, _))
                if expected.is_some() && expected == previous && current.epoch <= LAST_EPOCH =>
            {
                return Ok(current);
            }
            Some((_, _, TransactionStatus::Ongoing)) => {
                self.abort_for_new_epoch(id, expected, step);
                return Err(self.await_completion(id));
            }
            Some((current, ..)) => (current.epoch < LAST_EPOCH)
                .then(|| ProducerIdAndEpoch { epoch: current.epoch + 1, ..current }),
        };
        let producer = next
            .or(unused_id.map(|id| ProducerIdAndEpoch { id, epoch: 0 }))
            .ok_or(TransactionError::NeedsProducerId)?;
        self.store(id, TransactionMetadata::idle(producer, expected, timeout_ms), step)?;
        Ok(producer)
    }

    /// `connected_at` is when the request's connection was opened, which tells an older connection from a
    /// newer one. It is `None` if a partition's leader asks on the producer's behalf.
    pub fn add_partitions(
        &mut self,
        id: &str,
        producer: ProducerIdAndEpoch,
        partitions: &[TopicPartition],
        connected_at: Option<Instant>,
        step: &mut Step<'_>,
    ) -> Result<(), TransactionError> {
        let existing = self.fence_by_producer_epoch(id, producer)?;
        let mut next = match existing.status {
            TransactionStatus::Prepare { .. } => return Err(self.await_completion(id)),
            TransactionStatus::Ongoing if partitions.iter().all(|it| existing.partitions.contains(it)) => {
                return Ok(());
            }
            TransactionStatus::Ongoing => existing.clone(),
            TransactionStatus::Empty | TransactionStatus::Complete { .. } => {
                let (start_ms, steady_start_ms) = (step.wall_ms, self.clock.now_ms(step));
                TransactionMetadata {
                    status: TransactionStatus::Ongoing,
                    start_ms,
                    steady_start_ms,
                    ended_producer: None,
                    ..existing.clone()
                }
            }
        };
        next.partitions.extend(partitions.iter().cloned());
        self.store(id, next, step)?;
        if let Some(connected_at) = connected_at {
            self.first_connected_at.entry(id.into()).or_insert(connected_at);
        }
        Ok(())
    }

    /// Whether `producer` may write to `partition` now (KIP-890).
    pub fn verify(
        &self,
        id: &str,
        producer: ProducerIdAndEpoch,
        partition: &TopicPartition,
    ) -> Result<(), ErrorCode> {
        let existing = self.fence_by_producer_epoch(id, producer)?;
        (existing.status == TransactionStatus::Ongoing && existing.partitions.contains(partition))
            .then_some(())
            .ok_or(ErrorCode::InvalidTxnState)
    }

    pub fn has_prepared(&self) -> bool {
        !self.prepared.is_empty()
    }

    /// Returns each prepared transaction once. The caller writes its markers and then calls
    /// [`Self::complete`].
    pub fn take_prepared(&mut self) -> Vec<PreparedTransaction> {
        std::mem::take(&mut self.prepared)
    }

    /// Call this once every partition has its marker.
    pub fn complete(&mut self, id: &str, step: &mut Step<'_>) {
        let existing = &self.by_id[id];
        let TransactionStatus::Prepare { is_commit } = existing.status else {
            unreachable!("only its markers complete a prepared transaction")
        };
        let next = TransactionMetadata {
            status: TransactionStatus::Complete { is_commit },
            partitions: BTreeSet::new(),
            producer: existing.current_producer(),
            next_producer_id: None,
            ..*existing
        };
        self.store(id, next, step).expect("it has no partitions");
        self.awaiting_completion.remove(id).into_iter().flatten().for_each(|waiter| _ = waiter.send(()));
    }

    pub fn get(&self, id: &str) -> Option<&TransactionMetadata> {
        self.by_id.get(id)
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &TransactionMetadata)> {
        self.by_id.iter().map(|(id, transaction)| (&**id, transaction))
    }

    /// Returns the transaction if `producer` has its current producer id and epoch. AddPartitionsToTxn,
    /// AddOffsetsToTxn, EndTxn and verification all pass through here, and so does a transaction's first
    /// offset commit.
    fn fence_by_producer_epoch(
        &self,
        id: &str,
        producer: ProducerIdAndEpoch,
    ) -> Result<&TransactionMetadata, ErrorCode> {
        match self.by_id.get(id).filter(|existing| existing.current_producer().id == producer.id) {
            None if id.is_empty() => Err(ErrorCode::InvalidRequest),
            None => Err(ErrorCode::InvalidProducerIdMapping),
            Some(existing) if existing.current_producer() != producer || producer.epoch > LAST_EPOCH => {
                Err(ErrorCode::ProducerFenced)
            }
            Some(existing) => Ok(existing),
        }
    }

    fn await_completion(&mut self, id: &str) -> TransactionError {
        let ((waiter, completed), waiters) =
            (oneshot::channel(), self.awaiting_completion.entry(id.into()).or_default());
        waiters.retain(|waiter| !waiter.is_canceled());
        waiters.push(waiter);
        TransactionError::PreviousCompleting(completed)
    }

    fn store(
        &mut self,
        id: &str,
        mut transaction: TransactionMetadata,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        (transaction.updated_ms, transaction.steady_updated_ms) = (step.wall_ms, self.clock.now_ms(step));
        let entry = record::entry(id, Some(&transaction));
        if entry.size_bytes() > MAX_WRITE_BYTES {
            return Err(ErrorCode::MessageTooLarge);
        }
        step.outbox.push(step.wall_ms, &[entry]);
        self.by_id.insert(id.into(), transaction);
        Ok(())
    }
}

fn as_prepared(id: &str, transaction: &TransactionMetadata) -> Option<PreparedTransaction> {
    let TransactionStatus::Prepare { is_commit } = transaction.status else { return None };
    Some(PreparedTransaction {
        id: id.into(),
        producer: transaction.producer,
        is_commit,
        partitions: transaction.partitions.clone(),
    })
}

impl StateMachine for TransactionCoordinator {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;

    fn replay(
        &mut self,
        _: &BatchHeader,
        key: &[u8],
        value: Option<&[u8]>,
        _: Option<TopicId>,
    ) -> Result<(), RecordFormatError> {
        let Some(id) = record::read_key(key)? else { return Ok(()) };
        match value.map(TransactionMetadata::read).transpose()?.flatten() {
            Some(transaction) => self.by_id.insert(id.into(), transaction),
            None => self.by_id.remove(&*id),
        };
        Ok(())
    }

    fn on_loaded(&mut self, step: &mut Step<'_>) {
        self.clock = SteadyClock::starting_at(step);
        for existing in self.by_id.values_mut() {
            // A time in the future was stored by a clock that was ahead.
            existing.steady_start_ms = existing.start_ms.min(step.wall_ms);
            existing.steady_updated_ms = existing.updated_ms.min(step.wall_ms);
        }
        self.prepared =
            self.by_id.iter().filter_map(|(id, transaction)| as_prepared(id, transaction)).collect();
        self.timeouts.restart(step.now);
        self.expiry.restart(step.now);
    }

    fn no_op_record() -> StateRecord {
        record::entry("", None)
    }

    fn next_timeout(&self) -> Option<Instant> {
        self.timeouts.due().min(self.expiry.due())
    }

    fn handle_timeout(&mut self, step: &mut Step<'_>) {
        let now_ms = self.clock.now_ms(step);
        for id in self.timeouts.take(&self.by_id, step.now) {
            let Some(open) = self.by_id.get(&id).filter(|it| it.status == TransactionStatus::Ongoing) else {
                continue;
            };
            let age_ms = now_ms.saturating_sub(open.steady_start_ms);
            let start_ms = step.wall_ms.saturating_sub(age_ms);
            if age_ms > open.timeout_ms.into() {
                tracing::info!(
                    "aborting the transaction of {id:?} after its timeout of {} ms",
                    open.timeout_ms
                );
                self.abort_abandoned(&id, step);
            } else if start_ms.abs_diff(open.start_ms) >= MIN_JUMP_MS {
                // The system clock was changed. Store a corrected start time, since the next coordinator can
                // tell the age only from this record.
                _ = self.store(&id, TransactionMetadata { start_ms, ..open.clone() }, step);
            }
        }
        for id in self.expiry.take(&self.by_id, step.now) {
            let existing = &self.by_id[&id];
            if existing.status.is_idle()
                && now_ms.saturating_sub(existing.steady_updated_ms) >= self.config.id_expiration_ms
            {
                step.outbox.push(step.wall_ms, &[record::entry(&id, None)]);
                self.by_id.remove(&id);
            }
        }
    }
}
