//! Transactions through the in-process API.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::lock::{Mutex, OwnedMutexGuard};

use super::{Call, Handle};
use crate::protocol::types::{PartitionOffset, Record};
use crate::server::operation::{Membership, OperationSession, ProducerTransactionState};

/// Writes records and offsets that take effect together or not at all. The first write begins a transaction.
///
/// Its calls run one at a time. After a write has failed, only [`abort`](Self::abort) is accepted.
#[derive(Clone)]
pub struct TransactionalProducer {
    handle: Handle,
    /// Locked by the caller and unlocked on the shard, so that a dropped call still finishes before the next
    /// one starts.
    state: Arc<Mutex<ProducerTransactionState>>,
}

impl Handle {
    /// Starts the producer for a transactional ID. This fences the ID's previous producer and aborts its open
    /// transaction. The broker also aborts any transaction of the new producer that lasts longer than
    /// `timeout`.
    pub fn transactional_producer(
        &self,
        id: impl Into<String>,
        timeout: Duration,
    ) -> Call<TransactionalProducer> {
        let (id, handle) = (id.into(), self.clone());
        self.call(move |session| async move {
            let state = session.init_transactions(id, timeout).await?;
            Ok(TransactionalProducer { handle, state: Arc::new(Mutex::new(state)) })
        })
    }
}

impl TransactionalProducer {
    /// Appends records as part of the transaction, and returns the first record's offset.
    pub fn produce(
        &self,
        topic: impl Into<String>,
        partition: i32,
        records: impl IntoIterator<Item = Record>,
    ) -> Call<i64> {
        let (topic, records) = (topic.into(), records.into_iter().collect());
        self.call(move |session, mut state| async move {
            session.produce_in_transaction(&mut state, topic, partition, records).await
        })
    }

    /// Makes a group's next offsets part of the transaction.
    pub fn commit_offsets(
        &self,
        member: &Membership,
        offsets: impl IntoIterator<Item = PartitionOffset>,
    ) -> Call<()> {
        let (member, offsets) = (member.clone(), Vec::from_iter(offsets));
        self.call(|session, mut state| async move {
            session.commit_offsets_in_transaction(&mut state, &member, &offsets).await
        })
    }

    /// Commits the transaction. The call completes when the commit is durable, and consumers see the records
    /// a moment later. After a retriable error, the result is unknown until another `commit` succeeds.
    pub fn commit(&self) -> Call<()> {
        self.call(|session, mut state| async move { session.end_transaction(&mut state, true).await })
    }

    /// Aborts the open transaction, which discards its records and offsets.
    pub fn abort(&self) -> Call<()> {
        self.call(|session, mut state| async move { session.end_transaction(&mut state, false).await })
    }

    fn call<T, F>(
        &self,
        work: impl FnOnce(Rc<OperationSession>, OwnedMutexGuard<ProducerTransactionState>) -> F + Send + 'static,
    ) -> Call<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, crate::protocol::types::Error>> + 'static,
    {
        let Self { handle, state } = self.clone();
        Call::new(async move {
            let state = state.lock_owned().await;
            handle.call(|session| work(session, state)).await
        })
    }
}
