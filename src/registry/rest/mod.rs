//! The REST API's rules. `call` has what the handlers share, and each other file serves a group of paths.

mod call;
mod candidate;
mod deletion;
mod ids;
mod registration;
mod scopes;
mod subjects;

use std::borrow::Cow;

use call::Call;
pub use call::Outcome;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::access::Access;
use super::error::{RegistryError, RegistryErrorCode};
use super::messages::{Method, RegistryRequest};
use super::state::State;
use super::subject;

/// A longer schema is left to another thread.
const MAX_QUICK_BYTES: usize = 16 << 10;

/// Whether the request may lead to records.
pub fn is_write(RegistryRequest { method, target, .. }: &RegistryRequest) -> bool {
    let is_registration = || matches!(raw_segments(target)[..], ["subjects", _, "versions"]);
    matches!(method, Method::Put | Method::Delete) || *method == Method::Post && is_registration()
}

/// Whether [`handle`] takes only microseconds. That holds for the look-ups that consumers make most.
pub fn is_quick(
    state: &State,
    access: Access,
    RegistryRequest { method, target, .. }: &RegistryRequest,
) -> bool {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    // Another form takes a parser, and a context a search.
    let is_plain = |(name, value): (Cow<str>, Cow<str>)| {
        (name != "format" || value.is_empty()) && !value.starts_with(':')
    };
    let id = path.strip_prefix("/schemas/ids/").and_then(|id| id.parse().ok());
    let id = id.filter(|_| *method == Method::Get && form_urlencoded::parse(query.as_bytes()).all(is_plain));
    id.and_then(|id| state.with_id(id).next()).is_some_and(|((subject, _), version)| {
        subject::context_of(subject).is_empty()
            && version.registered.schema.size_bytes() <= MAX_QUICK_BYTES
            && access.may_describe(subject)
    })
}

pub fn handle(state: &State, access: Access, request: &RegistryRequest) -> Outcome {
    route(state, access, request)
        .unwrap_or_else(|error| Outcome { response: error.into(), changes: Vec::new() })
}

/// A path may end in a slash, and clients that are given a URL with one send two at its start.
fn raw_segments(target: &str) -> Vec<&str> {
    let path = target.split_once('?').map_or(target, |(path, _)| path).trim_matches('/');
    path.split_terminator('/').collect()
}

fn route(state: &State, access: Access, request: &RegistryRequest) -> Result<Outcome, RegistryError> {
    use Method::{Delete, Get, Post, Put};
    let raw = raw_segments(&request.target);
    // Only names are decoded, so that `is_write` sees the same path.
    let name = |segment| {
        let decoded = percent_decode_str(segment).decode_utf8();
        decoded
            .map(|it: Cow<str>| subject::normalize(&it).to_owned())
            .map_err(|_| RegistryErrorCode::InvalidSubject.because("The subject's name is not UTF-8."))
    };
    let call = &Call::new(state, access, request);
    match (request.method, &raw[..]) {
        (Get | Post, []) => Outcome::of(json!({})),
        (Get, ["contexts"]) => subjects::contexts(call),
        (Get, ["schemas"]) => subjects::all_schemas(call),
        (Get, ["schemas", "types"]) => Outcome::of(["JSON", "PROTOBUF", "AVRO"]),
        (Get, ["schemas", "ids", id]) => ids::schema(call, id),
        (Get, ["schemas", "ids", id, "schema"]) => ids::text(call, id),
        (Get, ["schemas", "ids", id, "subjects"]) => ids::subjects(call, id),
        (Get, ["schemas", "ids", id, "versions"]) => ids::versions(call, id),
        (Get, ["schemas", "guids", guid]) => ids::schema_by_guid(call, guid),
        (Get, ["schemas", "guids", guid, "ids"]) => ids::ids_by_guid(call, guid),
        (Get, ["subjects"]) => subjects::list(call),
        (Post, ["subjects", subject]) => registration::look_up(call, &name(subject)?),
        (Delete, ["subjects", subject]) => deletion::delete_subject(call, &name(subject)?),
        (Get, ["subjects", subject, "metadata"]) => subjects::by_metadata(call, &name(subject)?),
        (Get, ["subjects", subject, "versions"]) => subjects::versions(call, &name(subject)?),
        (Post, ["subjects", subject, "versions"]) => registration::register(call, &name(subject)?),
        (Get, ["subjects", subject, "versions", version]) => {
            subjects::version(call, &name(subject)?, version)
        }
        (Delete, ["subjects", subject, "versions", version]) => {
            deletion::delete_version(call, &name(subject)?, version)
        }
        (Get, ["subjects", subject, "versions", version, "schema"]) => {
            subjects::text(call, &name(subject)?, version)
        }
        (Get, ["subjects", subject, "versions", version, "referencedby"]) => {
            subjects::referrers(call, &name(subject)?, version)
        }
        (Post, ["compatibility", "subjects", subject, "versions", version @ ..]) if version.len() < 2 => {
            registration::check(call, &name(subject)?, version.first().copied())
        }
        (method, [setting @ ("config" | "mode"), scope @ ..]) if scope.len() < 2 && method != Post => {
            let scope = &name(scope.first().unwrap_or(&""))?;
            match (method, *setting) {
                (Get, "config") => scopes::config(call, scope),
                (Put, "config") => scopes::set_config(call, scope),
                (_, "config") => scopes::delete_config(call, scope),
                (Get, _) => scopes::mode(call, scope),
                (Put, _) => scopes::set_mode(call, scope),
                _ => scopes::delete_mode(call, scope),
            }
        }
        (
            _,
            []
            | ["subjects"]
            | ["subjects" | "config" | "mode", _]
            | ["subjects", _, "versions"]
            | ["subjects", _, "versions", _]
            | ["config" | "mode" | "schemas"],
        ) => Err(RegistryErrorCode::MethodNotAllowed.because("HTTP 405 Method Not Allowed")),
        _ => Err(RegistryErrorCode::NoSuchPath.because("HTTP 404 Not Found")),
    }
}
