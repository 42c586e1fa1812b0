//! The client for requests to other nodes: Raft messages, controller requests and status reports.
//!
//! Each connection carries one request at a time, and is reused. Callers add a timeout for the whole call.
//! Dropping a call closes its connection.

use std::cell::RefCell;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handshake::{PeerDestination, PeerSecurity};
use super::{Link, PeerError};
use crate::config::HostPort;
use crate::runtime::io::{Io, Semaphore};

#[derive(Debug, thiserror::Error)]
pub enum RpcError {
    #[error(transparent)]
    NotSent(PeerError),
    /// The request may have taken effect.
    #[error(transparent)]
    NoResponse(PeerError),
}

pub struct RpcClient {
    io: Io,
    security: PeerSecurity,
    connect_timeout: Duration,
    free_links: Semaphore,
    /// Idle connections, all to the address that was called last.
    idle: RefCell<Vec<(HostPort, Link)>>,
}

impl RpcClient {
    /// Calls beyond `max_links` wait for an earlier one to end.
    pub fn new(io: &Io, security: PeerSecurity, max_links: usize, connect_timeout: Duration) -> Self {
        let (free_links, idle) = (Semaphore::new(max_links), RefCell::default());
        Self { io: io.clone(), security, connect_timeout, free_links, idle }
    }

    /// Whether a call to `address` would reuse a connection.
    pub fn has_idle_link(&self, address: &HostPort) -> bool {
        self.discard_unusable(address);
        !self.idle.borrow().is_empty()
    }

    /// Returns the response and its payload.
    pub async fn call<T: DeserializeOwned>(
        &self,
        to: &PeerDestination,
        request: &impl Serialize,
        payload: Vec<Bytes>,
    ) -> Result<(T, Bytes), RpcError> {
        let _permit = self.free_links.acquire(1).await;
        let link = match self.take_idle(&to.address) {
            Some(link) => link,
            None => self.connect(to).await.map_err(RpcError::NotSent)?,
        };
        link.send(request, payload).await.map_err(RpcError::NoResponse)?;
        let response = link.receive().await.map_err(RpcError::NoResponse)?;
        self.idle.borrow_mut().push((to.address.clone(), link));
        Ok(response)
    }

    fn take_idle(&self, address: &HostPort) -> Option<Link> {
        self.discard_unusable(address);
        self.idle.borrow_mut().pop().map(|(_, link)| link)
    }

    /// An idle connection is readable only if the other side has closed it.
    fn discard_unusable(&self, address: &HostPort) {
        self.idle.borrow_mut().retain(|(to, link)| to == address && link.is_quiet());
    }

    async fn connect(&self, to: &PeerDestination) -> Result<Link, PeerError> {
        let connected =
            self.io.timeout(self.connect_timeout, Link::connect(&self.io, &self.security, to)).await;
        connected.unwrap_or(Err(PeerError::Silent(self.connect_timeout)))
    }
}
