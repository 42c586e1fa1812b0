//! Transactions: their outcomes, fencing, and steps that fail.

use ringlane::{Fetch, Handle, JoinGroup, Membership, Record, TransactionalProducer};

use crate::rig::{FOR_EVER, begun, failure, position, start, until, values};

fn producer(handle: &Handle) -> TransactionalProducer {
    handle.transactional_producer("p", FOR_EVER).wait().unwrap()
}

fn write(producer: &TransactionalProducer, partition: i32, value: &'static str) {
    producer.produce("t", partition, [Record::new(value)]).wait().unwrap();
}

/// The committed values, once no transaction is open.
fn committed_values(handle: &Handle, partition: i32) -> Vec<String> {
    let fetch = Fetch::new("t", partition, 0);
    until("the markers", || {
        handle.fetch(fetch.clone()).wait().ok().filter(|it| it.next_offset == it.high_watermark)
    });
    values(handle, fetch)
}

#[test]
fn records_and_offsets_take_effect_together_or_not_at_all() {
    let rig = start();
    let (handle, producer) = (&rig.handle, producer(&rig.handle));
    let member = handle.join_group(JoinGroup::new("g", ["t"])).wait().unwrap();
    write(&producer, 0, "kept");
    write(&producer, 1, "kept too");
    producer.commit_offsets(&member, [position(0, 1)]).wait().unwrap();
    assert!(values(handle, Fetch::new("t", 0, 0)).is_empty());
    producer.commit().wait().unwrap();

    write(&producer, 0, "aborted");
    producer.commit_offsets(&member, [position(0, 2)]).wait().unwrap();
    producer.abort().wait().unwrap();
    write(&producer, 0, "last");
    producer.commit().wait().unwrap();

    assert_eq!(committed_values(handle, 0), ["kept", "last"]);
    assert_eq!(committed_values(handle, 1), ["kept too"]);
    assert_eq!(values(handle, Fetch::new("t", 0, 0).uncommitted()), ["kept", "aborted", "last"]);
    assert_eq!(handle.committed_offsets("g").wait().unwrap(), [position(0, 1)]);
}

#[test]
fn an_offset_that_was_only_ever_aborted_is_not_reported() {
    let rig = start();
    let producer = producer(&rig.handle);
    producer.commit().wait().unwrap();
    producer.commit_offsets(&Membership::outsider("g"), [position(0, 1)]).wait().unwrap();
    producer.abort().wait().unwrap();
    assert_eq!(rig.handle.committed_offsets("g").wait().unwrap(), []);
}

#[test]
fn a_successor_fences_its_predecessor_for_good() {
    let rig = start();
    let old = producer(&rig.handle);
    write(&old, 0, "zombie");
    let new = producer(&rig.handle);
    write(&new, 0, "successor");
    assert_eq!(failure(old.commit()).name(), "PRODUCER_FENCED");
    assert_eq!(failure(old.produce("t", 0, [Record::new("late")])).name(), "INVALID_PRODUCER_EPOCH");
    assert_eq!(failure(old.abort()).name(), "PRODUCER_FENCED");
    new.commit().wait().unwrap();
    assert_eq!(committed_values(&rig.handle, 0), ["successor"]);
}

#[test]
fn after_a_failed_step_only_an_abort_is_accepted() {
    let rig = start();
    let producer = producer(&rig.handle);
    let failing_steps = [(7, 1, "UNKNOWN_TOPIC_OR_PARTITION"), (0, 2 << 20, "MESSAGE_TOO_LARGE")];
    for (partition, size_bytes, error) in failing_steps {
        write(&producer, 0, "half");
        assert_eq!(
            failure(producer.produce("t", partition, [Record::new(vec![0; size_bytes])])).name(),
            error
        );
        assert_eq!(failure(producer.commit()).name(), "INVALID_TXN_STATE");
        assert_eq!(failure(producer.produce("t", 0, [Record::new("more")])).name(), "INVALID_TXN_STATE");
        producer.abort().wait().unwrap();
    }
    write(&producer, 0, "whole");
    producer.commit().wait().unwrap();
    assert_eq!(committed_values(&rig.handle, 0), ["whole"]);
}

#[test]
fn a_dropped_step_finishes_before_the_commit() {
    let rig = start();
    let producer = producer(&rig.handle);
    drop(futures::FutureExt::now_or_never(producer.produce("t", 0, [Record::new("dropped")])));
    producer.clone().commit().wait().unwrap();
    assert_eq!(committed_values(&rig.handle, 0), ["dropped"]);
}

#[test]
fn a_waiting_fetch_is_woken_by_the_commit() {
    let rig = start();
    let producer = producer(&rig.handle);
    write(&producer, 0, "pending");
    let waiting = begun(rig.handle.fetch(Fetch::new("t", 0, 0).wait(FOR_EVER)));
    producer.commit().wait().unwrap();
    assert_eq!(waiting.wait().unwrap().records[0].value, Some("pending".into()));
}
