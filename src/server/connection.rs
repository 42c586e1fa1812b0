//! One client's connection: requests are dispatched in order, and answered in that order.
//!
//! A write is dispatched as soon as the request before it stands in its owners' queues, so the disk
//! writes of pipelined requests overlap. Whatever goes wrong here ends this connection only.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures::FutureExt;
use futures::future::{Either, select};

use super::frames::Frames;
use super::patience::Patience;
use crate::api::{self, Answer, ApiError, Context, Reply};
use crate::config::HostPort;
use crate::io::{Accepted, Flag, Permit, Semaphore, Signal, Stream, contain_panic, oneshot};
use crate::shard::{Charge, Shard, ShardGone};
use crate::wire::{self, WireError};

/// Unsent replies on one connection. A reply counts once more for each `PLACE_BYTES` in it.
const MAX_UNANSWERED: usize = 1024;
const PLACE_BYTES: usize = 1024;
/// About what one array element of a request takes once it is decoded and answered.
const ELEMENT_BYTES: usize = 256;
/// Closing a socket with unread requests resets it, which would destroy replies still on their way.
const LINGER: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum Closing {
    #[error("the client closed it")]
    ByPeer,
    #[error("the broker is stopping")]
    Stopping,
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error(transparent)]
    Socket(#[from] std::io::Error),
    #[error("it held memory and made no progress for {0:?} (connections.max.stall.ms)")]
    Stalled(Duration),
    #[error("it made no progress for {0:?} while other clients, or a stop, waited for it")]
    InTheWay(Duration),
    #[error("it was so slow that other clients, or a stop, waited {0:?} for it (connections.max.stall.ms)")]
    TooSlow(Duration),
    #[error(
        "a frame announces {announced} bytes, and socket.request.max.bytes is {limit}: is this a Kafka client, and without TLS?"
    )]
    FrameSize { announced: i32, limit: usize },
    #[error(transparent)]
    Request(#[from] ApiError),
    #[error("its handler panicked: {0}")]
    Panic(String),
}

impl Closing {
    /// Whether the client may still take the replies that the kernel holds.
    fn is_worth_lingering(&self) -> bool {
        !matches!(
            self,
            Self::ByPeer | Self::Socket(_) | Self::Stalled(_) | Self::InTheWay(_) | Self::TooSlow(_)
        )
    }
}

type Outcome = Result<Option<Answer>, Closing>;

/// A request's turn among the replies.
struct Turn {
    done: oneshot::Sender<(Outcome, Permit)>,
    place: Permit,
    /// Where a reply is charged while it is behind a waiting fetch, which needs the replies' memory to finish.
    parking: Option<Semaphore>,
}

impl Turn {
    fn settle(mut self, mut outcome: Outcome) {
        if let Ok(Some(answer)) = &mut outcome {
            self.place.resize(1 + answer.frame.size_bytes() / PLACE_BYTES);
            if let Some(parking) = self.parking {
                answer.permit = parking.overdraw(answer.permit.units());
            }
        }
        drop(self.done.send((outcome, self.place)));
    }
}

struct Connection {
    ctx: Rc<Context>,
    stream: Stream,
    window: Semaphore,
    /// In the order of their requests, each with its place in the window.
    outcomes: RefCell<VecDeque<oneshot::Receiver<(Outcome, Permit)>>>,
    unanswered: Cell<usize>,
    /// Set by a request that waits for as long as its client likes, until all are answered.
    is_polling: Cell<bool>,
    progress: Signal,
}

pub async fn serve(shard: Rc<Shard>, accepted: Accepted, port: u16) {
    let peer = accepted.peer;
    let served = contain_panic(async {
        let advertised = advertised(&shard, &accepted, port);
        let connection = Connection {
            stream: shard.io.adopt(accepted)?,
            ctx: Rc::new(Context {
                connected_at: shard.io.now(),
                shard,
                advertised,
                peer: peer.ip(),
                closing: Flag::default(),
            }),
            window: Semaphore::new(MAX_UNANSWERED),
            outcomes: RefCell::default(),
            unanswered: Cell::new(0),
            is_polling: Cell::new(false),
            progress: Signal::default(),
        };
        Ok(connection.run().await)
    });
    match served.await.unwrap_or_else(|cause| Err(Closing::Panic(cause))).unwrap_or_else(|reason| reason) {
        Closing::ByPeer | Closing::Stopping | Closing::Idle | Closing::Socket(_) => {}
        reason => tracing::warn!("closed the connection from {peer}: {reason}"),
    }
}

/// A wildcard is never advertised: such a client is sent to the address by which it came.
fn advertised(shard: &Shard, accepted: &Accepted, port: u16) -> HostPort {
    let listen = &shard.config.listen;
    let host = if listen.is_wildcard() { accepted.local.ip().to_string() } else { listen.host.clone() };
    shard.config.advertise.clone().unwrap_or(HostPort { host, port })
}

impl Connection {
    async fn run(&self) -> Closing {
        let reason = self.converse().await;
        self.ctx.closing.set();
        if reason.is_worth_lingering() {
            self.stream.finish();
            self.ctx.shard.io.timeout(LINGER, self.discard_input()).await;
        }
        reason
    }

    async fn converse(&self) -> Closing {
        match select(pin!(self.read_requests()), pin!(self.write_replies())).await {
            Either::Left((reason, writing)) => {
                self.ctx.closing.set();
                self.progress.raise();
                writing.await.err().unwrap_or(reason)
            }
            Either::Right((written, _)) => written.err().unwrap_or(Closing::ByPeer),
        }
    }

    async fn all_answered(&self) {
        self.progress.until(|| self.unanswered.get() == 0).await;
    }

