//! Keeps errors to one line of bounded length, whatever they quote.

use std::fmt::Display;

use super::super::interface::FormatError;
use super::super::wording;

/// Of one quoted name, path or reason.
const MAX_QUOTED_BYTES: usize = 240;

pub fn clip(text: &str) -> String {
    wording::clip(text, MAX_QUOTED_BYTES)
}

/// `path` with one more step.
pub fn join(path: &str, step: &str) -> String {
    if step.is_empty() { path.to_owned() } else { clip(&format!("{path}/{}", clip(step))) }
}

pub fn error_at(path: &str, reason: impl Display) -> FormatError {
    FormatError(format!("at '{}': {}", clip(path), clip(&reason.to_string())))
}
