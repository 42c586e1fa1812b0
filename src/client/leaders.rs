//! Looking up who leads a topic's partitions, and asking those leaders for offsets.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{self, MetadataRequest};
use kafka_protocol::protocol::StrBytes;

use super::cluster::address;
use super::{Boundary, ClientError, Cluster};
use crate::protocol::types::{ErrorCode, Offset, TopicId, TopicName};

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    pub id: TopicId,
    /// The partitions that each broker leads, by its `HOST:PORT`. One without a leader is absent.
    pub leaders: BTreeMap<String, Vec<i32>>,
}

impl Topic {
    pub fn partition_count(&self) -> usize {
        self.leaders.values().map(Vec::len).sum()
    }

    /// Names a partition in messages.
    pub(super) fn label(&self, partition: i32) -> String {
        format!("{}-{partition}", self.name)
    }
}

impl Cluster {
    /// Looks a topic up, without creating it. A partition with no leader is a retriable refusal.
    pub fn topic(&mut self, name: &TopicName) -> Result<Topic, ClientError> {
        match self.look_up(name, false)? {
            (topic, offline) if offline.is_empty() && !topic.leaders.is_empty() => Ok(topic),
            _ => Err(leaderless(format!("looking up topic {name}"))),
        }
    }

    /// Also gives the partitions that have no leader.
    pub(super) fn look_up(
        &mut self,
        name: &TopicName,
        create: bool,
    ) -> Result<(Topic, Vec<i32>), ClientError> {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(wire_name(name)))]))
            .with_allow_auto_topic_creation(create);
        let reply = self.bootstrap.call(&request)?;
        self.brokers = reply.brokers.iter().map(|broker| address(&broker.host, broker.port)).collect();
        let action = || format!("looking up topic {name}");
        ClientError::check(reply.error_code, None, action)?;
        let topic = reply.topics.first().ok_or_else(|| self.omitted(name))?;
        ClientError::check(topic.error_code, None, action)?;

        let (mut leaders, mut offline) = (BTreeMap::<String, Vec<i32>>::new(), Vec::new());
        for partition in &topic.partitions {
            let leader = reply.brokers.iter().find(|broker| broker.node_id == partition.leader_id);
            leader
                .map_or(&mut offline, |leader| leaders.entry(address(&leader.host, leader.port)).or_default())
                .push(partition.partition_index);
        }
        leaders.values_mut().for_each(|partitions| partitions.sort_unstable());
        Ok((Topic { name: name.clone(), id: TopicId(topic.topic_id), leaders }, offline))
    }

    /// All of a topic's partitions, with a leader or not.
    pub fn partitions(&mut self, name: &TopicName) -> Result<BTreeSet<i32>, ClientError> {
        let (topic, offline) = self.reconnecting(|cluster| cluster.look_up(name, false))?;
        Ok(topic.leaders.into_values().flatten().chain(offline).collect())
    }

    /// A place in each of `partitions`. It waits for their leaders; the topic's others may be offline.
    pub fn await_offsets(
        &mut self,
        name: &TopicName,
        partitions: &BTreeSet<i32>,
        boundary: Boundary,
    ) -> Result<BTreeMap<i32, Offset>, ClientError> {
        self.reconnecting(|cluster| {
            let (offsets, failures) = cluster.reachable_offsets(name, partitions, boundary)?;
            failures.into_iter().next().map_or(Ok(offsets), Err)
        })
    }

    /// A place in those of `partitions` whose leaders answer now, and why the others have none.
    pub fn reachable_offsets(
        &mut self,
        name: &TopicName,
        partitions: &BTreeSet<i32>,
        boundary: Boundary,
    ) -> Result<(BTreeMap<i32, Offset>, Vec<ClientError>), ClientError> {
        let (topic, offline) = self.look_up(name, false)?;
        let (mut offsets, mut failures, mut unled) = (BTreeMap::new(), Vec::new(), partitions.clone());
        for (address, led) in &topic.leaders {
            let wanted: Vec<_> = led.iter().copied().filter(|partition| unled.remove(partition)).collect();
            if wanted.is_empty() {
                continue;
            }
            match self.open(address).and_then(|mut leader| leader.list_offsets(&topic, &wanted, boundary)) {
                Ok(mut found) => offsets.append(&mut found),
                Err(error) => failures.push(error),
            }
        }
        failures.extend(unled.into_iter().map(|partition| {
            let action = format!("listing the offsets of {}", topic.label(partition));
            if offline.contains(&partition) {
                return leaderless(action);
            }
            ClientError::Refused { action, code: ErrorCode::UnknownTopicOrPartition, message: None }
        }));
        Ok((offsets, failures))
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

    pub(super) fn omitted(&self, name: &TopicName) -> ClientError {
        self.bootstrap.receiver.peer.protocol_error(format_args!("its reply omits topic {name}"))
    }
}

fn leaderless(action: String) -> ClientError {
    ClientError::Refused { action, code: ErrorCode::LeaderNotAvailable, message: None }
}

pub(super) fn wire_name(name: &TopicName) -> messages::TopicName {
    StrBytes::from_string(name.to_string()).into()
}
