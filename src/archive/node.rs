//! A node's answers to the writer. They arrive on the control shard, which asks all shards.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use super::Archiver;
use super::messages::{
    ArchiveRpc, ArchiveRpcResponse, BucketState, BucketStatus, Command, ManifestId, NodeBucketStats, Report,
};
use super::writer::WriterStatus;
use crate::cluster::peer::{Link, LinkPurpose, serve_multiplexed};
use crate::config::BUCKET_URL;
use crate::coordinator::{RESPONSE_TIMEOUT, RpcConnections};
use crate::protocol::types::NodeId;
use crate::runtime::io::{Io, Signal};
use crate::shard::{CONTROL_SHARD, ShardGone, Sharded};
use crate::storage::bucket::Manifest;

/// How long an answer waits for the manifest that the writer has named.
const LOAD_WAIT: Duration = Duration::from_secs(1);

pub struct NodeState {
    connections: RpcConnections<ArchiveRpc, ArchiveRpcResponse>,
    term: Cell<u64>,
    is_loading: Cell<bool>,
    loaded: Signal,
    load_problem: RefCell<Option<String>>,
    started_ms: i64,
    pub has_evicted_for_space: Cell<bool>,
    pub writer: RefCell<Weak<WriterStatus>>,
}

impl NodeState {
    pub fn new(io: &Io) -> Self {
        let (term, is_loading, loaded, load_problem, has_evicted_for_space, writer) = Default::default();
        let (connections, started_ms) = (RpcConnections::new(LinkPurpose::Bucket), io.wall_ms());
        Self {
            connections,
            term,
            is_loading,
            loaded,
            load_problem,
            started_ms,
            has_evicted_for_space,
            writer,
        }
    }
}

impl Archiver {
    /// Serves another node's requests until it disconnects.
    pub async fn serve_rpcs(this: Option<&Rc<Self>>, io: &Io, link: Link) {
        let handle = |request| {
            let this = this.cloned();
            async move {
                match this {
                    Some(this) => this.handle(request).await,
                    None => Some(ArchiveRpcResponse::Failed(format!("it has no {BUCKET_URL}"))),
                }
            }
        };
        serve_multiplexed(io, link, handle).await;
    }

    pub(super) async fn call_node(
        self: &Rc<Self>,
        node: NodeId,
        request: ArchiveRpc,
    ) -> Result<ArchiveRpcResponse, String> {
        let response = match node == self.shard.identity().node {
            true => self.clone().handle(request).await,
            false => self.node.connections.call(&self.shard, node, request).await,
        };
        match response {
            Some(ArchiveRpcResponse::Failed(cause)) => Err(format!("node {node}: {cause}")),
            Some(response) => Ok(response),
            None => Err(format!("node {node} does not answer")),
        }
    }

    async fn handle(self: Rc<Self>, request: ArchiveRpc) -> Option<ArchiveRpcResponse> {
        let outcome = match request {
            ArchiveRpc::Status { wants_point } => {
                let writer =
                    self.node.writer.borrow().upgrade().ok_or("it has yet to take up the bucket".to_owned());
                writer.map(|writer| ArchiveRpcResponse::Status(writer.describe(&self, wants_point)))
            }
            ArchiveRpc::Command { term, .. } if term < self.node.term.get() => {
                Err("it has a later controller".to_owned())
            }
            ArchiveRpc::Command { term, command } => {
                self.node.term.set(term);
                let report = self.io().timeout(RESPONSE_TIMEOUT, Box::pin(self.run_command(command))).await?;
                report.ok()?.map(ArchiveRpcResponse::Report)
            }
        };
        Some(outcome.unwrap_or_else(ArchiveRpcResponse::Failed))
    }

    async fn run_command(self: &Rc<Self>, command: Command) -> Result<Result<Report, String>, ShardGone> {
        let mut own = Report::default();
        if let Command::Sync(BucketState::Owned(id) | BucketState::ReadOnly(id)) = command {
            self.load_manifest(id).await;
            own.problem = self.node.load_problem.borrow().clone();
        }
        let run = move |this: Rc<Self>| async move {
            match command {
                Command::Sync(state) => Ok(this.sync(state)),
                Command::Cut(id, step) => this.take_cut_step(id, step).await,
                Command::Collect { manifest, cut } => this.collect(manifest, cut).await,
            }
        };
        let reports = self.ask_all(run).await?;
        Ok(reports.into_iter().try_fold(own, |all, report| Ok(all.merge(report?))))
    }

    async fn load_manifest(self: &Rc<Self>, (origin, sequence): ManifestId) {
        let is_known = || self.manifest().is_some_and(|it| it.origin == origin && it.sequence >= sequence);
        if !is_known() && !self.node.is_loading.replace(true) {
            let this = self.clone();
            self.io().spawn("manifest", async move {
                let loaded = Manifest::load(this.bucket(), sequence).await.map_err(|error| error.to_string());
                let other = || format!("its {BUCKET_URL} is not that of the controller");
                let loaded = loaded.and_then(|it| (it.origin == origin).then_some(it).ok_or_else(other));
                this.node.load_problem.replace(loaded.as_ref().err().cloned());
                if let Ok(manifest) = loaded.map(|it| Arc::new(Manifest { image: None, ..it })) {
                    let adopt = async move |this: Rc<Self>| {
                        let old = this.reader.manifest.replace(Some(manifest));
                        this.io().spawn("drafts", this.clone().review_drafts());
                        old
                    };
                    let old = this.ask_all(adopt).await;
                    this.io().compute(move || drop(old)).await;
                }
                this.node.is_loading.set(false);
                this.node.loaded.raise();
            });
        }
        self.io().timeout(LOAD_WAIT, self.node.loaded.until(|| !self.node.is_loading.get())).await;
    }

