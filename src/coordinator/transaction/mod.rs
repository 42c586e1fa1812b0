//! The transactions of one partition of `__transaction_state`.
//!
//! ```text
//! Empty or Complete ──add──> Ongoing ──end, time-out or a new producer──> Prepare ──markers──> Complete
//! ```
//!
//! `Prepare` is the decision. Markers are sent only once it is committed, and by every later coordinator
//! until one has stored `Complete`.

mod record;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use futures::channel::oneshot;
pub use record::{Status, Transaction};

use super::state_machine::{Entry, FormatError, MAX_WRITE_BYTES, Machine, SteadyClock, Step, Sweep};
use crate::config::TransactionConfig;
use crate::protocol::record::BatchHeader;
use crate::protocol::types::{ErrorCode, Producer, ProducerId, TRANSACTIONS_TOPIC, TopicId, TopicPartition};

/// The last that a producer is given. `i16::MAX` is kept for the markers that fence it.
const LAST_EPOCH: i16 = i16::MAX - 1;
/// A smaller change of the system's clock is not worth a record.
const MIN_JUMP_MS: u64 = 1000;

/// Why a request was not carried out.
#[derive(Debug)]
pub enum Hindrance {
    Refused(ErrorCode),
    /// The transaction before is still being completed. Ask again when this fires.
    Completing(oneshot::Receiver<()>),
    /// Ask again with an unused producer id.
    NeedsProducerId,
    /// The request came by a connection that its client had given up before this transaction began.
    Belated,
}

impl From<ErrorCode> for Hindrance {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

/// A transaction that awaits its markers.
pub struct Decision {
    pub id: Arc<str>,
    pub producer: Producer,
    pub is_commit: bool,
    pub partitions: BTreeSet<TopicPartition>,
}

pub struct Transactions {
    config: TransactionConfig,
    max_ids: usize,
    by_id: BTreeMap<Arc<str>, Transaction>,
    /// For each open transaction, the `connected_at` of the request that began it.
    begun_by: BTreeMap<Arc<str>, Instant>,
    decisions: Vec<Decision>,
    awaiting_completion: BTreeMap<Arc<str>, Vec<oneshot::Sender<()>>>,
    timeouts: Sweep,
    expiry: Sweep,
    clock: SteadyClock,
}

impl Transactions {
    /// For one of `partitions`.
    pub fn new(config: TransactionConfig, partitions: usize) -> Self {
        let (by_id, begun_by, decisions, awaiting_completion, clock) = Default::default();
        let (timeouts, expiry) =
            (Sweep::every_ms(config.timeout_check_ms), Sweep::every_ms(config.expiry_check_ms));
        let max_ids = config.max_ids.div_ceil(partitions);
        Self { config, max_ids, by_id, begun_by, decisions, awaiting_completion, timeouts, expiry, clock }
    }

    /// Gives out the next epoch, and aborts what the last one left open. A producer that names itself as
    /// `expected` only asks for a new epoch of its own, and may ask twice (KIP-360).
    pub fn init(
        &mut self,
        id: &str,
        timeout_ms: i32,
        expected: Option<Producer>,
        unused_id: Option<ProducerId>,
        step: &mut Step<'_>,
    ) -> Result<Producer, Hindrance> {
        if !(1..=self.config.max_timeout_ms).contains(&timeout_ms) {
            return Err(ErrorCode::InvalidTransactionTimeout.into());
        }
        let known = self.by_id.get(id).map(|known| (known.producer, known.successor_of, known.status));
        let next = match known {
            None if self.by_id.len() >= self.max_ids => return Err(ErrorCode::PolicyViolation.into()),
            None => None,
            Some((current, previous, _))
                if expected.is_some_and(|it| it != current && Some(it) != previous) =>
            {
                return Err(ErrorCode::ProducerFenced.into());
            }
            Some((_, _, Status::Prepare { .. })) => return Err(self.await_completion(id)),
            Some((current, previous, _))
                if expected.is_some() && expected == previous && current.epoch <= LAST_EPOCH =>
            {
                return Ok(current);
            }
            Some((_, _, Status::Ongoing)) => {
                self.fence(id, expected, step);
                return Err(self.await_completion(id));
            }
            Some((current, ..)) => {
                (current.epoch < LAST_EPOCH).then(|| Producer { epoch: current.epoch + 1, ..current })
            }
        };
        let producer =
            next.or(unused_id.map(|id| Producer { id, epoch: 0 })).ok_or(Hindrance::NeedsProducerId)?;
        self.store(id, Transaction::idle(producer, expected, timeout_ms), step)?;
        Ok(producer)
    }

