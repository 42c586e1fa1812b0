//! TCP. A socket is bound or accepted on one thread and may be adopted by any shard.

use std::io::{self, ErrorKind, IoSlice};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use glommio::io::PollableFd;
use socket2::{Domain, SockRef, Socket, Type};

use super::{Backend, Io};

/// The kernel cuts this to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;
/// A killed broker's port stays bound until the kernel has torn down its rings.
const BIND_PATIENCE: Duration = Duration::from_secs(1);
const BIND_RETRY: Duration = Duration::from_millis(2);
/// Linux's limit on the pieces of one vectored write.
const MAX_WRITE_CHUNKS: usize = 1024;

/// A listening socket that no shard owns yet.
pub struct BoundSocket(TcpListener);

impl BoundSocket {
    /// Binds exactly this address. There is no SO_REUSEPORT, so a second broker is refused.
    pub fn bind(host: &str, port: u16) -> io::Result<Self> {
        let addresses: Vec<_> = (host, port).to_socket_addrs()?.collect();
        // A name with both kinds of address is IPv4 to Kafka as well.
        let address =
            addresses.into_iter().min_by_key(SocketAddr::is_ipv6).ok_or(ErrorKind::AddrNotAvailable)?;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit these two.
        socket.set_tcp_nodelay(true)?;
        socket.set_keepalive(true)?;
        let patience_ends = Instant::now() + BIND_PATIENCE;
        while let Err(error) = socket.bind(&address.into()) {
            if error.kind() != ErrorKind::AddrInUse || Instant::now() >= patience_ends {
                return Err(error);
            }
            std::thread::sleep(BIND_RETRY);
        }
        socket.listen(BACKLOG)?;
        Ok(Self(socket.into()))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

pub struct Listener(PollableFd<TcpListener>);

/// A connection on its way to the shard that will own it.
pub struct Accepted {
    socket: TcpStream,
    pub peer: SocketAddr,
    /// The address by which the client reached this host.
    pub local: SocketAddr,
}

impl Listener {
    /// Refuses new connections at once, though the runtime may hold the socket a little longer.
    pub fn close(self) {
        let _ = SockRef::from(self.0.get_ref()).shutdown(std::net::Shutdown::Both);
    }

    pub async fn accept(&self) -> io::Result<Accepted> {
        loop {
            match self.0.get_ref().accept() {
                Ok((socket, peer)) => {
                    socket.set_nonblocking(true)?;
                    return Ok(Accepted { local: socket.local_addr()?, socket, peer });
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.0.readable().await?,
                Err(error) => return Err(error),
            }
        }
    }
}

pub struct Stream {
    socket: PollableFd<TcpStream>,
    #[cfg(test)]
    tap: Option<super::Tap>,
}

impl Stream {
    /// Waits for data, or for the peer to close.
    pub async fn readable(&self) -> io::Result<()> {
        Ok(self.socket.readable().await?)
    }

    /// Reads into the spare capacity of `buffer`. `None`: nothing has arrived. `Some(0)`: closed.
    pub fn try_read(&self, buffer: &mut BytesMut) -> io::Result<Option<usize>> {
        let read = unless_blocked(SockRef::from(self.socket.get_ref()).recv(buffer.spare_capacity_mut()))?;
        // SAFETY: `recv` initialised this many bytes of the spare capacity.
        unsafe { buffer.set_len(buffer.len() + read.unwrap_or(0)) };
        Ok(read)
    }

    /// Bytes that have arrived and are not read yet.
    pub fn unread_bytes(&self) -> usize {
        let mut count: libc::c_int = 0;
        // SAFETY: FIONREAD stores one int through the pointer; on failure `count` stays 0.
        unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::FIONREAD, &raw mut count) };
        usize::try_from(count).unwrap_or(0)
    }

    /// Hands the front of `chunks` to the kernel as they are, and returns how many bytes it took.
    pub async fn write(&self, chunks: &[Bytes]) -> io::Result<usize> {
        let slices: Vec<_> = chunks.iter().take(MAX_WRITE_CHUNKS).map(|chunk| IoSlice::new(chunk)).collect();
        loop {
            let sent =
                SockRef::from(self.socket.get_ref()).send_vectored_with_flags(&slices, libc::MSG_NOSIGNAL);
            if let Some(sent) = unless_blocked(sent)? {
                #[cfg(test)]
                self.tap.iter().for_each(|tap| tap.saw_socket_write(chunks, sent));
                return Ok(sent);
            }
            self.socket.writable().await?;
        }
    }

    /// Tells the peer that no more will come, after what is queued.
    pub fn finish(&self) {
        // It fails only if the peer is gone already.
        let _ = self.socket.get_ref().shutdown(std::net::Shutdown::Write);
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

impl Io {
    pub fn listen(&self, socket: BoundSocket) -> io::Result<Listener> {
        Ok(Listener(PollableFd::new(socket.0)?))
    }

    pub fn adopt(&self, accepted: Accepted) -> io::Result<Stream> {
        self.stream(accepted.socket)
    }

    /// Tries each address of `host` in turn. The caller sets the time limit, by dropping the future.
    pub async fn connect(&self, host: &str, port: u16) -> io::Result<Stream> {
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for address in self.resolve(host, port).await? {
            outcome = self.connect_to(address).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn resolve(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        if let Ok(ip) = host.parse::<IpAddr>() {
            return Ok(vec![(ip, port).into()]);
        }
        let host = host.to_owned();
        let look_up = move || (host, port).to_socket_addrs().map(Vec::from_iter);
        let mut addresses = dispatch!(Backend, &self.0.backend, backend => backend.unblock(look_up).await)?;
        addresses.sort_by_key(SocketAddr::is_ipv6);
        Ok(addresses)
    }

    async fn connect_to(&self, address: SocketAddr) -> io::Result<Stream> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_keepalive(true)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let stream = self.stream(socket.into())?;
        stream.socket.writable().await?;
        stream.socket.get_ref().take_error()?.map_or(Ok(stream), Err)
    }

    fn stream(&self, socket: TcpStream) -> io::Result<Stream> {
        Ok(Stream {
            socket: PollableFd::new(socket)?,
            #[cfg(test)]
            tap: dispatch!(Backend, &self.0.backend, backend => backend.tap()),
        })
    }
}
