//! Whether a record costs the same when its consumer's fetch session also has many quiet partitions.

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use crate::Result;
use crate::broker::Broker;
use crate::client::{Client, check, name};
use crate::rig::Rig;
use crate::table::{Table, Target, ratios};

const ROUNDS: usize = 3;
const QUIET_PARTITIONS: i32 = 2000;
const RECORDS: f64 = 20_000.0;
const FETCH_VERSION: i16 = 11;

pub fn measure(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    eprintln!("fetch sessions");
    let dir = rig.scratch()?;
    let (broker, records) = (Broker::ringlane(rig, dir.path(), &[])?, (RECORDS * scale).ceil() as i64);
    Client::connect(&broker)?.create_topic(1 + QUIET_PARTITIONS)?;
    let (mut alone, mut among_quiet) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        alone.push(cpu_us_a_record(&broker, 0, records)?);
        among_quiet.push(cpu_us_a_record(&broker, QUIET_PARTITIONS, records)?);
    }
    table.add("One partition in a fetch session: CPU a record, µs", &alone, None);
    table.add(&format!("With {QUIET_PARTITIONS} quiet ones: CPU a record, µs"), &among_quiet, None);
    table.add("Quiet partitions: times the CPU", &ratios(&among_quiet, &alone), Some(Target::Under(1.25)));
    broker.stop()
}

/// Writes records to partition 0 one at a time, each while a fetch is waiting for it.
fn cpu_us_a_record(broker: &Broker, quiet_partitions: i32, records: i64) -> Result<f64> {
    let (mut producer, mut consumer) = (Client::connect(broker)?, Client::connect(broker)?);
    let first = producer.end_offsets(1)?[0];
    let everything = (0..=quiet_partitions).map(|index| (index, if index == 0 { first } else { 0 }));
    let opened = consumer.call(&fetch(everything).with_session_epoch(0), FETCH_VERSION)?;
    check(opened.error_code)?;
    let cpu_before_s = broker.cpu_s()?;
    for (epoch, offset) in (1..).zip(first..first + records) {
        let request =
            fetch([(0, offset)].into_iter()).with_session_id(opened.session_id).with_session_epoch(epoch);
        consumer.send(&request.with_min_bytes(1).with_max_wait_ms(30_000), FETCH_VERSION)?;
        producer.append([Bytes::from("key")].into_iter(), &Bytes::from("value"))?;
        let response = consumer.receive::<FetchRequest>(FETCH_VERSION)?;
        check(response.error_code)?;
        let mut partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        if !partitions.any(|it| it.records.as_ref().is_some_and(|records| !records.is_empty())) {
            return Err(broker.failure("did not deliver a record to a waiting fetch"));
        }
    }
    Ok((broker.cpu_s()? - cpu_before_s) * 1e6 / records as f64)
}

fn fetch(positions: impl Iterator<Item = (i32, i64)>) -> FetchRequest {
    let partition = |(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    };
    let topic = FetchTopic::default().with_topic(name()).with_partitions(positions.map(partition).collect());
    FetchRequest::default().with_topics(vec![topic])
}
