//! This broker's session with the controller: registration, heartbeats and controlled shutdown.
//!
//! Each acknowledged heartbeat is a lease: the broker is not fenced within one session timeout of sending it.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::select;

use super::controller_rpc::{ControllerCallError, VersionedResult, controller_client};
use super::submit::RETRY_AFTER;
use super::{AdvertisedNode, ControlPlane};
use crate::cluster::controller::{BrokerRegistration, ControllerRequest};
use crate::cluster::metadata::ReplicaDefaults;
use crate::cluster::peer::RpcClient;
use crate::cluster::quorum::MIN_ELECTION_TIMEOUT;
use crate::protocol::types::{ErrorCode, FeatureLevel, NodeId, ShardId};
use crate::runtime::io::{Instant, unless};
use crate::shard::{ReplicaManager, Sharded};

const REGISTER_TIMEOUT: Duration = Duration::from_secs(5);
/// Limits each step of a controlled shutdown. The last nodes of a cluster to stop have no quorum to hand over
/// to.
const CONTROLLED_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_WARNING_AFTER: Duration = Duration::from_secs(2);
const LOG_EVERY: Duration = Duration::from_secs(10);

impl ControlPlane {
    /// Starts the session, and waits without a timeout until every replica has the role that the registration
    /// gives it.
    pub async fn register(self: &Rc<Self>) {
        let control = self.clone();
        self.spawn("session", async move {
            unless(control.session_ended.wait(), control.keep_session()).await.unwrap_or(())
        });
        let (node, incarnation) = (self.quorum.node_id(), self.incarnation());
        let shard = &self.shard;
        let is_in_image =
            || shard.router.borrow().image().broker(node).is_some_and(|own| own.incarnation == incarnation);
        self.registered.wait().await;
        while self.io.timeout(LOG_EVERY, self.version_changed.until(is_in_image)).await.is_none() {
            tracing::info!("registered, and waiting for the cluster's metadata and this node's replicas");
        }
        let version = shard.router.borrow().image().version();
        self.version_changed.until(|| self.published_version.get() >= Some(version)).await;
        let take_roles = |replicas: Rc<ReplicaManager>| async move {
            for partition in replicas.all_partitions() {
                partition.await_role().await;
            }
        };
        // A shard that has stopped reports its own failure.
        _ = self.replicas.ask_all(take_roles).await;
    }

    /// Whether a controller has responded within the session timeout.
    pub fn is_in_contact_with_controller(&self) -> bool {
        self.last_heartbeat.get().is_some_and(|at| self.io.now() - at <= self.session_timeout())
    }

    /// Returns `None` also if Raft still names a leader that has stopped responding, as it does on a node
    /// that is not a voter.
    pub fn known_controller(&self) -> Option<NodeId> {
        let is_current = self.advertised.peer.is_none()
            || self.is_in_contact_with_controller() && !self.shard.is_metadata_stale.get();
        self.quorum.leader().map(|(node, _)| node).filter(|_| is_current)
    }

    pub(super) fn session_timeout(&self) -> Duration {
        Duration::from_millis(self.config.broker_session_timeout_ms)
    }

    /// Whether this node asks the controller to give its partitions to other nodes, because of a disk fault.
    pub(super) fn is_degraded(&self) -> bool {
        self.disk_fault().is_some()
            && self.quorum.image().data_brokers().any(|broker| broker.id != self.quorum.node_id())
            && self.feature_level() >= FeatureLevel::SECOND
    }

    /// Hands this node's partitions, and then its Raft leadership, to other nodes.
    pub async fn controlled_shutdown(self: &Rc<Self>) {
        let is_alone = self.quorum.image().brokers().all(|broker| broker.id == self.quorum.node_id());
        if is_alone || !self.registered.is_set() || self.quorum.health().is_err() {
            return self.session_ended.set();
        }
        self.give_up_lease(2 * CONTROLLED_SHUTDOWN_TIMEOUT).await;
        let stop = ControllerRequest::ControlledShutdown {
            node: self.quorum.node_id(),
            incarnation: self.incarnation(),
        };
        match self.io.timeout(CONTROLLED_SHUTDOWN_TIMEOUT, self.submit(&stop)).await {
            Some(Ok(_)) => {}
            Some(Err(refused)) => tracing::warn!("stopping without a controlled shutdown: {refused}"),
            None => {
                tracing::warn!(
                    "stopping without a controlled shutdown: no controller responded within {CONTROLLED_SHUTDOWN_TIMEOUT:?}"
                )
            }
        }
        self.session_ended.set();
        self.io.timeout(CONTROLLED_SHUTDOWN_TIMEOUT, self.quorum.transfer_leadership()).await;
    }

    async fn keep_session(self: &Rc<Self>) {
        // Heartbeats have their own connection, so that no other request delays them.
        let rpc = controller_client(&self.shard);
        loop {
            self.register_with_retries(&rpc).await;
            self.registered.set();
            self.heartbeat_until_unregistered(&rpc).await;
            tracing::warn!("the controller no longer knows this process; registering again");
        }
    }

