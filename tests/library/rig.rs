//! What the tests share.

use std::path::Path;
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use ringlane::{Broker, Builder, Call, Error, Fetch, Handle, NewTopic, PartitionOffset};
use tempfile::TempDir;

/// A call that waits this out has hung its test.
pub const FOR_EVER: Duration = Duration::from_secs(600);
const TIMEOUT: Duration = Duration::from_secs(60);

/// On the build's disk, since /tmp is often a tmpfs.
pub fn scratch() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn builder(dir: &Path) -> Builder {
    Broker::builder(dir)
        .set("group.initial.rebalance.delay.ms", 0)
        .set("offsets.topic.num.partitions", 2)
        .set("transaction.state.log.num.partitions", 2)
}

/// A broker of two shards, with a topic `t` of two partitions.
pub struct Rig {
    pub broker: Broker,
    pub handle: Handle,
    pub dir: TempDir,
}

pub fn start() -> Rig {
    let dir = scratch();
    let broker = builder(dir.path()).set("shards", 2).start().wait().unwrap();
    let handle = broker.handle();
    handle.create_topic(NewTopic::new("t").partitions(2)).wait().unwrap();
    Rig { broker, handle, dir }
}

pub fn until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < TIMEOUT, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Makes the request of a call that cannot be answered yet.
pub fn begun<T>(mut call: Call<T>) -> Call<T> {
    assert!(call.poll_unpin(&mut Context::from_waker(Waker::noop())).is_pending());
    call
}

#[track_caller]
pub fn failure<T>(call: Call<T>) -> Error {
    call.wait().err().expect("the call succeeded")
}

pub fn values(handle: &Handle, fetch: Fetch) -> Vec<String> {
    let records = handle.fetch(fetch).wait().unwrap().records;
    records.into_iter().map(|it| String::from_utf8(it.value.unwrap().into()).unwrap()).collect()
}

pub fn position(partition: i32, offset: i64) -> PartitionOffset {
    PartitionOffset { topic: "t".into(), partition, offset }
}
