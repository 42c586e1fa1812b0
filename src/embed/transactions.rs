//! Transactions through the direct API.

use std::rc::Rc;
use std::sync::Arc;

use futures::lock::{Mutex, OwnedMutexGuard};

use super::{Call, Handle};
use crate::protocol::types::{PartitionOffset, Record};
use crate::server::operation::{Membership, Session, TransactionState};

/// Writes records and offsets that take effect together or not at all. The first write begins a transaction.
///
/// Its calls run one at a time. After one has failed, only [`abort`](Self::abort) is accepted.
#[derive(Clone)]
pub struct TransactionalProducer {
    handle: Handle,
    /// Taken by the caller, and let go on the shard, so that a dropped call still finishes first.
    state: Arc<Mutex<TransactionState>>,
}

impl TransactionalProducer {
    pub(super) fn new(handle: Handle, state: TransactionState) -> Self {
        Self { handle, state: Arc::new(Mutex::new(state)) }
    }

    /// Gives the first record's offset.
    pub fn produce(
        &self,
        topic: impl Into<String>,
        partition: i32,
        records: impl IntoIterator<Item = Record>,
    ) -> Call<i64> {
        let (topic, records) = (topic.into(), records.into_iter().collect());
        self.call(move |session, mut state| async move {
            session.produce_in(&mut state, topic, partition, records).await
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
            session.commit_offsets_in(&mut state, &member, &offsets).await
        })
    }

    /// Comes when the decision is durable; readers see the records a moment later. After a retriable error,
    /// the outcome is unknown until a further `commit` succeeds.
    pub fn commit(&self) -> Call<()> {
        self.call(|session, mut state| async move { session.end_transaction(&mut state, true).await })
    }

    /// Takes back all since the last commit.
    pub fn abort(&self) -> Call<()> {
        self.call(|session, mut state| async move { session.end_transaction(&mut state, false).await })
    }

    fn call<T, F>(
        &self,
        work: impl FnOnce(Rc<Session>, OwnedMutexGuard<TransactionState>) -> F + Send + 'static,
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
