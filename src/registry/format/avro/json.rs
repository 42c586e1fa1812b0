//! A schema's JSON. Unlike `serde_json::Value` it keeps the order of keys and every digit of an integer, which are
//! part of the stored text, and it allows the comments that Java does.

use std::collections::BTreeMap;

use serde_json::Value;

use super::super::interface::{FormatError, MAX_NESTING};

#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    Null,
    Bool(bool),
    Integer(String),
    Float(f64),
    String(String),
    Array(Vec<Json>),
    Object(Members),
}

pub type Members = Vec<(String, Json)>;

pub fn member<'a>(members: &'a Members, key: &str) -> Option<&'a Json> {
    members.iter().find(|(name, _)| name == key).map(|(_, value)| value)
}

impl Json {
    pub fn parse(text: &str) -> Result<Json, FormatError> {
        let text = text.trim_start_matches('\u{feff}');
        let mut reader = Reader { rest: text };
        reader.document().map_err(|problem| {
            let read = &text[..text.len() - reader.rest.len()];
            let line = read.matches('\n').count() + 1;
            let column = read.chars().rev().take_while(|&c| c != '\n').count() + 1;
            FormatError(format!("at line {line}, column {column}: {problem}"))
        })
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Json::String(text) = self { Some(text) } else { None }
    }

    pub fn integer<T: std::str::FromStr>(&self) -> Option<T> {
        if let Json::Integer(digits) = self { digits.parse().ok() } else { None }
    }

    pub fn to_value(&self) -> Value {
        match self {
            Json::Null => Value::Null,
            Json::Bool(value) => (*value).into(),
            Json::Integer(_) => {
                self.integer::<i64>().map_or_else(|| self.integer::<f64>().into(), Value::from)
            }
            Json::Float(value) => (*value).into(),
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => items.iter().map(Json::to_value).collect(),
            Json::Object(members) => members.iter().map(|(key, value)| (key, value.to_value())).collect(),
        }
    }
}

struct Reader<'a> {
    rest: &'a str,
}

impl Reader<'_> {
    fn document(&mut self) -> Result<Json, String> {
        let json = self.value(0)?;
        self.skip_space();
        if self.rest.is_empty() { Ok(json) } else { Err("text follows the schema".into()) }
    }

    fn skip_space(&mut self) {
        loop {
            self.rest = self.rest.trim_ascii_start();
            if let Some(comment) = self.rest.strip_prefix("//") {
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
        if more && count > 0 && !self.eat(",") { Err(format!("expected `,` or `{close}`")) } else { Ok(more) }
    }

    fn value(&mut self, depth: usize) -> Result<Json, String> {
        self.skip_space();
        if depth == MAX_NESTING && self.rest.starts_with(['[', '{']) {
            Err(format!("brackets are nested more than {MAX_NESTING} deep"))
        } else if self.rest.starts_with('"') {
            self.string().map(Json::String)
        } else if self.eat("{") {
            self.members(depth + 1).map(Json::Object)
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

    fn members(&mut self, depth: usize) -> Result<Members, String> {
        let (mut members, mut positions) = (Members::new(), BTreeMap::new());
        while self.more(members.len(), "}")? {
            let key = self.string()?;
            if !self.eat(":") {
                return Err("expected `:`".into());
            }
            let value = self.value(depth)?;
            // As in Java, a repeated key keeps its first position and its last value.
            let position = *positions.entry(key.clone()).or_insert(members.len());
            match members.get_mut(position) {
                Some(earlier) => earlier.1 = value,
                None => members.push((key, value)),
            }
        }
        Ok(members)
    }

    fn string(&mut self) -> Result<String, String> {
        self.skip_space();
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter();
        let text = strings.next().and_then(Result::ok).ok_or("expected a valid string in double quotes")?;
        self.rest = &self.rest[strings.byte_offset()..];
        Ok(text)
    }

    fn literal(&mut self) -> Result<Json, String> {
        let rest = self.rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "+-.".contains(c));
        let word = &self.rest[..self.rest.len() - rest.len()];
        let json = match word {
            "null" => Json::Null,
            "true" | "false" => Json::Bool(word == "true"),
            "-0" => Json::Integer("0".into()),
            _ if word.parse::<serde_json::Number>().is_err() => return Err("expected a JSON value".into()),
            // serde_json's own conversion can miss by one bit, and the stored text would then drift.
            _ if word.contains(['.', 'e', 'E']) => Json::Float(
                word.parse().ok().filter(|x: &f64| x.is_finite()).ok_or("the number is too large")?,
            ),
            _ => Json::Integer(word.into()),
        };
        self.rest = rest;
        Ok(json)
    }
}
