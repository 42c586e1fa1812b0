//! The metadata image: the state that results from applying the commands in order.
//!
//! Its maps are persistent: a clone is O(1), and a change copies O(log n) and leaves older clones unchanged.

mod changes;
mod replica_counts;
mod snapshot;
mod succession;

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use rpds::{QueueSync, RedBlackTreeMapSync, RedBlackTreeSetSync};

use super::{Broker, MetadataCommand, MetadataError, PartitionState, Policy, Topic};
use crate::config::{self, DynamicSettings, REASSIGNMENT_RATE, TopicOverrides};
use crate::protocol::types::{
    FeatureLevel, KafkaFeature, NodeId, PartitionKey, ProducerId, TopicId, TopicName,
};
use changes::TopicChangeHistory;
use replica_counts::ReplicaCounts;
pub use replica_counts::ReplicaRole;
pub use succession::{LEADER_EPOCH_MARGIN, Lineage, Succession};

pub(super) const REMEMBERED_DELETIONS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    version: u64,
    feature_level: FeatureLevel,
    cluster_id: Option<Arc<str>>,
    lineage: Arc<Lineage>,
    voters: Arc<BTreeSet<NodeId>>,
    brokers: RedBlackTreeMapSync<NodeId, Broker>,
    move_bytes_per_second: Option<u64>,
    policy: Arc<Policy>,
    by_name: RedBlackTreeMapSync<TopicName, Arc<Topic>>,
    by_id: RedBlackTreeMapSync<TopicId, Arc<Topic>>,
    by_collision_key: RedBlackTreeMapSync<String, TopicName>,
    partition_count: usize,
    replica_counts: ReplicaCounts,
    changes: TopicChangeHistory,
    next_producer_id: ProducerId,
    deleted: RedBlackTreeSetSync<TopicId>,
    deletion_order: QueueSync<TopicId>,
}

impl Image {
    /// On an error nothing has changed.
    pub fn apply(&mut self, command: &MetadataCommand) -> Result<(), MetadataError> {
        if !matches!(command, MetadataCommand::RaiseFeatureLevel(_)) {
            self.require_feature_level(command.required_level())?;
        }
        match command {
            MetadataCommand::RaiseFeatureLevel(level) => self.feature_level = self.feature_level.max(*level),
            MetadataCommand::Format { cluster_id, voters } => self.format(cluster_id, voters)?,
            MetadataCommand::CreateTopic { name, id, replicas, settings } => {
                self.create_topic(name, *id, replicas, settings)?
            }
            MetadataCommand::CreatePartitions { id, replicas } => self.create_partitions(*id, replicas)?,
            MetadataCommand::DeleteTopic { id } => self.delete_topic(*id)?,
            MetadataCommand::ConfigureTopic { id, settings } => {
                self.change_topic(*id, |topic| topic.settings.clone_from(settings))?
            }
            MetadataCommand::RaiseLeaderEpoch { id, epoch } => self.change_topic(*id, |topic| {
                for each in topic.partitions.iter_mut().filter(|each| each.leader_epoch < *epoch) {
                    (each.leader_epoch, each.epoch) = (*epoch, each.epoch + 1);
                }
            })?,
            MetadataCommand::ReserveProducerIds { next } => self.reserve_producer_ids(*next)?,
            MetadataCommand::SetBroker(broker) => self.brokers.insert_mut(broker.id, broker.clone()),
            MetadataCommand::RemoveBroker(node) => _ = self.brokers.remove_mut(node),
            MetadataCommand::SetPartitions { id, changed } => self.set_partitions(*id, changed)?,
            MetadataCommand::SetBucketWriters(writers) => {
                Arc::make_mut(&mut self.lineage).bucket_writers.clone_from(writers)
            }
            MetadataCommand::SetVoters(voters) => self.set_voters(voters)?,
            MetadataCommand::SetMoveRate(rate) => self.move_bytes_per_second = *rate,
            MetadataCommand::ChangePolicy(changes) => {
                changes.iter().for_each(|change| Arc::make_mut(&mut self.policy).apply(change))
            }
        }
        self.version += 1;
        Ok(())
    }

