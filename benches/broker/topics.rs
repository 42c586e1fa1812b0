//! Whether a new topic costs the same however many there are, and whether a large one holds up a failover.

use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};

use crate::Result;
use crate::broker::Broker;
use crate::client::{Client, check};
use crate::cluster::Cluster;
use crate::rig::Rig;
use crate::table::{Table, Target};

const TOPICS_A_ROUND: f64 = 1000.0;
const ROUNDS: usize = 5;
const LARGE_PARTITIONS: f64 = 10_000.0;
const FEW_PARTITIONS: usize = 10;
pub const CREATE_VERSION: i16 = 4;
/// For the large topic to be committed, so that its directories are being made.
const HEAD_START: Duration = Duration::from_millis(500);

pub fn measure(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    let count = (TOPICS_A_ROUND * scale).ceil() as usize;
    {
        let dir = rig.scratch()?;
        create_many("1 node", &[&Broker::ringlane(rig, dir.path(), &[])?], count, table)?;
    }
    {
        let dir = rig.scratch()?;
        let cluster = Cluster::form(rig, dir.path(), FEW_PARTITIONS)?;
        create_many("3 nodes", &cluster.running.values().collect::<Vec<_>>(), count, table)?;
    }
    let partitions = (LARGE_PARTITIONS * scale).ceil() as i32;
    for (role, is_controller) in [("a leader", false), ("the controller", true)] {
        eprintln!("a failover beside a new topic of {partitions} partitions");
        let dir = rig.scratch()?;
        let mut cluster = Cluster::form(rig, dir.path(), FEW_PARTITIONS)?;
        let (victim, led) = cluster.choose_victim(is_controller)?;
        let (_, survivor) = cluster.running.iter().find(|(id, _)| **id != victim).ok_or("one node runs")?;
        let mut creator = Client::connect(survivor)?;
        creator.send(&creation("large".to_owned(), partitions, cluster.running.len()), CREATE_VERSION)?;
        thread::sleep(HEAD_START);
        let time_ms = cluster.kill_and_write_ms(victim, led)?;
        let name = format!(
            "Just after asking for {partitions} partitions: written again after kill -9 of {role}, ms"
        );
        table.add(&name, &[time_ms], Some(Target::Under(3000.0)));
        await_creation(&mut creator)?;
    }
    Ok(())
}

/// One request for each topic, which has one partition with a replica on every node.
fn create_many(name: &str, nodes: &[&Broker], count: usize, table: &mut Table) -> Result<()> {
    eprintln!("{} topics on {name}", ROUNDS * count);
    let cpu_s = || nodes.iter().map(|node| node.cpu_s()).sum::<Result<f64>>();
    let (mut client, mut costs_s, mut times_s) = (Client::connect(nodes[0])?, Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let (before_s, started) = (cpu_s()?, Instant::now());
        for number in 0..count {
            client.send(&creation(format!("topic-{round}-{number}"), 1, nodes.len()), CREATE_VERSION)?;
            await_creation(&mut client)?;
        }
        costs_s.push(cpu_s()? - before_s);
        times_s.push(started.elapsed().as_secs_f64());
    }
    table.add(&format!("{name}: each {count} new topics, s"), &times_s, None);
    table.add(&format!("{name}: each {count} new topics, CPU-s"), &costs_s, None);
    let growth = costs_s[ROUNDS - 1] / costs_s[0];
    table.add(
        &format!("{name}: the fifth {count}, times the CPU of the first"),
        &[growth],
        Some(Target::Under(1.25)),
    );
    Ok(())
}

pub fn creation(name: String, partitions: i32, replicas: usize) -> CreateTopicsRequest {
    let topic = CreatableTopic::default()
        .with_name(TopicName(name.into()))
        .with_num_partitions(partitions)
        .with_replication_factor(replicas as i16);
    CreateTopicsRequest::default().with_topics(vec![topic])
}

pub fn await_creation(client: &mut Client) -> Result<()> {
    let response = client.receive::<CreateTopicsRequest>(CREATE_VERSION)?;
    response.topics.iter().try_for_each(|topic| check(topic.error_code))
}
