//! A periodic pass over all of a state machine's keys, a few keys at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

const KEYS_AT_ONCE: usize = 64;

pub struct KeySweep {
    period: Duration,
    /// When the pass continues, and from which key.
    next: Option<(Instant, Arc<str>)>,
    /// Whether another pass follows the current one at once.
    repeats_at_once: bool,
}

impl KeySweep {
    pub fn every_ms(period_ms: u64) -> Self {
        Self { period: Duration::from_millis(period_ms), next: None, repeats_at_once: false }
    }

    pub fn restart(&mut self, now: Instant) {
        self.next = Some((now + self.period, "".into()));
    }

    /// Schedules a full pass as soon as possible.
    pub fn run_soon(&mut self, now: Instant) {
        match &mut self.next {
            Some((due, from)) if from.is_empty() => *due = now,
            Some(_) => self.repeats_at_once = true,
            None => {}
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.next.as_ref().map(|(due, _)| *due)
    }

    /// Returns the keys to visit now.
    pub fn take<V>(&mut self, all: &BTreeMap<Arc<str>, V>, now: Instant) -> Vec<Arc<str>> {
        let Some((_, from)) = self.next.take_if(|(due, _)| *due <= now) else { return Vec::new() };
        let mut keys = all.range(from..).map(|(key, _)| key.clone());
        let taken = keys.by_ref().take(KEYS_AT_ONCE).collect();
        match keys.next() {
            Some(next) => self.next = Some((now, next)),
            None if std::mem::take(&mut self.repeats_at_once) => self.next = Some((now, "".into())),
            None => self.restart(now),
        }
        taken
    }
}
