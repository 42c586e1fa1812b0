//! The in-process transport: runs calls and Kafka connections from any thread of this process on a shard,
//! without a socket.

use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use super::local_connection::LocalConnection;
use super::operation::OperationSession;
use super::tunnel;
use crate::api::{ClientInfo, DelegatedUser, Services, delegated_node};
use crate::config::HostPort;
use crate::protocol::types::{Error, ErrorCode};
use crate::runtime::io::{contain_panic, oneshot};
use crate::shard::{MailboxAddress, ReplicaManager};

/// The host name that is advertised to an in-process connection for its own node.
pub const IN_PROCESS: &str = "in-process";

#[derive(Clone)]
pub struct LocalTransport {
    shards: Arc<[MailboxAddress<Services>]>,
    next_shard: Arc<AtomicUsize>,
    /// Each call upgrades this and holds it while it runs, so that shutdown waits for the call.
    token: Weak<()>,
    user: Option<DelegatedUser>,
}

impl LocalTransport {
    pub(super) fn new(shards: Vec<MailboxAddress<Services>>, token: Weak<()>) -> Self {
        Self { shards: shards.into(), next_shard: Arc::default(), token, user: None }
    }

    /// Runs `work` on the next shard, round-robin. It runs to completion even if the caller stops waiting.
    /// Each caller has one slot in that shard's mailbox.
    async fn run<T, F>(&self, work: impl FnOnce(Rc<Services>) -> F + Send + 'static) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let ((result_sender, result), token) = (oneshot::channel(), self.token.clone());
        let job = move |services: &Rc<Services>| {
            let shard = &services.shard;
            let Some(token) = token.upgrade().filter(|_| !shard.stopping.is_set()) else { return };
            let work = contain_panic(work(services.clone()));
            shard.io.spawn("direct call", async move { drop((result_sender.send(work.await), token)) });
        };
        let mut address =
            self.shards[self.next_shard.fetch_add(1, Ordering::Relaxed) % self.shards.len()].clone();
        address.post(job).await.map_err(|_| Error::stopped())?;
        result
            .await
            .map_err(|_| Error::stopped())?
            .map_err(|cause| Error::new(ErrorCode::UnknownServerError, format!("the call panicked: {cause}")))
    }

    /// Like [`Self::run`], for work that uses the replicas directly.
    pub async fn with_replicas<T, F>(
        &self,
        work: impl FnOnce(Rc<ReplicaManager>) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        self.run(|services| work(services.replicas.clone())).await
    }

    /// Like [`Self::run`], for an operation. If the caller drops the future, any wait for records ends.
    pub async fn run_operation<T, F>(
        &self,
        work: impl FnOnce(Rc<OperationSession>) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let (_present, gone) = oneshot::channel::<()>();
        let run_operation = |services: Rc<Services>| async move {
            let shard = &services.shard;
            let advertised =
                shard.router.borrow().image().broker(shard.identity().node).map(|own| own.client.clone());
            let session = Rc::new(OperationSession::new(
                services,
                ClientInfo::in_process(advertised.unwrap_or_else(in_process)),
            ));
            session.run_until(gone, work(session.clone())).await
        };
        self.run(run_operation).await
    }

    /// A transport whose connections act as `user`, under ACLs and quotas, and reach every node.
    pub fn on_behalf_of(&self, user: DelegatedUser) -> Self {
        Self { user: Some(user), ..self.clone() }
    }

    pub fn is_delegated(&self) -> bool {
        self.user.is_some()
    }

    /// Opens a connection that is served like one to a Kafka listener, until either end is dropped or the
    /// broker stops. Unless the transport is delegated, it leads to this node, whatever the address.
    pub async fn connect(&self, address: &str) -> Result<LocalConnection, Error> {
        let (token, user, node) = (self.token.clone(), self.user.clone(), delegated_node(address));
        let start = move |services: Rc<Services>| async move {
            let (token, own) = (token.upgrade(), services.shard.identity().node);
            let client = match (user, node.filter(|node| *node != own)) {
                (Some(user), Some(other)) => return tunnel::open(&services.shard, other, &user).await,
                (Some(user), None) => ClientInfo::delegated(user, own),
                (None, _) => ClientInfo::in_process(in_process()),
            };
            Ok(LocalConnection::open(services, client, token))
        };
        self.run(start).await?
    }
}

pub(super) fn in_process() -> HostPort {
    HostPort { host: IN_PROCESS.to_owned(), port: 0 }
}
