//! The bytes of a write-ahead file: frames of entries, each frame starting on a block.
//!
//! A frame is the file's id, the entries' length, the entries, a trailer, and a CRC-32C of all that. Files
//! are overwritten, so old frames and their remains follow the new ones. No client knows the id, so no record
//! can be mistaken for a frame.

use bytes::{Buf, BufMut, Bytes};

use crate::protocol::record::{self, VerifiedBatch, checksum};
use crate::protocol::types::Offset;
use crate::runtime::io::{AlignedBuf, BLOCK_BYTES};
use crate::storage::log::checkpoint::Checkpoint;

/// Where the first entry starts.
pub const HEAD_BYTES: usize = 12;
const CRC_BYTES: usize = 4;
const ENTRY_HEAD_BYTES: usize = 38;
/// A directory's name has at most 255 bytes.
pub const MAX_ENTRY_OVERHEAD_BYTES: usize = ENTRY_HEAD_BYTES + 255;
/// Shorter than an entry's head, so that a reader from before trailers existed ignores it.
const TRAILER_BYTES: usize = 33;
pub const FRAME_BYTES: usize = HEAD_BYTES + TRAILER_BYTES + CRC_BYTES;
const CRC_POLYNOMIAL: u32 = 0x82f6_3b78;

/// Where a frame was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameLocation {
    pub file_id: u64,
    pub generation: u64,
    pub position: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Batches,
    /// Starts a generation. It fits one sector, and is durable before any old frame is overwritten.
    FileHeader,
    /// The header of a new file, which held only zeros.
    NewFileHeader,
    /// Names the logs that may have lost batches to damage in this file.
    Suspects,
}

/// The end of a frame, with the facts that tell damage from a torn write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameTrailer {
    pub kind: FrameKind,
    /// Random, and new each time that the file is started again.
    pub generation: u64,
    /// The shard's last frame that was durable before this one was begun.
    pub last_durable: FrameLocation,
    /// The length that the file was given before its first frame.
    pub file_bytes: u32,
}

impl FrameTrailer {
    fn encode(&self) -> [u8; TRAILER_BYTES] {
        let mut bytes = [0; TRAILER_BYTES];
        let mut rest = &mut bytes[..];
        rest.put_u8(self.kind as u8);
        rest.put_u64(self.generation);
        rest.put_u64(self.last_durable.file_id);
        rest.put_u64(self.last_durable.generation);
        rest.put_u32(self.last_durable.position);
        rest.put_u32(self.file_bytes);
        bytes
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let kinds =
            [FrameKind::Batches, FrameKind::FileHeader, FrameKind::NewFileHeader, FrameKind::Suspects];
        (bytes.len() == TRAILER_BYTES).then_some(())?;
        Some(Self {
            kind: *kinds.get(usize::from(bytes.get_u8()))?,
            generation: bytes.get_u64(),
            last_durable: FrameLocation {
                file_id: bytes.get_u64(),
                generation: bytes.get_u64(),
                position: bytes.get_u32(),
            },
            file_bytes: bytes.get_u32(),
        })
    }
}

/// Batches, and where they belong. Under one nonce, the bytes at a position never change, so entries may be
/// replayed in any order and any number of times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WalEntry<B = Bytes> {
    pub dir_name: Bytes,
    /// The entry is valid only while the log's checkpoint has the same nonce.
    pub nonce: u64,
    pub segment: Offset,
    pub position: u64,
    /// The offset after its batches.
    pub next: Offset,
    pub batches: B,
}

/// An entry's batches: joined, as they are in a frame, or still in the requests that brought them.
pub trait EntryBatches {
    fn size_bytes(&self) -> usize;
    fn copy_to(&self, frame: &mut AlignedBuf);
}

impl EntryBatches for Bytes {
    fn size_bytes(&self) -> usize {
        self.len()
    }

    fn copy_to(&self, frame: &mut AlignedBuf) {
        frame.extend_from_slice(self);
    }
}

impl EntryBatches for Vec<VerifiedBatch> {
    fn size_bytes(&self) -> usize {
        self.iter().map(VerifiedBatch::size_bytes).sum()
    }

    fn copy_to(&self, buffer: &mut AlignedBuf) {
        for batch in self {
            buffer.extend_from_slice(&batch.header_bytes());
            buffer.extend_from_slice(batch.body());
        }
    }
}

impl WalEntry {
    /// Whether the log with this checkpoint should have these batches, and its segments may lack them.
    pub fn is_needed_by(&self, checkpoint: &Checkpoint) -> bool {
        self.nonce == checkpoint.wal_nonce && self.next > checkpoint.durable_end
    }

    fn take(bytes: &mut Bytes) -> Option<Self> {
        let mut take = |len: usize| (len <= bytes.len()).then(|| bytes.split_to(len));
        let mut head = take(ENTRY_HEAD_BYTES)?;
        Some(Self {
            nonce: head.get_u64(),
            segment: Offset(head.get_i64()),
            position: head.get_u64(),
            next: Offset(head.get_i64()),
            dir_name: take(head.get_u16().into())?,
            batches: take(head.get_u32() as usize)?,
        })
    }
}

impl<B: EntryBatches> WalEntry<B> {
    pub fn size_bytes(&self) -> usize {
        ENTRY_HEAD_BYTES + self.dir_name.len() + self.batches.size_bytes()
    }

