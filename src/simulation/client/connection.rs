//! A connection to a broker in Kafka's protocol. A network error or a timeout is returned as `None`.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::protocol::types::NodeId;
use crate::runtime::io::{Io, Stream};

pub const RESPONSE_TIMEOUT: Duration = Duration::from_millis(1500);
const READ_BYTES: usize = 4 << 10;

/// Must be discarded once any method has returned `None`.
pub struct SimConnection {
    pub node: NodeId,
    pub timeout: Duration,
    io: Io,
    stream: Stream,
    received: BytesMut,
}

impl SimConnection {
    pub fn new(io: Io, node: NodeId, stream: Stream) -> Self {
        Self { node, timeout: RESPONSE_TIMEOUT, io, stream, received: BytesMut::new() }
    }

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
            let sent = self.io.timeout(self.timeout, self.stream.write(&frame)).await?.ok()?;
            frame[0].advance(sent);
        }
        Some(())
    }

    pub async fn receive<R: Request>(&mut self, version: i16) -> Option<R::Response> {
        let size = self.take(4).await?.get_u32();
        let mut response = self.take(size as usize).await?;
        ResponseHeader::decode(&mut response, R::Response::header_version(version)).unwrap();
        Some(R::Response::decode(&mut response, version).unwrap())
    }

    /// Waits until a response begins to arrive or the connection closes. Safe to cancel.
    pub async fn readable(&mut self) {
        if self.received.is_empty() {
            self.received.reserve(READ_BYTES);
            drop(self.stream.read(&mut self.received).await);
        }
    }

    async fn take(&mut self, count: usize) -> Option<Bytes> {
        while self.received.len() < count {
            self.received.reserve(READ_BYTES);
            let read = self.io.timeout(self.timeout, self.stream.read(&mut self.received)).await?;
            read.ok().filter(|&read| read > 0)?;
        }
        Some(self.received.split_to(count).freeze())
    }
}
