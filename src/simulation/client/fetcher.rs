//! Fetch and ListOffsets requests to a partition's leader or a follower, and the decoding of fetched batches.

use std::collections::BTreeSet;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};

use super::connection::SimConnection;
use super::context::SimClients;
use super::metadata::MetadataCache;
use super::producer::KeyValue;
use super::requests::{BROKER_TIMEOUT_MS, check_error_code, topic_name};
use crate::protocol::record::{BatchHeader, Inflater, TransactionMarker, batches, records};
use crate::protocol::types::{ErrorCode, NodeId, Offset};
use crate::simulation::plan::TopicPartition;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// A client's connection to one partition's leader. After any error, it looks the leader up again.
pub struct PartitionFetcher<'a> {
    pub clients: &'a SimClients,
    pub partition: TopicPartition,
    metadata: MetadataCache,
    leader: Option<(SimConnection, i32)>,
    /// The follower that the leader has named, with the leader's epoch.
    follower: Option<(SimConnection, i32)>,
    /// Each node is a rack of its own.
    pub rack: Option<NodeId>,
    pub read_committed: bool,
    pub max_wait_ms: i32,
}

impl<'a> PartitionFetcher<'a> {
    pub fn new(clients: &'a SimClients, partition: TopicPartition) -> Self {
        let metadata = MetadataCache::new(clients);
        Self {
            clients,
            partition,
            metadata,
            leader: None,
            follower: None,
            rack: None,
            read_committed: false,
            max_wait_ms: BROKER_TIMEOUT_MS,
        }
    }

    async fn take_leader(&mut self) -> Option<(SimConnection, i32)> {
        match self.leader.take() {
            None => self.metadata.try_leader(self.clients, self.partition).await,
            known => known,
        }
    }

    /// The response has either no error or OFFSET_OUT_OF_RANGE. `None` means that the caller should retry.
    pub async fn fetch(&mut self, position: Offset, max_bytes: i32) -> Option<PartitionData> {
        if self.follower.is_none() {
            let (mut leader, epoch) = self.take_leader().await?;
            let was_served = self.clients.expect_leader(self.partition, leader.node, "a fetch");
            let response = self.ask(&mut leader, epoch, position, max_bytes).await?;
            was_served();
            self.leader = Some((leader, epoch));
            let Some(follower) = Some(NodeId(response.preferred_read_replica.0)).filter(|it| it.0 >= 0)
            else {
                return Some(response);
            };
            assert_eq!(Some(follower), self.rack, "the leader names a replica in another rack");
            self.follower = Some((self.clients.connect(follower).await?, epoch));
        }
        let (mut follower, epoch) = self.follower.take()?;
        let response = self.ask(&mut follower, epoch, position, max_bytes).await?;
        check_error_code(response.error_code, self.partition, "a fetch from a follower")?;
        self.follower = Some((follower, epoch));
        Some(response)
    }

    async fn ask(
        &self,
        replica: &mut SimConnection,
        epoch: i32,
        position: Offset,
        max_bytes: i32,
    ) -> Option<PartitionData> {
        let wanted = FetchPartition::default()
            .with_partition(self.partition.index as i32)
            .with_current_leader_epoch(epoch)
            .with_fetch_offset(position.0)
            .with_partition_max_bytes(max_bytes);
        let wanted =
            FetchTopic::default().with_topic(topic_name(self.partition.topic)).with_partitions(vec![wanted]);
        let request = FetchRequest::default()
            .with_max_wait_ms(self.max_wait_ms)
            .with_min_bytes(1)
            .with_isolation_level(self.read_committed.into())
            .with_rack_id(self.rack.map(|node| node.to_string()).unwrap_or_default().into())
            .with_topics(vec![wanted]);
        let response = replica.call(11, &request).await?.responses.remove(0).partitions.remove(0);
        if response.error_code != ErrorCode::OffsetOutOfRange.code() {
            check_error_code(response.error_code, self.partition, "a fetch")?;
        }
        Some(response)
    }

    pub async fn start_offset(&mut self) -> Option<Offset> {
        self.list_offset(EARLIEST).await
    }

    pub async fn end_offset(&mut self) -> Option<Offset> {
        self.list_offset(LATEST).await
    }

    async fn list_offset(&mut self, timestamp: i64) -> Option<Offset> {
        let ((mut leader, epoch), partition) = (self.take_leader().await?, self.partition);
        let wanted = ListOffsetsPartition::default()
            .with_partition_index(partition.index as i32)
            .with_current_leader_epoch(epoch)
            .with_timestamp(timestamp);
        let wanted =
            ListOffsetsTopic::default().with_name(topic_name(partition.topic)).with_partitions(vec![wanted]);
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![wanted]);
        let was_served = self.clients.expect_leader(partition, leader.node, "ListOffsets");
        let response = leader.call(5, &request).await?.topics.remove(0).partitions.remove(0);
        // A new leader still serves fetches while it cannot report the end offset, so keep the connection.
        if response.error_code == ErrorCode::OffsetNotAvailable.code() {
            self.leader = Some((leader, epoch));
            return None;
        }
        check_error_code(response.error_code, partition, "ListOffsets")?;
        was_served();
        self.leader = Some((leader, epoch));
        Some(Offset(response.offset))
    }
}

/// Each batch of a fetch response, with the records that the application sees. Control batches and aborted transactions
/// yield no records.
pub fn decode_batches(response: &PartitionData) -> Vec<(BatchHeader, Vec<KeyValue>)> {
    let (mut listed, mut aborting) =
        (response.aborted_transactions.clone().unwrap_or_default(), BTreeSet::new());
    let unpack_one = |(header, batch): (BatchHeader, &[u8])| {
        header.check_crc(batch).unwrap();
        let begun = listed.extract_if(.., |it| it.first_offset <= header.last_offset().0);
        aborting.extend(begun.map(|it| it.producer_id.0));
        if TransactionMarker::parse(&header, batch).is_some_and(|marker| !marker.is_commit) {
            aborting.remove(&header.producer_id.0);
        }
        if header.is_control() || header.is_transactional() && aborting.contains(&header.producer_id.0) {
            return (header, Vec::new());
        }
        let mut inflater = Inflater::default();
        let records = records(batch, &mut inflater, 0).unwrap().map(Result::unwrap);
        (header, records.map(|it| (it.key.map(<[u8]>::to_vec), it.value.map(<[u8]>::to_vec))).collect())
    };
    batches(response.records.as_ref().unwrap()).map(Result::unwrap).map(unpack_one).collect()
}
