//! The admin listener: health checks, metrics and a status page, over HTTP. It is read-only.

mod health;
mod metrics;
mod snapshot;
mod status;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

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
    /// Only one snapshot is taken at a time, which bounds memory use and the load on the shards.
    snapshot_lock: Semaphore,
}

impl Admin {
    /// `capacity` does not count towards `max.connections`, so a broker at that limit can still be monitored.
    pub async fn accept_forever(
        services: Rc<Services>,
        control: Rc<ControlPlane>,
        stage: Rc<Cell<Stage>>,
        listener: Listener,
        capacity: usize,
    ) {
        let shard = services.shard.clone();
        let admin = Rc::new(Self {
            shard: shard.clone(),
            services,
            control,
            stage,
            snapshot_lock: Semaphore::new(1),
        });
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
            self.respond(&request, client.clone(), stream.has_tls()).await
        })
        .await;
        Some(())
    }

    async fn respond(&self, request: &Request, client: Rc<ClientInfo>, has_tls: bool) -> Response {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let refusal = http::text(StatusCode::METHOD_NOT_ALLOWED, "the admin port is read-only");
            return http::with_header(refusal, (header::ALLOW, "GET, HEAD"));
        }
        let Self { services, control, stage, .. } = self;
        // Health probes need no password, certificate or TLS. Their responses reveal no names.
        match request.uri().path() {
            "/healthz" => return probe_response(health::is_alive(services, control).await),
            "/readyz" => return probe_response(health::is_ready(services, control, stage.get()).await),
            _ => {}
        }
        if let Err(refusal) = self.authorise(request, client, has_tls).await {
            return refusal;
        }
        match request.uri().path() {
            "/" => http::ok("text/html; charset=utf-8", include_str!("page/index.html")),
            "/page.css" => http::ok("text/css; charset=utf-8", include_str!("page/page.css")),
            "/page.js" => http::ok("text/javascript; charset=utf-8", include_str!("page/page.js")),
            "/metrics" => {
                self.report("text/plain; version=0.0.4; charset=utf-8", false, metrics::render).await
            }
            "/status.json" => self.report("application/json", true, status::render).await,
            _ => http::text(StatusCode::NOT_FOUND, "there are /, /metrics, /healthz and /readyz"),
        }
    }

    async fn authorise(
        &self,
        request: &Request,
        client: Rc<ClientInfo>,
        has_tls: bool,
    ) -> Result<(), Response> {
        let listener = ListenerId::Admin.config(&self.shard.config);
        match &listener.security.tls {
            Some(_) if !has_tls => return Err(http::text(StatusCode::FORBIDDEN, "this needs https")),
            Some(tls) if tls.client_auth == ClientAuth::Required && !client.has_certificate => {
                return Err(http::text(StatusCode::FORBIDDEN, "this needs a client's certificate"));
            }
            _ if self.shard.config.is_admin_open => return Ok(()),
            _ => {}
        }
        let login = http::login::log_in(
            &self.services,
            listener,
            &client,
            request.headers().get(header::AUTHORIZATION),
        );
        login
            .await
            .map_err(|refusal| refusal.add_challenges(http::text(refusal.status, &refusal.message)))?;
        match OperationSession::new(self.services.clone(), client).may_see_reports() {
            true => Ok(()),
            false => Err(http::text(StatusCode::FORBIDDEN, "this needs Describe on the cluster")),
        }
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
