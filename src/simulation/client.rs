//! Just enough of a Kafka client. Whatever goes wrong on the way to a broker comes back as `None`.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::history::{EraId, History, Usurpation};
use super::member::CLIENT_PORT;
use super::plan::{self, Plan, TopicPartition};
use crate::cluster::metadata::Image;
use crate::protocol::types::NodeId;
use crate::runtime::io::{Flag, Io, Signal, Stream};

const CONNECT_PATIENCE: Duration = Duration::from_millis(300);
pub const REPLY_PATIENCE: Duration = Duration::from_millis(1500);
const BACKOFF_MS: Range<u64> = 20..300;

/// What all clients share.
pub struct Clients {
    pub io: Io,
    pub plan: Plan,
    brokers: Vec<IpAddr>,
    /// The newest that any node has. Only the operator looks at it.
    pub image: RefCell<Image>,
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
    pub operators: Cell<usize>,
}

impl Clients {
    pub fn new(io: Io, plan: Plan, brokers: Vec<IpAddr>) -> Self {
        Self {
            last_timestamp: Cell::new(io.wall_ms()),
            io,
            plan,
            brokers,
            image: RefCell::default(),
            history: RefCell::default(),
            rush: Signal::default(),
            is_lull: Cell::new(false),
            winding_down: Flag::default(),
            reading_back: Flag::default(),
            producers: Cell::new(0),
            consumers: Cell::new(0),
            operators: Cell::new(0),
        }
    }

    pub fn pick(&self, range: Range<u64>) -> u64 {
        range.start + self.io.random() as u64 % (range.end - range.start)
    }

    pub fn one_in(&self, count: u64) -> bool {
        self.pick(0..count) == 0
    }

    pub fn any<T: Copy>(&self, choices: &[T]) -> T {
        plan::any(&self.io, choices)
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

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (1..=self.brokers.len() as i32).map(NodeId)
    }

    pub fn any_node(&self) -> NodeId {
        NodeId(1 + self.pick(0..self.brokers.len() as u64) as i32)
    }

    pub async fn connect(&self, node: NodeId) -> Option<Connection> {
        let host = self.brokers[node.0 as usize - 1].to_string();
        let stream = self.io.timeout(CONNECT_PATIENCE, self.io.connect(&host, CLIENT_PORT)).await?.ok()?;
        let (io, arrived) = (self.io.clone(), BytesMut::new());
        Some(Connection { node, patience: REPLY_PATIENCE, io, stream, arrived })
    }

    pub async fn ask_any<R: Request>(&self, version: i16, request: &R) -> Option<R::Response> {
        self.connect(self.any_node()).await?.call(version, request).await
    }

    pub fn era(&self, partition: TopicPartition) -> Option<EraId> {
        self.history.borrow().era_id(partition)
    }

    /// Waits while the partition is between two eras, or before its first.
    pub async fn await_era(&self, partition: TopicPartition) -> EraId {
        loop {
            match self.era(partition) {
                Some(era) => return era,
                None => self.back_off().await,
            }
        }
    }

    /// Call it before a request that only a leader may serve, and call the result if `node` does serve it.
    pub fn expect_leader(
        &self,
        partition: TopicPartition,
        node: NodeId,
        what: &'static str,
    ) -> impl FnOnce() {
        let usurpation = self.era(partition).and_then(|era| {
            let since = *self.history.borrow().deposed.get(&(era, node))?;
            Some(Usurpation { partition, era, node, since, what })
        });
        || self.history.borrow_mut().usurpations.extend(usurpation)
    }
}

pub fn name(topic: &'static str) -> TopicName {
    TopicName(topic.into())
}

/// Of no use after its first `None`.
pub struct Connection {
    pub node: NodeId,
    pub patience: Duration,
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
            let sent = self.io.timeout(self.patience, self.stream.write(&frame)).await?.ok()?;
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

    /// Waits until a reply begins to arrive, or the connection ends. It may be given up at any time.
    pub async fn readable(&self) {
        if self.arrived.is_empty() {
            drop(self.stream.readable().await);
        }
    }

    async fn take(&mut self, count: usize) -> Option<Bytes> {
        while self.arrived.len() < count {
            self.io.timeout(self.patience, self.stream.readable()).await?.ok()?;
            self.arrived.reserve(self.stream.unread_bytes());
            self.stream.try_read(&mut self.arrived).ok()?.filter(|&read| read > 0)?;
        }
        Some(self.arrived.split_to(count).freeze())
    }
}