    fn manifest_with(&self, id: ManifestId) -> Option<Arc<Manifest>> {
        self.manifest().filter(|manifest| (manifest.origin, manifest.sequence) == id)
    }

    fn sync(&self, state: BucketState) -> Report {
        let mut report = Report {
            lag_bytes: self.lag_bytes.get(),
            problem: self.problem.borrow().clone(),
            ..Report::default()
        };
        match state {
            BucketState::Unknown => return report,
            BucketState::Empty => {
                self.reader.manifest.take();
                report.has_history =
                    self.replicas.open_partitions().iter().any(|(_, _, log)| log.has_evicted());
            }
            BucketState::Owned(id) | BucketState::ReadOnly(id) => {
                report.is_behind = self.manifest_with(id).is_none()
            }
            BucketState::Foreign => {}
        }
        // A bucket that seems empty may be a folder that is not mounted.
        let is_confirmed = !report.is_behind && !matches!(state, BucketState::Empty);
        self.reader.confirmation_count.update(|count| count + u64::from(is_confirmed));
        self.reader.is_unusable.set(matches!(state, BucketState::Empty | BucketState::Foreign));
        self.is_owned.set(matches!(state, BucketState::Owned(_)));
        self.heard_at.set(Some(self.io().now()));
        let (drafts, targets) = (self.drafts.borrow(), self.eviction_targets.borrow());
        report.wants_manifest = targets
            .iter()
            .filter_map(|(key, target)| Some((drafts.get(key)?, target)))
            .any(|(draft, target)| {
                let stored_end = draft.log.remote().map(|remote| remote.history.end()).unwrap_or_default();
                stored_end < draft.remote().history.end().min(*target)
            });
        report.wants_manifest |= self.has_new_override.take();
        report
    }

    async fn collect(&self, id: ManifestId, cut: Option<u64>) -> Result<Report, String> {
        let at_cut = match cut {
            Some(cut) => self.drafts_at_cut(cut).await?,
            None => self.cut.take().and(None),
        };
        let mut report = Report { is_behind: true, ..Report::default() };
        if let Some(manifest) = self.manifest_with(id) {
            let current =
                || Vec::from_iter(self.drafts.borrow().values().map(|it| (it.clone(), it.remote())));
            let is_at_cut = at_cut.is_some();
            let (versions, unopened) = at_cut.unwrap_or_else(|| (current(), Vec::new()));
            (report.is_behind, report.covered) = (cut.is_some() && !is_at_cut, unopened);
            for (draft, version) in versions.into_iter().filter(|(draft, _)| draft.rebase(&manifest)) {
                report.covered.extend(is_at_cut.then_some(draft.key));
                report.drafts.extend((!draft.is_stored(&version)).then_some((
                    draft.key,
                    draft.epoch,
                    version,
                )));
            }
        }
        Ok(Report { oldest_birth: self.births.oldest(), ..report })
    }

    /// Asks the writer, which takes a restore point soon if `wants_point`. It works on any shard.
    pub async fn status(self: &Rc<Self>, wants_point: bool) -> Result<BucketStatus, ShardGone> {
        let controller = self.shard.control.describe_quorum().await?.controller;
        let ask = move |this: Rc<Self>| async move {
            let controller = controller.ok_or("the cluster has no controller".to_owned());
            let response = async { this.call_node(controller?, ArchiveRpc::Status { wants_point }).await };
            match response.await {
                Ok(ArchiveRpcResponse::Status(status)) => status,
                other => {
                    BucketStatus { problem: other.err(), ..this.status_from(this.manifest().as_deref()) }
                }
            }
        };
        self.ask(CONTROL_SHARD, ask).await
    }

    pub(super) fn status_from(&self, manifest: Option<&Manifest>) -> BucketStatus {
        let restore_point_ms = manifest.and_then(|it| it.last_point).map(|point| point.time_ms);
        BucketStatus {
            url: self.shard.config.bucket.iter().map(|bucket| bucket.url.to_string()).collect(),
            is_drill: self.shard.router.borrow().image().lineage().drill_manifest.is_some(),
            restore_point_ms,
            restore_point_age_ms: restore_point_ms.map(|ms| self.io().wall_ms().saturating_sub(ms).max(0)),
            ..BucketStatus::default()
        }
    }

    pub async fn stats(self: &Rc<Self>) -> Result<NodeBucketStats, ShardGone> {
        let status = self.status_from(self.manifest().as_deref());
        let age_ms = status.restore_point_age_ms.unwrap_or(self.io().wall_ms() - self.node.started_ms);
        let lags = self.ask_all(async |this| this.lag_bytes.get()).await?;
        Ok(NodeBucketStats {
            upload_lag_bytes: lags.iter().sum(),
            restore_point_age_ms: (!status.is_drill).then_some(age_ms),
        })
    }
}
