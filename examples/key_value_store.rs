//! A key-value store whose state is a log of commands.
//!
//! ```sh
//! cargo run --example key_value_store -- DATA_DIR colour=red size=9 colour=
//! ```
//!
//! `KEY=VALUE` sets a key and `KEY=` removes it. One run's commands make one block, so all count or none does.
//! Each run rebuilds the map from the log, and prints it.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::mpsc;

use ringlane::{Broker, LogReader, LogStorage, NewTopic};

const TOPIC: &str = "key-value-store";

type Outcome<T> = Result<T, Box<dyn Error>>;
/// Each takes one position.
type Command = (String, String);

struct Store<S> {
    storage: S,
    reader: LogReader,
    map: BTreeMap<String, String>,
}

impl<S: LogStorage> Store<S> {
    fn new(storage: S) -> Self {
        Self { reader: storage.new_reader(), storage, map: BTreeMap::new() }
    }

    /// Only committed blocks change the map, so every replica that runs this has the same one.
    fn catch_up(&mut self) -> Outcome<()> {
        while let Some(block) = self.reader.next_block().wait()? {
            for (key, value) in serde_json::from_slice::<Vec<Command>>(&block.data)? {
                if value.is_empty() {
                    self.map.remove(&key);
                } else {
                    self.map.insert(key, value);
                }
            }
        }
        Ok(())
    }

    /// Returns once the commands are committed.
    fn propose(&self, commands: &[Command]) -> Outcome<()> {
        let last = self.storage.resume().wait()?.unwrap_or(0);
        if !commands.is_empty() {
            let (outcome, heard) = mpsc::channel();
            let listener = Box::new(move |result| drop(outcome.send(result)));
            self.storage.append(
                last + 1,
                last + commands.len() as u64,
                &serde_json::to_vec(commands)?,
                listener,
            )?;
            heard.recv()??;
        }
        Ok(())
    }
}

fn run(mut args: impl Iterator<Item = String>) -> Outcome<BTreeMap<String, String>> {
    let data_dir = args.next().ok_or("usage: key_value_store DATA_DIR [KEY=VALUE | KEY=]...")?;
    let parse = |arg: String| match arg.split_once('=') {
        Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
        None => Err(format!("{arg} is not KEY=VALUE")),
    };
    let commands = args.map(parse).collect::<Result<Vec<_>, _>>()?;

    let broker = Broker::builder(data_dir).start().wait()?;
    let handle = broker.handle();
    if !handle.metadata().wait()?.topics.iter().any(|topic| topic.name == TOPIC) {
        handle.create_topic(NewTopic::new(TOPIC).log_storage()).wait()?;
    }
    let mut store = Store::new(handle.log_storage(TOPIC, 0).wait()?);
    store.propose(&commands)?;
    store.catch_up()?;
    broker.close().wait()?;
    Ok(store.map)
}

fn main() -> Outcome<()> {
    run(std::env::args().skip(1))?.iter().for_each(|(key, value)| println!("{key}={value}"));
    Ok(())
}

#[test]
fn each_run_builds_on_the_earlier_ones() {
    let dir = tempfile::tempdir().unwrap();
    let run = |commands: [&str; 2]| run(dir.path().to_str().into_iter().chain(commands).map(String::from));
    run(["colour=red", "size=9"]).unwrap();
    let expected = [("shape", "round"), ("size", "9")].map(|(key, value)| (key.into(), value.into()));
    assert_eq!(run(["colour=", "shape=round"]).unwrap(), expected.into());
}
