//! Whether a record costs the same with ten times the partitions, connections or producer ids.

use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::broker::{BUDGET_MIB, Broker, TIMEOUT};
use crate::client::Client;
use crate::load::{Background, SCATTERED};
use crate::rig::Rig;
use crate::table::{Table, Target};

const FEW_PARTITIONS: usize = 16;
/// Long enough for every partition, connection and id to have written.
const WARMUP: Duration = Duration::from_secs(12);
const WINDOW: Duration = Duration::from_secs(6);
const POLL: Duration = Duration::from_millis(200);

/// The partitions, and the load's options, for a count.
type Shape = fn(usize) -> (usize, String);

pub fn measure(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    let kinds: [(&str, f64, Shape); 3] = [
        ("partitions", 10_000.0, |count| (count, SCATTERED.to_owned())),
        ("connections", 5000.0, |count| {
            (FEW_PARTITIONS, format!("--batch-size 4 --in-flight 1 --connections {count}"))
        }),
        ("producer ids", 100_000.0, |count| {
            (FEW_PARTITIONS, format!("--batch-size 4 --producer-ids {}", count.div_ceil(4)))
        }),
    ];
    for (name, most, shape) in kinds {
        let mut costs = Vec::new();
        for count in [most / 10.0, most].map(|count| (count * scale).ceil() as usize) {
            eprintln!("{count} {name}");
            rig.allow_open_files(3 * most.min(5000.0) as usize)?;
            let (records_per_s, cpu_us, peak_mib) = run(rig, shape(count), scale)?;
            table.add(&format!("{count} {name}: MB/s"), &[records_per_s * 1024.0 / 1e6], None);
            table.add(&format!("{count} {name}: CPU a record, µs"), &[cpu_us], None);
            table.add(
                &format!("{count} {name}: peak memory, MiB"),
                &[peak_mib],
                Some(Target::Under(BUDGET_MIB)),
            );
            costs.push(cpu_us);
        }
        table.add(
            &format!("Ten times the {name}: times the CPU a record"),
            &[costs[1] / costs[0]],
            Some(Target::Under(1.25)),
        );
    }
    Ok(())
}

/// Records a second, CPU µs for each, and peak MiB. The window leaves out connecting and getting ids.
fn run(rig: &Rig, (partitions, options): (usize, String), scale: f64) -> Result<(f64, f64, f64)> {
    let dir = rig.scratch()?;
    let broker = Broker::ringlane(rig, dir.path(), &[])?;
    let mut client = Client::connect(&broker)?;
    client.create_topic(partitions as i32)?;
    let (mut load, started) = (Background::start(&broker, &options)?, Instant::now());
    let mut records = || client.end_offsets(partitions).map(|ends| ends.iter().sum::<i64>());
    while records().unwrap_or(0) == 0 && started.elapsed() < TIMEOUT && load.is_running()? {
        thread::sleep(POLL);
    }
    thread::sleep(WARMUP.mul_f64(scale));
    let (first, cpu_before_s, began) = (records()?, broker.cpu_s()?, Instant::now());
    thread::sleep(WINDOW.mul_f64(scale));
    let (count, cpu_s) = ((records()? - first) as f64, broker.cpu_s()? - cpu_before_s);
    if !load.is_running()? {
        return Err(broker.failure("did not carry the load"));
    }
    Ok((count / began.elapsed().as_secs_f64(), cpu_s * 1e6 / count, broker.peak_mib()?))
}
