//! A producer for the compacted topic, and a check that every replica returns the last value of each key.
//!
//! A deleted key is never written again, so a key that wrongly reappears stays visible. Each transaction adds a key of
//! its own and overwrites a shared key.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::producers::MAX_BACKLOG;
use crate::protocol::types::Offset;
use crate::simulation::client::admin;
use crate::simulation::client::context::SimClients;
use crate::simulation::client::fetcher::{PartitionFetcher, decode_batches};
use crate::simulation::client::producer::{KeyValue, SimProducer};
use crate::simulation::client::requests::check_error_code;
use crate::simulation::history::{TRANSACTION_TORN, WRONG_LAST_VALUE};
use crate::simulation::plan::{COMPACTED_PARTITION, DELETE_RETENTION};

const LIVE_KEYS: u64 = 3;
const KEY_PREFIX: &str = "key";

type Rows = BTreeMap<String, String>;

/// The rows that the non-transactional producer has written, at first and after each of its batches.
pub struct CompactedTable(RefCell<Vec<Rows>>);

/// The rows that transaction `number` writes under the transactional id at `id_index`.
pub fn rows_of(id_index: usize, number: usize) -> [(String, String); 2] {
    [format!("transaction {number}"), format!("last of {id_index}")].map(|key| (key, number.to_string()))
}

pub fn record((key, value): (String, String)) -> KeyValue {
    (Some(key.into_bytes()), Some(value.into_bytes()))
}

impl CompactedTable {
    pub fn start(clients: &Rc<SimClients>) -> Rc<Self> {
        let (table, clients) = (Rc::new(Self(RefCell::new(vec![Rows::new()]))), clients.clone());
        clients.running_producers.update(|count| count + 1);
        let shared = table.clone();
        clients.io.clone().spawn("keyed producer", async move {
            let producer = SimProducer::start(&clients).await;
            producer.run(shared.write(&clients, &producer)).await.expect("its topic keeps its data");
            clients.running_producers.update(|count| count - 1);
        });
        table
    }

    async fn write(&self, clients: &SimClients, producer: &SimProducer) {
        let mut oldest = 0;
        while !clients.winding_down.is_set() {
            clients.wait_between_writes(700).await;
            if producer.backlog(COMPACTED_PARTITION) >= MAX_BACKLOG {
                continue;
            }
            let key = |number| format!("{KEY_PREFIX} {number}");
            let row =
                (key(oldest + clients.random_in(1..LIVE_KEYS + 1)), clients.unique_timestamp().to_string());
            let mut rows = self.rows();
            rows.insert(row.0.clone(), row.1.clone());
            let mut records = vec![record(row)];
            if clients.one_in(2) {
                rows.remove(&key(oldest));
                records.push((Some(key(oldest).into_bytes()), None));
                oldest += 1;
            }
            self.0.borrow_mut().push(rows);
            producer.send(COMPACTED_PARTITION, records);
        }
        producer.flush().await;
    }

    fn rows(&self) -> Rows {
        self.0.borrow().last().unwrap().clone()
    }

    /// Checks that a restored cluster has the table as it was at some time, with the rows of its transactions.
    pub async fn check_restored(&self, clients: &SimClients, committed: &[(usize, usize)]) {
        let (plain, transactional): (Rows, Rows) =
            read(clients, true).await.into_iter().partition(|(key, _)| key.starts_with(KEY_PREFIX));
        assert!(self.0.borrow().contains(&plain), "{WRONG_LAST_VALUE}: the table never was {plain:?}");
        let expected =
            Rows::from_iter(committed.iter().flat_map(|&(id_index, number)| rows_of(id_index, number)));
        assert!(transactional == expected, "{TRANSACTION_TORN}: {}", differences(&transactional, &expected));
    }

    /// Makes each replica the leader in turn, and checks what it returns. `committed` lists the committed transactions
    /// in order, as (id index, transaction number).
    pub async fn check(&self, clients: &SimClients, committed: &[(usize, usize)]) {
        let mut all_rows = self.rows();
        all_rows.extend(committed.iter().flat_map(|&(id_index, number)| rows_of(id_index, number)));
        let replicas =
            admin::partition_state(clients, COMPACTED_PARTITION).expect("the topic exists").replicas;
        for node in replicas {
            admin::make_leader(clients, COMPACTED_PARTITION, node).await;
            let committed_rows = read(clients, true).await;
            assert!(
                committed_rows == all_rows,
                "{WRONG_LAST_VALUE}: node {node} has {}",
                differences(&committed_rows, &all_rows)
            );
            // A `read_uncommitted` consumer also receives aborted records until compaction removes them.
            let mut all = read(clients, false).await;
            all.retain(|key, _| key.starts_with(KEY_PREFIX) || all_rows.contains_key(key));
            let mut expected = all_rows.clone();
            [&mut all, &mut expected].into_iter().for_each(|it| it.retain(|key, _| !key.starts_with("last")));
            assert!(
                all == expected,
                "{WRONG_LAST_VALUE}: node {node} has, with read_uncommitted, {}",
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

async fn read(clients: &SimClients, read_committed: bool) -> Rows {
    let mut fetcher = PartitionFetcher::new(clients, COMPACTED_PARTITION);
    (fetcher.read_committed, fetcher.max_wait_ms) = (read_committed, 0);
    loop {
        match try_read(clients, &mut fetcher).await {
            Some(rows) => return rows,
            None => clients.back_off().await,
        }
    }
}

/// Only a reader that takes less than `delete.retention.ms` is sure to see the tombstones.
async fn try_read(clients: &SimClients, fetcher: &mut PartitionFetcher<'_>) -> Option<Rows> {
    let (mut rows, mut position) = (Rows::new(), Offset(0));
    let (end, began) = (fetcher.end_offset().await?, clients.io.now());
    let text = |bytes| String::from_utf8(bytes).unwrap();
    while position < end {
        let response = fetcher.fetch(position, 1 << 20).await?;
        check_error_code(response.error_code, COMPACTED_PARTITION, "a fetch")?;
        let batches = decode_batches(&response);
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
