//! What each sharer of a quota owes, as the time by which its rate will have paid for all that it took.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Share;

/// A client that was idle may take this much time's worth at once.
const BURST: Duration = Duration::from_secs(1);
pub(super) const MAX_DEBTORS: usize = 100_000;
const LONGEST_DEBT: Duration = Duration::from_secs(24 * 3600);
const FIRST_SWEEP: usize = 64;

#[derive(Default)]
pub struct Buckets {
    paid_at: BTreeMap<u64, Instant>,
    /// Of all newcomers together, while the map is full.
    overflow_paid_at: Option<Instant>,
    /// Paid debts are dropped when the map has this many entries, at most once in a `BURST`.
    sweep_len: usize,
    swept_at: Option<Instant>,
}

impl Buckets {
    /// Returns how long the sharers now have to pause.
    pub fn take(&mut self, share: Share, bytes: usize, now: Instant) -> Duration {
        if self.paid_at.len() >= self.sweep_len && self.swept_at.is_none_or(|swept| now - swept >= BURST) {
            self.paid_at.retain(|_, paid_at| *paid_at > now);
            (self.sweep_len, self.swept_at) =
                ((2 * self.paid_at.len()).clamp(FIRST_SWEEP, MAX_DEBTORS), Some(now));
        }
        let paid_at = match self.paid_at.len() < MAX_DEBTORS || self.paid_at.contains_key(&share.bucket) {
            true => self.paid_at.entry(share.bucket).or_insert(now),
            false => self.overflow_paid_at.get_or_insert(now),
        };
        let cost = Duration::from_secs_f64(bytes as f64 / share.bytes_per_second.max(1) as f64);
        let debt = (paid_at.saturating_duration_since(now) + cost).min(LONGEST_DEBT);
        *paid_at = now + debt;
        debt.saturating_sub(BURST)
    }
}
