//! The start-up and shutdown sequence, which runs on the control shard.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use super::ServerError;
use super::acceptor::{self, Acceptor};
use super::admin::console::Console;
use super::admin::{Admin, Stage};
use super::events::{EventReporter, ServerEvent};
use super::listener::ListenerId;
use super::peer_port::PeerPort;
use super::socket_limits::SocketLimits;
use crate::api::Services;
use crate::config::MovedTlsFiles;
use crate::runtime::io::{BoundSocket, oneshot, unless};
use crate::shard::{AdvertisedNode, ControlMailbox, ControlPlane, Sharded};

pub struct Lifecycle {
    pub sockets: Vec<(ListenerId, BoundSocket)>,
    /// Each in-process call holds a clone while it runs, so that shutdown waits for it.
    pub local_call_token: Arc<()>,
    pub peer_socket: Option<BoundSocket>,
    pub advertised: AdvertisedNode,
    pub control_mailbox: ControlMailbox,
    pub socket_limits: SocketLimits,
    pub console: Option<Arc<dyn Console>>,
    /// Its sender is dropped to ask for a stop.
    pub stop: oneshot::Receiver<()>,
}

impl Lifecycle {
    /// Starts the node, serves until a stop is requested, and shuts down. It works on any `Io`, including the
    /// simulator's. `on_open` is called once the control plane has opened the metadata log.
    pub async fn run(
        self,
        services: Rc<Services>,
        reporter: EventReporter,
        on_open: impl FnOnce(&Rc<ControlPlane>),
    ) {
        if let Err(error) = self.serve(&services, on_open, || reporter.report(ServerEvent::Ready)).await {
            reporter.report(ServerEvent::Failed(error));
        }
        reporter.report(ServerEvent::Stopped);
    }

    async fn serve(
        mut self,
        services: &Rc<Services>,
        on_open: impl FnOnce(&Rc<ControlPlane>),
        on_ready: impl FnOnce(),
    ) -> Result<(), ServerError> {
        let shard = &services.shard;
        let control = ControlPlane::open(&services.replicas, self.control_mailbox, self.advertised).await?;
        on_open(&control);
        if let Some((socket, address)) = self.peer_socket.zip(shard.config.peer_listen.clone()) {
            let listener = shard
                .io
                .listen(socket)
                .map_err(|error| ServerError::Listen(address, error, "--peer-listen"))?;
            control.spawn(
                "peer port",
                PeerPort::accept_forever(services.clone(), control.clone(), listener, self.socket_limits),
            );
        }
        let stage = Rc::new(Cell::new(Stage::Starting));
        if let Some((listener_id, socket)) =
            self.sockets.pop_if(|(listener_id, _)| *listener_id == ListenerId::Admin)
        {
            let is_on_loopback =
                socket.address().is_ok_and(|address| address.ip().to_canonical().is_loopback());
            let (_, listener) = acceptor::listen(shard, listener_id, socket)?;
            let admin = Admin::new(
                services.clone(),
                control.clone(),
                stage.clone(),
                self.console.take(),
                is_on_loopback,
            );
            control.spawn("admin port", admin.accept_forever(listener, self.socket_limits.admin));
        }
        control.recover().await?;
        let coordinate = |services: Rc<Services>| async move {
            services.shard.io.spawn("coordinators", services.coordinators.clone().follow_leadership());
        };
        services.ask_all(coordinate).await.map_err(|gone| ServerError::Failed(gone.to_string()))?;
        if let Some(archiver) = &services.archiver {
            archiver.start_tasks(&control).await.map_err(|gone| ServerError::Failed(gone.to_string()))?;
        }
        // Joining the cluster has no timeout, so a stop request must be able to interrupt it.
        let join = async {
            control.register().await;
            control.add_bootstrap_users().await?;
            let agreed = control.agree_on_decoy_secret().await;
            agreed.map_err(|cause| {
                ServerError::Failed(format!("cannot prepare for SASL authentication: {cause}"))
            })
        };
        if unless(&mut self.stop, join).await.transpose()?.is_none() {
            control.controlled_shutdown().await;
            return control.close().await.map_err(unclean);
        }
        let (shard, settings) = (&services.shard, services.shard.dynamic_settings());
        if settings.tls_files != MovedTlsFiles::default()
            && let Err(error) = shard.load_tls(shard.tls_store.clone(), &settings.tls_files).await
        {
            tracing::error!(
                "{error}. A dynamic setting names it, and its listener refuses connections meanwhile"
            );
        }
        let acceptor =
            Acceptor::new(services, self.sockets, self.socket_limits.clients, self.local_call_token)?;
        stage.set(Stage::Serving);
        on_ready();
        // Keep serving clients while leadership moves away, so that they learn the new leaders from this
        // node.
        let until_left = async {
            let _ = self.stop.await;
            stage.set(Stage::Stopping);
            control.controlled_shutdown().await;
        };
        unless(until_left, acceptor.accept_forever()).await;
        acceptor.drain().await.map_err(unclean)?;
        control.close().await.map_err(unclean)
    }
}

fn unclean(cause: impl std::error::Error) -> ServerError {
    ServerError::Failed(format!("the stop was not clean: {cause}"))
}
