//! One file's bytes: as they read now, and as a power cut may leave them.

use std::ops::Range;

use bytes::Bytes;
use rand::Rng;

use super::executor::SimRng;

const SECTOR_BYTES: usize = 512;

#[derive(Clone)]
pub enum Change {
    Write {
        position: usize,
        bytes: Bytes,
    },
    /// Extends the file to at least this length.
    Grow(usize),
    SetLen(usize),
}

#[derive(Clone)]
struct PendingChange {
    step: usize,
    change: Change,
    is_durable: bool,
}

/// Data may reach the disk before the length that covers it, so `bytes` may run past `len`.
#[derive(Clone, Default)]
struct FileImage {
    bytes: Vec<u8>,
    len: usize,
}

impl FileImage {
    fn extend_to(&mut self, len: usize) {
        // `resize` is slow in debug builds, where it fills byte by byte.
        self.bytes.extend_from_slice(&vec![0; len.saturating_sub(self.bytes.len())]);
    }

    fn put(&mut self, position: usize, bytes: &[u8]) {
        self.extend_to(position + bytes.len());
        self.bytes[position..][..bytes.len()].copy_from_slice(bytes);
    }

    fn apply(&mut self, change: &Change) {
        match *change {
            Change::Write { position, ref bytes } => {
                self.put(position, bytes);
                self.len = self.len.max(position + bytes.len());
            }
            Change::Grow(len) => self.len = self.len.max(len),
            Change::SetLen(len) => {
                self.bytes.truncate(len);
                self.len = len;
            }
        }
    }

    /// Applies each sector, and the length, with probability `odds`.
    fn apply_partly(&mut self, change: &Change, odds: f64, rng: &mut SimRng) {
        let Change::Write { position, ref bytes } = *change else {
            if rng.random_bool(odds) {
                self.apply(change);
            }
            return;
        };
        let (mut at, end) = (position, position + bytes.len());
        while at < end {
            let next = end.min((at + 1).next_multiple_of(SECTOR_BYTES));
            if rng.random_bool(odds) {
                self.put(at, &bytes[at - position..next - position]);
            }
            if rng.random_bool(if next == end { odds } else { odds / 8.0 }) {
                self.len = self.len.max(next);
            }
            at = next;
        }
    }

    fn read(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; range.end.min(self.len).saturating_sub(range.start)];
        let stored = self.bytes.get(range.start..).unwrap_or_default();
        let common = stored.len().min(bytes.len());
        bytes[..common].copy_from_slice(&stored[..common]);
        bytes
    }
}

#[derive(Clone, Default)]
pub struct Contents {
    current: FileImage,
    stable: FileImage,
    /// The changes that turn `stable` into `current`, in order.
    pending: Vec<PendingChange>,
}

impl Contents {
    pub fn stable(bytes: Vec<u8>) -> Self {
        let image = FileImage { len: bytes.len(), bytes };
        Self { current: image.clone(), stable: image, pending: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.current.len
    }

    pub fn is_synced(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        self.current.read(range)
    }

    pub fn change(&mut self, step: usize, change: Change) {
        self.current.apply(&change);
        self.pending.push(PendingChange { step, change, is_durable: false });
    }

    pub fn make_durable(&mut self, covers: impl Fn(usize) -> bool) {
        self.pending.iter_mut().for_each(|pending| pending.is_durable |= covers(pending.step));
        let durable_count = self.pending.iter().take_while(|pending| pending.is_durable).count();
        self.pending.drain(..durable_count).for_each(|pending| self.stable.apply(&pending.change));
    }

    /// Simulates a crash: keeps the durable changes, and each piece of the others with probability `odds`.
    pub fn crash(&mut self, odds: f64, rng: &mut SimRng) {
        for PendingChange { change, is_durable, .. } in self.pending.drain(..) {
            if is_durable {
                self.stable.apply(&change);
            } else {
                self.stable.apply_partly(&change, odds, rng);
            }
        }
        self.stable.bytes.truncate(self.stable.len);
        self.current = self.stable.clone();
    }
}
