//! Reads size-prefixed Kafka frames from a socket. Memory is allocated as bytes arrive, not by the size that
//! the client declares.

use bytes::{Buf, Bytes, BytesMut};

use super::connection::{CloseReason, MAX_PRE_AUTH_BYTES, RequestSource};
use super::stall_timeout::StallTimeout;
use crate::runtime::io::{Pacer, Stream};
use crate::shard::{MemoryCharge, Shard};

const SIZE_BYTES: usize = 4;
/// Frames up to this size share a buffer, and several come in one read. Longer ones get their own.
const SHARED_BYTES: usize = 32 << 10;
/// The read size after a long frame. The next frame is probably long too, and any bytes read along with its
/// size prefix must be copied.
const PEEK_BYTES: usize = 512;
/// A buffer is at most this many times what has arrived in it.
const GROWTH: usize = 8;

pub struct FrameReader<'a> {
    shard: &'a Shard,
    stream: &'a Stream,
    buffer: BytesMut,
    read_bytes: usize,
    pacer: Pacer,
    stall_timeout: StallTimeout<'a>,
}

impl<'a> FrameReader<'a> {
    pub fn new(shard: &'a Shard, stream: &'a Stream) -> Self {
        let (pacer, stall_timeout) = (shard.io.pacer(), StallTimeout::new(shard));
        Self { shard, stream, buffer: BytesMut::new(), read_bytes: PEEK_BYTES, pacer, stall_timeout }
    }
}

impl RequestSource for FrameReader<'_> {
    async fn wait_for_frame(&mut self) -> Result<(), CloseReason> {
        while self.buffer.is_empty() && !self.read_towards(PEEK_BYTES)? {
            self.stream.readable().await?;
            self.pacer.restart();
        }
        Ok(())
    }

    async fn read_frame(
        &mut self,
        is_only_request: bool,
        is_unauthenticated: bool,
    ) -> Result<(Bytes, MemoryCharge), CloseReason> {
        self.pacer.pace().await;
        self.stall_timeout = StallTimeout::new(self.shard);
        self.fill_to(SIZE_BYTES).await?;
        let (announced, limit) = (self.buffer.get_i32(), self.shard.config.request_max_bytes);
        if is_unauthenticated && announced > MAX_PRE_AUTH_BYTES as i32 {
            return Err(CloseReason::PreAuthFrameSize(announced));
        }
        let size = usize::try_from(announced)
            .ok()
            .filter(|&size| size <= limit)
            .ok_or(CloseReason::FrameSize { announced, limit })?;
        let (budget, mut charge) = (&self.shard.budget, self.shard.budget.empty_charge());
        if size > SHARED_BYTES {
            self.read_bytes = PEEK_BYTES;
            return Ok((self.long_frame(size, &mut charge).await?, charge));
        }
        self.read_bytes = if is_unauthenticated { PEEK_BYTES } else { SHARED_BYTES };
        self.fill_to(size).await?;
        // Every client can have one small request served, even when request memory is exhausted.
        if is_only_request {
            charge.permit.resize(size)
        } else {
            budget.grow_charge(&mut charge, size).await
        }
        Ok((self.buffer.split_to(size).freeze(), charge))
    }
}

impl FrameReader<'_> {
    async fn fill_to(&mut self, len: usize) -> Result<(), CloseReason> {
        while self.buffer.len() < len {
            if !self.read_towards(len)? {
                self.await_more().await?;
            }
        }
        Ok(())
    }

    /// Returns whether any bytes were read. Shrinks a mostly empty buffer, so that an idle connection holds
    /// little or no memory.
    fn read_towards(&mut self, len: usize) -> Result<bool, CloseReason> {
        if self.buffer.capacity() < len {
            self.buffer = with_capacity(&self.buffer, len.max(self.read_bytes));
        }
        let has_read = read_some(self.stream, &mut self.buffer)?;
        if self.buffer.capacity() > GROWTH * self.buffer.len() {
            self.buffer = with_capacity(&self.buffer, self.buffer.len());
        }
        Ok(has_read)
    }

    async fn long_frame(&mut self, size: usize, charge: &mut MemoryCharge) -> Result<Bytes, CloseReason> {
        let mut frame = BytesMut::new();
        while frame.len() < size {
            if frame.len() == frame.capacity() {
                let start = if frame.is_empty() { &self.buffer } else { &frame };
                let capacity =
                    size.min((GROWTH * (start.len() + self.stream.unread_bytes())).max(PEEK_BYTES));
                self.shard.budget.grow_charge(charge, capacity).await;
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

    async fn await_more(&mut self) -> Result<(), CloseReason> {
        self.stall_timeout.wait(self.stream.readable()).await?;
        self.pacer.restart();
        Ok(())
    }
}

/// A copy of `start` with a capacity of exactly `capacity` bytes, so that a read stops there.
fn with_capacity(start: &[u8], capacity: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(capacity);
    buffer.extend_from_slice(start);
    buffer
}

/// Returns whether any bytes were read.
fn read_some(stream: &Stream, buffer: &mut BytesMut) -> Result<bool, CloseReason> {
    match stream.try_read(buffer)? {
        Some(0) => Err(CloseReason::ByPeer),
        read => Ok(read.is_some()),
    }
}
