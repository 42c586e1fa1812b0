//! A shard's one task that uploads: for a cut if one waits, and otherwise the full segments of busy logs.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;

use super::Archiver;
use super::draft::{Draft, UploadError};
use crate::config::RemoteStorage;
use crate::protocol::types::Offset;

pub const MAX_LOGS_AT_ONCE: usize = 16;
/// So that one log's backlog does not keep the others waiting.
const MAX_SEGMENTS_PER_TURN: u64 = 32;
/// Short enough to find a busy log's records still in the cache.
const BUSY_PAUSE: Duration = Duration::from_millis(20);
/// Added for each log, since each turn looks at all of them.
const PAUSE_PER_LOG: Duration = Duration::from_micros(50);
const IDLE_PAUSE: Duration = Duration::from_millis(500);
const BUSY_FOR: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const WRITER_TIMEOUT: Duration = Duration::from_secs(10);

impl Archiver {
    pub(super) async fn upload_forever(&self) {
        let mut busy_until = self.io().now();
        loop {
            let woken = self.has_work.listen();
            self.upload_cut().await;
            let (has_uploaded, has_failed) = self.upload_full_segments().await;
            if has_uploaded {
                busy_until = self.io().now() + BUSY_FOR;
            }
            let pause = match self.io().now() < busy_until {
                _ if has_failed => RETRY_AFTER,
                true if has_uploaded => Duration::ZERO,
                true => BUSY_PAUSE,
                false => IDLE_PAUSE,
            };
            let count = self.drafts.borrow().len() as u32;
            self.io().timeout(pause + PAUSE_PER_LOG * count, woken).await;
        }
    }

    /// Returns whether any log had a segment to upload, and whether any failed.
    async fn upload_full_segments(&self) -> (bool, bool) {
        let is_heard = self.heard_at.get().is_some_and(|at| self.io().now() - at < WRITER_TIMEOUT);
        if !is_heard || !self.is_owned.get() {
            return (false, false);
        }
        let drafts = Vec::from_iter(self.drafts.borrow().values().cloned());
        let (has_uploaded, has_failed) = (Cell::new(false), Cell::new(false));
        let upload = async |draft: Rc<Draft>| match self.upload_full_segments_of(&draft, &has_failed).await {
            Ok(has_any) => has_uploaded.update(|has| has || has_any),
            Err(error) if error.is_routine() => {}
            Err(error) => {
                has_failed.update(|has| has || matches!(error, UploadError::Bucket(_)));
                self.problem.replace(Some(format!("{}: {error}", draft.log.dir().display())));
            }
        };
        self.io().paced(drafts).for_each_concurrent(MAX_LOGS_AT_ONCE, &upload).await;
        (has_uploaded.get(), has_failed.get())
    }

    async fn upload_full_segments_of(
        &self,
        draft: &Draft,
        has_failed: &Cell<bool>,
    ) -> Result<bool, UploadError> {
        if !draft.is_reconciled.get() && !self.is_cutting() {
            Box::pin(self.prepare(draft)).await?;
        }
        let (stable, from) = (draft.log.last_stable_offset(), draft.remote().history_end());
        let should_continue = || !self.is_cutting() && !has_failed.get();
        if draft.log.config().remote_storage != RemoteStorage::Tiered || !should_continue() || stable <= from
        {
            return Ok(false);
        }
        let (segment_bytes, is_wanted) =
            (self.segment_bytes(&draft.log) as u64, self.is_wanted_for_eviction(draft));
        if !is_wanted && draft.backlog_bytes().await? < segment_bytes {
            return Ok(false);
        }
        let upload = async {
            self.prepare(draft).await?;
            let full_count = self.stable_backlog_bytes(draft, stable).await? / segment_bytes;
            let count = (full_count + u64::from(is_wanted)).min(MAX_SEGMENTS_PER_TURN) as usize;
            self.upload_history(draft, stable, |done| done < count && should_continue()).await
        };
        Box::pin(upload).await?;
        Ok(draft.remote().history_end() > from)
    }

    pub(super) async fn stable_backlog_bytes(
        &self,
        draft: &Draft,
        stable: Offset,
    ) -> Result<u64, UploadError> {
        let first_unstable = draft.log.position_of(stable).await?;
        Ok(draft.backlog_bytes().await?.saturating_sub(draft.log.bytes_after(first_unstable)))
    }

    pub(super) fn is_wanted_for_eviction(&self, draft: &Draft) -> bool {
        self.eviction_targets.borrow().get(&draft.key).is_some_and(|&end| end > draft.remote().history_end())
    }
}
