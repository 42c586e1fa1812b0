//! Whole clusters on virtual time: the real server, on simulated disks and a simulated network.
//!
//! A seed decides the cluster's shape, what its clients do and which faults strike when. The clients and
//! an audit of every replica tell one [`History`] what they see, and it panics at a contradiction.

mod audit;
mod blocks;
mod client;
mod cluster;
mod commit_crashes;
mod coordinator;
mod faults;
mod groups;
mod history;
mod ledger;
mod member;
mod shortage;
mod tests;
mod topics;
mod transactions;
mod workload;

use std::time::Duration;

use cluster::Cluster;
use groups::Group;
use history::History;
use ledger::Ledger;

use crate::io::sim::Step;
use crate::replication::PlantedBug;

const TOPIC: &str = "t";
const PARTITIONS: usize = 2;
const REPLICAS: usize = 3;
const MIN_IN_SYNC: usize = 2;
const STORM: Duration = Duration::from_secs(12);

/// Enough of a run to tell it from any other.
#[derive(Debug, PartialEq)]
struct Trace {
    elapsed: Duration,
    history: History,
    disk_steps: Vec<Vec<Step>>,
}

fn simulate(seed: u64, planted_bug: Option<PlantedBug>) -> Trace {
    let mut cluster = Cluster::start(seed, planted_bug);
    workload::start(&cluster.clients);
    let clients = cluster.clients.clone();
    let coordinated = cluster.has_coordinators.then(|| (Group::start(&clients), Ledger::start(&clients)));
    coordinated.iter().for_each(|(_, ledger)| transactions::start(&clients, ledger));
    faults::storm(&mut cluster, STORM);

    clients.winding_down.set();
    cluster.await_that("every producer has a new write acknowledged", |_| clients.producers.get() == 0);
    cluster.await_that("every replica is back in sync", Cluster::is_whole);
    clients.reading_back.set();
    cluster.await_that("consumers have read everything again", |_| clients.consumers.get() == 0);
    cluster.await_that("every replica holds everything", audit::is_everything_everywhere);
    if let Some((group, ledger)) = coordinated {
        cluster.await_that("every member has a new generation", |_| group.members.get() == 0);
        cluster.await_that("every transactional producer has a new commit", |_| ledger.workers.get() == 0);
        let clients = clients.clone();
        cluster.finish("the offsets are there, and no transaction hangs", async move {
            group.check_offsets(&clients).await;
            ledger.audit(&clients).await;
        });
    }
    let trace = Trace {
        elapsed: cluster.sim.elapsed(),
        history: clients.history.take(),
        disk_steps: cluster.members.iter().map(|member| member.node.disk().steps().to_vec()).collect(),
    };
    let shards: Vec<_> =
        cluster.members.iter().flat_map(|member| member.shards().map(std::rc::Rc::downgrade)).collect();
    drop(cluster);
    assert!(shards.iter().all(|shard| shard.strong_count() == 0), "a shard has outlived its process");
    trace
}
