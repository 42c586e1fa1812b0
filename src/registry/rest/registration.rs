//! Registering a schema, finding one under a subject, and checking its compatibility.

use std::borrow::Cow;

use serde_json::json;

use super::call::{Call, Handled, Outcome, SchemaView, no_version, version_number, wrong_mode};
use super::candidate::Candidate;
use crate::registry::error::{RegistryError, RegistryErrorCode as Code};
use crate::registry::records::{Change, StoredVersion};
use crate::registry::settings::{Mode, name_of};
use crate::registry::state::VersionEntry;
use crate::registry::subject;
use crate::security::Operation;

/// Of one subject, with the soft-deleted ones.
pub const MAX_VERSIONS: usize = if cfg!(test) { 50 } else { 10_000 };

pub fn look_up(call: &Call, subject: &str) -> Handled {
    call.access.require(Operation::Describe, subject)?;
    let with_deleted = call.flag("deleted");
    call.require_subject(subject, with_deleted)?;
    let versions = call.state.versions_of(subject).rev().filter(|(_, it)| with_deleted || !it.is_deleted);
    let found = Candidate::of(call, subject)?.find_among(call, versions)?;
    Outcome::of(call.view(found.ok_or_else(|| Code::SchemaNotFound.because("Schema not found"))?)?)
}

/// Without a version, it checks as a registration would.
pub fn check(call: &Call, subject: &str, version: Option<&str>) -> Handled {
    call.access.require(Operation::Describe, subject)?;
    let mut versions = Vec::from_iter(call.state.live_versions_of(subject));
    match version.map(version_number).transpose()? {
        Some(Some(number)) => {
            versions = vec![
                versions.into_iter().find(|(key, _)| key.1 == number).ok_or_else(|| no_version(number))?,
            ]
        }
        Some(None) => versions = Vec::from_iter(versions.pop()),
        None => {}
    }
    let is_verbose = call.flag("verbose");
    let candidate = Candidate::of(call, subject).and_then(|it| it.validate_new(call, subject).map(|()| it));
    let messages = match candidate {
        Ok(mut candidate) => {
            inherit_extras(call, subject, &mut candidate);
            candidate.incompatibilities(call, versions.into_iter())?
        }
        Err(error) if is_verbose && error.code == Code::InvalidSchema => vec![error.message],
        Err(error) => return Err(error),
    };
    Outcome::of(match is_verbose {
        true => json!({ "is_compatible": messages.is_empty(), "messages": messages }),
        false => json!({ "is_compatible": messages.is_empty() }),
    })
}

pub fn register(call: &Call, subject: &str) -> Handled {
    call.access.require(Operation::Write, subject)?;
    subject::check(subject)?;
    if subject::context_of(subject) == subject {
        return Err(Code::InvalidSubject.because("The subject's name is empty."));
    }
    let mut candidate = Candidate::to_register(call, subject)?;
    let is_as_asked = |((_, number), it): &VersionEntry| {
        candidate.id.is_none_or(|id| id == it.registered.id)
            && candidate.version.is_none_or(|it| it < 0 || it == *number)
    };
    let live = call.state.live_versions_of(subject).rev().take(if candidate.version == Some(-1) {
        1
    } else {
        usize::MAX
    });
    if let Some(existing) = candidate.find_among(call, live.filter(is_as_asked))? {
        return Outcome::of(call.view(existing)?);
    }
    let mode = call.require_writable(subject)?;
    match (mode, candidate.id) {
        (Mode::Import, None) => return Err(wrong_mode(subject, mode, "a schema must come with its id")),
        (Mode::Import, Some(_)) => {}
        (_, Some(_)) => {
            return Err(wrong_mode(subject, mode, "a schema cannot choose its id; that takes mode IMPORT"));
        }
        (_, None) => {
            candidate.validate_new(call, subject)?;
            inherit_extras(call, subject, &mut candidate);
            require_compatible(call, subject, &candidate)?;
        }
    }
    call.require_room()?;
    let (version, id) = (choose_version(call, subject, &candidate)?, choose_id(call, subject, &candidate)?);
    // Otherwise a script that registers and deletes one schema would use up the subject's versions.
    let replaced = call.state.versions_of(subject).filter(|(key, it)| {
        it.is_deleted
            && it.registered.id == id
            && key.1 < version
            && call.state.referrers(key).next().is_none()
    });
    let change = |version, value| Change::Version { subject: subject.to_owned(), version, value };
    let tombstones = replaced.map(|((_, version), _)| change(*version, None));
    let schema = candidate.schema;
    let added = change(
        version,
        Some(StoredVersion { id, schema: schema.clone(), deleted: false, is_foreign: false }),
    );
    let view =
        SchemaView { subject, version, id, guid: schema.guid(), schema: Cow::Owned(schema), deleted: false };
    Outcome::after([added].into_iter().chain(tombstones).collect(), view)
}

