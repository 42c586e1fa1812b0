//! Keeps errors to one line of bounded length, whatever they quote.

use std::fmt::Display;

use super::super::interface::FormatError;

/// Of one quoted name, path or reason.
const MAX_QUOTED_BYTES: usize = 240;

/// Drops the middle of a long text, since a path ends with the field's name.
pub fn clip(text: &str) -> String {
    let half = MAX_QUOTED_BYTES / 2;
    let short = if text.len() > MAX_QUOTED_BYTES {
        let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
        &format!("{}…{}", &text[..head], &text[tail..])
    } else {
        text
    };
    short.replace(char::is_control, " ")
}

/// `path` with one more step.
pub fn join(path: &str, step: &str) -> String {
    if step.is_empty() { path.to_owned() } else { clip(&format!("{path}/{}", clip(step))) }
}

pub fn error_at(path: &str, reason: impl Display) -> FormatError {
    FormatError(format!("at '{}': {}", clip(path), clip(&reason.to_string())))
}
