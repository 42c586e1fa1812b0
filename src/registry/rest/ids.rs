//! Look-ups by id and by guid.

use std::collections::BTreeSet;

use serde_json::json;

use super::call::{Call, Handled, Outcome};
use crate::registry::error::{RegistryError, RegistryErrorCode};
use crate::registry::schema_id::SchemaId;
use crate::registry::state::VersionEntry;
use crate::registry::subject;
use crate::security::Operation;

fn not_found(id: &str) -> RegistryError {
    RegistryErrorCode::SchemaNotFound.because(format!("Schema {id} not found"))
}

/// The versions with this id, in the context of the parameter `subject`. If that names none and the default context
/// lacks the id, they are those of the first context that has it.
fn with_id<'a>(call: &Call<'a>, id: &str) -> impl Iterator<Item = VersionEntry<'a>> + use<'a> {
    let (state, id, named) = (call.state, id.parse().ok(), call.parameter("subject"));
    let all = move || id.into_iter().flat_map(move |id| state.with_id(id));
    let contexts = || all().map(|((subject, _), _)| subject::context_of(subject));
    let context = match subject::context_of(subject::normalize(&named)) {
        "" if !contexts().any(str::is_empty) => contexts().next().unwrap_or_default(),
        context => context,
    };
    let context = context.to_owned();
    all().filter(move |((subject, _), _)| subject::context_of(subject) == context)
}

fn with_guid<'a>(call: &Call<'a>, guid: &str) -> impl Iterator<Item = VersionEntry<'a>> + use<'a> {
    let state = call.state;
    guid.parse().ok().into_iter().flat_map(|guid| state.with_guid(guid))
}

/// The first of the versions that the client may read.
fn readable<'a>(
    call: &Call,
    id: &str,
    versions: impl Iterator<Item = VersionEntry<'a>>,
) -> Result<VersionEntry<'a>, RegistryError> {
    let mut versions = versions.peekable();
    versions.peek().ok_or_else(|| not_found(id))?;
    let found = versions.find(|(key, _)| call.access.may_read(call.state, key));
    found.ok_or_else(|| call.access.denial(Operation::Describe, &format!("every subject of schema {id}")))
}

fn listed<'a>(
    call: &'a Call,
    id: &str,
) -> Result<impl Iterator<Item = VersionEntry<'a>> + use<'a>, RegistryError> {
    readable(call, id, with_id(call, id))?;
    let shows = call.shows();
    Ok(with_id(call, id)
        .filter(move |((subject, _), it)| shows(it.is_deleted) && call.access.may_describe(subject)))
}

pub fn schema(call: &Call, id: &str) -> Handled {
    let wanted = call.parameter("subject");
    let wanted = subject::normalize(&wanted);
    let own = id
        .parse()
        .ok()
        .filter(|_| !wanted.is_empty() && call.access.may_describe(wanted))
        .and_then(|id| call.state.with_id_under(SchemaId::Id(id), wanted).next());
    let entry = own.map_or_else(|| readable(call, id, with_id(call, id)), Ok)?;
    match call.flag("fetchMaxId") {
        false => Outcome::of(call.view(entry)?),
        true => {
            let mut view = json!(call.view(entry)?);
            view["maxId"] = call.state.highest_id.into();
            Outcome::of(view)
        }
    }
}

pub fn text(call: &Call, id: &str) -> Handled {
    call.bare_text(readable(call, id, with_id(call, id))?)
}

pub fn subjects(call: &Call, id: &str) -> Handled {
    let subjects = BTreeSet::from_iter(listed(call, id)?.map(|((subject, _), _)| subject));
    Outcome::of(Vec::from_iter(call.page(subjects.into_iter())?))
}

pub fn versions(call: &Call, id: &str) -> Handled {
    let versions = call.page(listed(call, id)?)?;
    Outcome::of(Vec::from_iter(
        versions.map(|((subject, version), _)| json!({ "subject": subject, "version": version })),
    ))
}

pub fn schema_by_guid(call: &Call, guid: &str) -> Handled {
    Outcome::of(call.view(readable(call, guid, with_guid(call, guid))?)?)
}

pub fn ids_by_guid(call: &Call, guid: &str) -> Handled {
    let versions = with_guid(call, guid).filter(|((subject, _), _)| call.access.may_describe(subject));
    let ids = BTreeSet::from_iter(
        versions.map(|((subject, _), it)| (subject::context_name(subject), it.registered.id)),
    );
    Outcome::of(Vec::from_iter(ids.into_iter().map(|(context, id)| json!({ "context": context, "id": id }))))
}
