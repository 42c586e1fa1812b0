//! Keeps messages to one line of bounded length, whatever the names in them.

use super::super::interface::FormatError;
use super::super::wording::clip;

const MAX_LINE_BYTES: usize = 600;
const MAX_QUOTED_BYTES: usize = 100;
const MAX_PATH_NAMES: usize = 8;

pub fn line(text: &str) -> String {
    clip(text, MAX_LINE_BYTES)
}

pub fn quote(name: &str) -> String {
    format!("`{}`", clip(name, MAX_QUOTED_BYTES))
}

/// Names the field that `path` leads to. `[]` and `{}` in it stand for an array's items and a map's values.
pub fn place(path: &[&str]) -> String {
    if path.is_empty() {
        return "the top level".into();
    }
    let skipped = path.len().saturating_sub(MAX_PATH_NAMES);
    let mut text = String::from(if skipped > 0 { "…" } else { "" });
    for name in &path[skipped..] {
        if !text.is_empty() && !matches!(*name, "[]" | "{}") {
            text.push('.');
        }
        text += &clip(name, MAX_QUOTED_BYTES);
    }
    format!("field `{text}`")
}

pub fn error_at(path: &[&str], problem: &str) -> FormatError {
    FormatError(line(&format!("at {}: {problem}", place(path))))
}
