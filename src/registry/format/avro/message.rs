//! Keeps messages to one line of bounded length, whatever the names in them.

use super::super::interface::FormatError;

const MAX_LINE_CHARS: usize = 600;
const MAX_QUOTED_CHARS: usize = 100;
const MAX_PATH_NAMES: usize = 8;

fn clip(text: &str, max_chars: usize) -> String {
    let mut chars = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut clipped: String = chars.by_ref().take(max_chars).collect();
    clipped.extend(chars.next().map(|_| '…'));
    clipped
}

pub fn line(text: &str) -> String {
    clip(text, MAX_LINE_CHARS)
}

pub fn quote(name: &str) -> String {
    format!("`{}`", clip(name, MAX_QUOTED_CHARS))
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
        text += &clip(name, MAX_QUOTED_CHARS);
    }
    format!("field `{text}`")
}

pub fn error_at(path: &[&str], problem: &str) -> FormatError {
    FormatError(line(&format!("at {}: {problem}", place(path))))
}
