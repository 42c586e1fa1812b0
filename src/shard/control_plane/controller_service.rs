//! Runs the controller on the Raft leader. It decides one request at a time, proposes the resulting commands
//! to Raft, and responds.

use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ControlPlane;
use crate::cluster::controller::{Controller, ControllerError, ControllerRequest, ControllerResponse};
use crate::cluster::metadata::{Image, MetadataCommand};
use crate::cluster::peer::Link;
use crate::cluster::quorum::QuorumError;
use crate::protocol::types::{ErrorCode, FeatureLevelRange};
use crate::runtime::io::{Access, Instant, oneshot};

const TICK: Duration = Duration::from_millis(100);
/// A node without a peer port has no other brokers' sessions to check.
const STANDALONE_TICK: Duration = Duration::from_secs(1);
/// Closes idle connections, since a peer that has vanished never closes its end.
const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(120);
const PROBE_FILE: &str = ".room";
const PROBE_BYTES: u64 = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ControllerRpcResponse {
    /// The image of `version` shows the result, or the reason for the refusal.
    Decided { result: Result<ControllerResponse, ControllerError>, version: u64 },
    /// Nothing was done.
    NotController,
    /// The request may still take effect.
    Unknown,
}

impl ControlPlane {
    /// Serves another node's controller requests until it disconnects.
    pub async fn serve_controller_requests(self: &Rc<Self>, link: Link) {
        while let Some(Ok((request, payload))) =
            self.io.timeout(IDLE_CONNECTION_TIMEOUT, link.receive()).await
        {
            let (levels, rest) = postcard::take_from_bytes(&payload).unwrap_or_default();
            if let Some((node, _)) = ControllerRequest::session(&request) {
                self.record_published(node, postcard::from_bytes(rest).ok());
            }
            #[cfg(test)]
            self.io.maybe_duplicate({
                let (control, request) = (self.clone(), ControllerRequest::clone(&request));
                async move { drop(control.handle_request(request, levels).await) }
            });
            let response = self.handle_request(request, levels).await;
            let level = postcard::to_stdvec(&self.feature_level()).expect("this is a number");
            let sent =
                self.io.timeout(IDLE_CONNECTION_TIMEOUT, link.send(&response, vec![level.into()])).await;
            if !matches!(sent, Some(Ok(()))) {
                return;
            }
        }
    }

    pub(super) async fn handle_request(
        self: &Rc<Self>,
        request: ControllerRequest,
        levels: FeatureLevelRange,
    ) -> ControllerRpcResponse {
        match self.with_controller(|controller, image, _| {
            controller.record_supported_levels(image, &request, levels)
        }) {
            None => return ControllerRpcResponse::NotController,
            Some(Err(refused)) => return self.decided(Err(refused)),
            Some(Ok(())) => {}
        }
        // A heartbeat that changes nothing must not wait for the disk, or a busy controller would fence live
        // brokers.
        if matches!(
            request,
            ControllerRequest::Heartbeat { .. } | ControllerRequest::DegradedHeartbeat { .. }
        ) {
            let handle = |controller: &mut Controller, image: &Image, now| {
                (controller.handle(image, request.clone(), now), controller.is_fencing(&request))
            };
            match self.with_controller(handle) {
                None => return ControllerRpcResponse::NotController,
                // The session is renewed, but this node's Raft leadership is not confirmed. A response would
                // grant a lease that the next controller might not honour.
                Some(_) if self.quorum.leadership_confirmed_at().is_none() => {
                    return ControllerRpcResponse::NotController;
                }
                Some((Err(refused), _)) => return self.decided(Err(refused)),
                Some((Ok((commands, _)), _)) if !commands.is_empty() => {}
                // A fencing that is being committed would not honour a new lease either.
                Some((Ok(_), true)) => return ControllerRpcResponse::NotController,
                Some((Ok((_, reply)), false)) => return self.decided(Ok(reply)),
            }
        }
        let must_propagate = request.must_propagate();
        let admin_lock =
            if request.is_administrative() { Some(self.admin_lock.acquire(1).await) } else { None };
        // Probe before taking the lock, so that fencing does not wait for a disk that is busy with
        // directories.
        let lacks_space = request.creates_partitions() && !self.has_space_for_directories().await;
        let (control, lock) = (self.clone(), self.decision_lock.acquire(1).await);
        let (sender, receiver) = oneshot::channel();
        // This runs in its own task, since the lock must be held until the proposal ends even if the caller
        // gives up.
        self.spawn("decision", async move {
            drop(sender.send(control.decide(request, lacks_space).await));
            drop(lock);
        });
        let response = receiver.await.unwrap_or(ControllerRpcResponse::Unknown);
        drop(admin_lock);
        if must_propagate && let ControllerRpcResponse::Decided { result: Ok(_), version } = response {
            self.await_propagation(version).await;
        }
        response
    }

