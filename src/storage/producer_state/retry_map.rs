//! A map of short-lived entries about batches that got a retriable error. All such maps on a shard share one bound.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Each map may always hold this many entries, so that no map can starve the others.
const RESERVED_ENTRIES: usize = 32;
const SHARED_ENTRIES: usize = 131_072;
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

/// Counts the entries that a shard's connections and partitions hold beyond [`RESERVED_ENTRIES`] each.
#[derive(Clone, Default)]
pub struct RetryBudget(Rc<Cell<usize>>);

pub struct RetryMap<K, V> {
    /// Each value with the time at which it expires.
    entries: BTreeMap<K, (V, Instant)>,
    max_count: usize,
    budget: RetryBudget,
    swept_at: Option<Instant>,
}

impl<K: Ord, V> RetryMap<K, V> {
    pub fn new(budget: RetryBudget, max_count: usize) -> Self {
        Self { entries: BTreeMap::new(), max_count, budget, swept_at: None }
    }

    pub fn get(&mut self, key: &K, now: Instant) -> Option<&mut V> {
        self.remove_expired(now);
        self.entries.get_mut(key).filter(|(_, until)| now < *until).map(|(value, _)| value)
    }

    /// Returns false, and stores nothing, if the bound is reached.
    pub fn put(&mut self, key: K, value: V, lifetime: Duration, now: Instant) -> bool {
        self.remove_expired(now);
        let count = self.entries.len();
        let has_capacity = count < RESERVED_ENTRIES
            || count < self.max_count && self.budget.0.get() < SHARED_ENTRIES
            || self.entries.contains_key(&key);
        if has_capacity {
            self.change(|entries| _ = entries.insert(key, (value, now + lifetime)));
        }
        has_capacity
    }

    pub fn remove(&mut self, key: &K) {
        self.change(|entries| _ = entries.remove(key));
    }

    /// Shortens every entry's life to `deadline`, and gives the values.
    pub fn expire_by(&mut self, deadline: Instant) -> impl Iterator<Item = &mut V> {
        self.entries.values_mut().for_each(|(_, until)| *until = deadline.min(*until));
        self.entries.values_mut().map(|(value, _)| value)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn uses_shared_budget(&self) -> bool {
        self.entries.len() > RESERVED_ENTRIES
    }

    /// Removes the expired entries.
    pub fn remove_expired(&mut self, now: Instant) {
        if !self.entries.is_empty() && self.swept_at.is_none_or(|last| now - last >= SWEEP_PERIOD) {
            self.change(|entries| entries.retain(|_, (_, until)| now < *until));
            self.swept_at = Some(now);
        }
    }
}

impl<K, V> RetryMap<K, V> {
    fn change(&mut self, edit: impl FnOnce(&mut BTreeMap<K, (V, Instant)>)) {
        let before = self.entries.len().saturating_sub(RESERVED_ENTRIES);
        edit(&mut self.entries);
        self.budget.0.update(|taken| taken - before + self.entries.len().saturating_sub(RESERVED_ENTRIES));
    }
}

impl<K, V> Drop for RetryMap<K, V> {
    fn drop(&mut self) {
        self.change(BTreeMap::clear);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_secs(60);

    fn fill(notes: &mut RetryMap<usize, ()>, now: Instant) -> usize {
        (0..).take_while(|&key| notes.put(key, (), LIFETIME, now)).count()
    }

    #[test]
    fn maps_share_one_bound_and_free_it_when_they_expire_or_are_dropped() {
        let (budget, now) = (RetryBudget::default(), Instant::now());
        let [mut first, mut second, mut third] = [(); 3].map(|()| RetryMap::new(budget.clone(), 100_000));
        assert_eq!(fill(&mut first, now), 100_000);
        assert_eq!(fill(&mut second, now), SHARED_ENTRIES + 2 * RESERVED_ENTRIES - 100_000);
        assert_eq!(fill(&mut third, now), RESERVED_ENTRIES);
        drop(second);
        assert_eq!(first.get(&0, now + LIFETIME), None);
        assert_eq!(budget.0.get(), 0);
    }
}
