//! Imports the log directory of a stopped Kafka broker. Kafka's files are never modified.
//!
//! A topic's partitions are first copied into staging directories. Then producer ids are reserved, the topic is created
//! and its leader epoch is raised. Only then are the staging directories renamed into place. A partition without a
//! directory is offline, so an interruption never leaves a partition serving with too low an epoch or producer id. A
//! rerun copies the partitions that have no directory yet.

mod copy;
mod error;
mod fields;
mod kraft;
mod policy;
mod source;
mod topic;

use std::path::Path;

pub use error::ImportError;
use serde::Serialize;
use source::KafkaLogDir;
pub use source::check_directories;
use topic::Importer;

use crate::cluster::metadata::{IMPORTED_SETTINGS_NODE, MetadataCommand, PolicyChange};
use crate::cluster::quorum::OfflineQuorum;
use crate::config::KafkaRetentionSettings;
use crate::protocol::types::{FeatureLevel, Offset, TopicName};
use crate::shard::OPENED_VERSION_FILE;
use crate::storage::log::offline::{IMPORT_STAGING_DIR, OfflineDisk};
use crate::storage::log::{LogManager, LogManagerLimits};

const METADATA_LIMITS: LogManagerLimits = LogManagerLimits { cache_bytes: 16 << 20, open_files: 16 };
const MAX_CHANGES_PER_COMMAND: usize = 1000;
const RETENTION: &str = "log.retention.ms";

pub enum ImportProgress {
    Planned { bytes: u64 },
    Copying { name: String, number: usize, of: usize },
    Read { bytes: u64 },
}

#[derive(Default, Serialize)]
pub struct ImportReport {
    pub imported: Vec<ImportedPartition>,
    /// Partitions that an earlier run finished.
    pub already_imported: usize,
    pub warnings: Vec<String>,
    pub not_taken: Vec<String>,
}

#[derive(Serialize)]
pub struct ImportedPartition {
    pub topic: TopicName,
    pub partition: usize,
    pub start_offset: Offset,
    pub end_offset: Offset,
}

/// The caller has passed [`check_directories`], and holds the data directory's lock.
pub async fn run(
    disk: &OfflineDisk,
    kafka_dir: &Path,
    data_dir: &Path,
    settings: Option<KafkaRetentionSettings>,
    progress: &dyn Fn(ImportProgress),
) -> Result<ImportReport, ImportError> {
    let (io, mut report) = (&disk.io, ImportReport::default());
    let source = KafkaLogDir::read(disk, kafka_dir, &mut report).await?;
    let mut quorum = open_quorum(disk, data_dir, &source).await?;
    // Without this file, the broker does not create an empty directory for a partition that is not imported yet.
    io.remove(&data_dir.join(OPENED_VERSION_FILE)).await?;
    io.sync_dir(data_dir).await?;
    let staging_root = data_dir.join(IMPORT_STAGING_DIR);
    if !staging_root.exists() {
        io.create_dir(&staging_root).await?;
        io.sync_dir(data_dir).await?;
    }
    let imported = async {
        import_policy(&source, settings, &mut quorum, &mut report).await?;
        Importer::new(disk, &source, data_dir, &mut quorum, &mut report, progress)?.import_all().await
    };
    let imported = imported.await;
    quorum.close().await?;
    imported?;
    io.remove(&staging_root).await?;
    io.sync_dir(data_dir).await?;
    Ok(report)
}

/// Imports users, ACLs, quotas and broker settings. This comes before any topic, so that no topic is ever subject to a
/// shorter retention than in Kafka. A rerun does not undo changes made since the first run.
async fn import_policy(
    source: &KafkaLogDir,
    settings: Option<KafkaRetentionSettings>,
    quorum: &mut OfflineQuorum,
    report: &mut ImportReport,
) -> Result<(), ImportError> {
    if quorum.image().feature_level() < FeatureLevel::LATEST {
        quorum.commit(&MetadataCommand::RaiseFeatureLevel(FeatureLevel::LATEST)).await?;
    }
    let is_first_run = quorum.image().policy().settings_of(Some(IMPORTED_SETTINGS_NODE)).is_empty();
    for changes in source
        .policy
        .changes(quorum.node_id(), report)
        .chunks(MAX_CHANGES_PER_COMMAND)
        .filter(|_| is_first_run)
    {
        quorum.commit(&MetadataCommand::ChangePolicy(changes.to_vec())).await?;
    }
    let defaults = match settings {
        Some(KafkaRetentionSettings { topic_defaults, static_settings }) => {
            let needed =
                |setting| format!("{setting}, which the broker must be given before its first start");
            report.not_taken.extend(static_settings.iter().map(needed));
            topic_defaults
        }
        None if is_first_run => {
            report.warnings.push(format!(
                "without --config, Kafka's retention is unknown: topics with none of their own keep their records \
                 until the broker is given {RETENTION}"
            ));
            [(RETENTION.to_owned(), "-1".to_owned())].into()
        }
        None => return Ok(()),
    };
    let changes = defaults.into_iter().map(|(key, value)| PolicyChange::Setting {
        node: Some(IMPORTED_SETTINGS_NODE),
        key,
        value: Some(value),
    });
    Ok(quorum.commit(&MetadataCommand::ChangePolicy(changes.collect())).await?)
}

async fn open_quorum(
    disk: &OfflineDisk,
    data_dir: &Path,
    source: &KafkaLogDir,
) -> Result<OfflineQuorum, ImportError> {
    let store = LogManager::new(disk.io.clone(), METADATA_LIMITS);
    let quorum = OfflineQuorum::open(&disk.io, &store, data_dir, &source.cluster_id, source.node_id).await?;
    // Another cluster's producers may hold the very ids that the imported batches carry.
    if let Some(ours) = quorum.image().cluster_id().filter(|&ours| ours != source.cluster_id) {
        quorum.close().await?;
        return Err(ImportError::OtherCluster { data_dir: data_dir.to_owned(), cluster_id: ours.to_owned() });
    }
    Ok(quorum)
}
