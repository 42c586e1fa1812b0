//! Work that one shard sends to another.
//!
//! Jobs from one shard run in the order in which they were posted. A job never waits, and an answer has
//! a channel of its own, so no two shards can block each other on full mailboxes.

use std::future::Future;
use std::rc::Rc;

use futures::future::try_join_all;
use futures::lock::Mutex;
use futures::{FutureExt, SinkExt, StreamExt};

use super::Shard;
use crate::io::{mpsc, oneshot};
use crate::metrics::Counter;
use crate::types::ShardId;

const MAILBOX_JOBS: usize = 1024;

type Job = Box<dyn FnOnce(&Rc<Shard>) + Send>;

#[derive(Clone)]
pub struct Address(mpsc::Sender<Job>);
pub struct Mailbox(mpsc::Receiver<Job>);

/// The mutex only queues this shard's own tasks for the sender; no other thread sees it.
pub(super) struct Outbox(Mutex<Address>);

#[derive(Debug, thiserror::Error)]
#[error("a shard has stopped")]
pub struct ShardGone;

pub fn mailbox() -> (Address, Mailbox) {
    let (sender, receiver) = mpsc::channel(MAILBOX_JOBS);
    (Address(sender), Mailbox(receiver))
}

impl Address {
    /// From any thread.
    pub async fn post(&mut self, job: impl FnOnce(&Rc<Shard>) + Send + 'static) -> Result<(), ShardGone> {
        self.0.feed(Box::new(job)).await.map_err(|_| ShardGone)
    }
}

impl Outbox {
    pub(super) fn new(address: Address) -> Self {
        Self(Mutex::new(address))
    }
}

impl Shard {
    pub(super) async fn serve(self: Rc<Self>, mut mailbox: Mailbox) {
        let mut pacer = self.io.pacer();
        loop {
            let job = match mailbox.0.next().now_or_never() {
                Some(job) => job,
                None => mailbox.0.next().await.inspect(|_| pacer.restart()),
            };
            let Some(job) = job else { return };
            job(&self);
            pacer.pace().await;
        }
    }

    /// Returns once `job` has run, if `to` is this shard, or else stands in that shard's mailbox.
    pub async fn post(
        self: &Rc<Self>,
        to: ShardId,
        job: impl FnOnce(&Rc<Self>) + Send + 'static,
    ) -> Result<(), ShardGone> {
        if to == self.id {
            job(self);
            return Ok(());
        }
        self.io.metrics().add(Counter::CrossShardMessages, 1);
        self.outboxes[to.0].0.lock().await.post(job).await
    }

    /// Runs `task` on `to`, and to its end even if the caller stops waiting.
    pub async fn ask<T, F>(
        self: &Rc<Self>,
        to: ShardId,
        task: impl FnOnce(Rc<Self>) -> F + Send + 'static,
    ) -> Result<T, ShardGone>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let (answer, answered) = oneshot::channel();
        let job = move |shard: &Rc<Self>| {
            let work = task(shard.clone());
            shard.io.spawn("request", async move { drop(answer.send(work.await)) });
        };
        self.post(to, job).await?;
        answered.await.map_err(|_| ShardGone)
    }

    /// Like [`Self::ask`], for work that never waits.
    pub async fn call<T: Send + 'static>(
        self: &Rc<Self>,
        to: ShardId,
        work: impl FnOnce(&Rc<Self>) -> T + Send + 'static,
    ) -> Result<T, ShardGone> {
        let (answer, answered) = oneshot::channel();
        self.post(to, move |shard| drop(answer.send(work(shard)))).await?;
        answered.await.map_err(|_| ShardGone)
    }

    /// Runs `task` on every shard at once.
    pub async fn ask_all<T, F>(
        self: &Rc<Self>,
        task: impl FnOnce(Rc<Self>) -> F + Clone + Send + 'static,
    ) -> Result<Vec<T>, ShardGone>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        try_join_all(self.shard_ids().map(|to| self.ask(to, task.clone()))).await
    }
}
