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

use std::cell::RefCell;
use std::collections::BTreeSet;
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
use crate::metadata::Image;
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
    /// The newest whose deleted topics the groups have forgotten.
    image: RefCell<Image>,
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
        coordinators.forget_deleted_topics(&shard);
        coordinators.groups.fill_seats(&shard);
        coordinators.transactions.fill_seats(&shard);
        reassigned.await;
    }
}

impl Coordinators {
    /// Only a deletion that was seen to happen: a topic that is merely unknown may be on its way.
    fn forget_deleted_topics(&self, shard: &Shard) {
        let image = shard.router.borrow().image().clone();
        if image.version() == self.image.borrow().version() {
            return;
        }
        let (old, tenures) = (self.image.replace(image.clone()), self.groups.tenures());
        let gone =
            old.topics().take_while(|_| !tenures.is_empty()).filter(|it| image.topic_by_id(it.id).is_none());
        let gone: BTreeSet<_> = gone.map(|topic| topic.name.clone()).collect();
        for tenure in tenures.iter().flatten().filter(|_| !gone.is_empty()) {
            tenure.step(|groups, step| groups.forget_topics(&gone, step));
        }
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
            coordinators.forget_deleted_topics(shard);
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
