//! An operator's requests about topics: listing, growing, configuring and deleting them.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest, MetadataRequest,
};
use serde::Serialize;

use super::topic::wire_name;
use super::{ClientError, Cluster, Placement};
use crate::types::{NodeId, TopicName};

const TOPIC_RESOURCE: i8 = 2;
const SET_ON_THE_TOPIC: i8 = 1;
const DELETE_STATES_SINCE: i16 = 6;

pub struct TopicLayout {
    pub name: String,
    pub is_internal: bool,
    pub partitions: BTreeMap<i32, Placement>,
}

#[derive(Serialize)]
pub struct TopicSetting {
    pub value: Option<String>,
    /// Whether it is set on the topic, and not inherited from the broker.
    pub own: bool,
}

pub struct TopicChange {
    /// The new count.
    pub partitions: Option<i32>,
    /// `None` goes back to the broker's value.
    pub settings: Vec<(String, Option<String>)>,
}

impl Cluster {
    /// Of one topic, which must exist, or of all by name.
    pub fn layouts(&mut self, only: Option<&TopicName>) -> Result<Vec<TopicLayout>, ClientError> {
        let wanted = only.map(|name| vec![MetadataRequestTopic::default().with_name(Some(wire_name(name)))]);
        let request = MetadataRequest::default().with_topics(wanted).with_allow_auto_topic_creation(false);
        let reply = self.bootstrap.call(&request)?;
        ClientError::check(reply.error_code, None, || "listing the topics".into())?;
        let nodes = |ids: &[BrokerId]| ids.iter().map(|id| NodeId(id.0)).collect();
        let mut layouts = Vec::new();
        for topic in reply.topics {
            let name = topic.name.unwrap_or_default().to_string();
            ClientError::check(topic.error_code, None, || format!("looking up topic {name:?}"))?;
            let partitions = topic.partitions.iter().map(|it| {
                let leader = (it.leader_id.0 >= 0).then_some(NodeId(it.leader_id.0));
                let (replicas, isr) = (nodes(&it.replica_nodes), nodes(&it.isr_nodes));
                (it.partition_index, Placement { leader, replicas, isr })
            });
            layouts.push(TopicLayout {
                name,
                is_internal: topic.is_internal,
                partitions: partitions.collect(),
            });
        }
        layouts.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(layouts)
    }

    pub fn topic_settings(
        &mut self,
        name: &TopicName,
    ) -> Result<BTreeMap<String, TopicSetting>, ClientError> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(wire_name(name).0)
            .with_configuration_keys(None);
        let reply = self.bootstrap.call(&DescribeConfigsRequest::default().with_resources(vec![resource]))?;
        let result = self.sole(reply.results)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), || {
            format!("reading the settings of topic {name}")
        })?;
        let settings = result.configs.into_iter().map(|it| {
            let (value, own) =
                (it.value.map(|value| value.to_string()), it.config_source == SET_ON_THE_TOPIC);
            (it.name.to_string(), TopicSetting { value, own })
        });
        Ok(settings.collect())
    }

    /// It takes two requests, so both are checked before either is made.
    pub fn alter_topic(&mut self, name: &TopicName, change: &TopicChange) -> Result<(), ClientError> {
        for is_trial in [true, false] {
            if !change.settings.is_empty() {
                self.configure(name, &change.settings, is_trial)?;
            }
            if let Some(count) = change.partitions {
                self.grow(name, count, is_trial)?;
            }
        }
        Ok(())
    }

    fn configure(
        &mut self,
        name: &TopicName,
        settings: &[(String, Option<String>)],
        is_trial: bool,
    ) -> Result<(), ClientError> {
        const SET: i8 = 0;
        const DELETE: i8 = 1;
        let configs = settings.iter().cloned().map(|(key, value)| {
            AlterableConfig::default()
                .with_name(key.into())
                .with_config_operation(if value.is_some() { SET } else { DELETE })
                .with_value(value.map(Into::into))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(wire_name(name).0)
            .with_configs(configs.collect());
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource])
            .with_validate_only(is_trial);
        let reply = self.bootstrap.call(&request)?;
        let result = self.sole(reply.responses)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), || {
            format!("changing the settings of topic {name}")
        })
    }

    fn grow(&mut self, name: &TopicName, count: i32, is_trial: bool) -> Result<(), ClientError> {
        let topic = CreatePartitionsTopic::default()
            .with_name(wire_name(name))
            .with_count(count)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.options.broker_timeout_ms())
            .with_validate_only(is_trial);
        let reply = self.bootstrap.call(&request)?;
        let result = self.sole(reply.results)?;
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
        let reply = self.bootstrap.call(&request)?;
        let result = self.sole(reply.responses)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), || {
            format!("deleting topic {name}")
        })
    }

    /// The one result of a request about one thing.
    pub(super) fn sole<T>(&self, results: Vec<T>) -> Result<T, ClientError> {
        let omitted = || self.bootstrap.receiver.peer.protocol_error("its reply has no result");
        results.into_iter().next().ok_or_else(omitted)
    }
}
