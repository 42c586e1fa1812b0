//! Reads Java `.properties` files, in whatever encoding and line ends an editor gave them.

use std::borrow::Cow;
use std::path::Path;
use std::str::Chars;

use encoding_rs::{UTF_8, WINDOWS_1252};

use super::error::{ConfigError, Origin, ends_key, quoted_key};

const MAX_FILE_BYTES: usize = 1 << 20;
const NOT_TEXT: &str =
    "this is not text in UTF-8, Latin-1, or UTF-16 with a byte-order mark; save it as UTF-8";

#[derive(Debug, PartialEq, Eq)]
pub struct Property {
    /// Where the entry starts, counted from 1.
    pub line: usize,
    pub key: String,
    pub value: String,
}

pub fn parse(path: &Path, bytes: &[u8]) -> Result<Vec<Property>, ConfigError> {
    let syntax =
        |line, problem| ConfigError::Syntax { origin: Origin::File { path: path.to_owned(), line }, problem };
    if bytes.len() > MAX_FILE_BYTES {
        return Err(syntax(
            1,
            format!("a settings file has at most {MAX_FILE_BYTES} bytes; this has {}", bytes.len()),
        ));
    }
    let text = decode(bytes).replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(trim));
    let mut properties = Vec::new();
    while let Some((line, start)) = lines.next() {
        // Comments too: zeros in one may be all that a crash has left of the settings after it.
        if start.contains('\0') {
            return Err(syntax(line, NOT_TEXT.to_owned()));
        }
        if start.is_empty() || start.starts_with(['#', '!']) {
            continue;
        }
        let mut entry = start.to_owned();
        let mut last = start;
        while continues(last) {
            entry.pop();
            last = lines.next().map_or("", |(_, next)| next);
            entry.push_str(last);
        }
        if entry.is_empty() {
            continue;
        }
        if entry.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err(syntax(line, NOT_TEXT.to_owned()));
        }
        let (key, value) = split(&entry);
        let unescape = |text| {
            unescape(text).ok_or_else(|| {
                syntax(
                    line,
                    format!("{} has a bad \\uXXXX escape; write a backslash as \\\\", quoted_key(key)),
                )
            })
        };
        properties.push(Property { line, key: unescape(key)?, value: unescape(value)?.trim().to_owned() });
    }
    Ok(properties)
}

/// A byte-order mark names the encoding. Without one, a file that has no UTF-8 in it is Latin-1.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let has_utf8 = bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii());
    if has_utf8 { UTF_8 } else { WINDOWS_1252 }.decode(bytes).0
}

/// Files joined with `cat` have byte-order marks on later lines too.
fn trim(line: &str) -> &str {
    line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

fn continues(line: &str) -> bool {
    line.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1
}

/// The key ends at the first `=`, `:` or blank that is not escaped.
fn split(entry: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = entry.find(|c: char| {
        let separates = !escaped && ends_key(c);
        escaped = !escaped && c == '\\';
        separates
    });
    let (key, rest) = entry.split_at(end.unwrap_or(entry.len()));
    let rest = rest.trim_start();
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest))
}

/// Goes through UTF-16 because two `\u` escapes may make one character.
pub fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let plain = match if c == '\\' { chars.next() } else { None } {
            Some('u') => {
                units.push(hex_unit(&mut chars)?);
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some(other) => other,
            None => c,
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

fn hex_unit(chars: &mut Chars) -> Option<u16> {
    (0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16))
}
