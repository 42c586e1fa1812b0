//! The schema registry's listener: it logs each request's client in, and passes the request on.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{self, HeaderValue};

use super::http::body::{self, BodyError};
use super::http::browser::{has_foreign_host, is_browser};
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
            || is_open && is_browser(&head.headers) && has_foreign_host(&head.headers)
        {
            return Err(RegistryErrorCode::Forbidden.because("A web page may not use the registry."));
        }
        let (body, charge) = body::read(shard, body, MAX_BODY_BYTES).await.map_err(|error| match error {
            BodyError::Late => RegistryErrorCode::RequestTimeout.because(error),
            BodyError::TooLarge(_) => RegistryRequest::too_large(),
            BodyError::Broken(_) => RegistryErrorCode::BadRequest.because(error),
        })?;
        let target = head.uri.path_and_query().map_or("/", |it| it.as_str()).to_owned();
        Ok((RegistryRequest { method, target, body }, charge))
    }
}

fn to_http(RegistryResponse { status, body }: RegistryResponse) -> Response {
    let mut response = http::ok(CONTENT_TYPE, body);
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
}
