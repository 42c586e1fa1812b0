//! The direct door: the way from any thread of this process onto a shard, with no socket.

use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};

use super::connection::{self, Closing, Inlet, Outlet};
use super::patience::Patience;
use crate::api::Caller;
use crate::blocks::stopped;
use crate::config::HostPort;
use crate::io::{contain_panic, mpsc, oneshot};
use crate::operation::Session;
use crate::shard::{Address, Charge, Shard};
use crate::types::{Error, ErrorCode};
use crate::wire::Frame;

/// What a direct connection is told of its own node's address.
pub const IN_PROCESS: &str = "in-process";

#[derive(Clone)]
pub struct Entrance {
    shards: Arc<[Address]>,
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

impl Entrance {
    pub(super) fn new(shards: Vec<Address>, token: Weak<()>) -> Self {
        Self { shards: shards.into(), turn: Arc::default(), token }
    }

    /// Runs `work` on some shard, and to its end even if the caller stops waiting. Each caller has one place
    /// in that shard's mailbox.
    pub async fn run<T, F>(&self, work: impl FnOnce(Rc<Shard>) -> F + Send + 'static) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let ((answer, answered), token) = (oneshot::channel(), self.token.clone());
        let job = move |shard: &Rc<Shard>| {
            let Some(token) = token.upgrade().filter(|_| !shard.stopping.is_set()) else { return };
            let work = contain_panic(work(shard.clone()));
            shard.io.spawn("direct call", async move { drop((answer.send(work.await), token)) });
        };
        let mut address = self.shards[self.turn.fetch_add(1, Ordering::Relaxed) % self.shards.len()].clone();
        address.post(job).await.map_err(|_| stopped())?;
        answered
            .await
            .map_err(|_| stopped())?
            .map_err(|cause| Error::new(ErrorCode::UnknownServerError, format!("the call panicked: {cause}")))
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
        let operate = |shard: Rc<Shard>| async move {
            let announced =
                shard.router.borrow().image().broker(shard.identity().node).map(|own| own.client.clone());
            let session =
                Rc::new(Session::new(shard, Caller::in_process(announced.unwrap_or_else(in_process))));
            session.run_until(gone, work(session.clone())).await
        };
        self.run(operate).await
    }

    /// Served like a connection to the Kafka port, until either end is dropped or the broker stops.
    pub async fn connect(&self) -> Result<Line, Error> {
        let ((requests, arriving), (leaving, replies)) = (mpsc::channel(0), mpsc::channel(0));
        let token = self.token.clone();
        let start = move |shard: Rc<Shard>| async move {
            let token = token.upgrade();
            shard.io.clone().spawn("direct connection", async move {
                let inlet = Arriving { shard: &shard, frames: arriving, next: None };
                connection::serve(
                    &shard,
                    None,
                    Caller::in_process(in_process()),
                    inlet,
                    Leaving { shard: &shard, frames: leaving },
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
        let mut patience = Patience::new(self.shard);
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
