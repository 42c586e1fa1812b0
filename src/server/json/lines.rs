//! Reads lines from a socket. A line that is too long is discarded as it arrives.

use bytes::{Buf, Bytes, BytesMut};

use crate::runtime::io::{ReadSize, Stream};
use crate::server::close_reason::CloseReason;
use crate::server::stall_timeout::StallTimeout;
use crate::shard::{MemoryCharge, Shard};

/// The longest line, not counting its line ending.
pub const MAX_LINE_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 16 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub enum Line {
    Whole(Bytes, MemoryCharge),
    TooLong,
}

pub struct LineReader<'a> {
    shard: &'a Shard,
    stream: &'a Stream,
    /// What has been read beyond the last line: at most one read's worth.
    ahead: BytesMut,
    read_size: ReadSize,
}

impl<'a> LineReader<'a> {
    pub fn new(shard: &'a Shard, stream: &'a Stream) -> Self {
        Self { shard, stream, ahead: BytesMut::new(), read_size: ReadSize::default() }
    }

    /// Returns the next line that is not blank. The last line needs no line ending.
    pub async fn next(&mut self, max_bytes: usize) -> Result<Line, CloseReason> {
        let (budget, mut pacer, mut stall_timeout) =
            (&self.shard.budget, self.shard.io.pacer(), StallTimeout::new(self.shard));
        let (mut line, mut charge, mut is_too_long) = (BytesMut::new(), budget.empty_charge(), false);
        loop {
            pacer.pace().await;
            let mut is_closed = false;
            if self.ahead.is_empty() {
                let read = if line.is_empty() && !is_too_long {
                    self.ahead = BytesMut::with_capacity(self.read_size.when_idle());
                    self.stream.read(&mut self.ahead).await?
                } else {
                    self.ahead = BytesMut::with_capacity(self.read_size.up_to(READ_BYTES));
                    stall_timeout.wait(self.stream.read(&mut self.ahead)).await?
                };
                self.read_size.set(read);
                is_closed = read == 0;
            }
            let ending = self.ahead.iter().position(|&byte| byte == b'\n');
            let piece = self.ahead.split_to(ending.unwrap_or(self.ahead.len()));
            is_too_long |= line.len() + piece.len() > BYTE_ORDER_MARK.len() + max_bytes + "\r".len();
            if is_too_long {
                (line, charge) = (BytesMut::new(), budget.empty_charge());
            } else {
                if line.len() + piece.len() > READ_BYTES {
                    budget.grow_charge(&mut charge, line.len() + piece.len()).await;
                }
                line.extend_from_slice(&piece);
            }
            if ending.is_none() && !is_closed {
                continue;
            }
            self.ahead.advance(ending.map_or(0, |_| 1));
            let whole = line.split().freeze();
            let text = whole.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&whole).trim_ascii();
            if is_too_long || text.len() > max_bytes {
                return Ok(Line::TooLong);
            }
            if !text.is_empty() {
                return Ok(Line::Whole(whole.slice_ref(text), charge));
            }
            if is_closed {
                return Err(CloseReason::ByPeer);
            }
            charge = budget.empty_charge();
        }
    }
}
