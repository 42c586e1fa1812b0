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

use crate::cluster::metadata::{Change, Command, IMPORTED};
use crate::cluster::quorum::StoppedQuorum;
use crate::config::KafkaSettings;
use crate::protocol::types::{FeatureLevel, Offset, TopicName};
use crate::shard::OPENED_FILE;
use crate::storage::log::offline::{Disk, IMPORT_DRAFTS};
use crate::storage::log::{Store, StoreLimits};

const METADATA_LIMITS: StoreLimits = StoreLimits { cache_bytes: 16 << 20, open_files: 16 };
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
    disk: &Disk,
    kafka_dir: &Path,
    data_dir: &Path,
    settings: Option<KafkaSettings>,
    progress: &dyn Fn(ImportProgress),
) -> Result<ImportReport, ImportError> {
    let (io, mut report) = (&disk.io, ImportReport::default());
    let source = KafkaLogDir::read(disk, kafka_dir, &mut report).await?;
    let mut quorum = open_quorum(disk, data_dir, &source).await?;
    // Without this file, the broker does not create an empty directory for a partition that is not imported yet.
    io.remove(&data_dir.join(OPENED_FILE)).await?;
    io.sync_dir(data_dir).await?;
    let staging_root = data_dir.join(IMPORT_DRAFTS);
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
    settings: Option<KafkaSettings>,
    quorum: &mut StoppedQuorum,
    report: &mut ImportReport,
) -> Result<(), ImportError> {
    if quorum.image().feature_level() < FeatureLevel::LATEST {
        quorum.commit(&Command::RaiseFeatureLevel(FeatureLevel::LATEST)).await?;
    }
    let is_first_run = quorum.image().policy().settings_of(Some(IMPORTED)).is_empty();
    for changes in source
        .policy
        .changes(quorum.node_id(), report)
        .chunks(MAX_CHANGES_PER_COMMAND)
        .filter(|_| is_first_run)
    {
        quorum.commit(&Command::ChangePolicy(changes.to_vec())).await?;
    }
    let defaults = match settings {
        Some(KafkaSettings { topic_defaults, for_the_broker }) => {
            let needed =
                |setting| format!("{setting}, which the broker must be given before its first start");
            report.not_taken.extend(for_the_broker.iter().map(needed));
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
    let changes = defaults.into_iter().map(|(key, value)| Change::Setting {
        node: Some(IMPORTED),
        key,
        value: Some(value),
    });
    Ok(quorum.commit(&Command::ChangePolicy(changes.collect())).await?)
}

async fn open_quorum(
    disk: &Disk,
    data_dir: &Path,
    source: &KafkaLogDir,
) -> Result<StoppedQuorum, ImportError> {
    let store = Store::new(disk.io.clone(), METADATA_LIMITS);
    let quorum = StoppedQuorum::open(&disk.io, &store, data_dir, &source.cluster_id, source.node_id).await?;
    // Another cluster's producers may hold the very ids that the imported batches carry.
    if let Some(ours) = quorum.image().cluster_id().filter(|&ours| ours != source.cluster_id) {
        quorum.close().await?;
        return Err(ImportError::OtherCluster { data_dir: data_dir.to_owned(), cluster_id: ours.to_owned() });
    }
    Ok(quorum)
}
