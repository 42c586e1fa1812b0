//! Lists of subjects, and look-ups by subject and version.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::call::{Call, Handled, Outcome, no_subject, version_number};
use crate::registry::error::{RegistryError, RegistryErrorCode};
use crate::registry::state::VersionEntry;
use crate::registry::subject;
use crate::security::Operation;

/// Of the schemas in one response.
const MAX_LISTED_BYTES: usize = 32 << 20;
const ANY_CONTEXT: &str = ":*:";

/// The subjects that the parameter `subjectPrefix` selects, and that the client may see.
fn selected<'a>(call: &Call<'a>, prefix: &'a str) -> impl Iterator<Item = &'a Arc<str>> + use<'a> {
    let (access, in_any_context) = (call.access, prefix.strip_prefix(ANY_CONTEXT));
    let is_selected = move |subject: &str| match (in_any_context, subject::context_of(subject)) {
        (Some(prefix), context) => subject[context.len()..].starts_with(prefix),
        (None, context) => prefix.is_empty() || context == subject::context_of(subject::normalize(prefix)),
    };
    let subjects =
        call.state.subjects(if in_any_context.is_some() { "" } else { subject::normalize(prefix) });
    subjects.filter(move |subject| is_selected(subject) && access.may_describe(subject))
}

pub fn list(call: &Call) -> Handled {
    let (prefix, shows) = (call.parameter("subjectPrefix"), call.shows());
    let subjects =
        selected(call, &prefix).filter(|it| shows(call.state.live_versions_of(it).next().is_none()));
    Outcome::of(Vec::from_iter(call.page(subjects)?))
}

pub fn contexts(call: &Call) -> Handled {
    let subjects = call.state.subjects(":.").filter(|subject| call.access.may_describe(subject));
    Outcome::of(BTreeSet::from_iter(subjects.map(|it| subject::context_name(it)).chain(["."])))
}

pub fn all_schemas(call: &Call) -> Handled {
    let (prefix, shows, is_latest_only) =
        (call.parameter("subjectPrefix"), call.shows(), call.flag("latestOnly"));
    let versions = selected(call, &prefix).flat_map(|subject| {
        let mut versions = call.state.versions_of(subject).filter(move |(_, it)| shows(it.is_deleted));
        let latest = versions.next_back();
        versions.take(if is_latest_only { 0 } else { usize::MAX }).chain(latest)
    });
    let (mut views, mut size_bytes) = (Vec::new(), 0);
    for entry in call.page(versions)? {
        size_bytes += entry.0.0.len() + entry.1.registered.schema.size_bytes();
        if size_bytes > MAX_LISTED_BYTES {
            let message = format!(
                "The list has more than {MAX_LISTED_BYTES} bytes. Ask for it in parts, with offset and limit."
            );
            return Err(RegistryErrorCode::TooLarge.because(message));
        }
        views.push(call.view(entry)?);
    }
    Outcome::of(views)
}

pub fn versions(call: &Call, subject: &str) -> Handled {
    call.access.require(Operation::Describe, subject)?;
    let (shows, marks_deleted) = (call.shows(), call.flag("deletedAsNegative"));
    call.require_subject(subject, shows(true))?;
    let versions = call.state.versions_of(subject).filter(|(_, it)| shows(it.is_deleted));
    let numbers = versions.map(
        |((_, number), it)| if it.is_deleted && marks_deleted { number.wrapping_neg() } else { *number },
    );
    Outcome::of(Vec::from_iter(call.page(numbers)?))
}

fn readable<'a>(call: &Call<'a>, subject: &str, version: &str) -> Result<VersionEntry<'a>, RegistryError> {
    if version_number(version)?
        .is_none_or(|number| !call.access.may_read(call.state, &(subject.into(), number)))
    {
        call.access.require(Operation::Describe, subject)?;
    }
    call.find_version(subject, version, call.flag("deleted"))
}

pub fn version(call: &Call, subject: &str, version: &str) -> Handled {
    Outcome::of(call.view(readable(call, subject, version)?)?)
}

pub fn text(call: &Call, subject: &str, version: &str) -> Handled {
    call.bare_text(readable(call, subject, version)?)
}

pub fn referrers(call: &Call, subject: &str, version: &str) -> Handled {
    call.access.require(Operation::Describe, subject)?;
    let ((key, _), shows) = (call.find_version(subject, version, true)?, call.shows());
    let referrers = call
        .state
        .referrers(key)
        .filter(|((subject, _), it)| shows(it.is_deleted) && call.access.may_describe(subject));
    let ids = BTreeSet::from_iter(referrers.map(|(_, it)| it.registered.id));
    Outcome::of(Vec::from_iter(call.page(ids.into_iter())?))
}

/// The latest version whose metadata has the given properties.
pub fn by_metadata(call: &Call, subject: &str) -> Handled {
    call.access.require(Operation::Describe, subject)?;
    let (wanted, shows) =
        (Vec::from_iter(call.parameters("key").zip(call.parameters("value"))), call.shows());
    let mut versions =
        call.state.versions_of(subject).rev().filter(|(_, it)| shows(it.is_deleted)).peekable();
    versions.peek().ok_or_else(|| no_subject(subject))?;
    let found = versions
        .find(|(_, it)| wanted.iter().all(|(key, value)| it.registered.schema.property(key) == Some(value)));
    Outcome::of(
        call.view(found.ok_or_else(|| RegistryErrorCode::SchemaNotFound.because("Schema not found"))?)?,
    )
}
