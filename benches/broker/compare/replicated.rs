//! Three nodes of each broker, with three replicas and `acks=all`. All six processes share one core and one disk.

use super::plot::Page;
use super::stage::{Stage, Trial};
use super::throughput::{PAIR, RETENTION, faster, less_cpu, report};
use crate::Result;
use crate::load::{BULK, SCATTERED, SMALL};
use crate::table::Table;
use crate::table::Target::AtLeast;

pub const NODES: i32 = 3;
const REPLICATED: &str = "--replicas 3 --topic-config min.insync.replicas=2";
const WIDE_RETENTION: &str = "--topic-config retention.bytes=4194304 --topic-config segment.bytes=8388608";

pub fn measure(stage: &Stage, table: &mut Table) -> Result<()> {
    // Three JVMs compile the same paths on one core.
    let loads = [
        ("Bulk", format!("{BULK} --partitions 9 {RETENTION}"), 150),
        ("Small", format!("{SMALL} --partitions 12 {RETENTION}"), 90),
        ("Wide", format!("{SCATTERED} --partitions 255 {WIDE_RETENTION}"), 90),
    ];
    for (load, options, warmup_s) in loads {
        let (name, options) = (&format!("{load} on three nodes"), &format!("{options} {REPLICATED}"));
        let trial = Trial { name, mode: "produce", options, uses_tls: false, warmup_s };
        let rounds = stage.contest(trial, &PAIR, || Ok(()))?;
        report(name, &rounds, table, &mut Page::default());
        table.add(&format!("{name}: times Kafka's speed"), &faster(&rounds), Some(AtLeast(1.5)));
        table.add(&format!("{name}: times less CPU"), &less_cpu(&rounds), Some(AtLeast(3.0)));
    }
    Ok(())
}
