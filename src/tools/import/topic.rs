//! Importing one topic: what to copy, what to say of it, and the order of its commits.

use std::path::Path;

use super::copy::{Copied, Copier};
use super::source::{Source, SourceTopic};
use super::{ImportError, Imported, Progress, Report};
use crate::cluster::metadata::{Command, IMPORTED};
use crate::cluster::quorum::StoppedQuorum;
use crate::config::{
    BrokerConfig, Sources, TopicConfig, TopicDefaults, TopicOverrides, ignored_topic_settings,
};
use crate::protocol::types::{LeaderEpoch, ProducerId, TopicId, TopicName};
use crate::storage::log::offline::{Disk, IMPORT_DRAFTS};

pub struct Importer<'a> {
    copier: Copier<'a>,
    data_dir: &'a Path,
    quorum: &'a mut StoppedQuorum,
    report: &'a mut Report,
    /// Those of a broker that is given no settings.
    defaults: TopicDefaults,
}

struct Plan<'a> {
    name: &'a TopicName,
    topic: &'a SourceTopic,
    id: TopicId,
    settings: TopicOverrides,
    /// The partitions that the data directory has no folder for.
    wanted: Vec<usize>,
}

impl<'a> Importer<'a> {
    pub fn new(
        disk: &'a Disk,
        source: &'a Source,
        data_dir: &'a Path,
        quorum: &'a mut StoppedQuorum,
        report: &'a mut Report,
        progress: &'a dyn Fn(Progress),
    ) -> Result<Self, ImportError> {
        let broker = BrokerConfig::load(&Sources::default())?.0;
        let defaults = quorum.image().policy().live(&broker, quorum.node_id()).topic_defaults;
        Ok(Self { copier: Copier { disk, source, progress }, data_dir, quorum, report, defaults })
    }

    pub async fn import_all(mut self) -> Result<(), ImportError> {
        let Copier { source, progress, .. } = self.copier;
        self.reserve_producer_ids(source.next_producer_id).await?;
        let mut plans = Vec::new();
        for (name, topic) in &source.topics {
            match self.plan(name, topic) {
                Ok(plan) => plans.push(plan),
                Err(reason) => self.report.not_taken.push(format!("the topic {name}: {reason}")),
            }
        }
        progress(Progress::Planned { bytes: self.bytes_to_copy(&plans).await });

        let (mut number, of) = (0, plans.iter().map(|plan| plan.wanted.len()).sum());
        for plan in &plans {
            let (config, mut copies) = (self.defaults.resolve(&plan.settings)?, Vec::new());
            for &index in &plan.wanted {
                let folder = format!("{}-{index}", plan.name);
                number += 1;
                progress(Progress::Copying { name: folder.clone(), number, of });
                match self
                    .copier
                    .copy(&folder, &self.data_dir.join(IMPORT_DRAFTS).join(&folder), plan.id, config)
                    .await
                {
                    Ok(copied) => copies.push((index, copied)),
                    Err(ImportError::Source(error)) => {
                        self.report.not_taken.push(format!("the partition {folder}: {error}"))
                    }
                    Err(error) => return Err(error),
                }
            }
            if !copies.is_empty() {
                self.commit(plan, &copies).await?;
                copies.into_iter().for_each(|(index, copied)| self.remark_on(plan, &config, index, copied));
            }
        }
        Ok(())
    }

    async fn bytes_to_copy(&self, plans: &[Plan<'_>]) -> u64 {
        let (Copier { disk, source, .. }, mut bytes) = (&self.copier, 0);
        for plan in plans {
            for index in &plan.wanted {
                // The copy reports a folder that cannot be listed.
                let files = disk.io.list_dir(&source.dir.join(format!("{}-{index}", plan.name))).await;
                let segments = files.iter().flatten().filter(|file| file.name.ends_with(".log"));
                bytes += segments.map(|file| file.size_bytes).sum::<u64>();
            }
        }
        bytes
    }

    /// An error says why the topic cannot be taken.
    fn plan(&mut self, name: &'a TopicName, topic: &'a SourceTopic) -> Result<Plan<'a>, String> {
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
        let mut plan = Plan { name, topic, id, settings, wanted: Vec::new() };
        if let Some(command) = self.creation(&plan) {
            self.quorum.preview(&command).map_err(|error| error.to_string())?;
        }
        for index in 0..topic.partitions {
            let dir = self.data_dir.join(format!("{name}-{index}"));
            if !dir.exists() {
                plan.wanted.push(index);
            } else if existing.is_none()
                || disk.topic_id_of(&dir).map_err(|error| error.to_string())? != Some(id)
            {
                return Err(format!("{dir:?} is in the way"));
            }
        }
        self.report.already_imported += topic.partitions - plan.wanted.len();
        Ok(plan)
    }

