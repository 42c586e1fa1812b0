//! Buffers that O_DIRECT accepts, and that any thread may share once they are frozen.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use bytes::Bytes;

/// The alignment for direct I/O. It also works on disks with smaller sectors.
pub const BLOCK_BYTES: usize = 4096;

pub fn align_down(position: u64) -> u64 {
    position - position % BLOCK_BYTES as u64
}

pub fn align_up(position: u64) -> u64 {
    position.next_multiple_of(BLOCK_BYTES as u64)
}

/// Whole blocks at a block-aligned address. Only the first `len` bytes are initialised.
pub struct AlignedBuf {
    start: NonNull<u8>,
    len: usize,
    layout: Layout,
}

// SAFETY: the buffer is the sole owner of plain heap memory.
unsafe impl Send for AlignedBuf {}

impl AlignedBuf {
    pub fn with_capacity(bytes: usize) -> Self {
        let layout = Layout::from_size_align(bytes.max(1).next_multiple_of(BLOCK_BYTES), BLOCK_BYTES)
            .expect("buffer sizes are bounded by batch and file sizes");
        // SAFETY: the layout is at least one block long.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        Self { start: start.unwrap_or_else(|| alloc::handle_alloc_error(layout)), len: 0, layout }
    }

    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.layout.size() - self.len, "an aligned buffer never grows");
        // SAFETY: the capacity was checked above, and `bytes` cannot overlap a mutably borrowed buffer.
        unsafe { self.start.as_ptr().add(self.len).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.len += bytes.len();
    }

    /// Pads the last block with zeros and makes the buffer immutable.
    pub fn freeze_padded(mut self) -> Bytes {
        let padding = self.len.next_multiple_of(BLOCK_BYTES) - self.len;
        self.extend_from_slice(&[0; BLOCK_BYTES][..padding]);
        Bytes::from_owner(self)
    }

    pub(super) fn spare_bytes(&self) -> usize {
        self.layout.size() - self.len
    }

    pub(super) fn spare_mut_ptr(&mut self) -> *mut u8 {
        self.start.as_ptr().wrapping_add(self.len)
    }

    /// # Safety
    /// The first `len` bytes must have been written.
    pub(super) unsafe fn set_len(&mut self, len: usize) {
        assert!(len <= self.layout.size(), "a read cannot exceed its buffer");
        self.len = len;
    }
}

impl AsRef<[u8]> for AlignedBuf {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes are allocated and initialised.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl Drop for AlignedBuf {
    fn drop(&mut self) {
        // SAFETY: `start` came from `alloc` with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
    }
}
