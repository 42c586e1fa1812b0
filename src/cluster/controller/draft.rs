//! A controller decision under construction: its commands so far, and the image that results from them.

use std::collections::BTreeMap;
use std::mem;

use super::ControllerError;
use super::log_ends::LogEndReports;
use super::partition_change::PartitionChange;
use crate::cluster::metadata::{Image, MetadataCommand, PartitionState, Topic};
use crate::config::{BrokerConfig, TopicConfig, TopicOverrides};
use crate::protocol::types::{ErrorCode, PartitionKey, TopicId};

pub struct MetadataDraft<'a> {
    pub config: &'a BrokerConfig,
    pub log_ends: &'a mut LogEndReports,
    /// Does not include the changes in `edited` until they are flushed.
    pub image: Image,
    commands: Vec<MetadataCommand>,
    edited: BTreeMap<TopicId, BTreeMap<i32, PartitionState>>,
    /// A cache, since most topics have the same settings and resolving them is slow.
    resolved: BTreeMap<TopicOverrides, TopicConfig>,
}

impl<'a> MetadataDraft<'a> {
    pub fn new(config: &'a BrokerConfig, image: &Image, log_ends: &'a mut LogEndReports) -> Self {
        let (commands, edited, resolved) = Default::default();
        Self { config, log_ends, image: image.clone(), commands, edited, resolved }
    }

    pub fn try_push(&mut self, command: MetadataCommand) -> Result<(), ControllerError> {
        self.image.apply(&command)?;
        self.commands.push(command);
        Ok(())
    }

    pub fn push(&mut self, command: MetadataCommand) {
        self.try_push(command).expect("the command was made for this image");
    }

    /// Changes one partition, and then reconciles its ISR and leader. If `change` fails, nothing changes.
    pub fn edit(
        &mut self,
        key: PartitionKey,
        change: impl FnOnce(&mut PartitionChange) -> Result<(), ControllerError>,
    ) -> Result<(), ControllerError> {
        let (Some(topic), Some(stored)) = (self.image.topic_by_id(key.topic), self.image.partition(key))
        else {
            return Err(ControllerError::new(
                ErrorCode::UnknownTopicOrPartition,
                "the partition does not exist",
            ));
        };
        if !self.resolved.contains_key(&topic.settings) {
            let live = self.config.dynamic(&self.image.policy().stored_for(None));
            self.resolved.insert(topic.settings.clone(), live.topic_defaults.resolve(&topic.settings)?);
        }
        let before = self.edited.get(&key.topic).and_then(|edited| edited.get(&key.index)).unwrap_or(stored);
        let mut partition = PartitionChange {
            key,
            topic,
            config: &self.resolved[&topic.settings],
            image: &self.image,
            log_ends: self.log_ends,
            state: before.clone(),
            raises_leader_epoch: false,
        };
        change(&mut partition)?;
        partition.reconcile();
        let PartitionChange { mut state, raises_leader_epoch, .. } = partition;
        state.leader_epoch.0 += i32::from(raises_leader_epoch);
        if state != *before {
            state.epoch = before.epoch.wrapping_add(1);
            self.edited.entry(key.topic).or_default().insert(key.index, state);
        }
        Ok(())
    }

    /// Skips partitions that do not exist.
    pub fn edit_each(
        &mut self,
        keys: impl IntoIterator<Item = PartitionKey>,
        change: impl Fn(&mut PartitionChange),
    ) {
        for key in keys {
            _ = self.edit(key, |partition| {
                change(partition);
                Ok(())
            });
        }
    }

    pub fn edit_all(&mut self, change: impl Fn(&mut PartitionChange)) {
        let image = self.image.clone();
        self.edit_each(image.topics().flat_map(|topic| partition_keys(topic)), change);
    }

    /// Edits only the topics that changed since `old`, or all topics if the brokers, the feature level or the
    /// dynamic settings changed.
    pub fn edit_changed(&mut self, old: Option<&Image>, change: impl Fn(&mut PartitionChange)) {
        let image = self.image.clone();
        let has_same_inputs = |old: &&Image| {
            old.brokers().eq(image.brokers())
                && old.feature_level() == image.feature_level()
                && old.policy().settings == image.policy().settings
        };
        let Some(old) = old.filter(has_same_inputs) else { return self.edit_all(change) };
        let changed = image.topics_changed_since(old).into_iter().filter_map(|id| image.topic_by_id(id));
        self.edit_each(changed.flat_map(|topic| partition_keys(topic)), change);
    }

    /// Updates the partitions' ISRs and leaders after a change to brokers or settings.
    pub fn reconcile(&mut self, keys: impl IntoIterator<Item = PartitionKey>) {
        self.edit_each(keys, |_| {});
    }

    pub fn reconcile_all(&mut self) {
        self.edit_all(|_| {});
    }

    /// Turns the edits so far into commands.
    pub fn flush(&mut self) {
        for (id, changed) in mem::take(&mut self.edited) {
            self.push(MetadataCommand::SetPartitions { id, changed: changed.into_iter().collect() });
        }
    }

    pub fn finish(mut self) -> Vec<MetadataCommand> {
        self.flush();
        self.commands
    }
}

pub fn partition_keys(topic: &Topic) -> impl Iterator<Item = PartitionKey> + use<> {
    let id = topic.id;
    (0..).take(topic.partitions.len()).map(move |index| PartitionKey { topic: id, index })
}
