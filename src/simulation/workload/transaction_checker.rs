//! Checks that the transaction results reported to producers match what `read_committed` consumers see.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::protocol::types::Offset;
use crate::simulation::client::context::SimClients;
use crate::simulation::client::coordinator::CoordinatorClient;
use crate::simulation::client::fetcher::{PartitionFetcher, decode_batches};
use crate::simulation::client::producer::KeyValue;
use crate::simulation::client::requests::check_error_code;
use crate::simulation::history::{DATA_LOST, TRANSACTION_TORN};
use crate::simulation::plan::{PARTITIONS, TRANSACTIONAL_TOPIC, TopicPartition};

pub const TRANSACTION_GROUP: &str = "pipeline";
pub const TRANSACTIONAL_IDS: [&str; 2] = ["one", "two"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransactionState {
    /// The producer never requested a commit.
    Uncommitted,
    CommitRequested,
    Committed,
}

/// One of the batches that a transaction writes to each partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TransactionPart {
    pub number: usize,
    pub index: u8,
    pub count: u8,
}

impl TransactionPart {
    pub fn record(self) -> KeyValue {
        (None, Some([&[self.index, self.count][..], &self.number.to_be_bytes()].concat()))
    }

    fn of((_, value): KeyValue) -> Self {
        let value = value.unwrap();
        Self {
            number: usize::from_be_bytes(value[2..].try_into().unwrap()),
            index: value[0],
            count: value[1],
        }
    }
}

#[derive(Default)]
pub struct TransactionChecker {
    /// Indexed by transaction number. Each entry has the index of its id in `TRANSACTIONAL_IDS`, and its state.
    states: RefCell<Vec<(usize, TransactionState)>>,
    /// What each partition's consumer has received during the run.
    seen_during_run: RefCell<[Vec<TransactionPart>; PARTITIONS]>,
    /// The number of transactional producers that are still running.
    pub running_producers: Cell<usize>,
}

impl TransactionChecker {
    pub fn start(clients: &Rc<SimClients>) -> Rc<Self> {
        let checker = Rc::new(Self::default());
        for partition in 0..PARTITIONS {
            let (clients, checker) = (clients.clone(), checker.clone());
            clients.io.clone().spawn("read_committed consumer", async move {
                let mut consumer = ReadCommittedConsumer::new(&clients, &checker, partition);
                consumer.fetcher.rack = clients.one_in(2).then(|| clients.any_node());
                loop {
                    consumer.poll().await;
                    checker.seen_during_run.borrow_mut()[partition].append(&mut consumer.received);
                }
            });
        }
        checker
    }

    pub fn begin_transaction(&self, id_index: usize) -> usize {
        self.states.borrow_mut().push((id_index, TransactionState::Uncommitted));
        self.states.borrow().len() - 1
    }

    pub fn set_state(&self, number: usize, state: TransactionState) {
        self.states.borrow_mut()[number].1 = state;
    }

    /// Checks that every transaction is atomic, and returns the committed ones as (id index, transaction number). It
    /// waits until no transaction is open, so it never returns if a last stable offset is stuck.
    pub async fn check_atomicity(&self, clients: &SimClients) -> Vec<(usize, usize)> {
        let seen = self.seen_during_run.borrow().clone();
        let check_unchanged = |partition: usize, received: &[TransactionPart]| {
            let seen_during_run = &seen[partition];
            assert!(
                received.starts_with(seen_during_run),
                "{DATA_LOST}: {seen_during_run:?} became {received:?}"
            );
        };
        let visible = self.read_whole_transactions(clients, check_unchanged).await;
        for (number, &(id_index, state)) in self.states.borrow().iter().enumerate() {
            assert!(
                state != TransactionState::Committed || visible.contains(&(id_index, number)),
                "{DATA_LOST}: transaction {number} was committed, and is not in {visible:?}"
            );
        }
        visible
    }

    /// Checks that each transaction is whole or absent, with its offset. `inspect` is given each partition's records.
    pub async fn read_whole_transactions(
        &self,
        clients: &SimClients,
        inspect: impl Fn(usize, &[TransactionPart]),
    ) -> Vec<(usize, usize)> {
        let mut offsets = Vec::new();
        for id_index in 0..TRANSACTIONAL_IDS.len() {
            offsets.push(CoordinatorClient::of_group(clients, TRANSACTION_GROUP).committed(id_index).await);
        }
        let mut visible = Vec::new();
        for partition in 0..PARTITIONS {
            let mut consumer = ReadCommittedConsumer::new(clients, self, partition);
            consumer.fetcher.max_wait_ms = 100;
            while !consumer.poll().await {}
            inspect(partition, &consumer.received);
            consumer.received.sort_by_key(|part| part.number);
            let transactions = consumer.received.chunk_by(|one, next| one.number == next.number);
            for parts in transactions.clone() {
                let is_complete = parts.iter().map(|part| part.index).eq(0..parts[0].count);
                assert!(
                    is_complete,
                    "{TRANSACTION_TORN}: a transaction is not there once, whole and in order: {parts:?}"
                );
            }
            visible.push(Vec::from_iter(transactions.map(|parts| parts[0].number)));
        }
        assert!(
            visible.iter().all(|each| *each == visible[0]),
            "{TRANSACTION_TORN}: a transaction is in only some of its partitions: {visible:?}"
        );
        let states = self.states.borrow();
        for (id_index, offset) in offsets.into_iter().enumerate() {
            let last = visible[0].iter().rfind(|&&number| states[number].0 == id_index);
            assert_eq!(
                offset,
                last.map_or(-1, |&number| number as i64),
                "{TRANSACTION_TORN}: a committed offset does not match the transactions' output"
            );
        }
        visible[0].iter().map(|&number| (states[number].0, number)).collect()
    }
}

struct ReadCommittedConsumer<'a> {
    clients: &'a SimClients,
    checker: &'a TransactionChecker,
    partition: TopicPartition,
    fetcher: PartitionFetcher<'a>,
    position: Offset,
    received: Vec<TransactionPart>,
}

impl<'a> ReadCommittedConsumer<'a> {
    fn new(clients: &'a SimClients, checker: &'a TransactionChecker, index: usize) -> Self {
        let partition = TopicPartition { topic: TRANSACTIONAL_TOPIC, index };
        let mut fetcher = PartitionFetcher::new(clients, partition);
        fetcher.read_committed = true;
        Self { clients, checker, partition, fetcher, position: Offset(0), received: Vec::new() }
    }

    /// Returns whether the consumer had reached the high watermark, so that no open transaction hides any record.
    async fn poll(&mut self) -> bool {
        let Some(response) = self.fetcher.fetch(self.position, self.clients.choose(&[200, 1 << 20])).await
        else {
            self.clients.back_off().await;
            return false;
        };
        check_error_code(response.error_code, self.partition, "a read_committed fetch");
        let was_at_end = self.position.0 == response.high_watermark;
        for (header, records) in decode_batches(&response) {
            assert_eq!(header.base_offset, self.position, "{DATA_LOST}: {} has a gap", self.partition);
            self.position = header.next_offset();
            for part in records.into_iter().map(TransactionPart::of) {
                let (number, state) = (part.number, self.checker.states.borrow()[part.number].1);
                assert!(
                    state != TransactionState::Uncommitted,
                    "{DATA_LOST}: transaction {number} was read, and never committed"
                );
                self.received.push(part);
            }
        }
        was_at_end
    }
}
