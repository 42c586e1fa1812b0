//! A broker inside this program: write, read in a group, commit, and carry on after a restart.
//!
//! `cargo run --example embedded_broker`

use std::error::Error;
use std::{env, fs, process};

use ringlane::{Broker, Fetch, JoinGroup, NewTopic, PartitionOffset, Record};

fn main() -> Result<(), Box<dyn Error>> {
    let dir = env::temp_dir().join(format!("ringlane-example-{}", process::id()));
    fs::create_dir(&dir)?;
    let settings = Broker::builder(&dir).set("group.initial.rebalance.delay.ms", 0);

    // `.wait()` blocks. In async code, `.await` the same calls on any executor.
    let broker = settings.clone().start().wait()?;
    let handle = broker.handle();
    handle.create_topic(NewTopic::new("orders")).wait()?;
    let orders = [("ada", "tea"), ("bob", "coffee")].map(|(name, drink)| Record::new(drink).key(name));
    let first = handle.produce("orders", 0, orders).wait()?;
    println!("two orders are on disk, from offset {first}");

    let member = handle.join_group(JoinGroup::new("kitchen", ["orders"])).wait()?;
    for (topic, partition) in member.partitions.clone() {
        let fetched = handle.fetch(Fetch::new(&topic, partition, 0)).wait()?;
        for record in fetched.records {
            let (name, drink) = (record.key.unwrap_or_default(), record.value.unwrap_or_default());
            println!(
                "offset {}: {} wants {}",
                record.offset,
                str::from_utf8(&name)?,
                str::from_utf8(&drink)?
            );
        }
        let next = PartitionOffset { topic, partition, offset: fetched.next_offset };
        handle.commit_offsets(&member, [next]).wait()?;
    }
    handle.leave_group(&member).wait()?;
    broker.close().wait()?;

    let broker = settings.start().wait()?;
    let committed = broker.handle().committed_offsets("kitchen").wait()?;
    assert_eq!(committed, [PartitionOffset { topic: "orders".into(), partition: 0, offset: 2 }]);
    println!("after a restart, the kitchen goes on at offset {}", committed[0].offset);
    broker.close().wait()?;
    Ok(fs::remove_dir_all(dir)?)
}
