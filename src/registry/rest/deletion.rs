//! Soft and permanent deletion. A soft-deleted schema can still be found by its id.

use super::call::{Call, Handled, Outcome, no_subject};
use crate::registry::error::{RegistryError, RegistryErrorCode as Code};
use crate::registry::records::{Change, StoredVersion};
use crate::registry::state::VersionEntry;
use crate::security::Operation;

pub fn delete_subject(call: &Call, subject: &str) -> Handled {
    call.access.require(Operation::Delete, subject)?;
    let (all, live) = (
        Vec::from_iter(call.state.versions_of(subject)),
        Vec::from_iter(call.state.live_versions_of(subject)),
    );
    let (((_, last), _), is_permanent) =
        (all.last().ok_or_else(|| no_subject(subject))?, call.flag("permanent"));
    call.require_writable(subject)?;
    let deleted = if is_permanent { &all } else { &live };
    // Confluent stops at the first version that is not soft-deleted.
    let first_live = deleted.iter().position(|(_, it)| is_permanent && !it.is_deleted);
    let checked = first_live.map_or(&deleted[..], |at| &deleted[..=at]);
    require_unreferenced(call, checked, is_permanent, |other| other != subject)?;
    let changes = match (is_permanent, live.is_empty()) {
        (false, true) => {
            return Err(Code::SubjectSoftDeleted
                .because(format!("Subject '{subject}' is soft-deleted. Add permanent=true to remove it.")));
        }
        (true, false) => {
            return Err(Code::SubjectNotSoftDeleted
                .because(format!("Subject '{subject}' must be soft-deleted first.")));
        }
        // Compaction keeps only the last such record, so it covers the versions of the earlier ones too.
        (false, false) => {
            vec![Change::DeleteSubject { subject: subject.to_owned(), version: *last }]
        }
        (true, true) => [tombstones(call, &all), settings_tombstones(call, subject)].concat(),
    };
    Outcome::after(changes, Vec::from_iter(deleted.iter().map(|((_, number), _)| number)))
}

pub fn delete_version(call: &Call, subject: &str, version: &str) -> Handled {
    call.access.require(Operation::Delete, subject)?;
    let is_permanent = call.flag("permanent");
    let entry @ ((_, number), found) = call.find_version(subject, version, true)?;
    call.require_writable(subject)?;
    require_unreferenced(call, &[entry], is_permanent, |_| true)?;
    let changes = match (is_permanent, found.is_deleted) {
        (false, true) => {
            let message =
                format!("Version {number} of '{subject}' is soft-deleted. Add permanent=true to remove it.");
            return Err(Code::VersionSoftDeleted.because(message));
        }
        (true, false) => {
            return Err(Code::VersionNotSoftDeleted
                .because(format!("Version {number} of '{subject}' must be soft-deleted first.")));
        }
        (false, false) => {
            let value = StoredVersion {
                id: found.registered.id,
                schema: found.registered.schema.clone(),
                deleted: true,
                is_foreign: false,
            };
            vec![Change::Version { subject: subject.to_owned(), version: *number, value: Some(value) }]
        }
        (true, true) if call.state.versions_of(subject).nth(1).is_some() => tombstones(call, &[entry]),
        (true, true) => [tombstones(call, &[entry]), settings_tombstones(call, subject)].concat(),
    };
    Outcome::after(changes, number)
}

/// Removes the versions, but keeps their ids from being given out again.
pub fn tombstones(call: &Call, versions: &[VersionEntry]) -> Vec<Change> {
    let remove = |((subject, version), _): &VersionEntry| Change::Version {
        subject: subject.to_string(),
        version: *version,
        value: None,
    };
    [Change::HighestId(call.state.highest_id)].into_iter().chain(versions.iter().rev().map(remove)).collect()
}

fn settings_tombstones(call: &Call, subject: &str) -> Vec<Change> {
    let config =
        call.state.configs.get(subject).map(|_| Change::Config { subject: subject.to_owned(), value: None });
    let mode =
        call.state.modes.get(subject).map(|_| Change::Mode { subject: subject.to_owned(), value: None });
    config.into_iter().chain(mode).collect()
}

/// A soft-deleted referrer is still read by its id, so it prevents a permanent deletion.
pub fn require_unreferenced(
    call: &Call,
    versions: &[VersionEntry],
    is_permanent: bool,
    stays: impl Fn(&str) -> bool,
) -> Result<(), RegistryError> {
    for (key @ (subject, number), _) in versions {
        let mut referrers = call.state.referrers(key);
        if let Some((_, it)) =
            referrers.find(|((other, _), it)| stays(other) && (is_permanent || !it.is_deleted))
        {
            let id = it.registered.id;
            return Err(Code::ReferenceExists
                .because(format!("Schema {id} refers to version {number} of '{subject}'.")));
        }
    }
    Ok(())
}
