//! Creating, growing, configuring and deleting topics. A request that has taken effect may come again.

use std::sync::Arc;

use super::draft::{Draft, keys_of};
use super::placement::{check_given, invalid, spread};
use super::{Placement, Refused};
use crate::cluster::metadata::{Command, MetadataError, Topic};
use crate::config::{TopicKind, TopicOverrides};
use crate::protocol::types::{ErrorCode, NodeId, TopicId, TopicName};

impl Draft<'_> {
    pub fn create_topic(
        &mut self,
        name: TopicName,
        id: TopicId,
        placement: Placement,
        settings: TopicOverrides,
    ) -> Result<(), Refused> {
        match self.image.topic(&name) {
            _ if self.image.was_deleted(id) => return Ok(()),
            Some(existing) if existing.id == id => return Ok(()),
            Some(_) => return Err(MetadataError::TopicExists(name).into()),
            None => {}
        }
        self.config.topic_defaults.resolve(&settings)?;
        let replicas = match placement {
            Placement::Spread { partitions, replicas } => {
                self.check_room(partitions)?;
                spread(&self.image, id, partitions, replicas)?
            }
            Placement::Given(given) => {
                self.check_room(given.len())?;
                check_given(&self.image, &given, given[0].len())?;
                given
            }
        };
        self.change_topic(id, Command::CreateTopic { name, id, replicas, settings })
    }

    pub fn grow_topic(
        &mut self,
        id: TopicId,
        count: usize,
        given: Option<Vec<Vec<NodeId>>>,
    ) -> Result<(), Refused> {
        if self.topic(id)?.name.is_internal() {
            let message =
                "this topic's keys are placed by its number of partitions, which therefore cannot change";
            return Err(Refused::new(ErrorCode::InvalidRequest, message));
        }
        let partitions = &self.topic(id)?.partitions;
        if count <= partitions.len() {
            let message = format!(
                "the topic has {} partitions already, and the number can only grow",
                partitions.len()
            );
            return Err(Refused::new(ErrorCode::InvalidPartitions, message));
        }
        let (added, factor) = (count - partitions.len(), partitions[0].target_replicas().len());
        if let Some(given) = &given {
            if given.len() != added {
                return Err(invalid("each new partition needs one assignment"));
            }
            check_given(&self.image, given, factor)?;
        }
        self.check_room(added)?;
        let replicas = given.map_or_else(|| spread(&self.image, id, added, factor), Ok)?;
        self.change_topic(id, Command::CreatePartitions { id, replicas })
    }

    pub fn configure_topic(
        &mut self,
        id: TopicId,
        expected: &TopicOverrides,
        settings: TopicOverrides,
    ) -> Result<(), Refused> {
        let current = &self.topic(id)?.settings;
        if *current == settings {
            return Ok(());
        }
        if current != expected {
            let message = "the topic's settings have changed meanwhile. Try again";
            return Err(Refused::new(ErrorCode::InvalidUpdateVersion, message));
        }
        let defaults = &self.config.topic_defaults;
        let kind = defaults.resolve(current).map_or(TopicKind::Ordinary, |config| config.kind);
        kind.check_change_to(defaults.resolve(&settings)?.kind)
            .map_err(|message| Refused::new(ErrorCode::InvalidConfig, message))?;
        self.change_topic(id, Command::ConfigureTopic { id, settings })
    }

    pub fn delete_topic(&mut self, id: TopicId) -> Result<(), Refused> {
        if !self.image.was_deleted(id) {
            if self.topic(id)?.name.is_internal() {
                let message =
                    "this topic holds committed offsets or open transactions, and cannot be deleted";
                return Err(Refused::new(ErrorCode::InvalidRequest, message));
            }
            self.push(Command::DeleteTopic { id });
        }
        Ok(())
    }

    /// New replicas may be on fenced nodes, and a lower minimum ISR ends eligibility in the same entry.
    fn change_topic(&mut self, id: TopicId, command: Command) -> Result<(), Refused> {
        self.try_push(command)?;
        self.settle(keys_of(self.topic(id)?));
        Ok(())
    }

    fn topic(&self, id: TopicId) -> Result<&Arc<Topic>, Refused> {
        let unknown = || Refused::new(ErrorCode::UnknownTopicOrPartition, "the topic does not exist");
        self.image.topic_by_id(id).ok_or_else(unknown)
    }

    fn check_room(&self, added: usize) -> Result<(), Refused> {
        if added == 0 {
            return Err(Refused::new(ErrorCode::InvalidPartitions, "a topic needs at least one partition"));
        }
        let (wanted, limit) =
            (self.image.partition_count().saturating_add(added), self.config.max_partitions);
        if wanted > limit {
            let message =
                format!("the cluster would have {wanted} partitions, and max.partitions is {limit}");
            return Err(Refused::new(ErrorCode::PolicyViolation, message));
        }
        Ok(())
    }
}
