//! This process's session with the controller: registering, heartbeats, and taking leave.
//!
//! Each answered heartbeat is a lease: the node is not fenced within a session of sending it.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::select;

use super::calls::{CallError, Verdict, controller_client};
use super::submit::RETRY_AFTER;
use super::{Announced, ControlPlane};
use crate::cluster::controller::{Registration, Request};
use crate::cluster::metadata::ReplicaDefaults;
use crate::cluster::peer::RpcClient;
use crate::cluster::quorum::SHORTEST_ELECTION;
use crate::protocol::types::{ErrorCode, FeatureLevel, NodeId, ShardId};
use crate::runtime::io::Instant;
use crate::runtime::io::unless;
use crate::shard::{ReplicaManager, Sharded};

const CALL_PATIENCE: Duration = Duration::from_secs(5);
/// For each step of a hand-over. The last nodes of a cluster to stop have no quorum to hand over to.
const LEAVE_PATIENCE: Duration = Duration::from_secs(3);
const FIRST_NOTICE_AFTER: Duration = Duration::from_secs(2);
const NOTICE_EVERY: Duration = Duration::from_secs(10);

impl ControlPlane {
    /// Starts the session, and waits, for as long as it takes, until every replica has the role that it gives.
    pub async fn register(self: &Rc<Self>) {
        let control = self.clone();
        self.spawn("session", async move {
            unless(control.left.wait(), control.keep_session()).await.unwrap_or(())
        });
        let (node, incarnation) = (self.quorum.node_id(), self.incarnation());
        let shard = &self.shard;
        let is_shown =
            || shard.router.borrow().image().broker(node).is_some_and(|own| own.incarnation == incarnation);
        self.registered.wait().await;
        while self.io.timeout(NOTICE_EVERY, self.has_published.until(is_shown)).await.is_none() {
            tracing::info!("registered, and waiting for the cluster's metadata and this node's replicas");
        }
        let version = shard.router.borrow().image().version();
        self.has_published.until(|| self.published.get() >= Some(version)).await;
        let take_roles = |replicas: Rc<ReplicaManager>| async move {
            for partition in replicas.all_partitions() {
                partition.await_role().await;
            }
        };
        // A shard that has gone is reported by itself.
        _ = self.replicas.ask_all(take_roles).await;
    }

    /// Whether a controller has answered within a session's time.
    pub fn is_in_contact(&self) -> bool {
        self.last_heartbeat.get().is_some_and(|at| self.io.now() - at <= self.session_timeout())
    }

    /// `None` also where Raft still names a leader that has stopped answering, as it does on a node without a vote.
    pub fn known_controller(&self) -> Option<NodeId> {
        let is_current = self.announced.peer.is_none() || self.is_in_contact() && !self.shard.is_behind.get();
        self.quorum.leader().map(|(node, _)| node).filter(|_| is_current)
    }

    pub(super) fn session_timeout(&self) -> Duration {
        Duration::from_millis(self.config.broker_session_timeout_ms)
    }

    /// Whether it asks the controller to give its partitions to other nodes.
    pub(super) fn is_degraded(&self) -> bool {
        self.disk_fault().is_some()
            && self.quorum.image().brokers().nth(1).is_some()
            && self.feature_level() >= FeatureLevel::SECOND
    }

    /// Hands this node's partitions, and then the lead of Raft, to other nodes.
    pub async fn leave(self: &Rc<Self>) {
        let is_alone = self.quorum.image().brokers().all(|broker| broker.id == self.quorum.node_id());
        if is_alone || !self.registered.is_set() || self.quorum.health().is_err() {
            return self.left.set();
        }
        let stop = Request::Stop { node: self.quorum.node_id(), incarnation: self.incarnation() };
        match self.io.timeout(LEAVE_PATIENCE, self.submit(&stop)).await {
            Some(Ok(_)) => {}
            Some(Err(refused)) => tracing::warn!("stopping without a hand-over: {refused}"),
            None => {
                tracing::warn!("stopping without a hand-over: no controller took it in {LEAVE_PATIENCE:?}")
            }
        }
        self.left.set();
        self.io.timeout(LEAVE_PATIENCE, self.quorum.hand_over()).await;
    }

    async fn keep_session(self: &Rc<Self>) {
        // Its own, so that no other request holds a heartbeat up.
        let links = controller_client(&self.shard);
        loop {
            self.register_over(&links).await;
            self.registered.set();
            self.beat_until_forgotten(&links).await;
            tracing::warn!("the controller no longer knows this process; registering again");
        }
    }

