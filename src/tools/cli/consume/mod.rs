//! `ringlane consume`: writes records to standard output, and saves their position only afterwards.

mod decoder;
mod worker;

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use decoder::Decoder;
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::output::{CommandError, print_stderr};
use super::registry::run_with_stack;
use super::{online, parse};
use crate::client::{Consumer, FileOffsetStore, GroupProtocol, StartPosition};
use crate::protocol::types::{Error, ErrorCode, StoredRecord};
use crate::registry::RecordPart;
use crate::server::ReadRecord;

const WRITE_BYTES: usize = 256 << 10;
/// How soon a signal is noticed.
const POLL: Duration = Duration::from_millis(100);
/// Signals this close together are one request: `timeout` signals both the process and its group.
const SIGNAL_BURST: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The topic
    topic: String,
    /// Where to start without a saved position. TIME is RFC 3339, or @ and epoch milliseconds
    #[arg(long, value_name = "earliest|latest|OFFSET|TIME", default_value = "earliest", value_parser = start)]
    from: StartPosition,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// Stop where the topic ends now; in a share group, once no record is due or in flight
    #[arg(long)]
    until_end: bool,
    /// Join this consumer group, and commit positions to it
    #[arg(long, value_name = "G", conflicts_with_all = ["offset_dir", "partition"])]
    group: Option<String>,
    /// How the group shares its partitions
    #[arg(long, value_name = "P", default_value = "classic", requires = "group")]
    group_protocol: GroupProtocol,
    /// Work as a member of this share group, and accept each record once it is printed. The group's settings decide
    /// where it starts
    #[arg(long, value_name = "G", conflicts_with_all = [
        "group", "offset_dir", "partition", "from", "skip_removed", "read_uncommitted", "session_timeout",
    ])]
    share_group: Option<String>,
    /// Save positions in this directory
    #[arg(long, value_name = "DIR")]
    offset_dir: Option<PathBuf>,
    /// Read only this partition; may be repeated
    #[arg(long, value_name = "N")]
    partition: Vec<i32>,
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
    /// Save the position after at most this many records
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    batch_records: u32,
    /// If retention has deleted the records at a position, warn and continue from the oldest record
    #[arg(long)]
    skip_removed: bool,
    /// Also print the records of open and aborted transactions
    #[arg(long)]
    read_uncommitted: bool,
    /// How long a classic group waits for this member's heartbeat before removing it
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse::duration(Duration::from_millis(1)))]
    session_timeout: Duration,
    /// Fail if brokers are unreachable for this long; without --count or --until-end, warn and keep trying
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse::duration(Duration::from_millis(1)))]
    timeout: Duration,
    /// On exit, print counts and the positions it resumed from, as JSON on standard error
    #[arg(long)]
    stats: bool,
    #[command(flatten)]
    online: online::ConnectionArgs,
}

fn start(text: &str) -> Result<StartPosition, String> {
    match (text, text.parse()) {
        ("earliest", _) => Ok(StartPosition::Earliest),
        ("latest", _) => Ok(StartPosition::Latest),
        (_, Ok(offset @ 0..)) => Ok(StartPosition::At(offset)),
        _ => parse::time(text.strip_prefix('@').unwrap_or(text)).map(StartPosition::Time).map_err(|_| {
            "expected earliest, latest, an offset, a time such as 2026-01-31T09:00:00Z, or @ and epoch milliseconds".to_owned()
        }),
    }
}

