//! A broker inside this process, on the load's core: how soon it serves, and what a call costs.

use std::time::Instant;

use ringlane::{Broker, Fetch, NewTopic, Record};

use crate::Result;
use crate::rig::{Rig, ms_since};
use crate::table::{Table, Target, median};

const ROUNDS: usize = 7;
const CALLS: i64 = 201;

pub fn measure(rig: &Rig, table: &mut Table) -> Result<()> {
    eprintln!("embedded");
    let [mut fresh, mut again, mut produce, mut fetch, mut close] = [const { Vec::new() }; 5];
    for _ in 0..ROUNDS {
        let dir = rig.scratch()?;
        let start = || {
            let broker = Broker::builder(dir.path()).start().wait()?;
            broker.handle().metadata().wait().map(|_| broker)
        };
        let broker = timed(&mut fresh, start)?;
        let (handle, mut writes, mut reads) = (broker.handle(), Vec::new(), Vec::new());
        handle.create_topic(NewTopic::new("t")).wait()?;
        for offset in 0..CALLS {
            timed(&mut writes, || handle.produce("t", 0, [Record::new(vec![0; 100])]).wait())?;
            if timed(&mut reads, || handle.fetch(Fetch::new("t", 0, offset)).wait())?.records.len() != 1 {
                return Err("the embedded broker did not return the record".into());
            }
        }
        produce.push(median(&writes) * 1e3);
        fetch.push(median(&reads) * 1e3);
        timed(&mut close, || broker.close().wait())?;
        let broker = timed(&mut again, start)?;
        if broker.handle().offsets("t", 0).wait()? != (0..CALLS) {
            return Err("the embedded broker lost records in a restart".into());
        }
        broker.close().wait()?;
    }
    table.add("Embedded: start until the first reply, ms", &fresh, Some(Target::Under(50.0)));
    table.add("Embedded: the same straight after a close, ms", &again, None);
    table.add("Embedded: close, ms", &close, None);
    table.add("Embedded: a durable produce of 100 bytes, us", &produce, None);
    table.add("Embedded: a fetch of that record, us", &fetch, None);
    Ok(())
}

fn timed<T, E>(
    times_ms: &mut Vec<f64>,
    work: impl FnOnce() -> std::result::Result<T, E>,
) -> std::result::Result<T, E> {
    let started = Instant::now();
    let outcome = work();
    times_ms.push(ms_since(started));
    outcome
}
