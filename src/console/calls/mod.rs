//! The calls that the page makes. Each takes and returns JSON.

mod access;
mod error;
mod groups;
mod record_view;
mod records;
mod schemas;
mod topics;

use std::time::Duration;

use error::CallError;
use hyper::StatusCode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::client::{Client, ClusterClient};
use crate::server::{ConsoleCall, ConsoleError, LocalTransport};

/// Short, since a node that is down holds one of few threads for this long.
const READ_TIMEOUT: Duration = Duration::from_secs(4);
const WRITE_TIMEOUT: Duration = Duration::from_secs(12);

type CallResult = Result<Vec<u8>, CallError>;
type Handler = fn(&Session) -> CallResult;

#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// Reveals about as much as the metrics do.
    Overview,
    Read,
    Write,
}

/// One call, and the way to the cluster as its user.
pub struct Session {
    call: ConsoleCall,
    client: Client,
}

fn find(name: &str) -> Option<(Access, Handler)> {
    use Access::{Overview, Read, Write};
    Some(match name {
        "session" => (Overview, describe_session),
        "topics" => (Overview, topics::list),
        "topic" => (Overview, topics::describe),
        "topic/create" => (Write, topics::create),
        "topic/alter" => (Write, topics::alter),
        "topic/delete" => (Write, topics::delete),
        "records/ranges" => (Read, records::ranges),
        "records/scan" => (Read, records::scan),
        "record" => (Read, records::get),
        "record/send" => (Write, records::send),
        "record/resend" => (Write, records::resend),
        "groups" => (Overview, groups::list),
        "group" => (Overview, groups::describe),
        "group/preview" => (Read, groups::preview_reset),
        "group/reset" => (Write, groups::reset),
        "group/delete" => (Write, groups::delete),
        "registry" => (Write, schemas::forward),
        "users" => (Read, access::list_users),
        "user/set" => (Write, access::set_user),
        "user/delete" => (Write, access::delete_user),
        "acls" => (Read, access::list_acls),
        "acl/create" => (Write, access::create_acl),
        "acl/delete" => (Write, access::delete_acl),
        _ => return None,
    })
}

pub fn run(call: ConsoleCall, transport: &LocalTransport) -> Result<Vec<u8>, ConsoleError> {
    let refuse = |status, message: String| Err(ConsoleError { status, message });
    let Some((access, handler)) = find(&call.name) else {
        return refuse(StatusCode::NOT_FOUND, "There is no such call. Load the page again.".to_owned());
    };
    if let Some(restriction) = call.restriction.filter(|_| access != Access::Overview) {
        return refuse(StatusCode::FORBIDDEN, restriction.to_string());
    }
    let timeout = if access == Access::Write { WRITE_TIMEOUT } else { READ_TIMEOUT };
    let client =
        Client::in_process(transport.on_behalf_of(call.user.clone())).timeout(timeout).named("console");
    Ok(handler(&Session { call, client })?)
}

impl Session {
    fn arguments<T: DeserializeOwned>(&self) -> Result<T, CallError> {
        serde_json::from_slice(&self.call.arguments).map_err(CallError::invalid)
    }

    fn connect(&self) -> Result<ClusterClient, CallError> {
        Ok(self.client.connect()?)
    }
}

fn respond(value: &impl Serialize) -> CallResult {
    Ok(serde_json::to_vec(value).expect("a response is plain data"))
}

fn done() -> CallResult {
    respond(&())
}

fn describe_session(Session { call, .. }: &Session) -> CallResult {
    respond(&json!({ "user": call.user.principal, "restriction": call.restriction.map(|it| it.to_string()) }))
}