    fn usable_settings(&mut self, name: &TopicName, topic: &SourceTopic) -> TopicOverrides {
        let mut usable = TopicOverrides::new();
        let knows_defaults =
            self.quorum.image().policy().settings_of(Some(IMPORTED)).contains_key("log.cleanup.policy");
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

    /// What gives the topic all its partitions, unless it has them.
    fn creation(&self, plan: &Plan<'_>) -> Option<Command> {
        let (image, id) = (self.quorum.image(), plan.id);
        let replicas = |count| vec![vec![self.quorum.node_id()]; count];
        match image.topic_by_id(id).map(|topic| plan.topic.partitions.saturating_sub(topic.partitions.len()))
        {
            Some(0) => None,
            Some(more) => Some(Command::CreatePartitions { id, replicas: replicas(more) }),
            None => Some(Command::CreateTopic {
                name: plan.name.clone(),
                id,
                replicas: replicas(plan.topic.partitions),
                settings: plan.settings.clone(),
            }),
        }
    }

    async fn commit(&mut self, plan: &Plan<'_>, copies: &[(usize, Copied)]) -> Result<(), ImportError> {
        let (io, margin) = (&self.copier.disk.io, self.copier.source.producer_id_margin);
        let producer = copies.iter().map(|(_, copied)| copied.greatest_producer.0).fold(-1, i64::max);
        self.reserve_producer_ids(ProducerId(producer.saturating_add(1 + margin))).await?;
        if let Some(command) = self.creation(plan) {
            self.quorum.commit(&command).await?;
        }
        let epoch =
            copies.iter().map(|(_, copied)| copied.greatest_epoch).fold(plan.topic.leader_epoch, Ord::max);
        self.quorum
            .commit(&Command::RaiseLeaderEpoch { id: plan.id, epoch: LeaderEpoch(epoch.0.saturating_add(1)) })
            .await?;
        for (index, _) in copies {
            let folder = format!("{}-{index}", plan.name);
            io.rename(&self.data_dir.join(IMPORT_DRAFTS).join(&folder), &self.data_dir.join(&folder)).await?;
        }
        Ok(io.sync_dir(self.data_dir).await?)
    }

    async fn reserve_producer_ids(&mut self, next: ProducerId) -> Result<(), ImportError> {
        if next > self.quorum.image().next_producer_id() {
            self.quorum.commit(&Command::ReserveProducerIds { next }).await?;
        }
        Ok(())
    }

    fn remark_on(&mut self, plan: &Plan<'_>, config: &TopicConfig, partition: usize, copied: Copied) {
        let (folder, report) = (format!("{}-{partition}", plan.name), &mut *self.report);
        if let Some(offset) = copied.expired_before(config, self.copier.disk.io.wall_ms()) {
            report.warnings.push(format!(
                "{folder}: retention will delete its records before offset {offset} soon after the broker starts, as \
                 Kafka's would have"
            ));
        }
        if copied.last_stable_offset < copied.extent.end {
            report.warnings.push(format!(
                "{folder} has a transaction open since offset {}; read_committed consumers, retention and \
                 compaction stop there until it ends",
                copied.last_stable_offset
            ));
        }
        report
            .warnings
            .extend(copied.torn_tail.map(|tear| format!("{folder}: left out a torn tail: {tear}")));
        let may_have_gaps = config.compact || self.copier.source.cleaned.contains_key(&folder);
        for missing in [copied.first_gap.filter(|_| !may_have_gaps), copied.lost_tail].into_iter().flatten() {
            let (first, last) = (missing.start, missing.end.0 - 1);
            report.not_taken.push(format!("offsets {first} to {last} of {folder}, which Kafka's files lack"));
        }
        let (start_offset, end_offset) = (copied.extent.start, copied.extent.end);
        report.imported.push(Imported { topic: plan.name.clone(), partition, start_offset, end_offset });
    }
}
