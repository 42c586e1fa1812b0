//! Non-blocking TCP sockets on Linux.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use socket2::{Domain, Socket, Type};

use super::Linux;
use super::epoll::EpollSocket;
use super::reactor::Reactor;
use super::ring::{RingSocket, ZeroCopyOutcome};
use super::wait::Direction;

/// The kernel cuts this to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;
/// A killed broker's port stays bound until the kernel has torn down its rings.
const BIND_TIMEOUT: Duration = Duration::from_secs(1);
const BIND_RETRY: Duration = Duration::from_millis(2);
/// How much the kernel buffers beyond the peer's receive window. By default, a client that never reads would
/// cost 4 MiB.
const MAX_UNSENT_BYTES: u32 = 128 << 10;
/// Linux's limit on the pieces of one vectored write.
const MAX_WRITE_CHUNKS: usize = 1024;
/// More than a socket takes at once. Further chunks would be listed for nothing.
const MAX_WRITE_BYTES: usize = 8 << 20;

fn socket_for(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    // Accepted sockets inherit these.
    socket.set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    Ok(socket)
}

pub fn bind(host: &str, port: u16, takes_ipv4: bool) -> io::Result<TcpListener> {
    let addresses: Vec<_> = (host, port).to_socket_addrs()?.collect();
    // Prefer IPv4 if the name has both kinds of address, as Kafka does.
    let address = addresses.into_iter().min_by_key(SocketAddr::is_ipv6).ok_or(ErrorKind::AddrNotAvailable)?;
    let socket = socket_for(address)?;
    if address.is_ipv6() {
        socket.set_only_v6(!takes_ipv4)?;
    }
    socket.set_reuse_address(true)?;
    let deadline = Instant::now() + BIND_TIMEOUT;
    while let Err(error) = socket.bind(&address.into()) {
        if error.kind() != ErrorKind::AddrInUse || Instant::now() >= deadline {
            return Err(error);
        }
        std::thread::sleep(BIND_RETRY);
    }
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// A socket that belongs to a shard's reactor.
enum Attached {
    Ring(RingSocket),
    Epoll(EpollSocket),
}

impl Attached {
    fn new(reactor: &Reactor, socket: Socket) -> io::Result<Self> {
        Ok(match reactor {
            Reactor::Ring(ring) => Self::Ring(RingSocket::new(ring.clone(), socket)),
            Reactor::Epoll(epoll) => Self::Epoll(EpollSocket::new(epoll.clone(), socket)?),
        })
    }

    fn socket(&self) -> &Socket {
        match self {
            Self::Ring(it) => &it.socket,
            Self::Epoll(it) => &it.socket,
        }
    }

    /// Call this after a system call has found the socket not ready.
    async fn ready(&self, direction: Direction) -> io::Result<()> {
        match self {
            Self::Ring(it) => return it.ready(direction).await,
            Self::Epoll(it) => it.ready(direction).await,
        }
        Ok(())
    }

    /// Repeats `call` until it no longer finds the socket empty.
    async fn when_readable<T>(&self, call: impl Fn(&Socket) -> io::Result<T>) -> io::Result<T> {
        loop {
            match call(self.socket()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.ready(Direction::Read).await?,
                result => return result,
            }
        }
    }
}

pub struct Listener(Attached);

impl Listener {
    pub fn close(self) {
        let _ = self.0.socket().shutdown(Shutdown::Both);
    }

    /// Also returns the peer's address and this host's.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr, SocketAddr)> {
        let flags = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        let (socket, peer) = self.0.when_readable(|listener| listener.accept4(flags)).await?;
        let (socket, peer) = (TcpStream::from(socket), peer.as_socket().ok_or(ErrorKind::InvalidData)?);
        // Convert IPv4-mapped addresses, so that per-address rules also apply to IPv4 clients of an IPv6 socket.
        let [peer, local] = [peer, socket.local_addr()?].map(|it| (it.ip().to_canonical(), it.port()).into());
        Ok((socket, peer, local))
    }
}

pub struct Stream(Attached);

