//! Starting, stopping and failing.

use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;
use std::{env, fs, thread};

use ringlane::{Broker, Fetch, NewTopic, Record};

use crate::kafka_client::Kafka;
use crate::rig::{FOR_EVER, Rig, begun, builder, failure, scratch, start, until, values};

#[test]
fn a_close_finishes_the_calls_under_way_and_frees_the_directory() {
    let Rig { broker, handle, dir } = start();
    let waiting = begun(handle.fetch(Fetch::new("t", 1, 0).wait(FOR_EVER)));
    let (written, acknowledged) = mpsc::channel();
    let writers = [0, 1, 2, 3].map(|writer| {
        let (handle, written) = (handle.clone(), written.clone());
        thread::spawn(move || {
            (0..).map(|n| format!("{writer}-{n}")).find_map(|value| {
                let offset = handle.produce("t", 0, [Record::new(value.clone())]).wait();
                offset.map(|offset| written.send((offset, value)).unwrap()).err()
            })
        })
    });
    drop(written);
    let mut stored: Vec<_> = acknowledged.iter().take(50).collect();
    broker.close().wait().unwrap();
    let reopened = builder(dir.path()).start().wait().unwrap();

    assert_eq!(waiting.wait().unwrap().records, []);
    for writer in writers {
        assert_eq!(writer.join().unwrap().unwrap().name(), "BROKER_NOT_AVAILABLE");
    }
    stored.extend(acknowledged);
    stored.sort();
    let stored: Vec<_> = stored.into_iter().map(|(_, value)| value).collect();
    assert_eq!(values(&reopened.handle(), Fetch::new("t", 0, 0)), stored);
}

#[test]
fn calls_after_a_close_fail_and_say_why() {
    let Rig { broker, handle, dir: _dir } = start();
    let producer = handle.transactional_producer("p", FOR_EVER).wait().unwrap();
    let stopped = begun(handle.stopped());
    broker.close().wait().unwrap();
    assert_eq!((stopped.wait(), handle.stopped().wait()), (Ok(()), Ok(())));
    for error in [failure(handle.metadata()), failure(handle.produce("t", 0, [])), failure(producer.commit())]
    {
        assert_eq!(error.to_string(), "the broker has stopped (BROKER_NOT_AVAILABLE)");
    }
}

#[test]
fn dropping_a_broker_stops_it_cleanly_though_handles_live_on() {
    let Rig { broker, handle, dir } = start();
    handle.produce("t", 0, [Record::new("kept")]).wait().unwrap();
    drop(broker);
    assert!(dir.path().join(".clean-stop").exists());
    let reopened = builder(dir.path()).start().wait().unwrap();
    assert_eq!(values(&reopened.handle(), Fetch::new("t", 0, 0)), ["kept"]);
    assert_eq!(handle.stopped().wait(), Ok(()));
}

#[test]
fn a_start_that_is_given_up_frees_the_directory() {
    let dir = scratch();
    drop(builder(dir.path()).start());
    builder(dir.path()).start().wait().unwrap().close().wait().unwrap();
}

#[test]
fn a_bad_setting_is_named_and_nothing_is_made() {
    let dir = scratch();
    let data_dir = dir.path().join("data");
    for (key, value, start) in [
        (
            "log.retention.msec",
            "1",
            "unknown setting \"log.retention.msec\"; the nearest is log.retention.ms",
        ),
        ("shards", "many", "shards: "),
    ] {
        let error = failure(Broker::builder(&data_dir).set(key, value).start());
        assert_eq!(error.name(), "INVALID_CONFIG");
        assert!(error.message().starts_with(start), "{error}");
    }
    assert!(!data_dir.exists());
}

#[test]
fn a_directory_or_a_port_in_use_is_refused() {
    let rig = start();
    let error = failure(builder(rig.dir.path()).start());
    assert!(error.message().contains(&format!("{} is already in use", rig.dir.path().display())), "{error}");
    assert_eq!(rig.handle.produce("t", 0, [Record::new("undisturbed")]).wait(), Ok(0));

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert!(failure(builder(scratch().path()).listen(&address).start()).message().contains(&address));
}

#[test]
fn a_start_that_failed_can_be_tried_again_with_the_setting_fixed() {
    let Rig { broker, dir, .. } = start();
    assert_eq!((broker.address(), broker.json_address()), (None, None));
    drop(broker);
    assert_eq!(failure(builder(dir.path()).set("node.id", 7).start()).name(), "INVALID_CONFIG");
    let broker = builder(dir.path()).start().wait().unwrap();
    assert_eq!(broker.handle().offsets("t", 0).wait(), Ok(0..0));
}

#[test]
fn a_failed_metadata_log_stops_the_broker_and_every_handle_learns_why() {
    let dir = scratch();
    let broker = builder(dir.path()).listen("127.0.0.1:0").start().wait().unwrap();
    let (handle, mut kafka) = (broker.handle(), Kafka::connect(broker.address().unwrap()));
    handle.create_topic(NewTopic::new("t")).wait().unwrap();
    let stopped = begun(handle.stopped());
    let (directory, away) = (dir.path().join("ringlane-metadata"), dir.path().join("away"));
    fs::rename(&directory, &away).unwrap();
    // The log misses its directory when enough changes have made it need a new file.
    assert!((1..5000).any(|n| !kafka.set_retention("t", n)), "the log did not fail");
    let cause = failure(stopped);
    assert!(cause.message().contains(directory.to_str().unwrap()), "{cause}");
    assert_eq!(failure(handle.metadata()).name(), "BROKER_NOT_AVAILABLE");
    assert_eq!(broker.close().wait(), Err(cause));

    fs::rename(away, directory).unwrap();
    assert_eq!(builder(dir.path()).start().wait().unwrap().handle().offsets("t", 0).wait(), Ok(0..0));
}

#[test]
fn many_lives_leave_no_thread_and_no_descriptor() {
    // The counts are the whole process's, so the test runs again in one of its own.
    const ALONE: &str = "LIBRARY_TEST_IS_ALONE";
    if env::var_os(ALONE).is_none() {
        let name = "lifecycle::many_lives_leave_no_thread_and_no_descriptor";
        let run = Command::new(env::current_exe().unwrap()).args(["--exact", name]).env(ALONE, "1").output();
        let said = String::from_utf8(run.unwrap().stdout).unwrap();
        return assert!(said.contains("ok. 1 passed"), "{said}");
    }
    let counts = || ["task", "fd"].map(|kind| fs::read_dir(format!("/proc/self/{kind}")).unwrap().count());
    let live = |round: usize| {
        let dir = scratch();
        let listening =
            builder(dir.path()).set("shards", 2).listen("127.0.0.1:0").set("json.listen", "127.0.0.1:0");
        let broker = listening.start().wait().unwrap();
        let handle = broker.handle();
        handle.create_topic(NewTopic::new("t").partitions(2)).wait().unwrap();
        let producer = handle.transactional_producer("p", FOR_EVER).wait().unwrap();
        producer.produce("t", 0, [Record::new("open")]).wait().unwrap();
        drop(begun(handle.fetch(Fetch::new("t", 1, 0).wait(FOR_EVER))));
        if round.is_multiple_of(2) {
            broker.close().wait().unwrap()
        } else {
            drop(broker)
        }
        failure(builder(dir.path()).set("node.id", 7).start());
    };
    let before = counts();
    (0..12).for_each(live);
    until("the threads to end", || (counts()[0] == before[0]).then_some(()));
    assert_eq!(counts(), before);
}
