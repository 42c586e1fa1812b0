//! The in-process transport: runs calls and Kafka connections from any thread of this process on a shard,
//! without a socket.

use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};

use super::connection::{self, CloseReason, RequestSource, ResponseSink};
use super::operation::OperationSession;
use super::stall_timeout::StallTimeout;
use crate::api::{ClientInfo, ConnectionContext, Services};
use crate::config::HostPort;
use crate::protocol::types::{Error, ErrorCode};
use crate::protocol::wire::ResponseFrame;
use crate::runtime::io::{contain_panic, mpsc, oneshot};
use crate::shard::{MailboxAddress, MemoryCharge, ReplicaManager, Shard};

/// The host name that is advertised to an in-process connection for its own node.
pub const IN_PROCESS: &str = "in-process";

#[derive(Clone)]
pub struct LocalTransport {
    shards: Arc<[MailboxAddress<Services>]>,
    next_shard: Arc<AtomicUsize>,
    /// Each call upgrades this and holds it while it runs, so that shutdown waits for the call.
    token: Weak<()>,
}

/// An in-process connection that carries Kafka frames without their size prefixes. Each direction buffers one
/// frame besides the one being sent.
pub struct LocalConnection {
    pub requests: mpsc::Sender<Bytes>,
    /// Each response comes as the chunks of a vectored write.
    pub responses: mpsc::Receiver<Vec<Bytes>>,
}

impl LocalTransport {
    pub(super) fn new(shards: Vec<MailboxAddress<Services>>, token: Weak<()>) -> Self {
        Self { shards: shards.into(), next_shard: Arc::default(), token }
    }

    /// Runs `work` on the next shard, round-robin. It runs to completion even if the caller stops waiting.
    /// Each caller has one slot in that shard's mailbox.
    async fn run<T, F>(&self, work: impl FnOnce(Rc<Services>) -> F + Send + 'static) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let ((result_sender, result), token) = (oneshot::channel(), self.token.clone());
        let job = move |services: &Rc<Services>| {
            let shard = &services.shard;
            let Some(token) = token.upgrade().filter(|_| !shard.stopping.is_set()) else { return };
            let work = contain_panic(work(services.clone()));
            shard.io.spawn("direct call", async move { drop((result_sender.send(work.await), token)) });
        };
        let mut address =
            self.shards[self.next_shard.fetch_add(1, Ordering::Relaxed) % self.shards.len()].clone();
        address.post(job).await.map_err(|_| Error::stopped())?;
        result
            .await
            .map_err(|_| Error::stopped())?
            .map_err(|cause| Error::new(ErrorCode::UnknownServerError, format!("the call panicked: {cause}")))
    }

    /// Like [`Self::run`], for work that uses the replicas directly.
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

    /// Like [`Self::run`], for an operation. If the caller drops the future, any wait for records ends.
    pub async fn run_operation<T, F>(
        &self,
        work: impl FnOnce(Rc<OperationSession>) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let (_present, gone) = oneshot::channel::<()>();
        let run_operation = |services: Rc<Services>| async move {
            let shard = &services.shard;
            let advertised =
                shard.router.borrow().image().broker(shard.identity().node).map(|own| own.client.clone());
            let session = Rc::new(OperationSession::new(
                services,
                ClientInfo::in_process(advertised.unwrap_or_else(in_process)),
            ));
            session.run_until(gone, work(session.clone())).await
        };
        self.run(run_operation).await
    }

    /// Opens a connection that is served like one to a Kafka listener, until either end is dropped or the
    /// broker stops.
    pub async fn connect(&self) -> Result<LocalConnection, Error> {
        let ((requests, request_receiver), (response_sender, responses)) =
            (mpsc::channel(0), mpsc::channel(0));
        let token = self.token.clone();
        let start = move |services: Rc<Services>| async move {
            let token = token.upgrade();
            services.shard.io.clone().spawn("direct connection", async move {
                let shard = &services.shard;
                let mut source = ChannelSource { shard, frames: request_receiver, next: None };
                let ctx = ConnectionContext::new(services.clone(), ClientInfo::in_process(in_process()));
                connection::serve(
                    &ctx,
                    None,
                    None,
                    &mut source,
                    ChannelSink { shard, frames: response_sender },
                )
                .await;
                drop(token);
            });
        };
        self.run(start).await.map(|()| LocalConnection { requests, responses })
    }
}

pub(super) fn in_process() -> HostPort {
    HostPort { host: IN_PROCESS.to_owned(), port: 0 }
}

struct ChannelSource<'a> {
    shard: &'a Shard,
    frames: mpsc::Receiver<Bytes>,
    next: Option<Bytes>,
}

impl RequestSource for ChannelSource<'_> {
    async fn wait_for_frame(&mut self) -> Result<(), CloseReason> {
        if self.next.is_none() {
            self.next = Some(self.frames.next().await.ok_or(CloseReason::ByPeer)?);
        }
        Ok(())
    }

    async fn read_frame(
        &mut self,
        _is_only_request: bool,
        _pre_auth_limit: Option<usize>,
    ) -> Result<(Bytes, MemoryCharge), CloseReason> {
        let (frame, limit) = (self.next.take().expect("it has begun"), self.shard.config.request_max_bytes);
        if frame.len() > limit {
            return Err(CloseReason::FrameSize {
                announced: frame.len().try_into().unwrap_or(i32::MAX),
                limit,
            });
        }
        let mut charge = self.shard.budget.empty_charge();
        self.shard.budget.grow_charge(&mut charge, frame.len()).await;
        Ok((frame, charge))
    }
}

struct ChannelSink<'a> {
    shard: &'a Shard,
    frames: mpsc::Sender<Vec<Bytes>>,
}

impl ResponseSink for ChannelSink<'_> {
    const HAS_BUFFER: bool = false;

    async fn write(&mut self, frames: Vec<ResponseFrame>) -> Result<(), CloseReason> {
        let mut stall_timeout = StallTimeout::new(self.shard);
        for frame in frames {
            stall_timeout
                .wait(async {
                    self.frames.feed(frame.into_chunks_without_size()).await.map_err(std::io::Error::other)
                })
                .await?;
        }
        Ok(())
    }
}
