//! Holding a client to its quota. As in Kafka it is answered at once, told how long to pause, and not heard until then.

use std::time::Duration;

use super::{Caller, Context};
use crate::protocol::types::ShardId;
use crate::protocol::wire::RequestHead;
use crate::runtime::io::Instant;
use crate::runtime::metrics::Counter;
use crate::security::quota::{self, Direction, Quotas, Share};
use crate::shard::Sharded;
use crate::shard::{Shard, ShardGone};

const RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Pause {
    until: Instant,
    /// It ends early if they change.
    under: Quotas,
}

impl Context {
    pub(super) fn quota(&self, head: &RequestHead, direction: Direction) -> Option<Share> {
        let (router, principal) = (self.shard.router.borrow(), self.caller.principal.borrow());
        let quotas = Some(&router.image().policy().quotas)
            .filter(|all| !all.is_empty() && !self.caller.is_in_process)?;
        let former = self.caller.former_principal.as_deref().and_then(|it| it.strip_prefix("User:"));
        let user =
            former.filter(|it| quota::names(quotas, it)).or(principal.as_deref()?.strip_prefix("User:"))?;
        quota::share_of(quotas, user, head.client_id.as_deref().unwrap_or_default(), direction)
    }

    /// Counts `bytes` on the one shard that keeps this share, and gives the reply's `throttle_time_ms`.
    pub(super) async fn throttle(&self, share: Option<Share>, bytes: usize) -> Result<i32, ShardGone> {
        let (shard, Some(share)) = (&self.shard, share) else { return Ok(0) };
        let keeper = ShardId(share.bucket as usize % shard.count);
        let pause = self
            .services
            .call(keeper, move |keeper| {
                keeper.shard.buckets.borrow_mut().take(share, bytes, keeper.shard.io.now())
            })
            .await?;
        let pause = pause.min(Duration::from_millis(shard.config.connections_max_idle_ms));
        let pause_ms = i32::try_from(pause.as_millis()).unwrap_or(i32::MAX);
        if pause_ms > 0 {
            shard.io.metrics().add(Counter::ThrottledRequests, 1);
            self.caller
                .pause
                .replace(Some(Pause { until: shard.io.now() + pause, under: self.policy().quotas.clone() }));
        }
        Ok(pause_ms)
    }
}

impl Caller {
    pub async fn sit_out_pause(&self, shard: &Shard) {
        let Some(Pause { until, under }) = self.pause.take() else { return };
        while shard.io.now() < until && shard.router.borrow().image().policy().quotas.ptr_eq(&under) {
            shard.io.sleep(RECHECK.min(until.saturating_duration_since(shard.io.now()))).await;
        }
    }
}
