//! The one place where connections are opened: a TCP socket, or a line to a broker in this process.

use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};

use super::cluster::address;
use super::tls;
use crate::config::{ClientConfig, Login};
use crate::runtime::blocking::block_on_within;
use crate::runtime::io::host::read_small_file;
use crate::server::{IN_PROCESS, Line, LocalTransport};

const SIZE_BYTES: usize = 4;
const MAX_REPLY_BYTES: usize = 128 << 20;
/// Where Linux systems keep the authorities that they trust.
const SYSTEM_AUTHORITIES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];

pub(super) type Reader = Box<dyn Read + Send + Sync>;
pub(super) type Writer = Box<dyn Write + Send + Sync>;

/// All that decides how a connection is made.
#[derive(Clone)]
pub struct ConnectOptions {
    /// For connecting, and for each read or write that makes no progress.
    pub timeout: Duration,
    /// The broker that answers to [`in_process`].
    pub local_transport: Option<LocalTransport>,
    pub client_id: String,
    pub tls: Option<Arc<rustls::ClientConfig>>,
    pub login: Option<Login>,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(30),
            local_transport: None,
            client_id: "ringlane".to_owned(),
            tls: None,
            login: None,
        }
    }
}

impl ConnectOptions {
    /// With the TLS and SASL settings of a `.properties` file.
    pub fn configured(self, path: &Path) -> Result<Self, String> {
        let bytes = read_small_file(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
        let config = ClientConfig::parse(path, &bytes).map_err(|error| error.to_string())?;
        let tls = config.uses_tls.then(|| {
            let system = std::env::var_os("SSL_CERT_FILE")
                .map(PathBuf::from)
                .into_iter()
                .chain(SYSTEM_AUTHORITIES.map(PathBuf::from));
            let ca = config.ca.clone().or_else(|| system.into_iter().find(|path| path.exists()));
            let ca = ca.ok_or_else(|| {
                format!("{path:?} needs ssl.ca.location, since this system lists no authorities")
            })?;
            crate::security::tls::client(&config, &ca, &read_small_file).map_err(|error| error.to_string())
        });
        Ok(Self {
            tls: tls.transpose()?,
            client_id: config.client_id.unwrap_or(self.client_id),
            login: config.login,
            ..self
        })
    }

    /// How long the broker may work on a request: less than the client waits, so that the broker's
    /// own, more exact, error arrives first.
    pub(super) fn broker_timeout_ms(&self) -> i32 {
        millis(self.timeout * 3 / 4)
    }
}

pub(super) fn millis(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}

/// The address that stands for the broker in this process.
pub(super) fn in_process() -> String {
    address(IN_PROCESS, 0)
}

pub(super) enum Outgoing {
    Tcp(Writer),
    Direct { frames: mpsc::Sender<Bytes>, timeout: Duration },
}

pub(super) enum Incoming {
    Tcp {
        socket: BufReader<Reader>,
        /// Its memory is used again once the caller has dropped the reply decoded from it.
        last_frame: Bytes,
    },
    Direct {
        frames: mpsc::Receiver<Vec<Bytes>>,
        timeout: Duration,
    },
}

pub(super) fn open(address: &str, options: &ConnectOptions) -> io::Result<(Outgoing, Incoming)> {
    let timeout = options.timeout;
    if let Some(local_transport) = options.local_transport.as_ref().filter(|_| address == in_process()) {
        let Line { requests, replies } =
            block_on_within(timeout, local_transport.connect())?.map_err(io::Error::other)?;
        return Ok((
            Outgoing::Direct { frames: requests, timeout },
            Incoming::Direct { frames: replies, timeout },
        ));
    }
    let mut outcome = Err(io::Error::other("the name has no address"));
    for candidate in address.to_socket_addrs()? {
        outcome = TcpStream::connect_timeout(&candidate, timeout);
        if outcome.is_ok() {
            break;
        }
    }
    let socket = outcome?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    let (writer, reader): (Writer, Reader) = match &options.tls {
        Some(config) => tls::secure(socket, config.clone(), address)?,
        None => (Box::new(socket.try_clone()?), Box::new(socket)),
    };
    Ok((Outgoing::Tcp(writer), Incoming::Tcp { socket: BufReader::new(reader), last_frame: Bytes::new() }))
}

impl Outgoing {
    /// Sends `parts` as one frame. Fails with `InvalidData` if no frame can hold them.
    pub fn write(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let size = parts.iter().map(|part| part.len()).sum::<usize>();
        let size = i32::try_from(size)
            .map_err(|_| invalid(format!("a request of {size} bytes is too large")))?
            .to_be_bytes();
        match self {
            Self::Tcp(socket) => {
                let mut slices = vec![IoSlice::new(&size)];
                slices.extend(parts.iter().map(|part| IoSlice::new(part)));
                write_all(socket, &mut slices)
            }
            Self::Direct { frames, timeout } => {
                block_on_within(*timeout, frames.feed(parts.concat().into()))?
                    .map_err(|_| ErrorKind::BrokenPipe.into())
            }
        }
    }
}

fn write_all(socket: &mut Writer, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !slices.is_empty() {
        match socket.write_vectored(slices) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut slices, written),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl Incoming {
    /// The next frame. One from a socket that announces more than [`MAX_REPLY_BYTES`] is `InvalidData`.
    pub fn read(&mut self) -> io::Result<Bytes> {
        match self {
            Self::Tcp { socket, last_frame } => {
                let mut size = [0; SIZE_BYTES];
                socket.read_exact(&mut size)?;
                let size = u32::from_be_bytes(size) as usize;
                if size > MAX_REPLY_BYTES {
                    return Err(invalid(format!(
                        "it announced a reply of {size} bytes, over the limit of {MAX_REPLY_BYTES}; \
                         is it a Kafka listener, and if it takes TLS, is security.protocol set?"
                    )));
                }
                let mut spare = std::mem::take(last_frame).try_into_mut().unwrap_or_default();
                spare.clear();
                let mut frame = Vec::from(spare);
                frame.reserve(size);
                if socket.take(size as u64).read_to_end(&mut frame)? < size {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                *last_frame = frame.into();
                Ok(last_frame.clone())
            }
            // The copy also keeps the application from holding on to the broker's cache.
            Self::Direct { frames, timeout } => {
                Ok(block_on_within(*timeout, frames.next())?.ok_or(ErrorKind::UnexpectedEof)?.concat().into())
            }
        }
    }
}

fn invalid(problem: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}
