//! A compacted topic, and the table that it stands for. Keys are written, deleted and never used again, so
//! one that comes back stays to be seen. Each transaction adds a key of its own, and writes over a shared one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::client::Clients;
use super::consumer::{Fetcher, unpack};
use super::history::REVIVED;
use super::operator;
use super::plan::{DELETE_RETENTION, TopicPartition};
use super::producer::{Producer, Record};
use super::workload::{MAX_BACKLOG, check};
use crate::protocol::types::Offset;

pub const TOPIC: &str = "c";
pub const PARTITION: TopicPartition = TopicPartition { topic: TOPIC, index: 0 };
const LIVE_KEYS: u64 = 3;
const PLAIN: &str = "key";

type Rows = BTreeMap<String, String>;

/// What the producer without transactions has written.
#[derive(Default)]
pub struct Table(RefCell<Rows>);

/// What a transaction of the id at `place` writes.
pub fn rows_of(place: usize, number: usize) -> [(String, String); 2] {
    [format!("transaction {number}"), format!("last of {place}")].map(|key| (key, number.to_string()))
}

pub fn record((key, value): (String, String)) -> Record {
    (Some(key.into_bytes()), Some(value.into_bytes()))
}

impl Table {
    pub fn start(clients: &Rc<Clients>) -> Rc<Self> {
        let (table, clients) = (Rc::new(Self::default()), clients.clone());
        clients.producers.update(|count| count + 1);
        let shared = table.clone();
        clients.io.clone().spawn("keyed producer", async move {
            let producer = Producer::start(&clients).await;
            producer.run(shared.write(&clients, &producer)).await.expect("its topic keeps its data");
            clients.producers.update(|count| count - 1);
        });
        table
    }

    async fn write(&self, clients: &Clients, producer: &Producer) {
        let mut oldest = 0;
        while !clients.winding_down.is_set() {
            clients.think(700).await;
            if producer.backlog(PARTITION) >= MAX_BACKLOG {
                continue;
            }
            let key = |number| format!("{PLAIN} {number}");
            let row = (key(oldest + clients.pick(1..LIVE_KEYS + 1)), clients.unique_timestamp().to_string());
            self.0.borrow_mut().insert(row.0.clone(), row.1.clone());
            let mut records = vec![record(row)];
            if clients.one_in(2) {
                self.0.borrow_mut().remove(&key(oldest));
                records.push((Some(key(oldest).into_bytes()), None));
                oldest += 1;
            }
            producer.send(PARTITION, records);
        }
        producer.flush().await;
    }

    /// Lets each replica lead in turn. `committed` has the transactions in order, each with its id's place.
    pub async fn check(&self, clients: &Clients, committed: &[(usize, usize)]) {
        let mut whole = self.0.borrow().clone();
        whole.extend(committed.iter().flat_map(|&(place, number)| rows_of(place, number)));
        let replicas = operator::state_of(clients, PARTITION).expect("the topic exists").replicas;
        for node in replicas {
            operator::make_leader(clients, PARTITION, node).await;
            let isolated = read(clients, true).await;
            assert!(isolated == whole, "{REVIVED}: node {node} has {}", differences(&isolated, &whole));
            // This reader is also given aborted records, until they are compacted away.
            let mut all = read(clients, false).await;
            all.retain(|key, _| key.starts_with(PLAIN) || whole.contains_key(key));
            let mut expected = whole.clone();
            [&mut all, &mut expected].into_iter().for_each(|it| it.retain(|key, _| !key.starts_with("last")));
            assert!(
                all == expected,
                "{REVIVED}: node {node} has, unisolated, {}",
                differences(&all, &expected)
            );
        }
    }
}

fn differences(found: &Rows, expected: &Rows) -> String {
    let only_in = |one: &Rows, other: &Rows| {
        format!("{:?}", one.iter().filter(|(key, value)| other.get(*key) != Some(value)).collect::<Vec<_>>())
    };
    format!("{} in place of {}", only_in(found, expected), only_in(expected, found))
}

async fn read(clients: &Clients, is_isolated: bool) -> Rows {
    let mut fetcher = Fetcher::new(clients, PARTITION);
    (fetcher.is_isolated, fetcher.max_wait_ms) = (is_isolated, 0);
    loop {
        match try_read(clients, &mut fetcher).await {
            Some(rows) => return rows,
            None => clients.back_off().await,
        }
    }
}

/// Only a reader that takes less than `delete.retention.ms` is sure to see the tombstones.
async fn try_read(clients: &Clients, fetcher: &mut Fetcher<'_>) -> Option<Rows> {
    let (mut rows, mut position) = (Rows::new(), Offset(0));
    let (end, began) = (fetcher.end().await?, clients.io.now());
    let text = |bytes| String::from_utf8(bytes).unwrap();
    while position < end {
        let reply = fetcher.fetch(position, 1 << 20).await?;
        check(reply.error_code, PARTITION, "a fetch")?;
        let batches = unpack(&reply);
        position = batches.last()?.0.next_offset();
        for (key, value) in batches.into_iter().flat_map(|(_, records)| records) {
            match value {
                Some(value) => rows.insert(text(key.unwrap()), text(value)),
                None => rows.remove(&text(key.unwrap())),
            };
        }
    }
    (clients.io.now() - began < DELETE_RETENTION).then_some(rows)
}
