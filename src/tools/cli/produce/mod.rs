//! `ringlane produce`: writes standard input to a topic as records.

mod charset;
mod csv_framing;
mod csv_rows;
mod encoder;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod input;
mod json;

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader};
use std::process::ExitCode;
use std::time::Duration;

use csv_rows::CsvRows;
use encoder::Encoder;
use input::Lines;
use json::{Encoding, JsonRecords};

use super::output::{CommandError, print, run_with_stack};
use super::{online, parse};
use crate::client::{Acks, BorrowedRecord, Compression, Partitioner, Producer, json_member, unquoted};

const READ_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// The topic; a broker with auto.create.topics.enable creates it if it is missing
    topic: String,
    /// Split each line into key and value at this separator; a line without it has no key. Accepts \t and \0
    #[arg(long, value_name = "S", allow_hyphen_values = true, value_parser = separator, conflicts_with = "input")]
    key_separator: Option<String>,
    /// Take each record's key from this column of CSV, or this member of plain JSON lines, such as user.id
    #[arg(long, value_name = "NAME", conflicts_with_all = ["key_separator", "encoding", "repartition"])]
    key_field: Option<String>,
    /// Write to this partition, whatever the key
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Add this header to every record; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse::setting)]
    header: Vec<(String, String)>,
    /// Input format [default: one record per line of text]
    #[arg(long, value_name = "FORMAT")]
    input: Option<Input>,
    /// The delimiter of CSV input; accepts \t [default: the one in the first row]
    #[arg(long, value_name = "C", requires = "input", value_parser = csv_delimiter)]
    csv_delimiter: Option<u8>,
    /// The character encoding of CSV or JSON input, such as windows-1252 [default: UTF-8, or what a byte-order mark
    /// says]
    #[arg(long, value_name = "NAME", value_parser = charset)]
    charset: Option<&'static encoding_rs::Encoding>,
    /// Encoding of keys and values in JSON input [default: base64 for the output of `consume --json`, otherwise text if
    /// unambiguous]
    #[arg(long, value_name = "FORM", requires = "input")]
    encoding: Option<Encoding>,
    /// Read each value as JSON, and encode it by this subject's schema
    #[arg(long, value_name = "SUBJECT")]
    schema: Option<String>,
    /// The version of that schema [default: the latest]
    #[arg(long, value_name = "N", requires = "schema")]
    schema_version: Option<i32>,
    /// The message of a Protobuf schema [default: its first]
    #[arg(long, value_name = "NAME", requires = "schema")]
    message: Option<String>,
    /// Read each key as JSON, and encode it by this subject's latest schema
    #[arg(long, value_name = "SUBJECT", requires = "key_separator")]
    key_schema: Option<String>,
    /// Partition JSON records by key, ignoring their partition field
    #[arg(long, requires = "input", conflicts_with = "partition")]
    repartition: bool,
    /// The hash that maps keys to partitions: murmur2 (as in Java), crc32 (librdkafka) or fnv1a (Sarama)
    #[arg(long, value_name = "HASH", default_value = "murmur2", value_parser = partitioner)]
    partitioner: Partitioner,
    /// Choose the partition by the key, but do not store the key
    #[arg(long)]
    omit_keys: bool,
    /// Acknowledgements to wait for: 0 (none), 1 (the leader) or all (all in-sync replicas)
    #[arg(long, default_value = "all", value_parser = parse::acks, allow_negative_numbers = true)]
    acks: Acks,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = parse::codec)]
    compression: Compression,
    /// Maximum size of a batch, unless a single record is larger
    #[arg(long, value_name = "SIZE", default_value = "256KiB", value_parser = parse::size(1..=input::MAX_BYTES))]
    batch_size: usize,
    /// How long to wait for more records before sending a batch that is not full
    #[arg(long, value_name = "TIME", default_value = "5ms", value_parser = parse::duration(Duration::ZERO))]
    linger: Duration,
    /// How long to keep retrying a record
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse::duration(Duration::from_millis(1)))]
    timeout: Duration,
    #[command(flatten)]
    online: online::ConnectionArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Input {
    /// Rows under a row of names; each becomes a JSON object of strings
    Csv,
    /// Plain JSON lines; each line is a record's value
    Jsonl,
    /// One JSON object per line, as `consume --json` prints
    Json,
    /// All of the input is one value, byte for byte
    Raw,
}

