//! Checks lines of JSON, and parses one of `--input json` into a record. Plain text is never decoded as base64 by accident.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::protocol::types::Record;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Encoding {
    /// Each string is stored as it is, in UTF-8
    Text,
    /// As `consume --json` prints them
    Base64,
}

#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error("{0}; each line needs one whole JSON value in UTF-8, as `jq -c` writes them")]
    Json(#[from] serde_json::Error),
    #[error("{0}; for lines that are themselves the values, pass --input jsonl")]
    NotARecord(serde_json::Error),
    #[error("keys and values are base64 or null: {0}; for text, pass --encoding text")]
    Base64(#[from] base64::DecodeError),
    #[error("its key and value could be text or base64; pass --encoding text or --encoding base64")]
    Ambiguous,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    topic: Option<IgnoredAny>,
    partition: Option<i32>,
    offset: Option<IgnoredAny>,
    timestamp: Option<i64>,
    key: Option<String>,
    value: Option<String>,
    #[serde(default)]
    headers: Vec<Header>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    name: String,
    value: Option<String>,
}

/// Files joined with `cat` have byte-order marks on later lines too.
pub fn trim(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

pub fn check(line: &[u8]) -> Result<(), LineError> {
    Ok(serde_json::from_slice::<&RawValue>(line).map(drop)?)
}

pub struct JsonRecords {
    pub encoding: Option<Encoding>,
    /// Whether an earlier line has shown that the hand-written lines hold text.
    pub has_seen_text: bool,
}

impl JsonRecords {
    /// Also returns the partition that the line names.
    pub fn parse(&mut self, line: &[u8]) -> Result<(Option<i32>, Record), LineError> {
        // Parse into a map first, because a derived struct would also accept an array.
        let members = serde_json::from_slice::<serde_json::Map<_, _>>(line)?;
        let line: Line = serde_json::from_value(members.into()).map_err(LineError::NotARecord)?;
        let encoding = self.encoding.map_or_else(|| self.encoding_of(&line), Ok)?;
        let bytes = |text: Option<String>| match encoding {
            Encoding::Text => Ok(text.map(Bytes::from)),
            Encoding::Base64 => text.map(|text| STANDARD.decode(text).map(Bytes::from)).transpose(),
        };
        let headers = line.headers.into_iter().map(|Header { name, value }| Ok((name, bytes(value)?)));
        let headers = headers.collect::<Result<_, LineError>>()?;
        let record =
            Record { key: bytes(line.key)?, value: bytes(line.value)?, headers, timestamp: line.timestamp };
        Ok((line.partition, record))
    }

    /// Infers the encoding. A line with all the fields that `consume --json` prints is base64. A line with only some of
    /// them is ambiguous: it may be hand-written, or be that output with fields removed.
    fn encoding_of(&mut self, line: &Line) -> Result<Encoding, LineError> {
        let Line { topic, offset, partition, timestamp, .. } = line;
        if topic.is_some() && offset.is_some() && partition.is_some() && timestamp.is_some() {
            return Ok(Encoding::Base64);
        }
        let strings =
            || [&line.key, &line.value].into_iter().chain(line.headers.iter().map(|it| &it.value)).flatten();
        let is_text = strings().any(|text| STANDARD.decode(text).is_err());
        self.has_seen_text |= is_text;
        let is_like_earlier_text = self.has_seen_text && topic.is_none() && offset.is_none();
        (is_text || is_like_earlier_text || strings().all(String::is_empty))
            .then_some(Encoding::Text)
            .ok_or(LineError::Ambiguous)
    }
}
