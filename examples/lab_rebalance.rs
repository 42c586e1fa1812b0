//! A lab: a consumer stalls, its group rebalances, and its late commit is fenced.
//!
//! `cargo run --example lab_rebalance`

use std::error::Error;
use std::thread;
use std::time::Duration;

use ringlane::{Broker, Fetch, Handle, JoinGroup, Membership, NewTopic, PartitionOffset, Record};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TOPIC: &str = "jobs";
const GROUP: &str = "workers";

fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let broker = Broker::builder(dir.path()).set("group.initial.rebalance.delay.ms", 0).start().wait()?;
    let handle = broker.handle();
    handle.create_topic(NewTopic::new(TOPIC).partitions(2)).wait()?;
    for partition in 0..2 {
        handle.produce(TOPIC, partition, ["a", "b", "c"].map(Record::new)).wait()?;
    }

    println!("1. Ada joins the group alone, and gets both partitions.");
    let ada = handle.join_group(join()).wait()?;
    show("Ada", &ada);
    assert_eq!(ada.partitions.len(), 2);

    println!("2. Bob joins. Ada hears of it by her heartbeat, and joins again.");
    let joining = handle.join_group(join());
    let bob = thread::spawn(|| joining.wait());
    let news = loop {
        match handle.heartbeat(&ada).wait() {
            Ok(()) => thread::sleep(Duration::from_millis(10)),
            Err(news) => break news,
        }
    };
    println!("   Ada's heartbeat: {}", news.name());
    assert_eq!(news.name(), "REBALANCE_IN_PROGRESS");
    let (stale, ada) = (ada.clone(), handle.join_group(join().member_id(ada.member_id)).wait()?);
    let bob = bob.join().expect("the thread only waits")?;
    show("Ada", &ada);
    show("Bob", &bob);
    assert!(ada.partitions.len() == 1 && bob.partitions.len() == 1 && ada.partitions != bob.partitions);

    let moved = bob.partitions[0].1;
    println!("3. Bob works through partition {moved}, which was Ada's, and commits.");
    let end = handle.fetch(Fetch::new(TOPIC, moved, 0)).wait()?.next_offset;
    handle.commit_offsets(&bob, [position(moved, end)]).wait()?;
    check_position(&handle, moved, 3)?;

    println!("4. A slow worker of Ada's finishes its first job of partition {moved}, and commits offset 1.");
    let refusal = handle.commit_offsets(&stale, [position(moved, 1)]).wait().expect_err("it is fenced");
    println!("   It names generation {}: {}", stale.generation, refusal.name());
    assert_eq!(refusal.name(), "ILLEGAL_GENERATION");
    check_position(&handle, moved, 3)?;

    println!("The fence kept the position from going back. It did not keep that job from being done twice.");
    Ok(broker.close().wait()?)
}

fn join() -> JoinGroup {
    JoinGroup::new(GROUP, [TOPIC])
}

fn position(partition: i32, offset: i64) -> PartitionOffset {
    PartitionOffset { topic: TOPIC.into(), partition, offset }
}

fn show(name: &str, member: &Membership) {
    let partitions: Vec<_> = member.partitions.iter().map(|(_, partition)| partition).collect();
    println!("   {name} has partitions {partitions:?} in generation {}.", member.generation);
}

fn check_position(handle: &Handle, partition: i32, expected: i64) -> Result<()> {
    let committed = handle.committed_offsets(GROUP).wait()?;
    println!("   The group's position there is {}.", committed[0].offset);
    assert_eq!(committed, [position(partition, expected)]);
    Ok(())
}
