//! The loads that must keep going through an outage.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures::future::join;

use crate::runtime::io::Flag;
use crate::simulation::client::context::SimClients;
use crate::simulation::client::coordinator::CoordinatorClient;
use crate::simulation::client::producer::SimProducer;
use crate::simulation::cluster::SimCluster;
use crate::simulation::history::MAJORITY_STALLED;
use crate::simulation::plan::{MAIN_TOPIC, TopicPartition};
use crate::simulation::workload::producers::{MAX_BACKLOG, open_partitions};

const STEADY_PERIOD: Duration = Duration::from_millis(500);
/// Allows for a request timeout, a metadata lookup that also times out, and the retries.
const CLIENT_RECOVERY_TIMEOUT: Duration = Duration::from_secs(6);

/// One application that repeatedly writes to every plain partition and commits an offset.
#[derive(Default)]
pub struct SteadyLoad {
    producer: RefCell<Option<Rc<SimProducer>>>,
    commits: Cell<usize>,
    is_over: Flag,
}

impl SteadyLoad {
    pub fn start(clients: &Rc<SimClients>) -> Rc<Self> {
        let load = Rc::new(Self::default());
        clients.running_producers.update(|count| count + 1);
        let (clients, shared) = (clients.clone(), load.clone());
        clients.io.clone().spawn("steady load", async move {
            join(shared.write(&clients), shared.commit(&clients)).await;
            clients.running_producers.update(|count| count - 1);
        });
        load
    }

    /// Stops the load after one more write to each partition.
    pub fn stop(&self) {
        self.is_over.set();
    }

    async fn write(&self, clients: &Rc<SimClients>) {
        let write = async |producer: &SimProducer| {
            let mut is_last = false;
            while !is_last {
                is_last = clients.io.timeout(STEADY_PERIOD, self.is_over.wait()).await.is_some();
                open_partitions(clients)
                    .into_iter()
                    .for_each(|partition| send_unless_backlogged(producer, partition));
            }
            producer.flush().await;
        };
        loop {
            let producer = Rc::new(SimProducer::start(clients).await);
            self.producer.replace(Some(producer.clone()));
            if producer.run(write(&producer)).await.is_some() {
                return;
            }
        }
    }

    async fn commit(&self, clients: &SimClients) {
        let mut coordinator = CoordinatorClient::of_group(clients, "steady");
        while clients.plan.has_coordinators && !self.is_over.is_set() && !clients.winding_down.is_set() {
            if coordinator
                .commit(TopicPartition { topic: MAIN_TOPIC, index: 0 }, 0, String::new())
                .await
                .is_some()
            {
                self.commits.update(|count| count + 1);
                clients.io.sleep(STEADY_PERIOD).await;
            }
        }
    }

    /// Waits until the already running application gets a new write through to each partition, and commits again.
    pub fn await_progress(&self, cluster: &mut SimCluster, partitions: &[TopicPartition]) {
        cluster.await_that("the load has begun", |_| self.producer.borrow().is_some());
        let producer = self.producer.borrow().clone().unwrap();
        let sent: Vec<_> = partitions.iter().map(|&it| (it, producer.send(it, vec![(None, None)]))).collect();
        let commits = self.commits.get();
        cluster.await_within(
            CLIENT_RECOVERY_TIMEOUT,
            &format!("{MAJORITY_STALLED}: writes go on to {partitions:?}"),
            |_| sent.iter().all(|&(partition, timestamp)| producer.has_delivered(partition, timestamp)),
        );
        cluster.await_within(
            CLIENT_RECOVERY_TIMEOUT,
            &format!("{MAJORITY_STALLED}: a group goes on committing"),
            |it| !it.clients.plan.has_coordinators || self.commits.get() > commits,
        );
    }
}

fn send_unless_backlogged(producer: &SimProducer, partition: TopicPartition) {
    if producer.backlog(partition) < MAX_BACKLOG {
        producer.send(partition, vec![(None, None)]);
    }
}

/// Writes to one partition twice in each round trip until it is dropped, so that no follower ever reaches the log end.
pub struct BusyProducer(Rc<Flag>);

impl BusyProducer {
    pub fn start(clients: &Rc<SimClients>, partition: TopicPartition) -> Option<Self> {
        let is_plain = clients.plan.plain_partitions().any(|each| each == partition);
        let period = Some(clients.plan.round_trip / 2).filter(|period| is_plain && !period.is_zero())?;
        let (clients, is_over) = (clients.clone(), Rc::new(Flag::default()));
        let busy = Self(is_over.clone());
        clients.running_producers.update(|count| count + 1);
        clients.io.clone().spawn("busy producer", async move {
            let producer = SimProducer::start(&clients).await;
            let write = async {
                while !is_over.is_set() {
                    send_unless_backlogged(&producer, partition);
                    clients.io.sleep(period).await;
                }
                producer.flush().await;
            };
            producer.run(write).await;
            clients.running_producers.update(|count| count - 1);
        });
        Some(busy)
    }
}

impl Drop for BusyProducer {
    fn drop(&mut self) {
        self.0.set();
    }
}