    /// How many commands have been applied.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn feature_level(&self) -> FeatureLevel {
        self.feature_level
    }

    /// Fails if the cluster's feature level is below `needed`.
    pub fn require_feature_level(&self, needed: FeatureLevel) -> Result<(), MetadataError> {
        let current = self.feature_level;
        (needed <= current).then_some(()).ok_or(MetadataError::LevelTooLow { needed, current })
    }

    /// A feature is off until every node has it.
    pub fn level_of(&self, feature: KafkaFeature) -> i16 {
        let chosen = self.policy().features.get(&feature).copied();
        if self.feature_level.is_first() { 0 } else { chosen.unwrap_or(feature.max_level()) }
    }

    /// In id order, including fenced brokers.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values()
    }

    /// The nodes that may hold replicas.
    pub fn data_brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers().filter(|broker| !broker.is_controller_only())
    }

    /// How many brokers new topics can count on, although some may still be starting. Those are the voters,
    /// unless the voters hold no replicas. Then `expected` limits how many are awaited.
    pub fn planned_broker_count(&self, expected: usize) -> usize {
        match self.voters().iter().filter_map(|voter| self.broker(*voter)).any(Broker::is_controller_only) {
            true => self.data_brokers().count().max(self.voters().len().min(expected)),
            false => self.voters().len(),
        }
    }

    pub fn broker(&self, node: NodeId) -> Option<&Broker> {
        self.brokers.get(&node)
    }

    /// The desired voters. Raft's membership may not match them yet.
    pub fn voters(&self) -> &BTreeSet<NodeId> {
        &self.voters
    }

    pub fn move_bytes_per_second(&self) -> Option<u64> {
        self.move_bytes_per_second
    }

    /// The node's reassignment throttle. A rate set for the node overrides the cluster's.
    pub fn reassignment_rate_of(&self, node: NodeId) -> Option<u64> {
        config::reassignment_rate(&self.policy.settings_of(Some(node))).or(self.move_bytes_per_second)
    }

    /// The dynamic settings of one node, or with `None` the cluster-wide ones. Adds the cluster's
    /// reassignment throttle, which is stored separately.
    pub fn settings_of(&self, node: Option<NodeId>) -> DynamicSettings {
        let (mut settings, rate) = (self.policy.settings_of(node), self.move_bytes_per_second);
        settings.extend(
            rate.filter(|_| node.is_none()).map(|rate| (REASSIGNMENT_RATE.to_owned(), rate.to_string())),
        );
        settings
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn partition(&self, key: PartitionKey) -> Option<&PartitionState> {
        self.topic_by_id(key.topic)?.partitions.get(usize::try_from(key.index).ok()?)
    }

    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.as_deref()
    }

    pub fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// In name order.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        #[cfg(test)]
        self.changes.walked.fetch_add(self.topic_count(), std::sync::atomic::Ordering::Relaxed);
        self.by_name.values()
    }

    /// In name order, from this name on.
    pub fn topics_from(&self, first: &str) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.range::<str, _>((Bound::Included(first), Bound::Unbounded)).map(|(_, topic)| topic)
    }

    pub fn topic_count(&self) -> usize {
        self.by_id.size()
    }

    /// The total over all topics.
    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// The first id that no reservation covers.
    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    /// If `true`, the topic's data may be removed. `false` proves nothing, since only recent deletions are
    /// remembered.
    pub fn was_deleted(&self, id: TopicId) -> bool {
        self.deleted.contains(&id)
    }

    /// Another topic whose name differs from this only in '.' against '_'. Kafka refuses such pairs.
    fn colliding_name(&self, name: &TopicName) -> Option<&TopicName> {
        self.by_collision_key.get(&collision_key(name)).filter(|existing| *existing != name)
    }

    fn format(&mut self, cluster_id: &str, voters: &[NodeId]) -> Result<(), MetadataError> {
        if let Some(existing) = self.cluster_id() {
            return Err(MetadataError::AlreadyFormatted(existing.to_owned()));
        }
        self.set_voters(voters)?;
        self.cluster_id = Some(cluster_id.into());
        Ok(())
    }

    fn set_voters(&mut self, voters: &[NodeId]) -> Result<(), MetadataError> {
        if voters.is_empty() {
            return Err(MetadataError::NoVoters);
        }
        self.voters = Arc::new(voters.iter().copied().collect());
        Ok(())
    }

    fn set_partitions(
        &mut self,
        id: TopicId,
        changed: &[(i32, PartitionState)],
    ) -> Result<(), MetadataError> {
        let mut topic = self.clone_topic(id)?;
        for (index, state) in changed {
            let slot = usize::try_from(*index).ok().and_then(|index| topic.partitions.get_mut(index));
            slot.ok_or(MetadataError::UnknownPartition(*index))?.clone_from(state);
        }
        self.store(topic);
        Ok(())
    }

    fn create_topic(
        &mut self,
        name: &TopicName,
        id: TopicId,
        replicas: &[Vec<NodeId>],
        settings: &TopicOverrides,
    ) -> Result<(), MetadataError> {
        if self.topic(name).is_some() {
            return Err(MetadataError::TopicExists(name.clone()));
        }
        if let Some(existing) = self.colliding_name(name) {
            return Err(MetadataError::NameCollides { name: name.clone(), existing: existing.clone() });
        }
        // On the wire the nil id means "no id".
        if id.0.is_nil() || self.by_id.contains_key(&id) || self.was_deleted(id) {
            return Err(MetadataError::TopicIdTaken(id));
        }
        let partitions = new_partitions(0, replicas, self.version + 1)?;
        self.add(Topic { name: name.clone(), id, settings: settings.clone(), partitions });
        Ok(())
    }

    fn add(&mut self, topic: Topic) {
        self.partition_count += topic.partitions.len();
        self.by_collision_key.insert_mut(collision_key(&topic.name), topic.name.clone());
        self.store(topic);
    }

    fn create_partitions(&mut self, id: TopicId, replicas: &[Vec<NodeId>]) -> Result<(), MetadataError> {
        let mut topic = self.clone_topic(id)?;
        topic.partitions.extend(new_partitions(topic.partitions.len(), replicas, self.version + 1)?);
        self.partition_count += replicas.len();
        self.store(topic);
        Ok(())
    }

    fn change_topic(&mut self, id: TopicId, change: impl FnOnce(&mut Topic)) -> Result<(), MetadataError> {
        let mut topic = self.clone_topic(id)?;
        change(&mut topic);
        self.store(topic);
        Ok(())
    }

    fn delete_topic(&mut self, id: TopicId) -> Result<(), MetadataError> {
        let topic = self.topic_by_id(id).ok_or(MetadataError::UnknownTopicId(id))?.clone();
        self.by_id.remove_mut(&id);
        self.by_name.remove_mut(&topic.name);
        self.by_collision_key.remove_mut(&collision_key(&topic.name));
        self.partition_count -= topic.partitions.len();
        self.replica_counts.update(&topic.partitions, &[]);
        self.changes.record(self.version + 1, id, self.topic_count());
        self.deleted.insert_mut(id);
        self.deletion_order.enqueue_mut(id);
        if self.deletion_order.len() > REMEMBERED_DELETIONS
            && let Some(oldest) = self.deletion_order.peek()
        {
            self.deleted.remove_mut(oldest);
            self.deletion_order.dequeue_mut();
        }
        Ok(())
    }

    fn reserve_producer_ids(&mut self, next: ProducerId) -> Result<(), MetadataError> {
        if next <= self.next_producer_id {
            return Err(MetadataError::ProducerIdsReused { current: self.next_producer_id, next });
        }
        self.next_producer_id = next;
        Ok(())
    }

    /// Returns a copy to change and then pass to [`Self::store`].
    fn clone_topic(&self, id: TopicId) -> Result<Topic, MetadataError> {
        self.topic_by_id(id).map(|topic| Topic::clone(topic)).ok_or(MetadataError::UnknownTopicId(id))
    }

    fn store(&mut self, topic: Topic) {
        let old = self.by_id.get(&topic.id).map_or(&[][..], |old| &old.partitions);
        self.replica_counts.update(old, &topic.partitions);
        self.changes.record(self.version + 1, topic.id, self.topic_count());
        let topic = Arc::new(topic);
        self.by_name.insert_mut(topic.name.clone(), topic.clone());
        self.by_id.insert_mut(topic.id, topic);
    }
}

fn collision_key(name: &TopicName) -> String {
    name.replace('.', "_")
}

fn new_partitions(
    existing: usize,
    replicas: &[Vec<NodeId>],
    version: u64,
) -> Result<Vec<PartitionState>, MetadataError> {
    if replicas.is_empty() || i32::try_from(existing + replicas.len()).is_err() {
        return Err(MetadataError::PartitionCount);
    }
    let partition = |(index, nodes): (usize, &Vec<NodeId>)| {
        let distinct: BTreeSet<_> = nodes.iter().filter(|node| node.0 >= 0).collect();
        if nodes.is_empty() || distinct.len() < nodes.len() {
            return Err(MetadataError::Replicas(index));
        }
        Ok(PartitionState::new(nodes.clone(), version))
    };
    (existing..).zip(replicas).map(partition).collect()
}
