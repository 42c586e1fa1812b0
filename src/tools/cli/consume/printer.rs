//! Which records `consume` prints, and in what form.

use std::io::{self, Write};

use serde::Serialize;

use super::decoder::Decoder;
use crate::client::RecordFilter;
use crate::protocol::types::{Error, StoredRecord};
use crate::registry::RecordPart;
use crate::server::ReadRecord;
use crate::tools::cli::online::ConnectionArgs;
use crate::tools::cli::output::{CommandError, time};
use crate::tools::cli::parse;

#[derive(clap::Args)]
pub struct Selection {
    /// Print only the records with exactly this key
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    key: Option<String>,
    /// Print only the records that match every term: TEXT, key:TEXT, value:TEXT, value.PATH=TEXT or
    /// header.NAME=TEXT, where : is "contains" and = is "equals"; ! before a term negates it
    #[arg(long, value_name = "TERMS", allow_hyphen_values = true)]
    search: Option<RecordFilter>,
}

#[derive(clap::Args)]
pub struct Layout {
    /// Print each record's time, partition and offset first, each with a tab after it
    #[arg(long, short, conflicts_with = "json")]
    verbose: bool,
    /// Print each record's key and this separator before its value; accepts \t and \0
    #[arg(long, value_name = "S", allow_hyphen_values = true, value_parser = parse::escaped, conflicts_with = "json")]
    key_separator: Option<String>,
    /// Print values as JSON, by the Avro, Protobuf or JSON schemas that they name; exits with 1 if any is not decoded
    #[arg(long)]
    decode: bool,
    /// Print each record's headers first, as NAME=VALUE,... and a tab
    #[arg(long, conflicts_with = "json")]
    headers: bool,
    /// Print this after each record; may be empty [default: \n]
    #[arg(long, value_name = "S", allow_hyphen_values = true, value_parser = parse::escaped, conflicts_with = "json")]
    delimiter: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConsumeError {
    #[error(transparent)]
    Client(#[from] Error),
    #[error("cannot write to standard output: {0}")]
    Output(#[from] io::Error),
    #[error("{0}")]
    Registry(CommandError),
}

#[derive(Serialize)]
struct JsonLine<'a> {
    topic: &'a str,
    partition: i32,
    #[serde(flatten)]
    record: ReadRecord,
}

pub struct Printer<'a> {
    topic: &'a str,
    layout: &'a Layout,
    selection: &'a Selection,
    is_json: bool,
    decoder: Option<Decoder>,
}

impl<'a> Printer<'a> {
    pub fn new(
        topic: &'a str,
        layout: &'a Layout,
        selection: &'a Selection,
        online: &ConnectionArgs,
    ) -> Result<Self, CommandError> {
        let decoder = layout.decode.then(|| Decoder::connect(online, topic)).transpose()?;
        Ok(Self { topic, layout, selection, is_json: online.json, decoder })
    }

    pub fn has_decoded_all(&self) -> bool {
        self.decoder.as_ref().is_none_or(|decoder| decoder.failure_count == 0)
    }

    /// With `--decode`, a part that has a schema is compared as JSON.
    pub fn is_selected(&mut self, record: &StoredRecord) -> Result<bool, CommandError> {
        let Selection { key: wanted_key, search } = self.selection;
        let mut decoded = |part, is_needed: bool| match self.decoder.as_mut().filter(|_| is_needed) {
            Some(decoder) => decoder.try_decode(record, part).map(|decoded| decoded.and_then(Result::ok)),
            None => Ok(None),
        };
        let key = decoded(RecordPart::Key, wanted_key.is_some() || search.is_some())?;
        let is_key = |wanted: &String| match &key {
            Some(json) => {
                json == wanted || serde_json::from_str::<String>(json).is_ok_and(|text| text == *wanted)
            }
            None => record.key.as_deref() == Some(wanted.as_bytes()),
        };
        if !wanted_key.as_ref().is_none_or(is_key) {
            return Ok(false);
        }
        let value = decoded(RecordPart::Value, search.is_some())?;
        let (key, value) = (shown(&key, &record.key), shown(&value, &record.value));
        Ok(search.as_ref().is_none_or(|search| search.matches(key, value, &record.headers)))
    }

    /// Writes the records that are selected, until none is `left` to write. Returns how many it looked at.
    pub fn write(
        &mut self,
        records: Vec<(i32, &StoredRecord)>,
        left: &mut usize,
        out: &mut impl Write,
    ) -> Result<usize, ConsumeError> {
        let mut count = 0;
        for (partition, record) in records {
            if *left == 0 {
                break;
            }
            if self.is_selected(record).map_err(ConsumeError::Registry)? {
                self.write_record(partition, record, out)?;
                *left -= 1;
            }
            count += 1;
        }
        out.flush()?;
        Ok(count)
    }

    fn write_record(
        &mut self,
        partition: i32,
        record: &StoredRecord,
        out: &mut impl Write,
    ) -> Result<(), ConsumeError> {
        let layout = self.layout;
        let mut decode = |part| {
            let is_shown = part == RecordPart::Value || self.is_json || layout.key_separator.is_some();
            let decoded =
                self.decoder.as_mut().filter(|_| is_shown).map(|it| it.decode(partition, record, part));
            decoded.unwrap_or(Ok(None)).map_err(ConsumeError::Registry)
        };
        let (key, value) = (decode(RecordPart::Key)?, decode(RecordPart::Value)?);
        if self.is_json {
            write_json(
                &JsonLine { topic: self.topic, partition, record: record.clone().into() },
                key,
                value,
                out,
            )?;
        } else {
            if layout.verbose {
                write!(out, "{}\t{partition}\t{}\t", time(record.timestamp), record.offset)?;
            }
            if layout.headers {
                for (index, (name, value)) in record.headers.iter().enumerate() {
                    write!(out, "{}{name}=", if index == 0 { "" } else { "," })?;
                    out.write_all(value.as_deref().unwrap_or_default())?;
                }
                out.write_all(b"\t")?;
            }
            if let Some(separator) = &layout.key_separator {
                out.write_all(shown(&key, &record.key).unwrap_or_default())?;
                out.write_all(separator.as_bytes())?;
            }
            out.write_all(shown(&value, &record.value).unwrap_or_default())?;
        }
        Ok(out.write_all(layout.delimiter.as_deref().unwrap_or("\n").as_bytes())?)
    }
}

fn shown<'a>(decoded: &'a Option<String>, bytes: &'a Option<bytes::Bytes>) -> Option<&'a [u8]> {
    decoded.as_deref().map(str::as_bytes).or(bytes.as_deref())
}

/// `key` and `value` are the decoded parts.
fn write_json(
    line: &JsonLine,
    key: Option<String>,
    value: Option<String>,
    out: &mut impl Write,
) -> io::Result<()> {
    let Some(value) = value else { return Ok(serde_json::to_writer(out, line)?) };
    let mut line = serde_json::json!(line);
    // This also keeps `produce --input json` from taking a decoded string for base64.
    line["decoded"] = true.into();
    // A `Value` would round the numbers of the decoded parts.
    let members = line.as_object().into_iter().flatten().map(|(name, plain)| match (&**name, &key) {
        ("key", Some(key)) => format!("\"key\":{key}"),
        ("value", _) => format!("\"value\":{value}"),
        _ => format!("\"{name}\":{plain}"),
    });
    write!(out, "{{{}}}", Vec::from_iter(members).join(","))
}
