//! Creating, configuring and deleting topics, and adding partitions. A request that has already taken effect
//! may be retried.

use std::sync::Arc;

use super::draft::{MetadataDraft, partition_keys};
use super::placement::{assign_replicas, check_manual_assignment, invalid_assignment};
use super::{ControllerError, ReplicaAssignment};
use crate::cluster::metadata::{MetadataCommand, MetadataError, Topic};
use crate::config::{BUCKET_URL, TopicKind, TopicOverrides, USES_BUCKET};
use crate::protocol::types::{ErrorCode, NodeId, SCHEMAS_TOPIC, TopicId, TopicName};

impl MetadataDraft<'_> {
    pub fn create_topic(
        &mut self,
        name: TopicName,
        id: TopicId,
        placement: ReplicaAssignment,
        settings: TopicOverrides,
    ) -> Result<(), ControllerError> {
        match self.image.topic(&name) {
            _ if self.image.was_deleted(id) => return Ok(()),
            Some(existing) if existing.id == id => return Ok(()),
            Some(_) => return Err(MetadataError::TopicExists(name).into()),
            None => {}
        }
        self.check_bucket(&settings)?;
        self.config.topic_defaults.resolve(&settings)?;
        let replicas = match placement {
            ReplicaAssignment::Automatic { partitions, replicas } => {
                self.check_partition_limit(partitions)?;
                assign_replicas(&self.image, id, partitions, replicas)?
            }
            ReplicaAssignment::Manual(given) => {
                self.check_partition_limit(given.len())?;
                check_manual_assignment(&self.image, &given, given[0].len())?;
                given
            }
        };
        self.change_topic(id, MetadataCommand::CreateTopic { name, id, replicas, settings })
    }

    pub fn create_partitions(
        &mut self,
        id: TopicId,
        count: usize,
        given: Option<Vec<Vec<NodeId>>>,
    ) -> Result<(), ControllerError> {
        if self.topic(id)?.name.is_internal() {
            let message = "an internal topic's number of partitions cannot change, since it determines each key's partition";
            return Err(ControllerError::new(ErrorCode::InvalidRequest, message));
        }
        if *self.topic(id)?.name == *SCHEMAS_TOPIC {
            return Err(ControllerError::new(
                ErrorCode::InvalidRequest,
                "a schema registry needs its topic to have one partition",
            ));
        }
        let partitions = &self.topic(id)?.partitions;
        if count <= partitions.len() {
            let message = format!(
                "the topic has {} partitions already, and the number can only grow",
                partitions.len()
            );
            return Err(ControllerError::new(ErrorCode::InvalidPartitions, message));
        }
        let (added, factor) = (count - partitions.len(), partitions[0].target_replicas().len());
        if let Some(given) = &given {
            if given.len() != added {
                return Err(invalid_assignment("each new partition needs one assignment"));
            }
            check_manual_assignment(&self.image, given, factor)?;
        }
        self.check_partition_limit(added)?;
        let replicas = given.map_or_else(|| assign_replicas(&self.image, id, added, factor), Ok)?;
        self.change_topic(id, MetadataCommand::CreatePartitions { id, replicas })
    }

    pub fn configure_topic(
        &mut self,
        id: TopicId,
        expected: &TopicOverrides,
        settings: TopicOverrides,
    ) -> Result<(), ControllerError> {
        let current = &self.topic(id)?.settings;
        if *current == settings {
            return Ok(());
        }
        if current != expected {
            let message = "the topic's settings have changed meanwhile. Try again";
            return Err(ControllerError::new(ErrorCode::InvalidUpdateVersion, message));
        }
        if current.get(USES_BUCKET) != settings.get(USES_BUCKET) {
            self.check_bucket(&settings)?;
        }
        let defaults = &self.config.topic_defaults;
        let kind = defaults.resolve(current).map_or(TopicKind::Ordinary, |config| config.kind);
        kind.check_change_to(defaults.resolve(&settings)?.kind)
            .map_err(|message| ControllerError::new(ErrorCode::InvalidConfig, message))?;
        self.change_topic(id, MetadataCommand::ConfigureTopic { id, settings })
    }

    pub fn delete_topic(&mut self, id: TopicId) -> Result<(), ControllerError> {
        if !self.image.was_deleted(id) {
            if self.topic(id)?.name.is_internal() {
                let message =
                    "this topic holds committed offsets or open transactions, and cannot be deleted";
                return Err(ControllerError::new(ErrorCode::InvalidRequest, message));
            }
            self.push(MetadataCommand::DeleteTopic { id });
        }
        Ok(())
    }

    /// Also reconciles the partitions in the same entry: new replicas may be on fenced nodes, and a lower
    /// minimum ISR may clear the eligible leader replicas.
    fn change_topic(&mut self, id: TopicId, command: MetadataCommand) -> Result<(), ControllerError> {
        self.try_push(command)?;
        self.reconcile(partition_keys(self.topic(id)?));
        Ok(())
    }

    fn topic(&self, id: TopicId) -> Result<&Arc<Topic>, ControllerError> {
        let unknown = || ControllerError::new(ErrorCode::UnknownTopicOrPartition, "the topic does not exist");
        self.image.topic_by_id(id).ok_or_else(unknown)
    }

    /// A topic that asks for the bucket must not believe that it has one.
    fn check_bucket(&self, settings: &TopicOverrides) -> Result<(), ControllerError> {
        let wants_bucket = settings.get(USES_BUCKET).is_some_and(|it| it.trim().eq_ignore_ascii_case("true"));
        if wants_bucket && self.config.bucket.is_none() {
            let message = format!("{USES_BUCKET}=true needs a bucket, and the brokers have no {BUCKET_URL}");
            return Err(ControllerError::new(ErrorCode::InvalidConfig, message));
        }
        Ok(())
    }

    fn check_partition_limit(&self, added: usize) -> Result<(), ControllerError> {
        if added == 0 {
            return Err(ControllerError::new(
                ErrorCode::InvalidPartitions,
                "a topic needs at least one partition",
            ));
        }
        let (wanted, limit) =
            (self.image.partition_count().saturating_add(added), self.config.max_partitions);
        if wanted > limit {
            let message =
                format!("the cluster would have {wanted} partitions, and max.partitions is {limit}");
            return Err(ControllerError::new(ErrorCode::PolicyViolation, message));
        }
        Ok(())
    }
}
