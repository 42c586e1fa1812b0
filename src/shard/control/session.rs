//! This process's session with the controller: registering, heartbeats, and taking leave.

use std::rc::Rc;
use std::time::Duration;

use super::calls::Links;
use super::submit::RETRY_AFTER;
use super::{Announced, Control, unless};
use crate::controller::{Registration, Request};
use crate::io::Instant;
use crate::metadata::ReplicaDefaults;
use crate::types::ErrorCode;

const CALL_PATIENCE: Duration = Duration::from_secs(5);
/// For each step of a hand-over. The last nodes of a cluster to stop have no quorum to hand over to.
const LEAVE_PATIENCE: Duration = Duration::from_secs(3);
const FIRST_NOTICE_AFTER: Duration = Duration::from_secs(2);
const NOTICE_EVERY: Duration = Duration::from_secs(10);

impl Control {
    /// Starts the session, and waits, for as long as it takes, until every shard has an image that shows it.
    pub async fn register(self: &Rc<Self>) {
        let control = self.clone();
        self.spawn("session", async move {
            unless(control.left.wait(), control.keep_session()).await.unwrap_or(())
        });
        let (node, incarnation) = (self.quorum.node_id(), self.incarnation());
        let shard = self.shard();
        let is_shown =
            || shard.router.borrow().image().broker(node).is_some_and(|own| own.incarnation == incarnation);
        self.registered.wait().await;
        while self.io.timeout(NOTICE_EVERY, self.has_published.until(is_shown)).await.is_none() {
            tracing::info!("registered, and waiting for the cluster's metadata and this node's replicas");
        }
        let version = shard.router.borrow().image().version();
        self.has_published.until(|| self.published.get() >= Some(version)).await;
    }

    /// Whether a controller has answered within a session's time.
    pub fn is_in_contact(&self) -> bool {
        let session = Duration::from_millis(self.config.broker_session_timeout_ms);
        self.last_heartbeat.get().is_some_and(|at| self.io.now() - at <= session)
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
        let links = Links::default();
        loop {
            self.register_over(&links).await;
            self.registered.set();
            self.last_heartbeat.set(Some(self.io.now()));
            self.beat_until_forgotten(&links).await;
            tracing::warn!("the controller no longer knows this process; registering again");
        }
    }

    async fn register_over(self: &Rc<Self>, links: &Links) {
        let Announced { client, listeners, peer, boot } = self.announced.clone();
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
            let cause = match self.call(links, &request, CALL_PATIENCE).await {
                Ok((Ok(_), _)) => return,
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

    async fn beat_until_forgotten(self: &Rc<Self>, links: &Links) {
        let interval = Duration::from_millis(self.config.broker_heartbeat_interval_ms);
        // A link that has gone silent is replaced while the session can still be saved.
        let patience = interval.max(Duration::from_millis(self.config.broker_session_timeout_ms / 2));
        let leader = || self.quorum.leader().map(|(node, _)| node);
        let (mut next_notice, mut asked, mut sent_at) =
            (self.io.now() + FIRST_NOTICE_AFTER, leader(), self.io.now());
        loop {
            let pause = (sent_at + interval).saturating_duration_since(self.io.now());
            self.io.timeout(pause, self.quorum.changed.until(|| leader() != asked)).await;
            (asked, sent_at) = (leader(), self.io.now());
            let cause = match self.call(links, &self.heartbeat(), patience).await {
                Ok((Ok(_), _)) => {
                    self.last_heartbeat.set(Some(self.io.now()));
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

    fn heartbeat(&self) -> Request {
        Request::Heartbeat { node: self.quorum.node_id(), incarnation: self.incarnation() }
    }

    fn incarnation(&self) -> u128 {
        self.shard().identity().incarnation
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