/// As in Confluent's registry, so that a serializer's new version does not drop the rules of the last one.
fn inherit_extras(call: &Call, subject: &str, Candidate { schema, .. }: &mut Candidate) {
    if let Some((_, latest)) = call.state.live_versions_of(subject).next_back() {
        schema.metadata = schema.metadata.take().or_else(|| latest.registered.schema.metadata.clone());
        schema.rule_set = schema.rule_set.take().or_else(|| latest.registered.schema.rule_set.clone());
    }
}

fn require_compatible(call: &Call, subject: &str, candidate: &Candidate) -> Result<(), RegistryError> {
    let found = candidate.incompatibilities(call, call.state.live_versions_of(subject))?;
    found.is_empty().then_some(()).ok_or_else(|| {
        let (level, reasons) = (name_of(candidate.config.compatibility_level), found.join("; "));
        Code::Incompatible.because(format!(
            "The schema is incompatible with an earlier one of '{subject}', at level {level}: {reasons}."
        ))
    })
}

fn choose_version(call: &Call, subject: &str, candidate: &Candidate) -> Result<i32, RegistryError> {
    let last = call.state.versions_of(subject).next_back().map_or(0, |((_, last), _)| *last);
    let next = last
        .checked_add(1)
        .filter(|_| call.state.versions_of(subject).count() < MAX_VERSIONS)
        .ok_or_else(|| {
            Code::NotPermitted
                .because(format!("A subject may have {MAX_VERSIONS} versions. Delete old ones permanently."))
        })?;
    match candidate.version.filter(|it| *it > 0).unwrap_or(next) {
        version if version == next => Ok(next),
        _ if candidate.id.is_none() => {
            Err(Code::InvalidSchema.because(format!("The next version of '{subject}' is {next}.")))
        }
        version => {
            match call.state.version(&(subject.into(), version)) {
                Some((_, taken)) if Some(taken.registered.id) != candidate.id => Err(Code::NotPermitted
                    .because(format!("Version {version} of '{subject}' is another schema."))),
                _ => Ok(version),
            }
        }
    }
}

fn choose_id(
    call: &Call,
    subject: &str,
    Candidate { schema, id, .. }: &Candidate,
) -> Result<i32, RegistryError> {
    let context = subject::context_of(subject);
    if let Some(id) = *id {
        let is_free =
            call.state.with_id_in(id, context).next().is_none_or(|(_, it)| it.registered.schema == *schema);
        return is_free
            .then_some(id)
            .ok_or_else(|| Code::NotPermitted.because(format!("The id {id} belongs to another schema.")));
    }
    let mut twins = call.state.with_guid(schema.guid());
    let twin = twins
        .find(|((other, _), it)| subject::context_of(other) == context && it.registered.schema == *schema);
    let id = twin.map(|(_, it)| it.registered.id).or(call.state.highest_id.checked_add(1));
    id.ok_or_else(|| Code::NotPermitted.because("The highest possible id has been given out."))
}
