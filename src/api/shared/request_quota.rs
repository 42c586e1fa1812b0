//! The quota on request time: how much of its shard a client's requests may take.
//!
//! A request is charged once it has been handled, so the next one is the first to report a throttle time.

use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use kafka_protocol::messages::ApiKey;

use crate::api::{ConnectionContext, FatalRequestError, HandlerResponse};
use crate::protocol::wire::RequestHead;
use crate::security::quota::{AppliedQuota, QuotaType};

pub fn quota_of(ctx: &ConnectionContext, head: &RequestHead) -> Option<AppliedQuota> {
    ctx.request_throttle_ms.set(0);
    let is_exempt = ctx.shard.router.borrow().image().policy().request_quota_count == 0
        || matches!(head.api, ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate);
    if is_exempt { None } else { ctx.quota(head, QuotaType::Request) }
}

pub async fn enforce(
    ctx: &Rc<ConnectionContext>,
    quota: AppliedQuota,
    handler: Pin<&mut impl Future<Output = Result<HandlerResponse, FatalRequestError>>>,
) -> Result<HandlerResponse, FatalRequestError> {
    ctx.request_throttle_ms.set(ctx.throttle(Some(quota), 0).await?);
    Ok(match charge_for(ctx, quota, handler).await? {
        HandlerResponse::Later(response) => {
            let ctx = ctx.clone();
            HandlerResponse::Later(async move { charge_for(&ctx, quota, pin!(response)).await }.boxed_local())
        }
        now => now,
    })
}

/// Time that `work` spends waiting is free.
async fn charge_for<T>(
    ctx: &ConnectionContext,
    quota: AppliedQuota,
    mut work: Pin<&mut impl Future<Output = Result<T, FatalRequestError>>>,
) -> Result<T, FatalRequestError> {
    let (io, mut spent) = (&ctx.shard.io, Duration::ZERO);
    let timed = std::future::poll_fn(|cx| {
        let (started, polled) = (io.now(), work.as_mut().poll(cx));
        spent += io.now() - started;
        polled
    });
    let outcome = timed.await;
    ctx.charge(quota, spent.as_nanos() as usize).await?;
    outcome
}
