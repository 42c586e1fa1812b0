//! The public client against a broker in this process, with no socket and over TCP.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use ringlane::client::{Acks, Batch, Client, Compression, Consumer, FileOffsetStore, StartPosition};
use ringlane::{Broker, Error, NewTopic, Record, StoredRecord};
use tempfile::TempDir;

const TIMEOUT: Duration = Duration::from_secs(30);
const MOMENT: Duration = Duration::from_millis(20);

struct Rig {
    broker: Broker,
    client: Client,
    _dir: TempDir,
}

fn rig(topic: NewTopic) -> Rig {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let builder = (Broker::builder(&dir).listen("127.0.0.1:0"))
        .set("group.initial.rebalance.delay.ms", 0)
        .set("group.min.session.timeout.ms", 100)
        .set("offsets.topic.num.partitions", 1)
        .set("transaction.state.log.num.partitions", 1);
    let broker = builder.start().wait().unwrap();
    broker.handle().create_topic(topic).wait().unwrap();
    Rig { client: broker.handle().client(), broker, _dir: dir }
}

/// Topic `t`, where record `n` of each partition has the time `1000 * n`.
fn filled(partitions: i32, records: i64) -> Rig {
    let rig = rig(NewTopic::new("t").partitions(partitions).set("retention.ms", "-1"));
    for partition in 0..partitions {
        let records = (0..records).map(|n| Record::new(n.to_string()).timestamp(1000 * n));
        rig.broker.handle().produce("t", partition, records).wait().unwrap();
    }
    rig
}

fn next(consumer: &mut Consumer) -> Batch {
    consumer.poll(TIMEOUT).unwrap().expect("records come")
}

fn offsets(batch: &Batch) -> Vec<i64> {
    batch.records.iter().map(|record| record.offset).collect()
}

fn read_all(client: &Client) -> BTreeMap<(i32, i64), StoredRecord> {
    let (mut consumer, mut all) = (client.consumer("t").until_end(true).connect().unwrap(), BTreeMap::new());
    while let Some(Batch { partition, records, .. }) = consumer.poll(TIMEOUT).unwrap() {
        all.extend(records.into_iter().map(|record| ((partition, record.offset), record)));
    }
    assert!(consumer.is_finished());
    all
}

fn until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < TIMEOUT, "timed out");
    }
}

