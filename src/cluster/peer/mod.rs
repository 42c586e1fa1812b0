//! Connections between the nodes of one cluster.
//!
//! A frame is two big-endian `u32` lengths, a message in postcard, and a payload that is sent without
//! copying. A connection starts with a handshake, which the other side may reject. Callers add their own
//! timeouts.

mod handshake;
mod multiplex;
mod rpc;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
pub use handshake::{HandshakeError, LinkPurpose, PeerDestination, PeerHello, PeerSecurity};
pub use multiplex::{Multiplexer, serve_multiplexed};
pub use rpc::{RpcClient, RpcError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::runtime::io::{DetachedStream, Io, Semaphore, Stream, unsent};

const LENGTHS_BYTES: usize = 8;
/// Enough for the largest batch that a request can carry, or for a whole metadata image.
const MAX_FRAME_BYTES: usize = 1 << 30;
const READ_BYTES: usize = 16 << 10;
/// The most that is allocated for a frame before its bytes have arrived.
const MAX_PREALLOCATION_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the peer closed the connection")]
    Closed,
    #[error("the peer has sent nothing for {0:?}")]
    Silent(Duration),
    #[error("the other side is not a ringlane peer, or only one of the two sides uses TLS")]
    NotAPeer,
    #[error("a frame of {0} bytes exceeds the limit")]
    TooLarge(usize),
    #[error("a message cannot be read: {0}")]
    Malformed(#[from] postcard::Error),
    #[error("the peer handshake was rejected: {0}")]
    Refused(#[from] HandshakeError),
}

/// A connection to another node.
pub struct Link {
    stream: Stream,
    read_buffer: RefCell<BytesMut>,
    is_reading: Cell<bool>,
    sending: Semaphore,
}

/// A connection that is being moved to another shard, with the bytes already read from it.
pub struct DetachedLink(DetachedStream, BytesMut);

impl Link {
    /// `None` if no descriptor is free, which closes the connection.
    pub fn detach(self) -> Option<DetachedLink> {
        Some(DetachedLink(self.stream.detach().ok()?, self.read_buffer.into_inner()))
    }

    /// Large payloads then stay in memory until the peer has acknowledged them, which the socket's send buffer
    /// bounds. Dropping the link discards those.
    pub fn enable_zero_copy(&self) {
        self.stream.enable_zero_copy();
    }

    pub fn attach(io: &Io, DetachedLink(socket, read_buffer): DetachedLink) -> Result<Self, PeerError> {
        Ok(Self { read_buffer: RefCell::new(read_buffer), ..Self::new(io.attach(socket)?) })
    }

    /// If the future is dropped before it completes, the connection must be dropped too.
    pub async fn send(&self, message: &impl Serialize, payload: Vec<Bytes>) -> Result<(), PeerError> {
        let mut head = postcard::to_extend(message, vec![0; LENGTHS_BYTES])?;
        let message_bytes = head.len() - LENGTHS_BYTES;
        let payload_bytes: usize = payload.iter().map(Bytes::len).sum();
        if message_bytes + payload_bytes > MAX_FRAME_BYTES {
            return Err(PeerError::TooLarge(message_bytes + payload_bytes));
        }
        head[..4].copy_from_slice(&(message_bytes as u32).to_be_bytes());
        head[4..LENGTHS_BYTES].copy_from_slice(&(payload_bytes as u32).to_be_bytes());
        let mut chunks: Vec<Bytes> =
            [head.into()].into_iter().chain(payload).filter(|chunk| !chunk.is_empty()).collect();
        let _sending = self.sending.acquire(1).await;
        let mut left = &mut chunks[..];
        while !left.is_empty() {
            let sent = self.stream.write(left).await?;
            left = unsent(left, sent);
        }
        Ok(())
    }

    /// Returns the next message and its concatenated payload. Dropping the future loses no data.
    pub async fn receive<T: DeserializeOwned>(&self) -> Result<(T, Bytes), PeerError> {
        self.receive_at_most(MAX_FRAME_BYTES).await
    }

    /// Like [`Self::receive`], but fails if no byte arrives for a whole `limit`. A complete frame may take
    /// longer.
    pub async fn receive_with_idle_timeout<T: DeserializeOwned>(
        &self,
        io: &Io,
        limit: Duration,
    ) -> Result<(T, Bytes), PeerError> {
        loop {
            let before = self.read_buffer.borrow().len();
            match io.timeout(limit, self.receive()).await {
                Some(received) => return received,
                None if self.read_buffer.borrow().len() == before => return Err(PeerError::Silent(limit)),
                None => {}
            }
        }
    }

    /// Whether the peer has neither sent anything more nor closed. No `receive` may have been cancelled.
    fn is_quiet(&self) -> bool {
        self.read_buffer.borrow().is_empty() && self.stream.is_quiet()
    }

    fn new(stream: Stream) -> Self {
        Self {
            stream,
            read_buffer: RefCell::default(),
            is_reading: Cell::new(false),
            sending: Semaphore::new(1),
        }
    }

    async fn receive_at_most<T: DeserializeOwned>(&self, max_bytes: usize) -> Result<(T, Bytes), PeerError> {
        self.fill(LENGTHS_BYTES).await?;
        let (message_bytes, payload_bytes) = {
            let mut lengths = &self.read_buffer.borrow()[..];
            (lengths.get_u32() as usize, lengths.get_u32() as usize)
        };
        let size_bytes = message_bytes + payload_bytes;
        if size_bytes > max_bytes {
            return Err(PeerError::TooLarge(size_bytes));
        }
        self.fill(LENGTHS_BYTES + size_bytes).await?;
        let mut frame = self.read_buffer.borrow_mut().split_to(LENGTHS_BYTES + size_bytes).freeze();
        let payload = frame.split_off(LENGTHS_BYTES + message_bytes);
        Ok((postcard::from_bytes(&frame[LENGTHS_BYTES..])?, payload))
    }

    async fn fill(&self, wanted_bytes: usize) -> Result<(), PeerError> {
        while self.read_buffer.borrow().len() < wanted_bytes {
            let missing = (wanted_bytes - self.read_buffer.borrow().len()).min(MAX_PREALLOCATION_BYTES);
            // A cancelled read still has its buffer.
            if !self.is_reading.replace(true) {
                let mut read_buffer = self.read_buffer.borrow_mut();
                if read_buffer.capacity() - read_buffer.len() < missing {
                    read_buffer.reserve(missing.max(READ_BYTES));
                }
            }
            let read = poll_fn(|cx| self.stream.poll_read(cx, &mut self.read_buffer.borrow_mut())).await;
            self.is_reading.set(false);
            if read? == 0 {
                return Err(PeerError::Closed);
            }
        }
        Ok(())
    }
}

/// For fuzzing: asserts that a `T` decoded from `bytes` is unchanged by another encoding and decoding.
#[cfg(any(test, fuzzing))]
pub fn assert_round_trip<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    let written = |bytes: &[u8]| {
        postcard::from_bytes::<T>(bytes).ok().and_then(|message| postcard::to_stdvec(&message).ok())
    };
    if let Some(once) = written(bytes) {
        assert_eq!(written(&once), Some(once));
    }
}
