//! Bytes a second, and the broker's CPU for each.

use super::plot::Page;
use super::stage::{ROUNDS, Rounds, Stage, Trial, Way, topic_of};
use crate::Result;
use crate::load::{self, BULK, GIB, SCATTERED, SMALL, Sample};
use crate::table::Target::AtLeast;
use crate::table::{Table, median, ratios};

/// About 2 GiB stay in a topic of 8 partitions, so both brokers delete as fast as they write.
pub const RETENTION: &str = "--topic-config retention.bytes=268435456 --topic-config segment.bytes=134217728";
const WIDE_RETENTION: &str = "--topic-config retention.bytes=8388608 --topic-config segment.bytes=16777216";
const SPEED: fn(&Sample) -> f64 = |sample| sample.mb_per_s;
const COST: fn(&Sample) -> f64 = |sample| sample.cpu_s_per_gib;
pub const PAIR: [Way; 2] = [Way::Durable, Way::Kafka];

/// Speed is met by twice Kafka's, or by each load's share of the disk's.
const TIMES_KAFKA: f64 = 2.0;
const TIMES_LESS_CPU: f64 = 4.0;

/// A load, and half the bytes a second that Kafka took of it.
pub struct Half {
    pub name: &'static str,
    pub options: String,
    pub bytes_per_s: f64,
}

pub fn writing(stage: &Stage, table: &mut Table, page: &mut Page) -> Result<Vec<Half>> {
    let loads = [
        ("Bulk", format!("{BULK} {RETENTION}"), 100, 90.0),
        ("Small", format!("{SMALL} {RETENTION}"), 75, 75.0),
        ("Wide", format!("{SCATTERED} --partitions 256 {WIDE_RETENTION}"), 60, 45.0),
    ];
    let mut halves = Vec::new();
    for (name, options, warmup_s, percent_of_disk) in loads {
        let (trial, mut disk) =
            (Trial { name, mode: "produce", options: &options, uses_tls: false, warmup_s }, Vec::new());
        let mut disk_at_its_shape = Vec::new();
        let rounds = stage.contest(trial, &Way::ALL, || {
            disk.push(load::fio_round(stage.rig)?);
            disk_at_its_shape
                .extend(options.starts_with(SMALL).then(|| load::fio_small_round(stage.rig)).transpose()?);
            Ok(())
        })?;
        table.add(&format!("{name}: fio, MB/s"), &disk, None);
        if !disk_at_its_shape.is_empty() {
            table.add(&format!("{name}: fio with writes of its size, MB/s"), &disk_at_its_shape, None);
        }
        report(name, &rounds, table, page);
        let over = |above, below| ratios(&rounds.of(above, SPEED), &rounds.of(below, SPEED));
        let of_disk: Vec<_> =
            ratios(&rounds.of(Way::Durable, SPEED), &disk).iter().map(|it| 100.0 * it).collect();
        let nearer = (median(&faster(&rounds)) / TIMES_KAFKA).max(median(&of_disk) / percent_of_disk);
        for (what, figures, wanted) in [
            ("times Kafka's speed", faster(&rounds), None),
            ("% of the disk", of_disk, None),
            ("share of the nearer of those two targets", vec![nearer], Some(1.0)),
            ("times less CPU", less_cpu(&rounds), Some(TIMES_LESS_CPU)),
            ("times flushing Kafka's speed", over(Way::Durable, Way::KafkaFlushing), None),
            ("with durability=write, times Kafka's speed", over(Way::Unsynced, Way::Kafka), None),
        ] {
            table.add(&format!("{name}: {what}"), &figures, wanted.map(AtLeast));
        }
        halves.push(Half { name, options, bytes_per_s: median(&rounds.of(Way::Kafka, SPEED)) * 1e6 / 2.0 });
    }
    Ok(halves)
}

/// ringlane's cache holds the last 45 MiB of it; Kafka's is emptied before each round.
pub fn replay(stage: &Stage, table: &mut Table, page: &mut Page) -> Result<()> {
    const KAFKA_WARMUPS: f64 = 15.0;
    eprintln!("Replay");
    let trial = Trial { name: "Replay", mode: "consume", options: "", uses_tls: false, warmup_s: 0 };
    let bytes = format!("--bytes {}", (2.0 * GIB as f64 * stage.scale) as u64);
    for way in PAIR {
        stage.run(Trial { mode: "produce", options: BULK, ..trial }, way, &bytes)?;
    }
    for _ in 0..(KAFKA_WARMUPS * stage.scale) as usize {
        stage.run(trial, Way::Kafka, "")?;
    }
    let mut rounds = Rounds(PAIR.map(|way| (way, Vec::new())).into());
    for _ in 0..ROUNDS {
        for (way, samples) in &mut rounds.0 {
            stage.rig.evict(stage.side(*way).dir.path())?;
            stage.rest()?;
            samples.push(stage.run(trial, *way, "")?);
        }
    }
    report("Replay", &rounds, table, page);
    table.add("Replay: times Kafka's speed", &faster(&rounds), Some(AtLeast(1.2)));
    table.add("Replay: times less CPU", &less_cpu(&rounds), Some(AtLeast(1.5)));
    PAIR.into_iter().try_for_each(|way| stage.topic_command(way, &["delete", &topic_of(trial, way)]))
}

/// The bulk load, with more to do.
pub fn variants(stage: &Stage, table: &mut Table, page: &mut Page) -> Result<()> {
    for (name, mode, more, warmup_s) in [
        ("Eight readers on the tail", "e2e", "--readers 8", 30),
        ("lz4", "produce", "--compression lz4", 20),
        ("zstd", "produce", "--compression zstd", 20),
        ("TLS", "produce", "", 40),
    ] {
        let options = format!("{BULK} {RETENTION} {more}");
        let trial = Trial { name, mode, options: &options, uses_tls: name == "TLS", warmup_s };
        let rounds = stage.contest(trial, &PAIR, || Ok(()))?;
        report(name, &rounds, table, page);
        let target = (mode == "e2e").then_some(AtLeast(1.0));
        table.add(&format!("{name}: times Kafka's speed"), &faster(&rounds), target);
        table.add(&format!("{name}: times less CPU"), &less_cpu(&rounds), target);
    }
    Ok(())
}

pub fn faster(rounds: &Rounds) -> Vec<f64> {
    ratios(&rounds.of(Way::Durable, SPEED), &rounds.of(Way::Kafka, SPEED))
}

pub fn less_cpu(rounds: &Rounds) -> Vec<f64> {
    ratios(&rounds.of(Way::Kafka, COST), &rounds.of(Way::Durable, COST))
}

pub fn report(name: &str, rounds: &Rounds, table: &mut Table, page: &mut Page) {
    for (way, samples) in &rounds.0 {
        table.add_samples(&format!("{name}: {}", way.name()), samples);
    }
    page.add(format!("{name}: MB/s, more is better"), rounds, SPEED);
    page.add(format!("{name}: CPU-s/GiB, less is better"), rounds, COST);
}
