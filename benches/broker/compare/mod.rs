//! ringlane beside Apache Kafka. Both run all along, on the same core, and take turns under each load.

mod clients;
mod groups;
mod latency;
mod plot;
mod queues;
mod replicated;
mod stage;
mod throughput;
mod transactions;

use std::path::Path;

use plot::Page;
use stage::Stage;

use crate::Result;
use crate::rig::Rig;
use crate::table::{Table, Target};

pub struct Options<'a> {
    pub launcher: &'a Path,
    pub kafka_bin: Option<&'a Path>,
    pub plots: Option<&'a Path>,
    pub scale: f64,
}

pub fn measure(rig: &Rig, options: &Options, table: &mut Table) -> Result<()> {
    eprintln!("starting both brokers");
    let stage = Stage::start(rig, options.launcher, 1, options.scale)?;
    let (mut speeds, mut latencies) = (Page::default(), Page::default());
    let both = |figure: fn(&crate::broker::Broker) -> Result<f64>| -> Result<_> {
        Ok((figure(&stage.ours.broker)?, figure(&stage.kafka.broker)?))
    };
    add_footprint(table, "Start, ms", both(|it| Ok(it.ready_after.as_secs_f64() * 1e3))?, 50.0);
    add_footprint(table, "Idle memory, MiB", both(|it| it.resident_mib())?, 10.0);
    let halves = throughput::writing(&stage, table, &mut speeds)?;
    throughput::replay(&stage, table, &mut speeds)?;
    add_footprint(table, "Peak memory, MiB", both(|it| it.peak_mib())?, 3.0);
    throughput::variants(&stage, table, &mut speeds)?;
    latency::single(&stage, table, &mut latencies)?;
    latency::end_to_end(&stage, &halves, table, &mut latencies)?;
    clients::measure(&stage, options.kafka_bin, table)?;
    if let Some(dir) = options.plots {
        std::fs::create_dir_all(dir)?;
        speeds.draw(&dir.join("throughput.svg"))?;
        latencies.draw(&dir.join("latency.svg"))?;
    }
    stage.ours.broker.stop()
}

pub fn measure_clusters(rig: &Rig, options: &Options, table: &mut Table) -> Result<()> {
    eprintln!("starting both clusters");
    replicated::measure(&Stage::start(rig, options.launcher, replicated::NODES, options.scale)?, table)
}

pub fn measure_coordinators(rig: &Rig, options: &Options, table: &mut Table) -> Result<()> {
    eprintln!("starting both brokers");
    let stage = Stage::start(rig, options.launcher, 1, options.scale)?;
    transactions::measure(&stage, table)?;
    groups::measure(&stage, table)?;
    stage.ours.broker.stop()
}

pub fn measure_queues(rig: &Rig, options: &Options, table: &mut Table) -> Result<()> {
    eprintln!("starting both brokers");
    let stage = Stage::start(rig, options.launcher, 1, options.scale)?;
    queues::measure(&stage, table)?;
    stage.ours.broker.stop()
}

fn add_footprint(table: &mut Table, name: &str, (ours, kafkas): (f64, f64), wanted: f64) {
    table.add(&format!("{name}: ringlane"), &[ours], None);
    table.add(&format!("{name}: Kafka"), &[kafkas], None);
    table.add(&format!("{name}: Kafka's over ours"), &[kafkas / ours], Some(Target::AtLeast(wanted)));
}
