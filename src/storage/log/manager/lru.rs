//! An ordered map with a bound on its total weight, which drops what was used least recently.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

pub struct Lru<K, V> {
    entries: BTreeMap<K, Entry<V>>,
    by_use: BTreeMap<u64, K>,
    clock: u64,
    weight: usize,
    capacity: usize,
}

struct Entry<V> {
    value: V,
    weight: usize,
    used: u64,
}

impl<K: Ord + Copy, V> Lru<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: BTreeMap::new(), by_use: BTreeMap::new(), clock: 0, weight: 0, capacity }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn spare_capacity(&self) -> usize {
        self.capacity.saturating_sub(self.weight)
    }

    pub fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
        while self.weight > capacity && self.remove_oldest_if(|_| true) {}
    }

    /// The newest entry always stays, however heavy it is.
    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        self.remove(&key);
        while weight > self.spare_capacity() && self.remove_oldest_if(|_| true) {}
        self.clock += 1;
        self.weight += weight;
        self.by_use.insert(self.clock, key);
        self.entries.insert(key, Entry { value, weight, used: self.clock });
    }

    /// Counts as a use.
    pub fn get(&mut self, key: &K) -> Option<&V> {
        let entry = self.entries.get_mut(key)?;
        if entry.used != self.clock {
            self.by_use.remove(&entry.used);
            self.clock += 1;
            entry.used = self.clock;
            self.by_use.insert(self.clock, *key);
        }
        Some(&entry.value)
    }

    /// The first entry in `range`. Does not count as a use.
    pub fn peek_first(&self, range: impl RangeBounds<K>) -> Option<&V> {
        self.entries.range(range).next().map(|(_, entry)| &entry.value)
    }

    pub fn remove(&mut self, key: &K) {
        if let Some(entry) = self.entries.remove(key) {
            self.by_use.remove(&entry.used);
            self.weight -= entry.weight;
        }
    }

    pub fn remove_range(&mut self, range: impl RangeBounds<K>) {
        let keys: Vec<K> = self.entries.range(range).map(|(key, _)| *key).collect();
        keys.iter().for_each(|key| self.remove(key));
    }

    /// A moment in the order of uses, for [`Self::remove_one_unused_since`].
    pub fn mark(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub fn remove_one_unused_since(&mut self, mark: u64) -> bool {
        self.by_use.keys().next().is_some_and(|&used| used < mark) && self.remove_oldest_if(|_| true)
    }

    pub fn remove_oldest_if(&mut self, condition: impl Fn(&V) -> bool) -> bool {
        let oldest = self.by_use.values().next().copied().filter(|key| condition(&self.entries[key].value));
        oldest.inspect(|key| self.remove(key)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_entry_is_evicted() {
        let mut lru = Lru::new(10);
        lru.insert('a', (), 4);
        lru.insert('b', (), 4);
        lru.get(&'a');
        lru.insert('c', (), 4);
        assert_eq!(['a', 'b', 'c'].map(|key| lru.get(&key).is_some()), [true, false, true]);
        assert_eq!(lru.spare_capacity(), 2);
    }

    #[test]
    fn only_what_was_not_used_since_a_mark_is_removed() {
        let mut lru = Lru::new(10);
        "abc".chars().for_each(|key| lru.insert(key, (), 1));
        let mark = lru.mark();
        lru.get(&'c');
        lru.insert('d', (), 1);
        while lru.remove_one_unused_since(mark) {}
        assert_eq!(['a', 'b', 'c', 'd'].map(|key| lru.get(&key).is_some()), [false, false, true, true]);
    }
}
