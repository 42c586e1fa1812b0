//! Runs the coordinators' state machines, each on the shard that leads its state partition.
//!
//! A state machine's state always matches its log, including the records that are about to be written. No
//! response that depends on a record is sent before that record is committed.

mod attempts;
mod commit_gate;
mod context;
mod loader;
mod lookup;
mod markers;
mod messages;
mod operator_abort;
mod orphans;
mod rpc;
mod share;
mod verification;

use std::rc::Rc;
use std::time::Duration;

pub use context::CoordinatorContext;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use loader::CoordinatorRuntime;
pub use lookup::{ensure_state_topic, locate_coordinator};
use messages::{TransactionRpc, TransactionRpcResponse};
pub use rpc::{RESPONSE_TIMEOUT, RpcConnections};
pub use share::{AcquisitionLimits, ShareOutcome, ShareRequest, ShareWork};
pub use verification::VerificationMode;

use super::group::GroupCoordinator;
use super::state_machine::StateMachine;
use super::transaction::TransactionCoordinator;
use crate::cluster::peer::LinkPurpose;
use crate::config::BrokerConfig;
use crate::protocol::types::{ErrorCode, PartitionKey, ShardId};
use crate::runtime::io::oneshot;
use crate::shard::{Mailbox, Outboxes, ReplicaManager, Shard, ShardGone, Sharded};

const ORPHAN_CHECK: Duration = Duration::from_secs(3);

/// The future result of a request that has been queued for its coordinator.
pub type CoordinatorFuture<T> = LocalBoxFuture<'static, Result<T, ErrorCode>>;

/// One shard's coordinators.
pub struct Coordinators {
    shard: Rc<Shard>,
    replicas: Rc<ReplicaManager>,
    groups: CoordinatorRuntime<GroupCoordinator>,
    transactions: CoordinatorRuntime<TransactionCoordinator>,
    connections: rpc::RpcConnections<TransactionRpc, TransactionRpcResponse>,
    share: share::SharePartitions,
    commit_gate: Rc<commit_gate::CommitGate>,
    outboxes: Outboxes<Self>,
}

impl Sharded for Coordinators {
    fn outboxes(&self) -> &Outboxes<Self> {
        &self.outboxes
    }
}

/// A state machine that [`Coordinators`] runs.
pub trait HostedStateMachine: StateMachine + Sized {
    fn new(config: &BrokerConfig, partitions: usize) -> Self;

    fn runtime(coordinators: &Coordinators) -> &CoordinatorRuntime<Self>;

    /// How long a request waits for its records to be replicated.
    fn commit_timeout_ms(config: &BrokerConfig) -> u64;

    /// Work that runs beside the state machine's writes, until the coordinator resigns.
    fn run_background_work(
        _coordinators: Rc<Coordinators>,
        _coordinator: Rc<CoordinatorContext<Self>>,
    ) -> impl Future<Output = ()> {
        std::future::pending()
    }
}

impl HostedStateMachine for GroupCoordinator {
    fn new(config: &BrokerConfig, partitions: usize) -> Self {
        Self::new(config.groups, partitions)
    }

    fn runtime(coordinators: &Coordinators) -> &CoordinatorRuntime<Self> {
        &coordinators.groups
    }

    fn commit_timeout_ms(config: &BrokerConfig) -> u64 {
        config.groups.commit_timeout_ms
    }
}

impl HostedStateMachine for TransactionCoordinator {
    fn new(config: &BrokerConfig, partitions: usize) -> Self {
        Self::new(config.transactions, partitions)
    }

    fn runtime(coordinators: &Coordinators) -> &CoordinatorRuntime<Self> {
        &coordinators.transactions
    }

    fn commit_timeout_ms(config: &BrokerConfig) -> u64 {
        config.transactions.commit_timeout_ms
    }

    fn run_background_work(
        coordinators: Rc<Coordinators>,
        coordinator: Rc<CoordinatorContext<Self>>,
    ) -> impl Future<Output = ()> {
        markers::complete_prepared_transactions(coordinators, coordinator)
    }
}

