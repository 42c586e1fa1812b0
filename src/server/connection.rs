//! One client's connection: requests are dispatched in order, and answered in that order.
//!
//! A write is dispatched as soon as the request before it stands in its owners' queues, so the disk
//! writes of pipelined requests overlap. Whatever goes wrong here ends this connection only.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{Either, select};
use kafka_protocol::messages::ApiKey;

use crate::api::{self, Answer, ApiError, Caller, Context, Reply, Services};
use crate::protocol::wire::{self, Frame, WireError};
use crate::runtime::io::{Instant, Io, Permit, Semaphore, Signal, contain_panic, oneshot};
use crate::runtime::metrics::Counter;
use crate::shard::{Charge, Shard, ShardGone};

/// Unsent replies on one connection. A reply counts once more for each `PLACE_BYTES` in it.
const MAX_UNANSWERED: usize = 1024;
const PLACE_BYTES: usize = 1024;
/// About what one array element of a request takes once it is decoded and answered.
const ELEMENT_BYTES: usize = 256;
/// The largest request of a client that has yet to log in.
pub const MAX_STRANGER_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Closing {
    #[error("the client closed it")]
    ByPeer,
    #[error("the broker is stopping")]
    Stopping,
    #[error("this node lacks the cluster's metadata, so the client should ask another")]
    Dismissed,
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
    #[error(
        "a frame announces {0} bytes, and before a login the limit is {MAX_STRANGER_BYTES}: is this a Kafka client, and without TLS?"
    )]
    StrangersFrameSize(i32),
    #[error("its TLS handshake failed: {0}")]
    Handshake(std::io::Error),
    #[error("it took longer than connections.max.login.ms to say who it is")]
    NoLoginInTime,
    #[error(transparent)]
    Request(#[from] ApiError),
    #[error("its handler panicked: {0}")]
    Panic(String),
}

impl Closing {
    /// Logs all but the ordinary reasons.
    pub fn report(&self, shard: &Shard, peer: Option<SocketAddr>) {
        if !matches!(self, Self::ByPeer | Self::Stopping | Self::Dismissed | Self::Idle | Self::Socket(_)) {
            shard.io.metrics().add(Counter::DroppedConnections, 1);
            let peer = peer.map_or("this process".to_owned(), |peer| peer.to_string());
            tracing::warn!("closed the connection from {peer}: {self}");
        }
    }

