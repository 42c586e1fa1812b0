//! The writer of the bucket's manifests. It runs on the controller, for one Raft term.

mod claim;
mod restore_point;
mod sweep;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, join3};
use restore_point::PendingPoint;

use super::messages::{
    ArchiveRpc, ArchiveRpcResponse, BucketState, BucketStatus, Command, ManifestId, Report,
};
use super::{Archiver, TICK};
use crate::cluster::metadata::{BrokerState, Image};
use crate::protocol::types::{FeatureLevel, NodeId};
use crate::runtime::io::bucket::{Bucket, BucketError};
use crate::runtime::io::{Instant, Io, Signal, unless};
use crate::shard::ControlPlane;
use crate::storage::bucket::Manifest;

/// Between manifests that only let records leave the disks.
const MIN_MANIFEST_INTERVAL: Duration = Duration::from_secs(2);
/// Added to that for each partition, since each manifest repeats them all.
const MANIFEST_INTERVAL_PER_LOG: Duration = Duration::from_millis(2);
const FIRST_RETRY_AFTER: Duration = Duration::from_millis(200);
/// Each attempt at a cut may delay commits a little.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);
/// An elected leader or a restarted node explains a shorter failure, so it is not logged.
const LOG_AFTER: Duration = Duration::from_secs(2);
const LOG_EVERY: Duration = Duration::from_secs(60);
const SLOW_BUCKET: Duration = Duration::from_secs(5);
const CHANGED: &str = "another cluster or controller has written to the bucket, or it has been emptied";

/// What the writer shares with those who ask for its status.
#[derive(Default)]
pub struct WriterStatus {
    id: u64,
    /// The last one of this cluster that the bucket is known to have.
    manifest: RefCell<Option<Arc<Manifest>>>,
    lag_bytes: Cell<Option<u64>>,
    problem: RefCell<Option<String>>,
    problem_of_nodes: RefCell<Option<String>>,
    waiting_since: Cell<Option<Instant>>,
    cuts_begun: Cell<u64>,
    cuts_done: Cell<u64>,
    /// A restore point is due until this cut or a later one is done.
    cut_wanted: Cell<u64>,
    has_work: Signal,
}

impl WriterStatus {
    pub fn describe(&self, archiver: &Archiver, wants_point: bool) -> BucketStatus {
        if wants_point {
            self.cut_wanted.set(self.cuts_begun.get() + 1);
            self.has_work.raise();
        }
        let waited =
            self.waiting_since.get().map(|since| archiver.io().now() - since).filter(|&it| it > SLOW_BUCKET);
        let silence = waited.map(|waited| format!("the bucket has not answered for {} s", waited.as_secs()));
        BucketStatus {
            upload_lag_bytes: self.lag_bytes.get(),
            problem: silence.or(self.problem.borrow().clone()).or(self.problem_of_nodes.borrow().clone()),
            writer: self.id,
            cuts_begun: self.cuts_begun.get(),
            cuts_done: self.cuts_done.get(),
            ..archiver.status_from(self.manifest.borrow().as_deref())
        }
    }
}

struct Writer {
    archiver: Rc<Archiver>,
    control: Rc<ControlPlane>,
    term: u64,
    /// Of its manifests.
    id: Cell<u64>,
    id_drawn_at: Cell<Instant>,
    status: Rc<WriterStatus>,
    state: Cell<BucketState>,
    /// Whether the bucket may have a later manifest than `status` has.
    may_be_stale: Cell<bool>,
    wants_manifest: Cell<bool>,
    written_at: Cell<Instant>,
    point_due_at: Cell<Instant>,
    sweep: sweep::SweepState,
}

pub async fn write_while_controller(archiver: Rc<Archiver>, control: Rc<ControlPlane>) {
    let (quorum, io) = (control.quorum(), archiver.io());
    loop {
        let may_write =
            || quorum.leading_term().filter(|_| quorum.image().feature_level() >= FeatureLevel::SECOND);
        quorum.changed.until(|| may_write().is_some()).await;
        let Some(term) = may_write() else { continue };
        let writer = Writer {
            archiver: archiver.clone(),
            control: control.clone(),
            term,
            id: Cell::new((io.random() as u64).max(1)),
            id_drawn_at: Cell::new(io.now()),
            status: Rc::new(WriterStatus { id: (io.random() as u64).max(1), ..WriterStatus::default() }),
            state: Cell::new(BucketState::Unknown),
            may_be_stale: Cell::new(true),
            wants_manifest: Cell::new(false),
            written_at: Cell::new(io.now()),
            point_due_at: Cell::new(io.now()),
            sweep: sweep::SweepState::default(),
        };
        archiver.node.writer.replace(Rc::downgrade(&writer.status));
        let work = join3(writer.write_forever(), writer.sync_forever(), writer.sweep_forever());
        unless(quorum.changed.until(|| quorum.leading_term() != Some(term)), work).await;
    }
}

