//! How long a client may hold memory without making progress.

use std::future::Future;
use std::pin::pin;
use std::time::Duration;

use super::connection::Closing;
use crate::shard::Shard;

/// The limit while others are waiting for that memory, or the broker is stopping.
const UNDER_PRESSURE: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_millis(500);

/// Waits for `progress`, which only the client can bring about.
pub async fn unless_stalled<T>(
    shard: &Shard,
    progress: impl Future<Output = std::io::Result<T>>,
) -> Result<T, Closing> {
    let limit = Duration::from_millis(shard.config.connections_max_stall_ms);
    let (mut progress, mut waited) = (pin!(progress), Duration::ZERO);
    loop {
        let step = CHECK_EVERY.min(limit);
        if let Some(result) = shard.io.timeout(step, progress.as_mut()).await {
            return Ok(result?);
        }
        waited += step;
        if waited >= limit || waited >= UNDER_PRESSURE && (shard.budget.is_short() || shard.stopping.is_set())
        {
            return Err(Closing::Stalled(waited));
        }
    }
}