fn separator(text: &str) -> Result<String, &'static str> {
    Some(parse::escaped(text)?)
        .filter(|text| !text.is_empty() && !text.contains('\n'))
        .ok_or("expected a non-empty separator without a line break")
}

fn csv_delimiter(text: &str) -> Result<u8, &'static str> {
    match parse::escaped(text)?.as_bytes() {
        &[byte] if !b"\"\r\n\0".contains(&byte) => Ok(byte),
        _ => Err(r"expected one character, such as ; or \t"),
    }
}

fn charset(label: &str) -> Result<&'static encoding_rs::Encoding, &'static str> {
    encoding_rs::Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected a name such as utf-8, windows-1252 or utf-16le")
}

impl Args {
    /// `None` for lines of text.
    fn format(&self) -> Result<Option<Input>, &'static str> {
        let format = match (self.input, &self.key_field) {
            (None | Some(Input::Json), Some(_)) => Some(Input::Jsonl),
            (Some(Input::Raw), Some(_)) => {
                return Err("--key-field needs CSV or JSON lines, and not --input raw");
            }
            (format, _) => format,
        };
        match format {
            Some(Input::Json | Input::Raw) if self.schema.is_some() => {
                Err("--schema takes lines of JSON, or CSV")
            }
            None | Some(Input::Raw) if self.charset.is_some() => {
                Err("--charset needs --input csv, jsonl or json")
            }
            _ => Ok(format),
        }
    }

    /// Standard input, as UTF-8.
    fn text_input(&self) -> impl BufRead + use<> {
        let bytes = BufReader::with_capacity(READ_BYTES, io::stdin());
        let text = charset::Decoded::new(bytes, self.charset.unwrap_or(encoding_rs::UTF_8));
        BufReader::with_capacity(READ_BYTES, text)
    }
}

fn partitioner(text: &str) -> Result<Partitioner, &'static str> {
    match text {
        "murmur2" => Ok(Partitioner::Murmur2),
        "crc32" => Ok(Partitioner::Crc32),
        "fnv1a" => Ok(Partitioner::Fnv1a),
        _ => Err("expected murmur2, crc32 or fnv1a"),
    }
}

pub fn run(args: &Args) -> ExitCode {
    run_with_stack(|| produce(args).map(|()| true))
}

fn produce(args: &Args) -> Result<(), CommandError> {
    let format = args.format()?;
    let load = |subject: &Option<String>, version, message| {
        subject.as_ref().map(|subject| Encoder::load(&args.online, subject, version, message)).transpose()
    };
    let encoders =
        [load(&args.key_schema, None, None)?, load(&args.schema, args.schema_version, args.message.clone())?];
    let producer = (args.online.client().timeout(args.timeout / 2).producer(&args.topic))
        .acks(args.acks)
        .compression(args.compression)
        .partitioner(args.partitioner)
        .omit_keys(args.omit_keys)
        .batch_bytes(args.batch_size)
        .linger(args.linger)
        .delivery_timeout(args.timeout)
        .connect()?;
    // Flush even after an invalid line, so that the records before it are delivered.
    let (sent, flushed) = (send_all(args, format, &producer, &encoders), producer.flush());
    let records = producer.acknowledged();
    flushed
        .map_err(CommandError::from)
        .and(sent)
        .map_err(|error| format!("{error}; {records} record(s) were acknowledged"))?;
    if args.online.json {
        print(&serde_json::json!({ "topic": args.topic, "records": records }).to_string())?;
    }
    Ok(())
}

