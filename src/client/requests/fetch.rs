//! Reading from a leader: Fetch and ListOffsets.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};

use super::topic::wire_name;
use crate::client::{BrokerConnection, ClientError, ConnectOptions, TopicMetadata};
use crate::protocol::types::{Offset, ProducerId};

/// The most that a fetched batch may decompress to.
pub const MAX_INFLATED_BYTES: usize = 256 << 20;

/// Which offset of a partition ListOffsets looks up.
#[derive(Clone, Copy, Debug)]
pub enum OffsetSpec {
    Earliest,
    Latest,
    /// The end, or the start of the oldest open transaction.
    Stable,
    /// The first record at or after this time, which is not negative. Its offset is -1 if there is none.
    Time {
        epoch_ms: i64,
    },
}

impl OffsetSpec {
    pub(in crate::client) fn request(
        self,
        topics: Vec<ListOffsetsTopic>,
        options: &ConnectOptions,
    ) -> ListOffsetsRequest {
        ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(matches!(self, Self::Stable).into())
            .with_timeout_ms(options.broker_timeout_ms())
            .with_topics(topics)
    }

    pub(in crate::client) fn timestamp(self) -> i64 {
        match self {
            Self::Earliest => -2,
            Self::Latest | Self::Stable => -1,
            Self::Time { epoch_ms } => epoch_ms,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct FetchLimits {
    /// How long the broker may hold a fetch that finds nothing. Keep it below the timeout.
    pub max_wait_ms: i32,
    pub max_bytes: i32,
    pub partition_max_bytes: i32,
    pub read_committed: bool,
}

pub struct FetchedBatches {
    pub partition: i32,
    /// Unchecked batches, the last perhaps cut short. They share the response's buffer.
    pub batches: Result<Bytes, ClientError>,
    /// Each aborted transaction's producer and first offset.
    pub aborted: Vec<(ProducerId, Offset)>,
}

impl BrokerConnection {
    /// Fetches from each (partition, offset), without a session. The broker fills its response in the
    /// order given, so a caller that wants fairness rotates that order.
    pub fn fetch(
        &mut self,
        topic: &TopicMetadata,
        positions: impl Iterator<Item = (i32, Offset)>,
        limits: FetchLimits,
    ) -> Result<Vec<FetchedBatches>, ClientError> {
        let partitions = positions.map(|(partition, offset)| {
            FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(offset.0)
                .with_partition_max_bytes(limits.partition_max_bytes)
        });
        // The encoder writes the name or the id, whichever the version has.
        let wanted = FetchTopic::default()
            .with_topic(wire_name(&topic.name))
            .with_topic_id(topic.id.0)
            .with_partitions(partitions.collect());
        let request = FetchRequest::default()
            .with_max_wait_ms(limits.max_wait_ms)
            .with_min_bytes(1)
            .with_isolation_level(limits.read_committed.into())
            .with_max_bytes(limits.max_bytes)
            .with_topics(vec![wanted]);
        let response = self.call(&request)?;
        ClientError::check(response.error_code, None, || format!("fetching from {}", topic.name))?;
        let results = response.responses.into_iter().flat_map(|topic| topic.partitions);
        let fetched = results.map(|result| {
            let partition = result.partition_index;
            let action = || format!("fetching from {}", topic.label(partition));
            let accepted = ClientError::check(result.error_code, None, action);
            let aborted = result.aborted_transactions.iter().flatten();
            let aborted =
                aborted.map(|each| (ProducerId(each.producer_id.0), Offset(each.first_offset))).collect();
            FetchedBatches {
                partition,
                aborted,
                batches: accepted.map(|()| result.records.unwrap_or_default()),
            }
        });
        Ok(fetched.collect())
    }

    /// Looks up one offset in each of `partitions`, which this broker must lead.
    pub fn list_offsets(
        &mut self,
        topic: &TopicMetadata,
        partitions: &[i32],
        spec: OffsetSpec,
    ) -> Result<BTreeMap<i32, Offset>, ClientError> {
        let wanted = partitions.iter().map(|&partition| {
            ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(spec.timestamp())
        });
        let wanted =
            ListOffsetsTopic::default().with_name(wire_name(&topic.name)).with_partitions(wanted.collect());
        let response = self.call(&spec.request(vec![wanted], &self.sender.peer.options))?;
        let results = response.topics.iter().flat_map(|topic| &topic.partitions);
        let results: BTreeMap<_, _> = results.map(|result| (result.partition_index, result)).collect();
        let offset = |&partition: &i32| {
            let result = results.get(&partition).ok_or_else(|| {
                self.protocol_error(format_args!("its reply omits {}", topic.label(partition)))
            })?;
            let action = || format!("listing the offsets of {}", topic.label(partition));
            ClientError::check(result.error_code, None, action).map(|()| (partition, Offset(result.offset)))
        };
        partitions.iter().map(offset).collect()
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
    use kafka_protocol::messages::list_offsets_response::{
        ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
    };
    use kafka_protocol::messages::{FetchResponse, ListOffsetsResponse};
    use kafka_protocol::protocol::Message;

    use super::*;
    use crate::client::mock;

    #[test]
    fn every_fetch_version_names_the_topic_and_returns_its_batches() {
        let topic = mock::topic();
        for version in FetchRequest::VERSIONS.min..=FetchRequest::VERSIONS.max {
            let script = |broker: &mut mock::Broker| {
                let (header, request) = broker.read::<FetchRequest>();
                let wanted = &request.topics[0];
                assert!(wanted.topic.as_str() == "events" || wanted.topic_id == topic.id.0);
                assert_eq!((wanted.partitions[0].partition, wanted.partitions[0].fetch_offset), (3, 17));
                let data =
                    PartitionData::default().with_partition_index(3).with_records(Some("batch".into()));
                let result = FetchableTopicResponse::default().with_partitions(vec![data]);
                broker.respond(&header, &FetchResponse::default().with_responses(vec![result]));
            };
            let limits = FetchLimits {
                max_wait_ms: 0,
                max_bytes: 100,
                partition_max_bytes: 100,
                read_committed: false,
            };
            let fetched = mock::with_broker::<FetchRequest, _>(version, script, |mut connection| {
                connection.fetch(&topic, [(3, Offset(17))].into_iter(), limits).unwrap().remove(0)
            });
            assert_eq!((fetched.partition, fetched.batches.unwrap()), (3, "batch".into()));
        }
    }

    #[test]
    fn every_list_offsets_version_asks_as_a_consumer() {
        for version in ListOffsetsRequest::VERSIONS.min..=ListOffsetsRequest::VERSIONS.max {
            let script = |broker: &mut mock::Broker| {
                let (header, request) = broker.read::<ListOffsetsRequest>();
                assert_eq!((request.replica_id.0, request.topics[0].partitions[0].timestamp), (-1, -2));
                let found = ListOffsetsPartitionResponse::default().with_partition_index(3).with_offset(9);
                let result = ListOffsetsTopicResponse::default().with_partitions(vec![found]);
                broker.respond(&header, &ListOffsetsResponse::default().with_topics(vec![result]));
            };
            let offsets = mock::with_broker::<ListOffsetsRequest, _>(version, script, |mut connection| {
                connection.list_offsets(&mock::topic(), &[3], OffsetSpec::Earliest).unwrap()
            });
            assert_eq!(offsets, BTreeMap::from([(3, Offset(9))]));
        }
    }
}
