//! One shard's part in a restore point: where its logs ended at the cut, and the uploads up to there.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;

use super::Archiver;
use super::draft::{Draft, UploadError};
use super::messages::{CutStep, Report};
use super::tail::{SharedObjects, TailChange};
use super::uploader::MAX_LOGS_AT_ONCE;
use crate::config::{RemoteStorage, TopicKind};
use crate::protocol::types::{Offset, PartitionKey, SCHEMAS_TOPIC};
use crate::runtime::io::{Instant, Signal};
use crate::storage::bucket::RemoteLog;
use crate::storage::log::{CompactionHold, DeletionHold, LogError};

/// For followers to catch up, or for the metadata to arrive.
const STEP_WAIT: Duration = Duration::from_millis(200);
/// A cut is given up if the writer has not asked for it in this time, while its steps are taken and afterwards.
const OPEN_TIMEOUT: Duration = Duration::from_secs(3);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(180);

/// Each draft as it was at one moment, since uploads go on.
pub type Versions = Vec<(Rc<Draft>, Arc<RemoteLog>)>;

struct LogCut {
    draft: Rc<Draft>,
    /// Every transaction with a record before this has its marker before `end`.
    stable: Offset,
    end: Offset,
    _compaction_hold: Option<CompactionHold>,
    deletion_hold: DeletionHold,
}

enum CutState {
    Open(Vec<LogCut>),
    Sealed(Vec<LogCut>),
    Uploading,
    Done(Versions),
    Failed(String),
}

pub struct Cut {
    id: u64,
    state: RefCell<CutState>,
    /// Partitions that are so new that they are not open yet, and so are empty.
    unopened: RefCell<Vec<PartitionKey>>,
    expires_at: Cell<Instant>,
    finished: Signal,
}

impl Archiver {
    fn current_cut(&self) -> Option<Rc<Cut>> {
        self.cut.borrow_mut().take_if(|cut| cut.expires_at.get() < self.io().now());
        self.cut.borrow().clone()
    }

    fn cut_with_id(&self, id: u64) -> Result<Rc<Cut>, String> {
        self.current_cut()
            .filter(|cut| cut.id == id)
            .ok_or("it has restarted or given up since the cut".to_owned())
    }

    /// While this holds, no history may grow past the cut.
    pub(super) fn is_cutting(&self) -> bool {
        self.current_cut()
            .is_some_and(|cut| !matches!(*cut.state.borrow(), CutState::Done(_) | CutState::Failed(_)))
    }

    pub(super) async fn take_cut_step(&self, id: u64, step: CutStep) -> Result<Report, String> {
        let covered = match step {
            CutStep::AwaitHighWatermarks => {
                self.await_high_watermarks().await;
                Vec::new()
            }
            CutStep::HoldCommits if self.coordinators.hold_commits(id).await => Vec::new(),
            CutStep::HoldCommits => return Err("a transaction's commit does not finish".to_owned()),
            CutStep::CutGroups => {
                let (state, expires_at) =
                    (RefCell::new(CutState::Open(Vec::new())), Cell::new(self.io().now() + OPEN_TIMEOUT));
                let cut = Rc::new(Cut {
                    id,
                    state,
                    unopened: RefCell::default(),
                    expires_at,
                    finished: Signal::default(),
                });
                // A late copy of this request must not begin the cut anew.
                if self.cut.replace(Some(cut.clone())).is_some_and(|old| old.id == id) {
                    self.cut.take();
                }
                self.cut_logs(&cut, true).await
            }
            CutStep::CutRecords { image_version } => {
                let has_image = || self.shard.router.borrow().image().version() >= image_version;
                self.io().timeout(STEP_WAIT, self.shard.roles_changed.until(has_image)).await;
                self.cut_logs(&*self.cut_with_id(id)?, false).await
            }
            CutStep::Release { is_whole } => {
                let held = self.coordinators.release_commits(id);
                self.cut.borrow_mut().take_if(|cut| cut.id == id && !is_whole);
                if let Ok(cut) = self.cut_with_id(id) {
                    cut.state.replace_with(|state| match std::mem::replace(state, CutState::Uploading) {
                        CutState::Open(logs) => CutState::Sealed(self.with_latest_schemas(logs)),
                        other => other,
                    });
                    cut.expires_at.set(self.io().now() + UPLOAD_TIMEOUT);
                    self.has_work.raise();
                }
                held
            }
        };
        Ok(Report { covered, ..Report::default() })
    }

