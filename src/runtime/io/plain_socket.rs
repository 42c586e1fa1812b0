//! A connected socket of either backend, below TLS.

use std::io;

use bytes::{Buf, Bytes, BytesMut};

use super::linux::socket;
#[cfg(test)]
use super::sim;

pub(super) enum PlainSocket {
    Linux(socket::Stream),
    #[cfg(test)]
    Sim(sim::Socket),
}

impl PlainSocket {
    pub(super) async fn readable(&self) -> io::Result<()> {
        dispatch!(PlainSocket, self, socket => socket.readable().await)
    }

    pub(super) fn try_read(&self, buffer: &mut BytesMut) -> io::Result<Option<usize>> {
        dispatch!(PlainSocket, self, socket => socket.try_read(buffer))
    }

    pub(super) async fn write(&self, chunks: &[Bytes]) -> io::Result<usize> {
        dispatch!(PlainSocket, self, socket => socket.write(chunks).await)
    }

    pub(super) async fn write_all(&self, mut bytes: Bytes) -> io::Result<()> {
        while !bytes.is_empty() {
            let sent = self.write(std::slice::from_ref(&bytes)).await?;
            bytes.advance(sent);
        }
        Ok(())
    }
}
