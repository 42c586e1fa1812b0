//! One connection to one broker: headers, version negotiation and pipelining.
//!
//! Sending returns a [`PendingRequest`], and responses must be received in the order of sending. The two
//! halves may be used on different threads. Any error other than a broker's error code leaves the connection
//! unusable.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes, VersionRange};

use super::address::in_process_address;
use super::transport::{self, FrameReader, FrameWriter};
use crate::client::{ClientError, ConnectOptions};
use crate::protocol::wire;

/// The broker at the other end.
pub(in crate::client) struct RemoteBroker {
    pub address: String,
    pub options: ConnectOptions,
}

impl RemoteBroker {
    fn io_error(&self, source: io::Error) -> ClientError {
        let address = self.address.clone();
        match source.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                ClientError::TimedOut { address, timeout: self.options.timeout }
            }
            ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
                ClientError::Closed { address }
            }
            ErrorKind::InvalidData => self.protocol_error(source),
            _ => ClientError::Io { address, source },
        }
    }

    pub fn protocol_error(&self, problem: impl Display) -> ClientError {
        ClientError::Protocol { address: self.address.clone(), problem: problem.to_string() }
    }
}

/// A request that has been sent, and whose response is yet to be read.
#[must_use]
pub struct PendingRequest<R> {
    correlation_id: i32,
    pub(in crate::client) version: i16,
    request: PhantomData<fn() -> R>,
}

pub struct BrokerConnection {
    pub sender: RequestSender,
    pub receiver: ResponseReceiver,
    /// When to log in again, if the session has a lifetime.
    pub(super) renew_login_at: Option<Instant>,
}

impl BrokerConnection {
    /// Connects to `HOST:PORT` and learns which versions the broker speaks.
    pub fn open(address: &str, options: &ConnectOptions) -> Result<Self, ClientError> {
        let (writer, reader) = transport::open(address, options)
            .map_err(|source| ClientError::Connect { address: address.to_owned(), source })?;
        let peer = Arc::new(RemoteBroker { address: address.to_owned(), options: options.clone() });
        // Every broker supports version 0.
        let versions = BTreeMap::from([(ApiVersionsRequest::KEY, VersionRange { min: 0, max: 0 })]);
        let mut connection = Self {
            sender: RequestSender { peer: peer.clone(), frames: writer, versions, next_correlation_id: 0 },
            receiver: ResponseReceiver { peer, frames: reader },
            renew_login_at: None,
        };
        let response = connection.call(&ApiVersionsRequest::default())?;
        ClientError::check(response.error_code, None, || format!("asking {address:?} for its versions"))?;
        for api in response.api_keys {
            let range = VersionRange { min: api.min_version, max: api.max_version };
            connection.sender.versions.insert(api.api_key, range);
        }
        if let Some(login) = options.login.as_ref().filter(|_| address != in_process_address()) {
            connection.authenticate(login)?;
        }
        Ok(connection)
    }

    /// Sends a request and waits for its response. No other may be pending.
    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        self.renew_login_if_due()?;
        let pending = self.sender.send(request)?;
        self.receiver.receive(pending)
    }

    pub(in crate::client) fn protocol_error(&self, problem: impl Display) -> ClientError {
        self.receiver.peer.protocol_error(problem)
    }
}

pub struct RequestSender {
    pub(in crate::client) peer: Arc<RemoteBroker>,
    frames: FrameWriter,
    versions: BTreeMap<i16, VersionRange>,
    next_correlation_id: i32,
}

impl RequestSender {
    /// Sends a request at the newest version that both sides speak.
    pub fn send<R: Request>(&mut self, request: &R) -> Result<PendingRequest<R>, ClientError> {
        let version = self.version::<R>()?;
        let mut body = Vec::new();
        request.encode(&mut body, version).map_err(|error| self.peer.protocol_error(error))?;
        self.send_parts(version, &[&body])
    }

    /// The newest version of `R` that both sides speak.
    pub(in crate::client) fn version<R: Request>(&self) -> Result<i16, ClientError> {
        let shared = self.versions.get(&R::KEY).map(|theirs| theirs.intersect(&R::VERSIONS));
        shared.filter(|range| !range.is_empty()).map(|range| range.max).ok_or_else(|| {
            let api = ApiKey::try_from(R::KEY).expect("a request type has a known key");
            self.peer.protocol_error(format_args!("it offers no version of {api:?} in {}", R::VERSIONS))
        })
    }

    /// Sends an encoded body straight from the caller's buffers.
    pub(in crate::client) fn send_parts<R: Request>(
        &mut self,
        version: i16,
        body: &[&[u8]],
    ) -> Result<PendingRequest<R>, ClientError> {
        let correlation_id = self.next_correlation_id;
        self.next_correlation_id = correlation_id.wrapping_add(1);
        let mut head = Vec::new();
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(correlation_id)
            .with_client_id(Some(StrBytes::from_string(self.peer.options.client_id.clone())))
            .encode(&mut head, R::header_version(version))
            .map_err(|error| self.peer.protocol_error(error))?;
        self.frames.write(&[&[&head[..]], body].concat()).map_err(|error| self.peer.io_error(error))?;
        Ok(PendingRequest { correlation_id, version, request: PhantomData })
    }
}

