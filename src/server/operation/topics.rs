//! Creating, deleting and describing topics.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{BrokerId, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest};

use super::{OperationSession, REQUEST_TIMEOUT, check, millis, single_result, text};
use crate::config::{HostPort, LOG_STORAGE};
use crate::protocol::types::Error;

/// A topic to create. Anything that is not set uses the broker's default.
#[derive(Clone, Debug)]
pub struct NewTopic {
    name: String,
    partitions: i32,
    replicas: i16,
    settings: Vec<(String, String)>,
}

impl NewTopic {
    /// A topic with the broker's defaults.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), partitions: -1, replicas: -1, settings: Vec::new() }
    }

    /// Sets the number of partitions.
    #[must_use]
    pub fn partitions(self, partitions: i32) -> Self {
        Self { partitions, ..self }
    }

    /// Sets the replication factor.
    #[must_use]
    pub fn replicas(self, replicas: i16) -> Self {
        Self { replicas, ..self }
    }

    /// Makes the topic hold blocks instead of records. Only a [`LogStorage`](crate::LogStorage) can write to
    /// it.
    #[must_use]
    pub fn log_storage(self) -> Self {
        self.set(LOG_STORAGE, true)
    }

    /// Sets one of the topic's settings, such as `retention.ms`.
    #[must_use]
    pub fn set(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.settings.push((key.into(), value.to_string()));
        self
    }
}

/// The cluster as one node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The nodes that are up.
    pub nodes: Vec<NodeInfo>,
    /// The topics, sorted by name.
    pub topics: Vec<TopicInfo>,
}

/// A broker of the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeInfo {
    /// Its `node.id`.
    pub id: i32,
    /// Where Kafka clients reach it, as `HOST:PORT`.
    pub address: String,
}

/// A topic and its partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its name.
    pub name: String,
    /// The partitions, by index.
    pub partitions: Vec<PartitionInfo>,
}

/// A partition's leader and replicas.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// The leader's node ID, if the partition has a leader.
    pub leader: Option<i32>,
    /// The IDs of the nodes that have a replica.
    pub replicas: Vec<i32>,
    /// The ISR: the replicas that have all committed records.
    pub in_sync: Vec<i32>,
}

impl OperationSession {
    pub async fn create_topic(&self, topic: NewTopic) -> Result<(), Error> {
        let setting = |(key, value): (String, String)| {
            CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
        };
        let wanted = CreatableTopic::default()
            .with_name(text(&topic.name).into())
            .with_num_partitions(topic.partitions)
            .with_replication_factor(topic.replicas)
            .with_configs(topic.settings.into_iter().map(setting).collect());
        let request =
            CreateTopicsRequest::default().with_topics(vec![wanted]).with_timeout_ms(millis(REQUEST_TIMEOUT));
        let result = single_result(self.call(7, request).await?.topics)?;
        check(result.error_code, result.error_message, || format!("creating topic {:?}", topic.name))
    }

    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![text(name).into()])
            .with_timeout_ms(millis(REQUEST_TIMEOUT));
        let result = single_result(self.call(5, request).await?.responses)?;
        check(result.error_code, result.error_message, || format!("deleting topic {name:?}"))
    }

    /// Describes the named topics, which must all exist, or all topics if `names` is `None`.
    pub async fn metadata(&self, names: Option<&[String]>) -> Result<Metadata, Error> {
        let (nodes, topics) = self.look_up(names).await?;
        Ok(Metadata { nodes, topics: topics.into_iter().collect::<Result<_, _>>()? })
    }

    pub(super) async fn look_up(
        &self,
        names: Option<&[String]>,
    ) -> Result<(Vec<NodeInfo>, Vec<Result<TopicInfo, Error>>), Error> {
        let named = |name: &String| MetadataRequestTopic::default().with_name(Some(text(name).into()));
        let request =
            MetadataRequest::default().with_topics(names.map(|names| names.iter().map(named).collect()));
        let response = self.call(9, request.with_allow_auto_topic_creation(false)).await?;
        let nodes = response.brokers.into_iter().map(|broker| NodeInfo {
            id: broker.node_id.0,
            address: HostPort { host: broker.host.to_string(), port: broker.port as u16 }.to_string(),
        });
        let ids = |nodes: Vec<BrokerId>| nodes.into_iter().map(|node| node.0).collect();
        let topics = response.topics.into_iter().map(|topic| {
            let name = topic.name.unwrap_or_default().to_string();
            check(topic.error_code, None, || format!("looking up topic {name:?}"))?;
            let partitions = topic.partitions.into_iter().map(|partition| PartitionInfo {
                leader: Some(partition.leader_id.0).filter(|&id| id >= 0),
                replicas: ids(partition.replica_nodes),
                in_sync: ids(partition.isr_nodes),
            });
            Ok(TopicInfo { name, partitions: partitions.collect() })
        });
        Ok((nodes.collect(), topics.collect()))
    }
}
