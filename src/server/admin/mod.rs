//! The admin port: health, metrics and a status page, over HTTP. It changes nothing.

mod health;
mod metrics;
mod status;
mod survey;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

pub use health::Stage;
use hyper::{Method, StatusCode, header};
use survey::Survey;
pub use survey::answer_peer;

use super::acceptor;
use super::http::{self, Request, Response};
use super::listener::ListenerId;
use super::operation::Session;
use super::pre_auth_limit::PreAuthLimit;
use crate::api::{Caller, Services};
use crate::config::{ClientAuth, Mechanism, Protection};
use crate::runtime::io::{Accepted, Listener, Semaphore, contain_panic};
use crate::shard::{ControlPlane, Shard};

/// For the whole exchange.
const PATIENCE: Duration = Duration::from_secs(30);
const NO_PLAIN_LOGIN: &str = "a login here would show the password on the network, which the listeners never do; \
    set admin.security.protocol to SASL_SSL, or to SASL_PLAINTEXT to allow that";

pub struct Admin {
    shard: Rc<Shard>,
    services: Rc<Services>,
    control: Rc<ControlPlane>,
    stage: Rc<Cell<Stage>>,
    /// One survey runs at a time, which bounds their memory and their share of the shards.
    surveying: Semaphore,
}

impl Admin {
    /// Its `capacity` is beside `max.connections`, so that a broker that is full can still be watched.
    pub async fn accept_for_ever(
        services: Rc<Services>,
        control: Rc<ControlPlane>,
        stage: Rc<Cell<Stage>>,
        listener: Listener,
        capacity: usize,
    ) {
        let shard = services.shard.clone();
        let admin =
            Rc::new(Self { shard: shard.clone(), services, control, stage, surveying: Semaphore::new(1) });
        let own = ListenerId::Admin.listener(&shard.config);
        let (limit, rate) =
            (own.max_connections, acceptor::Rate::new(&shard.io, own.max_connections_per_second));
        let (mut lobby, mut pacer) =
            (PreAuthLimit::new("the admin port", capacity.min(limit.max(1))), shard.io.pacer());
        loop {
            let accepted = acceptor::accept(&shard, &listener).await;
            rate.await_turn(&shard.io).await;
            let (admin, place) = (admin.clone(), lobby.enter(&shard, accepted.peer).await);
            shard.io.spawn("admin request", async move {
                let served = admin.shard.io.timeout(PATIENCE, contain_panic(admin.serve(accepted)));
                if let Some(Err(cause)) = place.keep_for(served).await.flatten() {
                    tracing::error!("a request to the admin port panicked: {cause}");
                }
            });
            pacer.pace().await;
        }
    }

    /// A connection carries one request.
    async fn serve(&self, accepted: Accepted) -> Option<()> {
        let shard = &self.shard;
        let (stream, caller) = ListenerId::Admin.admit(shard, accepted, 0).await?;
        http::serve(shard, &stream, async |request| {
            self.respond(&request, caller.clone(), stream.has_tls()).await
        })
        .await;
        Some(())
    }

    async fn respond(&self, request: &Request, caller: Rc<Caller>, has_tls: bool) -> Response {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let refusal = http::text(StatusCode::METHOD_NOT_ALLOWED, "this port only reports");
            return http::with_header(refusal, (header::ALLOW, "GET, HEAD"));
        }
        let Self { services, control, stage, .. } = self;
        // Probes have no password, certificate or TLS, and learn no names.
        match request.uri().path() {
            "/healthz" => return probe_response(health::is_alive(services, control).await),
            "/readyz" => return probe_response(health::is_ready(services, control, stage.get()).await),
            _ => {}
        }
        if let Err(refusal) = self.authorise(request, caller, has_tls).await {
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

    async fn authorise(&self, request: &Request, caller: Rc<Caller>, has_tls: bool) -> Result<(), Response> {
        let Protection { tls, mechanisms, .. } = &ListenerId::Admin.listener(&self.shard.config).protection;
        match tls {
            Some(_) if !has_tls => return Err(http::text(StatusCode::FORBIDDEN, "this needs https")),
            Some(tls) if tls.client_auth == ClientAuth::Required && !caller.has_certificate => {
                return Err(http::text(StatusCode::FORBIDDEN, "this needs a client's certificate"));
            }
            _ if self.shard.config.is_admin_open => return Ok(()),
            _ if !mechanisms.is_empty() && !mechanisms.contains(&Mechanism::Plain) => {
                return Err(http::text(StatusCode::FORBIDDEN, NO_PLAIN_LOGIN));
            }
            _ => {}
        }
        let session = Session::new(self.services.clone(), caller.clone());
        let login =
            request.headers().get(header::AUTHORIZATION).and_then(|it| http::basic_login(it.as_bytes()));
        if let Some((user, password)) = login.as_ref().filter(|_| !caller.is_known())
            && let Err(error) = session.authenticate(user, password).await
        {
            tracing::warn!("a login to the admin port from {} failed: {}", caller.address, error.message());
        }
        match caller.is_known() {
            false => {
                let refusal = http::text(StatusCode::UNAUTHORIZED, "this needs a user's name and password");
                Err(http::with_header(
                    refusal,
                    (header::WWW_AUTHENTICATE, r#"Basic realm="ringlane", charset="UTF-8""#),
                ))
            }
            true if !session.may_see_reports() => {
                Err(http::text(StatusCode::FORBIDDEN, "this needs Describe on the cluster"))
            }
            true => Ok(()),
        }
    }

    async fn report(
        &self,
        kind: &'static str,
        of_all_groups: bool,
        render: fn(&Survey) -> String,
    ) -> Response {
        let _turn = self.surveying.acquire(1).await;
        match Survey::take(&self.services, &self.control, self.stage.get(), of_all_groups).await {
            Ok(survey) => http::ok(kind, self.shard.io.inspect(move || render(&survey)).await),
            Err(gone) => http::text(StatusCode::SERVICE_UNAVAILABLE, &gone.to_string()),
        }
    }
}

fn probe_response(verdict: Result<String, String>) -> Response {
    match verdict {
        Ok(text) => http::text(StatusCode::OK, &text),
        Err(cause) => http::text(StatusCode::SERVICE_UNAVAILABLE, &cause),
    }
}
