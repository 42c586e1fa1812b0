//! Enforces client quotas. As in Kafka, the response is sent at once with a throttle time, and the connection
//! is not read until that time has passed.

use std::time::Duration;

use super::client_info::ThrottlePeriod;
use crate::api::Context;
use crate::protocol::types::ShardId;
use crate::protocol::wire::RequestHead;
use crate::runtime::metrics::Counter;
use crate::security::quota::{self, Direction, Share};
use crate::shard::{ShardGone, Sharded};

impl Context {
    pub(in crate::api) fn quota(&self, head: &RequestHead, direction: Direction) -> Option<Share> {
        let (router, principal) = (self.shard.router.borrow(), self.caller.principal.borrow());
        let quotas = Some(&router.image().policy().quotas)
            .filter(|all| !all.is_empty() && !self.caller.is_in_process)?;
        let former = self.caller.former_principal.as_deref().and_then(|it| it.strip_prefix("User:"));
        let user =
            former.filter(|it| quota::names(quotas, it)).or(principal.as_deref()?.strip_prefix("User:"))?;
        quota::share_of(quotas, user, head.client_id.as_deref().unwrap_or_default(), direction)
    }

    /// Charges `bytes` on the shard that keeps this quota's bucket, and returns the response's
    /// `throttle_time_ms`.
    pub(in crate::api) async fn throttle(
        &self,
        share: Option<Share>,
        bytes: usize,
    ) -> Result<i32, ShardGone> {
        let (shard, Some(share)) = (&self.shard, share) else { return Ok(0) };
        let bucket_shard = ShardId(share.bucket as usize % shard.count);
        let pause = self
            .services
            .call(bucket_shard, move |bucket_shard| {
                bucket_shard.shard.buckets.borrow_mut().take(share, bytes, bucket_shard.shard.io.now())
            })
            .await?;
        let pause = pause.min(Duration::from_millis(shard.config.connections_max_idle_ms));
        let pause_ms = i32::try_from(pause.as_millis()).unwrap_or(i32::MAX);
        if pause_ms > 0 {
            shard.io.metrics().add(Counter::ThrottledRequests, 1);
            self.caller.pause.replace(Some(ThrottlePeriod {
                until: shard.io.now() + pause,
                quotas: self.policy().quotas.clone(),
            }));
        }
        Ok(pause_ms)
    }
}
