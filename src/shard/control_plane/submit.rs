//! Submits a request to the controller, retries while that is safe, and waits until this node shows the
//! result.

use std::rc::Rc;
use std::time::Duration;

use super::ControlPlane;
use super::controller_rpc::ControllerCallError;
use crate::cluster::controller::{ControllerError, ControllerRequest, ControllerResponse};
use crate::protocol::types::{ErrorCode, ProducerId};
use crate::runtime::io::unless;
use crate::shard::ShardGone;

/// Outlasts an election, and ends well before clients give up by default.
pub(super) const SUBMIT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(50);

impl ControlPlane {
    pub(super) async fn submit(
        self: &Rc<Self>,
        request: &ControllerRequest,
    ) -> Result<ControllerResponse, ControllerError> {
        let deadline = self.io.now() + SUBMIT_TIMEOUT;
        let rpc = if request.is_administrative() { &self.admin_rpc } else { &self.rpc };
        let (result, version) = loop {
            let timeout = deadline.saturating_duration_since(self.io.now());
            let called = match self.may_have_been_replaced() && self.may_ask_every_voter(request) {
                true => self.call_other_voters(rpc, request, timeout).await,
                false => self.call_controller(rpc, request, timeout).await,
            };
            let error = match called {
                Ok(result) => break result,
                Err(error) => error,
            };
            self.quorum.health().map_err(|error| ControllerError::new(error.code(), error))?;
            let is_safe = !matches!(error, ControllerCallError::Unanswered(_)) || is_safe_to_retry(request);
            if !is_safe || self.io.now() + RETRY_AFTER >= deadline || self.shard.stopping.is_set() {
                return Err(timed_out(error));
            }
            self.io.sleep(RETRY_AFTER).await;
        };
        if matches!(request, ControllerRequest::AllocateProducerIds) {
            return result;
        }
        let is_stuck = self.shard.is_metadata_stale.get() && self.disk_fault().is_some();
        if !self.await_image(version, if is_stuck { RETRY_AFTER } else { SUBMIT_TIMEOUT }).await {
            return Err(timed_out(
                "the controller has decided, but this node is behind the cluster's metadata",
            ));
        }
        // The rest is this node's own work. It has no timeout, since it takes long for a topic of many
        // partitions.
        let needs_directories = must_await_directories(request, &result);
        let is_done = || {
            self.published_version.get() >= Some(version)
                && (!needs_directories || self.directories_version.get() >= version)
        };
        unless(self.closing.wait(), self.version_changed.until(is_done)).await.ok_or(ShardGone)?;
        result
    }

    /// A controller that hangs on its disk cannot learn of its successor from Raft.
    fn may_have_been_replaced(&self) -> bool {
        self.disk_fault().is_some()
            && self.quorum.leading_term().is_some()
            && self.quorum.leadership_confirmed_at().is_none()
    }

    /// One voter's refusal can hide that another has left the request unanswered.
    fn may_ask_every_voter(&self, request: &ControllerRequest) -> bool {
        is_safe_to_retry(request) && request.required_level() <= self.feature_level()
    }

    /// Whether Raft delivers an image of `version` to this node within `timeout`.
    async fn await_image(&self, version: u64, timeout: Duration) -> bool {
        let received = self.quorum.changed.until(|| self.quorum.image().version() >= version);
        self.io.timeout(timeout, received).await.is_some()
    }

    pub(super) async fn new_producer_id(self: &Rc<Self>) -> Result<ProducerId, ControllerError> {
        let unused = self.io.timeout(SUBMIT_TIMEOUT, self.producer_ids.lock()).await;
        let mut unused = unused.ok_or_else(|| timed_out("the controller has granted no producer ids yet"))?;
        if unused.is_empty()
            && let ControllerResponse::ProducerIds(block) =
                self.submit(&ControllerRequest::AllocateProducerIds).await?
        {
            *unused = block;
        }
        unused.next().map(ProducerId).ok_or_else(|| timed_out("the controller granted no producer ids"))
    }
}

fn must_await_directories(
    request: &ControllerRequest,
    result: &Result<ControllerResponse, ControllerError>,
) -> bool {
    let changes_partitions = matches!(
        request,
        ControllerRequest::CreateTopic { validate_only: false, .. }
            | ControllerRequest::CreatePartitions { validate_only: false, .. }
            | ControllerRequest::DeleteTopic { .. }
    );
    // A client that lost the race to create a topic will use the topic next, so it waits too.
    changes_partitions && result.as_ref().err().is_none_or(|it| it.code() == ErrorCode::TopicAlreadyExists)
}

/// Whether a retry, after an attempt that did take effect, does no harm and gets a correct response.
fn is_safe_to_retry(request: &ControllerRequest) -> bool {
    matches!(
        request,
        ControllerRequest::Register(_)
            | ControllerRequest::Heartbeat { .. }
            | ControllerRequest::ControlledShutdown { .. }
            | ControllerRequest::CreateTopic { .. }
            | ControllerRequest::AllocateProducerIds
            | ControllerRequest::ReportDamagedReplicas { .. }
            | ControllerRequest::ReportLogEnds { .. }
            | ControllerRequest::SetMoveRate(_)
    )
}

fn timed_out(cause: impl ToString) -> ControllerError {
    ControllerError::new(ErrorCode::RequestTimedOut, cause)
}
