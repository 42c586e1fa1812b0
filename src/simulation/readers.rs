//! A group that reads the plain topics, commits how far it has come, and is restarted often. Whatever
//! becomes of a partition, the group must be given every record that ends up in it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::rc::Rc;

use futures::future::select;

use super::client::Clients;
use super::consumer::Fetcher;
use super::coordinator::Coordinator;
use super::history::{EraId, SKIPPED};
use super::plan::TopicPartition;
use crate::protocol::record::batches;
use crate::protocol::types::Offset;
use crate::runtime::io::Flag;

const GROUP: &str = "readers";

#[derive(Default)]
pub struct Readers {
    /// The timestamps of the batches that it was given.
    given: RefCell<BTreeSet<i64>>,
    positions: RefCell<BTreeMap<TopicPartition, (Option<EraId>, Offset)>>,
    is_over: Flag,
}

impl Readers {
    pub fn start(clients: &Rc<Clients>) -> Rc<Self> {
        let readers = Rc::new(Self::default());
        for partition in clients.plan.plain_partitions() {
            let (clients, readers) = (clients.clone(), readers.clone());
            clients.io.clone().spawn("reader", async move {
                let mut reader =
                    Reader { clients: &clients, readers: &readers, partition, commits: Vec::new() };
                while !readers.is_over.is_set() {
                    select(pin!(reader.live()), pin!(readers.is_over.wait())).await;
                }
            });
        }
        readers
    }

    pub fn stop(&self) {
        self.is_over.set();
    }

    pub fn have_caught_up(&self, clients: &Clients) -> bool {
        let (history, positions) = (clients.history.borrow(), self.positions.borrow());
        clients.plan.plain_partitions().all(|partition| {
            let reached = history.era(partition).zip(positions.get(&partition));
            reached.is_some_and(|(era, &(read_in, at))| read_in == Some(era.id) && at >= era.end())
        })
    }

    pub fn check(&self, clients: &Clients) {
        let (history, given) = (clients.history.borrow(), self.given.borrow());
        for partition in clients.plan.plain_partitions() {
            let era = history.era(partition).expect("the operator has finished");
            // A short-lived producer may have written since the group had caught up and was stopped.
            let passed = era.due().filter(|(at, _)| *at < self.positions.borrow()[&partition].1);
            let missed: Vec<_> = passed.filter(|(_, it)| !given.contains(it)).map(|(at, _)| at.0).collect();
            assert!(missed.is_empty(), "{SKIPPED}: it was never given {missed:?} of {partition}");
        }
    }
}

struct Reader<'a> {
    clients: &'a Clients,
    readers: &'a Readers,
    partition: TopicPartition,
    /// Each carries its place here. With it stands how often its topic had been deleted, for as long as it
    /// is not known to have arrived before the next deletion.
    commits: Vec<Option<usize>>,
}

impl Reader<'_> {
    fn deletions(&self) -> usize {
        self.clients.history.borrow().deletions(self.partition)
    }

    /// The application is stopped while its topic is deleted, and runs on through anything else.
    async fn live(&mut self) -> Option<()> {
        let (clients, partition) = (self.clients, self.partition);
        clients.await_era(partition).await;
        let (deletions, mut coordinator) = (self.deletions(), Coordinator::of_group(clients, GROUP));
        let (offset, note) = coordinator.stored(partition, false).await;
        // A commit names no topic id, so no broker can tell that one which is late was meant for the old topic.
        let sent_after = note.parse().ok().and_then(|place: usize| self.commits[place]);
        let is_late = sent_after.is_some_and(|then| then < deletions);
        let mut position = Offset(if is_late { 0 } else { offset.max(0) });
        let (mut fetcher, mut committed) = (Fetcher::new(clients, partition), position);
        fetcher.max_wait_ms = 0;
        while !clients.one_in(4) {
            let era = clients.era(partition);
            let next = self.poll(&mut fetcher, position).await;
            (self.deletions() == deletions).then_some(())?;
            if let Some(next) = next {
                position = next;
                self.readers.positions.borrow_mut().insert(partition, (era, position));
            }
            if position != committed {
                let place = self.commits.len();
                self.commits.push(Some(deletions));
                if coordinator.commit(partition, position.0, place.to_string()).await.is_some() {
                    (self.deletions() == deletions).then_some(())?;
                    (self.commits[place], committed) = (None, position);
                }
            }
            clients.io.sleep(clients.millis(0..if clients.winding_down.is_set() { 600 } else { 3000 })).await;
            (self.deletions() == deletions).then_some(())?;
        }
        Some(())
    }

    /// Out of range, it goes to the end, as stock clients do by default, unless records were deleted on request.
    async fn poll(&self, fetcher: &mut Fetcher<'_>, mut position: Offset) -> Option<Offset> {
        let reply = fetcher.fetch(position, 1 << 20).await?;
        if reply.error_code != 0 {
            let start = self.clients.history.borrow().start(self.partition);
            tracing::info!("the group is out of range at {position} of {}", self.partition);
            return if position < start { Some(start) } else { fetcher.end().await };
        }
        for (header, _) in batches(reply.records.as_ref().unwrap()).map(Result::unwrap) {
            self.readers.given.borrow_mut().insert(header.max_timestamp);
            position = header.next_offset();
        }
        Some(position)
    }
}
