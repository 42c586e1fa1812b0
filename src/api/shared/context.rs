//! The state of one client connection, which every handler gets as `ctx`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::produce_retries::RetryTracker;
use crate::api::{ClientInfo, EncodedResponse, FatalRequestError, HandlerResponse, Services};
use crate::cluster::metadata::Policy;
use crate::protocol::wire::{self, RequestHead};
use crate::runtime::io::{Flag, Instant};
use crate::shard::Shard;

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
    pub(in crate::api) retries: RefCell<RetryTracker>,
}

impl ConnectionContext {
    pub fn new(services: Rc<Services>, client: Rc<ClientInfo>) -> Rc<Self> {
        let (closing, retries) = (
            Flag::default(),
            RefCell::new(RetryTracker::new(services.replicas.log_manager.retry_budget.clone())),
        );
        Rc::new(Self {
            connected_at: services.shard.io.now(),
            shard: services.shard.clone(),
            services,
            client,
            closing,
            should_disconnect: Rc::default(),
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
    ) -> HandlerResponse {
        let (ctx, head) = (self.clone(), head.clone());
        HandlerResponse::Later(
            response.map(move |response| ctx.encode_response(&head, &response).map(Some)).boxed_local(),
        )
    }

    pub(in crate::api) fn encode_response<T: Encodable + HeaderVersion>(
        &self,
        head: &RequestHead,
        response: &T,
    ) -> Result<EncodedResponse, FatalRequestError> {
        let frame = wire::encode_response(head, response)?;
        Ok(EncodedResponse { permit: self.shard.budget.responses.overdraw(frame.size_bytes()), frame })
    }
}
