//! A connected socket of either backend, below TLS.

use std::io;
use std::task::{Context, Poll};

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
    pub(super) fn poll_read(&self, cx: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        dispatch!(PlainSocket, self, socket => socket.poll_read(cx, buffer))
    }

    /// Writes as much as the socket takes without waiting, and drops the rest.
    pub(super) fn write_now(&self, bytes: &[u8]) {
        dispatch!(PlainSocket, self, socket => socket.write_now(bytes));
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
