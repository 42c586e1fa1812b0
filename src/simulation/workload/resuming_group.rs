//! A consumer group that reads the plain topics, commits its positions and restarts often. Whatever happens to a
//! partition, the group must receive every record that ends up in it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::rc::Rc;

use futures::future::select;

use crate::protocol::record::batches;
use crate::protocol::types::Offset;
use crate::runtime::io::Flag;
use crate::simulation::client::context::SimClients;
use crate::simulation::client::coordinator::CoordinatorClient;
use crate::simulation::client::fetcher::PartitionFetcher;
use crate::simulation::history::{EraId, RECORD_SKIPPED};
use crate::simulation::plan::TopicPartition;

pub const GROUP: &str = "readers";

#[derive(Default)]
pub struct ResumingGroup {
    /// The timestamps of the batches that the group has received.
    received: RefCell<BTreeSet<i64>>,
    positions: RefCell<BTreeMap<TopicPartition, (Option<EraId>, Offset)>>,
    is_over: Flag,
}

impl ResumingGroup {
    pub fn start(clients: &Rc<SimClients>) -> Rc<Self> {
        let group = Rc::new(Self::default());
        for partition in clients.plan.plain_partitions() {
            let (clients, group) = (clients.clone(), group.clone());
            clients.io.clone().spawn("reader", async move {
                let mut reader =
                    ResumingConsumer { clients: &clients, group: &group, partition, commits: Vec::new() };
                while !group.is_over.is_set() {
                    select(pin!(reader.run_until_restart()), pin!(group.is_over.wait())).await;
                }
            });
        }
        group
    }

    pub fn stop(&self) {
        self.is_over.set();
    }

    pub fn have_caught_up(&self, clients: &SimClients) -> bool {
        let (history, positions) = (clients.history.borrow(), self.positions.borrow());
        clients.plan.plain_partitions().all(|partition| {
            let reached = history.era(partition).zip(positions.get(&partition));
            reached.is_some_and(|(era, &(read_in, at))| read_in == Some(era.id) && at >= era.end())
        })
    }

    pub fn check(&self, clients: &SimClients) {
        let (history, received) = (clients.history.borrow(), self.received.borrow());
        for partition in clients.plan.plain_partitions() {
            let era = history.era(partition).expect("the operator has finished");
            // A short-lived producer may have written more after the group caught up and was stopped.
            let passed = era.required_batches().filter(|(at, _)| *at < self.positions.borrow()[&partition].1);
            let missed: Vec<_> =
                passed.filter(|(_, it)| !received.contains(it)).map(|(at, _)| at.0).collect();
            assert!(missed.is_empty(), "{RECORD_SKIPPED}: it was never given {missed:?} of {partition}");
        }
    }
}

struct ResumingConsumer<'a> {
    clients: &'a SimClients,
    group: &'a ResumingGroup,
    partition: TopicPartition,
    /// An entry for each commit, whose metadata string is its index here. The entry is the number of times that the
    /// topic had been deleted when the commit was sent. It becomes `None` once the commit is known to have arrived
    /// before the next deletion.
    commits: Vec<Option<usize>>,
}

impl ResumingConsumer<'_> {
    fn deletions(&self) -> usize {
        self.clients.history.borrow().deletions(self.partition)
    }

    /// Runs the consumer until it restarts. It stops when its topic is deleted, and keeps running through all other
    /// faults.
    async fn run_until_restart(&mut self) -> Option<()> {
        let (clients, partition) = (self.clients, self.partition);
        clients.await_era(partition).await;
        let (deletions, mut coordinator) = (self.deletions(), CoordinatorClient::of_group(clients, GROUP));
        let (offset, commit_metadata) = coordinator.fetch_offset(partition, false).await;
        // A commit has no topic id, so a broker cannot tell that a delayed commit was meant for the deleted topic.
        let sent_after = commit_metadata.parse().ok().and_then(|index: usize| self.commits[index]);
        let is_late = sent_after.is_some_and(|then| then < deletions);
        let mut position = Offset(if is_late { 0 } else { offset.max(0) });
        let (mut fetcher, mut committed) = (PartitionFetcher::new(clients, partition), position);
        fetcher.max_wait_ms = 0;
        while !clients.one_in(4) {
            let era = clients.era(partition);
            let next = self.poll(&mut fetcher, position).await;
            (self.deletions() == deletions).then_some(())?;
            if let Some(next) = next {
                position = next;
                self.group.positions.borrow_mut().insert(partition, (era, position));
            }
            if position != committed {
                let index = self.commits.len();
                self.commits.push(Some(deletions));
                if coordinator.commit(partition, position.0, index.to_string()).await.is_some() {
                    (self.deletions() == deletions).then_some(())?;
                    (self.commits[index], committed) = (None, position);
                }
            }
            clients
                .io
                .sleep(clients.random_millis(0..if clients.winding_down.is_set() { 600 } else { 3000 }))
                .await;
            (self.deletions() == deletions).then_some(())?;
        }
        Some(())
    }

    /// On OFFSET_OUT_OF_RANGE, resets to the end as standard clients do by default. If DeleteRecords removed the
    /// position, resets to the log start instead.
    async fn poll(&self, fetcher: &mut PartitionFetcher<'_>, mut position: Offset) -> Option<Offset> {
        let response = fetcher.fetch(position, 1 << 20).await?;
        if response.error_code != 0 {
            let start = self.clients.history.borrow().start(self.partition);
            tracing::info!("the group is out of range at {position} of {}", self.partition);
            return if position < start { Some(start) } else { fetcher.end_offset().await };
        }
        for (header, _) in batches(response.records.as_ref().unwrap()).map(Result::unwrap) {
            self.group.received.borrow_mut().insert(header.max_timestamp);
            position = header.next_offset();
        }
        Some(position)
    }
}
