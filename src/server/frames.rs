//! Cutting a socket's bytes into frames. Memory follows the bytes that arrive, not the size announced.

use bytes::{Buf, Bytes, BytesMut};

use super::connection::{Closing, Inlet, MAX_STRANGER_BYTES};
use super::stall_timeout::StallTimeout;
use crate::runtime::io::{Pacer, Stream};
use crate::shard::{Charge, Shard};

const SIZE_BYTES: usize = 4;
/// Frames up to this size share a buffer, and several come in one read. Longer ones get their own.
const SHARED_BYTES: usize = 32 << 10;
/// After a long frame the next is likely to be long too, and what is read with its size must be copied.
const PEEK_BYTES: usize = 512;
/// A buffer is at most this many times what has arrived in it.
const GROWTH: usize = 8;

pub struct Frames<'a> {
    shard: &'a Shard,
    stream: &'a Stream,
    buffer: BytesMut,
    read_bytes: usize,
    pacer: Pacer,
    patience: StallTimeout<'a>,
}

impl<'a> Frames<'a> {
    pub fn new(shard: &'a Shard, stream: &'a Stream) -> Self {
        let (pacer, patience) = (shard.io.pacer(), StallTimeout::new(shard));
        Self { shard, stream, buffer: BytesMut::new(), read_bytes: PEEK_BYTES, pacer, patience }
    }
}

impl Inlet for Frames<'_> {
    async fn begun(&mut self) -> Result<(), Closing> {
        while self.buffer.is_empty() && !self.read_towards(PEEK_BYTES)? {
            self.stream.readable().await?;
            self.pacer.restart();
        }
        Ok(())
    }

    async fn finish(&mut self, is_alone: bool, is_stranger: bool) -> Result<(Bytes, Charge), Closing> {
        self.pacer.pace().await;
        self.patience = StallTimeout::new(self.shard);
        self.fill_to(SIZE_BYTES).await?;
        let (announced, limit) = (self.buffer.get_i32(), self.shard.config.request_max_bytes);
        if is_stranger && announced > MAX_STRANGER_BYTES as i32 {
            return Err(Closing::StrangersFrameSize(announced));
        }
        let size = usize::try_from(announced)
            .ok()
            .filter(|&size| size <= limit)
            .ok_or(Closing::FrameSize { announced, limit })?;
        let (budget, mut charge) = (&self.shard.budget, self.shard.budget.empty_charge());
        if size > SHARED_BYTES {
            self.read_bytes = PEEK_BYTES;
            return Ok((self.long_frame(size, &mut charge).await?, charge));
        }
        self.read_bytes = if is_stranger { PEEK_BYTES } else { SHARED_BYTES };
        self.fill_to(size).await?;
        // Every client can have one small request served, however short memory is.
        if is_alone {
            charge.permit.resize(size)
        } else {
            budget.raise(&mut charge, size).await
        }
        Ok((self.buffer.split_to(size).freeze(), charge))
    }
}

impl Frames<'_> {
    async fn fill_to(&mut self, len: usize) -> Result<(), Closing> {
        while self.buffer.len() < len {
            if !self.read_towards(len)? {
                self.await_more().await?;
            }
        }
        Ok(())
    }

    /// Whether anything had arrived. A few bytes do not keep a whole buffer alive, and none keep nothing.
    fn read_towards(&mut self, len: usize) -> Result<bool, Closing> {
        if self.buffer.capacity() < len {
            self.buffer = with_capacity(&self.buffer, len.max(self.read_bytes));
        }
        let has_read = read_some(self.stream, &mut self.buffer)?;
        if self.buffer.capacity() > GROWTH * self.buffer.len() {
            self.buffer = with_capacity(&self.buffer, self.buffer.len());
        }
        Ok(has_read)
    }

    async fn long_frame(&mut self, size: usize, charge: &mut Charge) -> Result<Bytes, Closing> {
        let mut frame = BytesMut::new();
        while frame.len() < size {
            if frame.len() == frame.capacity() {
                let start = if frame.is_empty() { &self.buffer } else { &frame };
                let capacity =
                    size.min((GROWTH * (start.len() + self.stream.unread_bytes())).max(PEEK_BYTES));
                self.shard.budget.raise(charge, capacity).await;
                frame = with_capacity(start, capacity);
                self.buffer = BytesMut::new();
            }
            if !read_some(self.stream, &mut frame)? {
                self.await_more().await?;
            }
            self.pacer.pace().await;
        }
        Ok(frame.freeze())
    }

    async fn await_more(&mut self) -> Result<(), Closing> {
        self.patience.wait(self.stream.readable()).await?;
        self.pacer.restart();
        Ok(())
    }
}

/// A copy of `start` with room for exactly `capacity` bytes, so that a read stops there.
fn with_capacity(start: &[u8], capacity: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(capacity);
    buffer.extend_from_slice(start);
    buffer
}

/// Whether anything had arrived.
fn read_some(stream: &Stream, buffer: &mut BytesMut) -> Result<bool, Closing> {
    match stream.try_read(buffer)? {
        Some(0) => Err(Closing::ByPeer),
        read => Ok(read.is_some()),
    }
}
