//! Transactions a second and the latency of their commits, on one node and on three.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};

use crate::Result;
use crate::broker::Broker;
use crate::client::{Client, check, name};
use crate::cluster::{Cluster, until};
use crate::rig::Rig;
use crate::table::Table;
use crate::transactor::{Transactor, Version};

const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_secs(2);
pub const PARTITIONS: usize = 6;
const MANY_PRODUCERS: f64 = 64.0;

#[derive(Clone, Copy)]
pub struct Shape {
    producers: usize,
    /// Of each transaction.
    pub partitions: usize,
    pub sends_offsets: bool,
}

pub fn measure(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    let dir = rig.scratch()?;
    let broker = Broker::ringlane(rig, dir.path(), &[])?;
    Client::connect(&broker)?.create_topic(PARTITIONS as i32)?;
    let id = Client::connect(&broker)?.layout()?.controller_id.0;
    let alone = BTreeMap::from([(id, broker)]);
    every_shape(&alone, "1 node", scale, table)?;
    alone.into_values().try_for_each(Broker::stop)?;

    let dir = rig.scratch()?;
    every_shape(&Cluster::form(rig, dir.path(), PARTITIONS)?.running, "3 nodes", scale, table)
}

fn every_shape(nodes: &BTreeMap<i32, Broker>, title: &str, scale: f64, table: &mut Table) -> Result<()> {
    let mut client = Client::connect(nodes.values().next().ok_or("no node is running")?)?;
    let layout = client.partitions()?;
    let leaders: BTreeMap<_, _> =
        layout.iter().map(|each| (each.partition_index, each.leader_id.0)).collect();
    let (length, mut ends) = (ROUND.mul_f64(scale.clamp(0.05, 1.0)), [0; PARTITIONS]);
    let nodes = nodes.iter().map(|(&id, node)| (id, node)).collect();
    for shape in shapes(scale) {
        let title = format!("{title}, {shape}");
        eprintln!("{title}");
        let mut transactors = start(&nodes, &leaders, shape, Version::One)?;
        let rounds = (0..ROUNDS).map(|_| round(&mut transactors, length)).collect::<Result<Vec<_>>>()?;
        for transactor in &mut transactors {
            if transactor.retries > 0 {
                return Err("a producer was answered with CONCURRENT_TRANSACTIONS".into());
            }
            transactor.await_offset()?;
            // A record and a marker.
            transactor.partitions().for_each(|at| ends[at as usize] += 2 * i64::from(transactor.committed));
        }
        leaders.iter().try_for_each(|(&at, leader)| await_stable(nodes[leader], at, ends[at as usize]))?;
        for (at, measure) in ["transactions a second", "commit p50, ms", "commit p99, ms"].iter().enumerate()
        {
            let figures: Vec<_> = rounds.iter().map(|round| round[at]).collect();
            table.add(&format!("{title}: {measure}"), &figures, None);
        }
    }
    Ok(())
}

pub fn shapes(scale: f64) -> impl DoubleEndedIterator<Item = Shape> {
    [1, ((MANY_PRODUCERS * scale) as usize).max(2)].into_iter().flat_map(|producers| {
        [(1, false), (1, true), (PARTITIONS, false), (PARTITIONS, true)]
            .map(|(partitions, sends_offsets)| Shape { producers, partitions, sends_offsets })
    })
}

/// Each has committed once, so that no round pays for a first use.
pub fn start(
    nodes: &BTreeMap<i32, &Broker>,
    leaders: &BTreeMap<i32, i32>,
    shape: Shape,
    version: Version,
) -> Result<Vec<Transactor>> {
    let start_one = |place: usize| {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for index in (place..place + shape.partitions).map(|at| (at % PARTITIONS) as i32) {
            by_leader.entry(leaders[&index]).or_default().push(index);
        }
        let mut transactor =
            Transactor::start(nodes, format!("{shape} {place}"), by_leader, shape.sends_offsets, version)?;
        transactor.transact().map(|_| transactor)
    };
    (0..shape.producers).map(start_one).collect()
}

/// Transactions a second, and the median and 99th percentile of the commits' milliseconds.
pub fn round(transactors: &mut [Transactor], length: Duration) -> Result<[f64; 3]> {
    let started = Instant::now();
    let keep_going = |transactor: &mut Transactor| {
        let mut commits = Vec::new();
        while commits.is_empty() || started.elapsed() < length {
            commits.push(transactor.transact().map_err(|error| error.to_string())?);
        }
        Ok::<_, String>(commits)
    };
    let mut commits = thread::scope(|scope| {
        let threads: Vec<_> = transactors.iter_mut().map(|each| scope.spawn(|| keep_going(each))).collect();
        let outcomes = threads.into_iter().map(|thread| thread.join().expect("a producer does not panic"));
        outcomes.collect::<std::result::Result<Vec<_>, _>>()
    })?
    .concat();
    let rate = commits.len() as f64 / started.elapsed().as_secs_f64();
    commits.sort_unstable();
    let percentile_ms = |percent: usize| commits[commits.len() * percent / 100].as_secs_f64() * 1e3;
    Ok([rate, percentile_ms(50), percentile_ms(99)])
}

fn await_stable(leader: &Broker, index: i32, end: i64) -> Result<()> {
    let partition = ListOffsetsPartition::default().with_partition_index(index).with_timestamp(-1);
    let topic = ListOffsetsTopic::default().with_name(name()).with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default().with_isolation_level(1).with_topics(vec![topic]);
    let mut client = Client::connect(leader)?;
    until(&format!("partition {index} to be stable up to offset {end}"), || {
        let entry = client.call(&request, 2)?.topics.into_iter().flat_map(|topic| topic.partitions).next();
        let entry = entry.ok_or("the broker gave no offset")?;
        check(entry.error_code).map(|()| entry.offset >= end)
    })
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let plural = |count| if count == 1 { "" } else { "s" };
        let Self { producers, partitions, sends_offsets } = *self;
        let offsets = if sends_offsets { " and an offset" } else { "" };
        write!(
            f,
            "{producers} producer{}, {partitions} partition{}{offsets}",
            plural(producers),
            plural(partitions)
        )
    }
}
