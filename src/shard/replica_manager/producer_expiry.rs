//! Limits how many producer ids a shard's partitions remember, without forgetting a producer that may still
//! retry.
//!
//! Once half of the limit is used, long-idle producers expire early. The other half is for the time after a
//! start, when every producer counts as having just written. At the limit, leaders refuse new producers.

use std::rc::Rc;
use std::time::Duration;

use super::ReplicaManager;

const TICK: Duration = Duration::from_secs(1);
const EXPIRY_CHECK: Duration = Duration::from_secs(600);
const EXPIRY_CHECK_NEAR_LIMIT: Duration = Duration::from_secs(60);
/// By default, the Java client stops retrying a batch after 2 minutes, and librdkafka after 5.
const EXPIRATION_NEAR_LIMIT: Duration = Duration::from_secs(30 * 60);

/// Returns the idle time after which a producer expires, and the interval between checks.
fn schedule(count: usize, max_count: usize, expiration: Duration) -> (Duration, Duration) {
    if count >= max_count / 2 {
        (expiration.min(EXPIRATION_NEAR_LIMIT), expiration.min(EXPIRY_CHECK_NEAR_LIMIT))
    } else {
        (expiration, expiration.min(EXPIRY_CHECK))
    }
}

impl ReplicaManager {
    pub(super) async fn expire_producers_forever(self: Rc<Self>) {
        let (max_count, mut checked_at, mut was_full) =
            (self.shard.config.max_producer_ids, self.shard.io.now(), false);
        loop {
            let configured = Duration::from_millis(self.shard.dynamic_settings().producer_id_expiration_ms);
            let count =
                self.logs(|log| log.producer_count() > 0).iter().map(|log| log.producer_count()).sum();
            self.log_manager.producer_capacity.set(max_count.saturating_sub(count));
            let (is_full, (expiration, period)) =
                (count >= max_count, schedule(count, max_count, configured));
            match (std::mem::replace(&mut was_full, is_full), is_full) {
                (false, true) => tracing::warn!(
                    "shard {} remembers {count} producers, and refuses new ones until some have been idle for \
                     {expiration:?}; reuse producers, or raise max.producer.ids.per.shard",
                    self.shard.id.0
                ),
                (true, false) => tracing::info!("shard {} takes new producers again", self.shard.id.0),
                _ => {}
            }
            if self.shard.io.timeout(TICK, self.shard.stopping.wait()).await.is_some() {
                return;
            }
            self.partitions.borrow().values().for_each(|partition| partition.expire_retries());
            if self.shard.io.now() - checked_at >= period {
                let mut pacer = self.shard.io.pacer();
                for log in self.logs(|log| log.producer_count() > 0) {
                    log.expire_producers(expiration.as_millis() as i64).await;
                    pacer.pace().await;
                }
                checked_at = self.shard.io.now();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn producers_expire_early_only_near_the_limit_and_never_within_half_an_hour() {
        let minutes = |count, configured: u64| {
            schedule(count, 100, Duration::from_secs(60 * configured)).0.as_secs() / 60
        };
        assert_eq!(
            [minutes(49, 1440), minutes(50, 1440), minutes(500, 1440), minutes(50, 2)],
            [1440, 30, 30, 2]
        );
    }
}
