//! Tests of the public API on a real broker. Tests with faults are in `simulation::scenarios::log_storage`.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use tempfile::TempDir;

use super::{AppendListener, CommitListener, LogReader, LogStorage, PartitionStorage};
use crate::embed::Broker;
use crate::embed::blocks::{AppendError, BlockReplica};
use crate::protocol::types::{Error, Offset, Record};
use crate::runtime::blocking::block_on;
use crate::server::operation::NewTopic;
use crate::shard::Sharded;

const TIMEOUT: Duration = Duration::from_secs(60);

fn start(dir: &TempDir) -> Broker {
    Broker::builder(dir.path()).set("shards", 2).start().wait().unwrap()
}

fn open(broker: &Broker) -> PartitionStorage {
    broker.handle().log_storage("log", 1).wait().unwrap()
}

fn fresh() -> (TempDir, Broker, PartitionStorage) {
    let dir = tempfile::tempdir().unwrap();
    let broker = start(&dir);
    broker.handle().create_topic(NewTopic::new("log").partitions(2).log_storage()).wait().unwrap();
    let storage = open(&broker);
    (dir, broker, storage)
}

fn receive<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(TIMEOUT).unwrap()
}

fn send(
    storage: &dyn LogStorage,
    lowest: u64,
    highest: u64,
    data: &[u8],
) -> Receiver<Result<(), AppendError>> {
    let (outcome, outcome_receiver) = channel();
    storage.append(lowest, highest, data, Box::new(move |result| drop(outcome.send(result)))).unwrap();
    outcome_receiver
}

fn commit(storage: &dyn LogStorage, lowest: u64, highest: u64) {
    assert_eq!(receive(&send(storage, lowest, highest, b"data")), Ok(()));
}

fn refusal(outcome_receiver: &Receiver<Result<(), AppendError>>) -> String {
    match receive(outcome_receiver) {
        Err(AppendError::Refused(error)) => error.to_string(),
        other => panic!("{other:?}"),
    }
}

fn rest(reader: &mut LogReader) -> Vec<u64> {
    std::iter::from_fn(|| reader.next_block().wait().unwrap()).map(|block| block.lowest_position).collect()
}

struct RecordingListener(u64, Sender<(u64, String)>);

impl AppendListener for RecordingListener {
    fn on_write(&mut self) {
        self.1.send((self.0, "written".to_owned())).unwrap();
    }

    fn on_outcome(self: Box<Self>, outcome: Result<(), AppendError>) {
        self.1.send((self.0, format!("{outcome:?}"))).unwrap();
    }
}

impl CommitListener for RecordingListener {
    fn on_commit(&self) {
        self.1.send((self.0, "commit".to_owned())).unwrap();
    }

    fn on_close(&self, cause: &Error) {
        self.1.send((self.0, cause.name())).unwrap();
    }
}

#[test]
fn each_block_is_written_then_committed_in_call_order_even_with_its_handle_dropped() {
    let ((_dir, _broker, storage), (tell, told)) = (fresh(), channel());
    let (mut reader, data) =
        (storage.new_reader(), |number: u64| number.to_be_bytes().repeat(number as usize));
    for number in 0..1000 {
        storage
            .append(number, number, &data(number), Box::new(RecordingListener(number, tell.clone())))
            .unwrap();
    }
    drop((storage, tell));
    let (mut written, mut committed) = (0, 0);
    for (number, event) in told {
        let count = if event == "written" { &mut written } else { &mut committed };
        assert_eq!(std::mem::replace(count, number + 1), number);
        assert!(committed <= written && ["written", "Ok(())"].contains(&&*event), "{number}: {event}");
    }
    assert_eq!(committed, 1000);
    (0..1000).for_each(|number| assert_eq!(reader.next_block().wait().unwrap().unwrap().data, data(number)));
    assert_eq!(reader.next_block().wait(), Ok(None));
}

