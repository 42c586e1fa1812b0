//! Runs the registry. The shard that leads `_schemas` has its only state, and every node sends its requests there.

mod known_uses;
mod leader;
mod other_registries;
mod replay;
mod routing;
mod rpc;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use rpc::{RegistryRpc, RpcOutcome};

use crate::cluster::peer::LinkPurpose;
use crate::coordinator::{Coordinators, RpcConnections};
use crate::registry::schema_use::SchemaUse;
use crate::runtime::io::Instant;
use crate::shard::{Mailbox, Outboxes, ReplicaManager, Shard, Sharded};

/// One shard's part of the registry. It holds nothing until it is used.
pub struct Registry {
    shard: Rc<Shard>,
    replicas: Rc<ReplicaManager>,
    coordinators: Rc<Coordinators>,
    connections: RpcConnections<RegistryRpc, RpcOutcome>,
    leader: RefCell<Weak<leader::Leader>>,
    /// Each with the time until which it counts as registered.
    known_uses: RefCell<BTreeMap<SchemaUse, Instant>>,
    /// When and why the leader last failed to answer about those.
    last_failure: RefCell<Option<(Instant, String)>>,
    /// When the leader last found no other registry.
    found_alone_at: Cell<Option<Instant>>,
    has_reported_other: Cell<bool>,
    outboxes: Outboxes<Self>,
}

impl Sharded for Registry {
    fn outboxes(&self) -> &Outboxes<Self> {
        &self.outboxes
    }
}

impl Registry {
    pub fn start(
        replicas: &Rc<ReplicaManager>,
        coordinators: &Rc<Coordinators>,
        mailbox: Mailbox<Self>,
    ) -> Rc<Self> {
        let (leader, known_uses, last_failure, found_alone_at, has_reported_other) = Default::default();
        mailbox.start(&replicas.shard.io, |outboxes| Self {
            shard: replicas.shard.clone(),
            replicas: replicas.clone(),
            coordinators: coordinators.clone(),
            connections: RpcConnections::new(LinkPurpose::Registry).with_timeout(routing::REQUEST_TIMEOUT),
            leader,
            known_uses,
            last_failure,
            found_alone_at,
            has_reported_other,
            outboxes,
        })
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::cluster::peer::assert_round_trip::<RegistryRpc>(bytes);
    crate::cluster::peer::assert_round_trip::<RpcOutcome>(bytes);
}
