//! Requests to the controller: tried again while that is safe, and visible here on return.

use std::rc::Rc;
use std::time::Duration;

use super::ControlPlane;
use super::calls::CallError;
use crate::cluster::controller::{Refused, Reply, Request};
use crate::protocol::types::{ErrorCode, ProducerId};
use crate::runtime::io::unless;
use crate::shard::ShardGone;

/// Outlasts an election, and ends well before clients give up by default.
const PATIENCE: Duration = Duration::from_secs(10);
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(50);

impl ControlPlane {
    pub(super) async fn submit(self: &Rc<Self>, request: &Request) -> Result<Reply, Refused> {
        let deadline = self.io.now() + PATIENCE;
        let links = if request.is_administrative() { &self.admin_links } else { &self.links };
        let (result, version) = loop {
            let patience = deadline.saturating_duration_since(self.io.now());
            let error = match self.call(links, request, patience).await {
                Ok(verdict) => break verdict,
                Err(error) => error,
            };
            self.quorum.health().map_err(|error| Refused::new(error.code(), error))?;
            let is_safe = !matches!(error, CallError::Unanswered(_)) || is_repeatable(request);
            if !is_safe || self.io.now() + RETRY_AFTER >= deadline || self.shard.stopping.is_set() {
                return Err(timed_out(error));
            }
            self.io.sleep(RETRY_AFTER).await;
        };
        if matches!(request, Request::ProducerIds) {
            return result;
        }
        let is_stuck = self.shard.is_behind.get() && self.disk_fault().is_some();
        if !self.receives(version, if is_stuck { RETRY_AFTER } else { PATIENCE }).await {
            return Err(timed_out(
                "the controller has decided, but this node is behind the cluster's metadata",
            ));
        }
        // From here on it is this node's own work, which takes long for a topic of many partitions.
        let needs_folders = awaits_folders(request, &result);
        let is_done = || {
            self.published.get() >= Some(version) && (!needs_folders || self.folders_version.get() >= version)
        };
        unless(self.closing.wait(), self.has_published.until(is_done)).await.ok_or(ShardGone)?;
        result
    }

    /// Whether Raft brings this node an image of `version` in time.
    async fn receives(&self, version: u64, patience: Duration) -> bool {
        let received = self.quorum.changed.until(|| self.quorum.image().version() >= version);
        self.io.timeout(patience, received).await.is_some()
    }

    pub(super) async fn new_producer_id(self: &Rc<Self>) -> Result<ProducerId, Refused> {
        let unused = self.io.timeout(PATIENCE, self.producer_ids.lock()).await;
        let mut unused = unused.ok_or_else(|| timed_out("the controller has granted no producer ids yet"))?;
        if unused.is_empty()
            && let Reply::ProducerIds(block) = self.submit(&Request::ProducerIds).await?
        {
            *unused = block;
        }
        unused.next().map(ProducerId).ok_or_else(|| timed_out("the controller granted no producer ids"))
    }
}

fn awaits_folders(request: &Request, result: &Result<Reply, Refused>) -> bool {
    let changes_partitions = matches!(
        request,
        Request::CreateTopic { validate_only: false, .. }
            | Request::GrowTopic { validate_only: false, .. }
            | Request::DeleteTopic { .. }
    );
    // Whoever lost the race to create a topic goes on to use it.
    changes_partitions && result.as_ref().err().is_none_or(|it| it.code() == ErrorCode::TopicAlreadyExists)
}

/// Whether a second go, after a first that did take effect, does no harm and gets a truthful answer.
fn is_repeatable(request: &Request) -> bool {
    matches!(
        request,
        Request::Register(_)
            | Request::Heartbeat { .. }
            | Request::Stop { .. }
            | Request::CreateTopic { .. }
            | Request::ProducerIds
            | Request::Damaged { .. }
            | Request::LogEnds { .. }
            | Request::SetMoveRate(_)
    )
}

fn timed_out(cause: impl ToString) -> Refused {
    Refused::new(ErrorCode::RequestTimedOut, cause)
}