impl Coordinators {
    /// Nothing is loaded before [`Self::follow_leadership`] runs.
    pub fn start(replicas: &Rc<ReplicaManager>, mailbox: Mailbox<Self>) -> Rc<Self> {
        let (shard, (groups, transactions)) = (&replicas.shard, Default::default());
        let make = |outboxes| Self {
            shard: shard.clone(),
            replicas: replicas.clone(),
            groups,
            transactions,
            connections: rpc::RpcConnections::new(LinkPurpose::Transactions),
            share: share::SharePartitions::new(shard),
            commit_gate: Rc::default(),
            outboxes,
        };
        let this = mailbox.start(&shard.io, make);
        this.provide_retention_holds();
        this
    }

    /// Loads and unloads the coordinators as their partitions' leaders change, for as long as the shard runs.
    pub async fn follow_leadership(self: Rc<Self>) {
        self.shard.io.spawn("share maintenance", self.clone().maintain_share_partitions());
        let this = self.clone();
        self.shard.repeat("orphaned transactions", ORPHAN_CHECK, ORPHAN_CHECK, move || {
            this.clone().abort_orphaned_transactions()
        });
        loop {
            let reassigned = self.shard.roles_changed.listen();
            // An empty step passes the new image to the groups, so that they learn of deleted topics.
            self.groups.all_slots().iter().flatten().for_each(|coordinator| coordinator.step(|_, _| ()));
            self.groups.load_newly_led(&self);
            self.transactions.load_newly_led(&self);
            reassigned.await;
        }
    }

    /// Queues `work` for the coordinator of `key`, if that is on this node. Each `work` runs up to its first
    /// wait in the order of the calls.
    pub async fn submit<M, T, F>(
        self: &Rc<Self>,
        key: &str,
        work: impl FnOnce(Rc<CoordinatorContext<M>>) -> F + Send + 'static,
    ) -> CoordinatorFuture<T>
    where
        M: HostedStateMachine,
        T: Send + 'static,
        F: Future<Output = Result<T, ErrorCode>> + 'static,
    {
        self.submit_at(locate_coordinator(&self.shard, M::TOPIC, key), work).await
    }

    async fn submit_at<M, T, F>(
        self: &Rc<Self>,
        location: Option<(ShardId, PartitionKey)>,
        work: impl FnOnce(Rc<CoordinatorContext<M>>) -> F + Send + 'static,
    ) -> CoordinatorFuture<T>
    where
        M: HostedStateMachine,
        T: Send + 'static,
        F: Future<Output = Result<T, ErrorCode>> + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        if let Some((owner, partition)) = location {
            let job = move |coordinators: &Rc<Self>| {
                let coordinator = M::runtime(coordinators).coordinator_of(&coordinators.replicas, partition);
                match coordinator.map(work) {
                    Ok(work) => coordinators
                        .shard
                        .io
                        .spawn("coordinator", async move { drop(sender.send(work.await)) }),
                    Err(code) => drop(sender.send(Err(code))),
                }
            };
            let _ = self.post(owner, job).await;
        }
        receiver.map(|result| result.unwrap_or(Err(ErrorCode::NotCoordinator))).boxed_local()
    }

    /// Applies `inspect` to each of this node's state machines of one kind. A state machine that is not
    /// loaded gives an error.
    pub async fn inspect_all<M: HostedStateMachine, T: Send + 'static>(
        self: &Rc<Self>,
        inspect: impl Fn(&M) -> T + Clone + Send + 'static,
    ) -> Result<Vec<Result<T, ErrorCode>>, ShardGone> {
        let found = self.ask_all(|coordinators| async move {
            let (mut found, mut pacer) = (Vec::new(), coordinators.shard.io.pacer());
            for slot in M::runtime(&coordinators).all_slots() {
                found.push(slot.map(|coordinator| coordinator.step(|machine, _| inspect(machine))));
                pacer.pace().await;
            }
            found
        });
        Ok(found.await?.into_iter().flatten().collect())
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    messages::fuzz(bytes);
    share::fuzz(bytes);
}
