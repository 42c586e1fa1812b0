//! How long a client may hold memory while it sends a frame or takes a reply.

use std::future::Future;
use std::pin::pin;
use std::time::Duration;

use super::connection::Closing;
use crate::shard::Shard;

/// The longest silence while others are waiting for that memory, or the broker is stopping.
const UNDER_PRESSURE: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_millis(500);

/// For one frame, or one write of replies.
pub struct StallTimeout<'a> {
    shard: &'a Shard,
    /// Summed over all waits, or a byte now and then would keep the others out for ever.
    held_up_others: Duration,
}

impl<'a> StallTimeout<'a> {
    pub fn new(shard: &'a Shard) -> Self {
        Self { shard, held_up_others: Duration::ZERO }
    }

    /// Waits for `progress`, which only the client can bring about.
    pub async fn wait<T>(
        &mut self,
        progress: impl Future<Output = std::io::Result<T>>,
    ) -> Result<T, Closing> {
        let shard = self.shard;
        let limit = Duration::from_millis(shard.config.connections_max_stall_ms);
        let (mut progress, mut silence) = (pin!(progress), Duration::ZERO);
        loop {
            let (step, started) = (CHECK_EVERY.min(limit), shard.io.now());
            let result = shard.io.timeout(step, progress.as_mut()).await;
            let is_pressed = shard.budget.is_short() || shard.stopping.is_set();
            if is_pressed {
                self.held_up_others += step.min(shard.io.now() - started);
            }
            if self.held_up_others >= limit {
                return Err(Closing::TooSlow(limit));
            }
            if let Some(result) = result {
                return Ok(result?);
            }
            silence += step;
            if silence >= limit {
                return Err(Closing::Stalled(limit));
            }
            if silence >= UNDER_PRESSURE && is_pressed {
                return Err(Closing::InTheWay(silence));
            }
        }
    }
}
