//! Limits how long a client may hold memory while it sends a request or reads a response.

use std::future::Future;
use std::pin::pin;
use std::time::Duration;

use super::close_reason::CloseReason;
use crate::shard::Shard;

/// The longest time without progress while other clients wait for memory, or while the broker is stopping.
const MAX_STALL_UNDER_PRESSURE: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_millis(500);

/// Covers reading one frame, or one write of responses.
pub struct StallTimeout<'a> {
    shard: &'a Shard,
    /// Summed over all waits. Otherwise a client that sends an occasional byte could block the others for
    /// ever.
    held_up_others: Duration,
}

impl<'a> StallTimeout<'a> {
    pub fn new(shard: &'a Shard) -> Self {
        Self { shard, held_up_others: Duration::ZERO }
    }

    /// Waits for `progress`, a socket operation that depends on the client.
    pub async fn wait<T>(
        &mut self,
        progress: impl Future<Output = std::io::Result<T>>,
    ) -> Result<T, CloseReason> {
        let shard = self.shard;
        let limit = Duration::from_millis(shard.config.connections_max_stall_ms);
        let (mut progress, mut silence) = (pin!(progress), Duration::ZERO);
        loop {
            let (step, started) = (CHECK_EVERY.min(limit), shard.io.now());
            let result = shard.io.timeout(step, progress.as_mut()).await;
            let is_under_pressure = shard.budget.has_waiters() || shard.stopping.is_set();
            if is_under_pressure {
                self.held_up_others += step.min(shard.io.now() - started);
            }
            if self.held_up_others >= limit {
                return Err(CloseReason::TooSlow(limit));
            }
            if let Some(result) = result {
                return Ok(result?);
            }
            silence += step;
            if silence >= limit {
                return Err(CloseReason::Stalled(limit));
            }
            if silence >= MAX_STALL_UNDER_PRESSURE && is_under_pressure {
                return Err(CloseReason::StalledUnderPressure(silence));
            }
        }
    }
}
