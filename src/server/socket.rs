//! Serves a Kafka connection over TCP. The JSON and HTTP listeners share its functions for writing and
//! closing.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::FutureExt;

use super::close_reason::CloseReason;
use super::connection::{self, ResponseSink};
use super::frame_reader::FrameReader;
use super::listener::ListenerId;
use super::placement::Placement;
use super::stall_timeout::StallTimeout;
use crate::api::{ConnectionContext, DetachedContext, Services};
use crate::config::FetchMode;
use crate::protocol::types::ShardId;
use crate::protocol::wire::ResponseFrame;
use crate::runtime::io::{AcceptedSocket, DetachedStream, Stream, ZeroCopyOutcome, unsent};
use crate::runtime::metrics::Counter;
use crate::shard::{Shard, Sharded};

/// How long to keep reading before a close. Closing a socket with unread requests resets the connection,
/// which would discard responses in transit.
const LINGER: Duration = Duration::from_millis(250);

/// A connection, apart from its socket and its context. `buffer` holds the bytes of requests that are not read yet.
struct ConnectionState {
    peer: SocketAddr,
    placement: Option<Placement>,
    buffer: BytesMut,
}

/// A connection on its way to the shard `target`.
struct MovingConnection {
    target: ShardId,
    stream: DetachedStream,
    ctx: DetachedContext,
    state: ConnectionState,
}

/// Returns once the connection has closed, on whichever shard it is by then.
pub async fn serve(services: &Rc<Services>, accepted: AcceptedSocket, listener_id: ListenerId, port: u16) {
    let (shard, peer) = (&services.shard, accepted.peer);
    let Some((stream, client)) = listener_id.establish(shard, accepted, port).await else { return };
    let may_move = shard.count > 1 && shard.config.connections_follow_partitions;
    let placement = may_move.then(|| Placement::new(shard.id, shard.io.now()));
    let ctx = ConnectionContext::new(services.clone(), client);
    let mut next =
        serve_here(ctx, stream, ConnectionState { peer, placement, buffer: BytesMut::new() }).await;
    while let Some(moving) = next {
        next = services.ask(moving.target, |services| resume(services, moving)).await.ok().flatten();
    }
}

async fn resume(services: Rc<Services>, moving: Box<MovingConnection>) -> Option<Box<MovingConnection>> {
    let (io, MovingConnection { stream, ctx, state, .. }) = (&services.shard.io, *moving);
    let report = |error| CloseReason::Move(error).report(&services.shard, Some(state.peer));
    let stream = io.attach(stream).map_err(report).ok()?;
    io.metrics().add(Counter::MovedConnections, 1);
    serve_here(ctx.attach(services.clone()), stream, state).await
}

/// Returns the connection if it has to move.
async fn serve_here(
    mut ctx: Rc<ConnectionContext>,
    mut stream: Stream,
    mut state: ConnectionState,
) -> Option<Box<MovingConnection>> {
    let (shard, services) = (&ctx.shard.clone(), ctx.services.clone());
    if shard.config.fetch_mode == FetchMode::ZeroCopy {
        stream.enable_zero_copy();
    }
    loop {
        let mut source = FrameReader::new(shard, &stream, state.buffer);
        let (sink, placement) = (SocketSink { shard, stream: &stream }, state.placement.as_ref());
        let reason = connection::serve(&ctx, Some(state.peer), placement, &mut source, sink).await;
        state.buffer = source.into_buffer();
        let CloseReason::Moving(target) = reason else {
            linger(shard, &stream, &reason).await;
            return None;
        };
        let detached = ctx.detach();
        match stream.detach() {
            Ok(stream) => {
                return Some(Box::new(MovingConnection { target, stream, ctx: detached, state }));
            }
            Err(unmoved) => (stream, ctx) = (*unmoved, detached.attach(services.clone())),
        }
    }
}

pub async fn linger(shard: &Shard, stream: &Stream, reason: &CloseReason) {
    if reason.should_linger() {
        finish(shard, stream).await;
    }
}

/// Closes the write side, and gives the client up to [`LINGER`] to read what was sent.
pub async fn finish(shard: &Shard, stream: &Stream) {
    let discard_input = async {
        let (mut sink, mut pacer) = (BytesMut::with_capacity(16 << 10), shard.io.pacer());
        while stream.read(&mut sink).await.is_ok_and(|read| read > 0) {
            sink.clear();
            pacer.pace().await;
        }
    };
    stream.shutdown_write();
    shard.io.timeout(LINGER, discard_input).await;
}

/// No chunk may be empty. On return the kernel has let go of them all, so their memory no longer counts.
pub async fn write_all(shard: &Shard, stream: &Stream, mut chunks: Vec<Bytes>) -> Result<(), CloseReason> {
    let (mut left, mut pacer, mut stall_timeout) =
        (&mut chunks[..], shard.io.pacer(), StallTimeout::new(shard));
    while !left.is_empty() {
        pacer.pace().await;
        let sent = stall_timeout.wait(stream.write(left)).await?;
        shard.io.metrics().add(Counter::SentBytes, sent);
        left = unsent(left, sent);
    }
    while let Some(released) = stream.next_zero_copy_outcome() {
        let counter = match stall_timeout.wait(released.map(Ok)).await? {
            ZeroCopyOutcome::Uncopied => Counter::ZeroCopySends,
            ZeroCopyOutcome::Copied => Counter::ZeroCopyFallbacks,
        };
        shard.io.metrics().add(counter, 1);
    }
    Ok(())
}

struct SocketSink<'a> {
    shard: &'a Shard,
    stream: &'a Stream,
}

impl ResponseSink for SocketSink<'_> {
    const HAS_BUFFER: bool = true;

    async fn write(&mut self, frames: Vec<ResponseFrame>) -> Result<(), CloseReason> {
        write_all(self.shard, self.stream, frames.into_iter().flat_map(ResponseFrame::into_chunks).collect())
            .await
    }
}
