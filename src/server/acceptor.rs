//! Accepting connections, and handing each to the shard that has the fewest.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::listener::ListenerId;
use super::{ServerError, json, ports, socket};
use crate::api::Services;
use crate::protocol::types::ShardId;
use crate::runtime::io::{Accepted, BoundSocket, Instant, Io, Listener};
use crate::runtime::metrics::Counter;
use crate::shard::{Shard, ShardGone, Sharded};

/// A full descriptor table fails every accept until something closes.
const RETRY_AFTER: Duration = Duration::from_millis(20);
const DRAIN_CHECK: Duration = Duration::from_millis(1);
/// How many addresses without a connection are remembered, beyond one for each connection.
const SPARE_ADDRESSES: usize = 1024;

/// Each connection that counts under it holds a clone.
type Token = Arc<()>;

/// Lets so many connections through in each second.
pub struct Rate {
    per_second: usize,
    /// When the present second began, and how many it has seen.
    window: Cell<(Instant, usize)>,
}

impl Rate {
    pub fn new(io: &Io, per_second: usize) -> Self {
        Self { per_second, window: Cell::new((io.now(), 0)) }
    }

    pub async fn await_turn(&self, io: &Io) {
        loop {
            let (began, count) = self.window.get();
            match Duration::from_secs(1).checked_sub(io.now() - began).filter(|left| !left.is_zero()) {
                None => return self.window.set((io.now(), 1)),
                Some(_) if count < self.per_second => return self.window.set((began, count + 1)),
                Some(left) => io.sleep(left).await,
            }
        }
    }
}

pub struct Acceptor {
    shard: Rc<Shard>,
    services: Rc<Services>,
    /// Each with its port.
    listeners: Vec<(ListenerId, u16, Listener)>,
    /// The descriptors that connections may take, so that the logs can always open their files.
    max_sockets: usize,
    rate: Rate,
    by_shard: Vec<Token>,
    by_address: RefCell<BTreeMap<IpAddr, Token>>,
    /// For all direct calls and connections.
    direct_token: Token,
}

pub fn holders(token: &Token) -> usize {
    Arc::strong_count(token) - 1
}

/// Also returns the port.
pub fn listen(shard: &Shard, door: ListenerId, socket: BoundSocket) -> Result<(u16, Listener), ServerError> {
    let listening = socket.address().and_then(|address| Ok((address.port(), shard.io.listen(socket)?)));
    listening.map_err(|error| {
        ServerError::Listen(door.listener(&shard.config).address.clone(), error, ports::flag_of(door))
    })
}

/// Waits out errors.
pub async fn accept(shard: &Shard, listener: &Listener) -> Accepted {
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

pub fn note_refusal(shard: &Shard, peer: SocketAddr, cause: &str, limit: usize) {
    if let Some(refusals) = shard.io.metrics().count_for_log(Counter::RefusedConnections) {
        tracing::warn!("refused {peer}: {cause} allows only {limit} connections ({refusals} refused so far)");
    }
}

impl Acceptor {
    pub fn new(
        services: &Rc<Services>,
        sockets: Vec<(ListenerId, BoundSocket)>,
        max_sockets: usize,
        direct_token: Token,
    ) -> Result<Self, ServerError> {
        let shard = &services.shard;
        let listeners = sockets
            .into_iter()
            .map(|(door, socket)| listen(shard, door, socket).map(|(port, listener)| (door, port, listener)));
        Ok(Self {
            shard: shard.clone(),
            services: services.clone(),
            listeners: listeners.collect::<Result<_, _>>()?,
            max_sockets,
            rate: Rate::new(&shard.io, shard.config.max_connections_per_second),
            by_shard: (0..shard.count).map(|_| Token::default()).collect(),
            by_address: RefCell::default(),
            direct_token,
        })
    }

    pub async fn accept_for_ever(&self) {
        join_all(self.listeners.iter().map(|(door, _, listener)| self.accept_at(*door, listener))).await;
        std::future::pending().await
    }

    async fn accept_at(&self, door: ListenerId, listener: &Listener) {
        let told = self.listeners.iter().find(|(other, ..)| *other == door.for_kafka());
        let (port, mut pacer) = (told.map_or(0, |(_, port, _)| *port), self.shard.io.pacer());
        let (io, own) = (&self.shard.io, door.listener(&self.shard.config));
        let (rate, of_listener) = (Rate::new(io, own.max_connections_per_second), Token::default());
        loop {
            let accepted = accept(&self.shard, listener).await;
            rate.await_turn(io).await;
            self.rate.await_turn(io).await;
            match self.admit(accepted.peer.ip(), own.max_connections, &of_listener) {
                Ok(token) => self.hand_over(door, port, accepted, [token, of_listener.clone()]).await,
                Err((cause, limit)) => note_refusal(&self.shard, accepted.peer, cause, limit),
            }
            pacer.pace().await;
        }
    }

    /// The address's token, or the limit that stands in the way.
    fn admit(&self, address: IpAddr, max_here: usize, here: &Token) -> Result<Token, (&'static str, usize)> {
        let (live, mut by_address) = (self.shard.live(), self.by_address.borrow_mut());
        let open: usize = self.by_shard.iter().map(holders).sum();
        if by_address.len() > 2 * open + SPARE_ADDRESSES {
            by_address.retain(|_, token| holders(token) > 0);
        }
        let token = by_address.entry(address).or_default();
        let limits = [
            ("max.connections", live.max_connections, open),
            ("its listener's max.connections", max_here, holders(here)),
            ("the limit on open files (ulimit -n)", self.max_sockets, open),
            ("max.connections.per.ip", live.max_connections_from(address), holders(token)),
        ];
        limits
            .into_iter()
            .find(|(_, limit, count)| count >= limit)
            .map_or(Ok(token.clone()), |(cause, limit, _)| Err((cause, limit)))
    }

    async fn hand_over(&self, door: ListenerId, port: u16, accepted: Accepted, tokens: [Token; 2]) {
        let least_busy = self.by_shard.iter().enumerate().min_by_key(|(_, token)| holders(token));
        let (owner, of_shard) = least_busy.expect("there is at least one shard");
        let tokens = (of_shard.clone(), tokens);
        let start = move |services: &Rc<Services>| {
            let owner = services.clone();
            services.shard.io.spawn("connection", async move {
                owner.shard.io.metrics().add(Counter::OpenedConnections, 1);
                match door {
                    ListenerId::Json => json::serve(&owner, accepted, port).await,
                    _ => socket::serve(&owner, accepted, door, port).await,
                }
                owner.shard.io.metrics().add(Counter::ClosedConnections, 1);
                drop(tokens);
            });
        };
        // If that shard is gone, the broker is stopping and the connection is simply closed.
        let _ = self.services.post(ShardId(owner), start).await;
    }

    /// Closes the ports, and waits until every connection has answered what it had begun.
    pub async fn drain(self) -> Result<(), ShardGone> {
        self.listeners.into_iter().for_each(|(.., listener)| listener.close());
        self.services.ask_all(async |services| services.shard.stopping.set()).await?;
        while self.by_shard.iter().chain([&self.direct_token]).any(|token| holders(token) > 0) {
            self.shard.io.sleep(DRAIN_CHECK).await;
        }
        Ok(())
    }
}
