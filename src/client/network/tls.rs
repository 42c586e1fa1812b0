//! TLS over a blocking socket whose two directions may be on different threads. Neither blocks while it holds
//! the session's lock.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

const READ_BYTES: usize = 64 << 10;

pub struct TlsHalf {
    socket: TcpStream,
    session: Arc<Mutex<ClientConnection>>,
    buffer: Vec<u8>,
    /// For the reader: the part of `buffer` that rustls has yet to see.
    unseen: Range<usize>,
}

/// Returns the writing half and the reading half.
pub fn handshake(
    mut socket: TcpStream,
    config: Arc<ClientConfig>,
    address: &str,
) -> io::Result<(TlsHalf, TlsHalf)> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let mut session = ClientConnection::new(config, host).map_err(io::Error::other)?;
    while session.is_handshaking() || session.wants_write() {
        session
            .complete_io(&mut socket)
            .map_err(|error| io::Error::new(error.kind(), format!("the TLS handshake failed: {error}")))?;
    }
    let session = Arc::new(Mutex::new(session));
    let writer =
        TlsHalf { socket: socket.try_clone()?, session: session.clone(), buffer: Vec::new(), unseen: 0..0 };
    Ok((writer, TlsHalf { socket, session, buffer: vec![0; READ_BYTES], unseen: 0..0 }))
}

fn lock(session: &Mutex<ClientConnection>) -> MutexGuard<'_, ClientConnection> {
    session.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Read for TlsHalf {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let mut session = lock(&self.session);
            match session.reader().read(out) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            if self.unseen.is_empty() {
                drop(session);
                match self.socket.read(&mut self.buffer)? {
                    0 => return Ok(0),
                    read => self.unseen = 0..read,
                }
            } else {
                self.unseen.start += session.read_tls(&mut &self.buffer[self.unseen.clone()])?;
                session.process_new_packets().map_err(|error| {
                    io::Error::new(ErrorKind::InvalidData, format!("TLS failed: {error}"))
                })?;
            }
        }
    }
}

impl Write for TlsHalf {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut session = lock(&self.session);
        let taken = session.writer().write_vectored(slices)?;
        self.buffer.clear();
        while session.wants_write() {
            session.write_tls(&mut self.buffer)?;
        }
        drop(session);
        self.socket.write_all(&self.buffer).map(|()| taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
