//! What producers were told of their transactions, against what `read_committed` consumers conclude.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::messages::TopicName;

use super::PARTITIONS;
use super::client::{Clients, Connection};
use super::coordinator::Coordinator;
use super::history::LOST;
use super::workload::{check, fetch_request};
use crate::record::{Inflater, Marker, batches, records};
use crate::types::Offset;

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

#[derive(Default)]
pub struct Ledger {
    /// By transaction number, with the place of its id.
    fates: RefCell<Vec<(usize, Fate)>>,
    /// What the consumers that follow each partition have been given.
    followed: RefCell<[Vec<usize>; PARTITIONS]>,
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
    pub async fn audit(&self, clients: &Clients) {
        let mut offsets = Vec::new();
        for place in 0..IDS.len() {
            offsets.push(Coordinator::of_group(clients, GROUP).committed(place).await);
        }
        let mut visible = Vec::new();
        for partition in 0..PARTITIONS {
            let mut consumer = Consumer::new(clients, self, partition);
            while !consumer.poll().await {}
            let followed = &self.followed.borrow()[partition];
            assert!(
                consumer.given.iter().zip(followed).all(|(now, then)| now == then),
                "{LOST}: {followed:?} became {:?}",
                consumer.given
            );
            consumer.given.sort_unstable();
            assert!(
                consumer.given.is_sorted_by(|one, next| one < next),
                "{LOST}: a repeat in {:?}",
                consumer.given
            );
            visible.push(consumer.given);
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
    }
}

struct Consumer<'a> {
    clients: &'a Clients,
    ledger: &'a Ledger,
    partition: usize,
    epoch: i32,
    leader: Option<Connection>,
    position: Offset,
    given: Vec<usize>,
}

impl<'a> Consumer<'a> {
    fn new(clients: &'a Clients, ledger: &'a Ledger, partition: usize) -> Self {
        Self { clients, ledger, partition, epoch: 0, leader: None, position: Offset(0), given: Vec::new() }
    }

    /// Says whether nothing more is there, or held back.
    async fn poll(&mut self) -> bool {
        let mut leader = match self.leader.take() {
            Some(leader) => leader,
            None => self.clients.find_leader_of(TOPIC, self.partition, &mut self.epoch).await,
        };
        let Some(is_at_end) = self.fetch(&mut leader).await else {
            self.clients.back_off().await;
            return false;
        };
        self.leader = Some(leader);
        is_at_end
    }

    async fn fetch(&mut self, leader: &mut Connection) -> Option<bool> {
        let max_bytes = self.clients.any(&[200, 1 << 20]);
        let mut request =
            fetch_request(self.partition, self.epoch, self.position, max_bytes).with_isolation_level(1);
        request.topics[0].topic = TopicName(TOPIC.into());
        let reply = &leader.call(11, &request).await?.responses[0].partitions[0];
        check(reply.error_code, self.partition, "an isolated fetch")?;
        let (mut listed, mut aborting) =
            (reply.aborted_transactions.clone().unwrap_or_default(), BTreeSet::new());
        let was_at_end = self.position.0 == reply.high_watermark;
        for (header, batch) in batches(reply.records.as_ref().unwrap()).map(Result::unwrap) {
            assert_eq!(header.base_offset, self.position, "{LOST}: partition {} has a gap", self.partition);
            self.position = header.next_offset();
            aborting.extend(
                listed
                    .extract_if(.., |it| it.first_offset <= header.last_offset().0)
                    .map(|it| it.producer_id.0),
            );
            match Marker::of(&header, batch) {
                Some(marker) if !marker.is_commit => _ = aborting.remove(&header.producer_id.0),
                None if !aborting.contains(&header.producer_id.0) => {
                    let mut inflater = Inflater::default();
                    let record = records(batch, &mut inflater, 0).unwrap().next().unwrap().unwrap();
                    let number = usize::from_be_bytes(record.value.unwrap().try_into().unwrap());
                    let fate = self.ledger.fates.borrow()[number].1;
                    assert!(
                        fate != Fate::Uncommitted,
                        "{LOST}: transaction {number} was read, and never committed"
                    );
                    self.given.push(number);
                }
                _ => {}
            }
        }
        Some(was_at_end)
    }
}
