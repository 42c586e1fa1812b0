//! The console's side of the admin port: its files, and who may make which calls. The calls run elsewhere.

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::HeaderMap;
use hyper::{StatusCode, header};

use crate::api::DelegatedUser;
use crate::config::BrokerConfig;
use crate::runtime::io::oneshot;
use crate::server::http::{self, Request, Response, body, browser};
use crate::shard::Shard;

pub const CALL_PREFIX: &str = "/api/";
/// Room for a record of the default maximum size, escaped in JSON.
const MAX_CALL_BYTES: usize = 8 << 20;
/// For a caller who can only look, and has not logged in.
const MAX_RESTRICTED_CALL_BYTES: usize = 16 << 10;

pub trait Console: Send + Sync {
    /// The content type and the text of the file at this path.
    fn file(&self, path: &str) -> Option<(&'static str, &'static str)>;

    /// Starts a call, and returns at once. The result is JSON.
    fn start(&self, call: ConsoleCall) -> oneshot::Receiver<Result<Vec<u8>, ConsoleError>>;
}

pub struct ConsoleCall {
    pub name: String,
    /// JSON.
    pub arguments: Bytes,
    pub user: DelegatedUser,
    pub restriction: Option<Restriction>,
}

/// Why a client without a login may only look at the cluster, its topics and its groups.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Restriction {
    #[error(
        "Without a login, the console shows records and changes things only if admin.listen is a loopback \
         address. Give the broker a SASL listener and a user, or bind this port to 127.0.0.1."
    )]
    NotOnLoopback,
    #[error(
        "Without a login, the console shows records and changes things only under the name localhost or an IP \
         address, since a hostile page can point any other name at this host."
    )]
    ForeignHost,
    #[error(
        "Clients must log in to this broker, and admin.security.protocol turns that off for this port. Set it to \
         SASL_SSL or SASL_PLAINTEXT to see records and change things here."
    )]
    LoginTurnedOff,
    #[error(
        "This node is only a controller, and cannot tell whether the brokers require a login. Open the console of a \
         broker to see records and change things."
    )]
    NotABroker,
}

pub struct ConsoleError {
    pub status: StatusCode,
    pub message: String,
}

/// `None` if ACLs alone decide.
pub fn restriction(config: &BrokerConfig, is_on_loopback: bool, headers: &HeaderMap) -> Option<Restriction> {
    if config.admin_listener.as_ref().is_some_and(|admin| admin.security.authenticates()) {
        None
    } else if config.listeners.iter().any(|listener| listener.security.authenticates()) {
        Some(Restriction::LoginTurnedOff)
    } else if !config.is_broker {
        Some(Restriction::NotABroker)
    } else if !is_on_loopback {
        Some(Restriction::NotOnLoopback)
    } else {
        browser::has_foreign_host(headers).then_some(Restriction::ForeignHost)
    }
}

pub async fn call(
    shard: &Shard,
    console: &Arc<dyn Console>,
    request: Request,
    (user, restriction): (DelegatedUser, Option<Restriction>),
) -> Response {
    let (head, body) = request.into_parts();
    // A page cannot send this type to another origin unless that origin agrees, which this one never does.
    let is_json = head.headers.get(header::CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if !is_json || browser::is_cross_site(&head.headers) {
        return http::text(StatusCode::FORBIDDEN, "Only the console's own page may make this call.");
    }
    let max_bytes = if restriction.is_some() { MAX_RESTRICTED_CALL_BYTES } else { MAX_CALL_BYTES };
    let (arguments, _charge) = match body::read(shard, body, max_bytes).await {
        Ok(read) => read,
        Err(error) => return http::text(StatusCode::BAD_REQUEST, &error.to_string()),
    };
    let name = head.uri.path()[CALL_PREFIX.len()..].to_owned();
    match console.start(ConsoleCall { name, arguments, user, restriction }).await {
        Ok(Ok(json)) => http::ok("application/json", json),
        Ok(Err(ConsoleError { status, message })) => http::text(status, &message),
        Err(_) => http::text(StatusCode::SERVICE_UNAVAILABLE, "The console is busy. Try again in a moment."),
    }
}
