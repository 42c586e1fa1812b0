//! How long a record takes: alone, and among others at a fixed rate.

use super::plot::Page;
use super::stage::{Rounds, Stage, Trial, Way};
use super::throughput::Half;
use crate::Result;
use crate::load::Sample;
use crate::table::{Table, Target, ratios};

type Percentile = (&'static str, fn(&Sample) -> f64);

const P50: Percentile = ("p50", |sample| sample.p50_ms);
const P99: Percentile = ("p99", |sample| sample.p99_ms);
const P99_9: Percentile = ("p99.9", |sample| sample.p99_9_ms);

pub fn single(stage: &Stage, table: &mut Table, page: &mut Page) -> Result<()> {
    let options = "--record-size 1KiB --batch-size 1 --connections 1 --in-flight 1 --partitions 1";
    let trial =
        Trial { name: "One record at a time", mode: "produce", options, uses_tls: false, warmup_s: 20 };
    report(trial.name, &stage.contest(trial, &Way::ALL, || Ok(()))?, [P50, P99], 1.5, table, page);
    Ok(())
}

pub fn end_to_end(stage: &Stage, halves: &[Half], table: &mut Table, page: &mut Page) -> Result<()> {
    for Half { name, options, bytes_per_s } in halves {
        let record_bytes = if options.contains("1KiB") { 1024.0 } else { 100.0 };
        let options = format!("{options} --rate {}", (bytes_per_s / record_bytes).ceil());
        let name = format!("{name} at {:.0} MB/s, end to end", bytes_per_s / 1e6);
        let trial = Trial { name: &name, mode: "e2e", options: &options, uses_tls: false, warmup_s: 20 };
        let rounds = stage.contest(trial, &[Way::Durable, Way::Kafka, Way::KafkaFlushing], || Ok(()))?;
        report(&name, &rounds, [P99, P99_9], 3.0, table, page);
        let shares = ratios(&rounds.of(Way::Durable, P99.1), &rounds.of(Way::Kafka, P99.1));
        let worst = shares.into_iter().fold(0.0, f64::max);
        table.add(
            &format!("{name}: p99 over Kafka's, in the worst round"),
            &[worst],
            Some(Target::Under(1.0)),
        );
    }
    Ok(())
}

fn report(
    name: &str,
    rounds: &Rounds,
    which: [Percentile; 2],
    wanted: f64,
    table: &mut Table,
    page: &mut Page,
) {
    for (percentile, figure) in which {
        for (way, _) in &rounds.0 {
            table.add(&format!("{name}: {}, {percentile}, ms", way.name()), &rounds.of(*way, figure), None);
        }
        let lower = ratios(&rounds.of(Way::KafkaFlushing, figure), &rounds.of(Way::Durable, figure));
        let measure = format!("{name}: {percentile}, times lower than flushing Kafka's");
        table.add(&measure, &lower, Some(Target::AtLeast(wanted)));
        page.add(format!("{name}: {percentile}, ms"), rounds, figure);
    }
}