pub struct ResponseReceiver {
    pub(in crate::client) peer: Arc<RemoteBroker>,
    frames: FrameReader,
}

impl ResponseReceiver {
    /// Reads the next response, which must be the one for `pending`.
    pub fn receive<R: Request>(&mut self, pending: PendingRequest<R>) -> Result<R::Response, ClientError> {
        let mut frame = self.frames.read().map_err(|error| self.read_error(error, pending.correlation_id))?;
        let malformed = |error| self.peer.protocol_error(format_args!("a reply is malformed: {error}"));
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(pending.version))
            .map_err(malformed)?;
        if header.correlation_id != pending.correlation_id {
            return Err(self.peer.protocol_error(format_args!(
                "the reply to request {} came where the one to request {} was due",
                header.correlation_id, pending.correlation_id
            )));
        }
        wire::check_response(R::KEY, pending.version, &frame)
            .map_err(|error| self.peer.protocol_error(error))?;
        R::Response::decode(&mut frame, pending.version).map_err(malformed)
    }

    /// A broker rejects an unauthenticated client by closing the connection at the first request after
    /// ApiVersions.
    fn read_error(&self, error: io::Error, correlation_id: i32) -> ClientError {
        match self.peer.io_error(error) {
            ClientError::Closed { address } if correlation_id == 1 && self.peer.options.login.is_none() => {
                let hint = "the broker closed it at the first request; \
                            if the port needs a login, give a client configuration";
                ClientError::Io { address, source: io::Error::other(hint) }
            }
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::Duration;

    use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
    use kafka_protocol::protocol::Message;

    use super::*;
    use crate::client::mock;

    fn failure_of_metadata_call(script: impl FnOnce(&mut mock::Broker) + Send) -> String {
        mock::with_broker::<MetadataRequest, _>(12, script, |mut connection| {
            connection.call(&MetadataRequest::default()).unwrap_err().to_string()
        })
    }

    #[test]
    fn a_port_where_nothing_listens_is_named() {
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let address = socket.local_addr().unwrap().as_socket().unwrap().to_string();
        let error = BrokerConnection::open(&address, &ConnectOptions::default()).err().unwrap();
        assert!(error.to_string().starts_with(&format!("cannot connect to {address:?}")), "{error}");
    }

    #[test]
    fn a_silent_broker_times_out() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let options = ConnectOptions { timeout: Duration::from_millis(10), ..ConnectOptions::default() };
        let outcome = BrokerConnection::open(&listener.local_addr().unwrap().to_string(), &options);
        assert!(matches!(outcome, Err(ClientError::TimedOut { .. })));
    }

    #[test]
    fn pipelined_requests_use_the_newest_shared_version_and_are_answered_in_order() {
        let script = |broker: &mut mock::Broker| {
            let headers = [broker.read::<MetadataRequest>().0, broker.read::<MetadataRequest>().0];
            for (header, mark) in headers.iter().zip(1..) {
                assert_eq!(header.request_api_version, MetadataRequest::VERSIONS.max);
                broker.respond(header, &MetadataResponse::default().with_throttle_time_ms(mark));
            }
        };
        let marks = mock::with_broker::<MetadataRequest, _>(99, script, |mut connection| {
            let all_pending = [(); 2].map(|()| connection.sender.send(&MetadataRequest::default()).unwrap());
            all_pending.map(|pending| connection.receiver.receive(pending).unwrap().throttle_time_ms)
        });
        assert_eq!(marks, [1, 2]);
    }

    #[test]
    fn a_response_to_another_request_is_rejected() {
        let error = failure_of_metadata_call(|broker| {
            let header = broker.read::<MetadataRequest>().0.with_correlation_id(77);
            broker.respond(&header, &MetadataResponse::default());
        });
        assert!(error.contains("request 77"), "{error}");
    }

    #[test]
    fn oversized_truncated_and_empty_responses_are_errors() {
        let cases: [(&[u8], &str); 3] =
            [(b"HTTP", "over the limit"), (&[0, 0, 0, 9, 1], "closed"), (&[0, 0, 0, 0], "malformed")];
        for (response, expected) in cases {
            let error = failure_of_metadata_call(|broker| {
                broker.read::<MetadataRequest>();
                broker.socket.write_all(response).unwrap();
            });
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_response_that_announces_billions_of_elements_is_an_error() {
        let error = failure_of_metadata_call(|broker| {
            let id = broker.read::<MetadataRequest>().0.correlation_id.to_be_bytes();
            let (no_tags, throttle_time, count) = ([0], [0; 4], [0xff, 0xff, 0xff, 0xff, 0x0f]);
            broker
                .socket
                .write_all(&[&[0, 0, 0, 14][..], &id, &no_tags, &throttle_time, &count].concat())
                .unwrap();
        });
        assert!(error.contains("response is malformed: brokers runs past the end"), "{error}");
    }

    #[test]
    fn a_request_that_the_broker_lacks_is_named() {
        let error = mock::with_broker::<ApiVersionsRequest, _>(
            0,
            |_| (),
            |mut connection| connection.call(&MetadataRequest::default()).unwrap_err().to_string(),
        );
        assert!(error.contains("no version of Metadata"), "{error}");
    }
}
