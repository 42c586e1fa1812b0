//! `ringlane consume`: writes records to standard output, and saves their position only afterwards.

mod decoder;
mod printer;
mod tail;
mod worker;

use std::io::{self, BufWriter, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use printer::{ConsumeError, Printer, Selection};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::output::{CommandError, print_stderr, run_with_stack};
use super::{online, parse};
use crate::client::{Consumer, FileOffsetStore, GroupProtocol, StartPosition};
use crate::protocol::types::{Error, ErrorCode};

const WRITE_BYTES: usize = 256 << 10;
/// How soon a signal is noticed.
const POLL: Duration = Duration::from_millis(100);
/// Signals this close together are one request: `timeout` signals both the process and its group.
const SIGNAL_BURST: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The topic
    topic: String,
    /// Where to start without a saved position. TIME is an age such as 1h, RFC 3339, or @ and epoch
    /// milliseconds
    #[arg(long, value_name = "earliest|latest|OFFSET|TIME", default_value = "earliest", value_parser = start)]
    from: StartPosition,
    /// Print the last N records of each partition, of those that --key and --search let through, and stop
    #[arg(long, value_name = "N", conflicts_with_all = ["from", "group", "offset_dir"])]
    tail: Option<usize>,
    /// After --tail, keep printing new records
    #[arg(long, short, requires = "tail", conflicts_with = "until_end")]
    follow: bool,
    #[command(flatten)]
    selection: Selection,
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
        "tail", "key", "search",
    ])]
    share_group: Option<String>,
    /// Save positions in this directory
    #[arg(long, value_name = "DIR")]
    offset_dir: Option<PathBuf>,
    /// Read only this partition; may be repeated
    #[arg(long, value_name = "N")]
    partition: Vec<i32>,
    #[command(flatten)]
    layout: printer::Layout,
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
            "expected earliest, latest, an offset, an age such as 1h, a time such as 2026-01-31T09:00:00Z, or @ and epoch milliseconds".to_owned()
        }),
    }
}

pub fn run(args: &Args) -> ExitCode {
    run_with_stack(|| {
        let mut printer = Printer::new(&args.topic, &args.layout, &args.selection, &args.online)?;
        match &args.share_group {
            Some(group) => worker::run(args, group, &mut printer)?,
            None => run_consumer(args, &mut printer)?,
        }
        Ok(printer.has_decoded_all())
    })
}

impl Args {
    fn stops_at_end(&self) -> bool {
        self.until_end || self.tail.is_some() && !self.follow
    }
}

fn run_consumer(args: &Args, printer: &mut Printer) -> Result<(), CommandError> {
    let mut consumer = connect(args)?;
    if let Some(count) = args.tail {
        tail::seek(args, &mut consumer, count, printer)?;
    }
    let outcome = consume(args, &mut consumer, printer);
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
}

fn connect(args: &Args) -> Result<Consumer, CommandError> {
    let mut builder = (args.online.client().timeout(args.timeout).consumer(&args.topic))
        .start(args.from)
        .until_end(args.stops_at_end())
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

/// Whether a command without an end keeps trying after this error.
fn is_transient(error: &Error) -> bool {
    error.is_retriable() && error.error_code() != ErrorCode::UnknownTopicOrPartition
}

fn consume(args: &Args, consumer: &mut Consumer, printer: &mut Printer) -> Result<(), CommandError> {
    let is_stopped = Arc::<AtomicBool>::default();
    if args.group.is_some() || args.offset_dir.is_some() || args.stats {
        stop_on_signal(is_stopped.clone())?;
    }
    let mut out = BufWriter::with_capacity(WRITE_BYTES, io::stdout().lock());
    let (mut left, is_endless) =
        (args.count.unwrap_or(usize::MAX), args.count.is_none() && !args.stops_at_end());
    consumer.batch_records = args.batch_records as usize;
    while left > 0 && !is_stopped.load(Ordering::Relaxed) {
        match consumer.process_some(POLL, |batch| {
            let records = batch.records.iter().map(|it| (batch.partition, it));
            printer.write(records.collect(), &mut left, &mut out)
        }) {
            Ok(_) if consumer.is_finished() => break,
            Ok(_) => {}
            Err(ConsumeError::Output(error)) if error.kind() == ErrorKind::BrokenPipe => break,
            Err(ConsumeError::Client(error)) if error.error_code() == ErrorCode::OffsetOutOfRange => {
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
            Err(ConsumeError::Client(error)) if is_endless && is_transient(&error) => {
                print_stderr(&format!("warning: {error}; still trying"));
            }
            Err(stop) => return Err(stop.into()),
        }
    }
    Ok(())
}
