//! The plain operations of the direct and the JSON door.
//!
//! Each is one or more of Kafka's requests, put to the same handlers that serve the Kafka port. They act on
//! this node alone, and hold no rule of their own.

mod groups;
mod login;
mod records;
mod topics;
mod transactions;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes};
pub use groups::{JoinGroup, Membership};
use kafka_protocol::messages::{FindCoordinatorRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
pub use records::{Fetch, Fetched};
pub use topics::{Metadata, NewTopic, NodeInfo, PartitionInfo, TopicInfo};
pub use transactions::TransactionState;

use crate::api::{self, Caller, Context, Reply, Services};
use crate::protocol::types::{Error, ErrorCode};
use crate::protocol::wire;
use crate::runtime::io::unless;
use crate::shard::Charge;

/// For replicas, and for a coordinator that is loading or completing a transaction.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(20);
const SIZE_BYTES: usize = 4;

pub struct Session {
    ctx: Rc<Context>,
    client_id: &'static str,
    /// The memory that the door holds for the next request already.
    paid: Cell<Option<Charge>>,
}

#[derive(Clone, Copy)]
enum Coordinator {
    Group = 0,
    Transaction = 1,
}

impl Session {
    pub fn new(services: Rc<Services>, caller: Rc<Caller>) -> Self {
        let client_id = if caller.is_in_process { "direct" } else { "json" };
        Self { ctx: Context::new(services, caller), client_id, paid: Cell::default() }
    }

    pub fn prepay(&self, charge: Charge) {
        self.paid.set(Some(charge));
    }

    /// Finishes `work`, but once `gone` comes it waits no longer for records or for a rebalance.
    pub async fn run_until<T>(&self, gone: impl Future, work: impl Future<Output = T>) -> T {
        let mut work = Box::pin(work);
        if let Some(outcome) = unless(gone, &mut work).await {
            return outcome;
        }
        self.ctx.closing.set();
        work.await
    }

    /// Puts `request` to its handler, as a frame of that `version` of Kafka's protocol.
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
            (self.paid.take().unwrap_or_else(|| shard.budget.empty_charge()), Vec::new());
        if size_bytes > charge.permit.units() {
            shard.budget.raise(&mut charge, size_bytes).await;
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
        let answer = match Box::pin(api::dispatch(&self.ctx, request)).await {
            Ok(Reply::Now(answer)) => Ok(Some(answer)),
            Ok(Reply::Later(answer)) => answer.await,
            Err(cause) => Err(cause),
        };
        shard.io.metrics().time_request(R::KEY, shard.io.now() - started);
        // Where the Kafka port would close the connection, and so leave the outcome unknown.
        let answer = answer.map_err(|cause| Error::new(ErrorCode::NetworkException, cause))?;
        let mut reply =
            Bytes::from(answer.expect("every operation asks for a reply").frame.into_chunks().concat());
        reply.advance(SIZE_BYTES);
        ResponseHeader::decode(&mut reply, R::Response::header_version(version))
            .and_then(|_| R::Response::decode(&mut reply, version))
            .map_err(|cause| Error::new(ErrorCode::UnknownServerError, cause))
    }

    /// Waits out a coordinator that is not ready. One on another node is the caller's to find.
    async fn call_coordinator<R: Request + Clone>(
        &self,
        (kind, key): (Coordinator, &str),
        version: i16,
        request: R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, Error> {
        let (shard, deadline) = (&self.ctx.shard, self.ctx.shard.io.now() + PATIENCE);
        loop {
            let reply = self.call(version, request.clone()).await?;
            match ErrorCode::try_from_code(code(&reply)) {
                _ if shard.io.now() >= deadline || shard.stopping.is_set() || self.ctx.closing.is_set() => {
                    return Ok(reply);
                }
                Some(ErrorCode::NotCoordinator) => {
                    let found = self
                        .call(
                            3,
                            FindCoordinatorRequest::default().with_key_type(kind as i8).with_key(text(key)),
                        )
                        .await?;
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
                _ => return Ok(reply),
            }
            shard.io.sleep(RETRY_AFTER).await;
        }
    }
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// The answer to a request that asked about one thing.
fn only<T>(answers: Vec<T>) -> Result<T, Error> {
    answers
        .into_iter()
        .next()
        .ok_or_else(|| Error::new(ErrorCode::UnknownServerError, "the reply holds no answer"))
}

fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

/// `action` completes "... failed", for an error that brings no message.
fn check(code: i16, message: Option<StrBytes>, action: impl FnOnce() -> String) -> Result<(), Error> {
    let Some(code) = ErrorCode::try_from_code(code) else { return Ok(()) };
    Err(match message.filter(|message| !message.is_empty()) {
        Some(message) => Error::new(code, message),
        None => Error::new(code, format!("{} failed", action())),
    })
}
