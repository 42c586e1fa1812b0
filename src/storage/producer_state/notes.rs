//! Short-lived notes of batches that were told to retry, within a bound that a shard's keepers of them share.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// For each keeper, so that none can starve the others.
const OWN_NOTES: usize = 32;
const SHARED_NOTES: usize = 131_072;
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

/// How many notes a shard's connections and partitions keep beyond their own.
#[derive(Clone, Default)]
pub struct NotePool(Rc<Cell<usize>>);

pub struct Notes<K, V> {
    /// Each with the time at which it lapses.
    entries: BTreeMap<K, (V, Instant)>,
    max_count: usize,
    pool: NotePool,
    swept_at: Option<Instant>,
}

impl<K: Ord, V> Notes<K, V> {
    pub fn new(pool: NotePool, max_count: usize) -> Self {
        Self { entries: BTreeMap::new(), max_count, pool, swept_at: None }
    }

    pub fn get(&mut self, key: &K, now: Instant) -> Option<&mut V> {
        self.sweep(now);
        self.entries.get_mut(key).filter(|(_, until)| now < *until).map(|(value, _)| value)
    }

    /// Says whether there was room.
    pub fn put(&mut self, key: K, value: V, life: Duration, now: Instant) -> bool {
        self.sweep(now);
        let count = self.entries.len();
        let has_room = count < OWN_NOTES
            || count < self.max_count && self.pool.0.get() < SHARED_NOTES
            || self.entries.contains_key(&key);
        if has_room {
            self.change(|entries| _ = entries.insert(key, (value, now + life)));
        }
        has_room
    }

    pub fn remove(&mut self, key: &K) {
        self.change(|entries| _ = entries.remove(key));
    }

    pub fn uses_pool(&self) -> bool {
        self.entries.len() > OWN_NOTES
    }

    /// Gives back the room of those that have lapsed.
    pub fn sweep(&mut self, now: Instant) {
        if !self.entries.is_empty() && self.swept_at.is_none_or(|last| now - last >= SWEEP_PERIOD) {
            self.change(|entries| entries.retain(|_, (_, until)| now < *until));
            self.swept_at = Some(now);
        }
    }
}

impl<K, V> Notes<K, V> {
    fn change(&mut self, edit: impl FnOnce(&mut BTreeMap<K, (V, Instant)>)) {
        let before = self.entries.len().saturating_sub(OWN_NOTES);
        edit(&mut self.entries);
        self.pool.0.update(|taken| taken - before + self.entries.len().saturating_sub(OWN_NOTES));
    }
}

impl<K, V> Drop for Notes<K, V> {
    fn drop(&mut self) {
        self.change(BTreeMap::clear);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFE: Duration = Duration::from_secs(60);

    fn fill(notes: &mut Notes<usize, ()>, now: Instant) -> usize {
        (0..).take_while(|&key| notes.put(key, (), LIFE, now)).count()
    }

    #[test]
    fn keepers_share_one_bound_and_give_back_what_lapses_or_ends() {
        let (pool, now) = (NotePool::default(), Instant::now());
        let [mut first, mut second, mut third] = [(); 3].map(|()| Notes::new(pool.clone(), 100_000));
        assert_eq!(fill(&mut first, now), 100_000);
        assert_eq!(fill(&mut second, now), SHARED_NOTES + 2 * OWN_NOTES - 100_000);
        assert_eq!(fill(&mut third, now), OWN_NOTES);
        drop(second);
        assert_eq!(first.get(&0, now + LIFE), None);
        assert_eq!(pool.0.get(), 0);
    }
}
