//! Enforces client quotas. As in Kafka, the response is sent at once with a throttle time, and the connection
//! is not read until that time has passed.

use std::time::Duration;

use super::client_info::ThrottlePeriod;
use crate::api::ConnectionContext;
use crate::protocol::types::ShardId;
use crate::protocol::wire::RequestHead;
use crate::runtime::metrics::Counter;
use crate::security::quota::{self, AppliedQuota, QuotaType};
use crate::shard::{ShardGone, Sharded};

impl ConnectionContext {
    pub(in crate::api) fn quota(&self, head: &RequestHead, direction: QuotaType) -> Option<AppliedQuota> {
        let (router, principal) = (self.shard.router.borrow(), self.client.principal.borrow());
        let quotas = Some(&router.image().policy().quotas)
            .filter(|all| !all.is_empty() && !self.client.is_in_process)?;
        let former = self.client.former_principal.as_deref().and_then(|it| it.strip_prefix("User:"));
        let user = former
            .filter(|it| quota::has_user_quota(quotas, it))
            .or(principal.as_deref()?.strip_prefix("User:"))?;
        quota::quota_for(quotas, user, head.client_id.as_deref().unwrap_or_default(), direction)
    }

    /// Charges `bytes` on the shard that keeps this quota's bucket, and returns the response's
    /// `throttle_time_ms`.
    pub(in crate::api) async fn throttle(
        &self,
        share: Option<AppliedQuota>,
        bytes: usize,
    ) -> Result<i32, ShardGone> {
        let (shard, Some(share)) = (&self.shard, share) else { return Ok(0) };
        let bucket_shard = ShardId(share.bucket as usize % shard.count);
        let pause = self
            .services
            .call(bucket_shard, move |bucket_shard| {
                bucket_shard.shard.quota_buckets.borrow_mut().charge(
                    share,
                    bytes,
                    bucket_shard.shard.io.now(),
                )
            })
            .await?;
        let pause = pause.min(Duration::from_millis(shard.config.connections_max_idle_ms));
        let pause_ms = i32::try_from(pause.as_millis()).unwrap_or(i32::MAX);
        if pause_ms > 0 {
            shard.io.metrics().add(Counter::ThrottledRequests, 1);
            self.client.pause.replace(Some(ThrottlePeriod {
                until: shard.io.now() + pause,
                quotas: self.policy().quotas.clone(),
            }));
        }
        Ok(pause_ms)
    }
}
