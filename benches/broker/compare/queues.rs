//! Workers of a share group drain a backlog on one node of each broker. Only ringlane's state is durable.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, iter, thread};

use bytes::Bytes;
use ringlane::Record;
use ringlane::client::{Client, Outcome, Producer, Worker};

use super::stage::{ROUNDS, Stage};
use super::throughput::PAIR;
use crate::Result;
use crate::broker::Broker;
use crate::queues::{RECORD_BYTES, create_queue};
use crate::table::{Table, Target, ratios};

/// Of Kafka, whose JVM has to compile each path while the load keeps its core busy.
const FIRST_WARMUP: Duration = Duration::from_secs(60);
const WARMUP: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);
const STALL: Duration = Duration::from_secs(120);
/// 500 is the stock clients' default. There are enough partitions for each worker to hold a full poll.
/// One worker comes first: a cold JVM answers a hundred so late that they give up, and their locks must time out.
const SHAPES: [Shape; 4] = [
    Shape { workers: 1, partitions: 1, poll_records: 10, round_records: 1e4 },
    Shape { workers: 1, partitions: 1, poll_records: 500, round_records: 1e6 },
    Shape { workers: 100, partitions: 25, poll_records: 500, round_records: 3e6 },
    Shape { workers: 100, partitions: 4, poll_records: 10, round_records: 1e5 },
];
/// Near the size of Java's batches. A poll takes whole ones, since Kafka is far slower at splitting a batch.
const MAX_BATCH_RECORDS: usize = 125;

#[derive(Clone, Copy)]
struct Shape {
    workers: usize,
    partitions: usize,
    poll_records: usize,
    round_records: f64,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} worker(s), {} records a poll", self.workers, self.poll_records)
    }
}

struct Queue {
    producer: Producer,
    batch_records: usize,
    workers: Vec<Worker>,
    round_records: usize,
    backlog: usize,
    /// Deliveries other than a record's first, since the start. They do not count as work.
    repeats: AtomicUsize,
}

impl Queue {
    fn start(broker: &Broker, shape: Shape, scale: f64) -> Result<Self> {
        let name = format!("jobs-{}-{}", shape.workers, shape.poll_records);
        create_queue(broker.address, &name, shape.partitions, &[])?;
        let client = Client::new(broker.address.to_string());
        let connect = || client.worker(&name, &name).batch_records(shape.poll_records).connect();
        Ok(Self {
            producer: client.producer(&name).linger(Duration::from_secs(1)).connect()?,
            batch_records: shape.poll_records.min(MAX_BATCH_RECORDS),
            workers: iter::repeat_with(connect).take(shape.workers).collect::<std::result::Result<_, _>>()?,
            round_records: (shape.round_records * scale).ceil() as usize,
            backlog: 0,
            repeats: AtomicUsize::new(0),
        })
    }

    /// A quarter more than a round takes, so that no partition runs dry before the others.
    fn fill(&mut self) -> Result<()> {
        let job = Record::new(Bytes::from(vec![b'x'; RECORD_BYTES]));
        while self.backlog <= self.round_records + self.round_records / 4 {
            for partition in
                (0..self.producer.partitions()).flat_map(|it| iter::repeat_n(it, self.batch_records))
            {
                self.producer.send_to(partition, &job)?;
                self.backlog += 1;
            }
            self.producer.flush()?;
        }
        Ok(())
    }

    /// Returns how many records were accepted, and in how many seconds. Each poll carries the last one's outcomes.
    fn drain(&mut self) -> Result<(f64, f64)> {
        let (started, taken, wanted) = (Instant::now(), AtomicUsize::new(0), self.round_records);
        let repeats = &self.repeats;
        let work = |worker: &mut Worker| {
            while taken.load(Ordering::Relaxed) < wanted && started.elapsed() < STALL {
                let jobs = worker.poll(POLL).map_err(|error| error.to_string())?;
                let repeat_count = jobs.iter().filter(|job| job.delivery_count > 1).count();
                repeats.fetch_add(repeat_count, Ordering::Relaxed);
                jobs.iter().for_each(|job| worker.acknowledge(job, Outcome::Accept));
                taken.fetch_add(jobs.len() - repeat_count, Ordering::Relaxed);
            }
            // A failure shows in the worker's counters.
            _ = worker.commit();
            Ok::<_, String>(())
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter(self.workers.iter_mut().map(|it| scope.spawn(|| work(it))));
            threads.into_iter().try_for_each(|it| it.join().map_err(|_| "a worker panicked")?)
        })?;
        let (seconds, taken) = (started.elapsed().as_secs_f64(), taken.into_inner());
        if taken < wanted {
            return Err(format!("of {wanted} jobs, only {taken} came").into());
        }
        self.backlog -= taken;
        Ok((taken as f64, seconds))
    }
}

pub fn measure(stage: &Stage, table: &mut Table) -> Result<()> {
    let warmups = iter::once(FIRST_WARMUP).chain(iter::repeat(WARMUP));
    SHAPES.into_iter().zip(warmups).try_for_each(|(shape, warmup)| contest(stage, shape, warmup, table))
}

fn contest(stage: &Stage, shape: Shape, warmup: Duration, table: &mut Table) -> Result<()> {
    eprintln!("{shape}");
    let [ours, kafkas] = PAIR.map(|way| Queue::start(&stage.side(way).broker, shape, stage.scale));
    let (mut queues, mut rates, mut costs_us) = ([ours?, kafkas?], [vec![], vec![]], [vec![], vec![]]);
    // Ours comes last, by when all of its workers have been given their partitions.
    for (queue, warmup) in queues.iter_mut().rev().zip([warmup.mul_f64(stage.scale), Duration::ZERO]) {
        let started = Instant::now();
        while queue.fill().and_then(|()| queue.drain()).map(|_| started.elapsed() < warmup)? {}
    }
    for at in (0..ROUNDS).flat_map(|_| 0..PAIR.len()) {
        queues[at].fill()?;
        stage.rest()?;
        let broker = &stage.side(PAIR[at]).broker;
        let (before_s, (count, seconds)) = (broker.cpu_s()?, queues[at].drain()?);
        rates[at].push(count / seconds / 1e3);
        costs_us[at].push((broker.cpu_s()? - before_s) * 1e6 / count);
    }
    for (at, way) in PAIR.into_iter().enumerate() {
        table.add(&format!("{shape}: {}, thousand records a second", way.name()), &rates[at], None);
        table.add(&format!("{shape}: {}, CPU for each, µs", way.name()), &costs_us[at], None);
        let Queue { workers, repeats, .. } = &queues[at];
        let faults = repeats.load(Ordering::Relaxed) as u64
            + workers.iter().map(|it| it.stats().failed_commits).sum::<u64>();
        let name = format!("{shape}: {}, repeats and failed commits, with the warm-up", way.name());
        table.add(&name, &[faults as f64], Some(Target::AtMost(0.0)));
    }
    table.add(
        &format!("{shape}: times Kafka's speed"),
        &ratios(&rates[0], &rates[1]),
        Some(Target::AtLeast(2.0)),
    );
    table.add(
        &format!("{shape}: times less CPU"),
        &ratios(&costs_us[1], &costs_us[0]),
        Some(Target::AtLeast(3.0)),
    );
    Ok(())
}