    /// Whether the client may still take the replies that the kernel holds.
    pub fn is_worth_lingering(&self) -> bool {
        !matches!(
            self,
            Self::ByPeer
                | Self::Socket(_)
                | Self::Stalled(_)
                | Self::InTheWay(_)
                | Self::TooSlow(_)
                | Self::NoLoginInTime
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
    io: Io,
    api: ApiKey,
    started: Instant,
}

impl Turn {
    fn settle(mut self, mut outcome: Outcome) {
        self.io.metrics().time_request(self.api as i16, self.io.now() - self.started);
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
    /// Of [`MAX_UNANSWERED`] places. A request takes one before it is read.
    window: Semaphore,
    /// In the order of their requests, each with its place in the window.
    outcomes: RefCell<VecDeque<oneshot::Receiver<(Outcome, Permit)>>>,
    unanswered: Cell<usize>,
    /// Set by a request that waits for as long as its client likes, until all are answered.
    is_polling: Cell<bool>,
    /// While the client is slow to take its replies, no more are made for it.
    is_writing: Cell<bool>,
    progress: Signal,
}

/// Where a connection's requests come from.
pub trait Inlet {
    /// Waits until the next frame has begun. It may be cancelled and called again.
    async fn begun(&mut self) -> Result<(), Closing>;

    /// The frame that has begun, without its size. `is_alone`: nothing else of this client's is under way.
    async fn finish(&mut self, is_alone: bool, is_stranger: bool) -> Result<(Bytes, Charge), Closing>;
}

/// Where its replies go.
pub trait Outlet {
    /// Whether it holds some replies for a client that is still sending, so that a write which waits means a slow client.
    const HAS_BUFFER: bool;

    async fn write(&mut self, frames: Vec<Frame>) -> Result<(), Closing>;
}

/// `peer` is `None` for a client in this process.
pub async fn serve(
    services: &Rc<Services>,
    peer: Option<SocketAddr>,
    caller: Rc<Caller>,
    inlet: impl Inlet,
    outlet: impl Outlet,
) -> Closing {
    let shard = &services.shard;
    let connection = Connection {
        ctx: Context::new(services.clone(), caller),
        window: Semaphore::new(MAX_UNANSWERED),
        outcomes: RefCell::default(),
        unanswered: Cell::new(0),
        is_polling: Cell::new(false),
        is_writing: Cell::new(false),
        progress: Signal::default(),
    };
    let reason = guard(shard, &connection.ctx.caller, pin!(connection.converse(inlet, outlet))).await;
    connection.ctx.closing.set();
    reason.report(shard, peer);
    reason
}

/// Ends a conversation if it panics, or if its client does not log in soon.
pub async fn guard(
    shard: &Shard,
    caller: &Caller,
    conversation: Pin<&mut impl Future<Output = Closing>>,
) -> Closing {
    let overdue = async {
        if !caller.is_known() {
            shard.io.sleep(Duration::from_millis(shard.config.login_max_ms)).await;
        }
        if caller.is_known() { std::future::pending().await } else { Closing::NoLoginInTime }
    };
    contain_panic(select(conversation, pin!(overdue)).map(|first| first.factor_first().0))
        .await
        .unwrap_or_else(Closing::Panic)
}

impl Connection {
    async fn converse(&self, inlet: impl Inlet, outlet: impl Outlet) -> Closing {
        match select(pin!(self.read_requests(inlet)), pin!(self.write_replies(outlet))).await {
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

    async fn read_requests(&self, mut inlet: impl Inlet) -> Closing {
        let stopping = &self.ctx.shard.stopping;
        while !self.ctx.is_dismissed.get() {
            let (frame, charge, place) =
                match select(pin!(stopping.wait()), pin!(self.next_frame(&mut inlet))).await {
                    Either::Left(_) => return Closing::Stopping,
                    Either::Right((Err(reason), _)) => return reason,
                    Either::Right(_) if self.ctx.is_dismissed.get() => break,
                    Either::Right((Ok(next), _)) => next,
                };
            if let Err(reason) = self.handle(frame, charge, place).await {
                return reason;
            }
        }
        Closing::Dismissed
    }

    async fn next_frame(&self, inlet: &mut impl Inlet) -> Result<(Bytes, Charge, Permit), Closing> {
        let shard = &self.ctx.shard;
        let caller = &self.ctx.caller;
        caller.check_tries()?;
        let place = self.window.acquire(1).await;
        let idle = async {
            self.all_answered().await;
            shard.io.sleep(Duration::from_millis(shard.config.connections_max_idle_ms)).await;
        };
        match select(pin!(inlet.begun()), pin!(idle)).await {
            Either::Left((begun, _)) => begun?,
            Either::Right(_) => return Err(Closing::Idle),
        }
        caller.sit_out_pause(shard).await;
        self.progress.until(|| !self.is_writing.get()).await;
        // Nothing could make this client give back what its reply would take.
        if self.is_polling.get() && shard.budget.requests.is_used_up() {
            self.all_answered().await;
        }
        let (frame, charge) = inlet.finish(self.unanswered.get() == 0, !caller.is_known()).await?;
        shard.io.metrics().add(Counter::ReceivedBytes, frame.len());
        Ok((frame, charge, place))
    }

    async fn handle(&self, frame: Bytes, mut charge: Charge, place: Permit) -> Result<(), Closing> {
        let (io, started) = (&self.ctx.shard.io, self.ctx.shard.io.now());
        let (mut api, mut may_wait_long) = (ApiKey::SaslAuthenticate, false);
        let token = self.ctx.caller.awaits_bare_token().then(|| frame.clone());
        let reply = match (wire::parse_request(frame), token) {
            (_, Some(token)) => Reply::Now(Box::pin(api::take_bare_token(&self.ctx, &token)).await?),
            (Err(WireError::ApiVersionsTooNew { correlation_id }), _) => {
                api = ApiKey::ApiVersions;
                Reply::Now(api::api_versions_too_new(&self.ctx, correlation_id)?)
            }
            (Err(error), _) => return Err(ApiError::from(error).into()),
            (Ok(request), _) => {
                charge.permit.resize(charge.permit.units() + request.element_count * ELEMENT_BYTES);
                api = request.head.api;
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
        let turn = Turn { done, place, parking, io: io.clone(), api, started };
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

    async fn write_replies<O: Outlet>(&self, mut outlet: O) -> Result<(), Closing> {
        loop {
            self.progress.until(|| self.unanswered.get() > 0 || self.ctx.closing.is_set()).await;
            if self.unanswered.get() == 0 {
                return Ok(());
            }
            // All that are ready go out in one write.
            let mut next = Some(self.next_outcome().await);
            let (mut frames, mut held, mut failure) = (Vec::new(), Vec::new(), Ok(()));
            while let Some((outcome, place)) = next.take() {
                match outcome {
                    Ok(answer) => {
                        held.push((
                            place,
                            answer.map(|answer| {
                                frames.push(answer.frame);
                                answer.permit
                            }),
                        ));
                        next = self.next_outcome().now_or_never();
                    }
                    Err(reason) => failure = Err(reason),
                }
            }
            self.is_writing.set(O::HAS_BUFFER);
            outlet.write(frames).await?;
            self.is_writing.set(false);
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
}
