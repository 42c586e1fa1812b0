//! The commands as a person runs them, from `exec` to exit, beside kcat.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::Result;
use crate::broker::Broker;
use crate::rig::{self, Rig, ms_since, output};
use crate::table::{Table, Target, median};

const LINES: f64 = 1e6;
const LINE_BYTES: usize = 100;
const ROUNDS: usize = 5;
const LISTINGS: usize = 21;

pub fn measure(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    eprintln!("commands");
    let dir = rig.scratch()?;
    let broker = Broker::ringlane(rig, dir.path(), &[])?;
    let address = broker.address.to_string();
    let ringlane =
        |arguments: &[&str]| command(rig::ringlane(), &[arguments, &["--bootstrap", &address]].concat());
    let kcat = |arguments: &[&str]| command("kcat", &[&["-q", "-b", &address], arguments].concat());

    let count = (LINES * scale) as usize;
    let lines: String =
        (0..count).map(|number| format!("{number:0width$}\n", width = LINE_BYTES - 1)).collect();
    let (input, copy) = (dir.path().join("input"), dir.path().join("copy"));
    fs::write(&input, &lines)?;
    File::open(&input)?.sync_all()?;
    let produce = |mut command: Command| timed(command.stdin(File::open(&input)?));
    let consume = |command| timed_copy(command, &copy, &lines);

    // Each reads what the other wrote. kcat is given the count, so that it does not wait to learn of the end.
    let [mut our_writes, mut their_writes, mut our_reads, mut their_reads] = [const { Vec::new() }; 4];
    let count = count.to_string();
    for round in 0..ROUNDS {
        let (ours, theirs) = (format!("ours-{round}"), format!("theirs-{round}"));
        for topic in [&ours, &theirs] {
            output(&mut ringlane(&["topic", "create", topic, "--partitions", "1"]))?;
        }
        our_writes.push(produce(ringlane(&["produce", &ours]))?);
        their_writes.push(produce(kcat(&["-P", "-t", &theirs]))?);
        our_reads.push(consume(ringlane(&["consume", &theirs, "--count", &count]))?);
        their_reads.push(consume(kcat(&["-C", "-t", &ours, "-o", "beginning", "-c", &count]))?);
    }
    for (verb, ours, theirs) in [("produce", our_writes, their_writes), ("consume", our_reads, their_reads)] {
        table.add(&format!("ringlane {verb}, {count} lines, ms"), &ours, None);
        table.add(&format!("kcat {verb}, {count} lines, ms"), &theirs, None);
        let ratio = median(&theirs) / median(&ours);
        table.add(&format!("ringlane {verb}, times kcat's speed"), &[ratio], Some(Target::AtLeast(1.0)));
    }

    let listings: Vec<_> =
        (0..LISTINGS).map(|_| timed(&mut ringlane(&["topic", "list"]))).collect::<Result<_>>()?;
    table.add("ringlane topic list, ms", &[median(&listings)], Some(Target::Under(20.0)));
    broker.stop()
}

fn command(program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}

/// In milliseconds.
fn timed(command: &mut Command) -> Result<f64> {
    let started = Instant::now();
    output(command)?;
    Ok(ms_since(started))
}

fn timed_copy(mut command: Command, path: &Path, expected: &str) -> Result<f64> {
    let time_ms = timed(command.stdout(File::create(path)?))?;
    if fs::read(path)? != expected.as_bytes() {
        return Err(format!("{command:?} did not print the lines that were produced").into());
    }
    fs::remove_file(path)?;
    Ok(time_ms)
}
