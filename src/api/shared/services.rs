//! What a request can reach on the shard that serves it.

use std::rc::Rc;
use std::sync::Arc;

use crate::archive::Archiver;
use crate::coordinator::Coordinators;
use crate::registry::service::Registry;
use crate::shard::{Mailbox, MailboxAddress, Outboxes, ReplicaManager, Shard, Sharded};

pub struct Services {
    pub shard: Rc<Shard>,
    pub replicas: Rc<ReplicaManager>,
    pub coordinators: Rc<Coordinators>,
    /// `None` without a bucket.
    pub archiver: Option<Rc<Archiver>>,
    pub registry: Rc<Registry>,
    /// Each shard and each share session of the process holds a clone.
    pub(in crate::api) share_session_token: Arc<()>,
    outboxes: Outboxes<Self>,
}

/// One shard's mailboxes.
pub struct Mailboxes {
    replicas: Mailbox<ReplicaManager>,
    coordinators: Mailbox<Coordinators>,
    archiver: Mailbox<Archiver>,
    registry: Mailbox<Registry>,
    services: Mailbox<Services>,
    share_session_token: Arc<()>,
}

impl Mailboxes {
    /// One set for each shard, in the order of their ids.
    pub fn for_shards(count: usize) -> Vec<Self> {
        let all = Mailbox::for_shards(count).zip(Mailbox::for_shards(count)).zip(Mailbox::for_shards(count));
        let token = Arc::new(());
        all.zip(Mailbox::for_shards(count))
            .zip(Mailbox::for_shards(count))
            .map(|((((replicas, coordinators), services), archiver), registry)| Self {
                registry,
                archiver,
                replicas,
                coordinators,
                services,
                share_session_token: token.clone(),
            })
            .collect()
    }

    pub fn address(&self) -> MailboxAddress<Services> {
        self.services.address()
    }
}

impl Sharded for Services {
    fn outboxes(&self) -> &Outboxes<Self> {
        &self.outboxes
    }
}

impl Services {
    pub fn start(shard: Rc<Shard>, mailboxes: Mailboxes) -> Rc<Self> {
        let replicas = ReplicaManager::start(&shard, mailboxes.replicas);
        let coordinators = Coordinators::start(&replicas, mailboxes.coordinators);
        mailboxes.services.start(&shard.io.clone(), |outboxes| Self {
            archiver: Archiver::new(&replicas, &coordinators, mailboxes.archiver),
            registry: Registry::start(&replicas, &coordinators, mailboxes.registry),
            shard,
            replicas,
            coordinators,
            share_session_token: mailboxes.share_session_token,
            outboxes,
        })
    }
}
