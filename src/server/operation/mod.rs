//! The operations of the in-process API and the JSON listener.
//!
//! Each operation sends one or more Kafka requests to the handlers that also serve the Kafka listeners.
//! Operations act on this node only, and add no rules of their own.

mod authentication;
mod groups;
mod records;
mod topics;
mod transactions;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

pub use authentication::Credentials;
use bytes::{Buf, Bytes};
pub use groups::{JoinGroup, Membership};
use kafka_protocol::messages::{FindCoordinatorRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
pub use records::{Fetch, Fetched};
pub use topics::{Metadata, NewTopic, NodeInfo, PartitionInfo, TopicInfo};
pub use transactions::ProducerTransactionState;

use crate::api::{self, ClientInfo, ConnectionContext, HandlerResponse, Services};
use crate::protocol::types::{Error, ErrorCode};
use crate::protocol::wire;
use crate::runtime::io::unless;
use crate::shard::MemoryCharge;

/// How long to wait for replication, or for a coordinator that is loading or completing a transaction.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(20);
const SIZE_BYTES: usize = 4;

pub struct OperationSession {
    ctx: Rc<ConnectionContext>,
    client_id: &'static str,
    /// Request memory that the listener has already reserved for the next request.
    reserved: Cell<Option<MemoryCharge>>,
}

#[derive(Clone, Copy)]
enum CoordinatorType {
    Group = 0,
    Transaction = 1,
}

impl OperationSession {
    pub fn new(services: Rc<Services>, client: Rc<ClientInfo>) -> Self {
        let client_id = if client.is_in_process { "direct" } else { "json" };
        Self { ctx: ConnectionContext::new(services, client), client_id, reserved: Cell::default() }
    }

    pub fn use_reserved_memory(&self, charge: MemoryCharge) {
        self.reserved.set(Some(charge));
    }

    /// Runs `work` to completion. Once `gone` completes, `work` stops waiting for records or for a rebalance.
    pub async fn run_until<T>(&self, gone: impl Future, work: impl Future<Output = T>) -> T {
        let mut work = Box::pin(work);
        if let Some(outcome) = unless(gone, &mut work).await {
            return outcome;
        }
        self.ctx.closing.set();
        work.await
    }

    /// Encodes `request` at `version`, dispatches it to its handler, and decodes the response.
    async fn call<R: Request>(&self, version: i16, request: R) -> Result<R::Response, Error> {
        let (shard, invalid) =
            (&self.ctx.shard, |cause: &dyn std::fmt::Display| Error::new(ErrorCode::InvalidRequest, cause));
        let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        let size_bytes = request.compute_size(version).map_err(|cause| invalid(&cause))?;
        if size_bytes > shard.config.request_max_bytes {
            let limit = shard.config.request_max_bytes;
            return Err(Error::new(
                ErrorCode::MessageTooLarge,
                format!("{size_bytes} bytes exceed socket.request.max.bytes, {limit}"),
            ));
        }
        let (mut charge, mut frame) =
            (self.reserved.take().unwrap_or_else(|| shard.budget.empty_charge()), Vec::new());
        if size_bytes > charge.permit.units() {
            shard.budget.grow_charge(&mut charge, size_bytes).await;
        }
        let header = header.with_client_id(Some(self.client_id.into()));
        frame.reserve(header.compute_size(R::header_version(version)).unwrap_or_default() + size_bytes);
        header
            .encode(&mut frame, R::header_version(version))
            .and_then(|()| request.encode(&mut frame, version))
            .map_err(|cause| invalid(&cause))?;
        drop(request);

        let request = wire::parse_request(frame.into()).map_err(|cause| invalid(&cause))?;
        if api::may_wait_long(request.head.api) {
            charge.end_overdraft();
        }
        let started = shard.io.now();
        let handled = match Box::pin(api::dispatch(&self.ctx, request)).await {
            Ok(HandlerResponse::Now(handled)) => Ok(Some(handled)),
            Ok(HandlerResponse::Later(handled)) => handled.await,
            Err(cause) => Err(cause),
        };
        shard.io.metrics().time_request(R::KEY, shard.io.now() - started);
        // A Kafka listener would close the connection on this error, so the request's result is unknown.
        let handled = handled.map_err(|cause| Error::new(ErrorCode::NetworkException, cause))?;
        let mut response =
            Bytes::from(handled.expect("every operation asks for a response").frame.into_chunks().concat());
        response.advance(SIZE_BYTES);
        ResponseHeader::decode(&mut response, R::Response::header_version(version))
            .and_then(|_| R::Response::decode(&mut response, version))
            .map_err(|cause| Error::new(ErrorCode::UnknownServerError, cause))
    }

    /// Retries while the coordinator is not ready. If the coordinator is on another node, fails with
    /// `NOT_COORDINATOR`.
    async fn call_coordinator<R: Request + Clone>(
        &self,
        (kind, key): (CoordinatorType, &str),
        version: i16,
        request: R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, Error> {
        let (shard, deadline) = (&self.ctx.shard, self.ctx.shard.io.now() + REQUEST_TIMEOUT);
        loop {
            let response = self.call(version, request.clone()).await?;
            match ErrorCode::try_from_code(code(&response)) {
                _ if shard.io.now() >= deadline || shard.stopping.is_set() || self.ctx.closing.is_set() => {
                    return Ok(response);
                }
                Some(ErrorCode::NotCoordinator) => {
                    let found = self
                        .call(
                            3,
                            FindCoordinatorRequest::default().with_key_type(kind as i8).with_key(text(key)),
                        )
                        .await?;
                    if found.error_code != 0 && self.ctx.services.replicas.lacks_lease() {
                        return Ok(response);
                    }
                    check(found.error_code, found.error_message, || {
                        format!("finding the coordinator of {key:?}")
                    })?;
                    if found.node_id.0 != shard.identity().node.0 {
                        return Err(Error::new(
                            ErrorCode::NotCoordinator,
                            format!("node {} coordinates {key:?}", found.node_id.0),
                        ));
                    }
                }
                Some(
                    ErrorCode::CoordinatorLoadInProgress
                    | ErrorCode::ConcurrentTransactions
                    | ErrorCode::UnstableOffsetCommit,
                ) => {}
                _ => return Ok(response),
            }
            shard.io.sleep(RETRY_AFTER).await;
        }
    }
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// The single result of a request that asked about one item.
fn single_result<T>(results: Vec<T>) -> Result<T, Error> {
    results
        .into_iter()
        .next()
        .ok_or_else(|| Error::new(ErrorCode::UnknownServerError, "the response holds no result"))
}

fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

/// Turns an error code into an error. If the response has no message, the message is "`action` failed".
fn check(code: i16, message: Option<StrBytes>, action: impl FnOnce() -> String) -> Result<(), Error> {
    let Some(code) = ErrorCode::try_from_code(code) else { return Ok(()) };
    Err(match message.filter(|message| !message.is_empty()) {
        Some(message) => Error::new(code, message),
        None => Error::new(code, format!("{} failed", action())),
    })
}
