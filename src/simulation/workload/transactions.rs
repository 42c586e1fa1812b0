//! Transactional producers that commit, abort, stall, restart and change their transactional id. Each transaction
//! writes its number to every partition of the transactional topic, and commits that number as an offset. The
//! first id uses transaction version 1, and the second uses version 2 where the cluster offers it.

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

use super::compacted_topic;
use super::transaction_checker::{
    TRANSACTION_GROUP, TRANSACTIONAL_IDS, TransactionChecker, TransactionPart, TransactionState,
};
use crate::protocol::types::{self, ErrorCode, KafkaFeature, ProducerId};
use crate::simulation::client::context::SimClients;
use crate::simulation::client::coordinator::CoordinatorClient;
use crate::simulation::client::producer::SimProducer;
use crate::simulation::client::requests::topic_name;
use crate::simulation::plan::{
    COMPACTED_PARTITION, COMPACTED_TOPIC, MAIN_TOPIC, PARTITIONS, TRANSACTIONAL_TOPIC, TopicPartition,
};

const TIMEOUT_MS: i32 = 4000;

pub fn start(clients: &Rc<SimClients>, checker: &Rc<TransactionChecker>) {
    for (id_index, _) in TRANSACTIONAL_IDS.iter().enumerate() {
        let (clients, checker) = (clients.clone(), checker.clone());
        checker.running_producers.update(|count| count + 1);
        clients.io.clone().spawn("transactional producer", async move {
            let mut producer = TransactionalClient::start(&clients, &checker, id_index, TIMEOUT_MS).await;
            loop {
                let is_last = clients.winding_down.is_set();
                match producer.transact(is_last).await {
                    Some(()) if is_last => break,
                    // A new transactional id gets a producer id that no partition has seen yet.
                    Some(()) if clients.one_in(4) => {
                        let id = format!("{} {}", TRANSACTIONAL_IDS[id_index], clients.unique_timestamp());
                        producer =
                            TransactionalClient::with_id(&clients, &checker, id_index, id, TIMEOUT_MS).await;
                    }
                    Some(()) => {}
                    None => {
                        producer = TransactionalClient::with_id(
                            &clients,
                            &checker,
                            id_index,
                            producer.id.to_string(),
                            TIMEOUT_MS,
                        )
                        .await
                    }
                }
            }
            // Leave a transaction open, so that only its timeout can end it.
            producer.begin().await;
            checker.running_producers.update(|count| count - 1);
        });
    }
}

/// One producer of one transactional id. When a method returns `None`, the producer must be replaced.
pub struct TransactionalClient<'a> {
    clients: &'a Rc<SimClients>,
    checker: &'a TransactionChecker,
    id_index: usize,
    coordinator: CoordinatorClient<'a>,
    id: TransactionalId,
    identity: types::ProducerIdAndEpoch,
    is_version_2: bool,
    producer: SimProducer,
}

impl<'a> TransactionalClient<'a> {
    pub async fn start(
        clients: &'a Rc<SimClients>,
        checker: &'a TransactionChecker,
        id_index: usize,
        timeout_ms: i32,
    ) -> Self {
        Self::with_id(clients, checker, id_index, TRANSACTIONAL_IDS[id_index].to_owned(), timeout_ms).await
    }

    async fn with_id(
        clients: &'a Rc<SimClients>,
        checker: &'a TransactionChecker,
        id_index: usize,
        id: String,
        timeout_ms: i32,
    ) -> Self {
        let id = TransactionalId(id.into());
        let mut coordinator = CoordinatorClient::of_transaction(clients, id.0.clone());
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(timeout_ms);
        let response = coordinator.call(4, &request, |response| response.error_code).await;
        assert_eq!(response.error_code, 0, "{response:?}");
        let identity = types::ProducerIdAndEpoch {
            id: ProducerId(response.producer_id.0),
            epoch: response.producer_epoch,
        };
        let is_version_2 = id_index == 1 && clients.image.borrow().level_of(KafkaFeature::Transaction) == 2;
        let producer = new_producer(clients, identity, &id, is_version_2);
        Self { clients, checker, id_index, coordinator, id, identity, is_version_2, producer }
    }

    async fn transact(&mut self, must_commit: bool) -> Option<()> {
        if self.clients.one_in(2) {
            self.clients.wait_between_writes(500).await;
        }
        let number = self.begin().await?;
        // Faults are injected just after this wait is interrupted, so they hit open transactions.
        self.clients.wait_between_writes(self.clients.choose(&[1, 800, 800])).await;
        match self.clients.random_in(0..10) {
            0 if !must_commit => None,
            choice => self.end(number, must_commit || choice > 3).await,
        }
    }

