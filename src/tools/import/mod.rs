//! Taking over the log directory of a stopped Kafka broker, which is only ever read.
//!
//! A topic's partitions are copied into drafts. Then producer ids are reserved, the topic is created and
//! its epoch raised, and only then do the drafts get their real names. A partition without its folder is
//! offline, so no interruption leaves one that serves with too low an epoch or producer id. A rerun
//! copies the partitions that have no folder yet.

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
use source::Source;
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
const CHANGES_AT_ONCE: usize = 1000;
const RETENTION: &str = "log.retention.ms";

pub enum Progress {
    Planned { bytes: u64 },
    Copying { name: String, number: usize, of: usize },
    Read { bytes: u64 },
}

#[derive(Default, Serialize)]
pub struct Report {
    pub imported: Vec<Imported>,
    /// Partitions that an earlier run finished.
    pub already_imported: usize,
    pub warnings: Vec<String>,
    pub not_taken: Vec<String>,
}

#[derive(Serialize)]
pub struct Imported {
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
    progress: &dyn Fn(Progress),
) -> Result<Report, ImportError> {
    let (io, mut report) = (&disk.io, Report::default());
    let source = Source::read(disk, kafka_dir, &mut report).await?;
    let mut quorum = open_quorum(disk, data_dir, &source).await?;
    // Without it the broker makes no folder for a partition that is not imported yet.
    io.remove(&data_dir.join(OPENED_FILE)).await?;
    io.sync_dir(data_dir).await?;
    let drafts = data_dir.join(IMPORT_DRAFTS);
    if !drafts.exists() {
        io.create_dir(&drafts).await?;
        io.sync_dir(data_dir).await?;
    }
    let imported = async {
        take_policy(&source, settings, &mut quorum, &mut report).await?;
        Importer::new(disk, &source, data_dir, &mut quorum, &mut report, progress)?.import_all().await
    };
    let imported = imported.await;
    quorum.close().await?;
    imported?;
    io.remove(&drafts).await?;
    io.sync_dir(data_dir).await?;
    Ok(report)
}

/// Before any topic, so that none is ever under a shorter retention. A rerun undoes nothing that was changed since.
async fn take_policy(
    source: &Source,
    settings: Option<KafkaSettings>,
    quorum: &mut StoppedQuorum,
    report: &mut Report,
) -> Result<(), ImportError> {
    if quorum.image().feature_level() < FeatureLevel::LATEST {
        quorum.commit(&Command::RaiseFeatureLevel(FeatureLevel::LATEST)).await?;
    }
    let is_first_run = quorum.image().policy().settings_of(Some(IMPORTED)).is_empty();
    for changes in
        source.policy.changes(quorum.node_id(), report).chunks(CHANGES_AT_ONCE).filter(|_| is_first_run)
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

async fn open_quorum(disk: &Disk, data_dir: &Path, source: &Source) -> Result<StoppedQuorum, ImportError> {
    let store = Store::new(disk.io.clone(), METADATA_LIMITS);
    let quorum = StoppedQuorum::open(&disk.io, &store, data_dir, &source.cluster_id, source.node_id).await?;
    // Another cluster's producers may hold the very ids that the imported batches carry.
    if let Some(ours) = quorum.image().cluster_id().filter(|&ours| ours != source.cluster_id) {
        quorum.close().await?;
        return Err(ImportError::OtherCluster { data_dir: data_dir.to_owned(), cluster_id: ours.to_owned() });
    }
    Ok(quorum)
}
