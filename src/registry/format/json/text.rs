//! Reads JSON text, and rewrites it compactly. `Value` alone would lose the order of keys and the spelling of
//! numbers.

use std::collections::BTreeMap;

use serde_json::Value;

use super::super::interface::{FormatError, MAX_NESTING};

pub fn parse(text: &[u8]) -> Result<Value, FormatError> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let (mut depth, mut at) = (0_usize, 0);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => at += string_bytes(&text[at..]) - 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_NESTING {
            return Err(FormatError(format!("nested more than {MAX_NESTING} deep at byte {at}")));
        }
        at += 1;
    }
    serde_json::from_slice(text).map_err(|error| FormatError(format!("not valid JSON: {error}")))
}

/// The length of the string that `text` starts with, quotes included.
fn string_bytes(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    text.len()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    AsWritten,
    Sorted,
}

/// `text` must have passed [`parse`].
pub fn compact(text: &str, keys: Keys) -> String {
    Rewriter { rest: text.trim_start_matches('\u{feff}'), keys }.value()
}

struct Rewriter<'a> {
    rest: &'a str,
    keys: Keys,
}

impl<'a> Rewriter<'a> {
    /// Skips separators too, since the text is known to be valid.
    fn token(&mut self) -> &'a str {
        let rest = self.rest.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        let length = match rest.as_bytes().first() {
            Some(b'"') => string_bytes(rest.as_bytes()),
            Some(b'[' | b']' | b'{' | b'}') => 1,
            _ => rest.find([' ', '\t', '\r', '\n', ',', ']', '}']).unwrap_or(rest.len()),
        };
        let token;
        (token, self.rest) = rest.split_at(length);
        token
    }

    /// Empty at a closing bracket.
    fn value(&mut self) -> String {
        match self.token() {
            "{" => self.object(),
            "[" => {
                let items = std::iter::from_fn(|| Some(self.value()).filter(|item| !item.is_empty()));
                format!("[{}]", items.collect::<Vec<_>>().join(","))
            }
            "]" => String::new(),
            token => serde_json::from_str::<String>(token).map_or_else(|_| token.to_owned(), quote),
        }
    }

    fn object(&mut self) -> String {
        let (mut members, mut places) = (Vec::new(), BTreeMap::new());
        while let Ok(key) = serde_json::from_str::<String>(self.token()) {
            // As in Confluent, a repeated key keeps its first place and its last value.
            let place = *places.entry(key.clone()).or_insert(members.len());
            if place == members.len() {
                members.push((key, String::new()));
            }
            members[place].1 = self.value();
        }
        if self.keys == Keys::Sorted {
            // Java's order.
            members.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
        }
        let members: Vec<_> = members.into_iter().map(|(key, value)| quote(key) + ":" + &value).collect();
        format!("{{{}}}", members.join(","))
    }
}

fn quote(text: String) -> String {
    Value::String(text).to_string()
}

/// The same text for values that JSON Schema calls equal, such as `1` and `1.0`.
pub fn identity(value: &Value) -> String {
    fn plain(value: &Value) -> Value {
        match value {
            Value::Number(number) if number.is_f64() => {
                let whole = number.as_f64().filter(|float| float.fract() == 0.0);
                whole
                    .and_then(|float| serde_json::Number::from_i128(float as i128))
                    .unwrap_or(number.clone())
                    .into()
            }
            Value::Array(items) => items.iter().map(plain).collect(),
            Value::Object(members) => {
                members.iter().map(|(key, value)| (key.clone(), plain(value))).collect()
            }
            other => other.clone(),
        }
    }
    plain(value).to_string()
}
