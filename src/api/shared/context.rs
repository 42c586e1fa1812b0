//! The state of one client connection, which every handler gets as `ctx`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::leader_wait::LeaderWait;
use super::owner_streak::OwnerStreak;
use super::produce_retries::RetryTracker;
use super::share_sessions::{SessionKey, ShareSession, ShareSessions};
use super::throttle_time::Throttled;
use crate::api::{ClientInfo, EncodedResponse, FatalRequestError, HandlerResponse, Services};
use crate::cluster::metadata::Policy;
use crate::protocol::wire::{self, RequestHead};
use crate::runtime::io::{Flag, Instant};
use crate::shard::{DetachedSession, NO_SESSION, Shard};

/// One client's connection, as the handlers see it.
pub struct ConnectionContext {
    pub shard: Rc<Shard>,
    pub services: Rc<Services>,
    pub client: Rc<ClientInfo>,
    pub connected_at: Instant,
    /// Set when no more requests will come, so that waiting for records is pointless.
    pub closing: Flag,
    /// Set when another node has better metadata or can reach the controller. Clients keep asking the same
    /// node until it closes their connection.
    pub should_disconnect: Rc<Cell<bool>>,
    pub(in crate::api) leader_wait: LeaderWait,
    pub owners: OwnerStreak,
    /// The session of its last fetch.
    pub(in crate::api) fetch_session_id: Cell<i32>,
    pub(in crate::api) retries: RefCell<RetryTracker>,
    pub(in crate::api) share_sessions: RefCell<ShareSessions>,
    /// The pause that the quota on request time imposed when the last request arrived.
    pub(in crate::api) request_throttle_ms: Cell<i32>,
}

/// What a connection takes along to another shard.
pub struct DetachedContext {
    client: ClientInfo,
    connected_at: Instant,
    fetch_session_id: i32,
    fetch_session: Option<DetachedSession>,
    share_sessions: BTreeMap<SessionKey, ShareSession>,
}

impl DetachedContext {
    pub fn attach(self, services: Rc<Services>) -> Rc<ConnectionContext> {
        let shard = &services.shard;
        if let Some(session) = self.fetch_session {
            shard.fetch_sessions.borrow_mut().attach(session, shard.io.now());
        }
        let ctx = ConnectionContext::with_connected_at(services, Rc::new(self.client), self.connected_at);
        ctx.fetch_session_id.set(self.fetch_session_id);
        ctx.share_sessions.replace(ShareSessions::attach(self.share_sessions, &ctx.services));
        ctx
    }
}

impl ConnectionContext {
    pub fn new(services: Rc<Services>, client: Rc<ClientInfo>) -> Rc<Self> {
        let now = services.shard.io.now();
        Self::with_connected_at(services, client, now)
    }

    fn with_connected_at(services: Rc<Services>, client: Rc<ClientInfo>, connected_at: Instant) -> Rc<Self> {
        let (closing, retries) = (
            Flag::default(),
            RefCell::new(RetryTracker::new(services.replicas.log_manager.retry_budget.clone())),
        );
        Rc::new(Self {
            connected_at,
            shard: services.shard.clone(),
            services,
            client,
            closing,
            should_disconnect: Rc::default(),
            leader_wait: LeaderWait::default(),
            owners: OwnerStreak::default(),
            fetch_session_id: Cell::new(NO_SESSION),
            retries,
            share_sessions: RefCell::default(),
            request_throttle_ms: Cell::new(0),
        })
    }

    /// Whether [`Self::detach`] would lose nothing. No request may be in flight.
    pub fn is_detachable(&self) -> bool {
        !self.should_disconnect.get() && self.retries.borrow_mut().is_empty(self.shard.io.now())
    }

    /// This context must not be used afterwards.
    pub fn detach(&self) -> DetachedContext {
        let fetch_session_id = self.fetch_session_id.get();
        DetachedContext {
            client: self.client.detach(),
            connected_at: self.connected_at,
            fetch_session_id,
            fetch_session: self.shard.fetch_sessions.borrow_mut().detach(fetch_session_id),
            share_sessions: self.share_sessions.borrow_mut().take_all(),
        }
    }

    /// Call this when the connection has closed.
    pub async fn end_share_sessions(&self) {
        let all = self.share_sessions.borrow_mut().take_all();
        for ((group, _), session) in all {
            session.end(&self.services, group).await;
        }
    }

    pub(in crate::api) fn policy(&self) -> Arc<Policy> {
        self.shard.router.borrow().image().policy().clone()
    }

    pub(in crate::api) fn respond_later<T: Encodable + HeaderVersion + Throttled>(
        self: &Rc<Self>,
        head: &RequestHead,
        response: impl Future<Output = T> + 'static,
    ) -> HandlerResponse {
        let (ctx, head) = (self.clone(), head.clone());
        HandlerResponse::Later(
            response.map(move |response| ctx.encode_response(&head, response).map(Some)).boxed_local(),
        )
    }

    pub(in crate::api) fn encode_response<T: Encodable + HeaderVersion + Throttled>(
        &self,
        head: &RequestHead,
        mut response: T,
    ) -> Result<EncodedResponse, FatalRequestError> {
        response.raise_throttle_time(self.request_throttle_ms.get());
        let frame = wire::encode_response(head, &response)?;
        Ok(EncodedResponse { permit: self.shard.budget.responses.overdraw(frame.size_bytes()), frame })
    }
}
