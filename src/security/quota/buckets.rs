//! Token buckets for quotas. A bucket is stored as the time at which its rate will have paid for all the
//! bytes charged to it. The time left until then is its debt.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::AppliedQuota;

/// A client that was idle may use this much time's worth of its rate at once.
const BURST: Duration = Duration::from_secs(1);
pub(super) const MAX_BUCKETS: usize = 100_000;
const MAX_DEBT: Duration = Duration::from_secs(24 * 3600);
const MIN_SWEEP_LEN: usize = 64;

#[derive(Default)]
pub struct QuotaBuckets {
    paid_at: BTreeMap<u64, Instant>,
    /// The one bucket that all new clients share while the map is full.
    overflow_paid_at: Option<Instant>,
    /// Buckets without debt are dropped when the map has this many entries, at most once per `BURST`.
    sweep_len: usize,
    swept_at: Option<Instant>,
}

impl QuotaBuckets {
    /// Charges `bytes` to the quota's bucket, and returns the throttle time for the clients that share it.
    pub fn charge(&mut self, quota: AppliedQuota, bytes: usize, now: Instant) -> Duration {
        if self.paid_at.len() >= self.sweep_len && self.swept_at.is_none_or(|swept| now - swept >= BURST) {
            self.paid_at.retain(|_, paid_at| *paid_at > now);
            (self.sweep_len, self.swept_at) =
                ((2 * self.paid_at.len()).clamp(MIN_SWEEP_LEN, MAX_BUCKETS), Some(now));
        }
        let paid_at = match self.paid_at.len() < MAX_BUCKETS || self.paid_at.contains_key(&quota.bucket) {
            true => self.paid_at.entry(quota.bucket).or_insert(now),
            false => self.overflow_paid_at.get_or_insert(now),
        };
        let cost = Duration::from_secs_f64(bytes as f64 / quota.bytes_per_second.max(1) as f64);
        let debt = (paid_at.saturating_duration_since(now) + cost).min(MAX_DEBT);
        *paid_at = now + debt;
        debt.saturating_sub(BURST)
    }
}
