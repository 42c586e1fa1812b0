//! One Kafka client's connection. Requests are dispatched in order, and responses are sent in the same order.
//!
//! A write is dispatched as soon as the previous request is queued on the shards that own its partitions, so
//! the disk writes of pipelined requests overlap. An error or panic here closes only this connection.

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

use super::close_reason::CloseReason;
use super::placement::Placement;
use crate::api::{self, ClientInfo, ConnectionContext, EncodedResponse, FatalRequestError, HandlerResponse};
use crate::protocol::wire::{self, ResponseFrame, WireError};
use crate::runtime::io::{Instant, Io, Permit, Semaphore, Signal, contain_panic, oneshot};
use crate::runtime::metrics::Counter;
use crate::shard::{MemoryCharge, Shard, ShardGone};

/// The most unsent responses on one connection. A response takes one more slot for each `BYTES_PER_SLOT` of
/// its size.
const MAX_IN_FLIGHT: usize = 1024;
const BYTES_PER_SLOT: usize = 1024;
/// The approximate memory that one array element of a request needs, decoded and with its response.
const ELEMENT_BYTES: usize = 256;

type RequestResult = Result<Option<EncodedResponse>, CloseReason>;

/// A request's position in the queue of responses.
struct ResponseSlot {
    done: oneshot::Sender<(RequestResult, Permit)>,
    window_permit: Permit,
    /// The budget to charge the response to while it is queued behind a waiting fetch. That fetch needs
    /// response memory to finish, so later responses must not hold any.
    charge_to: Option<Semaphore>,
    io: Io,
    api: ApiKey,
    started: Instant,
}

impl ResponseSlot {
    fn complete(mut self, mut result: RequestResult) {
        self.io.metrics().time_request(self.api as i16, self.io.now() - self.started);
        if let Ok(Some(response)) = &mut result {
            self.window_permit.resize(1 + response.frame.size_bytes() / BYTES_PER_SLOT);
            if let Some(charge_to) = self.charge_to {
                response.permit = charge_to.overdraw(response.permit.units());
            }
        }
        drop(self.done.send((result, self.window_permit)));
    }
}

struct Connection<'a> {
    ctx: Rc<ConnectionContext>,
    placement: Option<&'a Placement>,
    /// Has [`MAX_IN_FLIGHT`] slots. A request takes one before it is read.
    window: Semaphore,
    /// The pending responses in request order, each with its slots in the window.
    pending_responses: RefCell<VecDeque<oneshot::Receiver<(RequestResult, Permit)>>>,
    in_flight: Cell<usize>,
    /// Set by a request that may wait as long as its client asks, such as a fetch. Cleared when no request is
    /// in flight.
    is_long_polling: Cell<bool>,
    /// Set while responses are being written. No new request is read meanwhile, so a slow reader cannot pile
    /// up responses.
    is_writing: Cell<bool>,
    progress: Signal,
}

/// Where a connection's requests come from.
pub trait RequestSource {
    /// Waits until the next frame has begun. It may be cancelled and called again.
    async fn wait_for_frame(&mut self) -> Result<(), CloseReason>;

    /// Reads the frame that has begun, without its size prefix. `is_only_request` means that this client has
    /// no other request in flight.
    async fn read_frame(
        &mut self,
        is_only_request: bool,
        pre_auth_limit: Option<usize>,
    ) -> Result<(Bytes, MemoryCharge), CloseReason>;
}

/// Where a connection's responses go.
pub trait ResponseSink {
    /// Whether the sink buffers responses while the client is still sending. If so, a write that blocks means
    /// that the client is slow.
    const HAS_BUFFER: bool;

    async fn write(&mut self, frames: Vec<ResponseFrame>) -> Result<(), CloseReason>;
}

/// `peer` is `None` for a client in this process. Without a `placement`, the connection stays on this shard.
pub async fn serve(
    ctx: &Rc<ConnectionContext>,
    peer: Option<SocketAddr>,
    placement: Option<&Placement>,
    source: &mut impl RequestSource,
    sink: impl ResponseSink,
) -> CloseReason {
    let shard = &ctx.shard;
    let connection = Connection {
        ctx: ctx.clone(),
        placement,
        window: Semaphore::new(MAX_IN_FLIGHT),
        pending_responses: RefCell::default(),
        in_flight: Cell::new(0),
        is_long_polling: Cell::new(false),
        is_writing: Cell::new(false),
        progress: Signal::default(),
    };
    let reason =
        run_guarded(shard, &connection.ctx.client, pin!(connection.process_requests(source, sink))).await;
    connection.ctx.closing.set();
    if !matches!(reason, CloseReason::Moving(_)) {
        Box::pin(ctx.end_share_sessions()).await;
    }
    reason.report(shard, peer);
    reason
}