#[test]
fn a_seek_lands_on_the_block_at_or_before_the_position_and_the_end_sees_later_commits() {
    let (_dir, _broker, storage) = fresh();
    let (mut reader, mut sought) = (storage.new_reader(), storage.new_reader());
    sought.seek(25).wait().unwrap();
    assert_eq!(rest(&mut reader), [0; 0]);
    [10, 20, 30].into_iter().for_each(|lowest| commit(&storage, lowest, lowest + 4));
    assert_eq!([rest(&mut reader), rest(&mut sought)], [[10, 20, 30]; 2]);
    for (position, lowest) in
        [(0, 10), (10, 10), (19, 10), (20, 20), (22, 20), (24, 20), (30, 30), (u64::MAX, 30)]
    {
        reader.seek(position).wait().unwrap();
        assert_eq!(rest(&mut reader)[0], lowest, "{position}");
    }
    commit(&storage, 35, u64::MAX);
    assert_eq!(rest(&mut reader), [35]);
}

#[test]
fn a_refused_block_stops_its_handle_until_it_resumes() {
    let (_dir, broker, storage) = fresh();
    commit(&storage, 1, 5);
    commit(&open(&broker), 6, 7);
    let (overlapping, behind) = (send(&storage, 7, 8, b""), send(&storage, 9, 9, b""));
    assert_eq!(refusal(&overlapping), "position 7 is not above the log's highest, 7 (INVALID_RECORD)");
    assert!(refusal(&behind).starts_with("an earlier block failed"));
    assert_eq!(storage.resume().wait(), Ok(Some(7)));
    assert!(refusal(&send(&storage, 8, 8, &vec![0; 2 << 20])).contains("max.message.bytes"));
    assert_eq!(storage.resume().wait(), Ok(Some(7)));
    let reversed = storage.append(9, 8, b"", Box::new(|_| ()));
    assert_eq!(reversed.unwrap_err().name(), "INVALID_RECORD");
    commit(&storage, 8, 8);
    assert_eq!(rest(&mut storage.new_reader()), [1, 6, 8]);
}

#[test]
fn trimming_keeps_the_last_block_so_positions_rise_across_a_restart() {
    let (dir, broker, storage) = fresh();
    let mut overtaken = storage.new_reader();
    assert_eq!(overtaken.next_block().wait(), Ok(None));
    (1..=3).for_each(|position| commit(&storage, position, position));
    let local_transport = broker.handle().local_transport;
    let trim = local_transport.with_replicas(|replicas| async move {
        let replica = BlockReplica::find(&replicas, "log", 1).unwrap();
        let trim = move |owner: std::rc::Rc<_>| async move {
            replica.partition(&owner).unwrap().delete_records(None).await
        };
        replicas.ask(replica.owner, trim).await.unwrap().unwrap()
    });
    assert_eq!(block_on(trim), Ok(Offset(2)));
    assert_eq!(overtaken.next_block().wait().unwrap_err().name(), "OFFSET_OUT_OF_RANGE");
    overtaken.seek(0).wait().unwrap();
    assert_eq!(rest(&mut overtaken), [3]);
    broker.close().wait().unwrap();

    let broker = start(&dir);
    let storage = open(&broker);
    assert!(refusal(&send(&storage, 3, 4, b"")).contains("highest, 3"));
    assert_eq!(rest(&mut storage.new_reader()), [3]);
}

#[test]
fn commit_listeners_hear_until_they_are_removed_or_the_topic_is_deleted() {
    let ((_dir, broker, storage), (tell, told)) = (fresh(), channel());
    let [removed, kept] =
        [0, 1].map(|id| Arc::new(RecordingListener(id, tell.clone())) as Arc<dyn CommitListener>);
    let panicking = Arc::new(|| panic!("a user's mistake"));
    [panicking, removed.clone(), kept].into_iter().for_each(|it| storage.add_commit_listener(it).unwrap());
    commit(&storage, 1, 1);
    assert_eq!([receive(&told).0, receive(&told).0], [0, 1]);
    assert!(storage.remove_commit_listener(&removed) && !storage.remove_commit_listener(&removed));
    drop(storage);
    let storage = open(&broker);
    commit(&storage, 2, 2);
    assert_eq!(receive(&told), (1, "commit".to_owned()));
    broker.handle().delete_topic("log").wait().unwrap();
    assert_eq!(receive(&told), (1, "UNKNOWN_TOPIC_OR_PARTITION".to_owned()));
    assert!(refusal(&send(&storage, 3, 3, b"")).contains("deleted"));
}

