//! Reads one file, in either form, into a descriptor whose names are not yet resolved.

use prost_reflect::prost_types::FileDescriptorProto;

use super::super::interface::{MAX_NESTING, MAX_SCHEMA_BYTES};
use super::super::wording::line_and_column;
use super::descriptor;
use super::limits::{MAX_NAME_BYTES, Result, error};

const NO_EDITIONS: &str = "Protobuf editions are not supported; use syntax \"proto2\" or \"proto3\"";
const IMPORT_RULE: &str =
    "must be a relative path without a backslash, and no part may be empty, '.' or '..'";

pub fn read(text: &str) -> Result<FileDescriptorProto> {
    let text = text.trim_start_matches('\u{feff}');
    let mut file = match descriptor::from_base64(text) {
        Some(file) => file?,
        None => {
            let text = prepare(text)?;
            protox_parse::parse("", &text).map_err(|e| match e.span() {
                // The parser has the wrong message for this.
                Some(span)
                    if e.to_string() == "invalid group name"
                        && text[span.start..].starts_with(['"', '\'']) =>
                {
                    let place = line_and_column(&text, span.start);
                    error(format!("{place}: the import {} {IMPORT_RULE}", &text[span]))
                }
                Some(span) => error(format!("{}: {e}", line_and_column(&text, span.start))),
                None => error(e),
            })?
        }
    };
    file.source_code_info = None;
    match file.syntax() {
        "" | "proto2" | "proto3" => Ok(file),
        "editions" => Err(error(NO_EDITIONS)),
        other => Err(error(format!("unknown syntax '{other}'"))),
    }
}

/// An `extensions` statement that is being read.
struct Extensions {
    start: usize,
    depth: usize,
    commas: usize,
}

/// Refuses what would cost the parser too much, and respells what only Confluent's parser accepts.
fn prepare(text: &str) -> Result<String> {
    let mut out = String::with_capacity(text.len());
    let (mut offset, mut name_bytes, mut copied_bytes) = (0, 0, 0);
    let mut closers = Vec::new();
    let (mut previous, mut before_previous) = ("", "");
    let mut extensions: Option<Extensions> = None;
    while let Some(token) = first_token(&text[offset..]) {
        let (start, depth) = (offset, closers.len());
        offset += token.len();
        let refuse = |rule: String| Err(error(format!("{}: {rule}", line_and_column(text, start))));
        if token.starts_with("/*") && (token.len() < 4 || !token.ends_with("*/")) {
            return refuse("the comment does not end".into());
        }
        if ["//", "/*", "#"].iter().any(|opening| token.starts_with(opening)) || token.trim().is_empty() {
            // Comments are not stored, and the parser refuses a "/*" inside one.
            out.extend(token.chars().map(|c| if c == '\n' { c } else { ' ' }));
            continue;
        }
        let is_name = token == "." || token.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        name_bytes = if token == "." || previous == "." { name_bytes + token.len() } else { token.len() };
        // The slack is for the dot that starts a full name, and the word before it.
        if is_name && name_bytes > 2 * MAX_NAME_BYTES {
            return refuse(format!("a name has more than {MAX_NAME_BYTES} bytes"));
        }
        if previous == "extensions" && token.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
            extensions.get_or_insert(Extensions { start, depth, commas: 0 });
        }
        match (token, extensions.as_mut().filter(|statement| statement.depth == depth)) {
            ("edition", _) if previous.is_empty() => return Err(error(NO_EDITIONS)),
            (",", Some(statement)) => statement.commas += 1,
            // The parser accepts options only after a range.
            ("[", Some(_)) if matches!(before_previous, "extensions" | ",") => {
                out.push_str(&format!(" to {previous}"));
            }
            (";", Some(statement)) => {
                // The parser copies the options for each range.
                copied_bytes += statement.commas * (start - statement.start);
                if copied_bytes > MAX_SCHEMA_BYTES {
                    return refuse("too many extension ranges share their options".into());
                }
                extensions = None;
            }
            _ => {}
        }
        match token {
            "{" => closers.push("}"),
            "[" => closers.push("]"),
            "(" => closers.push(")"),
            "<" => closers.push(">"),
            _ if closers.last() == Some(&token) => drop(closers.pop()),
            "}" | "]" | ")" | ">" => return refuse(format!("unexpected '{token}'")),
            _ => {}
        }
        if closers.len() > MAX_NESTING {
            return refuse(format!("brackets are nested more than {MAX_NESTING} deep"));
        }
        // Then it was a word in some option's value.
        extensions.take_if(|statement| closers.len() < statement.depth);
        out.push_str(token);
        (before_previous, previous) = (previous, token);
    }
    Ok(out)
}

/// A comment, a string, a word or one character.
pub fn first_token(text: &str) -> Option<&str> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let first = text.chars().next()?;
    let end = if first == '#' || text.starts_with("//") {
        text.find('\n')
    } else if let Some(comment) = text.strip_prefix("/*") {
        comment.find("*/").map(|at| at + 4)
    } else if first == '"' || first == '\'' {
        let mut escaped = false;
        let closes = |c: char| {
            let closes = c == '\n' || (c == first && !escaped);
            escaped = c == '\\' && !escaped;
            closes
        };
        text[1..].find(closes).map(|at| at + 2)
    } else if in_word(first) {
        text.find(|c| !in_word(c))
    } else {
        Some(first.len_utf8())
    };
    Some(&text[..end.unwrap_or(text.len())])
}
