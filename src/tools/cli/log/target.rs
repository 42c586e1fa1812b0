//! Resolves a path to the partition directories to inspect, and looks up what the metadata log expects of each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::cluster::metadata::MetadataError;
use crate::cluster::quorum;
use crate::config::TopicOverrides;
use crate::protocol::types::FeatureLevel;
use crate::storage::log;
use crate::storage::log::WalFinding;
use crate::storage::log::offline::{
    ExpectedPartition, IMPORT_STAGING_DIR, Inspection, KAFKA_META_PROPERTIES, OfflineDisk, OfflineError,
    Severity,
};
use crate::tools::cli::output::{CommandError, print_stderr};

pub struct LogTarget {
    /// The data directory. If the path named a partition directory, this is its parent.
    pub root: PathBuf,
    /// The partition directory, if the path named one.
    only: Option<PathBuf>,
}

#[derive(Default)]
pub struct TargetInspection {
    /// The metadata log comes first.
    pub logs: Vec<(Inspection, TopicOverrides)>,
    /// Directories that belong to no known topic. The broker leaves them alone, and they are not read.
    pub unknown_dirs: Vec<PathBuf>,
    /// Replicas that the cluster may assume to be complete, or that it can rebuild from another replica.
    pub rebuildable: BTreeSet<PathBuf>,
    /// Set if no partition may skip offsets yet, because a node on an older version could not follow it.
    pub cannot_skip: Option<MetadataError>,
}

impl LogTarget {
    pub fn new(given: &Path) -> Result<Self, CommandError> {
        let entries = given.read_dir().map_err(OfflineError::reading(given))?;
        // A partition directory may be a symbolic link to another disk, so the last path component is not resolved.
        let path =
            if given.file_name().is_some() { std::path::absolute(given) } else { given.canonicalize() }?;
        let marks = [quorum::METADATA_DIR, KAFKA_META_PROPERTIES];
        if marks.iter().any(|mark| path.join(mark).exists()) {
            return Ok(Self { root: path, only: None });
        }
        let is_log_file = |name: &str| {
            let segment = name.strip_suffix(".log").is_some_and(|base| base.parse::<i64>().is_ok());
            segment || ["checkpoint", "partition.metadata"].contains(&name)
        };
        let is_a_log = entries.flatten().any(|entry| is_log_file(&entry.file_name().to_string_lossy()));
        match path.parent() {
            Some(root) if is_a_log || root.join(quorum::METADATA_DIR).exists() => {
                Ok(Self { root: root.to_owned(), only: Some(path) })
            }
            _ => Err(format!(
                "{given:?} is neither a data directory, which holds {}, nor a partition directory",
                quorum::METADATA_DIR
            )
            .into()),
        }
    }

    pub fn metadata_log(&self) -> PathBuf {
        self.root.join(quorum::METADATA_DIR)
    }

    pub fn is_kafkas(&self) -> bool {
        self.root.join(KAFKA_META_PROPERTIES).exists() && !self.metadata_log().exists()
    }

    /// The directory that a running broker would lock.
    pub fn dir_to_lock(&self) -> &Path {
        self.only.as_deref().filter(|_| !self.metadata_log().exists()).unwrap_or(&self.root)
    }

    pub fn has_unfinished_import(&self) -> bool {
        self.root.join(IMPORT_STAGING_DIR).exists()
    }

    pub fn has_wal(&self) -> bool {
        let entries = self.root.read_dir().into_iter().flatten().flatten();
        log::has_wal(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()))
    }

    /// Warns that segments may lack recent records. For the commands that do not replay the write-ahead log.
    pub fn warn_of_wal(&self) {
        if self.has_wal() {
            print_stderr(
                "note: the most recent records may be in the .wal files only, until the broker has started and stopped",
            );
        }
    }

    /// The corrupt frames of the write-ahead log. For a single partition, only the frames that take it offline.
    pub async fn verify_wal(&self, disk: &OfflineDisk) -> Result<Vec<WalFinding>, CommandError> {
        let mut findings =
            if self.has_wal() { log::verify_wal(&disk.io, &self.root).await? } else { Vec::new() };
        findings.retain(|finding| self.only.as_ref().is_none_or(|only| finding.affected.contains(only)));
        Ok(findings)
    }

    pub async fn inspect(&self, disk: &OfflineDisk) -> Result<TargetInspection, CommandError> {
        let (metadata_log, mut inspection) = (self.metadata_log(), TargetInspection::default());
        let unknown = ExpectedPartition { is_from_kafka: self.is_kafkas(), ..ExpectedPartition::default() };
        let (mut known, mut knows_all) = (BTreeMap::new(), false);
        if metadata_log.exists() {
            let log = Inspection::of(disk, &metadata_log, unknown).await?;
            knows_all = log.worst < Severity::Damage;
            // A damaged metadata log may not have a partition's current topic id or leader epoch.
            if knows_all && let Some((node, image)) = quorum::read_stored_image(disk, &metadata_log).await? {
                let has_peers = image.brokers().nth(1).is_some();
                inspection.cannot_skip =
                    image.require_feature_level(FeatureLevel::SECOND).err().filter(|_| has_peers);
                for topic in image.topics() {
                    let partitions = topic.partitions.iter().enumerate();
                    for (index, partition) in partitions.filter(|(_, state)| state.replicas.contains(&node)) {
                        let expectation = ExpectedPartition {
                            topic: Some(topic.id),
                            leader_epoch: Some(partition.leader_epoch),
                            is_replicated: partition.replicas.len() > 1,
                            ..unknown
                        };
                        let dir = self.root.join(format!("{}-{index}", topic.name));
                        let is_counted_on =
                            partition.isr.contains(&node) || partition.eligible.contains(&node);
                        if expectation.is_replicated && (partition.leader.is_some() || is_counted_on) {
                            inspection.rebuildable.insert(dir.clone());
                        }
                        known.insert(dir, (expectation, topic.settings.clone()));
                    }
                }
            }
            if self.only.as_ref().is_none_or(|only| *only == metadata_log) {
                inspection.logs.push((log, TopicOverrides::new()));
            }
        }
        match &self.only {
            Some(only) if *only == metadata_log => known.clear(),
            Some(only) => {
                known =
                    [(only.clone(), known.remove(only).unwrap_or((unknown, TopicOverrides::new())))].into()
            }
            None => {
                for entry in disk.io.list_dir(&self.root).await? {
                    let dir = self.root.join(&entry.name);
                    let is_numbered =
                        entry.name.rsplit_once('-').is_some_and(|(_, index)| index.parse::<u32>().is_ok());
                    if !entry.is_dir || !is_numbered || known.contains_key(&dir) {
                        continue;
                    }
                    if knows_all {
                        inspection.unknown_dirs.push(dir);
                    } else {
                        known.insert(dir, (unknown, TopicOverrides::new()));
                    }
                }
            }
        }
        for (dir, (expectation, settings)) in known {
            inspection.logs.push((Inspection::of(disk, &dir, expectation).await?, settings));
        }
        Ok(inspection)
    }
}
