//! Accepting connections, and handing each to the shard that has the fewest.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::{json, socket};
use crate::io::{Accepted, BoundSocket, Listener};
use crate::shard::{Shard, ShardGone};
use crate::types::ShardId;

/// A full descriptor table fails every accept until something closes.
const RETRY_AFTER: Duration = Duration::from_millis(20);
const DRAIN_CHECK: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub enum Door {
    Kafka,
    Json,
}

pub struct Acceptor {
    shard: Rc<Shard>,
    listeners: Vec<(Door, Listener)>,
    /// The Kafka port, or 0.
    port: u16,
    /// The descriptors that connections may take, so that the logs can always open their files.
    max_sockets: usize,
    /// For each shard, a token of which each of its connections holds a clone.
    tokens: Vec<Arc<()>>,
    /// The same for all direct calls and connections.
    direct_token: Arc<()>,
}

fn holders(token: &Arc<()>) -> usize {
    Arc::strong_count(token) - 1
}

impl Acceptor {
    pub fn new(
        shard: &Rc<Shard>,
        sockets: Vec<(Door, BoundSocket)>,
        max_sockets: usize,
        direct_token: Arc<()>,
    ) -> io::Result<Self> {
        let (mut listeners, mut port) = (Vec::new(), 0);
        for (door, socket) in sockets {
            if matches!(door, Door::Kafka) {
                port = socket.address()?.port();
            }
            listeners.push((door, shard.io.listen(socket)?));
        }
        let tokens = shard.shard_ids().map(|_| Arc::new(())).collect();
        Ok(Self { shard: shard.clone(), listeners, port, max_sockets, tokens, direct_token })
    }

    pub async fn accept_for_ever(&self) {
        join_all(self.listeners.iter().map(|(door, listener)| self.accept_at(*door, listener))).await;
        std::future::pending().await
    }

    async fn accept_at(&self, door: Door, listener: &Listener) {
        let (mut errors, mut refusals, mut pacer) = (0_u64, 0_u64, self.shard.io.pacer());
        let (limit, cause) = match self.shard.config.max_connections {
            limit if limit <= self.max_sockets => (limit, "max.connections"),
            _ => (self.max_sockets, "the limit on open files (ulimit -n)"),
        };
        loop {
            // Only the first, second, fourth and so on are logged, so that a flood stays readable.
            match listener.accept().await {
                Ok(_) if self.tokens.iter().map(holders).sum::<usize>() >= limit => {
                    refusals += 1;
                    if refusals.is_power_of_two() {
                        tracing::warn!("{cause} allows only {limit} connections ({refusals} refused so far)");
                    }
                }
                Ok(accepted) => self.hand_over(door, accepted).await,
                Err(error) => {
                    errors += 1;
                    if errors.is_power_of_two() {
                        tracing::warn!("accept failed: {error} ({errors} accept errors so far)");
                    }
                    self.shard.io.sleep(RETRY_AFTER).await;
                }
            }
            pacer.pace().await;
        }
    }

    async fn hand_over(&self, door: Door, accepted: Accepted) {
        let least_busy = self.tokens.iter().enumerate().min_by_key(|(_, token)| holders(token));
        let (owner, token) = least_busy.expect("there is at least one shard");
        let (token, port) = (token.clone(), self.port);
        let start = move |shard: &Rc<Shard>| {
            let owner = shard.clone();
            shard.io.spawn("connection", async move {
                match door {
                    Door::Kafka => socket::serve(owner, accepted, port).await,
                    Door::Json => Box::pin(json::serve(owner, accepted, port)).await,
                }
                drop(token);
            });
        };
        // If that shard is gone, the broker is stopping and the connection is simply closed.
        let _ = self.shard.post(ShardId(owner), start).await;
    }

    /// Closes the ports, and waits until every connection has answered what it had begun.
    pub async fn drain(self) -> Result<(), ShardGone> {
        self.listeners.into_iter().for_each(|(_, listener)| listener.close());
        self.shard.ask_all(async |shard| shard.stopping.set()).await?;
        while self.tokens.iter().chain([&self.direct_token]).any(|token| holders(token) > 0) {
            self.shard.io.sleep(DRAIN_CHECK).await;
        }
        Ok(())
    }
}
