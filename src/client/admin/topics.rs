//! Admin requests for topics: creating, describing, configuring and deleting them, and adding partitions.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest,
};
use serde::Serialize;

use crate::client::requests::topic::wire_name;
use crate::client::{ClientError, ClusterClient, PartitionName, PartitionPlacement, SettingsOwner};
use crate::protocol::types::{ErrorCode, TopicName};

const DELETE_STATES_SINCE: i16 = 6;

pub struct NewTopic {
    pub name: TopicName,
    /// -1 leaves it to the broker.
    pub partitions: i32,
    /// `None` leaves it to the broker.
    pub replicas: Option<i16>,
    pub configs: Vec<(String, String)>,
}

pub struct TopicDescription {
    pub name: String,
    pub is_internal: bool,
    pub partitions: BTreeMap<i32, PartitionPlacement>,
}

#[derive(Serialize)]
pub struct TopicSummary {
    pub topic: String,
    pub partitions: usize,
    pub replicas: usize,
    pub under_replicated: usize,
    pub offline: usize,
    pub internal: bool,
    /// Of one replica of each partition, on the nodes' disks. `None` unless every partition's size is known.
    pub size_bytes: Option<u64>,
}

impl TopicDescription {
    pub fn partition_names(&self) -> impl Iterator<Item = PartitionName> {
        self.partitions.keys().map(|&partition| PartitionName { topic: self.name.clone(), partition })
    }

    pub fn summary(&self, sizes: &BTreeMap<PartitionName, u64>) -> TopicSummary {
        let partitions = || self.partitions.values();
        TopicSummary {
            topic: self.name.clone(),
            partitions: partitions().count(),
            // A partition that is being reassigned has extra replicas, so take the minimum.
            replicas: partitions().map(|it| it.replicas.len()).min().unwrap_or_default(),
            under_replicated: partitions().filter(|it| it.isr.len() < it.replicas.len()).count(),
            offline: partitions().filter(|it| it.leader.is_none()).count(),
            internal: self.is_internal,
            size_bytes: self.partition_names().map(|name| sizes.get(&name).copied()).sum(),
        }
    }
}

pub struct TopicChange {
    /// The new count.
    pub partitions: Option<i32>,
    /// `None` goes back to the broker's value.
    pub settings: Vec<(String, Option<String>)>,
}

impl ClusterClient {
    /// Creates a topic, and returns whether it is new.
    pub fn create_topic(&mut self, topic: &NewTopic) -> Result<bool, ClientError> {
        let configs = topic.configs.iter().cloned().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
        });
        let wanted = CreatableTopic::default()
            .with_name(wire_name(&topic.name))
            .with_num_partitions(topic.partitions)
            .with_replication_factor(topic.replicas.unwrap_or(-1))
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![wanted])
            .with_timeout_ms(self.options.broker_timeout_ms());
        let response = self.bootstrap.call(&request)?;
        let result = response.topics.first().ok_or_else(|| self.omitted(&topic.name))?;
        if result.error_code == ErrorCode::TopicAlreadyExists.code() {
            return Ok(false);
        }
        let action = || format!("creating topic {}", topic.name);
        ClientError::check(result.error_code, result.error_message.as_ref(), action).map(|()| true)
    }

    /// Describes one topic, which must exist, or all topics sorted by name.
    pub fn describe_topics(
        &mut self,
        only: Option<&TopicName>,
    ) -> Result<Vec<TopicDescription>, ClientError> {
        let wanted = only.map(|name| vec![MetadataRequestTopic::default().with_name(Some(wire_name(name)))]);
        let request = MetadataRequest::default().with_topics(wanted).with_allow_auto_topic_creation(false);
        let response = self.bootstrap.call(&request)?;
        ClientError::check(response.error_code, None, || "listing the topics".into())?;
        let mut topics = Vec::new();
        for topic in response.topics {
            let name = topic.name.unwrap_or_default().to_string();
            ClientError::check(topic.error_code, None, || format!("looking up topic {name:?}"))?;
            let partitions =
                topic.partitions.iter().map(|it| (it.partition_index, PartitionPlacement::of(it)));
            topics.push(TopicDescription {
                name,
                is_internal: topic.is_internal,
                partitions: partitions.collect(),
            });
        }
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// A change may take two requests, so both are validated before either is applied.
    pub fn alter_topic(&mut self, name: &TopicName, change: &TopicChange) -> Result<(), ClientError> {
        for validate_only in [true, false] {
            if !change.settings.is_empty() {
                self.configure(SettingsOwner::Topic(name), &change.settings, validate_only)?;
            }
            if let Some(count) = change.partitions {
                self.add_partitions(name, count, validate_only)?;
            }
        }
        Ok(())
    }

    fn add_partitions(
        &mut self,
        name: &TopicName,
        count: i32,
        validate_only: bool,
    ) -> Result<(), ClientError> {
        let topic = CreatePartitionsTopic::default()
            .with_name(wire_name(name))
            .with_count(count)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.options.broker_timeout_ms())
            .with_validate_only(validate_only);
        let response = self.bootstrap.call(&request)?;
        let result = self.single_result(response.results)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), || {
            format!("adding partitions to topic {name}")
        })
    }

    pub fn delete_topic(&mut self, name: &TopicName) -> Result<(), ClientError> {
        let mut request = DeleteTopicsRequest::default().with_timeout_ms(self.options.broker_timeout_ms());
        if self.bootstrap.sender.version::<DeleteTopicsRequest>()? >= DELETE_STATES_SINCE {
            request.topics.push(DeleteTopicState::default().with_name(Some(wire_name(name))));
        } else {
            request.topic_names.push(wire_name(name));
        }
        let response = self.bootstrap.call(&request)?;
        let result = self.single_result(response.responses)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), || {
            format!("deleting topic {name}")
        })
    }
}