    pub async fn begin(&mut self) -> Option<usize> {
        let (number, types::ProducerIdAndEpoch { id, epoch }) =
            (self.checker.begin_transaction(self.id_index), self.identity);
        let topics = [TRANSACTIONAL_TOPIC, COMPACTED_TOPIC]
            .into_iter()
            .filter_map(|topic| self.clients.plan.topic(topic));
        let wanted = topics.map(|topic| {
            AddPartitionsToTxnTopic::default()
                .with_name(topic_name(topic.name))
                .with_partitions((0..topic.partitions as i32).collect())
        });
        let add = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(id.0.into())
            .with_v3_and_below_producer_epoch(epoch)
            .with_v3_and_below_topics(wanted.collect());
        let code = |response: &AddPartitionsToTxnResponse| {
            response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        };
        if !self.is_version_2 {
            check_not_fenced(code(&self.coordinator.call(3, &add, code).await))?;
        }
        self.producer.run(self.write(number)).await??;

        let add = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(id.0.into())
            .with_producer_epoch(epoch)
            .with_group_id(GroupId(TRANSACTION_GROUP.into()));
        if !self.is_version_2 {
            check_not_fenced(
                self.coordinator.call(3, &add, |response| response.error_code).await.error_code,
            )?;
        }
        let wanted = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(self.id_index as i32)
            .with_committed_offset(number as i64);
        let commit = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_group_id(GroupId(TRANSACTION_GROUP.into()))
            .with_producer_id(id.0.into())
            .with_producer_epoch(epoch)
            .with_topics(vec![
                TxnOffsetCommitRequestTopic::default()
                    .with_name(topic_name(MAIN_TOPIC))
                    .with_partitions(vec![wanted]),
            ]);
        let code = |response: &TxnOffsetCommitResponse| response.topics[0].partitions[0].error_code;
        check_not_fenced(code(
            &CoordinatorClient::of_group(self.clients, TRANSACTION_GROUP)
                .call(self.version(), &commit, code)
                .await,
        ))?;
        Some(number)
    }

    /// Sometimes abandons writes that are still in flight, as a crashing client does.
    async fn write(&self, number: usize) -> Option<()> {
        let count = self.clients.choose(&[1, 1, 1, 1, 1, 2, 5]);
        for index in 0..count {
            for partition in (0..PARTITIONS).map(|index| TopicPartition { topic: TRANSACTIONAL_TOPIC, index })
            {
                self.producer.send(partition, vec![TransactionPart { number, index, count }.record()]);
            }
            self.clients.io.sleep(Duration::from_micros(self.clients.random_in(0..2000))).await;
        }
        if self.clients.plan.topic(COMPACTED_TOPIC).is_some() {
            self.producer.send(
                COMPACTED_PARTITION,
                compacted_topic::rows_of(self.id_index, number).map(compacted_topic::record).into(),
            );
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
            self.checker.set_state(number, TransactionState::CommitRequested);
        }
        let response = self.coordinator.call(self.version(), &request, |response| response.error_code).await;
        // In version 2, this is the answer to a commit that comes after the transaction's timeout.
        let is_late =
            self.is_version_2 && is_commit && response.error_code == ErrorCode::InvalidTxnState.code();
        if is_late {
            self.checker.set_state(number, TransactionState::Uncommitted);
            return None;
        }
        check_not_fenced(response.error_code)?;
        if self.is_version_2 {
            self.identity = types::ProducerIdAndEpoch {
                id: ProducerId(response.producer_id.0),
                epoch: response.producer_epoch,
            };
            self.producer = new_producer(self.clients, self.identity, &self.id, true);
        }
        if is_commit {
            self.checker.set_state(number, TransactionState::Committed);
        }
        Some(())
    }

    /// Of EndTxn and TxnOffsetCommit.
    fn version(&self) -> i16 {
        if self.is_version_2 { 5 } else { 3 }
    }
}

fn new_producer(
    clients: &Rc<SimClients>,
    identity: types::ProducerIdAndEpoch,
    id: &TransactionalId,
    is_version_2: bool,
) -> SimProducer {
    let mut producer = SimProducer::new(clients, identity, Some(id.clone()));
    if is_version_2 {
        producer.produce_version = 12;
    }
    producer
}

/// Returns `None` if the producer is fenced, either by a transaction timeout or by a delayed InitProducerId request
/// from its predecessor.
fn check_not_fenced(code: i16) -> Option<()> {
    match ErrorCode::try_from_code(code) {
        None => Some(()),
        Some(ErrorCode::ProducerFenced | ErrorCode::InvalidProducerEpoch) => None,
        Some(error) => panic!("a transactional producer is answered with {error:?}"),
    }
}
