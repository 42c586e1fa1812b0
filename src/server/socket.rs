//! Serves a Kafka connection over TCP. The JSON and admin listeners share its functions for writing and
//! closing.

use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::connection::{self, CloseReason, ResponseSink};
use super::frame_reader::FrameReader;
use super::listener::ListenerId;
use super::stall_timeout::StallTimeout;
use crate::api::Services;
use crate::protocol::wire::ResponseFrame;
use crate::runtime::io::{AcceptedSocket, Stream, unsent};
use crate::runtime::metrics::Counter;
use crate::shard::Shard;

/// How long to keep reading before a close. Closing a socket with unread requests resets the connection,
/// which would discard responses in transit.
const LINGER: Duration = Duration::from_millis(250);

pub async fn serve(services: &Rc<Services>, accepted: AcceptedSocket, listener_id: ListenerId, port: u16) {
    let (shard, peer) = (&services.shard, accepted.peer);
    let Some((stream, client)) = listener_id.establish(shard, accepted, port).await else { return };
    let sink = SocketSink { shard, stream: &stream };
    let reason =
        connection::serve(services, Some(peer), client, FrameReader::new(shard, &stream), sink).await;
    linger(shard, &stream, &reason).await;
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

/// No chunk may be empty.
pub async fn write_all(shard: &Shard, stream: &Stream, mut chunks: Vec<Bytes>) -> Result<(), CloseReason> {
    let (mut left, mut pacer, mut stall_timeout) =
        (&mut chunks[..], shard.io.pacer(), StallTimeout::new(shard));
    while !left.is_empty() {
        pacer.pace().await;
        let sent = stall_timeout.wait(stream.write(left)).await?;
        shard.io.metrics().add(Counter::SentBytes, sent);
        left = unsent(left, sent);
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
