//! The JSON of schemas and records. Unlike `serde_json::Value` it keeps the order of keys and every digit.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use serde_json::Value;

use super::interface::{FormatError, MAX_NESTING, MAX_SCHEMA_VALUES};
use super::wording::{clip, line_and_column};

/// Of a key in a message.
const MAX_SHOWN_BYTES: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    Null,
    Bool(bool),
    /// As it is spelled.
    Number(String),
    String(String),
    Array(Vec<Json>),
    Object(Members),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Strict,
    /// As Java reads an Avro schema: comments are allowed, and a number with a fraction is a double.
    Avro,
}

pub type Members = Vec<(String, Json)>;

pub fn member<'a>(members: &'a Members, key: &str) -> Option<&'a Json> {
    members.iter().find(|(name, _)| name == key).map(|(_, value)| value)
}

pub fn is_integer(number: &str) -> bool {
    !number.contains(['.', 'e', 'E'])
}

impl Json {
    pub fn parse(text: &str) -> Result<Json, FormatError> {
        Reader { rest: text, syntax: Syntax::Strict, schema_values: None }.document()
    }

    /// `values` counts those of the schema and its references so far.
    pub fn parse_schema(text: &str, syntax: Syntax, values: &mut usize) -> Result<Json, FormatError> {
        Reader { rest: text, syntax, schema_values: Some(values) }.document()
    }

    pub fn text(text: impl Display) -> Json {
        Json::String(text.to_string())
    }

    pub fn number(integer: impl Into<i64>) -> Json {
        Json::Number(integer.into().to_string())
    }

    /// As in Java, a repeated key keeps its first position and its last value.
    pub fn object(all: Members) -> Json {
        let (mut members, mut positions) = (Members::with_capacity(all.len()), BTreeMap::new());
        for (key, value) in all {
            let position = *positions.entry(key.clone()).or_insert(members.len());
            match members.get_mut(position) {
                Some(earlier) => earlier.1 = value,
                None => members.push((key, value)),
            }
        }
        Json::Object(members)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Json::String(text) = self { Some(text) } else { None }
    }

    pub fn as_number(&self) -> Option<&str> {
        if let Json::Number(text) = self { Some(text) } else { None }
    }

    /// The text of a string or a number.
    pub fn spelling(&self) -> Option<&str> {
        self.as_str().or(self.as_number())
    }

    /// Only if it is spelled as one.
    pub fn integer<T: std::str::FromStr>(&self) -> Option<T> {
        self.as_number().filter(|text| is_integer(text))?.parse().ok()
    }

    /// In Java's order.
    pub fn sort_keys(&mut self) {
        match self {
            Json::Array(items) => items.iter_mut().for_each(Json::sort_keys),
            Json::Object(members) => {
                members.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
                members.iter_mut().for_each(|(_, value)| value.sort_keys());
            }
            _ => {}
        }
    }

    /// Rounds what neither a 64-bit integer nor a double holds.
    pub fn to_value(&self) -> Value {
        match self {
            Json::Null => Value::Null,
            Json::Bool(value) => (*value).into(),
            Json::Number(text) => text.parse().map_or(Value::Null, Value::Number),
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => items.iter().map(Json::to_value).collect(),
            Json::Object(members) => members.iter().map(|(key, value)| (key, value.to_value())).collect(),
        }
    }
}

/// Compactly.
impl Display for Json {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let comma = |index| if index > 0 { "," } else { "" };
        match self {
            Json::Number(text) => out.write_str(text),
            Json::Array(items) => {
                out.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(out, "{}{item}", comma(index))?;
                }
                out.write_str("]")
            }
            Json::Object(members) => {
                out.write_str("{")?;
                for (index, (key, value)) in members.iter().enumerate() {
                    write!(out, "{}{}:{value}", comma(index), Value::from(key.as_str()))?;
                }
                out.write_str("}")
            }
            _ => write!(out, "{}", self.to_value()),
        }
    }
}

struct Reader<'a> {
    rest: &'a str,
    syntax: Syntax,
    schema_values: Option<&'a mut usize>,
}

