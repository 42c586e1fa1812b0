//! TLS over a shard's socket. A handshake's arithmetic takes up to milliseconds, so it runs on another thread.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use futures::FutureExt;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

use super::net::Owned;
use super::{Io, Stream};
use crate::security::tls::DistinguishedName;

const READ_BYTES: usize = 64 << 10;
/// The most that one call decrypts: about 100 µs of work.
const STEP_BYTES: usize = 256 << 10;
/// rustls takes 64 KiB at a time, which is seldom more pieces than this.
const MAX_CHUNKS: usize = 256;

pub(super) struct Session {
    connection: Connection,
    /// Read from the socket, and not given to rustls yet. It holds no memory while it is empty.
    arrived: Bytes,
}

impl Session {
    pub(super) fn has_input(&self) -> bool {
        !self.arrived.is_empty() || !self.connection.wants_read()
    }

    pub(super) fn try_read(&mut self, socket: &Owned, buffer: &mut BytesMut) -> io::Result<Option<usize>> {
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
                Err(_) if !self.arrived.is_empty() => self.digest()?,
                Err(_) if received >= STEP_BYTES => break,
                Err(_) => match self.receive(socket)? {
                    None => break,
                    // Few clients say goodbye, and frames show a cut by themselves.
                    Some(0) => return Ok(Some(buffer.len() - start)),
                    Some(bytes) => received += bytes,
                },
            }
        }
        Ok(Some(buffer.len() - start).filter(|&read| read > 0))
    }

    /// How many bytes of `chunks` it took, and what must be sent for them.
    pub(super) fn seal(&mut self, chunks: &[Bytes]) -> io::Result<(usize, Bytes)> {
        let slices: Vec<_> = chunks.iter().take(MAX_CHUNKS).map(|chunk| IoSlice::new(chunk)).collect();
        let taken = self.connection.writer().write_vectored(&slices)?;
        match self.output() {
            sealed if sealed.is_empty() => Err(ErrorKind::WriteZero.into()),
            sealed => Ok((taken, sealed)),
        }
    }

    pub(super) fn take_leave(&mut self, socket: &Owned) {
        self.connection.send_close_notify();
        drop(socket.write_all(self.output()).now_or_never());
    }

    fn receive(&mut self, socket: &Owned) -> io::Result<Option<usize>> {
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

    /// Goes as far as the first text, since rustls holds little of that.
    fn digest(&mut self) -> io::Result<()> {
        let mut has_text = false;
        while !has_text && !self.arrived.is_empty() {
            let taken = self.connection.read_tls(&mut &self.arrived[..])?;
            // It takes nothing after the other side's goodbye.
            self.arrived = if taken == 0 || taken == self.arrived.len() {
                Bytes::new()
            } else {
                self.arrived.slice(taken..)
            };
            let state = self
                .connection
                .process_new_packets()
                .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
            has_text = state.plaintext_bytes_to_read() > 0;
        }
        Ok(())
    }

    fn output(&mut self) -> Bytes {
        let mut out = Vec::new();
        while self.connection.wants_write() {
            self.connection.write_tls(&mut out).expect("a Vec takes everything");
        }
        out.into()
    }
}

impl Owned {
    pub(super) async fn write_all(&self, mut bytes: Bytes) -> io::Result<()> {
        while !bytes.is_empty() {
            let sent = self.write(std::slice::from_ref(&bytes)).await?;
            bytes.advance(sent);
        }
        Ok(())
    }
}

impl Stream {
    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// The subject of the certificate that the other side showed.
    pub fn peer_subject(&self) -> io::Result<Option<DistinguishedName>> {
        let Some(session) = self.tls.as_ref().map(|tls| tls.borrow()) else { return Ok(None) };
        let unreadable =
            || io::Error::new(ErrorKind::InvalidData, "the certificate's subject cannot be read");
        let own = session.connection.peer_certificates().and_then(<[_]>::first);
        own.map(|certificate| DistinguishedName::subject_of(certificate).ok_or_else(unreadable)).transpose()
    }
}

impl Io {
    /// A fault of the other side's is `InvalidData`. The caller sets the time limit.
    pub async fn accept_tls(&self, stream: Stream, config: Arc<ServerConfig>) -> io::Result<Stream> {
        self.shake_hands(stream, ServerConnection::new(config).map_err(io::Error::other)?.into()).await
    }

    pub async fn connect_tls(
        &self,
        stream: Stream,
        config: Arc<ClientConfig>,
        host: &str,
    ) -> io::Result<Stream> {
        let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        self.shake_hands(stream, ClientConnection::new(config, host).map_err(io::Error::other)?.into()).await
    }

    async fn shake_hands(&self, mut stream: Stream, connection: Connection) -> io::Result<Stream> {
        let (mut session, mut outcome) =
            (Box::new(RefCell::new(Session { connection, arrived: Bytes::new() })), Ok(()));
        loop {
            // After a failure this is the alert that tells the other side why.
            let sent = stream.socket.write_all(session.get_mut().output()).await;
            outcome.and(sent)?;
            if !session.get_mut().connection.is_handshaking() {
                stream.tls = Some(session);
                return Ok(stream);
            }
            while session.get_mut().arrived.is_empty() {
                match session.get_mut().receive(&stream.socket)? {
                    None => stream.socket.readable().await?,
                    Some(0) => return Err(ErrorKind::UnexpectedEof.into()),
                    Some(_) => {}
                }
            }
            (outcome, session) = self.vet(move || (session.get_mut().digest(), session)).await;
        }
    }
}