    async fn register_with_retries(self: &Rc<Self>, rpc: &RpcClient) {
        let AdvertisedNode { client, listeners, peer, boot_id, .. } = self.advertised.clone();
        let request = ControllerRequest::Register(BrokerRegistration {
            node: self.quorum.node_id(),
            incarnation: self.incarnation(),
            disk: self.quorum.disk_id(),
            boot: boot_id,
            stopped_cleanly: self.stopped_cleanly,
            client,
            listeners,
            peer,
            rack: self.config.rack.clone(),
            defaults: ReplicaDefaults::of(&self.config.topic_defaults),
        });
        let mut next_warning = self.io.now() + FIRST_WARNING_AFTER;
        loop {
            let sent_at = self.io.now();
            let cause = match self.call_controller(rpc, &request, REGISTER_TIMEOUT).await {
                Ok((Ok(_), version)) => return self.renew_session(sent_at, version),
                Ok((Err(refused), _)) => refused.to_string(),
                Err(error) => error.to_string(),
            };
            self.warn_if_due(
                &mut next_warning,
                &format!("waiting to join the cluster{}: {cause}", self.listed_voters()),
            );
            self.io.sleep(RETRY_AFTER).await;
        }
    }

    async fn heartbeat_until_unregistered(self: &Rc<Self>, rpc: &RpcClient) {
        let interval = Duration::from_millis(self.config.broker_heartbeat_interval_ms);
        // This is short enough to replace a silent connection before the session expires.
        let timeout = interval.max(Duration::from_millis(self.config.broker_session_timeout_ms / 2));
        let leader = || self.quorum.leader().map(|(node, _)| node);
        let (mut next_warning, mut last_leader, mut sent_at) =
            (self.io.now() + FIRST_WARNING_AFTER, leader(), self.io.now());
        let (mut was_degraded, mut reported) = (false, self.propagation.changed_version.get());
        loop {
            let pause = (sent_at + interval).saturating_duration_since(self.io.now());
            let state_changed = async {
                let elected = pin!(self.quorum.changed.until(|| leader() != last_leader));
                let degraded = pin!(self.disk.changed.until(|| self.is_degraded() != was_degraded));
                let configured =
                    self.version_changed.until(|| self.propagation.changed_version.get() != reported);
                select(select(elected, degraded), pin!(configured)).await;
            };
            self.io.timeout(pause, state_changed).await;
            let is_degraded = self.is_degraded();
            if is_degraded && !was_degraded {
                self.give_up_lease(Duration::ZERO).await;
            }
            (last_leader, sent_at, was_degraded) = (leader(), self.io.now(), is_degraded);
            reported = self.propagation.changed_version.get();
            let cause = match self.send_heartbeat(rpc, was_degraded, timeout).await {
                Ok((Ok(_), version)) => {
                    self.renew_session(sent_at, version);
                    next_warning = self.io.now() + interval + FIRST_WARNING_AFTER;
                    continue;
                }
                Ok((Err(refused), _)) if refused.code() == ErrorCode::StaleBrokerEpoch => return,
                Ok((Err(refused), _)) => refused.to_string(),
                Err(error) => error.to_string(),
            };
            self.warn_if_due(&mut next_warning, &format!("heartbeats are failing: {cause}"));
        }
    }

    async fn send_heartbeat(
        self: &Rc<Self>,
        rpc: &RpcClient,
        is_degraded: bool,
        timeout: Duration,
    ) -> Result<VersionedResult, ControllerCallError> {
        let (node, incarnation) = (self.quorum.node_id(), self.incarnation());
        let request = match is_degraded {
            true => ControllerRequest::DegradedHeartbeat { node, incarnation },
            false => ControllerRequest::Heartbeat { node, incarnation },
        };
        match self.call_controller(rpc, &request, timeout).await {
            Err(ControllerCallError::NoController) if self.quorum.leading_term().is_some() => {
                self.call_other_voters(rpc, &request, timeout).await
            }
            outcome => outcome,
        }
    }

    /// The shards get the lease only once they have the controller's image, since that image may take
    /// partitions from them.
    fn renew_session(self: &Rc<Self>, sent_at: Instant, version: u64) {
        self.last_heartbeat.set(Some(self.io.now()));
        if self.advertised.peer.is_none() {
            return;
        }
        let mut end = sent_at + self.session_timeout();
        // If this node is the controller, its successor will not grant it a whole session timeout.
        if let Some(confirmed_at) = self.quorum.leadership_confirmed_at() {
            end = end.min(confirmed_at + MIN_ELECTION_TIMEOUT + self.previous_controller_grace());
        }
        let control = self.clone();
        self.spawn("lease", async move {
            let published =
                control.version_changed.until(|| control.published_version.get() >= Some(version));
            let is_behind = control.io.timeout(control.session_timeout(), published).await.is_none();
            let renew = move |replicas: &Rc<ReplicaManager>| {
                replicas.shard.is_metadata_stale.set(is_behind);
                if !is_behind {
                    replicas.lease.extend(sent_at, end);
                }
            };
            for shard in (0..control.shard.count).map(ShardId) {
                drop(control.replicas.post(shard, renew).await);
            }
        });
    }

    /// The controller is about to elect other leaders, and will not wait for the lease to end. No heartbeat that is
    /// sent within `period` renews it.
    async fn give_up_lease(&self, period: Duration) {
        let give_up = async move |replicas: Rc<ReplicaManager>| {
            replicas.lease.give_up(replicas.shard.io.now() + period)
        };
        _ = self.replicas.ask_all(give_up).await;
    }

    fn incarnation(&self) -> u128 {
        self.shard.identity().incarnation
    }

    fn listed_voters(&self) -> String {
        let voters = self.config.voters.iter().map(|(node, address)| format!("{node}@{address}"));
        let voters: Vec<_> =
            voters.chain(self.config.bootstrap_servers.iter().map(ToString::to_string)).collect();
        if voters.is_empty() { String::new() } else { format!(" of {}", voters.join(",")) }
    }

    fn warn_if_due(&self, due: &mut Instant, message: &str) {
        if self.io.now() >= *due {
            tracing::warn!("{message}");
            *due = self.io.now() + LOG_EVERY;
        }
    }
}