impl Writer {
    fn io(&self) -> &Io {
        self.archiver.io()
    }

    fn bucket(&self) -> &Bucket {
        self.archiver.bucket()
    }

    fn image(&self) -> Image {
        self.control.quorum().image()
    }

    fn manifest(&self) -> Option<Arc<Manifest>> {
        self.status.manifest.borrow().clone()
    }

    fn interval(&self) -> Duration {
        Duration::from_millis(self.archiver.shard.config.restore_point_interval_ms)
    }

    /// A restored cluster keeps points for as long as the old one did, unless it is told otherwise.
    fn retention_ms(&self) -> u64 {
        let config = &self.archiver.shard.config;
        let restored =
            self.manifest().filter(|it| it.generation > 0 && !config.is_restore_point_retention_set);
        restored.map_or(config.restore_point_retention_ms, |manifest| manifest.retention_ms)
    }

    fn running_nodes(&self) -> BTreeSet<NodeId> {
        self.image()
            .brokers()
            .filter(|broker| broker.state != BrokerState::Fenced)
            .map(|broker| broker.id)
            .collect()
    }

    /// Lets the status show a bucket that does not answer.
    async fn track_wait<T>(
        &self,
        request: impl Future<Output = Result<T, BucketError>>,
    ) -> Result<T, String> {
        self.status.waiting_since.set(Some(self.io().now()));
        let outcome = request.await;
        self.status.waiting_since.set(None);
        outcome.map_err(|error| error.to_string())
    }

    /// The reports of the nodes that answer, and why one did not.
    async fn command(&self, nodes: &BTreeSet<NodeId>, command: Command) -> (Report, Result<(), String>) {
        let request = ArchiveRpc::Command { term: self.term, command };
        let responses =
            join_all(nodes.iter().map(|&node| self.archiver.call_node(node, request.clone()))).await;
        let (mut all, mut outcome) = (Report::default(), Ok(()));
        for (node, response) in nodes.iter().zip(responses) {
            match response {
                Ok(ArchiveRpcResponse::Report(report)) => {
                    let problem = report.problem.as_ref().map(|problem| format!("node {node}: {problem}"));
                    all = all.merge(Report { problem, ..report });
                }
                other => outcome = outcome.and(Err(other.err().unwrap_or_default())),
            }
        }
        (all, outcome)
    }

    /// Tells the nodes which manifest counts. It goes on while the bucket keeps the other tasks waiting.
    async fn sync_forever(&self) {
        loop {
            let nodes = self.running_nodes();
            self.sync().await;
            // A node that has just started cannot read its history before it is told.
            let has_others = self.control.quorum().changed.until(|| self.running_nodes() != nodes);
            self.io().timeout(TICK.min(self.interval()), has_others).await;
        }
    }

    async fn sync(&self) {
        let (report, outcome) = self.command(&self.running_nodes(), Command::Sync(self.state.get())).await;
        self.status.lag_bytes.set(Some(report.lag_bytes));
        self.status.problem_of_nodes.replace(report.problem.or(outcome.err()));
        self.wants_manifest.update(|wants| wants || report.wants_manifest);
        if self.wants_manifest.get() {
            self.status.has_work.raise();
        }
    }

    async fn write_forever(&self) {
        let (mut pending, mut backoff) = (None, FIRST_RETRY_AFTER);
        let (mut failing_since, mut logged_at) = (None, None);
        loop {
            let woken = self.status.has_work.listen();
            let (outcome, now) = (Box::pin(self.take_turn(&mut pending)).await, self.io().now());
            match outcome {
                Err(problem) => {
                    if now - *failing_since.get_or_insert(now) >= LOG_AFTER
                        && logged_at.is_none_or(|at| now - at >= LOG_EVERY)
                    {
                        logged_at = Some(now);
                        tracing::error!("no restore point can be taken: {problem}");
                    }
                    self.status.problem.replace(Some(problem));
                    self.io().sleep(backoff).await;
                    backoff = (2 * backoff).min(MAX_RETRY_AFTER).min(self.interval().max(TICK));
                }
                Ok(()) => {
                    if pending.is_none() {
                        logged_at.take().inspect(|_| tracing::info!("restore points are taken again"));
                        (failing_since, backoff) = (None, FIRST_RETRY_AFTER);
                        self.status.problem.take();
                    }
                    let idle = self.point_due_at.get().saturating_duration_since(now);
                    self.io().timeout(if pending.is_some() { FIRST_RETRY_AFTER } else { idle }, woken).await;
                }
            }
        }
    }

