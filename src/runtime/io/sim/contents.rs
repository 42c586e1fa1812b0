//! One file's bytes: as they read now, and as a power cut may leave them.

use std::ops::Range;

use bytes::Bytes;
use rand::Rng;

use super::executor::Chance;

const SECTOR_BYTES: usize = 512;

#[derive(Clone)]
pub enum Change {
    Write {
        position: usize,
        bytes: Bytes,
    },
    /// To at least this length.
    Grow(usize),
    SetLen(usize),
}

#[derive(Clone)]
struct Pending {
    step: usize,
    change: Change,
    is_durable: bool,
}

/// Data may reach the disk before the length that covers it, so `bytes` may run past `len`.
#[derive(Clone, Default)]
struct Image {
    bytes: Vec<u8>,
    len: usize,
}

impl Image {
    fn reach(&mut self, len: usize) {
        // Unoptimised, `resize` goes byte by byte.
        self.bytes.extend_from_slice(&vec![0; len.saturating_sub(self.bytes.len())]);
    }

    fn put(&mut self, position: usize, bytes: &[u8]) {
        self.reach(position + bytes.len());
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
    fn apply_partly(&mut self, change: &Change, odds: f64, chance: &mut Chance) {
        let Change::Write { position, ref bytes } = *change else {
            if chance.random_bool(odds) {
                self.apply(change);
            }
            return;
        };
        let (mut at, end) = (position, position + bytes.len());
        while at < end {
            let next = end.min((at + 1).next_multiple_of(SECTOR_BYTES));
            if chance.random_bool(odds) {
                self.put(at, &bytes[at - position..next - position]);
            }
            if chance.random_bool(if next == end { odds } else { odds / 8.0 }) {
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
    current: Image,
    stable: Image,
    /// What leads from `stable` to `current`, in order.
    pending: Vec<Pending>,
}

impl Contents {
    pub fn stable(bytes: Vec<u8>) -> Self {
        let image = Image { len: bytes.len(), bytes };
        Self { current: image.clone(), stable: image, pending: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.current.len
    }

    pub fn is_settled(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        self.current.read(range)
    }

    pub fn change(&mut self, step: usize, change: Change) {
        self.current.apply(&change);
        self.pending.push(Pending { step, change, is_durable: false });
    }

    pub fn make_durable(&mut self, covers: impl Fn(usize) -> bool) {
        self.pending.iter_mut().for_each(|pending| pending.is_durable |= covers(pending.step));
        let settled = self.pending.iter().take_while(|pending| pending.is_durable).count();
        self.pending.drain(..settled).for_each(|pending| self.stable.apply(&pending.change));
    }

    /// Keeps what is durable, and each piece of the rest with probability `odds`.
    pub fn settle(&mut self, odds: f64, chance: &mut Chance) {
        for Pending { change, is_durable, .. } in self.pending.drain(..) {
            if is_durable {
                self.stable.apply(&change);
            } else {
                self.stable.apply_partly(&change, odds, chance);
            }
        }
        self.stable.bytes.truncate(self.stable.len);
        self.current = self.stable.clone();
    }
}
