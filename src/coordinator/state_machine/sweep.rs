//! A periodic look at all of a machine's keys, a few at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

const KEYS_AT_ONCE: usize = 64;

pub struct Sweep {
    period: Duration,
    /// When it goes on, and from which key.
    next: Option<(Instant, Arc<str>)>,
    /// Whether the look that is under way is followed by another at once.
    is_hastened: bool,
}

impl Sweep {
    pub fn every_ms(period_ms: u64) -> Self {
        Self { period: Duration::from_millis(period_ms), next: None, is_hastened: false }
    }

    pub fn restart(&mut self, now: Instant) {
        self.next = Some((now + self.period, "".into()));
    }

    /// Has every key looked at as soon as can be.
    pub fn hasten(&mut self, now: Instant) {
        match &mut self.next {
            Some((due, from)) if from.is_empty() => *due = now,
            Some(_) => self.is_hastened = true,
            None => {}
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.next.as_ref().map(|(due, _)| *due)
    }

    /// The keys to look at now.
    pub fn take<V>(&mut self, all: &BTreeMap<Arc<str>, V>, now: Instant) -> Vec<Arc<str>> {
        let Some((_, from)) = self.next.take_if(|(due, _)| *due <= now) else { return Vec::new() };
        let mut keys = all.range(from..).map(|(key, _)| key.clone());
        let taken = keys.by_ref().take(KEYS_AT_ONCE).collect();
        match keys.next() {
            Some(next) => self.next = Some((now, next)),
            None if std::mem::take(&mut self.is_hastened) => self.next = Some((now, "".into())),
            None => self.restart(now),
        }
        taken
    }
}
