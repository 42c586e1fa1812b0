//! Reads size-prefixed Kafka frames from a socket. Memory is allocated as bytes arrive, not by the size that
//! the client declares.

use bytes::{Buf, Bytes, BytesMut};

use super::close_reason::CloseReason;
use super::connection::RequestSource;
use super::stall_timeout::StallTimeout;
use crate::runtime::io::{Pacer, ReadSize, Stream};
use crate::shard::{MemoryCharge, Shard};

const SIZE_BYTES: usize = 4;
/// Frames up to this size share a buffer, and several come in one read. Longer ones get their own.
const SHARED_BYTES: usize = 32 << 10;
/// How far a read goes past the end of a long frame. That saves a read for the next frame's size. The next frame
/// is probably long too, so these bytes must be copied.
const LOOKAHEAD_BYTES: usize = 512;

pub struct FrameReader<'a> {
    shard: &'a Shard,
    stream: &'a Stream,
    buffer: BytesMut,
    read_size: ReadSize,
    pacer: Pacer,
    stall_timeout: StallTimeout<'a>,
}

impl<'a> FrameReader<'a> {
    /// `buffer` holds what has been read from `stream` already.
    pub fn new(shard: &'a Shard, stream: &'a Stream, buffer: BytesMut) -> Self {
        let (pacer, stall_timeout) = (shard.io.pacer(), StallTimeout::new(shard));
        Self { shard, stream, buffer, read_size: ReadSize::default(), pacer, stall_timeout }
    }

    pub fn into_buffer(self) -> BytesMut {
        self.buffer
    }
}

impl RequestSource for FrameReader<'_> {
    async fn wait_for_frame(&mut self) -> Result<(), CloseReason> {
        if self.buffer.is_empty() {
            self.buffer = BytesMut::with_capacity(self.read_size.when_idle());
            let read = self.stream.read(&mut self.buffer).await?;
            self.note_shared_read(read)?;
        }
        Ok(())
    }

    async fn read_frame(
        &mut self,
        is_only_request: bool,
        pre_auth_limit: Option<usize>,
    ) -> Result<(Bytes, MemoryCharge), CloseReason> {
        self.pacer.pace().await;
        self.stall_timeout = StallTimeout::new(self.shard);
        let buffer_bytes = if pre_auth_limit.is_some() { LOOKAHEAD_BYTES } else { SHARED_BYTES };
        self.fill_to(SIZE_BYTES, buffer_bytes).await?;
        let (announced, limit) = (self.buffer.get_i32(), self.shard.config.request_max_bytes);
        if let Some(limit) = pre_auth_limit.filter(|&limit| announced > limit as i32) {
            return Err(CloseReason::PreAuthFrameSize { announced, limit });
        }
        let size = usize::try_from(announced)
            .ok()
            .filter(|&size| size <= limit)
            .ok_or(CloseReason::FrameSize { announced, limit })?;
        let (budget, mut charge) = (&self.shard.budget, self.shard.budget.empty_charge());
        if size > SHARED_BYTES {
            return Ok((self.long_frame(size, &mut charge).await?, charge));
        }
        self.fill_to(size, buffer_bytes).await?;
        self.read_size.set(self.buffer.len());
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
    /// Reads until the shared buffer holds `len` bytes. It reads ahead, up to `buffer_bytes` in all.
    async fn fill_to(&mut self, len: usize, buffer_bytes: usize) -> Result<(), CloseReason> {
        while self.buffer.len() < len {
            let capacity =
                self.buffer.len() + self.read_size.up_to(len.max(buffer_bytes) - self.buffer.len());
            if self.buffer.capacity() < capacity.min(len) {
                self.buffer = with_capacity(&self.buffer, capacity);
            }
            let read = self.stall_timeout.wait(self.stream.read(&mut self.buffer)).await?;
            self.note_shared_read(read)?;
        }
        Ok(())
    }

    /// Shrinks a mostly empty buffer, since each frame in it keeps all of it alive.
    fn note_shared_read(&mut self, read: usize) -> Result<(), CloseReason> {
        if read == 0 {
            return Err(CloseReason::ByPeer);
        }
        if self.buffer.capacity() > ReadSize::GROWTH * self.buffer.len() {
            self.buffer = with_capacity(&self.buffer, self.buffer.len());
        }
        self.read_size.raise(self.buffer.len());
        Ok(())
    }

    async fn long_frame(&mut self, size: usize, charge: &mut MemoryCharge) -> Result<Bytes, CloseReason> {
        let mut frame = std::mem::take(&mut self.buffer);
        let mut charged_bytes = 0;
        while frame.len() < size {
            if frame.len() >= charged_bytes {
                self.read_size.raise(frame.len());
                if self.read_size.up_to(size) < size {
                    self.read_size.raise(frame.len() + self.stream.unread_bytes());
                }
                charged_bytes = self.read_size.up_to(size);
                self.shard.budget.grow_charge(charge, charged_bytes).await;
                frame = with_capacity(&frame, charged_bytes + LOOKAHEAD_BYTES);
            }
            if self.stall_timeout.wait(self.stream.read(&mut frame)).await? == 0 {
                return Err(CloseReason::ByPeer);
            }
            self.pacer.pace().await;
        }
        self.buffer = BytesMut::from(&frame[size..]);
        self.read_size.set(size);
        frame.truncate(size);
        Ok(frame.freeze())
    }
}

/// A copy of `start` with a capacity of exactly `capacity` bytes, so that a read stops there.
fn with_capacity(start: &[u8], capacity: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(capacity);
    buffer.extend_from_slice(start);
    buffer
}