    async fn register_over(self: &Rc<Self>, links: &RpcClient) {
        let Announced { client, listeners, peer, boot, .. } = self.announced.clone();
        let request = Request::Register(Registration {
            node: self.quorum.node_id(),
            incarnation: self.incarnation(),
            disk: self.quorum.disk_id(),
            boot,
            stopped_cleanly: self.stopped_cleanly,
            client,
            listeners,
            peer,
            rack: self.config.rack.clone(),
            defaults: ReplicaDefaults::of(&self.config.topic_defaults),
        });
        let mut next_notice = self.io.now() + FIRST_NOTICE_AFTER;
        loop {
            let sent_at = self.io.now();
            let cause = match self.call(links, &request, CALL_PATIENCE).await {
                Ok((Ok(_), version)) => return self.renew_session(sent_at, version),
                Ok((Err(refused), _)) => refused.to_string(),
                Err(error) => error.to_string(),
            };
            self.notice(
                &mut next_notice,
                &format!("waiting to join the cluster{}: {cause}", self.listed_voters()),
            );
            self.io.sleep(RETRY_AFTER).await;
        }
    }

    async fn beat_until_forgotten(self: &Rc<Self>, links: &RpcClient) {
        let interval = Duration::from_millis(self.config.broker_heartbeat_interval_ms);
        // A link that has gone silent is replaced while the session can still be saved.
        let patience = interval.max(Duration::from_millis(self.config.broker_session_timeout_ms / 2));
        let leader = || self.quorum.leader().map(|(node, _)| node);
        let (mut next_notice, mut asked, mut sent_at) =
            (self.io.now() + FIRST_NOTICE_AFTER, leader(), self.io.now());
        let mut was_degraded = false;
        loop {
            let pause = (sent_at + interval).saturating_duration_since(self.io.now());
            let has_news = async {
                let elected = pin!(self.quorum.changed.until(|| leader() != asked));
                select(elected, pin!(self.disk.changed.until(|| self.is_degraded() != was_degraded))).await;
            };
            self.io.timeout(pause, has_news).await;
            let is_degraded = self.is_degraded();
            if is_degraded && !was_degraded {
                self.give_lease_up().await;
            }
            (asked, sent_at, was_degraded) = (leader(), self.io.now(), is_degraded);
            let cause = match self.beat(links, was_degraded, patience).await {
                Ok((Ok(_), version)) => {
                    self.renew_session(sent_at, version);
                    next_notice = self.io.now() + interval + FIRST_NOTICE_AFTER;
                    continue;
                }
                Ok((Err(refused), _)) if refused.code() == ErrorCode::StaleBrokerEpoch => return,
                Ok((Err(refused), _)) => refused.to_string(),
                Err(error) => error.to_string(),
            };
            self.notice(&mut next_notice, &format!("heartbeats are failing: {cause}"));
        }
    }

    async fn beat(
        self: &Rc<Self>,
        links: &RpcClient,
        is_degraded: bool,
        patience: Duration,
    ) -> Result<Verdict, CallError> {
        let (node, incarnation) = (self.quorum.node_id(), self.incarnation());
        let request = match is_degraded {
            true => Request::DegradedHeartbeat { node, incarnation },
            false => Request::Heartbeat { node, incarnation },
        };
        match self.call(links, &request, patience).await {
            Err(CallError::NoController) if self.quorum.leading_term().is_some() => {
                self.call_other_voters(links, &request, patience).await
            }
            outcome => outcome,
        }
    }

    /// The shards get the lease once they have the controller's image, which may take partitions from them.
    fn renew_session(self: &Rc<Self>, sent_at: Instant, version: u64) {
        self.last_heartbeat.set(Some(self.io.now()));
        if self.announced.peer.is_none() {
            return;
        }
        let mut end = sent_at + self.session_timeout();
        // A controller's successor does not give it a whole session.
        if let Some(confirmed_at) = self.quorum.confirmed_at() {
            end = end.min(confirmed_at + SHORTEST_ELECTION + self.successors_grace());
        }
        let control = self.clone();
        self.spawn("lease", async move {
            let published = control.has_published.until(|| control.published.get() >= Some(version));
            let is_behind = control.io.timeout(control.session_timeout(), published).await.is_none();
            let renew = move |replicas: &Rc<ReplicaManager>| {
                replicas.shard.is_behind.set(is_behind);
                if !is_behind {
                    replicas.lease.extend(sent_at, end);
                }
            };
            for shard in (0..control.shard.count).map(ShardId) {
                drop(control.replicas.post(shard, renew).await);
            }
        });
    }

    /// The controller is about to name other leaders, and will not wait for the lease to end.
    async fn give_lease_up(&self) {
        _ = self.replicas.ask_all(async |replicas| replicas.lease.give_up(replicas.shard.io.now())).await;
    }

    fn incarnation(&self) -> u128 {
        self.shard.identity().incarnation
    }

    fn listed_voters(&self) -> String {
        let voters: Vec<_> =
            self.config.voters.iter().map(|(node, address)| format!("{node}@{address}")).collect();
        if voters.is_empty() { String::new() } else { format!(" of {}", voters.join(",")) }
    }

    fn notice(&self, due: &mut Instant, message: &str) {
        if self.io.now() >= *due {
            tracing::warn!("{message}");
            *due = self.io.now() + NOTICE_EVERY;
        }
    }
}
