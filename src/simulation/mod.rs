//! Whole clusters on virtual time: the real server, on simulated disks and a simulated network.
//!
//! A seed decides the cluster's configuration, what its clients do and which faults strike when. The clients and
//! an audit of every replica tell one [`History`] what they see, and it panics at a contradiction.

mod audit;
mod blocks;
mod client;
mod cluster;
mod commit_crashes;
mod consumer;
mod coordinator;
mod faults;
mod groups;
mod history;
mod ledger;
mod locator;
mod member;
mod operator;
mod outages;
mod plan;
mod producer;
mod readers;
mod shortage;
mod table;
mod tests;
mod topics;
mod transactions;
mod workload;

use std::time::Duration;

use cluster::{Cluster, PATIENCE};
use groups::Group;
use history::{Era, History};
use ledger::Ledger;
use outages::Load;
use readers::Readers;
use table::Table;

use crate::protocol::types::PlantedBug;
use crate::runtime::io::sim::Step;

const TOPIC: &str = "t";
const PARTITIONS: usize = 2;
const REPLICAS: usize = 3;
const STORM: Duration = Duration::from_secs(10);

/// Enough of a run to tell it from any other.
#[derive(Debug, PartialEq)]
struct Trace {
    elapsed: Duration,
    history: History,
    disk_steps: Vec<Vec<Step>>,
}

fn simulate(seed: u64, planted_bug: Option<PlantedBug>) -> Trace {
    let mut cluster = Cluster::draw(seed, planted_bug);
    let clients = cluster.clients.clone();
    workload::start(&clients);
    let table = clients.plan.topic(table::TOPIC).map(|_| Table::start(&clients));
    let coordinated = (clients.plan.has_coordinators)
        .then(|| (Group::start(&clients), Ledger::start(&clients), Readers::start(&clients)));
    coordinated.iter().for_each(|(_, ledger, _)| transactions::start(&clients, ledger));
    if clients.one_in(3) {
        outages::outage(&mut cluster);
        faults::storm(&mut cluster, STORM / 4);
    } else {
        faults::storm(&mut cluster, STORM);
    }

    let load = Load::start(&clients);
    clients.winding_down.set();
    outages::await_rejoining(&mut cluster, PATIENCE);
    cluster.await_that("the operator has finished", |it| {
        clients.operators.get() == 0 && clients.history.borrow().endings.is_empty() && it.is_whole()
    });
    load.stop();
    cluster.await_that("every producer has a new write acknowledged", |_| clients.producers.get() == 0);
    clients.reading_back.set();
    cluster.await_that("consumers have read everything again", |_| clients.consumers.get() == 0);
    if let Some((group, ledger, readers)) = &coordinated {
        cluster.await_that("the group has read to the end", |_| readers.have_caught_up(&clients));
        readers.stop();
        cluster.await_that("every member has a new generation", |_| group.members.get() == 0);
        cluster.await_that("every transactional producer has a new commit", |_| ledger.workers.get() == 0);
    }
    cluster.await_that("every replica holds everything", |it| {
        it.is_whole() && audit::is_everything_everywhere(it)
    });
    clients.history.borrow().eras().for_each(Era::check_deliveries);
    let shared = clients.clone();
    cluster.finish("the offsets are there, no transaction hangs, and each replica can lead", async move {
        let mut committed = Vec::new();
        if let Some((group, ledger, readers)) = coordinated {
            readers.check(&shared);
            group.check_offsets(&shared).await;
            committed = ledger.audit(&shared).await;
        }
        if let Some(table) = table {
            table.check(&shared, &committed).await;
        }
    });
    let trace = Trace {
        elapsed: cluster.sim.elapsed(),
        history: clients.history.take(),
        disk_steps: cluster.members.iter().map(|member| member.node.disk().steps().to_vec()).collect(),
    };
    let shards: Vec<_> = cluster
        .members
        .iter()
        .flat_map(|member| member.shards().map(|replicas| std::rc::Rc::downgrade(&replicas.shard)))
        .collect();
    drop(cluster);
    assert!(shards.iter().all(|shard| shard.strong_count() == 0), "a shard has outlived its process");
    trace
}
