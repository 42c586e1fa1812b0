//! Finds out whose bucket it is. The writer goes on only with a chain of manifests that its own cluster has written.

use std::sync::Arc;
use std::time::Duration;

use super::Writer;
use crate::archive::TICK;
use crate::archive::messages::{BucketState, Command};
use crate::config::{BUCKET_URL, BucketUrl};
use crate::runtime::io::bucket::BucketError;
use crate::storage::bucket::{CHECK_OBJECT, Manifest};

/// Reached only if many controllers in a row can read the bucket and none can write to it.
const MAX_WRITERS: usize = 64;
/// A copy of the cluster's disks that is older than this, and than a restore point, cannot pass for the cluster.
const ID_LIFETIME: Duration = Duration::from_secs(if cfg!(test) { 3 } else { 30 });

impl Writer {
    pub(super) async fn claim(&self) -> Result<(), String> {
        if let Some(sequence) = self.image().lineage().drill_manifest {
            let manifest = self.track_wait(Manifest::load(self.bucket(), sequence)).await?;
            self.adopt(Arc::new(manifest), BucketState::ReadOnly).await;
            return Ok(());
        }
        let Some(last) = self.track_wait(self.find_last()).await? else { return self.begin_chain().await };
        let image = self.image();
        let is_inherited = image.lineage().inherits_bucket
            && image.lineage().former_cluster_id.as_ref() == Some(&last.cluster_id);
        if !is_inherited && !image.lineage().bucket_writers.contains(&last.writer) {
            return Err(self.mark_foreign(&last).await);
        }
        if let Some(point) = last.last_point.filter(|_| self.manifest().is_none()) {
            let age = Duration::from_millis(self.io().wall_ms().saturating_sub(point.time_ms).max(0) as u64);
            self.point_due_at.set(self.io().now() + self.interval().saturating_sub(age));
        }
        if !self.is_registered() {
            // The history must be readable even if the bucket takes no writes.
            self.adopt(last.clone(), BucketState::ReadOnly).await;
            self.may_be_stale.set(true);
            self.register_first(Some(last.writer)).await?;
        }
        self.adopt(last, BucketState::Owned).await;
        if is_inherited {
            // The next manifest fences the nodes that were lost.
            self.point_due_at.set(self.io().now());
        }
        Ok(())
    }

    async fn find_last(&self) -> Result<Option<Arc<Manifest>>, BucketError> {
        if let Some(known) = self.manifest() {
            match Manifest::last_sequence(self.bucket(), known.sequence).await? {
                Some(last) if last == known.sequence => return Ok(Some(known)),
                Some(last) => return Ok(Some(Arc::new(Manifest::load(self.bucket(), last).await?))),
                None => {}
            }
        }
        Ok(Manifest::load_last(self.bucket()).await?.map(Arc::new))
    }

    /// Returns the message for the operator.
    async fn mark_foreign(&self, last: &Manifest) -> String {
        // A controller that has been replaced without knowing it does not know its successor either.
        let found_at = self.io().now();
        while self.control.quorum().leadership_confirmed_at() < Some(found_at) {
            self.io().sleep(TICK / 10).await;
        }
        self.state.set(BucketState::Foreign);
        let owner = match self.image().cluster_id() == Some(&last.cluster_id) {
            true => "another copy of this cluster".to_owned(),
            false => format!("cluster {:?}", last.cluster_id),
        };
        format!(
            "the bucket belongs to {owner}, so this cluster does not write to it. If that one was restored to \
             replace this one, stop this one. Otherwise give this one another prefix in {BUCKET_URL}"
        )
    }

    fn is_registered(&self) -> bool {
        self.image().lineage().bucket_writers.contains(&self.id.get())
    }

    async fn register_first(&self, last_writer: Option<u64>) -> Result<(), String> {
        if !self.is_registered() {
            self.track_wait(self.bucket().check(CHECK_OBJECT.to_owned())).await?;
            self.register(self.id.get(), last_writer).await?;
        }
        Ok(())
    }

    pub(super) async fn renew_id_if_due(&self) -> Result<(), String> {
        let (id, now) = (self.id.get(), self.io().now());
        if now - self.id_drawn_at.get() > ID_LIFETIME && self.manifest().is_some_and(|it| it.writer == id) {
            let next = (self.io().random() as u64).max(1);
            self.register(next, Some(id)).await?;
            self.id.set(next);
            self.id_drawn_at.set(now);
        }
        Ok(())
    }

    /// Stores an id in the metadata, ahead of its first manifest.
    async fn register(&self, id: u64, last_writer: Option<u64>) -> Result<(), String> {
        let mut writers = self.image().lineage().bucket_writers.clone();
        // A late write of any writer since the last manifest's may still arrive.
        writers.drain(..writers.iter().position(|&writer| Some(writer) == last_writer).unwrap_or(0));
        if writers.len() >= MAX_WRITERS {
            writers.remove(1);
        }
        writers.push(id);
        self.control.set_bucket_writers(writers).await.map_err(|error| error.to_string())
    }

    async fn begin_chain(&self) -> Result<(), String> {
        let image = self.image();
        self.state.set(BucketState::Empty);
        self.status.manifest.take();
        self.sweep.reset();
        if !image.lineage().bucket_writers.is_empty() {
            if let Some(BucketUrl::Folder(path)) =
                self.archiver.shard.config.bucket.as_ref().map(|it| &it.url)
                && let Err(error) = self.io().list_dir(path).await
            {
                return Err(format!(
                    "{error}. Mount the folder's file system, or create the folder to start a new bucket there"
                ));
            }
            // A mistyped URL must not split the history between two buckets.
            let nodes = image.brokers().map(|broker| broker.id).collect();
            let (report, answered) = self.command(&nodes, Command::Sync(BucketState::Empty)).await;
            if report.has_history {
                return Err(format!(
                    "the bucket is empty, but records have left this cluster's disks for a bucket. Check {BUCKET_URL}, \
                     or copy the old bucket's objects to the new one"
                ));
            }
            answered.map_err(|cause| {
                format!("all nodes must run before the cluster moves to an empty bucket; {cause}")
            })?;
        }
        self.register_first(None).await?;
        let (time_ms, cluster_id) = (self.io().wall_ms(), image.cluster_id().unwrap_or_default().to_owned());
        let (origin, writer) = (self.io().random() as u64, self.id.get());
        self.store(Arc::new(Manifest {
            origin,
            time_ms,
            cluster_id,
            writer,
            swept_ms: time_ms,
            retention_ms: self.retention_ms(),
            ..Manifest::default()
        }))
        .await
    }
}
