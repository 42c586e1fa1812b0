//! The state of one TLS connection: encrypts and decrypts with rustls, over a non-blocking socket.

use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use rustls::Connection;

use super::ReadSize;
use super::plain_socket::PlainSocket;

/// A peer that stalls holds a buffer of up to this size, besides the one that its request is charged for.
const MAX_READ_BYTES: usize = 64 << 10;
/// The most plaintext in one record.
const RECORD_BYTES: usize = 16 << 10;
/// rustls takes 64 KiB at a time, which is seldom more pieces than this.
const MAX_CHUNKS: usize = 256;

pub(super) struct TlsSession {
    pub(super) connection: Connection,
    /// Read from the socket, and not given to rustls yet. It holds no memory while it is empty.
    pub(super) arrived: Bytes,
    /// The buffer of the read in progress.
    receiving: Option<BytesMut>,
    /// Grows while reads bring only parts of a record.
    read_size: ReadSize,
}

impl TlsSession {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, arrived: Bytes::new(), receiving: None, read_size: ReadSize::default() }
    }

    pub(super) fn has_input(&self) -> bool {
        !self.arrived.is_empty() || !self.connection.wants_read()
    }

    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        socket: &PlainSocket,
        buffer: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        buffer.reserve(1);
        let start = buffer.len();
        while buffer.len() < buffer.capacity() {
            let mut reader = self.connection.reader();
            match reader.fill_buf() {
                Ok([]) => break,
                Ok(text) => {
                    let taken = text.len().min(buffer.capacity() - buffer.len());
                    buffer.extend_from_slice(&text[..taken]);
                    reader.consume(taken);
                    self.read_size.set(0);
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Poll::Ready(Err(error)),
                Err(_) if !self.arrived.is_empty() => self.process_input()?,
                Err(_) if buffer.len() > start => break,
                Err(_) => {
                    // Few clients send close_notify, and the framing detects truncation anyway.
                    if ready!(self.poll_receive(cx, socket, buffer.capacity() - start))? == 0 {
                        break;
                    }
                }
            }
        }
        Poll::Ready(Ok(buffer.len() - start))
    }

    /// Encrypts a prefix of `chunks`. Returns the length of that prefix, and the ciphertext to send.
    pub(super) fn encrypt(&mut self, chunks: &[Bytes]) -> io::Result<(usize, Bytes)> {
        let slices: Vec<_> = chunks.iter().take(MAX_CHUNKS).map(|chunk| IoSlice::new(chunk)).collect();
        let taken = self.connection.writer().write_vectored(&slices)?;
        match self.output() {
            ciphertext if ciphertext.is_empty() => Err(ErrorKind::WriteZero.into()),
            ciphertext => Ok((taken, ciphertext)),
        }
    }

    pub(super) fn send_close_notify(&mut self, socket: &PlainSocket) {
        self.connection.send_close_notify();
        socket.write_now(&self.output());
    }

    /// Reads into `arrived`, which must be empty. `wanted_bytes` is how much plaintext the caller has space for.
    pub(super) fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        socket: &PlainSocket,
        wanted_bytes: usize,
    ) -> Poll<io::Result<usize>> {
        let capacity = wanted_bytes.max(self.read_size.up_to(RECORD_BYTES)).min(MAX_READ_BYTES);
        let buffer = self.receiving.get_or_insert_with(|| BytesMut::with_capacity(capacity));
        let read = ready!(socket.poll_read(cx, buffer))?;
        self.arrived = self.receiving.take().filter(|_| read > 0).unwrap_or_default().freeze();
        self.read_size.set(read);
        Poll::Ready(Ok(read))
    }

    /// Feeds received bytes to rustls until it has some plaintext, since its plaintext buffer is small.
    pub(super) fn process_input(&mut self) -> io::Result<()> {
        let mut has_plaintext = false;
        while !has_plaintext && !self.arrived.is_empty() {
            let taken = self.connection.read_tls(&mut &self.arrived[..])?;
            // rustls accepts no more input after the peer's close_notify.
            self.arrived = if taken == 0 || taken == self.arrived.len() {
                Bytes::new()
            } else {
                self.arrived.slice(taken..)
            };
            let state = self
                .connection
                .process_new_packets()
                .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
            has_plaintext = state.plaintext_bytes_to_read() > 0;
        }
        Ok(())
    }

    pub(super) fn output(&mut self) -> Bytes {
        let mut out = Vec::new();
        while self.connection.wants_write() {
            self.connection.write_tls(&mut out).expect("a Vec takes everything");
        }
        out.into()
    }
}
