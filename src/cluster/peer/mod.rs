//! Connections between the nodes of one cluster.
//!
//! A frame is two big-endian `u32` lengths, a message in postcard, and a payload that is never copied on
//! its way out. A link opens with a greeting, which the other side may refuse. Callers add time-outs.

mod handshake;
mod multiplex;
mod rpc;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
pub use handshake::{Destination, Hello, Purpose, Refusal, Trust};
pub use multiplex::{Multiplexer, serve_multiplexed};
pub use rpc::{RpcClient, RpcError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::runtime::io::{Detached, Io, Semaphore, Stream, unsent};

const LENGTHS_BYTES: usize = 8;
/// Holds the largest batch that a request can bring, or a whole metadata image.
const MAX_FRAME_BYTES: usize = 1 << 30;
const READ_BYTES: usize = 16 << 10;
/// The most that is allocated on the word of a length alone.
const MAX_ADVANCE_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the peer closed the connection")]
    Closed,
    #[error("the peer has sent nothing for {0:?}")]
    Silent(Duration),
    #[error("the other side is no ringlane peer, or only one of the two uses TLS")]
    NotAPeer,
    #[error("a frame of {0} bytes exceeds the limit")]
    TooLarge(usize),
    #[error("a message cannot be read: {0}")]
    Malformed(#[from] postcard::Error),
    #[error("the connection was refused: {0}")]
    Refused(#[from] Refusal),
}

pub struct Link {
    stream: Stream,
    arrived: RefCell<BytesMut>,
    sending: Semaphore,
}

/// A link on its way to another shard, with what has been read ahead.
pub struct DetachedLink(Detached, BytesMut);

impl Link {
    pub fn detach(self) -> Result<DetachedLink, PeerError> {
        Ok(DetachedLink(self.stream.detach()?, self.arrived.into_inner()))
    }

    pub fn attach(io: &Io, DetachedLink(socket, arrived): DetachedLink) -> Result<Self, PeerError> {
        Ok(Self { arrived: RefCell::new(arrived), ..Self::new(io.attach(socket)?) })
    }

    /// If the future is dropped half way, the link must be dropped too.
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

    /// The next message and its payloads, joined. Dropping the future loses nothing.
    pub async fn receive<T: DeserializeOwned>(&self) -> Result<(T, Bytes), PeerError> {
        self.receive_within(MAX_FRAME_BYTES).await
    }

    /// Like [`Self::receive`], but gives up when a whole `limit` brings no byte. A frame may take longer.
    pub async fn receive_unless_silent<T: DeserializeOwned>(
        &self,
        io: &Io,
        limit: Duration,
    ) -> Result<(T, Bytes), PeerError> {
        loop {
            let before = self.arrived.borrow().len();
            match io.timeout(limit, self.receive()).await {
                Some(received) => return received,
                None if self.arrived.borrow().len() == before => return Err(PeerError::Silent(limit)),
                None => {}
            }
        }
    }

    fn new(stream: Stream) -> Self {
        Self { stream, arrived: RefCell::default(), sending: Semaphore::new(1) }
    }

    async fn receive_within<T: DeserializeOwned>(&self, max_bytes: usize) -> Result<(T, Bytes), PeerError> {
        self.fill(LENGTHS_BYTES).await?;
        let (message_bytes, payload_bytes) = {
            let mut lengths = &self.arrived.borrow()[..];
            (lengths.get_u32() as usize, lengths.get_u32() as usize)
        };
        let size_bytes = message_bytes + payload_bytes;
        if size_bytes > max_bytes {
            return Err(PeerError::TooLarge(size_bytes));
        }
        self.fill(LENGTHS_BYTES + size_bytes).await?;
        let mut frame = self.arrived.borrow_mut().split_to(LENGTHS_BYTES + size_bytes).freeze();
        let payload = frame.split_off(LENGTHS_BYTES + message_bytes);
        Ok((postcard::from_bytes(&frame[LENGTHS_BYTES..])?, payload))
    }

    async fn fill(&self, wanted_bytes: usize) -> Result<(), PeerError> {
        while self.arrived.borrow().len() < wanted_bytes {
            let read = {
                let mut arrived = self.arrived.borrow_mut();
                let missing = (wanted_bytes - arrived.len()).min(MAX_ADVANCE_BYTES);
                if arrived.capacity() - arrived.len() < missing {
                    arrived.reserve(missing.max(READ_BYTES));
                }
                self.stream.try_read(&mut arrived)?
            };
            match read {
                None => self.stream.readable().await?,
                Some(0) => return Err(PeerError::Closed),
                Some(_) => {}
            }
        }
        Ok(())
    }
}

/// If `bytes` are such a message, it comes through a link unchanged.
#[cfg(any(test, fuzzing))]
pub fn reread<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    let written = |bytes: &[u8]| {
        postcard::from_bytes::<T>(bytes).ok().and_then(|message| postcard::to_stdvec(&message).ok())
    };
    if let Some(once) = written(bytes) {
        assert_eq!(written(&once), Some(once));
    }
}
