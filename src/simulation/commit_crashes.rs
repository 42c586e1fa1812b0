//! A power cut after each step that any disk takes for the end of a transaction.

use std::rc::Rc;
use std::time::Duration;

use super::cluster::Cluster;
use super::ledger::{self, IDS, Ledger};
use super::transactions::Worker;
use crate::protocol::types::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::runtime::io::Flag;

const TICK: Duration = Duration::from_micros(100);
const PATIENCE: Duration = Duration::from_secs(10);
const NO_TIMEOUT_MS: i32 = 600_000;

#[derive(Clone, Copy, Debug)]
pub enum Victim {
    Coordinator,
    GroupCoordinator,
    Leader,
    Everyone,
}

/// Returns how many steps were tried.
pub fn crash_at_every_step(victim: Victim, is_commit: bool) -> usize {
    let mut cluster = Cluster::start_durable();
    let (clients, ledger) = (cluster.clients.clone(), Ledger::start(&cluster.clients));
    let steps =
        |cluster: &Cluster| cluster.members.iter().map(|it| it.node.disk().steps().len()).sum::<usize>();
    for step in 0.. {
        let [has_begun, may_end, has_ended] = [(); 3].map(|()| Rc::new(Flag::default()));
        let shared = (clients.clone(), ledger.clone(), has_begun.clone(), may_end.clone(), has_ended.clone());
        clients.io.spawn("transaction", async move {
            let (clients, ledger, has_begun, may_end, has_ended) = shared;
            let (mut worker, number) = loop {
                let mut worker = Worker::start(&clients, &ledger, step % IDS.len(), NO_TIMEOUT_MS).await;
                if let Some(number) = worker.begin().await {
                    break (worker, number);
                }
            };
            has_begun.set();
            may_end.wait().await;
            worker.end(number, is_commit).await;
            // A successor aborts whatever was not decided.
            Worker::start(&clients, &ledger, step % IDS.len(), NO_TIMEOUT_MS).await;
            has_ended.set();
        });
        cluster.await_that("a transaction has begun", |it| has_begun.is_set() && it.is_whole());
        let (before, deadline) = (steps(&cluster), cluster.sim.elapsed() + PATIENCE);
        may_end.set();
        while steps(&cluster) < before + step && !has_ended.is_set() {
            assert!(cluster.sim.elapsed() < deadline, "a calm cluster ends a transaction");
            cluster.pass(TICK);
        }
        let is_past_the_end = has_ended.is_set();
        let victims = match victim {
            Victim::Coordinator => vec![cluster.leader_of(TRANSACTIONS_TOPIC)],
            Victim::GroupCoordinator => vec![cluster.leader_of(OFFSETS_TOPIC)],
            Victim::Leader => vec![cluster.leader_of(ledger::TOPIC)],
            Victim::Everyone => (0..cluster.members.len()).collect(),
        };
        victims.iter().for_each(|&place| cluster.members[place].cut_power());
        victims.iter().for_each(|&place| cluster.members[place].boot());
        cluster.await_that("the transaction has ended", |_| has_ended.is_set());
        if is_past_the_end {
            cluster.finish("every transaction is whole", async move { _ = ledger.audit(&clients).await });
            return step;
        }
    }
    unreachable!()
}
