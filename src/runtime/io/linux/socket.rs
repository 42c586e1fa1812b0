//! Non-blocking TCP sockets on Linux.

use std::io::{self, ErrorKind, IoSlice};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use glommio::io::PollableFd;
use socket2::{Domain, SockRef, Socket, Type};

use super::Linux;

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

pub struct Listener(PollableFd<TcpListener>);

impl Listener {
    pub fn new(socket: TcpListener) -> io::Result<Self> {
        Ok(Self(PollableFd::new(socket)?))
    }

    pub fn close(self) {
        let _ = SockRef::from(self.0.get_ref()).shutdown(Shutdown::Both);
    }

    /// Also returns the peer's address and this host's.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr, SocketAddr)> {
        loop {
            match self.0.get_ref().accept() {
                Ok((socket, peer)) => {
                    socket.set_nonblocking(true)?;
                    // Convert IPv4-mapped addresses, so that per-address rules also apply to IPv4 clients of
                    // an IPv6 socket.
                    let [peer, local] =
                        [peer, socket.local_addr()?].map(|it| (it.ip().to_canonical(), it.port()).into());
                    return Ok((socket, peer, local));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.0.readable().await?,
                Err(error) => return Err(error),
            }
        }
    }
}

pub struct Stream(PollableFd<TcpStream>);

impl Stream {
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        Ok(Self(PollableFd::new(socket)?))
    }

    async fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket = socket_for(address)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let stream = Self::new(socket.into())?;
        stream.0.writable().await?;
        stream.0.get_ref().take_error()?.map_or(Ok(stream), Err)
    }

    pub async fn readable(&self) -> io::Result<()> {
        Ok(self.0.readable().await?)
    }

    pub fn try_read(&self, buffer: &mut BytesMut) -> io::Result<Option<usize>> {
        let read = unless_blocked(SockRef::from(self.0.get_ref()).recv(buffer.spare_capacity_mut()))?;
        // SAFETY: `recv` initialised this many bytes of the spare capacity.
        unsafe { buffer.set_len(buffer.len() + read.unwrap_or(0)) };
        Ok(read)
    }

    pub async fn peek(&self) -> io::Result<Option<u8>> {
        let mut first = [0];
        loop {
            match unless_blocked(self.0.get_ref().peek(&mut first))? {
                Some(count) => return Ok((count > 0).then_some(first[0])),
                None => self.readable().await?,
            }
        }
    }

    pub fn unread_bytes(&self) -> usize {
        let mut count: libc::c_int = 0;
        // SAFETY: FIONREAD stores one int through the pointer; on failure `count` stays 0.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::FIONREAD, &raw mut count) };
        usize::try_from(count).unwrap_or(0)
    }

    pub async fn write(&self, chunks: &[Bytes]) -> io::Result<usize> {
        let slices: Vec<_> = chunks.iter().take(MAX_WRITE_CHUNKS).map(|chunk| IoSlice::new(chunk)).collect();
        loop {
            let sent = SockRef::from(self.0.get_ref()).send_vectored_with_flags(&slices, libc::MSG_NOSIGNAL);
            if let Some(sent) = unless_blocked(sent)? {
                return Ok(sent);
            }
            self.0.writable().await?;
        }
    }

    pub fn detach(self) -> io::Result<TcpStream> {
        self.0.get_ref().try_clone()
    }

    pub fn shutdown_write(&self) {
        // It fails only if the peer is gone already.
        let _ = self.0.get_ref().shutdown(Shutdown::Write);
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

impl Linux {
    pub(in crate::runtime::io) async fn connect(&self, host: &str, port: u16) -> io::Result<Stream> {
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for address in self.resolve(host, port).await? {
            outcome = Stream::connect(address).await;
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
