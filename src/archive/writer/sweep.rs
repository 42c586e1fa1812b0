//! Deletes the restore points that have expired, and every object that no other needs.
//!
//! That covers retention, deleted topics and the orphans of failed uploads alike. An object that was born before the
//! oldest manifest's floor can be needed only by that manifest or by a fork, so no other has to be read.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures::TryStreamExt;

use super::Writer;
use crate::archive::TICK;
use crate::archive::messages::BucketState;
use crate::protocol::types::PartitionKey;
use crate::runtime::io::bucket::BucketError;
use crate::storage::bucket::{
    MANIFESTS, Manifest, ObjectId, SHARED, TOPICS, parse_manifest_name, parse_name,
};

/// A sweep lists the whole bucket, so there are only this many in the time for which restore points are kept.
const SWEEPS_PER_RETENTION: u64 = 8;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

/// What the next manifest is to say.
#[derive(Default)]
pub struct SweepState {
    oldest: Cell<u64>,
    swept_ms: Cell<Option<i64>>,
}

impl SweepState {
    pub fn note_in(&self, manifest: &mut Manifest) {
        manifest.oldest = manifest.oldest.max(self.oldest.get());
        manifest.swept_ms = self.swept_ms.get().unwrap_or(manifest.swept_ms);
        manifest.forks.retain(|&fork| fork > manifest.oldest);
    }

    pub fn reset(&self) {
        self.oldest.set(0);
    }
}

impl Writer {
    pub(super) async fn sweep_forever(&self) {
        loop {
            self.io().sleep(TICK).await;
            let (Some(last), BucketState::Owned(_)) = (self.manifest(), self.state.get()) else { continue };
            let (retention_ms, period_ms) = (self.retention_ms(), self.retention_ms() / SWEEPS_PER_RETENTION);
            let now_ms = self.io().wall_ms();
            if now_ms.abs_diff(self.sweep.swept_ms.get().unwrap_or(last.swept_ms)) < period_ms {
                continue;
            }
            match Box::pin(self.sweep_before(&last, now_ms.saturating_sub_unsigned(retention_ms))).await {
                Ok(()) => self.sweep.swept_ms.set(Some(now_ms)),
                Err(error) => {
                    tracing::warn!("expired objects stay in the bucket for now: {error}");
                    self.io().sleep(MAX_RETRY_AFTER.min(Duration::from_millis(period_ms))).await;
                }
            }
        }
    }

    async fn sweep_before(&self, last: &Manifest, time_ms: i64) -> Result<(), BucketError> {
        let Some(point) = last.point_at(self.bucket(), time_ms).await? else { return Ok(()) };
        // A restore reads this in the last manifest, and takes no earlier point. One that comes first fences this writer.
        let last = loop {
            let Some(current) = self.manifest().filter(|it| it.origin == last.origin) else { return Ok(()) };
            if current.oldest >= point.sequence {
                break current;
            }
            self.sweep.oldest.set(point.sequence);
            self.io().sleep(TICK).await;
        };
        let mut roots = Vec::new();
        for &sequence in [&last.oldest].into_iter().chain(&last.forks) {
            roots.push(Manifest::load(self.bucket(), sequence).await?);
        }
        let mut count = 0;
        for folder in [TOPICS, SHARED] {
            count += self.sweep_objects(folder, &roots).await?;
        }
        let mut pages = self.bucket().list(MANIFESTS, None);
        while let Some(mut names) = pages.try_next().await? {
            names.retain(|name| parse_manifest_name(name).is_some_and(|sequence| sequence < last.oldest));
            self.delete(names).await?;
        }
        if count > 0 {
            tracing::info!("deleted {count} object(s) from the bucket that no restore point needs");
        }
        Ok(())
    }

    /// Returns how many it deleted.
    async fn sweep_objects(&self, folder: &'static str, roots: &[Manifest]) -> Result<usize, BucketError> {
        let (mut pages, mut count, mut pacer) = (self.bucket().list(folder, None), 0, self.io().pacer());
        let floor = roots[0].floor;
        #[cfg(test)]
        let floor = match self.archiver.shard.planted_bug {
            Some(crate::protocol::types::PlantedBug::SweepPastFloor) => floor + 2,
            _ => floor,
        };
        // A listing has the objects of one partition together.
        let mut needed: Option<(Option<PartitionKey>, Option<BTreeSet<ObjectId>>)> = None;
        while let Some(names) = pages.try_next().await? {
            let mut surplus = Vec::new();
            for name in names {
                pacer.pace().await;
                let Some((key, object)) = parse_name(&name).filter(|(_, it)| it.born < floor) else {
                    continue;
                };
                if needed.as_ref().is_none_or(|(known, _)| *known != key) {
                    let found = self.needed_objects(key, roots).await;
                    let warn =
                        |error: &_| tracing::warn!("one partition's expired objects stay for now: {error}");
                    needed = Some((key, found.inspect_err(warn).ok()));
                }
                let known = needed.as_ref().and_then(|(_, needed)| needed.as_ref());
                surplus.extend(known.filter(|needed| !needed.contains(&object)).map(|_| name));
            }
            count += surplus.len();
            self.delete(surplus).await?;
        }
        Ok(count)
    }

    async fn delete(&self, names: Vec<String>) -> Result<(), BucketError> {
        if names.is_empty() { Ok(()) } else { self.bucket().delete(names).await }
    }

    /// Of one partition, or else the shared ones.
    async fn needed_objects(
        &self,
        key: Option<PartitionKey>,
        roots: &[Manifest],
    ) -> Result<BTreeSet<ObjectId>, BucketError> {
        let (mut needed, mut pacer) = (BTreeSet::new(), self.io().pacer());
        let Some(key) = key else {
            for log in roots.iter().flat_map(|root| root.logs.values()) {
                needed.extend(log.tail.iter().filter(|it| it.shared_position.is_some()).map(|it| it.object));
                pacer.pace().await;
            }
            return Ok(needed);
        };
        for log in roots.iter().filter_map(|root| root.logs.get(&key)) {
            needed.extend(log.tail.iter().map(|piece| piece.object));
            let mut entries = log.history.0.clone();
            while let Some(entry) = entries.pop() {
                needed.insert(entry.object);
                if let Some(page) = entry.page(key) {
                    let children = entry.children(&page.download(self.bucket()).await?)?;
                    entries.extend(children.into_iter().filter(|child| child.extent.end > log.start));
                }
            }
        }
        Ok(needed)
    }
}
