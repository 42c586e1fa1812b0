//! The state of one TLS connection: encrypts and decrypts with rustls, over a non-blocking socket.

use std::io::{self, BufRead, ErrorKind, IoSlice, Write};

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use rustls::Connection;

use super::plain_socket::PlainSocket;

const READ_BYTES: usize = 64 << 10;
/// The most that one call decrypts: about 100 µs of work.
const STEP_BYTES: usize = 256 << 10;
/// rustls takes 64 KiB at a time, which is seldom more pieces than this.
const MAX_CHUNKS: usize = 256;

pub(super) struct TlsSession {
    pub(super) connection: Connection,
    /// Read from the socket, and not given to rustls yet. It holds no memory while it is empty.
    pub(super) arrived: Bytes,
}

impl TlsSession {
    pub(super) fn has_input(&self) -> bool {
        !self.arrived.is_empty() || !self.connection.wants_read()
    }

    pub(super) fn try_read(
        &mut self,
        socket: &PlainSocket,
        buffer: &mut BytesMut,
    ) -> io::Result<Option<usize>> {
        let (start, mut received) = (buffer.len(), 0);
        while buffer.len() < buffer.capacity() {
            let mut reader = self.connection.reader();
            match reader.fill_buf() {
                Ok([]) => return Ok(Some(buffer.len() - start)),
                Ok(text) => {
                    let taken = text.len().min(buffer.capacity() - buffer.len());
                    buffer.extend_from_slice(&text[..taken]);
                    reader.consume(taken);
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if !self.arrived.is_empty() => self.process_input()?,
                Err(_) if received >= STEP_BYTES => break,
                Err(_) => match self.receive(socket)? {
                    None => break,
                    // Few clients send close_notify, and the framing detects truncation anyway.
                    Some(0) => return Ok(Some(buffer.len() - start)),
                    Some(bytes) => received += bytes,
                },
            }
        }
        Ok(Some(buffer.len() - start).filter(|&read| read > 0))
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
        drop(socket.write_all(self.output()).now_or_never());
    }

    pub(super) fn receive(&mut self, socket: &PlainSocket) -> io::Result<Option<usize>> {
        let mut buffer = BytesMut::with_capacity(if self.connection.is_handshaking() {
            READ_BYTES / 16
        } else {
            READ_BYTES
        });
        let read = socket.try_read(&mut buffer)?;
        if !buffer.is_empty() {
            self.arrived = buffer.freeze();
        }
        Ok(read)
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
