//! Sends a share partition's changes to its coordinator. One update is under way at a time, and all that changes
//! meanwhile forms the next.

use std::time::Duration;

use super::leader::ShareLeader;
use super::messages::{ShareRpcResponse, StateRequest};
use crate::coordinator::group::StateVersion;
use crate::coordinator::share::{SharePartition, ShareSummary, StateUpdate};
use crate::protocol::types::ErrorCode;

/// For changes that no request waits for.
const WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// How often a share partition without changes asks whether it has been reset or deleted.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const UNLOAD_AFTER: Duration = Duration::from_secs(60);
const FIRST_RETRY_AFTER: Duration = Duration::from_millis(5);
const MAX_RETRY_AFTER: Duration = Duration::from_millis(250);

impl ShareLeader {
    /// Returns when the share partition is to end. After a loss of leadership it still stores what it has changed,
    /// unless the next leader has been quicker.
    pub(super) async fn persist(&self, mut version: StateVersion, mut stored: Option<ShareSummary>) {
        let mut last_call = self.io().now();
        loop {
            self.io().timeout(WRITE_INTERVAL, self.changed.until(|| self.is_write_due.get())).await;
            let (is_asked, is_last) = (self.is_write_due.take(), self.has_ended());
            let (waiting, summary) = (self.uncommitted.take(), self.inspect(|share| self.summary(share)));
            let has_changed =
                self.inspect(SharePartition::has_changed_pages) || stored.as_ref() != Some(&summary);
            if has_changed || is_asked || !waiting.is_empty() || self.io().now() - last_call >= CHECK_INTERVAL
            {
                let update = has_changed.then(|| StateUpdate {
                    pages: self.step(|share, _| share.take_pages()),
                    summary: summary.clone(),
                });
                version = if has_changed { version.next() } else { version };
                if self.send_update(version, update).await.is_none() {
                    return;
                }
                self.report_problem(stored.and_then(|it| it.problem), &summary.problem);
                (stored, last_call) = (Some(summary), self.io().now());
                waiting.into_iter().for_each(|sender| _ = sender.send(()));
            } else if summary.counts.unsettled() == 0
                && !self.has_waiters()
                && self.io().now() - self.last_used.get() >= UNLOAD_AFTER
            {
                return;
            }
            if is_last {
                return;
            }
        }
    }

    fn summary(&self, share: &SharePartition) -> ShareSummary {
        let is_behind = || self.partition.high_watermark().0 > share.end();
        let memory = (!self.may_grow(share) && is_behind()).then(|| {
            "no new records are read, since unfinished ones fill the memory for share groups (memory.limit.bytes)".to_owned()
        });
        let problem = self.dead_letter_problem.borrow().clone().or(memory);
        ShareSummary {
            start: share.start(),
            end: share.end(),
            leader_epoch: Some(self.epoch),
            counts: share.counts(),
            problem,
        }
    }

    fn report_problem(&self, old: Option<String>, new: &Option<String>) {
        match new {
            _ if old == *new => {}
            Some(problem) => tracing::warn!("{}: {problem}", self.name()),
            None => tracing::info!("{} has recovered", self.name()),
        }
    }

    /// Repeats the update until it is committed. `None` if it never will be.
    async fn send_update(&self, version: StateVersion, update: Option<StateUpdate>) -> Option<()> {
        let mut pause = FIRST_RETRY_AFTER;
        loop {
            let request = StateRequest::Update(version, update.clone());
            match self.coordinators.call_share_coordinator(&self.group, self.key, request).await {
                Ok(ShareRpcResponse::Updated { is_short_of_memory }) => {
                    self.is_coordinator_short_of_memory.set(is_short_of_memory);
                    if self.is_stalled.take() {
                        self.changed.raise();
                    }
                    return Some(());
                }
                Err(ErrorCode::FencedStateEpoch) => return None,
                Err(ErrorCode::MessageTooLarge) => {
                    tracing::warn!(
                        "{} is loaded again, since one change was too large to store",
                        self.name()
                    );
                    return None;
                }
                _ if self.has_ended() => return None,
                _ => self.is_stalled.set(true),
            }
            self.uncommitted.borrow_mut().retain(|sender| !sender.is_canceled());
            self.io().sleep(pause).await;
            pause = MAX_RETRY_AFTER.min(2 * pause);
        }
    }
}