    /// A failure gives up the restore point that is under way.
    async fn take_turn(&self, pending: &mut Option<PendingPoint>) -> Result<(), String> {
        let (mut point, now) = (pending.take(), self.io().now());
        if self.may_be_stale.get() {
            self.claim().await?;
        }
        let BucketState::Owned(id) = self.state.get() else {
            self.point_due_at.set(now + self.interval());
            return Ok(());
        };
        self.renew_id_if_due().await?;
        let mut outcome = Ok(());
        if point.is_none()
            && (now >= self.point_due_at.get() || self.status.cut_wanted.get() > self.status.cuts_done.get())
        {
            outcome = self.cut().await.map(|cut| point = Some(cut));
        }
        let since_written = now.saturating_duration_since(self.written_at.get());
        let log_count = self.manifest().map_or(0, |manifest| manifest.logs.len() as u32);
        let min_interval = MIN_MANIFEST_INTERVAL + MANIFEST_INTERVAL_PER_LOG * log_count;
        let is_overdue = since_written >= self.interval().max(min_interval) && outcome.is_err();
        let is_wanted = is_overdue || self.wants_manifest.get() && since_written >= min_interval;
        if point.is_none() && !is_wanted {
            return outcome;
        }
        let nodes = point.as_ref().map_or_else(|| self.running_nodes(), |point| point.nodes.clone());
        let (report, answered) = self
            .command(&nodes, Command::Collect { manifest: id, cut: point.as_ref().map(|it| it.id) })
            .await;
        match point {
            Some(point) if answered.is_ok() && !report.is_behind => return self.finish(point, report).await,
            Some(_) if answered.is_err() => outcome = answered,
            point => *pending = point,
        }
        if is_wanted {
            self.append(report, pending.as_ref().map(|point| &point.image), |_| {}).await?;
        }
        outcome
    }

    /// Appends a manifest with the drafts. It keeps the logs of the topics that exist, or that `image` has.
    async fn append(
        &self,
        report: Report,
        image: Option<&Image>,
        complete: impl FnOnce(&mut Manifest),
    ) -> Result<(), String> {
        let (last, current) = (self.manifest().ok_or(CHANGED)?, self.image());
        let (image, oldest_birth) = (image.unwrap_or(&current).clone(), report.oldest_birth);
        let mut next = Manifest {
            sequence: last.sequence + 1,
            time_ms: self.io().wall_ms(),
            cluster_id: current.cluster_id().unwrap_or_default().to_owned(),
            writer: self.id.get(),
            retention_ms: self.retention_ms(),
            floor: last.floor.max(oldest_birth.unwrap_or(u64::MAX).min(last.sequence)),
            image: None,
            logs: BTreeMap::new(),
            forks: last.forks.clone(),
            ..*last
        };
        self.sweep.note_in(&mut next);
        complete(&mut next);
        let (mut drafts, base) = (report.drafts, last.clone());
        let merge = move || {
            // If two leaders have a draft, that of the later one counts.
            drafts.sort_by_key(|(_, epoch, _)| *epoch);
            next.logs = base.logs.clone();
            next.logs.extend(drafts.into_iter().map(|(key, _, log)| (key, log)));
            next.logs.retain(|key, _| current.partition(*key).or(image.partition(*key)).is_some());
            Arc::new(next)
        };
        let next = self.io().compute(merge).await;
        self.may_be_stale.set(true);
        // A manifest in a bucket that has been emptied would name objects that are gone.
        if self.track_wait(Manifest::last_sequence(self.bucket(), last.sequence)).await?
            != Some(last.sequence)
        {
            return Err(CHANGED.to_owned());
        }
        self.store(next).await
    }

    async fn store(&self, manifest: Arc<Manifest>) -> Result<(), String> {
        if !self.track_wait(manifest.append(self.bucket())).await? {
            return Err(CHANGED.to_owned());
        }
        self.written_at.set(self.io().now());
        self.wants_manifest.set(false);
        self.adopt(manifest, BucketState::Owned).await;
        Ok(())
    }

    async fn adopt(&self, manifest: Arc<Manifest>, state: fn(ManifestId) -> BucketState) {
        self.state.set(state((manifest.origin, manifest.sequence)));
        self.may_be_stale.set(false);
        let old = self.status.manifest.replace(Some(manifest));
        self.io().compute(move || drop(old)).await;
        self.sync().await;
    }
}
