//! Imports each topic: decides what to copy, commits the metadata in a safe order, and reports the result.

use std::path::Path;

use super::copy::{CopiedPartition, PartitionCopier};
use super::source::{KafkaLogDir, SourceTopic};
use super::{ImportError, ImportProgress, ImportReport, ImportedPartition};
use crate::cluster::metadata::{IMPORTED_SETTINGS_NODE, MetadataCommand};
use crate::cluster::quorum::OfflineQuorum;
use crate::config::{
    BrokerConfig, ConfigSources, TopicConfig, TopicDefaults, TopicOverrides, ignored_topic_settings,
};
use crate::protocol::types::{LeaderEpoch, ProducerId, TopicId, TopicName};
use crate::storage::log::offline::{IMPORT_STAGING_DIR, OfflineDisk};

pub struct Importer<'a> {
    copier: PartitionCopier<'a>,
    data_dir: &'a Path,
    quorum: &'a mut OfflineQuorum,
    report: &'a mut ImportReport,
    /// The topic defaults of a broker that is started without settings of its own.
    defaults: TopicDefaults,
}

struct TopicImportPlan<'a> {
    name: &'a TopicName,
    topic: &'a SourceTopic,
    id: TopicId,
    settings: TopicOverrides,
    /// The partitions that have no directory in the data directory yet.
    missing_partitions: Vec<usize>,
}

impl<'a> Importer<'a> {
    pub fn new(
        disk: &'a OfflineDisk,
        source: &'a KafkaLogDir,
        data_dir: &'a Path,
        quorum: &'a mut OfflineQuorum,
        report: &'a mut ImportReport,
        progress: &'a dyn Fn(ImportProgress),
    ) -> Result<Self, ImportError> {
        let broker = BrokerConfig::load(&ConfigSources::default())?.0;
        let defaults = quorum.image().policy().dynamic_config(&broker, quorum.node_id()).topic_defaults;
        Ok(Self { copier: PartitionCopier { disk, source, progress }, data_dir, quorum, report, defaults })
    }

    pub async fn import_all(mut self) -> Result<(), ImportError> {
        let PartitionCopier { source, progress, .. } = self.copier;
        self.reserve_producer_ids(source.next_producer_id).await?;
        let mut plans = Vec::new();
        for (name, topic) in &source.topics {
            match self.plan(name, topic) {
                Ok(plan) => plans.push(plan),
                Err(reason) => self.report.not_taken.push(format!("the topic {name}: {reason}")),
            }
        }
        progress(ImportProgress::Planned { bytes: self.bytes_to_copy(&plans).await });

        let (mut number, of) = (0, plans.iter().map(|plan| plan.missing_partitions.len()).sum());
        for plan in &plans {
            let (config, mut copies) = (self.defaults.resolve(&plan.settings)?, Vec::new());
            for &index in &plan.missing_partitions {
                let dir_name = format!("{}-{index}", plan.name);
                number += 1;
                progress(ImportProgress::Copying { name: dir_name.clone(), number, of });
                match self
                    .copier
                    .copy(&dir_name, &self.data_dir.join(IMPORT_STAGING_DIR).join(&dir_name), plan.id, config)
                    .await
                {
                    Ok(copied) => copies.push((index, copied)),
                    Err(ImportError::Source(error)) => {
                        self.report.not_taken.push(format!("the partition {dir_name}: {error}"))
                    }
                    Err(error) => return Err(error),
                }
            }
            if !copies.is_empty() {
                self.commit(plan, &copies).await?;
                copies
                    .into_iter()
                    .for_each(|(index, copied)| self.report_partition(plan, &config, index, copied));
            }
        }
        Ok(())
    }

    async fn bytes_to_copy(&self, plans: &[TopicImportPlan<'_>]) -> u64 {
        let (PartitionCopier { disk, source, .. }, mut bytes) = (&self.copier, 0);
        for plan in plans {
            for index in &plan.missing_partitions {
                // A directory that cannot be listed is reported later, when it is copied.
                let files = disk.io.list_dir(&source.dir.join(format!("{}-{index}", plan.name))).await;
                let segments = files.iter().flatten().filter(|file| file.name.ends_with(".log"));
                bytes += segments.map(|file| file.size_bytes).sum::<u64>();
            }
        }
        bytes
    }

    /// The error says why the topic cannot be imported.
    fn plan(&mut self, name: &'a TopicName, topic: &'a SourceTopic) -> Result<TopicImportPlan<'a>, String> {
        let (disk, existing) = (self.copier.disk, self.quorum.image().topic(name).cloned());
        let id = topic.id.or(existing.as_ref().map(|existing| existing.id));
        let id = id.unwrap_or_else(|| TopicId::from_random(disk.io.random()));
        let settings = match &existing {
            Some(existing) if existing.id != id => {
                return Err("the data directory has another topic of that name".into());
            }
            None if self.quorum.image().was_deleted(id) => {
                return Err("it was imported before, and then deleted".into());
            }
            Some(existing) => existing.settings.clone(),
            None => self.usable_settings(name, topic),
        };
        let mut plan = TopicImportPlan { name, topic, id, settings, missing_partitions: Vec::new() };
        if let Some(command) = self.create_command(&plan) {
            self.quorum.preview(&command).map_err(|error| error.to_string())?;
        }
        for index in 0..topic.partitions {
            let dir = self.data_dir.join(format!("{name}-{index}"));
            if !dir.exists() {
                plan.missing_partitions.push(index);
            } else if existing.is_none()
                || disk.topic_id_of(&dir).map_err(|error| error.to_string())? != Some(id)
            {
                return Err(format!("{dir:?} already exists and does not belong to this topic"));
            }
        }
        self.report.already_imported += topic.partitions - plan.missing_partitions.len();
        Ok(plan)
    }

