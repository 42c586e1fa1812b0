//! The shard's periodic work. Each kind has its own task, so a slow one delays no other.
//!
//! A log reports its own failure and goes offline; one that only lacked room is tried again. A task
//! that panics stops the broker.

use std::future::Future;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::select;
use futures::{StreamExt, stream};

use super::ReplicaManager;
use crate::storage::log::{CompactionLimits, Log, LogError};

const TICK: Duration = Duration::from_secs(1);

impl ReplicaManager {
    /// Call it once the partitions are open. A `metadata_log` is scrubbed after them, within the same rate.
    pub(in crate::shard) fn start_upkeep(self: &Rc<Self>, metadata_log: Option<Rc<Log>>) {
        let (config, ms) = (&self.shard.config, Duration::from_millis);
        let delay = ms(config.initial_task_delay_ms);
        self.repeat("checkpoint", TICK, TICK, Self::flush_logs);
        self.shard.io.spawn("producer expiry", self.clone().bound_producers());
        self.repeat("retention", delay, ms(config.retention_check_interval_ms), Self::enforce_retention);
        self.repeat("reopening", TICK, TICK, Self::reopen_replicas);
        if config.peer_listen.is_some() {
            self.start_supervision();
        }
        if config.cleaner_enable {
            self.repeat("compaction", Duration::ZERO, ms(config.cleaner_backoff_ms), Self::compact_logs);
        }
        if config.scrub_bytes_per_second > 0 {
            let scrub = move |replicas: Rc<Self>| replicas.scrub_logs(metadata_log.clone());
            self.repeat("scrub", delay, ms(config.scrub_interval_ms), scrub);
        }
    }

    pub(super) fn repeat<F: Future<Output = ()> + 'static>(
        self: &Rc<Self>,
        name: &'static str,
        delay: Duration,
        pause: Duration,
        work: impl Fn(Rc<Self>) -> F + 'static,
    ) {
        let replicas = self.clone();
        self.shard.repeat(name, delay, pause, move || work(replicas.clone()));
    }

    /// The logs that are in service and that `wanted` picks.
    pub(super) fn logs(&self, wanted: impl Fn(&Log) -> bool) -> Vec<Rc<Log>> {
        let partitions = self.partitions.borrow();
        partitions
            .values()
            .filter_map(|partition| partition.log().ok())
            .filter(|log| wanted(log))
            .cloned()
            .collect()
    }

    async fn flush_logs(self: Rc<Self>) {
        stream::iter(self.logs(Log::is_flush_due))
            .for_each_concurrent(self.logs_at_once, |log| async move { drop(log.flush().await) })
            .await;
        self.store.expire().await;
        self.wal.rest().await;
    }

    async fn enforce_retention(self: Rc<Self>) {
        let mut pacer = self.shard.io.pacer();
        for log in self.logs(|_| true) {
            drop(log.enforce_retention().await);
            pacer.pace().await;
        }
    }

    /// One pass for each log in turn, until none is due.
    async fn compact_logs(self: Rc<Self>) {
        let map_bytes = self.shard.config.cleaner_buffer_bytes / self.shard.count;
        let limits = CompactionLimits { map_bytes, max_inflated_bytes: self.shard.config.max_inflated_bytes };
        let (mut has_worked, mut pacer) = (true, self.shard.io.pacer());
        while std::mem::take(&mut has_worked) && !self.shard.stopping.is_set() {
            for log in self.logs(|log| log.config().compact) {
                match log.compact(limits).await {
                    Ok(did_a_pass) => has_worked |= did_a_pass,
                    Err(LogError::Closed) => {}
                    Err(error) if error.is_fatal() => {}
                    Err(error) => tracing::warn!("cannot compact {}: {error}", log.dir().display()),
                }
                pacer.pace().await;
            }
        }
    }

    async fn scrub_logs(self: Rc<Self>, metadata_log: Option<Rc<Log>>) {
        let bytes_per_second = self.shard.config.scrub_bytes_per_second.div_ceil(self.shard.count as u64);
        let mut logs = self.logs(|_| true);
        // From anywhere, so that a broker that is restarted often still gets to every log.
        let first = self.shard.io.random() as usize % logs.len().max(1);
        logs.rotate_left(first);
        let mut pacer = self.shard.io.pacer();
        for log in logs.iter().chain(&metadata_log) {
            select(pin!(log.scrub(bytes_per_second)), pin!(self.shard.stopping.wait())).await;
            pacer.pace().await;
        }
    }
}
