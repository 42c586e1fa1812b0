//! Reads everything in a Kafka log directory except the records: its identity, topics and offset checkpoints.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::policy::KafkaPolicy;
use super::{ImportError, ImportReport, kraft};
use crate::config::TopicOverrides;
use crate::protocol::types::{LeaderEpoch, NodeId, Offset, ProducerId, TopicId, TopicName};
use crate::runtime::io::host;
use crate::storage::log::offline::{KAFKA_META_PROPERTIES, OfflineDisk, OfflineError};

/// A directory whose name ends in this number or a greater one is not treated as a partition.
const MAX_PARTITIONS: usize = 100_000;
/// Without Kafka's metadata, this many producer ids after the greatest one seen are assumed to be in use.
const UNSEEN_PRODUCER_IDS: i64 = 1_000_000;
const COMPACTED_BY_KAFKA: [&str; 2] = ["__consumer_offsets", "__transaction_state"];
const KAFKA_SHARE_STATE_TOPIC: &str = "__share_group_state";

/// An offset for each partition, keyed by the name of its directory.
type CheckpointOffsets = BTreeMap<String, Offset>;

pub struct KafkaLogDir {
    pub dir: PathBuf,
    pub cluster_id: String,
    pub node_id: NodeId,
    pub topics: BTreeMap<TopicName, SourceTopic>,
    pub policy: KafkaPolicy,
    pub next_producer_id: ProducerId,
    /// How many producer ids to skip after the greatest one found in the batches.
    pub producer_id_margin: i64,
    pub stopped_cleanly: bool,
    pub log_start_offsets: CheckpointOffsets,
    /// Kafka had synced every record before these offsets.
    pub recovery_points: CheckpointOffsets,
    pub cleaner_offsets: CheckpointOffsets,
}

#[derive(Default)]
pub struct SourceTopic {
    /// `None` before Kafka 2.8, which introduced topic ids.
    pub id: Option<TopicId>,
    pub partitions: usize,
    /// `None` if this log directory has no metadata log to read them from.
    pub settings: Option<TopicOverrides>,
    pub leader_epoch: LeaderEpoch,
}

/// Checks that the import may run. Call this before creating anything at `data_dir`.
pub fn check_directories(kafka_dir: &Path, data_dir: &Path) -> Result<(), ImportError> {
    kafka_dir.read_dir().map_err(OfflineError::reading(kafka_dir))?;
    if !kafka_dir.join(KAFKA_META_PROPERTIES).exists() {
        return Err(ImportError::NotKafkas(kafka_dir.to_owned()));
    }
    let lock = kafka_dir.join(".lock");
    if host::has_record_lock(&lock).map_err(OfflineError::reading(&lock))? {
        return Err(ImportError::KafkaIsRunning(kafka_dir.to_owned()));
    }
    let absolute = std::path::absolute(data_dir).map_err(OfflineError::reading(data_dir))?;
    let existing = absolute.ancestors().find_map(|dir| dir.canonicalize().ok()).unwrap_or_default();
    if existing.ancestors().any(|dir| dir.join(KAFKA_META_PROPERTIES).exists()) {
        return Err(ImportError::InsideKafkas(data_dir.to_owned()));
    }
    Ok(())
}

impl KafkaLogDir {
    pub async fn read(
        disk: &OfflineDisk,
        dir: &Path,
        report: &mut ImportReport,
    ) -> Result<Self, OfflineError> {
        let (cluster_id, node_id) = read_identity(disk, &dir.join(KAFKA_META_PROPERTIES))?;
        let mut source = Self {
            dir: dir.to_owned(),
            cluster_id,
            node_id,
            topics: BTreeMap::new(),
            policy: KafkaPolicy::default(),
            next_producer_id: ProducerId(0),
            producer_id_margin: 0,
            stopped_cleanly: dir.join(".kafka_cleanshutdown").exists(),
            log_start_offsets: read_offset_checkpoint(disk, &dir.join("log-start-offset-checkpoint"))?,
            recovery_points: read_offset_checkpoint(disk, &dir.join("recovery-point-offset-checkpoint"))?,
            cleaner_offsets: read_offset_checkpoint(disk, &dir.join("cleaner-offset-checkpoint"))?,
        };
        if !source.stopped_cleanly {
            report.warnings.push(
                "Kafka did not stop cleanly, so records that were deleted in its last minute may be back"
                    .into(),
            );
        }
        let partition_names = partition_dirs(disk, dir).await?;
        if dir.join(kraft::METADATA_DIR).exists() {
            let cluster = kraft::read(disk, &dir.join(kraft::METADATA_DIR), !source.stopped_cleanly).await?;
            source.load_kraft_metadata(cluster, report);
            for (name, index) in partition_names {
                if source.topics.get(&name).is_none_or(|topic| index >= topic.partitions) {
                    report
                        .not_taken
                        .push(format!("the directory {name}-{index}, which is not in Kafka's metadata"));
                }
            }
        } else {
            source.infer_topics_from_dirs(disk, partition_names, report)?;
        }
        if source.topics.keys().any(|name| &**name == KAFKA_SHARE_STATE_TOPIC) {
            report.not_taken.push(
                "the positions of share groups; set them with `ringlane group reset --share` before workers start".into(),
            );
        }
        Ok(source)
    }

