//! Enforces client quotas. As in Kafka, the response is sent at once with a throttle time, and the connection
//! is not read until that time has passed.

use std::rc::Rc;
use std::time::Duration;

use super::client_info::ThrottlePeriod;
use crate::api::{ConnectionContext, Services};
use crate::protocol::types::ShardId;
use crate::protocol::wire::RequestHead;
use crate::runtime::metrics::Counter;
use crate::security::quota::{self, AppliedQuota, QuotaType};
use crate::shard::{ShardGone, Sharded};

impl ConnectionContext {
    pub(in crate::api) fn quota(&self, head: &RequestHead, quota_type: QuotaType) -> Option<AppliedQuota> {
        let (router, principal) = (self.shard.router.borrow(), self.client.principal.borrow());
        let quotas = Some(&router.image().policy().quotas)
            .filter(|all| !all.is_empty() && !self.client.is_in_process)?;
        let legacy = self.client.legacy_principal.as_deref().and_then(|it| it.strip_prefix("User:"));
        let user = legacy
            .filter(|it| quota::has_user_quota(quotas, it))
            .or(principal.as_deref()?.strip_prefix("User:"))?;
        quota::quota_for(quotas, user, head.client_id.as_deref().unwrap_or_default(), quota_type)
    }

    /// Charges `units` on the shard that keeps this quota's bucket, and returns how long its clients should pause.
    pub(in crate::api) async fn charge(
        &self,
        quota: AppliedQuota,
        units: usize,
    ) -> Result<Duration, ShardGone> {
        let charge = move |home: &Rc<Services>| {
            home.shard.quota_buckets.borrow_mut().charge(quota, units, home.shard.io.now())
        };
        let pause = self.services.call(ShardId(quota.bucket as usize % self.shard.count), charge).await?;
        Ok(pause.min(Duration::from_millis(self.shard.config.connections_max_idle_ms)))
    }

    /// Charges `units`, pauses the connection if that is due, and returns the response's `throttle_time_ms`.
    pub(in crate::api) async fn throttle(
        &self,
        quota: Option<AppliedQuota>,
        units: usize,
    ) -> Result<i32, ShardGone> {
        self.throttle_at_most(quota, units, Duration::MAX).await
    }

    /// The rest of the debt remains, for later requests to pay.
    pub(in crate::api) async fn throttle_at_most(
        &self,
        quota: Option<AppliedQuota>,
        units: usize,
        max_pause: Duration,
    ) -> Result<i32, ShardGone> {
        let (io, Some(quota)) = (&self.shard.io, quota) else { return Ok(0) };
        let pause = self.charge(quota, units).await?.min(max_pause);
        let pause_ms = i32::try_from(pause.as_millis()).unwrap_or(i32::MAX);
        if pause_ms > 0 {
            io.metrics().add(Counter::ThrottledRequests, 1);
            let earlier = self.client.pause.take().map_or(io.now(), |it| it.until);
            let period =
                ThrottlePeriod { until: earlier.max(io.now() + pause), quotas: self.policy().quotas.clone() };
            self.client.pause.replace(Some(period));
        }
        Ok(pause_ms)
    }
}
