//! The admin port: health, metrics and a status page, over HTTP. It changes nothing.

mod health;
pub(super) mod http;
mod metrics;
mod status;
mod survey;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

pub use health::Stage;
use http::{Head, Response, Status};
use survey::Survey;
pub use survey::answer_peer;

use super::door::Door;
use super::lobby::Lobby;
use super::{acceptor, socket};
use crate::api::Caller;
use crate::config::{ClientAuth, Mechanism, Protection};
use crate::io::{Accepted, Listener, Semaphore, contain_panic};
use crate::operation::Session;
use crate::shard::Shard;

const HEAD_PATIENCE: Duration = Duration::from_secs(5);
/// For the whole exchange.
const PATIENCE: Duration = Duration::from_secs(30);
const NO_PLAIN_LOGIN: &str = "a login here would show the password on the network, which the listeners never do; \
    set admin.security.protocol to SASL_SSL, or to SASL_PLAINTEXT to allow that";

pub struct Admin {
    shard: Rc<Shard>,
    stage: Rc<Cell<Stage>>,
    /// One survey runs at a time, which bounds their memory and their share of the shards.
    surveying: Semaphore,
}

impl Admin {
    /// Its `capacity` is beside `max.connections`, so that a broker that is full can still be watched.
    pub async fn accept_for_ever(
        shard: Rc<Shard>,
        stage: Rc<Cell<Stage>>,
        listener: Listener,
        capacity: usize,
    ) {
        let admin = Rc::new(Self { shard: shard.clone(), stage, surveying: Semaphore::new(1) });
        let own = Door::Admin.listener(&shard.config);
        let (limit, rate) =
            (own.max_connections, acceptor::Rate::new(&shard.io, own.max_connections_per_second));
        let (mut lobby, mut pacer) =
            (Lobby::new("the admin port", capacity.min(limit.max(1))), shard.io.pacer());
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
        let (stream, caller) = Door::Admin.admit(shard, accepted, 0).await?;
        let chunks = match shard.io.timeout(HEAD_PATIENCE, http::read_head(&stream)).await?? {
            Ok(head) => self.respond(&head, caller, stream.has_tls()).await.into_chunks(head.wants_body),
            Err(refusal) => refusal.into_chunks(true),
        };
        let held = shard.budget.replies.overdraw(chunks.iter().map(bytes::Bytes::len).sum());
        socket::write_all(shard, &stream, chunks).await.ok()?;
        drop(held);
        socket::finish(shard, &stream).await;
        Some(())
    }

    async fn respond(&self, head: &Head, caller: Rc<Caller>, has_tls: bool) -> Response {
        // Probes have no password, certificate or TLS, and learn no names.
        match &*head.path {
            "/healthz" => return health::is_alive(&self.shard).await.into(),
            "/readyz" => return health::is_ready(&self.shard, self.stage.get()).await.into(),
            _ => {}
        }
        if let Err(refusal) = self.authorise(head, caller, has_tls).await {
            return refusal;
        }
        match &*head.path {
            "/" => Response::of("text/html; charset=utf-8", include_str!("page/index.html")),
            "/page.css" => Response::of("text/css; charset=utf-8", include_str!("page/page.css")),
            "/page.js" => Response::of("text/javascript; charset=utf-8", include_str!("page/page.js")),
            "/metrics" => {
                self.report("text/plain; version=0.0.4; charset=utf-8", false, metrics::render).await
            }
            "/status.json" => self.report("application/json", true, status::render).await,
            _ => Response::plain(Status::NotFound, "there are /, /metrics, /healthz and /readyz"),
        }
    }

    async fn authorise(&self, head: &Head, caller: Rc<Caller>, has_tls: bool) -> Result<(), Response> {
        let Protection { tls, mechanisms, .. } = &Door::Admin.listener(&self.shard.config).protection;
        match tls {
            Some(_) if !has_tls => return Err(Response::plain(Status::Forbidden, "this needs https")),
            Some(tls) if tls.client_auth == ClientAuth::Required && !caller.has_certificate => {
                return Err(Response::plain(Status::Forbidden, "this needs a client's certificate"));
            }
            _ if self.shard.config.is_admin_open => return Ok(()),
            _ if !mechanisms.is_empty() && !mechanisms.contains(&Mechanism::Plain) => {
                return Err(Response::plain(Status::Forbidden, NO_PLAIN_LOGIN));
            }
            _ => {}
        }
        let session = Session::new(self.shard.clone(), caller.clone());
        if let Some((user, password)) = head.login.as_ref().filter(|_| !caller.is_known())
            && let Err(error) = session.authenticate(user, password).await
        {
            tracing::warn!("a login to the admin port from {} failed: {}", caller.address, error.message());
        }
        match caller.is_known() {
            false => Err(Response::plain(Status::Unauthorized, "this needs a user's name and password")),
            true if !session.may_see_reports() => {
                Err(Response::plain(Status::Forbidden, "this needs Describe on the cluster"))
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
        match Survey::take(&self.shard, self.stage.get(), of_all_groups).await {
            Ok(survey) => Response::of(kind, self.shard.io.inspect(move || render(&survey)).await),
            Err(gone) => Response::plain(Status::Unavailable, &gone.to_string()),
        }
    }
}
