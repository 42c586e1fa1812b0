//! The admin listener: health checks, metrics and the console, over HTTP.

pub mod console;
mod health;
mod metrics;
mod snapshot;
mod status;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use console::{CALL_PREFIX, Console};
pub use health::Stage;
use hyper::{Method, StatusCode, header};
use snapshot::StatusSnapshot;
pub use snapshot::serve_peer_request;

use super::acceptor;
use super::http::{self, Request, Response};
use super::listener::ListenerId;
use super::operation::OperationSession;
use super::pre_auth_limit::PreAuthLimit;
use crate::api::{ClientInfo, Services};
use crate::config::ClientAuth;
use crate::runtime::io::{AcceptedSocket, Listener, Semaphore, contain_panic};
use crate::shard::{ControlPlane, Shard};

/// Covers the whole connection, from the TLS handshake to the end of the response.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Admin {
    shard: Rc<Shard>,
    services: Rc<Services>,
    control: Rc<ControlPlane>,
    stage: Rc<Cell<Stage>>,
    console: Option<Arc<dyn Console>>,
    is_on_loopback: bool,
    /// Only one snapshot is taken at a time, which bounds memory use and the load on the shards.
    snapshot_lock: Semaphore,
}

impl Admin {
    pub fn new(
        services: Rc<Services>,
        control: Rc<ControlPlane>,
        stage: Rc<Cell<Stage>>,
        console: Option<Arc<dyn Console>>,
        is_on_loopback: bool,
    ) -> Self {
        let (shard, snapshot_lock) = (services.shard.clone(), Semaphore::new(1));
        Self { shard, services, control, stage, console, is_on_loopback, snapshot_lock }
    }

    /// `capacity` does not count towards `max.connections`, so a broker at that limit can still be monitored.
    pub async fn accept_forever(self, listener: Listener, capacity: usize) {
        let (shard, admin) = (self.shard.clone(), Rc::new(self));
        let listener_config = ListenerId::Admin.config(&shard.config);
        let (limit, rate) = (listener_config.limits.open, acceptor::ConnectionRate::new(&shard.io));
        let (mut pre_auth, mut pacer) =
            (PreAuthLimit::new("the admin port", capacity.min(limit.max(1))), shard.io.pacer());
        loop {
            let accepted = acceptor::accept(&shard, &listener).await;
            rate.acquire(&shard.io, listener_config.limits.per_second).await;
            let (admin, slot) = (admin.clone(), pre_auth.enter(&shard, accepted.peer).await);
            shard.io.spawn("admin request", async move {
                let served = admin.shard.io.timeout(CONNECTION_TIMEOUT, contain_panic(admin.serve(accepted)));
                if let Some(Err(cause)) = slot.hold_during(served).await.flatten() {
                    tracing::error!("a request to the admin port panicked: {cause}");
                }
            });
            pacer.pace().await;
        }
    }

    /// A connection carries one request.
    async fn serve(&self, accepted: AcceptedSocket) -> Option<()> {
        let shard = &self.shard;
        let (stream, client) = ListenerId::Admin.establish(shard, accepted, 0).await?;
        http::serve(shard, &stream, None, async |request| {
            self.respond(request, client.clone(), stream.has_tls()).await
        })
        .await;
        Some(())
    }

    async fn respond(&self, request: Request, client: Rc<ClientInfo>, has_tls: bool) -> Response {
        let is_call = request.uri().path().starts_with(CALL_PREFIX);
        let (is_allowed, allowed) = match is_call {
            true => (request.method() == Method::POST, "POST"),
            false => (matches!(*request.method(), Method::GET | Method::HEAD), "GET, HEAD"),
        };
        if !is_allowed {
            let refusal = http::text(StatusCode::METHOD_NOT_ALLOWED, &format!("this path takes {allowed}"));
            return http::with_header(refusal, (header::ALLOW, allowed));
        }
        let Self { services, control, stage, .. } = self;
        // Health probes need no password, certificate or TLS. Their responses reveal no names.
        match request.uri().path() {
            "/healthz" => return probe_response(health::is_alive(services, control).await),
            "/readyz" => return probe_response(health::is_ready(services, control, stage.get()).await),
            _ => {}
        }
        if let Err(refusal) = self.log_in(&request, &client, has_tls).await {
            return refusal;
        }
        let may_see_reports = || {
            self.shard.config.is_admin_open
                || OperationSession::new(services.clone(), client.clone()).may_see_reports()
        };
        let not_found = || http::text(StatusCode::NOT_FOUND, "there are /, /metrics, /healthz and /readyz");
        match (request.uri().path(), &self.console) {
            ("/metrics" | "/status.json", _) if !may_see_reports() => {
                http::text(StatusCode::FORBIDDEN, "this needs Describe on the cluster")
            }
            ("/metrics", _) => {
                self.report("text/plain; version=0.0.4; charset=utf-8", false, metrics::render).await
            }
            ("/status.json", _) => self.report("application/json", true, status::render).await,
            (_, Some(_)) if is_call && stage.get() == Stage::Starting => {
                http::text(StatusCode::SERVICE_UNAVAILABLE, "This node is still starting.")
            }
            (_, Some(console)) if is_call => {
                let restriction =
                    console::restriction(&self.shard.config, self.is_on_loopback, request.headers());
                let user = client.delegate().expect("it has logged in");
                console::call(&self.shard, console, request, (user, restriction)).await
            }
            (path, Some(console)) => {
                console.file(path).map_or_else(not_found, |(kind, text)| http::ok(kind, text))
            }
            (_, None) => not_found(),
        }
    }

    async fn log_in(
        &self,
        request: &Request,
        client: &Rc<ClientInfo>,
        has_tls: bool,
    ) -> Result<(), Response> {
        let listener = ListenerId::Admin.config(&self.shard.config);
        match &listener.security.tls {
            Some(_) if !has_tls => return Err(http::text(StatusCode::FORBIDDEN, "this needs https")),
            Some(tls) if tls.client_auth == ClientAuth::Required && !client.has_certificate => {
                return Err(http::text(StatusCode::FORBIDDEN, "this needs a client's certificate"));
            }
            _ => {}
        }
        let login = http::login::log_in(
            &self.services,
            listener,
            client,
            request.headers().get(header::AUTHORIZATION),
        );
        login.await.map_err(|refusal| refusal.add_challenges(http::text(refusal.status, &refusal.message)))
    }

    async fn report(
        &self,
        kind: &'static str,
        with_all_groups: bool,
        render: fn(&StatusSnapshot) -> String,
    ) -> Response {
        let _permit = self.snapshot_lock.acquire(1).await;
        match StatusSnapshot::take(&self.services, &self.control, self.stage.get(), with_all_groups).await {
            Ok(snapshot) => http::ok(kind, self.shard.io.compute_report(move || render(&snapshot)).await),
            Err(gone) => http::text(StatusCode::SERVICE_UNAVAILABLE, &gone.to_string()),
        }
    }
}

fn probe_response(result: Result<String, String>) -> Response {
    match result {
        Ok(text) => http::text(StatusCode::OK, &text),
        Err(cause) => http::text(StatusCode::SERVICE_UNAVAILABLE, &cause),
    }
}