    fn head(&self) -> [u8; ENTRY_HEAD_BYTES] {
        let mut head = [0; ENTRY_HEAD_BYTES];
        let mut rest = &mut head[..];
        rest.put_u64(self.nonce);
        rest.put_i64(self.segment.0);
        rest.put_u64(self.position);
        rest.put_i64(self.next.0);
        rest.put_u16(self.dir_name.len() as u16);
        rest.put_u32(self.batches.size_bytes() as u32);
        head
    }
}

/// Whole blocks, for O_DIRECT.
pub fn encode(file_id: u64, entries: &[WalEntry<impl EntryBatches>], trailer: FrameTrailer) -> Bytes {
    let len: usize = entries.iter().map(WalEntry::size_bytes).sum();
    let mut frame = AlignedBuf::with_capacity(FRAME_BYTES + len);
    frame.extend_from_slice(&file_id.to_be_bytes());
    frame.extend_from_slice(&((len + TRAILER_BYTES) as u32).to_be_bytes());
    for entry in entries {
        frame.extend_from_slice(&entry.head());
        frame.extend_from_slice(&entry.dir_name);
        entry.batches.copy_to(&mut frame);
    }
    frame.extend_from_slice(&trailer.encode());
    frame.extend_from_slice(&checksum(frame.as_ref()).to_be_bytes());
    frame.freeze_padded()
}

#[derive(Clone, Debug)]
pub struct Frame {
    /// Without its padding.
    pub size_bytes: usize,
    pub entries: Vec<WalEntry>,
    /// A frame from an older version has none.
    pub trailer: Option<FrameTrailer>,
}

/// The length of the frame that `bytes` starts with, according to its head.
pub fn claimed_bytes(bytes: &[u8]) -> Option<usize> {
    Some(HEAD_BYTES + bytes.get(size_of::<u64>()..)?.try_get_u32().ok()? as usize + CRC_BYTES)
}

/// The stored checksum XOR the computed one: 0 for a valid frame.
fn syndrome(frame: &[u8]) -> u32 {
    let (checked, mut stored) = frame.split_at(frame.len() - CRC_BYTES);
    checksum(checked) ^ stored.get_u32()
}

impl Frame {
    /// The valid frame that `bytes` starts with.
    pub fn decode(file_id: u64, bytes: &Bytes) -> Option<Self> {
        let frame =
            bytes.starts_with(&file_id.to_be_bytes()).then(|| bytes.get(..claimed_bytes(bytes)?))??;
        (syndrome(frame) == 0).then(|| Self::decode_unchecked(bytes))?
    }

    /// `None` unless its lengths add up.
    pub fn decode_unchecked(bytes: &Bytes) -> Option<Self> {
        let size_bytes = claimed_bytes(bytes).filter(|&size| size <= bytes.len())?;
        let (mut body, mut entries) = (bytes.slice(HEAD_BYTES..size_bytes - CRC_BYTES), Vec::new());
        while body.len() >= ENTRY_HEAD_BYTES {
            entries.push(WalEntry::take(&mut body)?);
        }
        Some(Self { size_bytes, entries, trailer: FrameTrailer::decode(&body) })
    }

    /// The valid frame that `bytes` would start with, but for one flipped bit.
    pub fn restore(file_id: u64, bytes: &[u8]) -> Option<Self> {
        let with_flipped = |bit: usize| {
            let mut head = *bytes.first_chunk::<HEAD_BYTES>()?;
            head.get_mut(bit / 8).into_iter().for_each(|byte| *byte ^= 1 << (bit % 8));
            let mut copy = bytes.get(..claimed_bytes(&head)?)?.to_vec();
            copy[bit / 8] ^= 1 << (bit % 8);
            // One in a few hundred large torn frames is a bit away from its checksum by chance.
            Self::decode(file_id, &copy.into()).filter(Self::has_valid_batches)
        };
        let id_bits = u64::BITS as usize;
        match u64::from_le_bytes(*bytes.first_chunk()?) ^ file_id.swap_bytes() {
            0 => {
                let in_body = claimed_bytes(bytes).and_then(|size| flipped_bit(bytes.get(..size)?));
                in_body.into_iter().chain(id_bits..8 * HEAD_BYTES).find_map(with_flipped)
            }
            wrong if wrong.is_power_of_two() => with_flipped(wrong.trailing_zeros() as usize),
            _ => None,
        }
    }

    fn has_valid_batches(&self) -> bool {
        let mut batches = self.entries.iter().flat_map(|entry| record::batches(&entry.batches));
        batches.all(|batch| batch.is_ok_and(|(header, batch)| header.check_crc(batch).is_ok()))
    }

    pub fn padded_bytes(&self) -> usize {
        self.size_bytes.next_multiple_of(BLOCK_BYTES)
    }
}

/// The bit after the head that would make the checksum match if flipped, counted from the first byte's lowest bit.
fn flipped_bit(frame: &[u8]) -> Option<usize> {
    let (wanted, checked_bits) = (syndrome(frame), 8 * (frame.len() - CRC_BYTES));
    if wanted.is_power_of_two() {
        return Some(checked_bits + wanted.swap_bytes().trailing_zeros() as usize);
    }
    // A CRC is linear: a bit changes it by the polynomial, shifted once for each bit that follows.
    let mut change = 1_u32;
    (8 * HEAD_BYTES..checked_bits).rev().find(|_| {
        change = (change >> 1) ^ if change & 1 == 1 { CRC_POLYNOMIAL } else { 0 };
        change == wanted
    })
}