#[derive(Debug, thiserror::Error)]
enum ConsumeError {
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

pub fn run(args: &Args) -> ExitCode {
    run_with_stack(|| {
        let mut decoder = args.decode.then(|| Decoder::connect(&args.online, &args.topic)).transpose()?;
        match &args.share_group {
            Some(group) => worker::run(args, group, &mut decoder)?,
            None => run_consumer(args, &mut decoder)?,
        }
        Ok(decoder.is_none_or(|decoder| decoder.failure_count == 0))
    })
}

fn run_consumer(args: &Args, decoder: &mut Option<Decoder>) -> Result<(), CommandError> {
    connect(args).and_then(|mut consumer| {
        let outcome = consume(args, &mut consumer, decoder);
        if args.stats {
            let stats = consumer.stats();
            let report = serde_json::json!({
                "records": stats.records,
                "commits": stats.commits,
                "rebalances": stats.rebalances,
                "resumed_from": stats.resumed_from,
            });
            print_stderr(&report.to_string());
        }
        outcome
    })
}

fn connect(args: &Args) -> Result<Consumer, CommandError> {
    let mut builder = (args.online.client().timeout(args.timeout).consumer(&args.topic))
        .start(args.from)
        .until_end(args.until_end)
        .read_uncommitted(args.read_uncommitted)
        .session_timeout(args.session_timeout);
    if let Some(group) = &args.group {
        builder = builder.group(group).group_protocol(args.group_protocol);
    }
    if let Some(dir) = &args.offset_dir {
        builder = builder.offset_store(FileOffsetStore::open(dir)?);
    }
    if !args.partition.is_empty() {
        builder = builder.partitions(args.partition.iter().copied());
    }
    Ok(builder.connect()?)
}

/// The first signal lets the command finish its batch, save the position and leave the group. A later one kills it.
fn stop_on_signal(is_stopped: Arc<AtomicBool>) -> io::Result<()> {
    let (mut signals, mut first_at) = (Signals::new([SIGINT, SIGTERM])?, None);
    thread::spawn(move || {
        for signal in signals.forever() {
            is_stopped.store(true, Ordering::Relaxed);
            if first_at.get_or_insert_with(Instant::now).elapsed() > SIGNAL_BURST {
                emulate_default_handler(signal).expect("both signals have a default action");
            }
        }
    });
    Ok(())
}

fn consume(args: &Args, consumer: &mut Consumer, decoder: &mut Option<Decoder>) -> Result<(), CommandError> {
    let is_stopped = Arc::<AtomicBool>::default();
    if args.group.is_some() || args.offset_dir.is_some() || args.stats {
        stop_on_signal(is_stopped.clone())?;
    }
    let mut out = BufWriter::with_capacity(WRITE_BYTES, io::stdout().lock());
    let (mut left, is_endless) = (args.count.unwrap_or(usize::MAX), args.count.is_none() && !args.until_end);
    while left > 0 && !is_stopped.load(Ordering::Relaxed) {
        consumer.batch_records = left.min(args.batch_records as usize);
        let is = |error: &Error, code: ErrorCode| error.code() == code.code();
        match consumer.process(POLL, |batch| {
            write(args, decoder, batch.records.iter().map(|it| (batch.partition, it)), &mut out)
        }) {
            Ok(_) if consumer.is_finished() => break,
            Ok(records) => left -= records,
            Err(ConsumeError::Output(error)) if error.kind() == ErrorKind::BrokenPipe => break,
            Err(ConsumeError::Client(error)) if is(&error, ErrorCode::OffsetOutOfRange) => {
                match consumer.skip_removed()? {
                    0 => return Err(error.into()),
                    skipped if args.skip_removed => {
                        print_stderr(&format!("warning: skipped {skipped} removed offset(s): {error}"))
                    }
                    _ => {
                        return Err(format!(
                            "{error}; pass --skip-removed to continue from the oldest record"
                        )
                        .into());
                    }
                }
            }
            Err(ConsumeError::Client(error))
                if is_endless && error.is_retriable() && !is(&error, ErrorCode::UnknownTopicOrPartition) =>
            {
                print_stderr(&format!("warning: {error}; still trying"));
            }
            Err(stop) => return Err(stop.into()),
        }
    }
    Ok(())
}

fn write<'a>(
    args: &Args,
    decoder: &mut Option<Decoder>,
    records: impl Iterator<Item = (i32, &'a StoredRecord)>,
    out: &mut impl Write,
) -> Result<(), ConsumeError> {
    let delimiter = args.delimiter.as_deref().unwrap_or("\n").as_bytes();
    for (partition, record) in records {
        let mut decode = |part| {
            let is_shown = part == RecordPart::Value || args.online.json || args.key_separator.is_some();
            let decoded = decoder.as_mut().filter(|_| is_shown).map(|it| it.decode(partition, record, part));
            decoded.unwrap_or(Ok(None)).map_err(ConsumeError::Registry)
        };
        let (key, value) = (decode(RecordPart::Key)?, decode(RecordPart::Value)?);
        if args.online.json {
            let line = JsonLine { topic: &args.topic, partition, record: record.clone().into() };
            match value {
                None => serde_json::to_writer(&mut *out, &line).map_err(io::Error::from)?,
                Some(value) => {
                    let mut line = serde_json::json!(line);
                    // This also keeps `produce --input json` from taking a decoded string for base64.
                    line["decoded"] = true.into();
                    // A `Value` would round the numbers of the decoded parts.
                    let members =
                        line.as_object().into_iter().flatten().map(|(name, plain)| match (&**name, &key) {
                            ("key", Some(key)) => format!("\"key\":{key}"),
                            ("value", _) => format!("\"value\":{value}"),
                            _ => format!("\"{name}\":{plain}"),
                        });
                    write!(out, "{{{}}}", Vec::from_iter(members).join(","))?;
                }
            }
        } else {
            if args.headers {
                for (index, (name, value)) in record.headers.iter().enumerate() {
                    write!(out, "{}{name}=", if index == 0 { "" } else { "," })?;
                    out.write_all(value.as_deref().unwrap_or_default())?;
                }
                out.write_all(b"\t")?;
            }
            if let Some(separator) = &args.key_separator {
                write_part(key, record.key.as_deref(), out)?;
                out.write_all(separator.as_bytes())?;
            }
            write_part(value, record.value.as_deref(), out)?;
        }
        out.write_all(delimiter)?;
    }
    Ok(out.flush()?)
}

fn write_part(decoded: Option<String>, bytes: Option<&[u8]>, out: &mut impl Write) -> io::Result<()> {
    out.write_all(decoded.as_deref().map(str::as_bytes).or(bytes).unwrap_or_default())
}
