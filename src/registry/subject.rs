//! Subjects' names. One that starts with `:.CONTEXT:` belongs to a context, which has ids of its own.

use std::sync::Arc;

use super::error::{RegistryError, RegistryErrorCode};

/// Room for a topic's name and a record's.
pub const MAX_SUBJECT_BYTES: usize = 1024;

/// A subject and one of its versions.
pub type VersionKey = (Arc<str>, i32);

/// The prefix `:.CONTEXT:`, or nothing in the default context.
pub fn context_of(subject: &str) -> &str {
    let end = subject.strip_prefix(":.").map_or(0, |rest| rest.find(':').map_or(subject.len(), |at| at + 3));
    &subject[..end]
}

/// As the API lists it: `.CONTEXT`, or `.` for the default.
pub fn context_name(subject: &str) -> &str {
    Some(context_of(subject).trim_matches(':')).filter(|name| !name.is_empty()).unwrap_or(".")
}

/// Without the default context's prefix, which is optional.
pub fn normalize(subject: &str) -> &str {
    subject.strip_prefix(":.:").unwrap_or(subject)
}

/// A reference that names no context is to the context of the schema that has it.
pub fn qualify(referenced: &str, referrer: &str) -> Arc<str> {
    match context_of(referenced) {
        "" => format!("{}{referenced}", context_of(referrer)).into(),
        _ => normalize(referenced).into(),
    }
}

pub fn check(subject: &str) -> Result<(), RegistryError> {
    let problem = match subject {
        _ if subject.len() > MAX_SUBJECT_BYTES => format!("has more than {MAX_SUBJECT_BYTES} bytes"),
        _ if subject.contains(char::is_control) => "has a control character".to_owned(),
        "__GLOBAL" | "__EMPTY" => "is reserved".to_owned(),
        _ => return Ok(()),
    };
    Err(RegistryErrorCode::InvalidSubject.because(format!("The subject's name {problem}.")))
}