#[test]
fn what_is_in_flight_is_bounded_while_a_listener_holds_up_the_rest() {
    let ((_dir, _broker, storage), (release, released)) = (fresh(), channel::<()>());
    let (arrive, arrived) = channel();
    let stuck = move |_| assert!(arrive.send(()).is_ok() && released.recv().is_err());
    storage.append(0, 0, b"", Box::new(stuck)).unwrap();
    receive(&arrived);
    let data = vec![7; 1023 << 10];
    let outcome_receiver: Vec<_> =
        (1..=32).map(|position| send(&storage, position, position, &data)).collect();
    let excess = storage.append(33, 33, b"", Box::new(|_| ()));
    assert_eq!(excess.unwrap_err().name(), "THROTTLING_QUOTA_EXCEEDED");
    assert_eq!(storage.resume().wait(), Ok(Some(32)), "the shard is not held up");
    drop(release);
    assert_eq!(receive(&outcome_receiver[0]), Ok(()));
    commit(&storage, 33, 33);
}

#[test]
fn a_stop_gives_every_append_a_true_outcome_and_tells_commit_listeners() {
    let ((dir, broker, storage), (tell, told)) = (fresh(), channel());
    storage.add_commit_listener(Arc::new(RecordingListener(0, tell))).unwrap();
    commit(&storage, 0, 0);
    let outcome_receiver: Vec<_> =
        (1..500).map(|position| send(&storage, position, position, b"data")).collect();
    broker.close().wait().unwrap();
    assert_eq!(told.iter().last().unwrap().1, "BROKER_NOT_AVAILABLE");
    assert_eq!(storage.append(500, 500, b"", Box::new(|_| ())).unwrap_err().name(), "BROKER_NOT_AVAILABLE");
    assert!(storage.add_commit_listener(Arc::new(|| ())).is_err());
    let broker = start(&dir);
    let stored = rest(&mut open(&broker).new_reader());
    for (position, outcome_receiver) in (1..).zip(&outcome_receiver) {
        assert_eq!(receive(outcome_receiver).is_ok(), stored.contains(&position), "{position}");
    }
}

#[test]
fn blocks_and_ordinary_records_never_share_a_topic() {
    let (_dir, broker, _storage) = fresh();
    let handle = broker.handle();
    assert!(
        handle.produce("log", 1, [Record::new("x")]).wait().unwrap_err().message().contains("LogStorage")
    );
    let producer = handle.transactional_producer("id", TIMEOUT).wait().unwrap();
    assert!(producer.produce("log", 1, [Record::new("x")]).wait().is_err());
    drop(producer.abort().wait());
    assert_eq!(handle.offsets("log", 1).wait(), Ok(0..0));
    handle.create_topic(NewTopic::new("plain")).wait().unwrap();
    for (topic, partition, cause) in
        [("plain", 0, "log.storage"), ("log", 2, "no partition"), ("no", 0, "not exist")]
    {
        assert!(handle.log_storage(topic, partition).wait().err().unwrap().message().contains(cause));
    }
}

#[test]
fn blocks_are_read_found_and_checked_across_skipped_offsets() {
    let (_dir, broker, storage) = fresh();
    let local_transport = broker.handle().local_transport;
    let skip = || {
        let skipped = local_transport.with_replicas(|replicas| async move {
            let replica = BlockReplica::find(&replicas, "log", 1).unwrap();
            let skip = move |owner: std::rc::Rc<_>| async move {
                let lock = replica.partition(&owner).unwrap().lock_for_append().await.unwrap();
                lock.log.skip_lost_offsets(lock.epoch).await
            };
            replicas.ask(replica.owner, skip).await.unwrap().unwrap()
        });
        block_on(skipped).unwrap();
    };
    for position in [10, 20] {
        skip();
        commit(&storage, position, position);
        commit(&storage, position + 1, position + 1);
    }
    skip();
    assert!(refusal(&send(&storage, 21, 21, b"data")).contains("highest, 21"));
    let mut reader = storage.new_reader();
    assert_eq!(rest(&mut reader), [10, 11, 20, 21]);
    for (position, expected) in
        [(0, &[10, 11, 20, 21][..]), (15, &[11, 20, 21]), (20, &[20, 21]), (99, &[21])]
    {
        reader.seek(position).wait().unwrap();
        assert_eq!(rest(&mut reader), expected);
    }
}
