//! The price of a message between shards: the same load, to a partition on the socket's shard and on another.

use crate::Result;
use crate::broker::{Broker, free_address};
use crate::http::metric;
use crate::load::Job;
use crate::rig::Rig;
use crate::table::{Table, Target, ratios};

const ROUNDS: usize = 7;
const ONE_STREAM: &str = "--connections 1 --partitions 1 --in-flight 20 --duration 1s --topic-config retention.bytes=1073741824 --topic-config segment.bytes=268435456";
const SETTINGS: [&str; 2] = ["log.retention.check.interval.ms=1000", "log.initial.task.delay.ms=0"];

pub fn measure(rig: &Rig, table: &mut Table) -> Result<()> {
    // By default the connection soon moves to its partition, so it has to be held back to measure a hop.
    for (how, follows) in [("with a hop", false), ("after its connection has moved", true)] {
        eprintln!("a partition on another shard, {how}");
        let (dir, admin) = (rig.scratch()?, free_address()?);
        let own = [&format!("admin.listen={admin}"), &format!("connections.follow.partitions={follows}")[..]];
        let broker = Broker::with_two_shards(rig, dir.path(), &[SETTINGS, own].concat())?;
        let evidence = if follows { "connections_moved_total" } else { "cross_shard_messages_total" };
        for records in [250, 16] {
            let (mut near, mut far) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                // The two topics are on different shards. The counter tells which was the socket's.
                let mut pair = Vec::new();
                for topic in ["a", "b"] {
                    let (before, options) =
                        (metric(admin, evidence)? as u64, format!("{ONE_STREAM} --batch-size {records}"));
                    let sample = Job { topic, ..Job::on(&broker) }.run("produce", &options)?;
                    pair.push((metric(admin, evidence)? as u64 - before, sample.cpu_s_per_gib));
                }
                pair.sort_by_key(|(count, _)| *count);
                if pair[1].0 <= 5 * pair[0].0 {
                    return Err(format!("both topics took the same way: {pair:?}").into());
                }
                near.push(pair[0].1);
                far.push(pair[1].1);
            }
            let name = format!("Batches of {records} KiB");
            table.add(&format!("{name} on the socket's shard, CPU-s/GiB"), &near, None);
            table.add(&format!("{name} {how}, CPU-s/GiB"), &far, None);
            table.add(
                &format!("{name} {how}: times the CPU"),
                &ratios(&far, &near),
                Some(Target::Under(1.15)),
            );
        }
        broker.stop()?;
    }
    Ok(())
}
