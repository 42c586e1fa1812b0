//! Accepting connections, and handing each to the shard that has the fewest.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::listener::ListenerId;
use super::{ServerError, json, ports, registry, socket};
use crate::api::Services;
use crate::protocol::types::ShardId;
use crate::runtime::io::{AcceptedSocket, BoundSocket, Instant, Io, Listener};
use crate::runtime::metrics::Counter;
use crate::security::quota::{QuotaBuckets, connection_quota_for};
use crate::shard::{Shard, ShardGone, Sharded};

/// The pause after a failed accept. With a full descriptor table, every accept fails until something is
/// closed.
const RETRY_AFTER: Duration = Duration::from_millis(20);
const DRAIN_CHECK: Duration = Duration::from_millis(1);
/// How many addresses without a connection are remembered, beyond one for each connection.
const SPARE_ADDRESSES: usize = 1024;

/// Counts connections: each holds a clone, and [`holders`] gives their number.
type ConnectionToken = Arc<()>;

/// Limits the number of new connections per second.
pub struct ConnectionRate {
    /// When the current one-second window began, and how many connections it has admitted.
    window: Cell<(Instant, usize)>,
}

impl ConnectionRate {
    pub fn new(io: &Io) -> Self {
        Self { window: Cell::new((io.now(), 0)) }
    }

    pub async fn acquire(&self, io: &Io, per_second: usize) {
        loop {
            let (began, count) = self.window.get();
            match Duration::from_secs(1).checked_sub(io.now() - began).filter(|left| !left.is_zero()) {
                None => return self.window.set((io.now(), 1)),
                Some(_) if count < per_second => return self.window.set((began, count + 1)),
                Some(left) => io.sleep(left).await,
            }
        }
    }
}

pub struct Acceptor {
    shard: Rc<Shard>,
    services: Rc<Services>,
    /// Each listener with its ID and bound port.
    listeners: Vec<(ListenerId, u16, Listener)>,
    /// The most file descriptors that connections may use, so that the logs can always open their files.
    max_sockets: usize,
    rate: ConnectionRate,
    /// For the quotas on new connections.
    quota_buckets: RefCell<QuotaBuckets>,
    by_shard: Vec<ConnectionToken>,
    by_address: RefCell<BTreeMap<IpAddr, ConnectionToken>>,
    /// Counts in-process calls and connections.
    local_call_token: ConnectionToken,
}

pub fn holders(token: &ConnectionToken) -> usize {
    Arc::strong_count(token) - 1
}

/// Starts listening on `socket`. Returns the bound port and the listener.
pub fn listen(
    shard: &Shard,
    listener_id: ListenerId,
    socket: BoundSocket,
) -> Result<(u16, Listener), ServerError> {
    let listening = socket.address().and_then(|address| Ok((address.port(), shard.io.listen(socket)?)));
    listening.map_err(|error| {
        ServerError::Listen(
            listener_id.config(&shard.config).address.clone(),
            error,
            ports::flag_for(listener_id),
        )
    })
}

/// Accepts the next connection, retrying after errors.
pub async fn accept(shard: &Shard, listener: &Listener) -> AcceptedSocket {
    loop {
        let error = match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => error,
        };
        if let Some(errors) = shard.io.metrics().count_for_log(Counter::AcceptErrors) {
            tracing::warn!("accept failed: {error} ({errors} accept errors so far)");
        }
        shard.io.sleep(RETRY_AFTER).await;
    }
}

pub fn report_refused(shard: &Shard, peer: SocketAddr, cause: &str, limit: usize) {
    if let Some(refusals) = shard.io.metrics().count_for_log(Counter::RefusedConnections) {
        tracing::warn!("refused {peer}: {cause} allows only {limit} connections ({refusals} refused so far)");
    }
}

impl Acceptor {
    pub fn new(
        services: &Rc<Services>,
        sockets: Vec<(ListenerId, BoundSocket)>,
        max_sockets: usize,
        local_call_token: ConnectionToken,
    ) -> Result<Self, ServerError> {
        let shard = &services.shard;
        let listeners = sockets.into_iter().map(|(listener_id, socket)| {
            listen(shard, listener_id, socket).map(|(port, listener)| (listener_id, port, listener))
        });
        Ok(Self {
            shard: shard.clone(),
            services: services.clone(),
            listeners: listeners.collect::<Result<_, _>>()?,
            max_sockets,
            rate: ConnectionRate::new(&shard.io),
            quota_buckets: RefCell::default(),
            by_shard: (0..shard.count).map(|_| ConnectionToken::default()).collect(),
            by_address: RefCell::default(),
            local_call_token,
        })
    }

    pub async fn accept_forever(&self) {
        join_all(
            self.listeners.iter().map(|(listener_id, _, listener)| self.accept_at(*listener_id, listener)),
        )
        .await;
        std::future::pending().await
    }

