//! The bytes of a write-ahead file: frames of entries, each frame starting on a block.
//!
//! A frame is the file's id, the entries' length, the entries, and a CRC-32C of all that. Files are
//! written over, so old frames and their remains follow the new ones. No client knows the id, so no
//! record can pass for a frame.

use bytes::{Buf, BufMut, Bytes};

use crate::io::{AlignedBuf, BLOCK_BYTES};
use crate::record::checksum;
use crate::types::Offset;

const HEAD_BYTES: usize = 12;
const CRC_BYTES: usize = 4;
const ENTRY_HEAD_BYTES: usize = 38;
pub const FRAME_BYTES: usize = HEAD_BYTES + CRC_BYTES;

/// Batches, and where they belong. Under one stamp, the bytes at a place never change, so entries may be
/// replayed in any order and any number of times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub folder: Bytes,
    /// It counts only while the log's checkpoint has the same.
    pub stamp: u64,
    pub segment: Offset,
    pub position: u64,
    /// The offset after its batches.
    pub next: Offset,
    pub batches: Bytes,
}

impl Entry {
    pub fn size_bytes(&self) -> usize {
        ENTRY_HEAD_BYTES + self.folder.len() + self.batches.len()
    }

    fn head(&self) -> [u8; ENTRY_HEAD_BYTES] {
        let mut head = [0; ENTRY_HEAD_BYTES];
        let mut rest = &mut head[..];
        rest.put_u64(self.stamp);
        rest.put_i64(self.segment.0);
        rest.put_u64(self.position);
        rest.put_i64(self.next.0);
        rest.put_u16(self.folder.len() as u16);
        rest.put_u32(self.batches.len() as u32);
        head
    }

    fn take(bytes: &mut Bytes) -> Option<Self> {
        let mut take = |len: usize| (len <= bytes.len()).then(|| bytes.split_to(len));
        let mut head = take(ENTRY_HEAD_BYTES)?;
        Some(Self {
            stamp: head.get_u64(),
            segment: Offset(head.get_i64()),
            position: head.get_u64(),
            next: Offset(head.get_i64()),
            folder: take(head.get_u16().into())?,
            batches: take(head.get_u32() as usize)?,
        })
    }
}

/// Whole blocks, for O_DIRECT.
pub fn encode(file_id: u64, entries: &[Entry]) -> Bytes {
    let len: usize = entries.iter().map(Entry::size_bytes).sum();
    let mut frame = AlignedBuf::with_capacity(FRAME_BYTES + len);
    frame.extend_from_slice(&file_id.to_be_bytes());
    frame.extend_from_slice(&(len as u32).to_be_bytes());
    for entry in entries {
        frame.extend_from_slice(&entry.head());
        frame.extend_from_slice(&entry.folder);
        frame.extend_from_slice(&entry.batches);
    }
    frame.extend_from_slice(&checksum(frame.as_ref()).to_be_bytes());
    frame.freeze_padded()
}

#[derive(Default)]
pub struct Contents {
    pub entries: Vec<Entry>,
    /// Where frames start that are torn or damaged.
    pub bad_frames: Vec<usize>,
}

pub fn decode(file_id: u64, file: &Bytes) -> Contents {
    let (mut contents, mut position) = (Contents::default(), 0);
    while position < file.len() {
        let mut len = BLOCK_BYTES;
        if file[position..].starts_with(&file_id.to_be_bytes()) {
            match sound_frame(file.slice(position..)) {
                Some(mut entries) => {
                    len = (FRAME_BYTES + entries.len()).next_multiple_of(BLOCK_BYTES);
                    contents.entries.extend(std::iter::from_fn(|| Entry::take(&mut entries)));
                }
                None => contents.bad_frames.push(position),
            }
        }
        position += len;
    }
    contents
}

/// The entries' bytes.
fn sound_frame(bytes: Bytes) -> Option<Bytes> {
    let end = HEAD_BYTES + bytes.get(size_of::<u64>()..)?.try_get_u32().ok()? as usize;
    let stored = bytes.get(end..)?.try_get_u32().ok()?;
    (checksum(&bytes[..end]) == stored).then(|| bytes.slice(HEAD_BYTES..end))
}
