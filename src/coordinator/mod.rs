//! Runs the coordinators' state machines, each on the shard that leads its partition of their topic.
//!
//! A machine's state is always what its log says, or is about to say. No answer that depends on a record
//! leaves before that record is committed.

mod calls;
mod lookup;
mod markers;
mod office;
mod tenure;
mod verification;

use std::rc::Rc;

#[cfg(any(test, fuzzing))]
pub use calls::fuzz;
pub use calls::serve_calls;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
pub use lookup::{ensure_topic, leader_for, locate};
use office::Office;
pub use tenure::Tenure;
pub use verification::verify;

use crate::config::BrokerConfig;
use crate::group::Groups;
use crate::io::oneshot;
use crate::journal::Machine;
use crate::shard::{Shard, ShardGone};
use crate::txn::Transactions;
use crate::types::ErrorCode;

/// A request that stands in its coordinator's queue.
pub type Outcome<T> = LocalBoxFuture<'static, Result<T, ErrorCode>>;

/// One shard's coordinators.
#[derive(Default)]
pub struct Coordinators {
    groups: Office<Groups>,
    transactions: Office<Transactions>,
    lines: calls::Lines,
}

/// A machine that has a place here.
pub trait Hosted: Machine + Sized {
    fn new(config: &BrokerConfig, partitions: usize) -> Self;

    fn office(coordinators: &Coordinators) -> &Office<Self>;

    /// What the machine needs done beside its writes, until the tenure ends.
    fn attend(_tenure: Rc<Tenure<Self>>) -> impl Future<Output = ()> {
        std::future::pending()
    }
}

impl Hosted for Groups {
    fn new(config: &BrokerConfig, partitions: usize) -> Self {
        Self::new(config.groups, partitions)
    }

    fn office(coordinators: &Coordinators) -> &Office<Self> {
        &coordinators.groups
    }
}

impl Hosted for Transactions {
    fn new(config: &BrokerConfig, partitions: usize) -> Self {
        Self::new(config.transactions, partitions)
    }

    fn office(coordinators: &Coordinators) -> &Office<Self> {
        &coordinators.transactions
    }

    fn attend(tenure: Rc<Tenure<Self>>) -> impl Future<Output = ()> {
        markers::deliver_all(tenure)
    }
}

/// Follows the leadership of the coordinators' partitions, for as long as the shard runs.
pub async fn run(shard: Rc<Shard>) {
    let coordinators = shard.layer::<Coordinators>();
    loop {
        let reassigned = shard.reassigned.listen();
        // A step shows the groups which topics have been deleted.
        coordinators.groups.tenures().iter().flatten().for_each(|tenure| tenure.step(|_, _| ()));
        coordinators.groups.fill_seats(&shard);
        coordinators.transactions.fill_seats(&shard);
        reassigned.await;
    }
}

/// Hands `work` to the coordinator of `key`, if that is on this node. What it does before its first wait
/// happens in the order of the calls.
pub async fn submit<M, T, F>(
    shard: &Rc<Shard>,
    key: &str,
    work: impl FnOnce(Rc<Tenure<M>>) -> F + Send + 'static,
) -> Outcome<T>
where
    M: Hosted,
    T: Send + 'static,
    F: Future<Output = Result<T, ErrorCode>> + 'static,
{
    let (answer, answered) = oneshot::channel();
    if let Some((owner, partition)) = locate(shard, M::TOPIC, key) {
        let job = move |shard: &Rc<Shard>| {
            let coordinators = shard.layer::<Coordinators>();
            match M::office(&coordinators).tenure(shard, partition).map(work) {
                Ok(work) => shard.io.spawn("coordinator", async move { drop(answer.send(work.await)) }),
                Err(code) => drop(answer.send(Err(code))),
            }
        };
        let _ = shard.post(owner, job).await;
    }
    answered.map(|answer| answer.unwrap_or(Err(ErrorCode::NotCoordinator))).boxed_local()
}

/// What `look` finds in each of this node's machines of one kind, or why one could not be asked.
pub async fn survey<M: Hosted, T: Send + 'static>(
    shard: &Rc<Shard>,
    look: impl Fn(&M) -> T + Clone + Send + 'static,
) -> Result<Vec<Result<T, ErrorCode>>, ShardGone> {
    let found = shard.ask_all(|shard| async move {
        let (mut found, mut pacer) = (Vec::new(), shard.io.pacer());
        for tenure in M::office(&shard.layer()).tenures() {
            found.push(tenure.map(|tenure| tenure.step(|machine, _| look(machine))));
            pacer.pace().await;
        }
        found
    });
    Ok(found.await?.into_iter().flatten().collect())
}