    fn load_kraft_metadata(&mut self, mut cluster: kraft::KraftMetadata, report: &mut ImportReport) {
        self.next_producer_id = cluster.next_producer_id;
        for (id, topic) in cluster.topics {
            let name = match TopicName::new(&topic.name) {
                Ok(name) => name,
                Err(error) => {
                    report.not_taken.push(format!("the topic {:?}: {error}", topic.name));
                    continue;
                }
            };
            if topic.most_replicas > 1 {
                report.warnings.push(format!(
                    "{name} had several replicas and now has one: this broker's, which may have lagged"
                ));
            }
            let found = SourceTopic {
                id: Some(id),
                partitions: topic.leader_epochs.len(),
                settings: Some(cluster.settings.remove(&topic.name).unwrap_or_default()),
                leader_epoch: topic.leader_epochs.into_values().max().unwrap_or_default(),
            };
            self.topics.insert(name, found);
        }
        self.policy = cluster.policy;
    }

    fn infer_topics_from_dirs(
        &mut self,
        disk: &OfflineDisk,
        partition_names: Vec<(TopicName, usize)>,
        report: &mut ImportReport,
    ) -> Result<(), OfflineError> {
        report.not_taken.push(format!(
            "topic settings, partition counts and producer id blocks: there is no {} here, so they are in ZooKeeper or \
             another directory. Topics have the partitions that were found, and keep all their records until they are \
             given a cleanup.policy",
            kraft::METADATA_DIR
        ));
        self.producer_id_margin = UNSEEN_PRODUCER_IDS;
        for (name, index) in partition_names {
            let id = disk.topic_id_of(&self.dir.join(format!("{name}-{index}")))?;
            let topic = self.topics.entry(name).or_default();
            (topic.id, topic.partitions) = (topic.id.or(id), topic.partitions.max(index + 1));
        }
        Ok(())
    }

    /// The topic's own settings. If they are unknown, or the topic was compacted under an unknown broker default, it
    /// gets a `cleanup.policy` under which no data is lost.
    pub fn settings_of(&self, name: &TopicName, topic: &SourceTopic, knows_defaults: bool) -> TopicOverrides {
        let mut settings = topic.settings.clone().unwrap_or_default();
        let was_compacted = || {
            (0..topic.partitions).any(|index| self.cleaner_offsets.contains_key(&format!("{name}-{index}")))
        };
        if topic.settings.is_none() || !knows_defaults && was_compacted() {
            let policy = if COMPACTED_BY_KAFKA.contains(&&**name) { "compact" } else { "" };
            settings.entry("cleanup.policy".into()).or_insert(policy.into());
        }
        settings
    }
}

fn read_text(disk: &OfflineDisk, path: &Path) -> Result<String, OfflineError> {
    Ok(String::from_utf8_lossy(&disk.read(path)?.unwrap_or_default()).into_owned())
}

fn read_identity(disk: &OfflineDisk, path: &Path) -> Result<(String, NodeId), OfflineError> {
    let text = read_text(disk, path)?;
    let values: BTreeMap<_, _> = text
        .lines()
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| (key.trim(), value.trim()))
        .collect();
    let node = values
        .get("node.id")
        .or(values.get("broker.id"))
        .and_then(|id| id.parse().ok())
        .filter(|id| *id >= 0);
    let cluster = values.get("cluster.id").filter(|id| !id.is_empty());
    let both = cluster.zip(node).map(|(cluster, node)| ((*cluster).to_owned(), NodeId(node)));
    both.ok_or_else(|| OfflineError::unusable(path, "lacks cluster.id, or both node.id and broker.id"))
}

/// Reads an offset checkpoint file: a version, a count, and then a line of topic, partition and offset for each entry.
fn read_offset_checkpoint(disk: &OfflineDisk, path: &Path) -> Result<CheckpointOffsets, OfflineError> {
    let text = read_text(disk, path)?;
    let parse = || {
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        let Some(version) = lines.next() else { return Some(CheckpointOffsets::new()) };
        let count: usize = lines.next()?.parse().ok()?;
        let entries = lines.map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [topic, index, offset] => Some((format!("{topic}-{index}"), Offset(offset.parse().ok()?))),
            _ => None,
        });
        entries
            .collect::<Option<CheckpointOffsets>>()
            .filter(|entries| version == "0" && entries.len() == count)
    };
    parse()
        .ok_or_else(|| OfflineError::unusable(path, "is damaged: it is not a list of partitions and offsets"))
}

/// Skips directories that Kafka was moving or deleting, whose names do not end in a partition number.
async fn partition_dirs(disk: &OfflineDisk, dir: &Path) -> Result<Vec<(TopicName, usize)>, OfflineError> {
    let entries = disk.io.list_dir(dir).await?;
    let partition_names = entries
        .iter()
        .filter(|entry| entry.is_dir && entry.name != kraft::METADATA_DIR)
        .filter_map(|entry| {
            let (topic, digits) = entry.name.rsplit_once('-')?;
            let index = digits
                .parse()
                .ok()
                .filter(|index: &usize| index.to_string() == digits && *index < MAX_PARTITIONS)?;
            Some((TopicName::new(topic).ok()?, index))
        });
    Ok(partition_names.collect())
}
