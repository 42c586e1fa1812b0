//! Where the partitions of many topics start and end, and moving their starts.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{DeleteRecordsRequest, MetadataRequest};
use kafka_protocol::protocol::StrBytes;

use crate::client::network::address::host_port;
use crate::client::requests::metadata::leaderless;
use crate::client::requests::topic::wire_name;
use crate::client::{ClientError, ClusterClient, OffsetSpec, PartitionName};
use crate::protocol::types::{Offset, TopicName};

/// With more topics than this, it is cheaper to ask for all.
const MAX_NAMED_TOPICS: usize = 1000;
const PARTITIONS_PER_REQUEST: usize = 5000;

impl ClusterClient {
    /// An offset in each partition of `topics`, with few requests to each leader. A partition is left out if its
    /// leader does not give it.
    pub fn offsets_of_topics(
        &mut self,
        topics: &BTreeSet<&str>,
        spec: OffsetSpec,
    ) -> Result<BTreeMap<PartitionName, Offset>, ClientError> {
        let named = |name: &&str| {
            MetadataRequestTopic::default().with_name(Some(StrBytes::from(name.to_string()).into()))
        };
        let wanted = (topics.len() <= MAX_NAMED_TOPICS).then(|| topics.iter().map(named).collect());
        let request = MetadataRequest::default().with_topics(wanted).with_allow_auto_topic_creation(false);
        let (metadata, mut offsets) =
            (self.reconnecting(|cluster| cluster.metadata(&request))?, BTreeMap::new());
        for broker in &metadata.brokers {
            let known =
                metadata.topics.iter().filter_map(|topic| Some((topic.name.as_ref()?, &topic.partitions)));
            let led =
                known.filter(|(name, _)| topics.contains(name.as_str())).flat_map(|(name, partitions)| {
                    partitions
                        .iter()
                        .filter(|it| it.leader_id == broker.node_id)
                        .map(move |it| (name, it.partition_index))
                });
            let led: Vec<_> = led.collect();
            let leader = (!led.is_empty()).then(|| self.open(&host_port(&broker.host, broker.port)));
            let Some(Ok(mut leader)) = leader else { continue };
            for chunk in led.chunks(PARTITIONS_PER_REQUEST) {
                let wanted = chunk.chunk_by(|one, other| one.0 == other.0).map(|of_topic| {
                    let partitions = of_topic.iter().map(|(_, index)| {
                        ListOffsetsPartition::default()
                            .with_partition_index(*index)
                            .with_timestamp(spec.timestamp())
                    });
                    ListOffsetsTopic::default()
                        .with_name(of_topic[0].0.clone())
                        .with_partitions(partitions.collect())
                });
                let Ok(response) = leader.call(&spec.request(wanted.collect(), &self.options)) else { break };
                for topic in &response.topics {
                    let found = topic.partitions.iter().filter(|it| it.error_code == 0).map(|it| {
                        (
                            PartitionName { topic: topic.name.to_string(), partition: it.partition_index },
                            Offset(it.offset),
                        )
                    });
                    offsets.extend(found);
                }
            }
        }
        Ok(offsets)
    }

    /// Deletes each partition's records before the given offset.
    pub fn delete_records(
        &mut self,
        name: &TopicName,
        before: &BTreeMap<i32, Offset>,
    ) -> Result<(), ClientError> {
        self.reconnecting(|cluster| {
            let (topic, offline) = cluster.look_up(name, false)?;
            let action = |partition| format!("deleting records of {}", topic.label(partition));
            if let Some(&partition) = offline.iter().find(|partition| before.contains_key(partition)) {
                return Err(leaderless(action(partition)));
            }
            for (address, led) in &topic.leaders {
                let partitions = led.iter().filter_map(|index| {
                    Some(
                        DeleteRecordsPartition::default()
                            .with_partition_index(*index)
                            .with_offset(before.get(index)?.0),
                    )
                });
                let wanted = DeleteRecordsTopic::default()
                    .with_name(wire_name(name))
                    .with_partitions(partitions.collect());
                let request =
                    DeleteRecordsRequest::default().with_timeout_ms(cluster.options.broker_timeout_ms());
                let response = cluster.open(address)?.call(&request.with_topics(vec![wanted]))?;
                for result in response.topics.iter().flat_map(|topic| &topic.partitions) {
                    ClientError::check(result.error_code, None, || action(result.partition_index))?;
                }
            }
            Ok(())
        })
    }
}
