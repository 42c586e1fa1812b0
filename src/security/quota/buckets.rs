//! Token buckets for quotas. A bucket is stored as the time at which its rate will have paid for all
//! that was charged to it. The time left until then is its debt.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::AppliedQuota;

/// A client that was idle may use this much time's worth of its rate at once.
const BURST: Duration = Duration::from_secs(1);
pub(super) const MAX_BUCKETS: usize = 100_000;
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
    /// Charges one unit, unless that would need throttling. Returns whether it did.
    pub fn try_charge_one(&mut self, quota: AppliedQuota, now: Instant) -> bool {
        let paid_at = self.paid_at(quota, now);
        let debt = paid_at.saturating_duration_since(now) + cost(quota, 1);
        if debt <= BURST {
            *paid_at = now + debt;
        }
        debt <= BURST
    }

    /// Charges `units` to the quota's bucket, and returns the throttle time for the clients that share it.
    pub fn charge(&mut self, quota: AppliedQuota, units: usize, now: Instant) -> Duration {
        let paid_at = self.paid_at(quota, now);
        let debt = (paid_at.saturating_duration_since(now) + cost(quota, units)).min(quota.max_debt);
        *paid_at = now + debt;
        debt.saturating_sub(BURST)
    }

    fn paid_at(&mut self, quota: AppliedQuota, now: Instant) -> &mut Instant {
        if self.paid_at.len() >= self.sweep_len && self.swept_at.is_none_or(|swept| now - swept >= BURST) {
            self.paid_at.retain(|_, paid_at| *paid_at > now);
            (self.sweep_len, self.swept_at) =
                ((2 * self.paid_at.len()).clamp(MIN_SWEEP_LEN, MAX_BUCKETS), Some(now));
        }
        match self.paid_at.len() < MAX_BUCKETS || self.paid_at.contains_key(&quota.bucket) {
            true => self.paid_at.entry(quota.bucket).or_insert(now),
            false => self.overflow_paid_at.get_or_insert(now),
        }
    }
}

fn cost(quota: AppliedQuota, units: usize) -> Duration {
    Duration::from_secs_f64((units as f64 / quota.rate.max(1) as f64).min(quota.max_debt.as_secs_f64()))
}
