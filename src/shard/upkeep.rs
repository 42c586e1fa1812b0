//! The shard's periodic work. Each kind has its own task, so a slow one delays no other.

use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::Shard;
use super::opening::AT_ONCE;
use crate::log::Log;

const TICK: Duration = Duration::from_secs(1);
const PRODUCER_EXPIRY_CHECK: Duration = Duration::from_secs(600);

impl Shard {
    pub(super) fn start_upkeep(self: &Rc<Self>) {
        self.every("checkpoint", TICK, async |shard| {
            shard.flush_logs().await;
            shard.store.expire().await;
        });
        let expiration_ms = self.config.producer_id_expiration_ms;
        let period = PRODUCER_EXPIRY_CHECK.min(Duration::from_millis(expiration_ms.unsigned_abs())).max(TICK);
        self.every("producer expiry", period, async move |shard| {
            let mut pacer = shard.io.pacer();
            for log in shard.logs(|_| true) {
                log.expire_producers(expiration_ms);
                pacer.pace().await;
            }
        });
    }

    fn every(self: &Rc<Self>, name: &'static str, period: Duration, work: impl AsyncFn(&Self) + 'static) {
        let shard = self.clone();
        self.io.spawn(name, async move {
            while shard.io.timeout(period, shard.stopping.wait()).await.is_none() {
                work(&shard).await;
            }
        });
    }

    /// The logs that are in service and that `wanted` picks.
    fn logs(&self, wanted: impl Fn(&Log) -> bool) -> Vec<Rc<Log>> {
        let partitions = self.partitions.borrow();
        partitions
            .values()
            .filter_map(|partition| partition.log().ok())
            .filter(|log| wanted(log))
            .cloned()
            .collect()
    }

    async fn flush_logs(&self) {
        let metadata = self.metadata_log.get().filter(|log| log.is_flush_due()).cloned();
        let due = self.logs(Log::is_flush_due).into_iter().chain(metadata);
        // A log reports its own failure, and one that only lacked room is due again at the next tick.
        stream::iter(due).for_each_concurrent(AT_ONCE, |log| async move { drop(log.flush().await) }).await;
    }
}
