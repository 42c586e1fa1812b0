//! Topics and records, from blocking code and from executors.

use futures::future::try_join_all;
use ringlane::{Broker, Builder, Call, Error, Fetch, Handle, NewTopic, Record, TransactionalProducer};

use crate::rig::{FOR_EVER, begun, failure, start, values};

#[test]
fn handles_are_send_sync_and_clone() {
    fn shared<T: Send + Sync + Clone + 'static>(_: &T) {}
    fn sent<T: Send + 'static>() {}
    let rig = start();
    let producer: TransactionalProducer = rig.handle.transactional_producer("p", FOR_EVER).wait().unwrap();
    shared(&rig.handle);
    shared(&producer);
    sent::<(Broker, Builder, Call<Broker>, Error)>();
    let handle = rig.handle.clone();
    let written = std::thread::spawn(move || handle.produce("t", 0, [Record::new("a")]).wait());
    assert_eq!(written.join().unwrap(), Ok(0));
}

#[test]
fn a_record_comes_back_whole_and_null_differs_from_empty() {
    let rig = start();
    let mut full = Record::new(vec![0, 255]).key("").header("h", "1").header("h", "").timestamp(17);
    full.headers.push(("null".into(), None));
    let written = [full, Record::default().key("gone").timestamp(5)];
    assert_eq!(rig.handle.produce("t", 1, written.clone()).wait(), Ok(0));
    let fetched = rig.handle.fetch(Fetch::new("t", 1, 0)).wait().unwrap();
    assert_eq!((fetched.records.len(), fetched.next_offset, fetched.high_watermark), (2, 2, 2));
    for (read, written) in fetched.records.into_iter().zip(written) {
        assert_eq!((read.key, read.value, read.headers), (written.key, written.value, written.headers));
        assert_eq!(Some(read.timestamp), written.timestamp);
    }
}

async fn write_at_once_and_read(handle: Handle) -> Result<(), Error> {
    let write = |n: i64| handle.produce("t", 0, [Record::new(n.to_string())]);
    let offsets = try_join_all((0..2000).map(write)).await?;
    let records = handle.fetch(Fetch::new("t", 0, 0)).await?.records;
    assert_eq!(records.len(), offsets.len());
    for (n, offset) in offsets.into_iter().enumerate() {
        assert_eq!(records[offset as usize].value, Some(n.to_string().into()));
    }
    Ok(())
}

#[test]
fn tokio_can_start_call_and_close_a_broker() {
    let dir = crate::rig::scratch();
    let builder = Broker::builder(dir.path());
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let life = runtime.spawn(async {
        let broker = builder.start().await?;
        broker.handle().create_topic(NewTopic::new("t")).await?;
        tokio::spawn(write_at_once_and_read(broker.handle())).await.unwrap()?;
        broker.close().await
    });
    runtime.block_on(life).unwrap().unwrap();
}

#[test]
fn another_executor_can_call_a_broker() {
    let rig = start();
    futures::executor::LocalPool::new().run_until(write_at_once_and_read(rig.handle.clone())).unwrap();
}

#[test]
fn a_blocking_wait_works_inside_an_executor() {
    let rig = start();
    let written =
        futures::executor::block_on(async { rig.handle.produce("t", 0, [Record::new("a")]).wait() });
    assert_eq!(written, Ok(0));
}

#[test]
fn a_waiting_fetch_gets_the_next_record() {
    let rig = start();
    let waiting = begun(rig.handle.fetch(Fetch::new("t", 0, 0).wait(FOR_EVER)));
    rig.handle.produce("t", 0, [Record::new("late")]).wait().unwrap();
    assert_eq!(waiting.wait().unwrap().records[0].value, Some("late".into()));
}

#[test]
fn small_fetches_step_through_a_batch() {
    let rig = start();
    rig.handle.produce("t", 0, ["a", "b", "c"].map(Record::new)).wait().unwrap();
    for (offset, value) in (0..).zip(["a", "b", "c"]) {
        let fetch = Fetch::new("t", 0, offset).max_bytes(0);
        assert_eq!(values(&rig.handle, fetch.clone()), [value]);
        assert_eq!(rig.handle.fetch(fetch).wait().unwrap().next_offset, offset + 1);
    }
}

#[test]
fn a_call_that_is_never_polled_does_nothing() {
    let rig = start();
    drop(rig.handle.produce("t", 0, [Record::new("never")]));
    assert_eq!(rig.handle.produce("t", 0, [Record::new("first")]).wait(), Ok(0));
}

#[test]
fn a_refused_write_stores_nothing() {
    let rig = start();
    let too_large = [Record::new("small"), Record::new(vec![0; 2 << 20])];
    assert_eq!(failure(rig.handle.produce("t", 0, too_large)).name(), "MESSAGE_TOO_LARGE");
    assert_eq!(failure(rig.handle.produce("t", 0, [])).name(), "INVALID_RECORD");
    let far_apart = [i64::MIN, i64::MAX].map(|time| Record::new("x").timestamp(time));
    assert_eq!(failure(rig.handle.produce("t", 0, far_apart)).name(), "INVALID_TIMESTAMP");
    assert_eq!(rig.handle.offsets("t", 0).wait(), Ok(0..0));
}

#[test]
fn a_deleted_topic_is_gone_and_starts_again_empty() {
    let rig = start();
    rig.handle.produce("t", 0, [Record::new("old")]).wait().unwrap();
    rig.handle.delete_topic("t").wait().unwrap();
    assert_eq!(rig.handle.metadata().wait().unwrap().topics, []);
    assert_eq!(failure(rig.handle.delete_topic("t")).name(), "UNKNOWN_TOPIC_OR_PARTITION");
    rig.handle.create_topic(NewTopic::new("t")).wait().unwrap();
    assert_eq!(rig.handle.offsets("t", 0).wait(), Ok(0..0));
}
