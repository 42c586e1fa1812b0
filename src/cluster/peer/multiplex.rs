//! Many concurrent, possibly slow requests on one peer connection. Each has a correlation id, and responses
//! arrive in any order. A message holds a batch of requests or of responses.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::select;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Link;
use super::handshake::{PeerDestination, PeerSecurity};
use crate::runtime::io::{Instant, Io, Semaphore, mpsc, oneshot, unless};

/// The server closes idle connections, since a client that has vanished never closes its own.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// The most requests that the server handles at once per connection. The client must limit its own.
pub(super) const MAX_REQUESTS_IN_FLIGHT: usize = 4096;
const MAX_BATCH: usize = 256;

/// The client side. Once the connection is broken, the caller opens a new multiplexer.
pub struct Multiplexer<Request, Response> {
    io: Io,
    timeout: Duration,
    outgoing: mpsc::UnboundedSender<((u64, Request), ())>,
    /// Each with the time of its call.
    waiting: RefCell<BTreeMap<u64, (Instant, oneshot::Sender<Response>)>>,
    next_id: Cell<u64>,
    broken: Cell<bool>,
}

impl<Request: Serialize + 'static, Response: DeserializeOwned + 'static> Multiplexer<Request, Response> {
    /// Connects in the background. A call that exceeds `timeout` breaks the connection, even if its caller has
    /// given up. A silent connection would otherwise outlast callers with a shorter timeout of their own.
    pub fn open(io: &Io, security: PeerSecurity, to: PeerDestination, timeout: Duration) -> Rc<Self> {
        let ((outgoing, queued), (waiting, next_id, broken)) = (mpsc::unbounded(), Default::default());
        let opened = Rc::new(Self { io: io.clone(), timeout, outgoing, waiting, next_id, broken });
        let this = opened.clone();
        io.spawn("multiplexed link", async move {
            let run_connection = async {
                let link = this.io.timeout(timeout, Link::connect(&this.io, &security, &to)).await?.ok()?;
                select(pin!(send_all(&link, queued)), pin!(this.receive_responses(&link)))
                    .await
                    .factor_first()
                    .0
            };
            unless(this.overdue_call(), run_connection).await;
            this.broken.set(true);
            this.waiting.take();
        });
        opened
    }

    pub fn is_broken(&self) -> bool {
        self.broken.get()
    }

    /// `None` if there was no response, in which case the request may still take effect.
    pub async fn call(&self, request: Request) -> Option<Response> {
        let (id, (sender, response)) = (self.next_id.replace(self.next_id.get() + 1), oneshot::channel());
        self.outgoing.unbounded_send(((id, request), ())).ok()?;
        self.waiting.borrow_mut().insert(id, (self.io.now(), sender));
        response.await.ok()
    }

    async fn overdue_call(&self) {
        loop {
            let oldest = self.waiting.borrow().values().next().map(|(called_at, _)| *called_at);
            let waited = oldest.map_or(Duration::ZERO, |called_at| self.io.now() - called_at);
            if waited >= self.timeout {
                return;
            }
            self.io.sleep(self.timeout - waited).await;
        }
    }

    async fn receive_responses(&self, link: &Link) -> Option<()> {
        loop {
            let (responses, _): (Vec<(u64, Response)>, _) = link.receive().await.ok()?;
            for (id, response) in responses {
                self.waiting.borrow_mut().remove(&id).map(|(_, sender)| sender.send(response));
            }
        }
    }
}

/// The server side. Handles each request in its own task, until the client disconnects.
pub async fn serve_multiplexed<Request, F>(io: &Io, link: Link, handle: impl Fn(Request) -> F)
where
    Request: DeserializeOwned,
    F: Future<Output: Serialize> + 'static,
{
    let ((responses, queued), slots) = (mpsc::unbounded(), Semaphore::new(MAX_REQUESTS_IN_FLIGHT));
    let receive_requests = async {
        let mut pacer = io.pacer();
        while let Some(Ok((batch, _))) = io.timeout(IDLE_TIMEOUT, link.receive::<Vec<(u64, Request)>>()).await
        {
            for (id, request) in batch {
                let (slot, responses) = (slots.acquire(1).await, responses.clone());
                let response = handle(request);
                io.spawn("multiplexed request", async move {
                    drop(responses.unbounded_send(((id, response.await), slot)));
                });
                pacer.pace().await;
            }
        }
    };
    select(pin!(receive_requests), pin!(send_all(&link, queued))).await;
}

/// Each message's guard is kept until the message has been sent.
async fn send_all<T: Serialize, Guard>(
    link: &Link,
    queued: mpsc::UnboundedReceiver<(T, Guard)>,
) -> Option<()> {
    let mut queued = queued.ready_chunks(MAX_BATCH);
    loop {
        let (messages, _guards): (Vec<_>, Vec<_>) = queued.next().await?.into_iter().unzip();
        link.send(&messages, Vec::new()).await.ok()?;
    }
}