impl Reader<'_> {
    fn document(mut self) -> Result<Json, FormatError> {
        let text = self.rest.trim_start_matches('\u{feff}');
        self.rest = text;
        let json = self.value(0).and_then(|json| {
            self.skip_space();
            if self.rest.is_empty() { Ok(json) } else { Err("text follows the JSON value".into()) }
        });
        let place = || line_and_column(text, text.len() - self.rest.len());
        json.map_err(|problem| FormatError(format!("at {}: {problem}", place())))
    }

    fn skip_space(&mut self) {
        loop {
            self.rest = self.rest.trim_start_matches([' ', '\t', '\r', '\n']);
            if self.syntax == Syntax::Strict {
                return;
            } else if let Some(comment) = self.rest.strip_prefix("//") {
                self.rest = comment.trim_start_matches(|c| c != '\n' && c != '\r');
            } else if let Some((_, rest)) = self.rest.strip_prefix("/*").and_then(|c| c.split_once("*/")) {
                self.rest = rest;
            } else {
                return;
            }
        }
    }

    fn eat(&mut self, token: &str) -> bool {
        self.skip_space();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// Whether a list that has `count` items goes on.
    fn more(&mut self, count: usize, close: &str) -> Result<bool, String> {
        let more = !self.eat(close);
        if more && count > 0 && !self.eat(",") {
            Err(format!("expected `,` or `{close}` in the JSON"))
        } else {
            Ok(more)
        }
    }

    fn value(&mut self, depth: usize) -> Result<Json, String> {
        self.skip_space();
        if let Some(values) = &mut self.schema_values {
            **values += 1;
            if **values > MAX_SCHEMA_VALUES {
                return Err(format!(
                    "the schema with its references has more than {MAX_SCHEMA_VALUES} values"
                ));
            }
        }
        if depth == MAX_NESTING && self.rest.starts_with(['[', '{']) {
            Err(format!("brackets are nested more than {MAX_NESTING} deep"))
        } else if self.rest.starts_with('"') {
            self.string().map(Json::String)
        } else if self.eat("{") {
            self.members(depth + 1).and_then(|members| self.object(members))
        } else if self.eat("[") {
            let mut items = Vec::new();
            while self.more(items.len(), "]")? {
                items.push(self.value(depth + 1)?);
            }
            Ok(Json::Array(items))
        } else {
            self.literal()
        }
    }

    /// A record must not lose a value, while a schema is read as Java reads it.
    fn object(&self, members: Members) -> Result<Json, String> {
        if self.schema_values.is_some() {
            return Ok(Json::object(members));
        }
        let mut seen = BTreeSet::new();
        match members.iter().find(|(key, _)| !seen.insert(key)) {
            Some((key, _)) => Err(format!("the object has the key {:?} twice", clip(key, MAX_SHOWN_BYTES))),
            None => Ok(Json::Object(members)),
        }
    }

    fn members(&mut self, depth: usize) -> Result<Members, String> {
        let mut members = Members::new();
        while self.more(members.len(), "}")? {
            let key = self.string()?;
            if !self.eat(":") {
                return Err("expected `:` in the JSON".into());
            }
            members.push((key, self.value(depth)?));
        }
        Ok(members)
    }

    fn string(&mut self) -> Result<String, String> {
        self.skip_space();
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter();
        let text =
            strings.next().and_then(Result::ok).ok_or("expected a valid JSON string in double quotes")?;
        self.rest = &self.rest[strings.byte_offset()..];
        Ok(text)
    }

    fn literal(&mut self) -> Result<Json, String> {
        let rest = self.rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "+-.".contains(c));
        let word = &self.rest[..self.rest.len() - rest.len()];
        let json = match word {
            "null" => Json::Null,
            "true" | "false" => Json::Bool(word == "true"),
            "-0" if self.syntax == Syntax::Avro => Json::number(0),
            _ if word.parse::<serde_json::Number>().is_err() => return Err("expected a JSON value".into()),
            _ if self.syntax == Syntax::Avro && !is_integer(word) => {
                Json::Number(format!("{:?}", word.parse::<f64>().map_err(|error| error.to_string())?))
            }
            _ => Json::Number(word.into()),
        };
        self.rest = rest;
        Ok(json)
    }
}
