//! The JSON door: one request a line and one reply a line, in order. A bad line costs only its own reply.

mod lines;
mod messages;

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::select;
use lines::{Line, Lines, MAX_LINE_BYTES};
use messages::Outcome;
pub use messages::{NewRecord, ReadRecord};
use serde_json::Value;

use super::connection::Closing;
use super::socket;
use crate::io::{Accepted, Io, Stream, contain_panic};
use crate::operation::Session;
use crate::shard::{Shard, unless};
use crate::types::{Error, ErrorCode};

/// More than this is parsed or printed on another thread.
const INLINE_BYTES: usize = 32 << 10;

/// `port` is the Kafka port, which `metadata` tells of.
pub async fn serve(shard: Rc<Shard>, accepted: Accepted, port: u16) {
    let (peer, advertised) = (accepted.peer, socket::advertised(&shard, &accepted, port));
    let Ok(stream) = shard.io.adopt(accepted) else { return };
    let session = || Session::new(shard.clone(), advertised.clone(), Some(peer.ip()));
    let reason = match contain_panic(converse(&shard, &stream, session)).await {
        Ok(Err(reason)) => reason,
        Err(cause) => Closing::Panic(cause),
    };
    reason.report(Some(peer));
    socket::linger(&shard, &stream, &reason).await;
}

async fn converse(
    shard: &Shard,
    stream: &Stream,
    new_session: impl Fn() -> Session,
) -> Result<std::convert::Infallible, Closing> {
    let (mut lines, mut pacer) = (Lines::new(shard, stream), shard.io.pacer());
    let max_idle = Duration::from_millis(shard.config.connections_max_idle_ms);
    loop {
        let idle = pin!(shard.io.sleep(max_idle));
        let next = unless(select(pin!(shard.stopping.wait()), idle), lines.next()).await;
        let (id, outcome) =
            match next.ok_or(if shard.stopping.is_set() { Closing::Stopping } else { Closing::Idle })?? {
                Line::Whole(line, charge) => {
                    match offload(&shard.io, line.len(), move || messages::parse(&line)).await {
                        (id, Ok(request)) => {
                            let session = &new_session();
                            session.prepay(charge);
                            // A client that has gone looks like one that has only sent its last line.
                            (id, session.run_until(shard.io.sleep(max_idle), request.perform(session)).await)
                        }
                        (id, Err(error)) => (id, Err(error)),
                    }
                }
                Line::TooLong => (
                    Value::Null,
                    Err(Error::new(
                        ErrorCode::MessageTooLarge,
                        format!("a line may have {MAX_LINE_BYTES} bytes"),
                    )),
                ),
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