    /// `connected_at` is when the request's connection was made, so it tells an older connection from a newer.
    pub fn add_partitions(
        &mut self,
        id: &str,
        producer: Producer,
        partitions: &[TopicPartition],
        connected_at: Instant,
        step: &mut Step<'_>,
    ) -> Result<(), Hindrance> {
        let known = self.owned(id, producer)?;
        let mut next = match known.status {
            Status::Prepare { .. } => return Err(self.await_completion(id)),
            Status::Ongoing if partitions.iter().all(|it| known.partitions.contains(it)) => return Ok(()),
            Status::Ongoing => known.clone(),
            Status::Empty | Status::Complete { .. } => {
                let (start_ms, steady_start_ms) = (step.wall_ms, self.clock.now_ms(step));
                Transaction { status: Status::Ongoing, start_ms, steady_start_ms, ..known.clone() }
            }
        };
        next.partitions.extend(partitions.iter().cloned());
        self.store(id, next, step)?;
        self.begun_by.entry(id.into()).or_insert(connected_at);
        Ok(())
    }

    pub fn end(
        &mut self,
        id: &str,
        producer: Producer,
        is_commit: bool,
        connected_at: Instant,
        step: &mut Step<'_>,
    ) -> Result<(), Hindrance> {
        let known = self.owned(id, producer)?;
        match known.status {
            // The protocol numbers no transactions, so this is all that tells a late end of the last from this one's.
            Status::Ongoing if self.begun_by.get(id).is_some_and(|&begun_by| connected_at < begun_by) => {
                Err(Hindrance::Belated)
            }
            Status::Ongoing => {
                self.decide(id, known.clone(), is_commit, step);
                Ok(())
            }
            Status::Prepare { is_commit: decided } | Status::Complete { is_commit: decided }
                if decided == is_commit =>
            {
                Ok(())
            }
            _ => Err(ErrorCode::InvalidTxnState.into()),
        }
    }

    /// Whether `producer` may write to `partition` now (KIP-890).
    pub fn verify(&self, id: &str, producer: Producer, partition: &TopicPartition) -> Result<(), ErrorCode> {
        let known = self.owned(id, producer)?;
        (known.status == Status::Ongoing && known.partitions.contains(partition))
            .then_some(())
            .ok_or(ErrorCode::InvalidTxnState)
    }

    pub fn has_decisions(&self) -> bool {
        !self.decisions.is_empty()
    }

