//! One run of the simulation: start the cluster and its workloads, inject faults, and check the final state.

use std::time::Duration;

use super::cluster::{PROGRESS_TIMEOUT, SimCluster, audit};
use super::faults::outage;
use super::faults::storm;
use super::history::{Era, History};
use super::plan::{COMPACTED_TOPIC, JOBS_TOPIC, TRANSACTIONAL_TOPIC};
use super::restores::{self, Expected};
use super::workload::compacted_topic::CompactedTable;
use super::workload::group_membership::MembershipWorkload;
use super::workload::job_queue::JobQueue;
use super::workload::resuming_group::ResumingGroup;
use super::workload::schemas::SchemaWorkload;
use super::workload::steady_load::SteadyLoad;
use super::workload::transaction_checker::TransactionChecker;
use super::workload::{producers, transactions};
use crate::protocol::types::PlantedBug;
use crate::runtime::io::sim::DiskStep;

const FAULT_PERIOD: Duration = Duration::from_secs(10);

/// Enough detail of a run to distinguish it from any other run.
#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    elapsed: Duration,
    history: History,
    disk_steps: Vec<Vec<DiskStep>>,
}

pub fn simulate(seed: u64, planted_bug: Option<PlantedBug>) -> Trace {
    let has_bucket = match planted_bug {
        Some(PlantedBug::CommitDuringCut | PlantedBug::SweepPastFloor) => true,
        Some(_) => false,
        None => seed % 8 < 2,
    };
    let mut cluster = SimCluster::start_random(seed, planted_bug, has_bucket);
    let clients = cluster.clients.clone();
    let needed_topic = match planted_bug {
        Some(PlantedBug::KeepStaleReplica) => Some(COMPACTED_TOPIC),
        Some(PlantedBug::ForgetInheritedLocks | PlantedBug::AnswerWorkersEarly) => Some(JOBS_TOPIC),
        Some(PlantedBug::CommitDuringCut) => Some(TRANSACTIONAL_TOPIC),
        _ => None,
    };
    if needed_topic.is_some_and(|topic| clients.plan.topic(topic).is_none())
        || planted_bug == Some(PlantedBug::AnswerRegistrationsEarly) && !clients.plan.has_registry
    {
        // The bug cannot show without that workload, and most seeds lack it.
        return Trace::default();
    }
    producers::start(&clients);
    let table = clients.plan.topic(COMPACTED_TOPIC).map(|_| CompactedTable::start(&clients));
    let queue = clients.plan.topic(JOBS_TOPIC).map(|_| JobQueue::start(&clients));
    let schemas = clients.plan.has_registry.then(|| SchemaWorkload::start(&clients));
    let coordinated = (clients.plan.has_coordinators).then(|| {
        (
            MembershipWorkload::start(&clients),
            TransactionChecker::start(&clients),
            ResumingGroup::start(&clients),
        )
    });
    coordinated.iter().for_each(|(_, checker, _)| transactions::start(&clients, checker));
    if clients.one_in(3) {
        outage::run_outage(&mut cluster);
        storm::inject_faults(&mut cluster, FAULT_PERIOD / 4);
    } else {
        storm::inject_faults(&mut cluster, FAULT_PERIOD);
    }

    let load = SteadyLoad::start(&clients);
    clients.winding_down.set();
    outage::await_rejoining(&mut cluster, PROGRESS_TIMEOUT);
    cluster.await_that("the operator has finished", |it| {
        clients.running_admin_tasks.get() == 0
            && clients.history.borrow().endings.is_empty()
            && it.is_healthy()
    });
    load.stop();
    cluster
        .await_that("every producer has a new write acknowledged", |_| clients.running_producers.get() == 0);
    clients.reading_back.set();
    cluster.await_that("consumers have read everything again", |_| clients.running_consumers.get() == 0);
    if let Some((group, checker, readers)) = &coordinated {
        cluster.await_that("the group has read to the end", |_| readers.have_caught_up(&clients));
        readers.stop();
        cluster.await_that("every member of the group works again", |_| group.members.get() == 0);
        cluster.await_that("every transactional producer has a new commit", |_| {
            checker.running_producers.get() == 0
        });
    }
    if let Some(queue) = queue {
        let clients = clients.clone();
        cluster.run_checked("every job is finished", async move { queue.drain_and_check(&clients).await });
    }
    if let Some(schemas) = schemas.clone() {
        cluster.await_that("every application has registered a new schema", |_| schemas.running.get() == 0);
        let clients = clients.clone();
        cluster.run_checked("every schema is found", async move { schemas.check(&clients).await });
    }
    cluster.await_that("every replica holds everything", |it| {
        it.is_healthy() && audit::all_replicas_are_complete(it)
    });
    clients.history.borrow().eras().for_each(Era::check_deliveries);
    let transactions = coordinated.as_ref().map(|(_, checker, _)| checker.clone());
    let (shared, own_table) = (clients.clone(), table.clone());
    let committed = cluster.run_checked(
        "the offsets are there, no transaction hangs, and each replica can lead",
        async move {
            let mut committed = Vec::new();
            if let Some((group, checker, readers)) = coordinated {
                readers.check(&shared);
                group.check_offsets(&shared).await;
                committed = checker.check_atomicity(&shared).await;
            }
            if let Some(table) = own_table {
                table.check(&shared, &committed).await;
            }
            committed
        },
    );
    if has_bucket {
        restores::await_point(&mut cluster);
        restores::check_every_point(&cluster, &Expected { transactions, table, schemas, committed });
    }
    let trace = Trace {
        elapsed: cluster.sim.elapsed(),
        history: clients.history.take(),
        disk_steps: cluster.brokers.iter().map(|broker| broker.node.disk().steps().to_vec()).collect(),
    };
    let shards: Vec<_> = cluster
        .brokers
        .iter()
        .flat_map(|broker| broker.shards().map(|replicas| std::rc::Rc::downgrade(&replicas.shard)))
        .collect();
    drop(cluster);
    assert!(shards.iter().all(|shard| shard.strong_count() == 0), "a shard has outlived its process");
    trace
}
