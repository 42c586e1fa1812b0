//! The peer listener: accepts connections from other nodes, and routes each by the purpose in its handshake.

use std::cell::Cell;
use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;

use super::pre_auth_limit::{PreAuthLimit, PreAuthSlot};
use super::socket_limits::SocketLimits;
use super::{acceptor, admin, tunnel};
use crate::api::Services;
use crate::archive::Archiver;
use crate::cluster::peer::{Link, LinkPurpose, PeerError, PeerHello};
use crate::protocol::types::ShardId;
use crate::runtime::io::{AcceptedSocket, Listener};
use crate::shard::{ControlPlane, Shard, Sharded};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct PeerPort {
    shard: Rc<Shard>,
    services: Rc<Services>,
    control: Rc<ControlPlane>,
    max_links: usize,
    /// Each open link holds a clone.
    token: Arc<()>,
    handed_over: Cell<usize>,
    failures: Cell<u64>,
}

impl PeerPort {
    pub async fn accept_forever(
        services: Rc<Services>,
        control: Rc<ControlPlane>,
        listener: Listener,
        limits: SocketLimits,
    ) {
        let shard = services.shard.clone();
        let (io, mut pacer) = (shard.io.clone(), shard.io.pacer());
        let (token, handed_over, failures) = Default::default();
        let port = Rc::new(Self {
            shard,
            services,
            control,
            max_links: limits.peer_connections,
            token,
            handed_over,
            failures,
        });
        let mut pre_auth = PreAuthLimit::new("the peer port, before the handshake,", limits.peer_handshakes);
        loop {
            let accepted = acceptor::accept(&port.shard, &listener).await;
            let slot = pre_auth.enter(&port.shard, accepted.peer).await;
            io.spawn("peer link", port.clone().serve(accepted, slot));
            pacer.pace().await;
        }
    }

    async fn serve(self: Rc<Self>, accepted: AcceptedSocket, slot: PreAuthSlot) {
        let (from, control) = (accepted.peer, &self.control);
        let handshake = self.shard.io.timeout(HANDSHAKE_TIMEOUT, self.handshake(accepted));
        // A node whose connection is evicted will reconnect.
        let Some(result) = slot.hold_during(handshake).await else { return };
        let (link, hello) = match result {
            Some(Ok(result)) => result,
            Some(Err(PeerError::Closed)) => return,
            Some(Err(PeerError::Io(error))) if error.kind() != ErrorKind::InvalidData => return,
            Some(Err(error)) => return self.report(&format!("{from}: {error}")),
            None => return self.report(&format!("{from} did not complete the handshake in time")),
        };
        if acceptor::holders(&self.token) >= self.max_links {
            let cause = "the peer port, under this limit on open files (ulimit -n),";
            return acceptor::report_refused(&self.shard, from, cause, self.max_links);
        }
        let token = self.token.clone();
        match hello.purpose {
            LinkPurpose::Raft => control.quorum().serve(link, hello).await,
            LinkPurpose::Control => control.serve_controller_requests(link).await,
            LinkPurpose::Status => admin::serve_peer_request(&self.services, link).await,
            // Log recovery has not finished. The peer will reconnect.
            _ if !control.has_recovered() => {}
            LinkPurpose::Replication => {
                // The other half is left for links of the other purposes.
                let follower =
                    self.services.replicas.accept_follower(&link, hello.node, self.max_links / 2).await;
                let has_room = acceptor::holders(&self.token) <= self.max_links / 2;
                let Some(follower) = follower.filter(|it| has_room || !it.is_direct) else { return };
                let shard = follower.shard;
                let serve = |services: Rc<Services>, link| async move {
                    services.replicas.serve_follower(link, follower).await
                };
                self.hand_over(link, shard, token, serve).await;
            }
            LinkPurpose::Bucket => {
                Archiver::serve_rpcs(self.services.archiver.as_ref(), &self.shard.io, link).await
            }
            LinkPurpose::ShareGroups => {
                let serve = |services: Rc<Services>, link| async move {
                    services.coordinators.serve_share_rpcs(link).await
                };
                self.hand_over(link, None, token, serve).await;
            }
            LinkPurpose::Registry => {
                let serve =
                    |services: Rc<Services>, link| async move { services.registry.serve_rpcs(link).await };
                self.hand_over(link, None, token, serve).await;
            }
            LinkPurpose::Console => self.hand_over(link, None, token, tunnel::serve).await,
            LinkPurpose::Transactions => {
                let serve = |services: Rc<Services>, link| async move {
                    services.coordinators.serve_transaction_rpcs(link).await
                };
                self.hand_over(link, None, token, serve).await;
            }
        }
    }

    async fn handshake(&self, accepted: AcceptedSocket) -> Result<(Link, PeerHello), PeerError> {
        let (io, image) = (&self.shard.io, self.control.quorum().image());
        Link::accept(io, &self.shard.peer_security(), io.adopt(accepted)?, &image).await
    }

    /// Moves the connection to `shard`, or else to the next one in turn.
    async fn hand_over<F: Future<Output = ()> + 'static>(
        &self,
        link: Link,
        shard: Option<ShardId>,
        token: Arc<()>,
        serve: impl FnOnce(Rc<Services>, Link) -> F + Send + 'static,
    ) {
        let next = || ShardId(self.handed_over.replace(self.handed_over.get() + 1) % self.shard.count);
        let (owner, Some(detached)) = (shard.unwrap_or_else(next), link.detach()) else { return };
        let start = move |services: &Rc<Services>| {
            let Ok(link) = Link::attach(&services.shard.io, detached) else { return };
            services.shard.io.spawn("peer link", serve(services.clone(), link).map(|()| drop(token)));
        };
        // If that shard is gone, the broker is stopping and the link is simply closed.
        let _ = self.services.post(owner, start).await;
    }

    /// Logs only the first, second, fourth failure and so on, so that a flood of them does not fill the log.
    fn report(&self, cause: &str) {
        let failures = self.failures.get() + 1;
        self.failures.set(failures);
        if failures.is_power_of_two() {
            tracing::warn!("the peer port rejected a connection: {cause} ({failures} so far)");
        }
    }
}