#[test]
fn records_are_where_their_deliveries_say_by_either_transport_and_every_codec() {
    let rig = rig(NewTopic::new("t").partitions(3));
    let clients = [rig.client.clone(), Client::new(rig.broker.address().unwrap().to_string())];
    let codecs =
        [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    let mut sent = BTreeMap::new();
    for (client, codec) in clients.iter().flat_map(|client| codecs.map(|codec| (client, codec))) {
        let producer = client.producer("t").compression(codec).batch_bytes(500).connect().unwrap();
        let records =
            (0..100).map(|n| Record::new(format!("{codec} {n}")).key(format!("k{}", n % 7)).header("h", "v"));
        let deliveries: Vec<_> = records.map(|record| (producer.send(&record).unwrap(), record)).collect();
        for (delivery, record) in deliveries {
            assert_eq!(delivery.partition(), producer.partition_for(record.key.as_ref().unwrap()));
            sent.insert(
                (delivery.partition(), delivery.wait().unwrap()),
                (record.key, record.value, record.headers),
            );
        }
    }
    assert_eq!(sent.len(), 1000);
    for client in &clients {
        let read = read_all(client).into_iter().map(|(place, it)| (place, (it.key, it.value, it.headers)));
        assert_eq!(read.collect::<BTreeMap<_, _>>(), sent);
    }
}

#[test]
fn a_full_buffer_holds_senders_back_and_ends_the_linger() {
    let rig = rig(NewTopic::new("t").partitions(2));
    let producer = rig.client.producer("t").buffer_bytes(10_000).linger(Duration::MAX).connect().unwrap();
    for sent in 1..=200 {
        producer.send(&Record::new(vec![0; 1000])).unwrap();
        assert!(sent - producer.acknowledged() <= 10);
    }
    assert_eq!(producer.send(&Record::new(vec![0; 10_000])).unwrap_err().name(), "MESSAGE_TOO_LARGE");
    drop(producer);
    assert_eq!(read_all(&rig.client).len(), 200);
}

#[test]
fn threads_that_share_a_producer_each_keep_their_order() {
    let rig = rig(NewTopic::new("t"));
    let producer = rig.client.producer("t").batch_bytes(300).buffer_bytes(3000).connect().unwrap();
    thread::scope(|scope| {
        for key in ["a", "b", "c"] {
            let producer = &producer;
            scope.spawn(move || {
                (0..=255).for_each(|n| drop(producer.send(&Record::new(vec![n]).key(key)).unwrap()))
            });
        }
    });
    producer.flush().unwrap();
    let all = read_all(&rig.client);
    for key in ["a", "b", "c"] {
        let own =
            all.values().filter(|it| it.key.as_ref().unwrap() == key).map(|it| it.value.as_ref().unwrap()[0]);
        assert!(own.eq(0..=255));
    }
}

#[test]
fn records_without_a_key_stay_with_a_partition_for_a_batch_and_reach_all() {
    let rig = rig(NewTopic::new("t").partitions(3));
    let producer = rig.client.producer("t").batch_bytes(10_500).acks(Acks::Leader).connect().unwrap();
    let places: Vec<_> =
        (0..30).map(|_| producer.send(&Record::new(vec![0; 1000])).unwrap().partition()).collect();
    assert_eq!(places.chunk_by(|a, b| a == b).map(<[_]>::len).collect::<Vec<_>>(), [10, 10, 10]);
    assert_eq!(BTreeSet::from_iter(places).len(), 3);
}

#[test]
fn nothing_is_stored_behind_a_record_that_was_refused() {
    for before in [0, 3] {
        let rig = rig(NewTopic::new("t").set("max.message.bytes", "1000"));
        let producer = rig.client.producer("t").batch_bytes(1).connect().unwrap();
        for n in 0..10 {
            // Those that come after the refusal is known are not taken.
            producer.send(&Record::new(vec![0; if n == before { 2000 } else { 1 }])).ok();
        }
        assert_eq!(producer.flush().unwrap_err().name(), "MESSAGE_TOO_LARGE");
        assert_eq!(producer.send(&Record::new("late")).unwrap_err().name(), "MESSAGE_TOO_LARGE");
        assert_eq!((read_all(&rig.client).len() as u64, producer.acknowledged()), (before, before));
    }
}

#[test]
fn a_stopped_broker_is_reported_to_producer_and_consumer() {
    let rig = filled(1, 1);
    let producer = rig.client.producer("t").delivery_timeout(MOMENT).connect().unwrap();
    let client = rig.client.timeout(Duration::from_secs(1));
    let mut consumer = client.consumer("t").start(StartPosition::Latest).connect().unwrap();
    rig.broker.close().wait().unwrap();
    assert_eq!(producer.send(&Record::new("lost")).unwrap().wait().unwrap_err().name(), "REQUEST_TIMED_OUT");
    assert!(consumer.poll(TIMEOUT).unwrap_err().message().contains("the broker has stopped"));
}

#[test]
fn a_consumer_seeks_commits_rewinds_and_resumes() {
    let (rig, dir) = (filled(1, 10), TempDir::new().unwrap());
    let connect = || {
        let builder = rig.client.consumer("t").offset_store(FileOffsetStore::open(&dir).unwrap());
        builder.start(StartPosition::At(1)).batch_records(2).connect().unwrap()
    };
    let mut consumer = connect();
    assert_eq!((offsets(&next(&mut consumer)), consumer.position(0)), (vec![1, 2], Some(3)));
    consumer.commit().unwrap();
    let places = [
        StartPosition::Latest,
        StartPosition::Time(99_000),
        StartPosition::Earliest,
        StartPosition::Time(6500),
    ];
    assert_eq!(places.map(|place| consumer.seek(0, place).unwrap()), [10, 10, 0, 7]);
    assert_eq!(offsets(&next(&mut consumer)), [7, 8]);
    consumer.rewind();
    assert_eq!(offsets(&next(&mut consumer)), [3, 4]);
    assert!(consumer.stats().resumed_from.is_empty() && consumer.seek(1, StartPosition::Latest).is_err());
    drop(consumer);

    let mut consumer = connect();
    assert_eq!(consumer.stats().resumed_from, BTreeMap::from([(0, 3)]));
    let failed = consumer.process::<Box<dyn std::error::Error>>(TIMEOUT, |_| Err("not now".into()));
    assert_eq!((failed.unwrap_err().to_string().as_str(), consumer.stats().commits), ("not now", 0));
    assert_eq!(offsets(&next(&mut consumer)), [3, 4]);
}

#[test]
fn aborted_and_open_transactions_are_passed_over_unless_asked_for() {
    let rig = filled(1, 1);
    let writer = rig.broker.handle().transactional_producer("w", TIMEOUT).wait().unwrap();
    writer.produce("t", 0, [Record::new("aborted")]).wait().unwrap();
    writer.abort().wait().unwrap();
    writer.produce("t", 0, [Record::new("committed")]).wait().unwrap();
    writer.commit().wait().unwrap();
    writer.produce("t", 0, [Record::new("open")]).wait().unwrap();
    let values: Vec<_> = read_all(&rig.client).into_values().map(|record| record.value.unwrap()).collect();
    assert_eq!(values, ["0", "committed"]);
    let mut all = rig.client.consumer("t").read_uncommitted(true).connect().unwrap();
    until(|| all.poll(MOMENT).map(|_| all.stats().records == 4).unwrap());
}

#[test]
fn a_member_keeps_its_session_while_it_is_busy_with_a_batch() {
    let (rig, session) = (filled(1, 2), Duration::from_secs(1));
    let mut member = rig.client.consumer("t").group("g").session_timeout(session).connect().unwrap();
    next(&mut member);
    thread::sleep(2 * session);
    member.commit().unwrap();
    assert_eq!(rig.broker.handle().committed_offsets("g").wait().unwrap()[0].offset, 2);
}

#[test]
fn a_member_that_a_rebalance_left_behind_is_fenced_and_its_batch_is_repeated() {
    let rig = filled(2, 3);
    let join =
        || rig.client.consumer("t").group("g").rebalance_timeout(Duration::from_secs(1)).connect().unwrap();
    let (mut slow, mut other) = (join(), join());
    next(&mut slow);
    until(|| other.process(MOMENT, |_| Ok::<_, Error>(())).map(|_| other.stats().records == 6).unwrap());
    assert_eq!(slow.commit().unwrap_err().name(), "UNKNOWN_MEMBER_ID");
    until(|| {
        assert!(slow.poll(MOMENT).unwrap().is_none() && other.poll(MOMENT).unwrap().is_none());
        (slow.partitions().len(), other.partitions().len()) == (1, 1)
    });
    assert_eq!(Vec::from_iter(slow.stats().resumed_from.values()), [&3]);
    drop(slow);
    until(|| other.poll(MOMENT).unwrap().is_none() && other.partitions() == [0, 1]);
}
