//! TCP listeners and streams, on either backend. A socket is bound or accepted on one thread, and any shard
//! may adopt it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::task::{Context, Poll};

use bytes::{Buf, Bytes, BytesMut};

use super::linux::{Linux, ZeroCopyOutcome, socket};
use super::plain_socket::PlainSocket;
#[cfg(test)]
use super::sim;
use super::tls_session::TlsSession;
use super::{Backend, Io};

/// A listening socket that no shard owns yet.
pub struct BoundSocket(Bound);

enum Bound {
    Linux(TcpListener),
    #[cfg(test)]
    Sim(sim::Port),
}

impl BoundSocket {
    /// Binds exactly this address. There is no SO_REUSEPORT, so a second broker is refused.
    pub fn bind(host: &str, port: u16, takes_ipv4: bool) -> io::Result<Self> {
        Ok(Self(Bound::Linux(socket::bind(host, port, takes_ipv4)?)))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        dispatch!(Bound, &self.0, socket => socket.local_addr())
    }
}

#[cfg(test)]
impl sim::Node {
    /// The simulated counterpart of [`BoundSocket::bind`].
    pub fn bind(&self, port: u16) -> BoundSocket {
        BoundSocket(Bound::Sim(self.bind_port(port)))
    }
}

pub struct Listener(Listening);

enum Listening {
    Linux(socket::Listener),
    #[cfg(test)]
    Sim(sim::Port),
}

/// A connection on its way to the shard that will own it.
pub struct AcceptedSocket {
    socket: UnattachedSocket,
    pub peer: SocketAddr,
    /// The address by which the client reached this host.
    pub local: SocketAddr,
}

/// A connection that is being moved from one shard to another.
pub struct DetachedStream(UnattachedSocket, Option<Box<RefCell<TlsSession>>>);

enum UnattachedSocket {
    Linux(TcpStream),
    #[cfg(test)]
    Sim(sim::Socket),
}

impl Listener {
    /// Refuses new connections at once, though the runtime may hold the socket a little longer.
    pub fn close(self) {
        dispatch!(Listening, self.0, listener => listener.close());
    }

    pub async fn accept(&self) -> io::Result<AcceptedSocket> {
        match &self.0 {
            Listening::Linux(listener) => {
                let (socket, peer, local) = listener.accept().await?;
                Ok(AcceptedSocket { socket: UnattachedSocket::Linux(socket), peer, local })
            }
            #[cfg(test)]
            Listening::Sim(port) => {
                let (socket, peer) = port.accept().await;
                Ok(AcceptedSocket { socket: UnattachedSocket::Sim(socket), peer, local: port.local_addr()? })
            }
        }
    }
}

pub struct Stream {
    pub(super) socket: PlainSocket,
    pub(super) tls: Option<Box<RefCell<TlsSession>>>,
    #[cfg(test)]
    tap: Option<super::Tap>,
}