    async fn accept_at(&self, listener_id: ListenerId, listener: &Listener) {
        let kafka_listener = self.listeners.iter().find(|(other, ..)| *other == listener_id.kafka_listener());
        let (port, mut pacer) = (kafka_listener.map_or(0, |(_, port, _)| *port), self.shard.io.pacer());
        let (io, listener_config) = (&self.shard.io, listener_id.config(&self.shard.config));
        let (rate, of_listener) = (ConnectionRate::new(io), ConnectionToken::default());
        loop {
            let accepted = accept(&self.shard, listener).await;
            let dynamic = self.shard.dynamic_settings();
            let limits = dynamic.limits_of(listener_config);
            // Before the shared rates, so that one address cannot use them up.
            let admitted = match self.charge_quota(accepted.peer.ip()) {
                Ok(()) => {
                    rate.acquire(io, limits.per_second).await;
                    self.rate.acquire(io, dynamic.max_connections_per_second).await;
                    self.admit(accepted.peer.ip(), limits.open, &of_listener)
                }
                Err(rate) => Err(("each second, its connection_creation_rate", rate)),
            };
            match admitted {
                Ok(token) => self.hand_over(listener_id, port, accepted, [token, of_listener.clone()]).await,
                Err((cause, limit)) => report_refused(&self.shard, accepted.peer, cause, limit),
            }
            pacer.pace().await;
        }
    }

    /// Returns the address's rate if it is exceeded.
    fn charge_quota(&self, address: IpAddr) -> Result<(), usize> {
        let quota =
            connection_quota_for(&self.shard.router.borrow().image().policy().connection_quotas, address);
        let is_exceeded = |it: &_| !self.quota_buckets.borrow_mut().try_charge_one(*it, self.shard.io.now());
        quota.filter(is_exceeded).map_or(Ok(()), |quota| Err(quota.rate as usize))
    }

    /// Checks the connection limits. Returns the token for `address`, or the name and value of the limit that
    /// was reached.
    fn admit(
        &self,
        address: IpAddr,
        listener_limit: usize,
        listener_token: &ConnectionToken,
    ) -> Result<ConnectionToken, (&'static str, usize)> {
        let (dynamic, mut by_address) = (self.shard.dynamic_settings(), self.by_address.borrow_mut());
        let open: usize = self.by_shard.iter().map(holders).sum();
        if by_address.len() > 2 * open + SPARE_ADDRESSES {
            by_address.retain(|_, token| holders(token) > 0);
        }
        let token = by_address.entry(address).or_default();
        let limits = [
            ("max.connections", dynamic.max_connections, open),
            ("its listener's max.connections", listener_limit, holders(listener_token)),
            ("the limit on open files (ulimit -n)", self.max_sockets, open),
            ("max.connections.per.ip", dynamic.max_connections_from(address), holders(token)),
        ];
        limits
            .into_iter()
            .find(|(_, limit, count)| count >= limit)
            .map_or(Ok(token.clone()), |(cause, limit, _)| Err((cause, limit)))
    }

    async fn hand_over(
        &self,
        listener_id: ListenerId,
        port: u16,
        accepted: AcceptedSocket,
        tokens: [ConnectionToken; 2],
    ) {
        let least_busy = self.by_shard.iter().enumerate().min_by_key(|(_, token)| holders(token));
        let (owner, of_shard) = least_busy.expect("there is at least one shard");
        let tokens = (of_shard.clone(), tokens);
        let start = move |services: &Rc<Services>| {
            let owner = services.clone();
            services.shard.io.spawn("connection", async move {
                owner.shard.io.metrics().add(Counter::OpenedConnections, 1);
                match listener_id {
                    ListenerId::Json => json::serve(&owner, accepted, port).await,
                    ListenerId::Registry => Box::pin(registry::serve(&owner, accepted)).await,
                    _ => socket::serve(&owner, accepted, listener_id, port).await,
                }
                owner.shard.io.metrics().add(Counter::ClosedConnections, 1);
                drop(tokens);
            });
        };
        // If that shard is gone, the broker is stopping and the connection is simply closed.
        let _ = self.services.post(ShardId(owner), start).await;
    }

    /// Closes the listeners, and waits until every connection has responded to its requests in flight.
    pub async fn drain(self) -> Result<(), ShardGone> {
        self.listeners.into_iter().for_each(|(.., listener)| listener.close());
        self.services.ask_all(async |services| services.shard.stopping.set()).await?;
        while self.by_shard.iter().chain([&self.local_call_token]).any(|token| holders(token) > 0) {
            self.shard.io.sleep(DRAIN_CHECK).await;
        }
        Ok(())
    }
}
