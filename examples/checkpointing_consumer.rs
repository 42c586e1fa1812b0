//! Prints a topic's records, and after a stop or a crash goes on where it was.
//!
//! ```sh
//! cargo run --example checkpointing_consumer -- 127.0.0.1:9092 orders ./positions
//! ```

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use ringlane::client::{Batch, Client, FileOffsetStore};

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [bootstrap, topic, directory] = &arguments[..] else {
        eprintln!("usage: checkpointing_consumer HOST:PORT TOPIC OFFSET_DIR");
        return ExitCode::from(2);
    };
    if let Err(error) = consume(bootstrap, topic, directory) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn consume(bootstrap: &str, topic: &str, directory: &str) -> Result<(), Box<dyn Error>> {
    let store = FileOffsetStore::open(directory)?;
    let mut consumer =
        Client::new(bootstrap).consumer(topic).offset_store(store).until_end(true).connect()?;
    eprintln!("resumed from {:?}", consumer.stats().resumed_from);
    while !consumer.is_finished() {
        // The position is saved after `handle` returns, so a crash repeats a batch and never skips one.
        consumer.process(Duration::from_secs(1), handle)?;
    }
    eprintln!("handled {} record(s)", consumer.stats().records);
    Ok(())
}

fn handle(batch: &Batch) -> Result<(), Box<dyn Error>> {
    let mut out = io::stdout().lock();
    for record in &batch.records {
        let value = String::from_utf8_lossy(record.value.as_deref().unwrap_or_default());
        writeln!(out, "partition {} offset {}: {value:?}", batch.partition, record.offset)?;
    }
    Ok(out.flush()?)
}
