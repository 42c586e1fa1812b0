//! TLS handshakes, and the peer's certificate. A handshake's cryptography can take milliseconds, so it runs
//! on the blocking pool.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

use super::tls_session::TlsSession;
use super::{Io, Stream};
use crate::security::tls::DistinguishedName;

/// Enough for most first messages.
const HANDSHAKE_READ_BYTES: usize = 2 << 10;

impl Stream {
    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// The subject of the peer's certificate.
    pub fn peer_subject(&self) -> io::Result<Option<DistinguishedName>> {
        let Some(session) = self.tls.as_ref().map(|tls| tls.borrow()) else { return Ok(None) };
        let unreadable =
            || io::Error::new(ErrorKind::InvalidData, "the certificate's subject cannot be read");
        let own = session.connection.peer_certificates().and_then(<[_]>::first);
        own.map(|certificate| DistinguishedName::subject_of(certificate).ok_or_else(unreadable)).transpose()
    }
}

impl Io {
    /// An error caused by the peer has the kind `InvalidData`. The caller must apply a timeout.
    pub async fn accept_tls(&self, stream: Stream, config: Arc<ServerConfig>) -> io::Result<Stream> {
        self.handshake(stream, ServerConnection::new(config).map_err(io::Error::other)?.into()).await
    }

    pub async fn connect_tls(
        &self,
        stream: Stream,
        config: Arc<ClientConfig>,
        host: &str,
    ) -> io::Result<Stream> {
        let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        self.handshake(stream, ClientConnection::new(config, host).map_err(io::Error::other)?.into()).await
    }

    async fn handshake(&self, mut stream: Stream, connection: Connection) -> io::Result<Stream> {
        let (mut session, mut outcome) = (Box::new(RefCell::new(TlsSession::new(connection))), Ok(()));
        loop {
            // After a failure this is the alert that tells the other side why.
            let sent = stream.socket.write_all(session.get_mut().output()).await;
            outcome.and(sent)?;
            if !session.get_mut().connection.is_handshaking() {
                stream.tls = Some(session);
                return Ok(stream);
            }
            if session.get_mut().arrived.is_empty()
                && poll_fn(|cx| session.get_mut().poll_receive(cx, &stream.socket, HANDSHAKE_READ_BYTES))
                    .await?
                    == 0
            {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            (outcome, session) =
                self.compute_auth(move || (session.get_mut().process_input(), session)).await;
        }
    }
}