impl Stream {
    /// Waits for data, appends it to `buffer`, and returns its length: 0 once the peer has closed.
    ///
    /// It reads no more than the spare capacity of `buffer`, and holds that memory while it waits, so see
    /// [`super::ReadSize`]. If the future is dropped, the next read gets its bytes, even beyond its own capacity.
    pub async fn read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        poll_fn(|cx| self.poll_read(cx, buffer)).await
    }

    /// Like [`Self::read`]. While it is pending, `buffer` may have no spare capacity, and needs none.
    pub fn poll_read(&self, cx: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        match &self.tls {
            None => self.socket.poll_read(cx, buffer),
            Some(tls) => tls.borrow_mut().poll_read(cx, &self.socket, buffer),
        }
    }

    /// Whether the peer has neither sent anything more nor closed. No read may be in progress.
    pub fn is_quiet(&self) -> bool {
        self.tls.as_ref().is_none_or(|tls| !tls.borrow().has_input())
            && dispatch!(PlainSocket, &self.socket, socket => socket.is_quiet())
    }

    /// Waits for the first byte, and leaves it unread.
    pub async fn peek(&self) -> io::Result<Option<u8>> {
        match &self.socket {
            PlainSocket::Linux(socket) => socket.peek().await,
            #[cfg(test)]
            PlainSocket::Sim(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// About how many bytes have arrived and are not read yet.
    pub fn unread_bytes(&self) -> usize {
        dispatch!(PlainSocket, &self.socket, socket => socket.unread_bytes())
    }

    /// Writes a prefix of `chunks`, without copying unless TLS is on, and returns the number of bytes
    /// written. If this future is dropped before it completes, the stream must not be written to again.
    pub async fn write(&self, chunks: &[Bytes]) -> io::Result<usize> {
        if let Some(tls) = &self.tls {
            let (taken, ciphertext) = tls.borrow_mut().encrypt(chunks)?;
            return self.socket.write_all(ciphertext).await.map(|()| taken);
        }
        let sent = self.socket.write(chunks).await?;
        #[cfg(test)]
        self.tap.iter().for_each(|tap| tap.saw_socket_write(chunks, sent));
        Ok(sent)
    }

    /// Lets large writes leave their bytes where they are for the network card, unless TLS is on. The kernel then
    /// keeps those chunks after the write, until the peer has acknowledged them. Dropping the stream before that
    /// resets the connection.
    pub fn enable_zero_copy(&self) {
        self.linux().filter(|_| self.tls.is_none()).inspect(|socket| socket.enable_zero_copy());
    }

    /// A future that waits until the kernel has let go of the chunks of one more zero-copy write. `None` once
    /// that has been reported for every such write.
    pub fn next_zero_copy_outcome(&self) -> Option<impl Future<Output = ZeroCopyOutcome>> {
        self.linux()?.next_zero_copy_outcome()
    }

    /// Sets SO_SNDBUF, after which the kernel no longer fits the buffer to the network.
    pub fn set_send_buffer(&self, size_bytes: usize) -> io::Result<()> {
        self.linux().map_or(Ok(()), |socket| socket.set_send_buffer(size_bytes))
    }

    fn linux(&self) -> Option<&socket::Stream> {
        match &self.socket {
            PlainSocket::Linux(socket) => Some(socket),
            #[cfg(test)]
            PlainSocket::Sim(_) => None,
        }
    }

    /// Detaches the connection from this shard, so that another shard can attach it. Gives the stream back if a
    /// read is in progress or no descriptor is free.
    pub fn detach(self) -> Result<DetachedStream, Box<Self>> {
        let socket = match self.socket {
            PlainSocket::Linux(ref socket) => match socket.detach() {
                Ok(duplicate) => UnattachedSocket::Linux(duplicate),
                Err(_) => return Err(Box::new(self)),
            },
            #[cfg(test)]
            PlainSocket::Sim(socket) => UnattachedSocket::Sim(socket),
        };
        Ok(DetachedStream(socket, self.tls))
    }

    /// Closes the write side. Data that is already queued is still sent.
    pub fn shutdown_write(&self) {
        self.tls.iter().for_each(|tls| tls.borrow_mut().send_close_notify(&self.socket));
        dispatch!(PlainSocket, &self.socket, socket => socket.shutdown_write());
    }
}

/// What is left of `chunks` once [`Stream::write`] has taken `sent` bytes. No chunk may be empty.
pub fn unsent(chunks: &mut [Bytes], mut sent: usize) -> &mut [Bytes] {
    let mut first = 0;
    while sent > 0 {
        let taken = sent.min(chunks[first].len());
        chunks[first].advance(taken);
        sent -= taken;
        first += usize::from(chunks[first].is_empty());
    }
    &mut chunks[first..]
}

impl Io {
    pub fn listen(&self, socket: BoundSocket) -> io::Result<Listener> {
        Ok(Listener(match socket.0 {
            Bound::Linux(socket) => Listening::Linux(self.linux().listen(socket)?),
            #[cfg(test)]
            Bound::Sim(port) => Listening::Sim(port),
        }))
    }

    fn linux(&self) -> &Linux {
        match &self.0.backend {
            Backend::Linux(linux) => linux,
            #[cfg(test)]
            Backend::Sim(_) => panic!("a simulation has no real sockets"),
        }
    }

    pub fn adopt(&self, accepted: AcceptedSocket) -> io::Result<Stream> {
        self.attach(DetachedStream(accepted.socket, None))
    }

    pub fn attach(&self, detached: DetachedStream) -> io::Result<Stream> {
        let mut stream = self.stream(match detached.0 {
            UnattachedSocket::Linux(socket) => PlainSocket::Linux(self.linux().attach(socket)?),
            #[cfg(test)]
            UnattachedSocket::Sim(socket) => PlainSocket::Sim(socket),
        });
        stream.tls = detached.1;
        Ok(stream)
    }

    /// Tries each address of `host` in order. There is no timeout: the caller drops the future to give up.
    pub async fn connect(&self, host: &str, port: u16) -> io::Result<Stream> {
        Ok(self.stream(match &self.0.backend {
            Backend::Linux(linux) => PlainSocket::Linux(linux.connect(host, port).await?),
            #[cfg(test)]
            Backend::Sim(process) => PlainSocket::Sim(process.connect(host, port).await?),
        }))
    }

    /// In a simulation, sometimes runs `again` after a delay, to deliver a message twice.
    #[cfg(test)]
    pub fn maybe_duplicate(&self, again: impl Future<Output = ()> + 'static) {
        if let Backend::Sim(process) = &self.0.backend
            && let Some(delay) = process.repeat_delay()
        {
            let io = self.clone();
            self.spawn("repeated message", async move {
                io.sleep(delay).await;
                again.await;
            });
        }
    }

    fn stream(&self, socket: PlainSocket) -> Stream {
        Stream {
            socket,
            tls: None,
            #[cfg(test)]
            tap: dispatch!(Backend, &self.0.backend, backend => backend.tap()),
        }
    }
}
