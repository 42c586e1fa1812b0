//! Cuts the power after each disk operation of a transaction's commit or abort, and checks that it stays atomic.

use std::rc::Rc;
use std::time::Duration;

use crate::protocol::types::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::runtime::io::Flag;
use crate::simulation::cluster::SimCluster;
use crate::simulation::plan::TRANSACTIONAL_TOPIC;
use crate::simulation::workload::transaction_checker::{TRANSACTIONAL_IDS, TransactionChecker};
use crate::simulation::workload::transactions::TransactionalClient;

const TICK: Duration = Duration::from_micros(100);
const END_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);
const NO_TIMEOUT_MS: i32 = 600_000;

#[derive(Clone, Copy, Debug)]
pub enum Victim {
    TransactionCoordinator,
    GroupCoordinator,
    Leader,
    Everyone,
}

/// Returns the number of crash points that were tried.
pub fn crash_at_every_step(victim: Victim, is_commit: bool) -> usize {
    let mut cluster = SimCluster::start_durable();
    let (clients, checker) = (cluster.clients.clone(), TransactionChecker::start(&cluster.clients));
    let steps =
        |cluster: &SimCluster| cluster.brokers.iter().map(|it| it.node.disk().steps().len()).sum::<usize>();
    for step in 0.. {
        let [has_begun, may_end, has_ended] = [(); 3].map(|()| Rc::new(Flag::default()));
        let shared =
            (clients.clone(), checker.clone(), has_begun.clone(), may_end.clone(), has_ended.clone());
        clients.io.spawn("transaction", async move {
            let (clients, checker, has_begun, may_end, has_ended) = shared;
            let (mut producer, number) = loop {
                let mut producer = TransactionalClient::start(
                    &clients,
                    &checker,
                    step % TRANSACTIONAL_IDS.len(),
                    NO_TIMEOUT_MS,
                )
                .await;
                if let Some(number) = producer.begin().await {
                    break (producer, number);
                }
            };
            has_begun.set();
            may_end.wait().await;
            producer.end(number, is_commit).await;
            // A new producer with the same transactional id aborts the transaction if it is still undecided.
            TransactionalClient::start(&clients, &checker, step % TRANSACTIONAL_IDS.len(), NO_TIMEOUT_MS)
                .await;
            has_ended.set();
        });
        cluster.await_that("a transaction has begun", |it| has_begun.is_set() && it.is_healthy());
        let (before, deadline) = (steps(&cluster), cluster.sim.elapsed() + END_TRANSACTION_TIMEOUT);
        may_end.set();
        while steps(&cluster) < before + step && !has_ended.is_set() {
            assert!(cluster.sim.elapsed() < deadline, "a cluster without faults ends a transaction");
            cluster.advance(TICK);
        }
        let is_past_the_end = has_ended.is_set();
        let victims = match victim {
            Victim::TransactionCoordinator => vec![cluster.leader_of(TRANSACTIONS_TOPIC)],
            Victim::GroupCoordinator => vec![cluster.leader_of(OFFSETS_TOPIC)],
            Victim::Leader => vec![cluster.leader_of(TRANSACTIONAL_TOPIC)],
            Victim::Everyone => (0..cluster.brokers.len()).collect(),
        };
        victims.iter().for_each(|&node_index| cluster.brokers[node_index].cut_power());
        victims.iter().for_each(|&node_index| cluster.brokers[node_index].boot());
        cluster.await_that("the transaction has ended", |_| has_ended.is_set());
        if is_past_the_end {
            cluster.run_checked("every transaction is atomic", async move {
                _ = checker.check_atomicity(&clients).await
            });
            return step;
        }
    }
    unreachable!()
}
