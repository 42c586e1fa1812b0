//! Transactional producers that commit, abort, stall, restart, and give way to one with a new id. Each
//! transaction writes its number to every partition of its topic, and commits it as an offset.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, EndTxnRequest, GroupId,
    InitProducerIdRequest, TransactionalId, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::client::{Clients, name};
use super::coordinator::Coordinator;
use super::ledger::{Fate, GROUP, IDS, Ledger, Piece, TOPIC};
use super::plan::TopicPartition;
use super::producer::Producer;
use super::{PARTITIONS, table};
use crate::protocol::types::{self, ErrorCode, ProducerId};

const TIMEOUT_MS: i32 = 4000;

pub fn start(clients: &Rc<Clients>, ledger: &Rc<Ledger>) {
    for (place, _) in IDS.iter().enumerate() {
        let (clients, ledger) = (clients.clone(), ledger.clone());
        ledger.workers.update(|count| count + 1);
        clients.io.clone().spawn("transactional producer", async move {
            let mut worker = Worker::start(&clients, &ledger, place, TIMEOUT_MS).await;
            loop {
                let is_last = clients.winding_down.is_set();
                match worker.transact(is_last).await {
                    Some(()) if is_last => break,
                    // No partition has heard of a producer with a new id.
                    Some(()) if clients.one_in(4) => {
                        let id = format!("{} {}", IDS[place], clients.unique_timestamp());
                        worker = Worker::named(&clients, &ledger, place, id, TIMEOUT_MS).await;
                    }
                    Some(()) => {}
                    None => {
                        worker =
                            Worker::named(&clients, &ledger, place, worker.id.to_string(), TIMEOUT_MS).await
                    }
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
    id: TransactionalId,
    identity: types::Producer,
    producer: Producer,
}

impl<'a> Worker<'a> {
    pub async fn start(clients: &'a Rc<Clients>, ledger: &'a Ledger, place: usize, timeout_ms: i32) -> Self {
        Self::named(clients, ledger, place, IDS[place].to_owned(), timeout_ms).await
    }

    async fn named(
        clients: &'a Rc<Clients>,
        ledger: &'a Ledger,
        place: usize,
        id: String,
        timeout_ms: i32,
    ) -> Self {
        let id = TransactionalId(id.into());
        let mut coordinator = Coordinator::of_transaction(clients, id.0.clone());
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(timeout_ms);
        let reply = coordinator.call(4, &request, |reply| reply.error_code).await;
        assert_eq!(reply.error_code, 0, "{reply:?}");
        let identity = types::Producer { id: ProducerId(reply.producer_id.0), epoch: reply.producer_epoch };
        let producer = Producer::new(clients, identity, Some(id.clone()));
        Self { clients, ledger, place, coordinator, id, identity, producer }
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
        let (number, types::Producer { id, epoch }) = (self.ledger.open(self.place), self.identity);
        let topics = [TOPIC, table::TOPIC].into_iter().filter_map(|topic| self.clients.plan.topic(topic));
        let wanted = topics.map(|topic| {
            AddPartitionsToTxnTopic::default()
                .with_name(name(topic.name))
                .with_partitions((0..topic.partitions as i32).collect())
        });
        let add = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(id.0.into())
            .with_v3_and_below_producer_epoch(epoch)
            .with_v3_and_below_topics(wanted.collect());
        let code = |reply: &AddPartitionsToTxnResponse| {
            reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        };
        heed(code(&self.coordinator.call(3, &add, code).await))?;
        self.producer.run(self.write(number)).await??;

        let add = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(id.0.into())
            .with_producer_epoch(epoch)
            .with_group_id(GroupId(GROUP.into()));
        heed(self.coordinator.call(3, &add, |reply| reply.error_code).await.error_code)?;
        let wanted = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(self.place as i32)
            .with_committed_offset(number as i64);
        let commit = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_group_id(GroupId(GROUP.into()))
            .with_producer_id(id.0.into())
            .with_producer_epoch(epoch)
            .with_topics(vec![
                TxnOffsetCommitRequestTopic::default()
                    .with_name(name(super::TOPIC))
                    .with_partitions(vec![wanted]),
            ]);
        let code = |reply: &TxnOffsetCommitResponse| reply.topics[0].partitions[0].error_code;
        heed(code(&Coordinator::of_group(self.clients, GROUP).call(3, &commit, code).await))?;
        Some(number)
    }

    /// Sometimes it gives up on writes that are still on their way, as a client that crashes does.
    async fn write(&self, number: usize) -> Option<()> {
        let count = self.clients.any(&[1, 1, 1, 1, 1, 2, 5]);
        for index in 0..count {
            for partition in (0..PARTITIONS).map(|index| TopicPartition { topic: TOPIC, index }) {
                self.producer.send(partition, vec![Piece { number, index, count }.record()]);
            }
            self.clients.io.sleep(Duration::from_micros(self.clients.pick(0..2000))).await;
        }
        if self.clients.plan.topic(table::TOPIC).is_some() {
            self.producer
                .send(table::PARTITION, table::rows_of(self.place, number).map(table::record).into());
        }
        while self.clients.io.timeout(Duration::from_millis(500), self.producer.flush()).await.is_none() {
            (!self.clients.one_in(4)).then_some(())?;
        }
        Some(())
    }

    pub async fn end(&mut self, number: usize, is_commit: bool) -> Option<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.identity.id.0.into())
            .with_producer_epoch(self.identity.epoch)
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
}

/// A time-out fences the producer, and so does a late request of its predecessor's for an epoch.
fn heed(code: i16) -> Option<()> {
    match ErrorCode::try_from_code(code) {
        None => Some(()),
        Some(ErrorCode::ProducerFenced | ErrorCode::InvalidProducerEpoch) => None,
        Some(error) => panic!("a transactional producer is answered with {error:?}"),
    }
}