/// Runs `request_loop`, and ends it if it panics or if the client does not authenticate in time.
pub async fn run_guarded(
    shard: &Shard,
    client: &ClientInfo,
    request_loop: Pin<&mut impl Future<Output = CloseReason>>,
) -> CloseReason {
    let overdue = async {
        if !client.is_authenticated() {
            shard.io.sleep(Duration::from_millis(shard.config.authentication_timeout_ms)).await;
        }
        if client.is_authenticated() {
            std::future::pending().await
        } else {
            CloseReason::AuthenticationTimeout
        }
    };
    contain_panic(select(request_loop, pin!(overdue)).map(|first| first.factor_first().0))
        .await
        .unwrap_or_else(CloseReason::Panic)
}

impl Connection<'_> {
    async fn process_requests(
        &self,
        source: &mut impl RequestSource,
        sink: impl ResponseSink,
    ) -> CloseReason {
        match select(pin!(self.read_requests(source)), pin!(self.write_responses(sink))).await {
            Either::Left((reason, writing)) => {
                self.ctx.closing.set();
                self.progress.raise();
                writing.await.err().unwrap_or(reason)
            }
            Either::Right((written, _)) => written.err().unwrap_or(CloseReason::ByPeer),
        }
    }

    async fn all_responses_sent(&self) {
        self.progress.until(|| self.in_flight.get() == 0).await;
    }

    async fn read_requests(&self, source: &mut impl RequestSource) -> CloseReason {
        let stopping = &self.ctx.shard.stopping;
        while !self.ctx.should_disconnect.get() {
            let (frame, charge, window_permit) =
                match select(pin!(stopping.wait()), pin!(self.next_frame(source))).await {
                    Either::Left(_) => return CloseReason::Stopping,
                    Either::Right((Err(reason), _)) => return reason,
                    Either::Right(_) if self.ctx.should_disconnect.get() => break,
                    Either::Right((Ok(next), _)) => next,
                };
            if let Err(reason) = self.handle(frame, charge, window_permit).await {
                return reason;
            }
        }
        CloseReason::StaleMetadata
    }

    async fn next_frame(
        &self,
        source: &mut impl RequestSource,
    ) -> Result<(Bytes, MemoryCharge, Permit), CloseReason> {
        let shard = &self.ctx.shard;
        let client = &self.ctx.client;
        client.check_no_failed_authentication()?;
        let window_permit = self.window.acquire(1).await;
        let idle = async {
            self.all_responses_sent().await;
            shard.io.sleep(Duration::from_millis(shard.config.connections_max_idle_ms)).await;
        };
        match select(pin!(source.wait_for_frame()), pin!(idle)).await {
            Either::Left((started, _)) => started?,
            Either::Right(_) => return Err(CloseReason::Idle),
        }
        client.wait_while_throttled(shard).await;
        self.progress.until(|| !self.is_writing.get()).await;
        // This request's response would queue behind the long poll and hold request memory, with no way to
        // reclaim it. So wait while that memory is exhausted.
        if self.is_long_polling.get() && shard.budget.requests.is_exhausted() {
            self.all_responses_sent().await;
        }
        // The socket has no read in progress here. A long poll might be waiting for this very request.
        if let Some(placement) = self.placement.filter(|_| !self.is_long_polling.get())
            && let Some(target) = placement.review(&self.ctx).await
        {
            self.all_responses_sent().await;
            if self.ctx.is_detachable() {
                return Err(CloseReason::Moving(target));
            }
        }
        let (frame, charge) = source.read_frame(self.in_flight.get() == 0, client.pre_auth_limit()).await?;
        shard.io.metrics().add(Counter::ReceivedBytes, frame.len());
        Ok((frame, charge, window_permit))
    }

    async fn handle(
        &self,
        frame: Bytes,
        mut charge: MemoryCharge,
        window_permit: Permit,
    ) -> Result<(), CloseReason> {
        let (io, started) = (&self.ctx.shard.io, self.ctx.shard.io.now());
        let (mut api, mut may_wait_long) = (ApiKey::SaslAuthenticate, false);
        let token = self.ctx.client.awaits_raw_sasl_token().then(|| frame.clone());
        let dispatched = match (wire::parse_request(frame), token) {
            (_, Some(token)) => {
                HandlerResponse::Now(Box::pin(api::handle_raw_sasl_token(&self.ctx, &token)).await?)
            }
            (Err(WireError::ApiVersionsTooNew { correlation_id }), _) => {
                api = ApiKey::ApiVersions;
                HandlerResponse::Now(api::api_versions_too_new(&self.ctx, correlation_id)?)
            }
            (Err(error), _) => return Err(FatalRequestError::from(error).into()),
            (Ok(request), _) => {
                charge.permit.resize(charge.permit.units() + request.element_count * ELEMENT_BYTES);
                api = request.head.api;
                may_wait_long = api::may_wait_long(api);
                if may_wait_long || self.is_long_polling.get() && api::waits_for_earlier_writes(api) {
                    // Otherwise a few long-polling consumers could block all producers.
                    charge.end_overdraft();
                }
                if api::waits_for_earlier_writes(api) {
                    self.all_responses_sent().await;
                }
                api::dispatch(&self.ctx, request).await?
            }
        };
        let (done, result) = oneshot::channel();
        let charge_to = self.is_long_polling.get().then(|| self.ctx.shard.budget.requests.clone());
        let slot = ResponseSlot { done, window_permit, charge_to, io: io.clone(), api, started };
        if may_wait_long && matches!(dispatched, HandlerResponse::Later(_)) {
            self.is_long_polling.set(true);
        }
        match dispatched {
            HandlerResponse::Now(response) => slot.complete(Ok(Some(response))),
            // A separate task, so that the request's memory is freed when the disk I/O ends, even if the
            // client stops reading.
            HandlerResponse::Later(response) => self.ctx.shard.io.spawn("response", async move {
                let response = contain_panic(response).await.map_err(CloseReason::Panic);
                drop(charge);
                slot.complete(response.and_then(|response| Ok(response?)));
            }),
        }
        self.pending_responses.borrow_mut().push_back(result);
        self.in_flight.set(self.in_flight.get() + 1);
        self.progress.raise();
        Ok(())
    }

    async fn write_responses<O: ResponseSink>(&self, mut sink: O) -> Result<(), CloseReason> {
        loop {
            self.progress.until(|| self.in_flight.get() > 0 || self.ctx.closing.is_set()).await;
            if self.in_flight.get() == 0 {
                return Ok(());
            }
            // Send all responses that are ready in one write.
            let mut next = Some(self.next_response().await);
            let (mut frames, mut held, mut failure) = (Vec::new(), Vec::new(), Ok(()));
            while let Some((result, window_permit)) = next.take() {
                match result {
                    Ok(response) => {
                        held.push((
                            window_permit,
                            response.map(|response| {
                                frames.push(response.frame);
                                response.permit
                            }),
                        ));
                        next = self.next_response().now_or_never();
                    }
                    Err(reason) => failure = Err(reason),
                }
            }
            self.is_writing.set(O::HAS_BUFFER);
            sink.write(frames).await?;
            self.is_writing.set(false);
            failure?;
            self.in_flight.set(self.in_flight.get() - held.len());
            self.is_long_polling.set(self.is_long_polling.get() && self.in_flight.get() > 0);
            self.progress.raise();
        }
    }

    /// Never completes while the queue is empty.
    async fn next_response(&self) -> (RequestResult, Permit) {
        poll_fn(|cx| {
            let mut pending_responses = self.pending_responses.borrow_mut();
            let Some(Poll::Ready(result)) = pending_responses.front_mut().map(|result| result.poll_unpin(cx))
            else {
                return Poll::Pending;
            };
            pending_responses.pop_front();
            Poll::Ready(result.unwrap_or_else(|_| {
                (Err(FatalRequestError::from(ShardGone).into()), self.window.overdraw(0))
            }))
        })
        .await
    }
}
