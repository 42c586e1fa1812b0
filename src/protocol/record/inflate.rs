//! Decompression with a cap on its output.
//!
//! Besides its output, gzip holds a 32 KiB window and lz4 two blocks of at most 4 MiB. Snappy and zstd use
//! the output as their window, so no size that a stream declares is allocated unchecked.

use std::io::{self, Read};

use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{self, DCtx};

use super::{BatchError, Codec};

const MAX_RETAINED_BYTES: usize = 1 << 20;

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic, a version, and the oldest compatible version.
const XERIAL_HEADER_BYTES: usize = XERIAL_MAGIC.len() + 8;
/// Snappy's densest element spends 3 bytes on 64.
const SNAPPY_MAX_RATIO: usize = 22;

const LZ4_MAGIC: &[u8] = &[0x04, 0x22, 0x4d, 0x18];
const LZ4_INDEPENDENT_BLOCKS: u8 = 0x20;

/// Keeps its output buffer and zstd's context from one batch to the next.
#[derive(Default)]
pub struct Inflater {
    scratch: Vec<u8>,
    zstd: Option<DCtx<'static>>,
}

impl Inflater {
    /// Frees the buffer if it is over 1 MiB. Call this after using [`records`](super::records), which borrows
    /// the buffer.
    pub fn trim(&mut self) {
        if self.held_bytes() > MAX_RETAINED_BYTES {
            self.scratch = Vec::new();
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.scratch.capacity()
    }

    /// Uncompressed input is returned as it is, whatever its size.
    pub(super) fn inflate<'a>(
        &'a mut self,
        codec: Codec,
        input: &'a [u8],
        max_bytes: usize,
    ) -> Result<&'a [u8], BatchError> {
        self.trim();
        let out = &mut self.scratch;
        out.clear();
        let outcome = match codec {
            Codec::None => return Ok(input),
            Codec::Gzip => read_capped(codec, flate2::bufread::MultiGzDecoder::new(input), out, max_bytes),
            Codec::Snappy => snappy(input, out, max_bytes),
            Codec::Lz4 => lz4(input, out, max_bytes),
            Codec::Zstd => zstd(self.zstd.get_or_insert_with(DCtx::create), input, out, max_bytes),
        };
        outcome.inspect_err(|_| self.trim())?;
        Ok(&self.scratch)
    }
}

fn within_cap(size_bytes: usize, max_bytes: usize) -> Result<(), BatchError> {
    if size_bytes > max_bytes { Err(BatchError::InflatedTooLarge { max_bytes }) } else { Ok(()) }
}

fn read_capped(codec: Codec, from: impl Read, out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BatchError> {
    from.take((max_bytes as u64).saturating_add(1))
        .read_to_end(out)
        .map_err(|cause| BatchError::compression(codec, cause))?;
    within_cap(out.len(), max_bytes)
}

/// librdkafka sends one raw block; Java sends many, in xerial's framing.
fn snappy(input: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BatchError> {
    if !input.starts_with(XERIAL_MAGIC) {
        return snappy_block(input, out, max_bytes);
    }
    let truncated = || BatchError::compression(Codec::Snappy, "the xerial framing is cut short");
    let mut rest = input.get(XERIAL_HEADER_BYTES..).ok_or_else(truncated)?;
    while !rest.is_empty() {
        let (length, blocks) = rest.split_first_chunk().ok_or_else(truncated)?;
        rest = blocks;
        let block = rest.split_off(..u32::from_be_bytes(*length) as usize).ok_or_else(truncated)?;
        snappy_block(block, out, max_bytes)?;
    }
    Ok(())
}

fn snappy_block(block: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BatchError> {
    let failure = |cause| BatchError::compression(Codec::Snappy, cause);
    let declared = snap::raw::decompress_len(block).map_err(failure)?;
    if declared > block.len().saturating_mul(SNAPPY_MAX_RATIO) {
        return Err(BatchError::compression(Codec::Snappy, "a block announces more than it can hold"));
    }
    let start = out.len();
    within_cap(start + declared, max_bytes)?;
    out.resize(start + declared, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..]).map_err(failure)?;
    Ok(())
}

/// Accepts only what Java's consumer can read: one complete frame of independent blocks.
fn lz4(input: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BatchError> {
    let flags = input.strip_prefix(LZ4_MAGIC).and_then(<[u8]>::first);
    if flags.is_none_or(|flags| flags & LZ4_INDEPENDENT_BLOCKS == 0) {
        return Err(BatchError::compression(Codec::Lz4, "this is not a frame of independent blocks"));
    }
    let mut frame = WholeFrame(input);
    read_capped(Codec::Lz4, lz4_flex::frame::FrameDecoder::new(&mut frame), out, max_bytes)?;
    if !frame.0.is_empty() {
        return Err(BatchError::compression(Codec::Lz4, "bytes follow the end of the frame"));
    }
    Ok(())
}

/// A reader that fails at the end of its input, which `lz4_flex` would mistake for the frame's end mark.
struct WholeFrame<'a>(&'a [u8]);

impl Read for WholeFrame<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() && !into.is_empty() {
            return Err(io::Error::other("the frame is cut short"));
        }
        self.0.read(into)
    }
}

/// Decodes in one call, and retries with a larger buffer if the output does not fit. Streaming would allocate
/// whatever window the frame asks for, up to 128 MiB.
fn zstd(context: &mut DCtx<'_>, input: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BatchError> {
    let mut capacity = MAX_RETAINED_BYTES.min(max_bytes);
    loop {
        out.reserve_exact(capacity);
        match context.decompress(out, input) {
            Ok(size_bytes) => return within_cap(size_bytes, max_bytes),
            Err(code) if code.wrapping_neg() != ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize => {
                return Err(BatchError::compression(Codec::Zstd, zstd_safe::get_error_name(code)));
            }
            Err(_) if capacity == max_bytes => return Err(BatchError::InflatedTooLarge { max_bytes }),
            Err(_) => capacity = capacity.saturating_mul(4).min(max_bytes),
        }
    }
}
