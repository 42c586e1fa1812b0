//! The schema registry's listener: it logs each request's client in, and passes the request on.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::uri::Authority;

use super::http::{self, Request, Response};
use super::listener::ListenerId;
use crate::api::{ClientInfo, ConnectionContext, Services};
use crate::registry::{
    MAX_BODY_BYTES, Method, RegistryError, RegistryErrorCode, RegistryRequest, RegistryResponse,
};
use crate::runtime::io::{AcceptedSocket, contain_panic};
use crate::security::ScramUsers;
use crate::shard::MemoryCharge;

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

struct Connection<'a> {
    services: &'a Rc<Services>,
    client: Rc<ClientInfo>,
    /// Spares the check of a password that has not changed.
    last_login: RefCell<Option<Login>>,
}

struct Login {
    authorization: Option<HeaderValue>,
    users: ScramUsers,
    ctx: Rc<ConnectionContext>,
}

pub async fn serve(services: &Rc<Services>, accepted: AcceptedSocket) {
    let shard = &services.shard;
    let Some((stream, client)) = ListenerId::Registry.establish(shard, accepted, 0).await else { return };
    let connection = Connection { services, client, last_login: RefCell::default() };
    let max_idle = Duration::from_millis(shard.config.connections_max_idle_ms.min(u32::MAX.into()));
    let served =
        http::serve(shard, &stream, Some(max_idle), async |request| connection.respond(request).await);
    if let Err(cause) = contain_panic(served).await {
        tracing::error!("a request to the registry panicked: {cause}");
    }
}

impl Connection<'_> {
    async fn respond(&self, request: Request) -> Response {
        let ctx = match self.log_in(request.headers().get(header::AUTHORIZATION)).await {
            Ok(ctx) => ctx,
            // As on the other listeners, a connection gets one attempt.
            Err(refusal) => return http::with_header(refusal, (header::CONNECTION, "close")),
        };
        to_http(match self.read(request).await {
            Ok((request, _charge)) => ctx.call_registry(request).await,
            Err(error) => error.into(),
        })
    }

    async fn log_in(&self, authorization: Option<&HeaderValue>) -> Result<Rc<ConnectionContext>, Response> {
        let shard = &self.services.shard;
        let users = shard.router.borrow().image().policy().users.clone();
        let still_holds = |login: &&Login| {
            login.authorization.as_ref() == authorization
                && login.users.ptr_eq(&users)
                && login.ctx.client.check_authenticated(shard.io.now()).is_ok()
        };
        if let Some(login) = self.last_login.borrow().as_ref().filter(still_holds) {
            return Ok(login.ctx.clone());
        }
        let (client, listener) =
            (Rc::new(self.client.logged_out()), ListenerId::Registry.config(&shard.config));
        Box::pin(http::login::log_in(self.services, listener, &client, authorization)).await.map_err(
            |refusal| {
                let is_unauthorized = refusal.status == StatusCode::UNAUTHORIZED;
                let code = if is_unauthorized {
                    RegistryErrorCode::Unauthorized
                } else {
                    RegistryErrorCode::Forbidden
                };
                refusal.add_challenges(to_http(code.because(&refusal.message).into()))
            },
        )?;
        let ctx = ConnectionContext::new(self.services.clone(), client);
        self.last_login.replace(Some(Login {
            authorization: authorization.cloned(),
            users,
            ctx: ctx.clone(),
        }));
        Ok(ctx)
    }

    async fn read(&self, request: Request) -> Result<(RegistryRequest, MemoryCharge), RegistryError> {
        let (shard, (head, body)) = (&self.services.shard, request.into_parts());
        let method = match head.method {
            hyper::Method::GET | hyper::Method::HEAD => Method::Get,
            hyper::Method::POST => Method::Post,
            hyper::Method::PUT => Method::Put,
            hyper::Method::DELETE => Method::Delete,
            _ => return Err(RegistryErrorCode::MethodNotAllowed.because("HTTP 405 Method Not Allowed")),
        };
        let is_open = !ListenerId::Registry.config(&shard.config).security.authenticates();
        if head.headers.contains_key(header::ORIGIN) && method != Method::Get
            || is_open && may_be_rebound(&head.headers)
        {
            return Err(RegistryErrorCode::Forbidden.because("A web page may not use the registry."));
        }
        let mut charge = shard.budget.empty_charge();
        let body = shard.io.timeout(BODY_TIMEOUT, self.read_body(body, &mut charge)).await;
        let body = body
            .ok_or_else(|| RegistryErrorCode::RequestTimeout.because("The body did not arrive in time."))??;
        charge.end_overdraft();
        let target = head.uri.path_and_query().map_or("/", |it| it.as_str()).to_owned();
        Ok((RegistryRequest { method, target, body }, charge))
    }

    async fn read_body(&self, mut body: Incoming, charge: &mut MemoryCharge) -> Result<Bytes, RegistryError> {
        let mut bytes = Vec::new();
        while bytes.len() as u64 + body.size_hint().lower() <= MAX_BODY_BYTES as u64 {
            let Some(frame) = body.frame().await else { return Ok(bytes.into()) };
            let frame = frame.map_err(|error| RegistryErrorCode::BadRequest.because(error))?;
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            if bytes.capacity() > charge.permit.units() {
                self.services.shard.budget.grow_charge(charge, bytes.capacity()).await;
            }
        }
        Err(RegistryRequest::too_large())
    }
}

/// Whether a browser came under a DNS name, which a hostile page can point at this host.
fn may_be_rebound(headers: &HeaderMap) -> bool {
    let agent = headers.get(header::USER_AGENT).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let is_browser = agent.starts_with("Mozilla/") && !agent.contains("PowerShell/");
    let is_fixed =
        |host: &str| host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let authority = || headers.get(header::HOST).and_then(|it| Authority::try_from(it.as_bytes()).ok());
    is_browser && !authority().is_some_and(|it| is_fixed(it.host()))
}

fn to_http(RegistryResponse { status, body }: RegistryResponse) -> Response {
    let mut response = http::ok(CONTENT_TYPE, body);
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
}