    /// Every node has cut its records by now, so this takes in each schema that they name.
    fn with_latest_schemas(&self, mut logs: Vec<LogCut>) -> Vec<LogCut> {
        let schemas = self.shard.router.borrow().image().topic(SCHEMAS_TOPIC).map(|topic| topic.id);
        for LogCut { draft, stable, end, .. } in
            logs.iter_mut().filter(|it| Some(it.draft.key.topic) == schemas)
        {
            *end = draft.log.high_watermark().max(*end);
            *stable = draft.log.last_stable_offset().clamp(*stable, *end);
        }
        logs
    }

    async fn await_high_watermarks(&self) {
        let open = self.replicas.open_partitions().into_iter();
        let behind = open.filter(|(_, it, log)| it.has_min_isr() && log.high_watermark() < log.end_offset());
        let behind = Vec::from_iter(behind.map(|(_, partition, log)| (partition, log.end_offset())));
        let catch_up = async {
            for (partition, end) in &behind {
                partition.changed.until(|| partition.high_watermark() >= *end).await;
            }
        };
        self.io().timeout(STEP_WAIT, catch_up).await;
    }

    /// Cuts the logs of the coordinators, or else all others. Returns those that it could.
    async fn cut_logs(&self, cut: &Cut, of_coordinators: bool) -> Vec<PartitionKey> {
        let (mut covered, mut pacer) = (Vec::new(), self.io().pacer());
        let is_wanted = |kind| (kind == TopicKind::Coordinator) == of_coordinators;
        for key in self.replicas.new_led_partitions(is_wanted) {
            cut.unopened.borrow_mut().push(key);
            covered.push(key);
        }
        for (key, partition, log) in self.replicas.open_partitions() {
            pacer.pace().await;
            // Without a lease, another leader may have committed more.
            if is_wanted(log.config().kind)
                && !partition.leads_without_lease()
                && let Ok(end) = partition.caught_up_high_watermark()
                && let Ok(draft) = self.draft(key, &partition)
                && let CutState::Open(logs) = &mut *cut.state.borrow_mut()
            {
                let (stable, deletion_hold) = (log.last_stable_offset(), log.hold_deletions());
                // A restore aborts what is open now, so such a record must not replace an earlier one.
                let hold = (log.config().remote_storage == RemoteStorage::Copied)
                    .then(|| log.hold_compaction_at(stable));

                logs.push(LogCut { draft, stable, end, _compaction_hold: hold, deletion_hold });
                covered.push(key);
            }
        }
        covered
    }

    /// Does nothing unless a cut waits for its uploads.
    pub(super) async fn upload_cut(&self) {
        let Some(cut) = self.current_cut() else { return };
        let logs = match cut.state.replace(CutState::Uploading) {
            CutState::Sealed(logs) => logs,
            other => return drop(cut.state.replace(other)),
        };
        let uploaded = self.upload_logs(&cut, logs).await;
        self.problem.replace(uploaded.as_ref().err().filter(|(_, error)| !error.is_routine()).map(describe));
        cut.state
            .replace(uploaded.map_or_else(|failure| CutState::Failed(describe(&failure)), CutState::Done));
        cut.finished.raise();
    }

