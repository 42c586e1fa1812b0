//! The order of a start and of a stop, as the lead shard runs them.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use super::acceptor::{self, Acceptor};
use super::admin::{Admin, Stage};
use super::listener::ListenerId;
use super::peer_port::PeerPort;
use super::shares::Shares;
use super::{Event, Reporter, ServerError};
use crate::api::Services;
use crate::runtime::io::unless;
use crate::runtime::io::{BoundSocket, oneshot};
use crate::shard::{Announced, ControlMailbox, ControlPlane, Sharded};

pub struct Lifecycle {
    pub sockets: Vec<(ListenerId, BoundSocket)>,
    /// Direct calls hold it while they run.
    pub direct_token: Arc<()>,
    pub peer_socket: Option<BoundSocket>,
    pub announced: Announced,
    pub control_mailbox: ControlMailbox,
    pub shares: Shares,
    /// Its sender is dropped to ask for a stop.
    pub stop: oneshot::Receiver<()>,
}

impl Lifecycle {
    /// A node's whole life, on any `Io`. `on_open` is shown the control plane once it has opened the metadata.
    pub async fn run(
        self,
        services: Rc<Services>,
        reporter: Reporter,
        on_open: impl FnOnce(&Rc<ControlPlane>),
    ) {
        if let Err(error) = self.serve(&services, on_open, || reporter.report(Event::Ready)).await {
            reporter.report(Event::Failed(error));
        }
        reporter.report(Event::Stopped);
    }

    async fn serve(
        mut self,
        services: &Rc<Services>,
        on_open: impl FnOnce(&Rc<ControlPlane>),
        on_ready: impl FnOnce(),
    ) -> Result<(), ServerError> {
        let shard = &services.shard;
        let control = ControlPlane::open(&services.replicas, self.control_mailbox, self.announced).await?;
        on_open(&control);
        if let Some((socket, address)) = self.peer_socket.zip(shard.config.peer_listen.clone()) {
            let listener = shard
                .io
                .listen(socket)
                .map_err(|error| ServerError::Listen(address, error, "--peer-listen"))?;
            control.spawn(
                "peer port",
                PeerPort::accept_for_ever(services.clone(), control.clone(), listener, self.shares),
            );
        }
        let stage = Rc::new(Cell::new(Stage::Starting));
        if let Some((door, socket)) = self.sockets.pop_if(|(door, _)| *door == ListenerId::Admin) {
            let (_, listener) = acceptor::listen(shard, door, socket)?;
            control.spawn(
                "admin port",
                Admin::accept_for_ever(
                    services.clone(),
                    control.clone(),
                    stage.clone(),
                    listener,
                    self.shares.admin,
                ),
            );
        }
        control.recover().await?;
        let coordinate = |services: Rc<Services>| async move {
            services.shard.io.spawn("coordinators", services.coordinators.clone().follow_leadership());
        };
        services.ask_all(coordinate).await.map_err(|gone| ServerError::Failed(gone.to_string()))?;
        // The wait for the cluster has no bound, so a stop ends it.
        let join = async {
            control.register().await;
            control.add_first_users().await?;
            let agreed = control.agree_on_decoy_secret().await;
            agreed.map_err(|cause| ServerError::Failed(format!("cannot prepare for logins: {cause}")))
        };
        if unless(&mut self.stop, join).await.transpose()?.is_none() {
            control.leave().await;
            return control.close().await.map_err(unclean);
        }
        let acceptor = Acceptor::new(services, self.sockets, self.shares.clients, self.direct_token)?;
        stage.set(Stage::Serving);
        on_ready();
        // Clients are served during the hand-over, and learn from this node where to go.
        let until_left = async {
            let _ = self.stop.await;
            stage.set(Stage::Stopping);
            control.leave().await;
        };
        unless(until_left, acceptor.accept_for_ever()).await;
        acceptor.drain().await.map_err(unclean)?;
        control.close().await.map_err(unclean)
    }
}

fn unclean(cause: impl std::error::Error) -> ServerError {
    ServerError::Failed(format!("the stop was not clean: {cause}"))
}
