//! Runs the coordinators' state machines, each on the shard that leads its partition of their topic.
//!
//! A machine's state is always what its log says, or is about to say. No answer that depends on a record
//! leaves before that record is committed.

mod context;
mod loader;
mod lookup;
mod markers;
mod messages;
mod rpc;
mod verification;

use std::rc::Rc;

pub use context::CoordinatorContext;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use loader::CoordinatorRuntime;
pub use lookup::{ensure_topic, leader_for, locate};
#[cfg(any(test, fuzzing))]
pub use messages::fuzz;

use super::group::Groups;
use super::state_machine::Machine;
use super::transaction::Transactions;
use crate::config::BrokerConfig;
use crate::protocol::types::ErrorCode;
use crate::runtime::io::oneshot;
use crate::shard::{Mailbox, Outboxes, ReplicaManager, Shard, ShardGone, Sharded};

/// A request that stands in its coordinator's queue.
pub type Outcome<T> = LocalBoxFuture<'static, Result<T, ErrorCode>>;

/// One shard's coordinators.
pub struct Coordinators {
    shard: Rc<Shard>,
    replicas: Rc<ReplicaManager>,
    groups: CoordinatorRuntime<Groups>,
    transactions: CoordinatorRuntime<Transactions>,
    links: rpc::Links,
    outboxes: Outboxes<Self>,
}

impl Sharded for Coordinators {
    fn outboxes(&self) -> &Outboxes<Self> {
        &self.outboxes
    }
}

/// A machine that has a place here.
pub trait Hosted: Machine + Sized {
    fn new(config: &BrokerConfig, partitions: usize) -> Self;

    fn office(coordinators: &Coordinators) -> &CoordinatorRuntime<Self>;

    /// How long a request waits for its records to be replicated.
    fn commit_timeout_ms(config: &BrokerConfig) -> u64;

    /// What the machine needs done beside its writes, until the tenure ends.
    fn attend(
        _coordinators: Rc<Coordinators>,
        _tenure: Rc<CoordinatorContext<Self>>,
    ) -> impl Future<Output = ()> {
        std::future::pending()
    }
}

impl Hosted for Groups {
    fn new(config: &BrokerConfig, partitions: usize) -> Self {
        Self::new(config.groups, partitions)
    }

    fn office(coordinators: &Coordinators) -> &CoordinatorRuntime<Self> {
        &coordinators.groups
    }

    fn commit_timeout_ms(config: &BrokerConfig) -> u64 {
        config.groups.commit_timeout_ms
    }
}

impl Hosted for Transactions {
    fn new(config: &BrokerConfig, partitions: usize) -> Self {
        Self::new(config.transactions, partitions)
    }

    fn office(coordinators: &Coordinators) -> &CoordinatorRuntime<Self> {
        &coordinators.transactions
    }

    fn commit_timeout_ms(config: &BrokerConfig) -> u64 {
        config.transactions.commit_timeout_ms
    }

    fn attend(
        coordinators: Rc<Coordinators>,
        tenure: Rc<CoordinatorContext<Self>>,
    ) -> impl Future<Output = ()> {
        markers::deliver_all(coordinators, tenure)
    }
}

impl Coordinators {
    /// They load nothing before [`Self::follow_leadership`].
    pub fn start(replicas: &Rc<ReplicaManager>, mailbox: Mailbox<Self>) -> Rc<Self> {
        let (shard, (groups, transactions, links)) = (&replicas.shard, Default::default());
        let make = |outboxes| Self {
            shard: shard.clone(),
            replicas: replicas.clone(),
            groups,
            transactions,
            links,
            outboxes,
        };
        mailbox.start(&shard.io, make)
    }

    /// Loads and unloads the coordinators as their partitions' leaders change, for as long as the shard runs.
    pub async fn follow_leadership(self: Rc<Self>) {
        loop {
            let reassigned = self.shard.reassigned.listen();
            // A step shows the groups which topics have been deleted.
            self.groups.tenures().iter().flatten().for_each(|tenure| tenure.step(|_, _| ()));
            self.groups.fill_seats(&self);
            self.transactions.fill_seats(&self);
            reassigned.await;
        }
    }

    /// Hands `work` to the coordinator of `key`, if that is on this node. What it does before its first wait
    /// happens in the order of the calls.
    pub async fn submit<M, T, F>(
        self: &Rc<Self>,
        key: &str,
        work: impl FnOnce(Rc<CoordinatorContext<M>>) -> F + Send + 'static,
    ) -> Outcome<T>
    where
        M: Hosted,
        T: Send + 'static,
        F: Future<Output = Result<T, ErrorCode>> + 'static,
    {
        let (answer, answered) = oneshot::channel();
        if let Some((owner, partition)) = locate(&self.shard, M::TOPIC, key) {
            let job = move |owner: &Rc<Self>| match M::office(owner)
                .tenure(&owner.replicas, partition)
                .map(work)
            {
                Ok(work) => owner.shard.io.spawn("coordinator", async move { drop(answer.send(work.await)) }),
                Err(code) => drop(answer.send(Err(code))),
            };
            let _ = self.post(owner, job).await;
        }
        answered.map(|answer| answer.unwrap_or(Err(ErrorCode::NotCoordinator))).boxed_local()
    }

    /// What `look` finds in each of this node's machines of one kind, or why one could not be asked.
    pub async fn survey<M: Hosted, T: Send + 'static>(
        self: &Rc<Self>,
        look: impl Fn(&M) -> T + Clone + Send + 'static,
    ) -> Result<Vec<Result<T, ErrorCode>>, ShardGone> {
        let found = self.ask_all(|owner| async move {
            let (mut found, mut pacer) = (Vec::new(), owner.shard.io.pacer());
            for tenure in M::office(&owner).tenures() {
                found.push(tenure.map(|tenure| tenure.step(|machine, _| look(machine))));
                pacer.pace().await;
            }
            found
        });
        Ok(found.await?.into_iter().flatten().collect())
    }
}