    async fn upload_logs(&self, cut: &Rc<Cut>, mut logs: Vec<LogCut>) -> Result<Versions, Failure> {
        // Compaction waits for these.
        logs.sort_by_key(|it| it.draft.log.config().remote_storage != RemoteStorage::Copied);
        let shared = SharedObjects::new(self).map_err(|error| (None, error))?;
        let failure = RefCell::new(None);
        let is_wanted = || {
            failure.borrow().is_none() && self.current_cut().is_some_and(|current| Rc::ptr_eq(&current, cut))
        };
        let upload = async |it: LogCut| {
            let outcome = match is_wanted() {
                true => self.upload_log(&it, &shared, &is_wanted).await,
                false => Err(UploadError::Overtaken),
            };
            let topic = self.shard.router.borrow().image().topic_by_id(it.draft.key.topic).cloned();
            match (outcome, topic) {
                (Ok(change), _) if !it.deletion_hold.is_broken() => return Some((it.draft, change)),
                // The writer leaves a topic out that was deleted meanwhile.
                (_, None) => {}
                (outcome, Some(topic)) => {
                    let name = format!("{}-{}", topic.name, it.draft.key.index);
                    failure
                        .borrow_mut()
                        .get_or_insert((Some(name), outcome.err().unwrap_or(UploadError::Overtaken)));
                }
            }
            None
        };
        let uploads = self.io().paced(logs).map(&upload).buffer_unordered(MAX_LOGS_AT_ONCE);
        let uploaded: Vec<_> = uploads.collect().await;
        shared.flush().await.map_err(|error| (None, error.into()))?;
        // Even after a failure, so that the next cut has less to upload.
        let (mut done, mut pacer) = (Vec::new(), self.io().pacer());
        for (draft, change) in uploaded.into_iter().flatten() {
            change.into_iter().for_each(TailChange::apply);
            done.push((draft.clone(), draft.remote()));
            pacer.pace().await;
        }
        failure.take().map_or(Ok(done), Err)
    }

    async fn upload_log(
        &self,
        LogCut { draft, stable, end, .. }: &LogCut,
        shared: &SharedObjects<'_>,
        is_wanted: &impl Fn() -> bool,
    ) -> Result<Option<TailChange>, UploadError> {
        loop {
            let (log, start) = (&draft.log, draft.log.start_offset());
            let upload = async {
                self.prepare(draft).await?;
                if log.config().remote_storage == RemoteStorage::Tiered
                    && draft.remote().history.end() > *stable
                {
                    return Err(UploadError::Overtaken);
                }
                if log.config().remote_storage == RemoteStorage::Tiered
                    && draft.remote().history_end() < *stable
                    && (self.stable_backlog_bytes(draft, *stable).await? >= self.own_object_bytes(log) as u64
                        || self.is_wanted_for_eviction(draft)
                        || self.has_old_shared_piece(&draft.remote()))
                {
                    self.upload_history(draft, *stable, |_| is_wanted()).await?;
                }
                if is_wanted() {
                    self.upload_tail(draft, *end, shared).await
                } else {
                    Err(UploadError::Overtaken)
                }
            };
            match Box::pin(upload).await {
                // Retention has been faster.
                Err(UploadError::Log(LogError::OutOfRange { .. })) if log.start_offset() > start => {}
                outcome => return outcome,
            }
        }
    }

    /// The drafts as they were at the cut and the unopened partitions, or `None` while its uploads go on.
    pub(super) async fn drafts_at_cut(
        &self,
        id: u64,
    ) -> Result<Option<(Versions, Vec<PartitionKey>)>, String> {
        let cut = self.cut_with_id(id)?;
        cut.expires_at.set(self.io().now() + UPLOAD_TIMEOUT);
        let has_ended = || matches!(*cut.state.borrow(), CutState::Done(_) | CutState::Failed(_));
        self.io().timeout(STEP_WAIT, cut.finished.until(has_ended)).await;
        match &*cut.state.borrow() {
            CutState::Done(drafts) => Ok(Some((drafts.clone(), cut.unopened.borrow().clone()))),
            CutState::Failed(cause) => Err(cause.clone()),
            CutState::Open(_) | CutState::Sealed(_) | CutState::Uploading => Ok(None),
        }
    }
}

/// With the partition's name, if it concerns one.
type Failure = (Option<String>, UploadError);

fn describe((partition, error): &Failure) -> String {
    partition.as_ref().map_or(error.to_string(), |partition| format!("{partition}: {error}"))
}