    /// Each is given out once, and waits for [`Self::complete`].
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.decisions)
    }

    /// Every partition has its marker.
    pub fn complete(&mut self, id: &str, step: &mut Step<'_>) {
        let known = &self.by_id[id];
        let Status::Prepare { is_commit } = known.status else {
            unreachable!("only markers move a decided transaction")
        };
        let next =
            Transaction { status: Status::Complete { is_commit }, partitions: BTreeSet::new(), ..*known };
        self.store(id, next, step).expect("it has no partitions");
        self.awaiting_completion.remove(id).into_iter().flatten().for_each(|waiter| _ = waiter.send(()));
    }

    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.by_id.get(id)
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &Transaction)> {
        self.by_id.iter().map(|(id, transaction)| (&**id, transaction))
    }

    fn owned(&self, id: &str, producer: Producer) -> Result<&Transaction, ErrorCode> {
        match self.by_id.get(id).filter(|known| known.producer.id == producer.id) {
            None if id.is_empty() => Err(ErrorCode::InvalidRequest),
            None => Err(ErrorCode::InvalidProducerIdMapping),
            Some(known) if known.producer != producer || producer.epoch > LAST_EPOCH => {
                Err(ErrorCode::ProducerFenced)
            }
            Some(known) => Ok(known),
        }
    }

    fn await_completion(&mut self, id: &str) -> Hindrance {
        let ((waiter, completed), waiters) =
            (oneshot::channel(), self.awaiting_completion.entry(id.into()).or_default());
        waiters.retain(|waiter| !waiter.is_canceled());
        waiters.push(waiter);
        Hindrance::Completing(completed)
    }

    /// Aborts under a new epoch, which the markers carry to every partition that the old one could write to.
    fn fence(&mut self, id: &str, successor_of: Option<Producer>, step: &mut Step<'_>) {
        let known = self.by_id[id].clone();
        let producer = Producer { epoch: known.producer.epoch.saturating_add(1), ..known.producer };
        self.decide(id, Transaction { producer, successor_of, ..known }, false, step);
    }

    fn decide(&mut self, id: &str, open: Transaction, is_commit: bool, step: &mut Step<'_>) {
        self.begun_by.remove(id);
        let (updated_ms, steady_updated_ms) = (step.wall_ms, self.clock.now_ms(step));
        let decided =
            Transaction { status: Status::Prepare { is_commit }, updated_ms, steady_updated_ms, ..open };
        step.outbox.push(step.wall_ms, &[record::entry(id, Some(&decided))]);
        self.decisions.extend(decision(id, &decided));
        self.by_id.insert(id.into(), decided);
    }

    fn store(
        &mut self,
        id: &str,
        mut transaction: Transaction,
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

fn decision(id: &str, transaction: &Transaction) -> Option<Decision> {
    let Status::Prepare { is_commit } = transaction.status else { return None };
    Some(Decision {
        id: id.into(),
        producer: transaction.producer,
        is_commit,
        partitions: transaction.partitions.clone(),
    })
}

impl Machine for Transactions {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;

    fn replay(
        &mut self,
        _: &BatchHeader,
        key: &[u8],
        value: Option<&[u8]>,
        _: Option<TopicId>,
    ) -> Result<(), FormatError> {
        let Some(id) = record::read_key(key)? else { return Ok(()) };
        match value.map(Transaction::read).transpose()?.flatten() {
            Some(transaction) => self.by_id.insert(id.into(), transaction),
            None => self.by_id.remove(&*id),
        };
        Ok(())
    }

    fn begin(&mut self, step: &mut Step<'_>) {
        self.clock = SteadyClock::starting_at(step);
        for known in self.by_id.values_mut() {
            // A time in the future was stored by a clock that was ahead.
            known.steady_start_ms = known.start_ms.min(step.wall_ms);
            known.steady_updated_ms = known.updated_ms.min(step.wall_ms);
        }
        self.decisions =
            self.by_id.iter().filter_map(|(id, transaction)| decision(id, transaction)).collect();
        self.timeouts.restart(step.now);
        self.expiry.restart(step.now);
    }

    fn blank() -> Entry {
        record::entry("", None)
    }

    fn next_timeout(&self) -> Option<Instant> {
        self.timeouts.due().min(self.expiry.due())
    }

    fn handle_timeout(&mut self, step: &mut Step<'_>) {
        let now_ms = self.clock.now_ms(step);
        for id in self.timeouts.take(&self.by_id, step.now) {
            let Some(open) = self.by_id.get(&id).filter(|it| it.status == Status::Ongoing) else { continue };
            let age_ms = now_ms.saturating_sub(open.steady_start_ms);
            let start_ms = step.wall_ms.saturating_sub(age_ms);
            if age_ms > open.timeout_ms.into() {
                self.fence(&id, None, step);
            } else if start_ms.abs_diff(open.start_ms) >= MIN_JUMP_MS {
                // The system's clock was set. The next coordinator has only this record to tell the age by.
                _ = self.store(&id, Transaction { start_ms, ..open.clone() }, step);
            }
        }
        for id in self.expiry.take(&self.by_id, step.now) {
            let known = &self.by_id[&id];
            let is_idle = matches!(known.status, Status::Empty | Status::Complete { .. });
            if is_idle && now_ms.saturating_sub(known.steady_updated_ms) >= self.config.id_expiration_ms {
                step.outbox.push(step.wall_ms, &[record::entry(&id, None)]);
                self.by_id.remove(&id);
            }
        }
    }
}
