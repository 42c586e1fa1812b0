//! Work that one shard sends to another.
//!
//! A [`Sharded`] type has one instance and one mailbox on each shard. Jobs from one shard to one mailbox run
//! in the order in which they were posted. A job never waits, and its result has a channel of its own, so no
//! two shards can block each other on full mailboxes.
//!
//! Jobs cross in batches. They collect in an outbox until the tasks that can run have run, and then take one
//! step through the queue that the threads share, and at most one wake-up of the other thread.

use std::cell::{Cell, RefCell};
use std::future::Future;
use std::rc::Rc;

use futures::future::try_join_all;
use futures::{FutureExt, SinkExt, StreamExt};

use crate::protocol::types::ShardId;
use crate::runtime::io::{Io, Permit, Semaphore, Signal, mpsc, oneshot};
use crate::runtime::metrics::Counter;

/// In batches. Each sender has one more slot of its own.
const MAILBOX_CAPACITY: usize = 16;
/// In jobs, and so also the size of the largest batch.
const OUTBOX_CAPACITY: usize = 256;

type Job<T> = Box<dyn FnOnce(&Rc<T>) + Send>;

#[derive(Debug, thiserror::Error)]
#[error("a shard has stopped")]
pub struct ShardGone;

/// The handle through which any thread posts jobs to one shard's `T`.
pub struct MailboxAddress<T>(mpsc::Sender<Vec<Job<T>>>);

impl<T> Clone for MailboxAddress<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> MailboxAddress<T> {
    pub async fn post(&mut self, job: impl FnOnce(&Rc<T>) + Send + 'static) -> Result<(), ShardGone> {
        self.0.feed(vec![Box::new(job)]).await.map_err(|_| ShardGone)
    }
}

/// One shard's mailbox for `T`, with the addresses of all shards' mailboxes. It is created before the shards'
/// threads start.
pub struct Mailbox<T> {
    id: ShardId,
    batches: mpsc::Receiver<Vec<Job<T>>>,
    addresses: Vec<MailboxAddress<T>>,
}

impl<T: 'static> Mailbox<T> {
    /// Creates one mailbox for each shard, in the order of their ids.
    pub fn for_shards(count: usize) -> impl Iterator<Item = Self> {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..count).map(|_| mpsc::channel(MAILBOX_CAPACITY)).unzip();
        let addresses: Vec<_> = senders.into_iter().map(MailboxAddress).collect();
        let mailbox =
            move |(index, batches)| Self { id: ShardId(index), batches, addresses: addresses.clone() };
        receivers.into_iter().enumerate().map(mailbox)
    }

    pub fn address(&self) -> MailboxAddress<T> {
        self.addresses[self.id.0].clone()
    }

    /// Creates this shard's instance, and from then on runs the jobs that arrive for it.
    pub fn start(self, io: &Io, make: impl FnOnce(Outboxes<T>) -> T) -> Rc<T> {
        let Self { id, mut batches, addresses } = self;
        let outbox = |(index, address)| (index != id.0).then(|| Outbox::start(io, address));
        let by_shard = addresses.into_iter().enumerate().map(outbox).collect();
        let instance = Rc::new(make(Outboxes { io: io.clone(), by_shard }));
        let (served, mut pacer) = (instance.clone(), io.pacer());
        io.spawn("mailbox", async move {
            while let Some(batch) = batches.next().await {
                for job in batch {
                    job(&served);
                    pacer.pace().await;
                }
            }
        });
        instance
    }
}

/// The jobs that wait to be sent to one other shard.
struct Outbox<T> {
    jobs: RefCell<Vec<Job<T>>>,
    slots: Semaphore,
    /// The slots of `jobs`.
    taken_slots: RefCell<Permit>,
    has_jobs: Signal,
    is_closed: Cell<bool>,
}

impl<T: 'static> Outbox<T> {
    fn start(io: &Io, address: MailboxAddress<T>) -> Rc<Self> {
        let (slots, (jobs, has_jobs, is_closed)) = (Semaphore::new(OUTBOX_CAPACITY), Default::default());
        let taken_slots = RefCell::new(slots.overdraw(0));
        let outbox = Rc::new(Self { jobs, slots, taken_slots, has_jobs, is_closed });
        io.spawn("outbox", outbox.clone().forward(address));
        outbox
    }

    async fn push(&self, job: Job<T>) -> Result<(), ShardGone> {
        let _slot = self.slots.acquire(1).await;
        if self.is_closed.get() {
            return Err(ShardGone);
        }
        self.jobs.borrow_mut().push(job);
        self.taken_slots.borrow_mut().resize(self.jobs.borrow().len());
        self.has_jobs.raise();
        Ok(())
    }

    async fn forward(self: Rc<Self>, mut address: MailboxAddress<T>) {
        loop {
            self.has_jobs.until(|| !self.jobs.borrow().is_empty()).await;
            self.taken_slots.borrow_mut().resize(0);
            if address.0.feed(self.jobs.take()).await.is_err() {
                self.is_closed.set(true);
            }
        }
    }
}

/// How one shard's `T` reaches the others.
pub struct Outboxes<T> {
    io: Io,
    /// `None` for this shard.
    by_shard: Vec<Option<Rc<Outbox<T>>>>,
}

/// A type with one instance on each shard. Only its own thread touches an instance.
pub trait Sharded: Sized + 'static {
    fn outboxes(&self) -> &Outboxes<Self>;

    /// Returns once `job` has run, if `to` is this shard, or else once it is queued for that shard.
    async fn post(
        self: &Rc<Self>,
        to: ShardId,
        job: impl FnOnce(&Rc<Self>) + Send + 'static,
    ) -> Result<(), ShardGone> {
        let Outboxes { io, by_shard } = self.outboxes();
        let Some(outbox) = &by_shard[to.0] else {
            job(self);
            return Ok(());
        };
        io.metrics().add(Counter::CrossShardMessages, 1);
        outbox.push(Box::new(job)).await
    }

    /// Runs `task` on shard `to`. It starts in the job itself, and is spawned only if it has to wait. It runs to its
    /// end even if the caller stops waiting.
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
            let work = task(instance.clone()).map(|outcome| drop(sender.send(outcome)));
            instance.outboxes().io.spawn_eagerly("request", work);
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
        let ids = (0..self.outboxes().by_shard.len()).map(ShardId);
        try_join_all(ids.map(|to| self.ask(to, task.clone()))).await
    }
}
