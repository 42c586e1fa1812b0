//! The state of one client connection, which every handler gets as `ctx`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::produce_retries::RetryTracker;
use crate::api::{Answer, ApiError, Caller, Reply, Services};
use crate::cluster::metadata::Policy;
use crate::protocol::wire::{self, RequestHead};
use crate::runtime::io::{Flag, Instant};
use crate::shard::Shard;

/// One client's connection, as the handlers see it.
// RENAME: ConnectionContext
pub struct Context {
    pub shard: Rc<Shard>,
    pub services: Rc<Services>,
    // RENAME: client
    pub caller: Rc<Caller>,
    pub connected_at: Instant,
    /// Set when no more requests will come, so that waiting for records is pointless.
    pub closing: Flag,
    /// Set when another node has better metadata or can reach the controller. Clients keep asking the same
    /// node until it closes their connection.
    // RENAME: should_disconnect
    pub is_dismissed: Rc<Cell<bool>>,
    pub(in crate::api) retries: RefCell<RetryTracker>,
}

impl Context {
    pub fn new(services: Rc<Services>, caller: Rc<Caller>) -> Rc<Self> {
        let (closing, retries) =
            (Flag::default(), RefCell::new(RetryTracker::new(services.replicas.store.notes.clone())));
        Rc::new(Self {
            connected_at: services.shard.io.now(),
            shard: services.shard.clone(),
            services,
            caller,
            closing,
            is_dismissed: Rc::default(),
            retries,
        })
    }

    pub(in crate::api) fn policy(&self) -> Arc<Policy> {
        self.shard.router.borrow().image().policy().clone()
    }

    pub(in crate::api) fn respond_later<T: Encodable + HeaderVersion>(
        self: &Rc<Self>,
        head: &RequestHead,
        response: impl Future<Output = T> + 'static,
    ) -> Reply {
        let (ctx, head) = (self.clone(), head.clone());
        Reply::Later(
            response.map(move |response| ctx.encode_response(&head, &response).map(Some)).boxed_local(),
        )
    }

    pub(in crate::api) fn encode_response<T: Encodable + HeaderVersion>(
        &self,
        head: &RequestHead,
        response: &T,
    ) -> Result<Answer, ApiError> {
        let frame = wire::encode_response(head, response)?;
        Ok(Answer { permit: self.shard.budget.replies.overdraw(frame.size_bytes()), frame })
    }
}
