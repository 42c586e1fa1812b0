//! Looking up who leads a topic's partitions, and asking those leaders for offsets.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::topic::wire_name;
use crate::client::network::address::host_port;
use crate::client::{ClientError, ClusterClient, OffsetSpec, TopicMetadata};
use crate::protocol::types::{ErrorCode, Offset, TopicId, TopicName};

impl ClusterClient {
    /// Looks up a topic without creating it. A partition with no leader causes a retriable error.
    pub fn topic(&mut self, name: &TopicName) -> Result<TopicMetadata, ClientError> {
        match self.look_up(name, false)? {
            (topic, offline) if offline.is_empty() && !topic.leaders.is_empty() => Ok(topic),
            _ => Err(leaderless(format!("looking up topic {name}"))),
        }
    }

    /// Also returns the partitions that have no leader.
    pub(in crate::client) fn look_up(
        &mut self,
        name: &TopicName,
        create: bool,
    ) -> Result<(TopicMetadata, Vec<i32>), ClientError> {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(wire_name(name)))]))
            .with_allow_auto_topic_creation(create);
        let response = self.metadata(&request)?;
        let action = || format!("looking up topic {name}");
        ClientError::check(response.error_code, None, action)?;
        let topic = response.topics.first().ok_or_else(|| self.omitted(name))?;
        ClientError::check(topic.error_code, None, action)?;

        let (mut leaders, mut offline) = (BTreeMap::<String, Vec<i32>>::new(), Vec::new());
        for partition in &topic.partitions {
            let leader = response.brokers.iter().find(|broker| broker.node_id == partition.leader_id);
            leader
                .map_or(&mut offline, |leader| {
                    leaders.entry(host_port(&leader.host, leader.port)).or_default()
                })
                .push(partition.partition_index);
        }
        leaders.values_mut().for_each(|partitions| partitions.sort_unstable());
        Ok((TopicMetadata { name: name.clone(), id: TopicId(topic.topic_id), leaders }, offline))
    }

    /// Also remembers the brokers, to fail over to.
    pub(in crate::client) fn metadata(
        &mut self,
        request: &MetadataRequest,
    ) -> Result<MetadataResponse, ClientError> {
        let response = self.bootstrap.call(request)?;
        self.brokers = response.brokers.iter().map(|broker| host_port(&broker.host, broker.port)).collect();
        Ok(response)
    }

    /// All of a topic's partitions, with a leader or not.
    pub fn partitions(&mut self, name: &TopicName) -> Result<BTreeSet<i32>, ClientError> {
        let (topic, offline) = self.reconnecting(|cluster| cluster.look_up(name, false))?;
        Ok(topic.leaders.into_values().flatten().chain(offline).collect())
    }

    /// An offset in each of `partitions`. Waits for their leaders; the topic's other partitions may be
    /// offline.
    pub fn await_offsets(
        &mut self,
        name: &TopicName,
        partitions: &BTreeSet<i32>,
        spec: OffsetSpec,
    ) -> Result<BTreeMap<i32, Offset>, ClientError> {
        self.reconnecting(|cluster| {
            let (offsets, failures) = cluster.reachable_offsets(name, partitions, spec)?;
            failures.into_iter().next().map_or(Ok(offsets), Err)
        })
    }

    /// An offset in each of `partitions` whose leader responds now, and the errors for the others.
    pub fn reachable_offsets(
        &mut self,
        name: &TopicName,
        partitions: &BTreeSet<i32>,
        spec: OffsetSpec,
    ) -> Result<(BTreeMap<i32, Offset>, Vec<ClientError>), ClientError> {
        let (topic, offline) = self.reconnecting(|cluster| cluster.look_up(name, false))?;
        let (mut offsets, mut failures, mut remaining) = (BTreeMap::new(), Vec::new(), partitions.clone());
        for (address, led) in &topic.leaders {
            let wanted: Vec<_> =
                led.iter().copied().filter(|partition| remaining.remove(partition)).collect();
            if wanted.is_empty() {
                continue;
            }
            match self.open(address).and_then(|mut leader| leader.list_offsets(&topic, &wanted, spec)) {
                Ok(mut found) => offsets.append(&mut found),
                Err(error) => failures.push(error),
            }
        }
        failures.extend(remaining.into_iter().map(|partition| {
            let action = format!("listing the offsets of {}", topic.label(partition));
            if offline.contains(&partition) {
                return leaderless(action);
            }
            ClientError::Refused { action, code: ErrorCode::UnknownTopicOrPartition, message: None }
        }));
        Ok((offsets, failures))
    }

    /// Waits until every partition's leader serves it, which takes a moment after creation.
    pub fn await_topic(&mut self, name: &TopicName) -> Result<TopicMetadata, ClientError> {
        let serving = |cluster: &mut Self| {
            let topic = cluster.topic(name)?;
            cluster.offsets(&topic, OffsetSpec::Latest)?;
            Ok(topic)
        };
        self.retrying(|cluster| cluster.reconnecting(serving))
    }

    /// Where each partition starts or ends.
    pub fn offsets(
        &self,
        topic: &TopicMetadata,
        spec: OffsetSpec,
    ) -> Result<BTreeMap<i32, Offset>, ClientError> {
        let mut offsets = BTreeMap::new();
        for (address, partitions) in &topic.leaders {
            offsets.append(&mut self.open(address)?.list_offsets(topic, partitions, spec)?);
        }
        Ok(offsets)
    }

    pub(in crate::client) fn omitted(&self, name: &TopicName) -> ClientError {
        self.bootstrap.protocol_error(format_args!("its reply omits topic {name}"))
    }
}

pub(in crate::client) fn leaderless(action: String) -> ClientError {
    ClientError::Refused { action, code: ErrorCode::LeaderNotAvailable, message: None }
}
