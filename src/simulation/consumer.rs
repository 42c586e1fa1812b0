//! Consumers, which retry as stock clients do and report all that they are given.

use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;

use futures::future::select;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};

use super::client::{Clients, Connection, name};
use super::history::{EraId, LOST, Witness};
use super::locator::Locator;
use super::plan::TopicPartition;
use super::producer::Record;
use super::workload::{BROKER_PATIENCE_MS, check};
use crate::protocol::record::{BatchHeader, Inflater, Marker, batches, records};
use crate::protocol::types::{ErrorCode, Offset};

const LATEST: i64 = -1;

/// A client's way to one partition's leader. After any error, it looks the leader up again.
pub struct Fetcher<'a> {
    clients: &'a Clients,
    partition: TopicPartition,
    locator: Locator,
    leader: Option<(Connection, i32)>,
    pub is_isolated: bool,
    pub max_wait_ms: i32,
}

impl<'a> Fetcher<'a> {
    pub fn new(clients: &'a Clients, partition: TopicPartition) -> Self {
        let locator = Locator::new(clients);
        Self {
            clients,
            partition,
            locator,
            leader: None,
            is_isolated: false,
            max_wait_ms: BROKER_PATIENCE_MS,
        }
    }

    async fn take_leader(&mut self) -> Option<(Connection, i32)> {
        match self.leader.take() {
            None => self.locator.try_leader(self.clients, self.partition).await,
            known => known,
        }
    }

    /// Its error is none, or OFFSET_OUT_OF_RANGE.
    pub async fn fetch(&mut self, position: Offset, max_bytes: i32) -> Option<PartitionData> {
        let ((mut leader, epoch), partition) = (self.take_leader().await?, self.partition);
        let wanted = FetchPartition::default()
            .with_partition(partition.index as i32)
            .with_current_leader_epoch(epoch)
            .with_fetch_offset(position.0)
            .with_partition_max_bytes(max_bytes);
        let wanted = FetchTopic::default().with_topic(name(partition.topic)).with_partitions(vec![wanted]);
        let request = FetchRequest::default()
            .with_max_wait_ms(self.max_wait_ms)
            .with_min_bytes(1)
            .with_isolation_level(self.is_isolated.into())
            .with_topics(vec![wanted]);
        let was_served = self.clients.expect_leader(partition, leader.node, "a fetch");
        let reply = leader.call(11, &request).await?.responses.remove(0).partitions.remove(0);
        if reply.error_code != ErrorCode::OffsetOutOfRange.code() {
            check(reply.error_code, partition, "a fetch")?;
        }
        was_served();
        self.leader = Some((leader, epoch));
        Some(reply)
    }

    pub async fn end(&mut self) -> Option<Offset> {
        let ((mut leader, epoch), partition) = (self.take_leader().await?, self.partition);
        let wanted = ListOffsetsPartition::default()
            .with_partition_index(partition.index as i32)
            .with_current_leader_epoch(epoch)
            .with_timestamp(LATEST);
        let wanted =
            ListOffsetsTopic::default().with_name(name(partition.topic)).with_partitions(vec![wanted]);
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![wanted]);
        let was_served = self.clients.expect_leader(partition, leader.node, "ListOffsets");
        let reply = leader.call(5, &request).await?.topics.remove(0).partitions.remove(0);
        // A new leader that cannot name its end yet serves fetches all the same.
        if reply.error_code == ErrorCode::OffsetNotAvailable.code() {
            self.leader = Some((leader, epoch));
            return None;
        }
        check(reply.error_code, partition, "ListOffsets")?;
        was_served();
        self.leader = Some((leader, epoch));
        Some(Offset(reply.offset))
    }
}

/// Each batch of a reply, with the records that the application gets of it.
pub fn unpack(reply: &PartitionData) -> Vec<(BatchHeader, Vec<Record>)> {
    let (mut listed, mut aborting) =
        (reply.aborted_transactions.clone().unwrap_or_default(), BTreeSet::new());
    let unpack_one = |(header, batch): (BatchHeader, &[u8])| {
        header.check_crc(batch).unwrap();
        let begun = listed.extract_if(.., |it| it.first_offset <= header.last_offset().0);
        aborting.extend(begun.map(|it| it.producer_id.0));
        if Marker::of(&header, batch).is_some_and(|marker| !marker.is_commit) {
            aborting.remove(&header.producer_id.0);
        }
        if header.is_control() || header.is_transactional() && aborting.contains(&header.producer_id.0) {
            return (header, Vec::new());
        }
        let mut inflater = Inflater::default();
        let records = records(batch, &mut inflater, 0).unwrap().map(Result::unwrap);
        (header, records.map(|it| (it.key.map(<[u8]>::to_vec), it.value.map(<[u8]>::to_vec))).collect())
    };
    batches(reply.records.as_ref().unwrap()).map(Result::unwrap).map(unpack_one).collect()
}

/// Follows the partition, and at the end reads it all again.
pub async fn consume(clients: Rc<Clients>, partition: TopicPartition) {
    let follow = async {
        loop {
            read(&clients, partition, |_| false).await;
        }
    };
    select(pin!(follow), pin!(clients.reading_back.wait())).await;
    let end = || clients.history.borrow().era(partition).expect("the operator has finished").end();
    read(&clients, partition, |position| position >= end()).await;
    clients.consumers.update(|count| count - 1);
}

/// From the start, for no longer than an era.
async fn read(clients: &Clients, partition: TopicPartition, is_done: impl Fn(Offset) -> bool) {
    let era = Some(clients.await_era(partition).await);
    let (mut fetcher, mut position) = (Fetcher::new(clients, partition), Offset(0));
    while clients.era(partition) == era {
        // A new leader must not name an end before what its predecessor has served.
        if let Some(end) = fetcher.end().await.filter(|_| clients.era(partition) == era) {
            assert!(end >= position, "{LOST}: {partition} ends at {end}, and was read to {position}");
        }
        while !is_done(position)
            && let Some(next) = read_on(&mut fetcher, era, position).await
        {
            position = next;
        }
        if is_done(position) {
            return;
        }
        clients.back_off().await;
    }
}

async fn read_on(fetcher: &mut Fetcher<'_>, era: Option<EraId>, mut position: Offset) -> Option<Offset> {
    let (clients, partition) = (fetcher.clients, fetcher.partition);
    let reply = fetcher.fetch(position, clients.any(&[2000, 1 << 20])).await?;
    let mut history = clients.history.borrow_mut();
    let era = history.lasting(partition, era)?;
    if reply.error_code != 0 && position < era.start {
        return Some(era.start);
    }
    check(reply.error_code, partition, "a fetch")?;
    for (header, bytes) in batches(reply.records.as_ref().unwrap()).map(Result::unwrap) {
        header.check_crc(bytes).unwrap();
        era.observe_next(position, &header, Witness::Consumer);
        position = header.next_offset();
    }
    Some(position)
}
