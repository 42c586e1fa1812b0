//! What producers were told of their transactions, against what `read_committed` consumers conclude.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::PARTITIONS;
use super::client::Clients;
use super::consumer::{Fetcher, unpack};
use super::coordinator::Coordinator;
use super::history::LOST;
use super::plan::TopicPartition;
use super::producer::Record;
use super::workload::check;
use crate::protocol::types::Offset;

pub const TOPIC: &str = "x";
pub const GROUP: &str = "pipeline";
pub const IDS: [&str; 2] = ["one", "two"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// No commit was ever asked for.
    Uncommitted,
    InDoubt,
    Committed,
}

/// One of the batches that a transaction writes to each partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    pub number: usize,
    pub index: u8,
    pub count: u8,
}

impl Piece {
    pub fn record(self) -> Record {
        (None, Some([&[self.index, self.count][..], &self.number.to_be_bytes()].concat()))
    }

    fn of((_, value): Record) -> Self {
        let value = value.unwrap();
        Self {
            number: usize::from_be_bytes(value[2..].try_into().unwrap()),
            index: value[0],
            count: value[1],
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    /// By transaction number, with the place of its id.
    fates: RefCell<Vec<(usize, Fate)>>,
    /// What the consumers that follow each partition have been given.
    followed: RefCell<[Vec<Piece>; PARTITIONS]>,
    /// The producers that have not ended yet.
    pub workers: Cell<usize>,
}

impl Ledger {
    pub fn start(clients: &Rc<Clients>) -> Rc<Self> {
        let ledger = Rc::new(Self::default());
        for partition in 0..PARTITIONS {
            let (clients, ledger) = (clients.clone(), ledger.clone());
            clients.io.clone().spawn("isolated consumer", async move {
                let mut consumer = Consumer::new(&clients, &ledger, partition);
                loop {
                    consumer.poll().await;
                    ledger.followed.borrow_mut()[partition].append(&mut consumer.given);
                }
            });
        }
        ledger
    }

    pub fn open(&self, place: usize) -> usize {
        self.fates.borrow_mut().push((place, Fate::Uncommitted));
        self.fates.borrow().len() - 1
    }

    pub fn note(&self, number: usize, fate: Fate) {
        self.fates.borrow_mut()[number].1 = fate;
    }

    /// Ends only once no transaction is open, so it hangs if a stable offset has stopped for good.
    /// Returns the transactions that were committed, each with the place of its id.
    pub async fn audit(&self, clients: &Clients) -> Vec<(usize, usize)> {
        let mut offsets = Vec::new();
        for place in 0..IDS.len() {
            offsets.push(Coordinator::of_group(clients, GROUP).committed(place).await);
        }
        let mut visible = Vec::new();
        for partition in 0..PARTITIONS {
            let mut consumer = Consumer::new(clients, self, partition);
            consumer.fetcher.max_wait_ms = 100;
            while !consumer.poll().await {}
            let followed = &self.followed.borrow()[partition];
            assert!(
                consumer.given.iter().zip(followed).all(|(now, then)| now == then),
                "{LOST}: {followed:?} became {:?}",
                consumer.given
            );
            consumer.given.sort_by_key(|piece| piece.number);
            let transactions = consumer.given.chunk_by(|one, next| one.number == next.number);
            for pieces in transactions.clone() {
                let is_whole = pieces.iter().map(|piece| piece.index).eq(0..pieces[0].count);
                assert!(is_whole, "{LOST}: a transaction is not there once, whole and in order: {pieces:?}");
            }
            visible.push(Vec::from_iter(transactions.map(|pieces| pieces[0].number)));
        }
        assert!(visible.iter().all(|each| *each == visible[0]), "{LOST}: a transaction is torn: {visible:?}");
        let fates = self.fates.borrow();
        for (number, _) in fates.iter().enumerate().filter(|(_, (_, fate))| *fate == Fate::Committed) {
            assert!(
                visible[0].contains(&number),
                "{LOST}: transaction {number} was committed, and is not in {:?}",
                visible[0]
            );
        }
        for (place, offset) in offsets.into_iter().enumerate() {
            let last = visible[0].iter().rfind(|&&number| fates[number].0 == place);
            assert_eq!(
                offset,
                last.map_or(-1, |&number| number as i64),
                "{LOST}: an offset is torn from its output"
            );
        }
        visible[0].iter().map(|&number| (fates[number].0, number)).collect()
    }
}

struct Consumer<'a> {
    clients: &'a Clients,
    ledger: &'a Ledger,
    partition: TopicPartition,
    fetcher: Fetcher<'a>,
    position: Offset,
    given: Vec<Piece>,
}

impl<'a> Consumer<'a> {
    fn new(clients: &'a Clients, ledger: &'a Ledger, index: usize) -> Self {
        let partition = TopicPartition { topic: TOPIC, index };
        let mut fetcher = Fetcher::new(clients, partition);
        fetcher.is_isolated = true;
        Self { clients, ledger, partition, fetcher, position: Offset(0), given: Vec::new() }
    }

    /// Says whether nothing more is there, or held back.
    async fn poll(&mut self) -> bool {
        let Some(reply) = self.fetcher.fetch(self.position, self.clients.any(&[200, 1 << 20])).await else {
            self.clients.back_off().await;
            return false;
        };
        check(reply.error_code, self.partition, "an isolated fetch");
        let was_at_end = self.position.0 == reply.high_watermark;
        for (header, records) in unpack(&reply) {
            assert_eq!(header.base_offset, self.position, "{LOST}: {} has a gap", self.partition);
            self.position = header.next_offset();
            for piece in records.into_iter().map(Piece::of) {
                let (number, fate) = (piece.number, self.ledger.fates.borrow()[piece.number].1);
                assert!(
                    fate != Fate::Uncommitted,
                    "{LOST}: transaction {number} was read, and never committed"
                );
                self.given.push(piece);
            }
        }
        was_at_end
    }
}