    async fn decide(&self, request: ControllerRequest, lacks_space: bool) -> ControllerRpcResponse {
        // Only creation is refused. Requests that may free disk space can use the metadata log's reserve.
        let lacks_space = lacks_space || request.creates_partitions() && !self.quorum.has_disk_space().await;
        let (commands, reply) =
            match self.with_controller(|controller, image, now| controller.handle(image, request, now)) {
                None => return ControllerRpcResponse::NotController,
                Some(Err(refused)) => return self.decided(Err(refused)),
                Some(Ok(decision)) => decision,
            };
        if lacks_space && !commands.is_empty() {
            return self.decided(Err(ControllerError::new(
                ErrorCode::KafkaStorageError,
                "the controller is out of disk space or file descriptors",
            )));
        }
        match self.propose(commands).await {
            Ok(()) => self.decided(Ok(reply)),
            Err(QuorumError::NotLeader) => ControllerRpcResponse::NotController,
            Err(QuorumError::ResultUnknown) => ControllerRpcResponse::Unknown,
            Err(error) => self.decided(Err(ControllerError::new(error.code(), error))),
        }
    }

    /// Directories are created after their topic is committed, when it is too late to refuse the topic.
    async fn has_space_for_directories(&self) -> bool {
        let path = self.config.data_dir.join(PROBE_FILE);
        let probe = async { self.io.create(&path, Access::Buffered).await?.allocate(0, PROBE_BYTES).await };
        let is_full = probe.await.is_err_and(|error| error.is_resource_exhausted());
        // If the removal fails, the next probe reuses the file.
        drop(self.io.remove(&path).await);
        !is_full
    }

    /// Stores which controllers may have written the bucket's last manifest. Only the controller can call this.
    pub async fn set_bucket_writers(self: &Rc<Self>, writers: Vec<u64>) -> Result<(), QuorumError> {
        let (control, lock, (sender, outcome)) =
            (self.clone(), self.decision_lock.acquire(1).await, oneshot::channel());
        self.spawn("decision", async move {
            drop(sender.send(control.propose(vec![MetadataCommand::SetBucketWriters(writers)]).await));
            drop(lock);
        });
        outcome.await.unwrap_or(Err(QuorumError::ResultUnknown))
    }

    pub(super) async fn tick_controller_forever(self: Rc<Self>) {
        let period = if self.advertised.peer.is_some() { TICK } else { STANDALONE_TICK };
        loop {
            self.quorum.changed.until(|| self.quorum.leading_term().is_some()).await;
            let lock = self.decision_lock.acquire(1).await;
            let commands = self.with_controller(Controller::tick).unwrap_or_default();
            // Commands that fail to commit are decided again at the next tick.
            drop(self.propose(commands).await);
            drop(lock);
            self.io.sleep(period).await;
        }
    }

    /// Returns `None` unless this node is the Raft leader.
    fn with_controller<T>(&self, work: impl FnOnce(&mut Controller, &Image, Instant) -> T) -> Option<T> {
        let term = self.quorum.leading_term()?;
        let (mut current, image, now) = (self.controller.borrow_mut(), self.quorum.image(), self.io.now());
        current.take_if(|(elected_in, _)| *elected_in != term);
        let (_, controller) =
            current.get_or_insert_with(|| (term, self.become_controller(term, &image, now)));
        Some(work(controller, &image, now))
    }

    fn become_controller(&self, term: u64, image: &Image, now: Instant) -> Controller {
        if self.advertised.peer.is_some() {
            tracing::info!("this node is the controller, in term {term}");
        }
        let mut controller = Controller::new(self.config.clone(), image, now);
        #[cfg(test)]
        {
            controller.planted_bug = self.shard.planted_bug;
        }
        if let Some((previous, heard_at)) = self.last_controller_response.take() {
            let max_silence = self.session_timeout().saturating_sub(self.previous_controller_grace());
            controller.backdate_session(previous, now - max_silence.min(now - heard_at));
        }
        controller
    }

    /// How long a new controller waits for a heartbeat from the previous controller before it may fence it.
    pub(super) fn previous_controller_grace(&self) -> Duration {
        Duration::from_millis(2 * self.config.broker_heartbeat_interval_ms).min(self.session_timeout())
    }

    async fn propose(&self, commands: Vec<MetadataCommand>) -> Result<(), QuorumError> {
        if commands.is_empty() {
            return Ok(());
        }
        let before = self.quorum.image().feature_level();
        self.quorum.propose(commands).await?;
        let level = self.quorum.image().feature_level();
        if level > before && self.advertised.peer.is_some() {
            tracing::info!("the cluster is now at feature level {level}");
        }
        Ok(())
    }

    fn decided(&self, result: Result<ControllerResponse, ControllerError>) -> ControllerRpcResponse {
        ControllerRpcResponse::Decided { result, version: self.quorum.image().version() }
    }
}
