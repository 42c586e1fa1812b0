//! TCP. A socket is bound or accepted on one thread and may be adopted by any shard.

use std::cell::RefCell;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};

use bytes::{Buf, Bytes, BytesMut};

use super::linux::socket;
#[cfg(test)]
use super::sim;
use super::tls::Session;
use super::{Backend, Io};

/// A listening socket that no shard owns yet.
pub struct BoundSocket(pub(super) Bound);

pub(super) enum Bound {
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

pub struct Listener(Listening);

enum Listening {
    Linux(socket::Listener),
    #[cfg(test)]
    Sim(sim::Port),
}

/// A connection on its way to the shard that will own it.
pub struct Accepted {
    socket: Unowned,
    pub peer: SocketAddr,
    /// The address by which the client reached this host.
    pub local: SocketAddr,
}

/// A connection between two shards' hands.
pub struct Detached(Unowned, Option<Box<RefCell<Session>>>);

enum Unowned {
    Linux(TcpStream),
    #[cfg(test)]
    Sim(sim::Socket),
}

impl Listener {
    /// Refuses new connections at once, though the runtime may hold the socket a little longer.
    pub fn close(self) {
        dispatch!(Listening, self.0, listener => listener.close());
    }

    pub async fn accept(&self) -> io::Result<Accepted> {
        match &self.0 {
            Listening::Linux(listener) => {
                let (socket, peer, local) = listener.accept().await?;
                Ok(Accepted { socket: Unowned::Linux(socket), peer, local })
            }
            #[cfg(test)]
            Listening::Sim(port) => {
                let (socket, peer) = port.accept().await;
                Ok(Accepted { socket: Unowned::Sim(socket), peer, local: port.local_addr()? })
            }
        }
    }
}

pub struct Stream {
    pub(super) socket: Owned,
    pub(super) tls: Option<Box<RefCell<Session>>>,
    #[cfg(test)]
    tap: Option<super::Tap>,
}

pub(super) enum Owned {
    Linux(socket::Stream),
    #[cfg(test)]
    Sim(sim::Socket),
}

impl Owned {
    pub(super) async fn readable(&self) -> io::Result<()> {
        dispatch!(Owned, self, socket => socket.readable().await)
    }

    pub(super) fn try_read(&self, buffer: &mut BytesMut) -> io::Result<Option<usize>> {
        dispatch!(Owned, self, socket => socket.try_read(buffer))
    }

    pub(super) async fn write(&self, chunks: &[Bytes]) -> io::Result<usize> {
        dispatch!(Owned, self, socket => socket.write(chunks).await)
    }
}

impl Stream {
    /// Waits for data, or for the peer to close.
    pub async fn readable(&self) -> io::Result<()> {
        if self.tls.as_ref().is_some_and(|tls| tls.borrow().has_input()) {
            return Ok(());
        }
        self.socket.readable().await
    }

    /// Reads into the spare capacity of `buffer`. `None`: nothing has arrived. `Some(0)`: closed.
    pub fn try_read(&self, buffer: &mut BytesMut) -> io::Result<Option<usize>> {
        match &self.tls {
            None => self.socket.try_read(buffer),
            Some(tls) => tls.borrow_mut().try_read(&self.socket, buffer),
        }
    }

    /// Waits for the first byte, and leaves it unread.
    pub async fn peek(&self) -> io::Result<Option<u8>> {
        match &self.socket {
            Owned::Linux(socket) => socket.peek().await,
            #[cfg(test)]
            Owned::Sim(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// About how many bytes have arrived and are not read yet.
    pub fn unread_bytes(&self) -> usize {
        dispatch!(Owned, &self.socket, socket => socket.unread_bytes())
    }

    /// Hands the front of `chunks` to the kernel, uncopied unless there is TLS, and returns how many bytes it took.
    /// If the future is dropped half way, nothing more can be written.
    pub async fn write(&self, chunks: &[Bytes]) -> io::Result<usize> {
        if let Some(tls) = &self.tls {
            let (taken, sealed) = tls.borrow_mut().seal(chunks)?;
            return self.socket.write_all(sealed).await.map(|()| taken);
        }
        let sent = self.socket.write(chunks).await?;
        #[cfg(test)]
        self.tap.iter().for_each(|tap| tap.saw_socket_write(chunks, sent));
        Ok(sent)
    }

    /// Gives the connection up, so that another shard can take it.
    pub fn detach(self) -> io::Result<Detached> {
        let socket = match self.socket {
            Owned::Linux(socket) => Unowned::Linux(socket.detach()?),
            #[cfg(test)]
            Owned::Sim(socket) => Unowned::Sim(socket),
        };
        Ok(Detached(socket, self.tls))
    }

    /// Tells the peer that no more will come, after what is queued.
    pub fn finish(&self) {
        self.tls.iter().for_each(|tls| tls.borrow_mut().take_leave(&self.socket));
        dispatch!(Owned, &self.socket, socket => socket.finish());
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
            Bound::Linux(socket) => Listening::Linux(socket::Listener::new(socket)?),
            #[cfg(test)]
            Bound::Sim(port) => Listening::Sim(port),
        }))
    }

    pub fn adopt(&self, accepted: Accepted) -> io::Result<Stream> {
        self.attach(Detached(accepted.socket, None))
    }

    pub fn attach(&self, detached: Detached) -> io::Result<Stream> {
        let mut stream = self.stream(match detached.0 {
            Unowned::Linux(socket) => Owned::Linux(socket::Stream::new(socket)?),
            #[cfg(test)]
            Unowned::Sim(socket) => Owned::Sim(socket),
        });
        stream.tls = detached.1;
        Ok(stream)
    }

    /// Tries each address of `host` in turn. The caller sets the time limit, by dropping the future.
    pub async fn connect(&self, host: &str, port: u16) -> io::Result<Stream> {
        Ok(self.stream(match &self.0.backend {
            Backend::Linux(linux) => Owned::Linux(linux.connect(host, port).await?),
            #[cfg(test)]
            Backend::Sim(process) => Owned::Sim(process.connect(host, port).await?),
        }))
    }

    /// Now and then, a simulation runs `again` a little later, to deliver a message a second time.
    #[cfg(test)]
    pub fn perhaps_repeat(&self, again: impl Future<Output = ()> + 'static) {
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

    fn stream(&self, socket: Owned) -> Stream {
        Stream {
            socket,
            tls: None,
            #[cfg(test)]
            tap: dispatch!(Backend, &self.0.backend, backend => backend.tap()),
        }
    }
}
