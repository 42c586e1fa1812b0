//! Transactions of version 2 on one node of each broker. Only ringlane's are durable.

use std::collections::BTreeMap;
use std::iter;
use std::time::Duration;

use super::stage::{ROUNDS, Stage};
use super::throughput::PAIR;
use crate::Result;
use crate::client::Client;
use crate::table::{Table, ratios};
use crate::transactions::{PARTITIONS, Shape, round, shapes, start};
use crate::transactor::{Transactor, Version};

const ROUND: Duration = Duration::from_secs(4);
/// Of Kafka, whose JVM has to compile each path while the load keeps its core busy.
const FIRST_WARMUP: Duration = Duration::from_secs(180);
const WARMUP: Duration = Duration::from_secs(10);

pub fn measure(stage: &Stage, table: &mut Table) -> Result<()> {
    for way in PAIR {
        Client::connect(&stage.side(way).broker)?.create_topic(PARTITIONS as i32)?;
    }
    // The largest comes first, since it takes every path.
    let wanted = shapes(stage.scale).filter(|shape| shape.sends_offsets == (shape.partitions > 1)).rev();
    let warmups = iter::once(FIRST_WARMUP).chain(iter::repeat(WARMUP));
    wanted.zip(warmups).try_for_each(|(shape, warmup)| contest(stage, shape, warmup, table))
}

fn contest(stage: &Stage, shape: Shape, warmup: Duration, table: &mut Table) -> Result<()> {
    eprintln!("{shape}");
    let [ours, kafkas] = PAIR.map(|way| -> Result<Vec<Transactor>> {
        let broker = &stage.side(way).broker;
        let id = Client::connect(broker)?.layout()?.controller_id.0;
        let leaders = (0..PARTITIONS as i32).map(|index| (index, id)).collect();
        start(&BTreeMap::from([(id, broker)]), &leaders, shape, Version::Two)
    });
    let (mut transactors, mut rates, mut costs_us) = ([ours?, kafkas?], [vec![], vec![]], [vec![], vec![]]);
    round(&mut transactors[0], ROUND.mul_f64(stage.scale))?;
    round(&mut transactors[1], warmup.mul_f64(stage.scale))?;
    for at in (0..ROUNDS).flat_map(|_| 0..PAIR.len()) {
        stage.rest()?;
        let broker = &stage.side(PAIR[at]).broker;
        let count = |all: &[Transactor]| all.iter().map(|each| f64::from(each.committed)).sum::<f64>();
        let (before_s, before) = (broker.cpu_s()?, count(&transactors[at]));
        rates[at].push(round(&mut transactors[at], ROUND.mul_f64(stage.scale))?[0]);
        costs_us[at].push((broker.cpu_s()? - before_s) * 1e6 / (count(&transactors[at]) - before));
    }
    transactors.iter_mut().flatten().try_for_each(Transactor::await_offset)?;
    for (at, way) in PAIR.into_iter().enumerate() {
        table.add(&format!("{shape}: {}, transactions a second", way.name()), &rates[at], None);
        table.add(&format!("{shape}: {}, CPU for each, µs", way.name()), &costs_us[at], None);
    }
    table.add(&format!("{shape}: times Kafka's speed"), &ratios(&rates[0], &rates[1]), None);
    table.add(&format!("{shape}: times less CPU"), &ratios(&costs_us[1], &costs_us[0]), None);
    Ok(())
}
