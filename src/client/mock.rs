//! A scripted broker on loopback, for tests.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, decode_request_header_from_buffer};

use super::{BrokerConnection, ConnectOptions, TopicMetadata};
use crate::protocol::types::{TopicId, TopicName};

pub struct Broker {
    pub socket: TcpStream,
}

impl Broker {
    /// Takes the next connection, and offers it each API key up to its version.
    pub fn accept(listener: &TcpListener, offers: &[(i16, i16)]) -> Self {
        let mut broker = Self { socket: listener.accept().unwrap().0 };
        let (header, _) = broker.read::<ApiVersionsRequest>();
        let apis =
            offers.iter().map(|&(key, max)| ApiVersion::default().with_api_key(key).with_max_version(max));
        broker.respond(&header, &ApiVersionsResponse::default().with_api_keys(apis.collect()));
        broker
    }

    pub fn read<R: Request>(&mut self) -> (RequestHeader, R) {
        let mut size = [0; 4];
        self.socket.read_exact(&mut size).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.socket.read_exact(&mut frame).unwrap();
        let mut frame = Bytes::from(frame);
        let header = decode_request_header_from_buffer(&mut frame).unwrap();
        assert_eq!(header.request_api_key, R::KEY);
        let request = R::decode(&mut frame, header.request_api_version).unwrap();
        assert!(frame.is_empty(), "bytes follow the request");
        (header, request)
    }

    pub fn respond<R: Encodable + HeaderVersion>(&mut self, request: &RequestHeader, response: &R) {
        let version = request.request_api_version;
        let header = ResponseHeader::default().with_correlation_id(request.correlation_id);
        let mut frame = Vec::new();
        header.encode(&mut frame, R::header_version(version)).unwrap();
        response.encode(&mut frame, version).unwrap();
        self.socket.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat()).unwrap();
    }
}

/// Runs `client` against a broker that offers `R` up to `max_version` and then follows `script`.
pub fn with_broker<R: Request, T>(
    max_version: i16,
    script: impl FnOnce(&mut Broker) + Send,
    client: impl FnOnce(BrokerConnection) -> T,
) -> T {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::scope(|scope| {
        scope.spawn(|| script(&mut Broker::accept(&listener, &[(R::KEY, max_version)])));
        client(BrokerConnection::open(&address, &ConnectOptions::default()).unwrap())
    })
}

pub fn topic() -> TopicMetadata {
    TopicMetadata {
        name: TopicName::new("events").unwrap(),
        id: TopicId(uuid::Uuid::from_u128(7)),
        leaders: Default::default(),
    }
}
