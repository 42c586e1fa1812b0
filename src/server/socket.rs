//! The Kafka port's door: a connection whose frames come and go by a socket.

use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::connection::{self, Closing, Outlet};
use super::frames::Frames;
use super::listener::ListenerId;
use super::stall_timeout::StallTimeout;
use crate::api::Services;
use crate::protocol::wire::Frame;
use crate::runtime::io::{Accepted, Stream, unsent};
use crate::runtime::metrics::Counter;
use crate::shard::Shard;

/// Closing a socket with unread requests resets it, which would destroy replies still on their way.
const LINGER: Duration = Duration::from_millis(250);

pub async fn serve(services: &Rc<Services>, accepted: Accepted, door: ListenerId, port: u16) {
    let (shard, peer) = (&services.shard, accepted.peer);
    let Some((stream, caller)) = door.admit(shard, accepted, port).await else { return };
    let outlet = Replies { shard, stream: &stream };
    let reason = connection::serve(services, Some(peer), caller, Frames::new(shard, &stream), outlet).await;
    linger(shard, &stream, &reason).await;
}

pub async fn linger(shard: &Shard, stream: &Stream, reason: &Closing) {
    if reason.is_worth_lingering() {
        finish(shard, stream).await;
    }
}

/// Says that no more will come, and gives the client [`LINGER`] to take what was sent.
pub async fn finish(shard: &Shard, stream: &Stream) {
    let discard_input = async {
        let (mut sink, mut pacer) = (BytesMut::with_capacity(16 << 10), shard.io.pacer());
        while stream.readable().await.is_ok() && !matches!(stream.try_read(&mut sink), Ok(Some(0)) | Err(_)) {
            sink.clear();
            pacer.pace().await;
        }
    };
    stream.finish();
    shard.io.timeout(LINGER, discard_input).await;
}

/// No chunk may be empty.
pub async fn write_all(shard: &Shard, stream: &Stream, mut chunks: Vec<Bytes>) -> Result<(), Closing> {
    let (mut left, mut pacer, mut patience) = (&mut chunks[..], shard.io.pacer(), StallTimeout::new(shard));
    while !left.is_empty() {
        pacer.pace().await;
        let sent = patience.wait(stream.write(left)).await?;
        shard.io.metrics().add(Counter::SentBytes, sent);
        left = unsent(left, sent);
    }
    Ok(())
}

struct Replies<'a> {
    shard: &'a Shard,
    stream: &'a Stream,
}

impl Outlet for Replies<'_> {
    const HAS_BUFFER: bool = true;

    async fn write(&mut self, frames: Vec<Frame>) -> Result<(), Closing> {
        write_all(self.shard, self.stream, frames.into_iter().flat_map(Frame::into_chunks).collect()).await
    }
}