impl Stream {
    async fn connect(reactor: &Reactor, address: SocketAddr) -> io::Result<Self> {
        let socket = socket_for(address)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let socket = Attached::new(reactor, socket)?;
        socket.ready(Direction::Write).await?;
        socket.socket().take_error()?.map_or(Ok(Self(socket)), Err)
    }

    pub fn poll_read(&self, cx: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        match &self.0 {
            Attached::Ring(it) => it.poll_read(cx, buffer),
            Attached::Epoll(it) => it.poll_read(cx, buffer),
        }
    }

    pub async fn peek(&self) -> io::Result<Option<u8>> {
        self.0.when_readable(peek).await
    }

    pub fn is_quiet(&self) -> bool {
        peek(self.0.socket()).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    pub fn unread_bytes(&self) -> usize {
        let mut count: libc::c_int = 0;
        // SAFETY: FIONREAD stores one int through the pointer; on failure `count` stays 0.
        unsafe { libc::ioctl(self.0.socket().as_raw_fd(), libc::FIONREAD, &raw mut count) };
        usize::try_from(count).unwrap_or(0)
    }

    pub async fn write(&self, chunks: &[Bytes]) -> io::Result<usize> {
        let starts = chunks.iter().scan(0, |end, chunk| Some(std::mem::replace(end, *end + chunk.len())));
        let count = starts.take(MAX_WRITE_CHUNKS).take_while(|&start| start < MAX_WRITE_BYTES).count();
        match &self.0 {
            Attached::Ring(it) => it.write(&chunks[..count]).await,
            Attached::Epoll(it) => it.write(&chunks[..count]).await,
        }
    }

    pub fn enable_zero_copy(&self) {
        if let Attached::Ring(it) = &self.0 {
            it.zero_copy.enable();
        }
    }

    pub fn next_zero_copy_outcome(&self) -> Option<impl Future<Output = ZeroCopyOutcome>> {
        match &self.0 {
            Attached::Ring(it) => it.zero_copy.next_outcome(),
            Attached::Epoll(_) => None,
        }
    }

    pub fn set_send_buffer(&self, size_bytes: usize) -> io::Result<()> {
        self.0.socket().set_send_buffer_size(size_bytes)
    }

    pub fn write_now(&self, bytes: &[u8]) {
        let _ = self.0.socket().send_with_flags(bytes, libc::MSG_NOSIGNAL);
    }

    /// A duplicate of the socket, for another shard. This one must then be dropped.
    pub fn detach(&self) -> io::Result<TcpStream> {
        if matches!(&self.0, Attached::Ring(it) if it.is_reading()) {
            return Err(io::Error::other("a read is in progress, and its bytes would be lost"));
        }
        self.0.socket().try_clone().map(TcpStream::from)
    }

    pub fn shutdown_write(&self) {
        // It fails only if the peer is gone already.
        let _ = self.0.socket().shutdown(Shutdown::Write);
    }
}

/// `None` at the end of the stream.
fn peek(socket: &Socket) -> io::Result<Option<u8>> {
    let mut first = [MaybeUninit::new(0)];
    let count = socket.peek(&mut first)?;
    // SAFETY: the byte was initialised before the call.
    Ok((count > 0).then_some(unsafe { first[0].assume_init() }))
}

impl Linux {
    pub(in crate::runtime::io) fn listen(&self, socket: TcpListener) -> io::Result<Listener> {
        Attached::new(&self.reactor, socket.into()).map(Listener)
    }

    pub(in crate::runtime::io) fn attach(&self, socket: TcpStream) -> io::Result<Stream> {
        Attached::new(&self.reactor, socket.into()).map(Stream)
    }

    pub(in crate::runtime::io) async fn connect(&self, host: &str, port: u16) -> io::Result<Stream> {
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for address in self.resolve(host, port).await? {
            outcome = Stream::connect(&self.reactor, address).await;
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
        let found =
            self.resolver.resolve(host, |host| Ok((host, 0).to_socket_addrs()?.map(|it| it.ip()).collect()));
        let mut addresses: Vec<_> = found.await?.into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
        addresses.sort_by_key(SocketAddr::is_ipv6);
        Ok(addresses)
    }
}
