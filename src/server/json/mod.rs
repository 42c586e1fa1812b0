//! The JSON door: one request a line and one reply a line, in order. A bad line costs only its own reply.

mod lines;
pub(super) mod messages;

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use lines::{Line, Lines, MAX_LINE_BYTES};
use messages::Outcome;
pub use messages::ReadRecord;
use serde_json::Value;

use super::connection::{self, Closing, MAX_STRANGER_BYTES};
use super::listener::ListenerId;
use super::operation::Session;
use super::socket;
use crate::api::{Caller, Services};
use crate::protocol::types::{Error, ErrorCode};
use crate::runtime::io::unless;
use crate::runtime::io::{Accepted, Io, Stream};
use crate::runtime::metrics::Counter;

/// More than this is parsed or printed on another thread.
const INLINE_BYTES: usize = 32 << 10;

/// `port` is the Kafka port, which `metadata` tells of.
pub async fn serve(services: &Rc<Services>, accepted: Accepted, port: u16) {
    let (shard, peer) = (&services.shard, accepted.peer);
    let Some((stream, caller)) = ListenerId::Json.admit(shard, accepted, port).await else { return };
    let conversation = converse(services, &stream, &caller).map(|Err(reason)| reason);
    let reason = connection::guard(shard, &caller, pin!(conversation)).await;
    reason.report(shard, Some(peer));
    socket::linger(shard, &stream, &reason).await;
}

async fn converse(
    services: &Rc<Services>,
    stream: &Stream,
    caller: &Rc<Caller>,
) -> Result<Infallible, Closing> {
    let shard = &services.shard;
    let (mut lines, mut pacer) = (Lines::new(shard, stream), shard.io.pacer());
    let max_idle = Duration::from_millis(shard.config.connections_max_idle_ms);
    loop {
        caller.check_tries()?;
        let max_bytes = if caller.is_known() { MAX_LINE_BYTES } else { MAX_STRANGER_BYTES };
        let next = async {
            caller.sit_out_pause(shard).await;
            shard.io.timeout(max_idle, lines.next(max_bytes)).await.ok_or(Closing::Idle)?
        };
        let (id, outcome) = match unless(shard.stopping.wait(), next).await.ok_or(Closing::Stopping)?? {
            Line::Whole(line, charge) => {
                shard.io.metrics().add(Counter::ReceivedBytes, line.len());
                match offload(&shard.io, line.len(), move || messages::parse(&line)).await {
                    (id, Ok(request)) => {
                        let session = &Session::new(services.clone(), caller.clone());
                        session.prepay(charge);
                        // A client that has gone looks like one that has only sent its last line.
                        (id, session.run_until(shard.io.sleep(max_idle), request.perform(session)).await)
                    }
                    (id, Err(error)) => (id, Err(error)),
                }
            }
            Line::TooLong => {
                let when = if caller.is_known() { "" } else { " before a login" };
                (
                    Value::Null,
                    Err(Error::new(
                        ErrorCode::MessageTooLarge,
                        format!("a line may have {max_bytes} bytes{when}"),
                    )),
                )
            }
        };
        let size_bytes = outcome.as_ref().map_or(0, Outcome::size_bytes);
        let mut held = shard.budget.replies.overdraw(size_bytes);
        let reply = offload(&shard.io, size_bytes, move || messages::print(id, outcome)).await;
        held.resize(reply.len());
        socket::write_all(shard, stream, vec![reply.into()]).await?;
        pacer.pace().await;
    }
}

async fn offload<T: Send + 'static>(
    io: &Io,
    size_bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if size_bytes > INLINE_BYTES { io.compute(work).await } else { work() }
}
