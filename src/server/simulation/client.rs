//! Just enough of a Kafka client. Whatever goes wrong on the way to a broker comes back as `None`.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::TOPIC;
use super::history::History;
use super::member::CLIENT_PORT;
use crate::io::{Flag, Io, Signal, Stream};

const CONNECT_PATIENCE: Duration = Duration::from_millis(300);
const REPLY_PATIENCE: Duration = Duration::from_millis(1500);
const BACKOFF_MS: Range<u64> = 20..300;

/// What all clients share.
pub struct Clients {
    pub io: Io,
    brokers: Vec<IpAddr>,
    pub history: RefCell<History>,
    last_timestamp: Cell<i64>,
    /// Makes every producer write at once.
    pub rush: Signal,
    /// Only retries are sent, so that no new write covers up what a fault has left.
    pub is_lull: Cell<bool>,
    /// Each producer ends after one more write.
    pub winding_down: Flag,
    /// Each consumer ends after one more pass from the start.
    pub reading_back: Flag,
    /// How many have not ended yet.
    pub producers: Cell<usize>,
    pub consumers: Cell<usize>,
}

impl Clients {
    pub fn new(io: Io, brokers: Vec<IpAddr>) -> Self {
        Self {
            last_timestamp: Cell::new(io.wall_ms()),
            io,
            brokers,
            history: RefCell::default(),
            rush: Signal::default(),
            is_lull: Cell::new(false),
            winding_down: Flag::default(),
            reading_back: Flag::default(),
            producers: Cell::new(0),
            consumers: Cell::new(0),
        }
    }

    pub fn pick(&self, range: Range<u64>) -> u64 {
        range.start + self.io.random() as u64 % (range.end - range.start)
    }

    pub fn one_in(&self, count: u64) -> bool {
        self.pick(0..count) == 0
    }

    pub fn any<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.pick(0..choices.len() as u64) as usize]
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.pick(range))
    }

    pub fn unique_timestamp(&self) -> i64 {
        self.last_timestamp.replace(self.last_timestamp.get() + 1)
    }

    /// A producer's wait for something new to write.
    pub async fn think(&self, longest_ms: u64) {
        self.io.timeout(self.millis(0..longest_ms), self.rush.listen()).await;
        self.rush.until(|| !self.is_lull.get()).await;
    }

    pub async fn back_off(&self) {
        self.io.sleep(self.millis(BACKOFF_MS)).await;
    }

    pub async fn connect(&self, host: &str) -> Option<Connection> {
        let stream = self.io.timeout(CONNECT_PATIENCE, self.io.connect(host, CLIENT_PORT)).await?.ok()?;
        Some(Connection { io: self.io.clone(), stream, arrived: BytesMut::new() })
    }

    pub async fn ask_any<R: Request>(&self, version: i16, request: &R) -> Option<R::Response> {
        self.connect(&self.any(&self.brokers).to_string()).await?.call(version, request).await
    }

    pub async fn find_leader(&self, partition: usize, epoch: &mut i32) -> Connection {
        self.find_leader_of(TOPIC, partition, epoch).await
    }

    /// Passes over leaders from before `epoch`, and raises it to that of the one it finds.
    pub async fn find_leader_of(&self, topic: &'static str, partition: usize, epoch: &mut i32) -> Connection {
        loop {
            match self.try_leader(topic, partition, epoch).await {
                Some(connection) => return connection,
                None => self.back_off().await,
            }
        }
    }

    async fn try_leader(&self, topic: &'static str, partition: usize, epoch: &mut i32) -> Option<Connection> {
        let request =
            MetadataRequest::default().with_allow_auto_topic_creation(false).with_topics(Some(vec![
                MetadataRequestTopic::default().with_name(Some(TopicName(topic.into()))),
            ]));
        let reply = self.ask_any(7, &request).await?;
        let state = reply.topics[0].partitions.get(partition).filter(|state| state.leader_epoch >= *epoch)?;
        *epoch = state.leader_epoch;
        self.connect(&reply.brokers.iter().find(|broker| broker.node_id == state.leader_id)?.host).await
    }
}

pub fn topic() -> TopicName {
    TopicName(TOPIC.into())
}

/// Of no use after its first `None`.
pub struct Connection {
    io: Io,
    stream: Stream,
    arrived: BytesMut,
}

impl Connection {
    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> Option<R::Response> {
        self.send(version, request).await?;
        self.receive::<R>(version).await
    }

    pub async fn send<R: Request>(&self, version: i16, request: &R) -> Option<()> {
        let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        let mut frame = BytesMut::zeroed(4);
        header.encode(&mut frame, R::header_version(version)).unwrap();
        request.encode(&mut frame, version).unwrap();
        let size = frame.len() as u32 - 4;
        (&mut frame[..4]).put_u32(size);
        let mut frame = [frame.freeze()];
        while !frame[0].is_empty() {
            let sent = self.io.timeout(REPLY_PATIENCE, self.stream.write(&frame)).await?.ok()?;
            frame[0].advance(sent);
        }
        Some(())
    }

    pub async fn receive<R: Request>(&mut self, version: i16) -> Option<R::Response> {
        let size = self.take(4).await?.get_u32();
        let mut reply = self.take(size as usize).await?;
        ResponseHeader::decode(&mut reply, R::Response::header_version(version)).unwrap();
        Some(R::Response::decode(&mut reply, version).unwrap())
    }

    async fn take(&mut self, count: usize) -> Option<Bytes> {
        while self.arrived.len() < count {
            self.io.timeout(REPLY_PATIENCE, self.stream.readable()).await?.ok()?;
            self.arrived.reserve(self.stream.unread_bytes());
            self.stream.try_read(&mut self.arrived).ok()?.filter(|&read| read > 0)?;
        }
        Some(self.arrived.split_to(count).freeze())
    }
}
