//! The last offset of each key, in a fixed amount of memory.
//!
//! Keys are known by a 128-bit hash with a secret seed, so no producer can make two of them collide.

use std::ops::Range;

use siphasher::sip128::SipHasher13;

use super::chunk::CompactionChunk;
use crate::protocol::record::{self, Inflater};
use crate::protocol::types::Offset;
use crate::storage::log::LogError;
use crate::storage::log::segment::scanner::verified_batches;

/// A key's hash, and one more than its offset's distance from the map's start. All zeros is free.
type Slot = [u32; 5];
const HASH_WORDS: usize = 4;

pub struct KeyMap {
    slots: Vec<Slot>,
    free_keys: usize,
    hasher: SipHasher13,
    /// The end is lowered to the first record that does not fit the map.
    range: Range<Offset>,
    is_full: bool,
}

impl KeyMap {
    /// Uses less than `max_bytes` if `range` cannot hold that many keys, but always fits at least one key.
    pub fn new(range: Range<Offset>, max_bytes: usize, seed: u128) -> Self {
        let offsets = (range.end.0 - range.start.0).min(i64::from(u32::MAX - 1));
        let slot_count = (max_bytes / size_of::<Slot>()).min(offsets as usize * 5 / 4 + 2).max(2);
        Self {
            slots: vec![Slot::default(); slot_count],
            free_keys: slot_count * 4 / 5,
            hasher: SipHasher13::new_with_key(&seed.to_le_bytes()),
            range: range.start..Offset(range.start.0 + offsets),
            is_full: false,
        }
    }

    /// Every record from the start up to here is accounted for.
    pub fn end(&self) -> Offset {
        self.range.end
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Adds the keys of the next batches. Aborted records supersede nothing.
    pub fn add(&mut self, chunk: &CompactionChunk, max_inflated_bytes: usize) -> Result<(), LogError> {
        let mut inflater = Inflater::default();
        for (header, batch) in verified_batches(&chunk.batches) {
            if header.is_control()
                || chunk.abort_of(&header).is_some()
                || header.next_offset() <= self.range.start
            {
                continue;
            }
            let unreadable = |error| LogError::Unreadable(header.base_offset, error);
            for record in record::records(batch, &mut inflater, max_inflated_bytes).map_err(unreadable)? {
                let record = record.map_err(unreadable)?;
                if let Some(key) = record.key.filter(|_| record.offset >= self.range.start)
                    && !self.insert(key, record.offset)
                {
                    (self.range.end, self.is_full) = (self.range.end.min(record.offset), true);
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub fn last_offset(&self, key: &[u8]) -> Option<Offset> {
        let distance = self.slots[self.find(key).0][HASH_WORDS].checked_sub(1)?;
        Some(Offset(self.range.start.0 + i64::from(distance)))
    }

    fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let (index, [a, b, c, d]) = self.find(key);
        let is_new = self.slots[index][HASH_WORDS] == 0;
        if offset >= self.range.end || is_new && self.free_keys == 0 {
            return false;
        }
        self.free_keys -= usize::from(is_new);
        self.slots[index] = [a, b, c, d, (offset.0 - self.range.start.0) as u32 + 1];
        true
    }

    /// The key's slot, or the free one where it belongs. There is always a free one.
    fn find(&self, key: &[u8]) -> (usize, [u32; HASH_WORDS]) {
        let hash = self.hasher.hash(key).as_u128();
        let words = [0, 32, 64, 96].map(|shift| (hash >> shift) as u32);
        let mut index = (hash as u64 % self.slots.len() as u64) as usize;
        while self.slots[index][HASH_WORDS] != 0 && self.slots[index][..HASH_WORDS] != words {
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
        (index, words)
    }
}
