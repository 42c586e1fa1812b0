//! Transactional producers that commit, abort, stall and restart. Each transaction writes its number to
//! every partition of its topic, and commits it as an offset.

use std::rc::Rc;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, EndTxnRequest, GroupId,
    InitProducerIdRequest, TopicName, TransactionalId, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::PARTITIONS;
use super::client::{Clients, topic};
use super::coordinator::Coordinator;
use super::ledger::{Fate, GROUP, IDS, Ledger, TOPIC};
use super::workload::{PRODUCE_VERSION, produce_request};
use crate::record::{BatchBuilder, Codec};
use crate::types::{ErrorCode, Producer, ProducerId};

const TIMEOUT_MS: i32 = 4000;

pub fn start(clients: &Rc<Clients>, ledger: &Rc<Ledger>) {
    for place in 0..IDS.len() {
        let (clients, ledger) = (clients.clone(), ledger.clone());
        ledger.workers.update(|count| count + 1);
        clients.io.clone().spawn("transactional producer", async move {
            let mut worker = Worker::start(&clients, &ledger, place, TIMEOUT_MS).await;
            loop {
                let is_last = clients.winding_down.is_set();
                match worker.transact(is_last).await {
                    Some(()) if is_last => break,
                    Some(()) => {}
                    None => worker = Worker::start(&clients, &ledger, place, TIMEOUT_MS).await,
                }
            }
            // Nobody ends this one but its time-out.
            worker.begin().await;
            ledger.workers.update(|count| count - 1);
        });
    }
}

/// One epoch of one transactional id. Each `None` means that it is over.
pub struct Worker<'a> {
    clients: &'a Clients,
    ledger: &'a Ledger,
    place: usize,
    coordinator: Coordinator<'a>,
    producer: Producer,
    sequence: i32,
    leader_epochs: [i32; PARTITIONS],
}

impl<'a> Worker<'a> {
    pub async fn start(clients: &'a Clients, ledger: &'a Ledger, place: usize, timeout_ms: i32) -> Self {
        let mut coordinator = Coordinator::of_transaction(clients, IDS[place]);
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(TransactionalId(IDS[place].into())))
            .with_transaction_timeout_ms(timeout_ms);
        let reply = coordinator.call(4, &request, |reply| reply.error_code).await;
        assert_eq!(reply.error_code, 0, "{reply:?}");
        let producer = Producer { id: ProducerId(reply.producer_id.0), epoch: reply.producer_epoch };
        Self { clients, ledger, place, coordinator, producer, sequence: 0, leader_epochs: [0; PARTITIONS] }
    }

    async fn transact(&mut self, must_commit: bool) -> Option<()> {
        if self.clients.one_in(2) {
            self.clients.think(500).await;
        }
        let number = self.begin().await?;
        // Faults strike just after such a wait is cut short.
        self.clients.think(self.clients.any(&[1, 800, 800])).await;
        match self.clients.pick(0..10) {
            0 if !must_commit => None,
            choice => self.end(number, must_commit || choice > 3).await,
        }
    }

    pub async fn begin(&mut self) -> Option<usize> {
        let (number, Producer { id, epoch }) = (self.ledger.open(self.place), self.producer);
        let wanted = AddPartitionsToTxnTopic::default()
            .with_name(TopicName(TOPIC.into()))
            .with_partitions((0..PARTITIONS as i32).collect());
        let add = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id())
            .with_v3_and_below_producer_id(id.0.into())
            .with_v3_and_below_producer_epoch(epoch)
            .with_v3_and_below_topics(vec![wanted]);
        let code = |reply: &AddPartitionsToTxnResponse| {
            reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        };
        heed(code(&self.coordinator.call(3, &add, code).await))?;
        for partition in 0..PARTITIONS {
            self.write(partition, number).await?;
        }
        self.sequence += 1;

        let add = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(id.0.into())
            .with_producer_epoch(epoch)
            .with_group_id(GroupId(GROUP.into()));
        heed(self.coordinator.call(3, &add, |reply| reply.error_code).await.error_code)?;
        let wanted = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(self.place as i32)
            .with_committed_offset(number as i64);
        let commit = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id())
            .with_group_id(GroupId(GROUP.into()))
            .with_producer_id(id.0.into())
            .with_producer_epoch(epoch)
            .with_topics(vec![
                TxnOffsetCommitRequestTopic::default().with_name(topic()).with_partitions(vec![wanted]),
            ]);
        let code = |reply: &TxnOffsetCommitResponse| reply.topics[0].partitions[0].error_code;
        heed(code(&Coordinator::of_group(self.clients, GROUP).call(3, &commit, code).await))?;
        Some(number)
    }

    /// Sometimes it gives up on a write that is still on its way, as a client that crashes does.
    async fn write(&mut self, partition: usize, number: usize) -> Option<()> {
        let mut batch = BatchBuilder::new(Codec::None)
            .with_producer(self.producer.id, self.producer.epoch, self.sequence)
            .in_transaction();
        batch.push(self.clients.unique_timestamp(), None, Some(&number.to_be_bytes()), &[]);
        let mut request = produce_request(partition, -1, batch.finish().unwrap().into_bytes())
            .with_transactional_id(Some(self.id()));
        request.topic_data[0].name = TopicName(TOPIC.into());
        loop {
            let reply = self
                .clients
                .find_leader_of(TOPIC, partition, &mut self.leader_epochs[partition])
                .await
                .call(PRODUCE_VERSION, &request)
                .await;
            match reply.map(|reply| reply.responses[0].partition_responses[0].error_code) {
                Some(code) if !ErrorCode::try_from_code(code).is_some_and(|error| error.is_retriable()) => {
                    return heed(code);
                }
                _ if self.clients.one_in(4) => return None,
                _ => self.clients.back_off().await,
            }
        }
    }

    pub async fn end(&mut self, number: usize, is_commit: bool) -> Option<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(self.producer.id.0.into())
            .with_producer_epoch(self.producer.epoch)
            .with_committed(is_commit);
        if is_commit {
            self.ledger.note(number, Fate::InDoubt);
        }
        heed(self.coordinator.call(3, &request, |reply| reply.error_code).await.error_code)?;
        if is_commit {
            self.ledger.note(number, Fate::Committed);
        }
        Some(())
    }

    fn id(&self) -> TransactionalId {
        TransactionalId(IDS[self.place].into())
    }
}

/// A time-out fences the producer, and so does a late request of its predecessor's for an epoch.
fn heed(code: i16) -> Option<()> {
    match ErrorCode::try_from_code(code) {
        None => Some(()),
        Some(ErrorCode::ProducerFenced | ErrorCode::InvalidProducerEpoch) => None,
        Some(error) => panic!("a transactional producer is answered with {error:?}"),
    }
}
