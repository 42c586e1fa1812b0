//! The direct door: the way from any thread of this process onto a shard, with no socket.

use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};

use super::connection::{self, Closing, Inlet, Outlet};
use super::operation::Session;
use super::stall_timeout::StallTimeout;
use crate::api::{Caller, Services};
use crate::config::HostPort;
use crate::protocol::types::{Error, ErrorCode};
use crate::protocol::wire::Frame;
use crate::runtime::io::{contain_panic, mpsc, oneshot};
use crate::shard::{Address, Charge, ReplicaManager, Shard};

/// What a direct connection is told of its own node's address.
pub const IN_PROCESS: &str = "in-process";

#[derive(Clone)]
pub struct LocalTransport {
    shards: Arc<[Address<Services>]>,
    turn: Arc<AtomicUsize>,
    /// Work holds it while it runs, so that a stop waits.
    token: Weak<()>,
}

/// A connection that carries Kafka's frames, without their sizes. Each way holds one beside the one being sent.
pub struct Line {
    pub requests: mpsc::Sender<Bytes>,
    /// Each in the pieces of a vectored write.
    pub replies: mpsc::Receiver<Vec<Bytes>>,
}

impl LocalTransport {
    pub(super) fn new(shards: Vec<Address<Services>>, token: Weak<()>) -> Self {
        Self { shards: shards.into(), turn: Arc::default(), token }
    }

    /// Runs `work` on some shard, and to its end even if the caller stops waiting. Each caller has one place
    /// in that shard's mailbox.
    async fn run<T, F>(&self, work: impl FnOnce(Rc<Services>) -> F + Send + 'static) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let ((answer, answered), token) = (oneshot::channel(), self.token.clone());
        let job = move |services: &Rc<Services>| {
            let shard = &services.shard;
            let Some(token) = token.upgrade().filter(|_| !shard.stopping.is_set()) else { return };
            let work = contain_panic(work(services.clone()));
            shard.io.spawn("direct call", async move { drop((answer.send(work.await), token)) });
        };
        let mut address = self.shards[self.turn.fetch_add(1, Ordering::Relaxed) % self.shards.len()].clone();
        address.post(job).await.map_err(|_| Error::stopped())?;
        answered
            .await
            .map_err(|_| Error::stopped())?
            .map_err(|cause| Error::new(ErrorCode::UnknownServerError, format!("the call panicked: {cause}")))
    }

    /// Like [`Self::run`], for work on the partitions themselves.
    pub async fn with_replicas<T, F>(
        &self,
        work: impl FnOnce(Rc<ReplicaManager>) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        self.run(|services| work(services.replicas.clone())).await
    }

    /// Like [`Self::run`], for an operation. If the caller goes away, any wait for records ends.
    pub async fn operate<T, F>(
        &self,
        work: impl FnOnce(Rc<Session>) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let (_present, gone) = oneshot::channel::<()>();
        let operate = |services: Rc<Services>| async move {
            let shard = &services.shard;
            let announced =
                shard.router.borrow().image().broker(shard.identity().node).map(|own| own.client.clone());
            let session =
                Rc::new(Session::new(services, Caller::in_process(announced.unwrap_or_else(in_process))));
            session.run_until(gone, work(session.clone())).await
        };
        self.run(operate).await
    }

    /// Served like a connection to the Kafka port, until either end is dropped or the broker stops.
    pub async fn connect(&self) -> Result<Line, Error> {
        let ((requests, arriving), (leaving, replies)) = (mpsc::channel(0), mpsc::channel(0));
        let token = self.token.clone();
        let start = move |services: Rc<Services>| async move {
            let token = token.upgrade();
            services.shard.io.clone().spawn("direct connection", async move {
                let shard = &services.shard;
                let inlet = Arriving { shard, frames: arriving, next: None };
                connection::serve(
                    &services,
                    None,
                    Caller::in_process(in_process()),
                    inlet,
                    Leaving { shard, frames: leaving },
                )
                .await;
                drop(token);
            });
        };
        self.run(start).await.map(|()| Line { requests, replies })
    }
}

pub(super) fn in_process() -> HostPort {
    HostPort { host: IN_PROCESS.to_owned(), port: 0 }
}

struct Arriving<'a> {
    shard: &'a Shard,
    frames: mpsc::Receiver<Bytes>,
    next: Option<Bytes>,
}

impl Inlet for Arriving<'_> {
    async fn begun(&mut self) -> Result<(), Closing> {
        if self.next.is_none() {
            self.next = Some(self.frames.next().await.ok_or(Closing::ByPeer)?);
        }
        Ok(())
    }

    async fn finish(&mut self, _is_alone: bool, _is_stranger: bool) -> Result<(Bytes, Charge), Closing> {
        let (frame, limit) = (self.next.take().expect("it has begun"), self.shard.config.request_max_bytes);
        if frame.len() > limit {
            return Err(Closing::FrameSize { announced: frame.len().try_into().unwrap_or(i32::MAX), limit });
        }
        let mut charge = self.shard.budget.empty_charge();
        self.shard.budget.raise(&mut charge, frame.len()).await;
        Ok((frame, charge))
    }
}

struct Leaving<'a> {
    shard: &'a Shard,
    frames: mpsc::Sender<Vec<Bytes>>,
}

impl Outlet for Leaving<'_> {
    const HAS_BUFFER: bool = false;

    async fn write(&mut self, frames: Vec<Frame>) -> Result<(), Closing> {
        let mut patience = StallTimeout::new(self.shard);
        for frame in frames {
            patience
                .wait(async {
                    self.frames.feed(frame.into_unsized_chunks()).await.map_err(std::io::Error::other)
                })
                .await?;
        }
        Ok(())
    }
}
