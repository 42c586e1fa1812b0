//! Work that one shard sends to another.
//!
//! A [`Sharded`] type has one instance and one mailbox on each shard. Jobs from one shard to one mailbox run
//! in the order in which they were posted. A job never waits, and its result has a channel of its own, so no
//! two shards can block each other on full mailboxes.

use std::future::Future;
use std::rc::Rc;

use futures::future::try_join_all;
use futures::lock::Mutex;
use futures::{SinkExt, StreamExt};

use crate::protocol::types::ShardId;
use crate::runtime::io::{Io, mpsc, oneshot};
use crate::runtime::metrics::Counter;

pub(super) const MAILBOX_CAPACITY: usize = 1024;

type Job<T> = Box<dyn FnOnce(&Rc<T>) + Send>;

#[derive(Debug, thiserror::Error)]
#[error("a shard has stopped")]
pub struct ShardGone;

/// The handle through which any thread posts jobs to one shard's `T`.
pub struct MailboxAddress<T>(mpsc::Sender<Job<T>>);

impl<T> Clone for MailboxAddress<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> MailboxAddress<T> {
    pub async fn post(&mut self, job: impl FnOnce(&Rc<T>) + Send + 'static) -> Result<(), ShardGone> {
        self.0.feed(Box::new(job)).await.map_err(|_| ShardGone)
    }
}

/// One shard's mailbox for `T`, with the addresses of all shards' mailboxes. It is created before the shards'
/// threads start.
pub struct Mailbox<T> {
    id: ShardId,
    jobs: mpsc::Receiver<Job<T>>,
    addresses: Vec<MailboxAddress<T>>,
}

impl<T: 'static> Mailbox<T> {
    /// Creates one mailbox for each shard, in the order of their ids.
    pub fn for_shards(count: usize) -> impl Iterator<Item = Self> {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..count).map(|_| mpsc::channel(MAILBOX_CAPACITY)).unzip();
        let addresses: Vec<_> = senders.into_iter().map(MailboxAddress).collect();
        let mailbox = move |(index, jobs)| Self { id: ShardId(index), jobs, addresses: addresses.clone() };
        receivers.into_iter().enumerate().map(mailbox)
    }

    pub fn address(&self) -> MailboxAddress<T> {
        self.addresses[self.id.0].clone()
    }

    /// Creates this shard's instance, and from then on runs the jobs that arrive for it.
    pub fn start(self, io: &Io, make: impl FnOnce(Outboxes<T>) -> T) -> Rc<T> {
        let Self { id, mut jobs, addresses } = self;
        let addresses = addresses.into_iter().map(Mutex::new).collect();
        let instance = Rc::new(make(Outboxes { shard_id: id, io: io.clone(), addresses }));
        let (served, mut pacer) = (instance.clone(), io.pacer());
        io.spawn("mailbox", async move {
            while let Some(job) = jobs.next().await {
                job(&served);
                pacer.pace().await;
            }
        });
        instance
    }
}

/// How one shard's `T` reaches the others.
pub struct Outboxes<T> {
    shard_id: ShardId,
    io: Io,
    /// Each mutex only queues this shard's own tasks for the sender; no other thread sees it.
    addresses: Vec<Mutex<MailboxAddress<T>>>,
}

/// A type with one instance on each shard. Only its own thread touches an instance.
pub trait Sharded: Sized + 'static {
    fn outboxes(&self) -> &Outboxes<Self>;

    /// Returns once `job` has run, if `to` is this shard, or else once it is in that shard's mailbox.
    async fn post(
        self: &Rc<Self>,
        to: ShardId,
        job: impl FnOnce(&Rc<Self>) + Send + 'static,
    ) -> Result<(), ShardGone> {
        let Outboxes { shard_id, io, addresses } = self.outboxes();
        if to == *shard_id {
            job(self);
            return Ok(());
        }
        io.metrics().add(Counter::CrossShardMessages, 1);
        addresses[to.0].lock().await.post(job).await
    }

    /// Runs `task` on shard `to`. The task runs to its end even if the caller stops waiting.
    async fn ask<T, F>(
        self: &Rc<Self>,
        to: ShardId,
        task: impl FnOnce(Rc<Self>) -> F + Send + 'static,
    ) -> Result<T, ShardGone>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let (sender, result) = oneshot::channel();
        let job = move |instance: &Rc<Self>| {
            let work = task(instance.clone());
            instance.outboxes().io.spawn("request", async move { drop(sender.send(work.await)) });
        };
        self.post(to, job).await?;
        result.await.map_err(|_| ShardGone)
    }

    /// Like [`Self::ask`], for work that never waits.
    async fn call<T: Send + 'static>(
        self: &Rc<Self>,
        to: ShardId,
        work: impl FnOnce(&Rc<Self>) -> T + Send + 'static,
    ) -> Result<T, ShardGone> {
        let (sender, result) = oneshot::channel();
        self.post(to, move |instance| drop(sender.send(work(instance)))).await?;
        result.await.map_err(|_| ShardGone)
    }

    /// Runs `task` on every shard at once.
    async fn ask_all<T, F>(
        self: &Rc<Self>,
        task: impl FnOnce(Rc<Self>) -> F + Clone + Send + 'static,
    ) -> Result<Vec<T>, ShardGone>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let ids = (0..self.outboxes().addresses.len()).map(ShardId);
        try_join_all(ids.map(|to| self.ask(to, task.clone()))).await
    }
}
