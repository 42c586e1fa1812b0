//! Opens connections, over TCP or to a broker in this process, and reads and writes their frames.

use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};

use super::address::in_process_address;
use super::tls;
use crate::client::ConnectOptions;
use crate::runtime::blocking::block_on_within;
use crate::server::LocalConnection;

const SIZE_BYTES: usize = 4;
const MAX_RESPONSE_BYTES: usize = 128 << 20;

pub(in crate::client) type Reader = Box<dyn Read + Send + Sync>;
pub(in crate::client) type Writer = Box<dyn Write + Send + Sync>;

pub(in crate::client) enum FrameWriter {
    Tcp(Writer),
    InProcess { frames: mpsc::Sender<Bytes>, timeout: Duration },
}

pub(in crate::client) enum FrameReader {
    Tcp {
        socket: BufReader<Reader>,
        /// Its memory is used again once the caller has dropped the response decoded from it.
        last_frame: Bytes,
    },
    InProcess {
        frames: mpsc::Receiver<Vec<Bytes>>,
        timeout: Duration,
    },
}

pub(in crate::client) fn open(
    address: &str,
    options: &ConnectOptions,
) -> io::Result<(FrameWriter, FrameReader)> {
    let timeout = options.timeout;
    if let Some(local_transport) =
        options.local_transport.as_ref().filter(|it| it.is_delegated() || address == in_process_address())
    {
        let LocalConnection { requests, responses } =
            block_on_within(timeout, local_transport.connect(address))?.map_err(io::Error::other)?;
        return Ok((
            FrameWriter::InProcess { frames: requests, timeout },
            FrameReader::InProcess { frames: responses, timeout },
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
        Some(config) => {
            let (writer, reader) = tls::handshake(socket, config.clone(), address)?;
            (Box::new(writer), Box::new(reader))
        }
        None => (Box::new(socket.try_clone()?), Box::new(socket)),
    };
    Ok((
        FrameWriter::Tcp(writer),
        FrameReader::Tcp { socket: BufReader::new(reader), last_frame: Bytes::new() },
    ))
}

impl FrameWriter {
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
            Self::InProcess { frames, timeout } => {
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

impl FrameReader {
    /// The next frame. One from a socket that announces more than [`MAX_RESPONSE_BYTES`] is `InvalidData`.
    pub fn read(&mut self) -> io::Result<Bytes> {
        match self {
            Self::Tcp { socket, last_frame } => {
                let mut size = [0; SIZE_BYTES];
                socket.read_exact(&mut size)?;
                let size = u32::from_be_bytes(size) as usize;
                if size > MAX_RESPONSE_BYTES {
                    return Err(invalid(format!(
                        "it announced a reply of {size} bytes, over the limit of {MAX_RESPONSE_BYTES}; \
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
            Self::InProcess { frames, timeout } => {
                Ok(block_on_within(*timeout, frames.next())?.ok_or(ErrorKind::UnexpectedEof)?.concat().into())
            }
        }
    }
}

fn invalid(problem: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}
