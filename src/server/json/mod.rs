//! The JSON listener: one request per line and one response per line, in order. An invalid line gets an error
//! response, and the connection stays open.

mod dispatch;
mod lines;
pub(super) mod messages;

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use lines::{Line, LineReader, MAX_LINE_BYTES};
use messages::JsonResponse;
pub use messages::ReadRecord;

use super::close_reason::CloseReason;
use super::connection;
use super::listener::ListenerId;
use super::operation::OperationSession;
use super::socket;
use crate::api::{ClientInfo, Services};
use crate::protocol::types::{Error, ErrorCode};
use crate::runtime::io::{AcceptedSocket, Io, Stream, unless};
use crate::runtime::metrics::Counter;

/// More than this is parsed or printed on another thread.
const INLINE_BYTES: usize = 32 << 10;

/// `port` is the Kafka listener's port, which `metadata` responses advertise.
pub async fn serve(services: &Rc<Services>, accepted: AcceptedSocket, port: u16) {
    let (shard, peer) = (&services.shard, accepted.peer);
    let Some((stream, client)) = ListenerId::Json.establish(shard, accepted, port).await else { return };
    let request_loop = process_requests(services, &stream, &client).map(|Err(reason)| reason);
    let reason = connection::run_guarded(shard, &client, pin!(request_loop)).await;
    reason.report(shard, Some(peer));
    socket::linger(shard, &stream, &reason).await;
}

async fn process_requests(
    services: &Rc<Services>,
    stream: &Stream,
    client: &Rc<ClientInfo>,
) -> Result<Infallible, CloseReason> {
    let shard = &services.shard;
    let (mut lines, mut pacer) = (LineReader::new(shard, stream), shard.io.pacer());
    let max_idle = Duration::from_millis(shard.config.connections_max_idle_ms);
    loop {
        client.check_no_failed_authentication()?;
        let max_bytes = client.pre_auth_limit().unwrap_or(MAX_LINE_BYTES);
        let next = async {
            client.wait_while_throttled(shard).await;
            shard.io.timeout(max_idle, lines.next(max_bytes)).await.ok_or(CloseReason::Idle)?
        };
        let (id, result) = match unless(shard.stopping.wait(), next).await.ok_or(CloseReason::Stopping)?? {
            Line::Whole(line, charge) => {
                shard.io.metrics().add(Counter::ReceivedBytes, line.len());
                match offload(&shard.io, line.len(), move || messages::parse(&line)).await {
                    (id, Ok(request)) => {
                        let session = &OperationSession::new(services.clone(), client.clone());
                        session.use_reserved_memory(charge);
                        // A client that has disconnected looks like one that has only closed its write side,
                        // so bound the wait by the idle timeout.
                        (id, session.run_until(shard.io.sleep(max_idle), request.perform(session)).await)
                    }
                    (id, Err(error)) => (id, Err(error)),
                }
            }
            Line::TooLong => {
                let when = if client.is_authenticated() { "" } else { " before authentication" };
                (
                    None,
                    Err(Error::new(
                        ErrorCode::MessageTooLarge,
                        format!("a line may have {max_bytes} bytes{when}"),
                    )),
                )
            }
        };
        let size_bytes = result.as_ref().map_or(0, JsonResponse::size_bytes);
        let mut held = shard.budget.responses.overdraw(size_bytes);
        let response = offload(&shard.io, size_bytes, move || messages::print(id, result)).await;
        held.resize(response.len());
        socket::write_all(shard, stream, vec![response.into()]).await?;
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
