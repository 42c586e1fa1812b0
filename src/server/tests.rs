//! Tests that run a whole broker in this process, for behaviour that cannot be observed from outside.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    ApiVersionsRequest, FetchRequest, MetadataRequest, ProduceRequest, RequestHeader, ResponseHeader,
    TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::{BrokerServer, ServerEvent};
use crate::api::CLIENT_THAT_PANICS;
use crate::config::{BrokerConfig, ConfigSources};
use crate::protocol::record::{BatchBuilder, Codec};
use crate::runtime::io::{Io, RuntimeError, ShardThread, Tap, ThreadOptions, oneshot};

/// With two shards, each owns one of them; so every fetch of both crosses shards.
const PARTITIONS: i32 = 2;

fn claim(dir: &Path, fetch_mode: &str) -> BrokerServer {
    let flags =
        [("data-dir", dir.to_str().unwrap()), ("listen", "127.0.0.1:0"), ("shards", "2"), ("cpus", "none")];
    let sources = ConfigSources {
        flags: flags.map(|(name, value)| (name.to_owned(), value.to_owned())).to_vec(),
        sets: vec![format!("fetch.mode={fetch_mode}"), format!("num.partitions={PARTITIONS}")],
        ..ConfigSources::default()
    };
    BrokerServer::claim(BrokerConfig::load(&sources).unwrap().0, true).unwrap()
}

fn with_broker<T>(dir: &Path, fetch_mode: &str, tap: &Tap, test: impl FnOnce(SocketAddr) -> T) -> T {
    let mut broker = claim(dir, fetch_mode);
    broker.options.tap = Some(tap.clone());
    let (reporter, (ready, address)) = (broker.reporter(), mpsc::channel());
    let running = thread::spawn(move || {
        broker.run(
            |_| unreachable!("it has no admin listener"),
            |info| ready.send(info.address.unwrap()).unwrap(),
        )
    });
    let result = test(address.recv().unwrap());
    reporter.request_stop();
    running.join().unwrap().unwrap();
    result
}

/// `None` if the broker closes the connection.
fn call<R: Request>(
    socket: &mut TcpStream,
    client: &'static str,
    version: i16,
    request: &R,
) -> Option<R::Response> {
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let mut frame = BytesMut::new();
    header.with_client_id(Some(client.into())).encode(&mut frame, R::header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap();
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).unwrap();

    let mut size = [0; 4];
    socket.read_exact(&mut size).ok()?;
    let mut response = vec![0; u32::from_be_bytes(size) as usize];
    socket.read_exact(&mut response).unwrap();
    let mut response = Bytes::from(response);
    ResponseHeader::decode(&mut response, R::Response::header_version(version)).unwrap();
    Some(R::Response::decode(&mut response, version).unwrap())
}

fn topic() -> TopicName {
    TopicName("t".into())
}

/// Small and large batches to every partition. Returns their total size.
fn produce(address: SocketAddr) -> usize {
    let socket = &mut TcpStream::connect(address).unwrap();
    let create = MetadataRequest::default()
        .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(topic()))]));
    call(socket, "test", 7, &create).unwrap();
    let mut total_bytes = 0;
    for (index, value_bytes) in
        (0..PARTITIONS).flat_map(|index| [10, 5000, 200_000].map(|bytes| (index, bytes)))
    {
        let mut batch = BatchBuilder::new(Codec::None);
        batch.push(1, None, Some(&vec![7; value_bytes]), &[]);
        let batch = batch.finish().unwrap().into_bytes();
        total_bytes += batch.len();
        let partition = PartitionProduceData::default().with_index(index).with_records(Some(batch));
        let data = TopicProduceData::default().with_name(topic()).with_partition_data(vec![partition]);
        let response =
            call(socket, "test", 7, &ProduceRequest::default().with_acks(-1).with_topic_data(vec![data]))
                .unwrap();
        assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
    }
    total_bytes
}

/// Fetches all partitions in one request. Returns the size of the records.
fn fetch(address: SocketAddr) -> usize {
    let partition = |index| FetchPartition::default().with_partition(index).with_partition_max_bytes(1 << 20);
    let wanted =
        FetchTopic::default().with_topic(topic()).with_partitions((0..PARTITIONS).map(partition).collect());
    let request = FetchRequest::default().with_topics(vec![wanted]);
    let response = call(&mut TcpStream::connect(address).unwrap(), "test", 11, &request).unwrap();
    response.responses[0].partitions.iter().map(|partition| partition.records.as_ref().unwrap().len()).sum()
}

/// The share of the fetched bytes that were sent straight from a disk buffer: first for cached data, then
/// after a restart.
fn shares_sent_from_the_logs_buffers(fetch_mode: &str) -> [f64; 2] {
    let (dir, hot, cold) = (tempfile::tempdir().unwrap(), Tap::default(), Tap::default());
    let (produced, fetched) =
        with_broker(dir.path(), fetch_mode, &hot, |address| (produce(address), fetch(address)));
    assert_eq!(fetched, produced);
    assert_eq!(with_broker(dir.path(), fetch_mode, &cold, fetch), produced);
    [hot, cold].map(|tap| tap.bytes_sent_from_disk_buffers() as f64 / produced as f64)
}

#[test]
fn every_fetched_byte_reaches_the_socket_in_the_logs_own_buffer() {
    assert_eq!(shares_sent_from_the_logs_buffers("zero-copy"), [1.0, 1.0]);
}

#[test]
fn the_same_check_fails_in_copy_mode() {
    assert_eq!(shares_sent_from_the_logs_buffers("copy"), [0.0, 0.0]);
}

#[test]
fn a_panic_in_a_handler_ends_only_its_connection() {
    with_broker(tempfile::tempdir().unwrap().path(), "zero-copy", &Tap::default(), |address| {
        // Two of each, so that both shards have a victim and a bystander.
        let mut sockets = [(); 4].map(|()| TcpStream::connect(address).unwrap());
        let (victims, bystanders) = sockets.split_at_mut(2);
        for victim in victims {
            assert!(call(victim, CLIENT_THAT_PANICS, 0, &ApiVersionsRequest::default()).is_none());
        }
        for bystander in bystanders {
            assert_eq!(call(bystander, "test", 0, &ApiVersionsRequest::default()).unwrap().error_code, 0);
        }
    });
}

#[test]
fn a_background_task_that_dies_is_reported_as_a_terminal_failure() {
    let (failures, failure) = mpsc::channel();
    let on_failure = move |error: RuntimeError| failures.send(error.to_string()).unwrap();
    let main = |io: Io| async move {
        let (alive, dead) = oneshot::channel::<()>();
        io.spawn("retention", async move {
            let _alive = alive;
            panic!("out of order");
        });
        dead.await.unwrap_err();
    };
    ShardThread::spawn("shard".into(), ThreadOptions::default(), on_failure, main).unwrap().join();
    assert_eq!(failure.try_recv().unwrap(), "the retention task panicked: out of order");
}

#[test]
fn a_terminal_failure_stops_the_broker_with_its_cause() {
    let dir = tempfile::tempdir().unwrap();
    let broker = claim(dir.path(), "zero-copy");
    let reporter = broker.reporter();
    let result = broker.run(
        |_| unreachable!("it has no admin listener"),
        |_| reporter.report(ServerEvent::Failed(RuntimeError::Panic("it died".into()).into())),
    );
    assert_eq!(result.unwrap_err().to_string(), "it died");
}
