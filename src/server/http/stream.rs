//! Adapts a shard's [`Stream`] to hyper's `Read` and `Write` traits.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use hyper::rt::{Read, ReadBufCursor, Write};

use crate::runtime::io::Stream;
use crate::server::socket;
use crate::shard::Shard;

const READ_BYTES: usize = 4 << 10;

type Pending<'a> = Option<LocalBoxFuture<'a, io::Result<()>>>;

pub struct HttpStream<'a> {
    shard: &'a Shard,
    stream: &'a Stream,
    arrived: BytesMut,
    is_reading: bool,
    /// Written at the next flush, all under one stall timeout.
    unflushed: Vec<Bytes>,
    flushing: Pending<'a>,
}

impl<'a> HttpStream<'a> {
    pub fn new(shard: &'a Shard, stream: &'a Stream) -> Self {
        Self {
            shard,
            stream,
            arrived: BytesMut::new(),
            is_reading: false,
            unflushed: Vec::new(),
            flushing: None,
        }
    }
}

/// Ready once nothing is `pending`.
fn poll_pending(pending: &mut Pending<'_>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
    let outcome = ready!(pending.as_mut().map_or(Poll::Ready(Ok(())), |future| future.poll_unpin(cx)));
    *pending = None;
    Poll::Ready(outcome)
}

impl Read for HttpStream<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut out: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.arrived.is_empty() {
            if !std::mem::replace(&mut this.is_reading, true) {
                this.arrived.reserve(READ_BYTES);
            }
            ready!(this.stream.poll_read(cx, &mut this.arrived))?;
            this.is_reading = false;
        }
        let size_bytes = this.arrived.len().min(out.remaining());
        out.put_slice(&this.arrived[..size_bytes]);
        this.arrived.advance(size_bytes);
        Poll::Ready(Ok(()))
    }
}

impl Write for HttpStream<'_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        ready!(poll_pending(&mut this.flushing, cx))?;
        this.unflushed.extend((!bytes.is_empty()).then(|| Bytes::copy_from_slice(bytes)));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if !this.unflushed.is_empty() {
            let (shard, stream, chunks) = (this.shard, this.stream, std::mem::take(&mut this.unflushed));
            let flush = async move {
                let _charge = shard.budget.responses.overdraw(chunks.iter().map(Bytes::len).sum());
                socket::write_all(shard, stream, chunks).await.map_err(io::Error::other)
            };
            this.flushing = Some(flush.boxed_local());
        }
        poll_pending(&mut this.flushing, cx)
    }

    /// The caller closes the socket, since that has to linger.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