    fn usable_settings(&mut self, name: &TopicName, topic: &SourceTopic) -> TopicOverrides {
        let mut usable = TopicOverrides::new();
        let knows_defaults = self
            .quorum
            .image()
            .policy()
            .settings_of(Some(IMPORTED_SETTINGS_NODE))
            .contains_key("log.cleanup.policy");
        for (key, value) in self.copier.source.settings_of(name, topic, knows_defaults) {
            if key == "remote.storage.enable" && value.trim().eq_ignore_ascii_case("true") {
                self.report.not_taken.push(format!("the records of {name} that are in remote storage only"));
                continue;
            }
            usable.insert(key.clone(), value);
            if let Err(error) = self.defaults.resolve(&usable) {
                self.report.not_taken.push(format!("a setting of {name}: {error}"));
                usable.remove(&key);
            }
        }
        self.report
            .warnings
            .extend(ignored_topic_settings(&usable).iter().map(|warning| format!("{name}: {warning}")));
        usable
    }

    /// The command that creates the topic or its missing partitions, if one is needed.
    fn create_command(&self, plan: &TopicImportPlan<'_>) -> Option<MetadataCommand> {
        let (image, id) = (self.quorum.image(), plan.id);
        let replicas = |count| vec![vec![self.quorum.node_id()]; count];
        match image.topic_by_id(id).map(|topic| plan.topic.partitions.saturating_sub(topic.partitions.len()))
        {
            Some(0) => None,
            Some(more) => Some(MetadataCommand::CreatePartitions { id, replicas: replicas(more) }),
            None => Some(MetadataCommand::CreateTopic {
                name: plan.name.clone(),
                id,
                replicas: replicas(plan.topic.partitions),
                settings: plan.settings.clone(),
            }),
        }
    }

    async fn commit(
        &mut self,
        plan: &TopicImportPlan<'_>,
        copies: &[(usize, CopiedPartition)],
    ) -> Result<(), ImportError> {
        let (io, margin) = (&self.copier.disk.io, self.copier.source.producer_id_margin);
        let producer = copies.iter().map(|(_, copied)| copied.greatest_producer.0).fold(-1, i64::max);
        self.reserve_producer_ids(ProducerId(producer.saturating_add(1 + margin))).await?;
        if let Some(command) = self.create_command(plan) {
            self.quorum.commit(&command).await?;
        }
        let epoch =
            copies.iter().map(|(_, copied)| copied.greatest_epoch).fold(plan.topic.leader_epoch, Ord::max);
        self.quorum
            .commit(&MetadataCommand::RaiseLeaderEpoch {
                id: plan.id,
                epoch: LeaderEpoch(epoch.0.saturating_add(1)),
            })
            .await?;
        for (index, _) in copies {
            let dir_name = format!("{}-{index}", plan.name);
            io.rename(
                &self.data_dir.join(IMPORT_STAGING_DIR).join(&dir_name),
                &self.data_dir.join(&dir_name),
            )
            .await?;
        }
        Ok(io.sync_dir(self.data_dir).await?)
    }

    async fn reserve_producer_ids(&mut self, next: ProducerId) -> Result<(), ImportError> {
        if next > self.quorum.image().next_producer_id() {
            self.quorum.commit(&MetadataCommand::ReserveProducerIds { next }).await?;
        }
        Ok(())
    }

    fn report_partition(
        &mut self,
        plan: &TopicImportPlan<'_>,
        config: &TopicConfig,
        partition: usize,
        copied: CopiedPartition,
    ) {
        let (dir_name, report) = (format!("{}-{partition}", plan.name), &mut *self.report);
        if let Some(offset) = copied.expired_before(config, self.copier.disk.io.wall_ms()) {
            report.warnings.push(format!(
                "{dir_name}: retention will delete its records before offset {offset} soon after the broker starts, as \
                 Kafka's would have"
            ));
        }
        if copied.last_stable_offset < copied.extent.end {
            report.warnings.push(format!(
                "{dir_name} has a transaction open since offset {}; read_committed consumers, retention and \
                 compaction stop there until it ends",
                copied.last_stable_offset
            ));
        }
        report.warnings.extend(
            copied.torn_tail.map(|tail_damage| format!("{dir_name}: left out a torn tail: {tail_damage}")),
        );
        let may_have_gaps = config.compact || self.copier.source.cleaner_offsets.contains_key(&dir_name);
        for missing in [copied.first_gap.filter(|_| !may_have_gaps), copied.lost_tail].into_iter().flatten() {
            let (first, last) = (missing.start, missing.end.0 - 1);
            report
                .not_taken
                .push(format!("offsets {first} to {last} of {dir_name}, which Kafka's files lack"));
        }
        let (start_offset, end_offset) = (copied.extent.start, copied.extent.end);
        report.imported.push(ImportedPartition {
            topic: plan.name.clone(),
            partition,
            start_offset,
            end_offset,
        });
    }
}
