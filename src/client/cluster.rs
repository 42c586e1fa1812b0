//! Questions about the whole cluster, asked through the bootstrap broker.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{CreateTopicsRequest, InitProducerIdRequest, MetadataRequest};

use super::topic::wire_name;
use super::{Boundary, ClientError, Connection, Limits, Topic};
use crate::types::{ErrorCode, Offset, ProducerId, TopicId, TopicName};

const RETRY_PAUSE: Duration = Duration::from_millis(25);

pub struct NewTopic {
    pub name: TopicName,
    pub partitions: i32,
    /// `None` leaves it to the broker.
    pub replicas: Option<i16>,
    pub configs: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug)]
pub struct ProducerIdentity {
    pub id: ProducerId,
    pub epoch: i16,
}

pub struct Cluster {
    pub(super) bootstrap: Connection,
    pub(super) limits: Limits,
}

impl Cluster {
    pub fn connect(bootstrap: &str, limits: Limits) -> Result<Self, ClientError> {
        Ok(Self { bootstrap: Connection::open(bootstrap, limits)?, limits })
    }

    /// Opens a further connection, to one of a topic's leaders.
    pub fn open(&self, address: &str) -> Result<Connection, ClientError> {
        Connection::open(address, self.limits)
    }

    /// Creates a topic, and says whether it is new.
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
            .with_timeout_ms(self.limits.broker_timeout_ms());
        let reply = self.bootstrap.call(&request)?;
        let result = reply.topics.first().ok_or_else(|| self.omitted(&topic.name))?;
        if result.error_code == ErrorCode::TopicAlreadyExists.code() {
            return Ok(false);
        }
        let action = || format!("creating topic {}", topic.name);
        ClientError::check(result.error_code, result.error_message.as_ref(), action).map(|()| true)
    }

    /// Looks a topic up, without creating it. A partition with no leader is a retriable refusal.
    pub fn topic(&mut self, name: &TopicName) -> Result<Topic, ClientError> {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(wire_name(name)))]))
            .with_allow_auto_topic_creation(false);
        let reply = self.bootstrap.call(&request)?;
        let action = || format!("looking up topic {name}");
        ClientError::check(reply.error_code, None, action)?;
        let topic = reply.topics.first().ok_or_else(|| self.omitted(name))?;
        ClientError::check(topic.error_code, None, action)?;

        let leaderless =
            || ClientError::Refused { action: action(), code: ErrorCode::LeaderNotAvailable, message: None };
        let mut leaders = BTreeMap::<String, Vec<i32>>::new();
        for partition in &topic.partitions {
            let leader = reply.brokers.iter().find(|broker| broker.node_id == partition.leader_id);
            let leader = leader.ok_or_else(leaderless)?;
            leaders.entry(address(&leader.host, leader.port)).or_default().push(partition.partition_index);
        }
        if leaders.is_empty() {
            return Err(leaderless());
        }
        leaders.values_mut().for_each(|partitions| partitions.sort_unstable());
        Ok(Topic { name: name.clone(), id: TopicId(topic.topic_id), leaders })
    }

    /// Waits until every partition's leader serves it, which takes a moment after creation.
    pub fn await_topic(&mut self, name: &TopicName) -> Result<Topic, ClientError> {
        self.retrying(|cluster| {
            let topic = cluster.topic(name)?;
            cluster.offsets(&topic, Boundary::Latest)?;
            Ok(topic)
        })
    }

    /// Where each partition starts or ends.
    pub fn offsets(&self, topic: &Topic, boundary: Boundary) -> Result<BTreeMap<i32, Offset>, ClientError> {
        let mut offsets = BTreeMap::new();
        for (address, partitions) in &topic.leaders {
            offsets.append(&mut self.open(address)?.list_offsets(topic, partitions, boundary)?);
        }
        Ok(offsets)
    }

    /// A fresh identity for an idempotent producer.
    pub fn init_producer(&mut self) -> Result<ProducerIdentity, ClientError> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.retrying(|cluster| {
            let reply = cluster.bootstrap.call(&request)?;
            ClientError::check(reply.error_code, None, || "asking for a producer id".to_owned())?;
            Ok(ProducerIdentity { id: ProducerId(reply.producer_id.0), epoch: reply.producer_epoch })
        })
    }

    /// Repeats `attempt` while the broker refuses it with a retriable code, up to the time-out.
    pub(super) fn retrying<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let started = Instant::now();
        loop {
            match attempt(self) {
                Err(error)
                    if error.code().is_some_and(|code| code.is_retriable())
                        && started.elapsed() < self.limits.timeout =>
                {
                    thread::sleep(RETRY_PAUSE);
                }
                outcome => return outcome,
            }
        }
    }

    fn omitted(&self, name: &TopicName) -> ClientError {
        self.bootstrap.receiver.peer.protocol_error(format_args!("its reply omits topic {name}"))
    }
}

pub(super) fn address(host: &str, port: i32) -> String {
    if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}
