//! The shard's periodic work. Each kind has its own task, so a slow one delays no other.
//!
//! A log that fails reports the error itself and goes offline. A log that only ran out of disk space is tried
//! again. A task that panics stops the broker.

use std::future::Future;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::select;
use futures::{StreamExt, stream};

use super::ReplicaManager;
use super::alter_isr::ISR_CHECK_INTERVAL;
use super::rebuild::HEALTH_CHECK_INTERVAL;
use crate::config::TopicKind;
use crate::runtime::io::unless;
use crate::storage::log::{CompactionLimits, Log, LogError, RetentionHold};

const TICK: Duration = Duration::from_secs(1);

impl ReplicaManager {
    /// Call this once the partitions are open. `metadata_log` is scrubbed after the partitions, within the
    /// same rate limit.
    pub(in crate::shard) fn start_maintenance(self: &Rc<Self>, metadata_log: Option<Rc<Log>>) {
        let (config, ms) = (&self.shard.config, Duration::from_millis);
        let delay = ms(config.initial_task_delay_ms);
        self.repeat("checkpoint", TICK, TICK, Self::flush_logs);
        self.shard.io.spawn("producer expiry", self.clone().expire_producers_forever());
        self.repeat("retention", delay, ms(config.retention_check_interval_ms), Self::enforce_retention);
        if config.segment_reuse_bytes > 0 {
            self.repeat("spare files", TICK, TICK, Self::review_spare_files);
            self.repeat("early retention", delay, TICK, Self::supply_spare_files);
        }
        self.repeat("reopening", TICK, TICK, Self::reopen_replicas);
        if config.peer_listen.is_some() {
            self.repeat("ISR", ISR_CHECK_INTERVAL, ISR_CHECK_INTERVAL, Self::propose_isr_changes);
            self.repeat(
                "replica rebuild",
                HEALTH_CHECK_INTERVAL,
                HEALTH_CHECK_INTERVAL,
                Self::rebuild_damaged_replicas,
            );
            self.repeat(
                "unopened",
                HEALTH_CHECK_INTERVAL,
                HEALTH_CHECK_INTERVAL,
                Self::report_unopened_replicas,
            );
            self.repeat(
                "election",
                HEALTH_CHECK_INTERVAL,
                HEALTH_CHECK_INTERVAL,
                Self::report_leaderless_logs,
            );
        }
        if config.cleaner_enable {
            self.repeat("compaction", Duration::ZERO, Duration::ZERO, Self::compact_and_back_off);
        }
        if config.scrub_bytes_per_second > 0 {
            let scrub = move |replicas: Rc<Self>| replicas.scrub_logs(metadata_log.clone());
            self.repeat("scrub", delay, ms(config.scrub_interval_ms), scrub);
        }
    }

    fn repeat<F: Future<Output = ()> + 'static>(
        self: &Rc<Self>,
        name: &'static str,
        delay: Duration,
        pause: Duration,
        work: impl Fn(Rc<Self>) -> F + 'static,
    ) {
        let replicas = self.clone();
        self.shard.repeat(name, delay, pause, move || work(replicas.clone()));
    }

    /// The logs that are in service and match `wanted`.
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
        stream::iter(self.logs(Log::is_checkpoint_due))
            .for_each_concurrent(self.logs_at_once, |log| async move { drop(log.checkpoint_if_due().await) })
            .await;
        self.log_manager.evict_idle().await;
        self.wal.maintain().await;
    }

    async fn enforce_retention(self: Rc<Self>) {
        self.enforce_retention_of(|_| true).await;
    }

    pub(super) async fn enforce_retention_of(&self, wanted: impl Fn(&Log) -> bool) {
        let mut pacer = self.shard.io.pacer();
        let (tiered, local): (Vec<_>, Vec<_>) =
            self.logs_with_holds(wanted).await.into_iter().partition(|(log, _)| log.has_history());
        for (log, hold) in local {
            drop(log.enforce_retention(hold).await);
            pacer.pace().await;
        }
        // Each may wait for the bucket.
        let enforce = async |(log, hold): (Rc<Log>, _)| drop(log.enforce_retention(hold).await);
        self.shard.io.paced(tiered).for_each_concurrent(self.logs_at_once, enforce).await;
    }

    /// While the holds are unknown, it gives only the coordinators' own logs, which they may need to recover.
    async fn logs_with_holds(&self, wanted: impl Fn(&Log) -> bool) -> Vec<(Rc<Log>, RetentionHold)> {
        let open = self.open_partitions().into_iter();
        let logs = Vec::from_iter(open.filter(|(_, _, log)| wanted(log)).map(|(key, _, log)| (key, log)));
        let is_internal = |log: &Log| log.config().kind == TopicKind::Coordinator;
        let holds =
            match self.find_retention_holds.get().filter(|_| logs.iter().any(|(_, log)| !is_internal(log))) {
                Some(find_holds) => find_holds().await,
                None => None,
            };
        let with_hold = |(key, log): (_, Rc<Log>)| {
            let hold = if is_internal(&log) { RetentionHold::NONE } else { holds.as_ref()?(key) };
            Some((log, hold))
        };
        logs.into_iter().filter_map(with_hold).collect()
    }

    /// A change of the backoff ends the pause.
    async fn compact_and_back_off(self: Rc<Self>) {
        self.compact_logs().await;
        let backoff_ms = || self.shard.dynamic_settings().cleaner_backoff_ms;
        let pause_ms = backoff_ms();
        let changed = self.shard.roles_changed.until(|| backoff_ms() != pause_ms);
        let woken = unless(self.shard.stopping.wait(), changed);
        self.shard.io.timeout(Duration::from_millis(pause_ms), woken).await;
    }

    /// Gives each log one compaction pass per round, until no log needs another.
    async fn compact_logs(&self) {
        let (mut has_worked, mut pacer) = (true, self.shard.io.pacer());
        while std::mem::take(&mut has_worked) && !self.shard.stopping.is_set() {
            for (log, hold) in self.logs_with_holds(|log| log.config().compact).await {
                let map_bytes = self.shard.dynamic_settings().cleaner_buffer_bytes / self.shard.count;
                let limits = CompactionLimits {
                    map_bytes,
                    max_inflated_bytes: self.shard.config.max_inflated_bytes,
                    hold,
                };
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
        // Start at a random log, so that a broker that restarts often still scrubs every log.
        let first = self.shard.io.random() as usize % logs.len().max(1);
        logs.rotate_left(first);
        let mut pacer = self.shard.io.pacer();
        for log in logs.iter().chain(&metadata_log) {
            select(pin!(log.scrub(bytes_per_second)), pin!(self.shard.stopping.wait())).await;
            pacer.pace().await;
        }
    }
}