    async fn read_requests(&self) -> Closing {
        let shard = &*self.ctx.shard;
        let mut frames = Frames::new(shard, &self.stream);
        loop {
            let handled = match select(pin!(shard.stopping.wait()), pin!(self.next_frame(&mut frames))).await
            {
                Either::Left(_) => Err(Closing::Stopping),
                Either::Right((next, _)) => next,
            };
            let handled = match handled {
                Ok((frame, charge, place)) => self.handle(frame, charge, place).await,
                Err(reason) => Err(reason),
            };
            if let Err(reason) = handled {
                return reason;
            }
        }
    }

    async fn next_frame(&self, frames: &mut Frames<'_>) -> Result<(Bytes, Charge, Permit), Closing> {
        let shard = &self.ctx.shard;
        let place = self.window.acquire(1).await;
        let idle = async {
            self.all_answered().await;
            shard.io.sleep(Duration::from_millis(shard.config.connections_max_idle_ms)).await;
        };
        match select(pin!(frames.begun()), pin!(idle)).await {
            Either::Left((begun, _)) => begun?,
            Either::Right(_) => return Err(Closing::Idle),
        }
        // Nothing could make this client give back what its reply would take.
        if self.is_polling.get() && shard.budget.requests.is_used_up() {
            self.all_answered().await;
        }
        let (frame, charge) = frames.finish(self.unanswered.get() == 0).await?;
        Ok((frame, charge, place))
    }

    async fn handle(&self, frame: Bytes, mut charge: Charge, place: Permit) -> Result<(), Closing> {
        let mut may_wait_long = false;
        let reply = match wire::parse_request(frame) {
            Err(WireError::ApiVersionsTooNew { correlation_id }) => {
                Reply::Now(api::api_versions_too_new(&self.ctx, correlation_id)?)
            }
            Err(error) => return Err(ApiError::from(error).into()),
            Ok(request) => {
                charge.permit.resize(charge.permit.units() + request.element_count * ELEMENT_BYTES);
                let api = request.head.api;
                may_wait_long = api::may_wait_long(api);
                if may_wait_long || self.is_polling.get() && api::waits_for_earlier_writes(api) {
                    // Or a few waiting consumers could keep all producers out.
                    charge.end_overdraft();
                }
                if api::waits_for_earlier_writes(api) {
                    self.all_answered().await;
                }
                api::dispatch(&self.ctx, request).await?
            }
        };
        let (done, outcome) = oneshot::channel();
        let parking = self.is_polling.get().then(|| self.ctx.shard.budget.requests.clone());
        let turn = Turn { done, place, parking };
        if may_wait_long && matches!(reply, Reply::Later(_)) {
            self.is_polling.set(true);
        }
        match reply {
            Reply::Now(answer) => turn.settle(Ok(Some(answer))),
            // Its own task, so that its memory is freed when the disk is done, whatever the client does.
            Reply::Later(answer) => self.ctx.shard.io.spawn("reply", async move {
                let answer = contain_panic(answer).await.map_err(Closing::Panic);
                drop(charge);
                turn.settle(answer.and_then(|answer| Ok(answer?)));
            }),
        }
        self.outcomes.borrow_mut().push_back(outcome);
        self.unanswered.set(self.unanswered.get() + 1);
        self.progress.raise();
        Ok(())
    }

    async fn write_replies(&self) -> Result<(), Closing> {
        loop {
            self.progress.until(|| self.unanswered.get() > 0 || self.ctx.closing.is_set()).await;
            if self.unanswered.get() == 0 {
                return Ok(());
            }
            // All that are ready go out in one write.
            let mut next = Some(self.next_outcome().await);
            let (mut chunks, mut held, mut failure) = (Vec::new(), Vec::new(), Ok(()));
            while let Some((outcome, place)) = next.take() {
                match outcome {
                    Ok(answer) => {
                        held.push((
                            place,
                            answer.map(|answer| {
                                chunks.extend(answer.frame.into_chunks());
                                answer.permit
                            }),
                        ));
                        next = self.next_outcome().now_or_never();
                    }
                    Err(reason) => failure = Err(reason),
                }
            }
            self.write_all(chunks).await?;
            failure?;
            self.unanswered.set(self.unanswered.get() - held.len());
            self.is_polling.set(self.is_polling.get() && self.unanswered.get() > 0);
            self.progress.raise();
        }
    }

    /// Never completes while the queue is empty.
    async fn next_outcome(&self) -> (Outcome, Permit) {
        poll_fn(|cx| {
            let mut outcomes = self.outcomes.borrow_mut();
            let Some(Poll::Ready(outcome)) = outcomes.front_mut().map(|outcome| outcome.poll_unpin(cx))
            else {
                return Poll::Pending;
            };
            outcomes.pop_front();
            Poll::Ready(
                outcome.unwrap_or_else(|_| (Err(ApiError::from(ShardGone).into()), self.window.overdraw(0))),
            )
        })
        .await
    }

    async fn write_all(&self, mut chunks: Vec<Bytes>) -> Result<(), Closing> {
        let (mut first, mut pacer) = (0, self.ctx.shard.io.pacer());
        let mut patience = Patience::new(&self.ctx.shard);
        while first < chunks.len() {
            pacer.pace().await;
            let mut sent = patience.wait(self.stream.write(&chunks[first..])).await?;
            while sent > 0 {
                let taken = sent.min(chunks[first].len());
                chunks[first].advance(taken);
                sent -= taken;
                first += usize::from(chunks[first].is_empty());
            }
        }
        Ok(())
    }

    async fn discard_input(&self) {
        let mut sink = BytesMut::with_capacity(64 << 10);
        while self.stream.readable().await.is_ok()
            && !matches!(self.stream.try_read(&mut sink), Ok(Some(0)) | Err(_))
        {
            sink.clear();
        }
    }
}