fn send_all(
    args: &Args,
    format: Option<Input>,
    producer: &Producer,
    [for_keys, for_values]: &[Option<Encoder>; 2],
) -> Result<(), CommandError> {
    let headers: Vec<_> =
        args.header.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes()))).collect();
    let send = |key: Option<&[u8]>, value: Option<&[u8]>| {
        producer.send_borrowed(
            args.partition,
            BorrowedRecord { timestamp: BorrowedRecord::now_ms(), key, value, headers: &headers },
        )
    };
    let send_encoded = |place: &dyn Fn() -> String,
                        key: Option<&[u8]>,
                        value: &[u8]|
     -> Result<(), CommandError> {
        let encode = |encoder: &Option<Encoder>, part, bytes| match (encoder, bytes) {
            (Some(encoder), Some(json)) => encoder
                .encode(json)
                .map(|it| it.map(Cow::Owned))
                .map_err(|error| format!("{}, {part}: {error}", place())),
            _ => Ok(bytes.map(Cow::Borrowed)),
        };
        send(encode(for_keys, "key", key)?.as_deref(), encode(for_values, "value", Some(value))?.as_deref())?;
        Ok(())
    };
    let send_object = |place: &dyn Fn() -> String, json: &[u8]| {
        let key = args.key_field.as_deref().map(|field| key_of(json, field)).transpose();
        let key = key.map_err(|problem| format!("{}: {problem}", place()))?;
        if matches!(format, Some(Input::Csv)) && key.as_ref().is_some_and(String::is_empty) {
            return Err(format!("{}: the cell to take the key from is empty", place()).into());
        }
        send_encoded(place, key.as_deref().map(str::as_bytes), json)
    };
    match format {
        Some(Input::Raw) => drop(send(None, Some(&input::whole(io::stdin())?))?),
        Some(Input::Csv) => {
            let mut rows = CsvRows::new(args.text_input(), args.csv_delimiter)?;
            args.key_field.iter().try_for_each(|name| rows.require_column(name))?;
            while let Some((number, json)) = rows.next()? {
                send_object(&|| format!("row {number}"), &json)?;
            }
        }
        Some(Input::Json | Input::Jsonl) => {
            let mut lines = Lines::new(args.text_input());
            let mut records = JsonRecords { encoding: args.encoding, has_seen_text: false };
            while let Some((number, line)) = lines.next()? {
                let (line, at_line) =
                    (json::trim(line), |error: CommandError| format!("line {number}: {error}"));
                match format {
                    _ if line.is_empty() => {}
                    Some(Input::Json) => send_json(args, producer, &mut records, line).map_err(at_line)?,
                    _ => {
                        json::check(line).map_err(|error| at_line(error.into()))?;
                        send_object(&|| format!("line {number}"), line)?
                    }
                }
            }
        }
        None => {
            let separator = args.key_separator.as_ref().map(memchr::memmem::Finder::new);
            let mut lines = Lines::new(BufReader::with_capacity(READ_BYTES, io::stdin()));
            while let Some((number, line)) = lines.next()? {
                let split = separator.as_ref().and_then(|it| Some((it.find(line)?, it.needle().len())));
                let (key, value) =
                    split.map_or((None, line), |(at, length)| (Some(&line[..at]), &line[at + length..]));
                if for_values.is_none() || !line.trim_ascii().is_empty() {
                    send_encoded(&|| format!("line {number}"), key, value)?;
                }
            }
        }
    }
    Ok(())
}

/// A name with dots is first taken as it is, and then as a path.
fn key_of(json: &[u8], field: &str) -> Result<String, String> {
    let found = json_member(json, &[field]).or_else(|| json_member(json, &Vec::from_iter(field.split('.'))));
    match found.filter(|found| found.get() != "null") {
        Some(found) => Ok(unquoted(found)),
        None => Err(format!("it has no member {field:?} to take the key from")),
    }
}

fn send_json(
    args: &Args,
    producer: &Producer,
    json: &mut JsonRecords,
    line: &[u8],
) -> Result<(), CommandError> {
    let ((named, mut record), count) = (json.parse(line)?, producer.partitions());
    record.headers.extend(args.header.iter().map(|(name, value)| (name.clone(), Some(value.clone().into()))));
    // With one partition, no key can land in the wrong one.
    match (args.partition, named.filter(|_| !args.repartition && count > 1)) {
        (None, Some(named)) if named >= count => {
            let remedy =
                "start again on a new topic with as many partitions as the source, or with --repartition";
            return Err(format!(
                "the record is for partition {named}, but the topic has {count} partitions; {remedy}"
            )
            .into());
        }
        (Some(partition), _) | (None, Some(partition)) => producer.send_to(partition, &record)?,
        (None, None) => producer.send(&record)?,
    };
    Ok(())
}
