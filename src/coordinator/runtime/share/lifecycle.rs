//! A share partition's task: it loads the state, and then keeps the time and gives waiting fetches their turns.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join4, select};

use super::leader::{OVERHEAD_BYTES, ShareLeader, isolation_of};
use super::messages::{ShareRpcResponse, StateRequest};
use crate::config::{AutoOffsetReset, ShareSettings};
use crate::coordinator::group::{LoadedState, StateVersion};
use crate::coordinator::runtime::Coordinators;
use crate::coordinator::share::{SharePartition, ShareSummary};
use crate::protocol::types::{ErrorCode, Offset, PartitionKey};
use crate::replication::partition::PartitionError;
use crate::runtime::io::unless;
use crate::runtime::metrics::Counter;

const RETRY_LOAD_AFTER: Duration = Duration::from_millis(100);
/// A load that fails is repeated only while someone has asked for it within this time.
const GIVE_UP_LOAD_AFTER: Duration = Duration::from_secs(10);
/// So that a change of the system's clock, of the settings or of the log's start is noticed.
const MAX_SLEEP: Duration = Duration::from_secs(1);
/// A fetch that was woken may have been filled from another partition. The next one is woken after this time.
const TURN_TIMEOUT: Duration = Duration::from_millis(2);

impl Coordinators {
    /// Starts a load if needed.
    pub(super) fn share_leader(
        self: &Rc<Self>,
        group: &Arc<str>,
        key: PartitionKey,
    ) -> Result<Rc<ShareLeader>, ErrorCode> {
        if let Some(leader) = self.running_share_leader(group, key) {
            leader.last_used.set(self.shard.io.now());
            return Ok(leader);
        }
        let partition = self.replicas.partition(key).map_err(|_| ErrorCode::NotLeaderOrFollower)?;
        let epoch = partition.leader_epoch().map_err(|error| error.code())?;
        if !self.has_room_for_share_entries(OVERHEAD_BYTES) {
            return Err(ErrorCode::ReplicaNotAvailable);
        }
        let leader = Rc::new(ShareLeader::new(self, group.clone(), key, partition, epoch));
        self.share.leaders.borrow_mut().insert((key, group.clone()), leader.clone());
        self.shard.io.spawn("share partition", leader.clone().run());
        Ok(leader)
    }

    pub(super) fn running_share_leader(
        &self,
        group: &Arc<str>,
        key: PartitionKey,
    ) -> Option<Rc<ShareLeader>> {
        self.share.leaders.borrow().get(&(key, group.clone())).filter(|leader| !leader.has_ended()).cloned()
    }
}

/// Unregisters a share partition however its task ends.
struct RunGuard(Rc<ShareLeader>);

impl Drop for RunGuard {
    fn drop(&mut self) {
        let (leader, entry) = (&self.0, (self.0.key, self.0.group.clone()));
        let mut leaders = leader.coordinators.share.leaders.borrow_mut();
        if leaders.get(&entry).is_some_and(|it| it.serial == leader.serial) {
            leaders.remove(&entry);
        }
    }
}

impl ShareLeader {
    async fn run(self: Rc<Self>) {
        let _guard = RunGuard(self.clone());
        while !self.has_ended() && self.io().now() - self.last_used.get() < GIVE_UP_LOAD_AFTER {
            match Box::pin(self.load()).await {
                Ok((version, stored)) => {
                    self.refusal.set(None);
                    let others = join4(
                        self.fire_timeouts(),
                        self.give_turns(),
                        self.write_dead_letters(),
                        self.stage_scheduled_records(),
                    );
                    unless(others, self.persist(version, stored)).await;
                    break;
                }
                Err(ErrorCode::GroupIdNotFound) => self.refuse(ErrorCode::UnknownTopicOrPartition),
                Err(ErrorCode::CorruptMessage) => {
                    if self.refusal.get().is_none() {
                        tracing::error!(
                            "the stored state of {} is damaged; reset the group's offset there",
                            self.name()
                        );
                    }
                    self.refuse(ErrorCode::KafkaStorageError);
                }
                Err(_) => self.refusal.set(None),
            }
            self.io().sleep(RETRY_LOAD_AFTER).await;
        }
        self.end();
        self.uncommitted.take();
    }

    fn refuse(&self, code: ErrorCode) {
        self.refusal.set(Some(code));
        self.wake_all();
    }

    async fn load(&self) -> Result<(StateVersion, Option<ShareSummary>), ErrorCode> {
        let call = |request| self.coordinators.call_share_coordinator(&self.group, self.key, request);
        let ShareRpcResponse::Loaded(loaded) = call(StateRequest::Load(self.epoch)).await? else {
            return Err(ErrorCode::UnknownServerError);
        };
        let LoadedState { version, summary, is_newer_than_subscription, members } = loaded;
        let settings = self.current_settings();
        let end = match &summary {
            Some(summary) => summary.end,
            None => {
                self.first_offset(&settings, is_newer_than_subscription)
                    .await
                    .map_err(|error| error.code())?
                    .0
            }
        };
        let (mut share, mut from_slot, mut pacer) =
            (SharePartition::new(settings, end), 0, self.io().pacer());
        while share.counts().total() < summary.as_ref().map_or(0, |it| it.counts.total()) {
            let ShareRpcResponse::Pages(pages) = call(StateRequest::Pages { version, from_slot }).await?
            else {
                return Err(ErrorCode::UnknownServerError);
            };
            from_slot = pages.last().ok_or(ErrorCode::CorruptMessage)?.0 + 1;
            for (slot, page) in pages {
                share.restore_page(slot, &page, self.time()).map_err(|_| ErrorCode::CorruptMessage)?;
                pacer.pace().await;
            }
            self.charge_for(&share);
        }
        let log = self.partition.log().map_err(|error| error.code())?;
        if self.has_ended() {
            return Err(ErrorCode::NotLeaderOrFollower);
        }
        let epoch_end = summary.as_ref().and_then(|it| log.end_of_epoch(it.leader_epoch?));
        share.cut_at(epoch_end.map_or(log.end_offset(), |(_, end)| end).0);
        share.forget_untouched_tail();
        let incarnations = Vec::from_iter(
            self.coordinators.shard.router.borrow().image().brokers().map(|it| it.incarnation),
        );
        #[cfg(test)]
        let members = match self.partition.planted_bug.get() {
            Some(crate::protocol::types::PlantedBug::ForgetInheritedLocks) => Vec::new(),
            _ => members,
        };
        self.count(&share.release_orphans(&members, &incarnations, self.time()), Counter::ShareReleases);
        self.state.replace(Some(share));
        self.flush();
        Ok((version, summary))
    }

    async fn first_offset(
        &self,
        settings: &ShareSettings,
        is_newer_than_subscription: bool,
    ) -> Result<Offset, PartitionError> {
        let log = self.partition.log()?;
        let latest =
            || self.partition.caught_up_high_watermark().map(|_| log.visible_end(isolation_of(settings)));
        match settings.offset_reset {
            // All of such a partition's records were written while the group was listening.
            _ if is_newer_than_subscription => Ok(log.start_offset()),
            AutoOffsetReset::Earliest => Ok(log.start_offset()),
            AutoOffsetReset::Latest => latest(),
            AutoOffsetReset::ByDuration { age_ms } => {
                let (latest, max_inflated_bytes) =
                    (latest()?, self.coordinators.shard.config.max_inflated_bytes);
                let found = log
                    .offset_for_timestamp(
                        self.io().wall_ms().saturating_sub(age_ms).max(0),
                        max_inflated_bytes,
                    )
                    .await?;
                Ok(found.map_or(latest, |found| found.offset.min(latest)))
            }
        }
    }

    async fn fire_timeouts(&self) {
        let mut pacer = self.io().pacer();
        loop {
            let outcomes = self.step(|share, time| {
                self.skip_deleted_records(share);
                share.handle_timeout(time)
            });
            self.count(&outcomes, Counter::ShareLockTimeouts);
            if outcomes.released > 0 {
                self.flush();
            }
            self.until_timeout().await;
            pacer.pace().await;
        }
    }

    async fn until_timeout(&self) {
        let latest = self.io().now() + MAX_SLEEP;
        loop {
            let time = self.time();
            let wait_ms = self.inspect(|share| {
                if self.has_deleted_records(share) { Some(0) } else { share.next_timeout_ms(time) }
            });
            let wait = wait_ms
                .map_or(MAX_SLEEP, |ms| Duration::from_millis(ms as u64))
                .min(latest.saturating_duration_since(time.now));
            if wait.is_zero() || self.io().timeout(wait, self.changed.listen()).await.is_none() {
                return;
            }
        }
    }

    fn has_deleted_records(&self, share: &SharePartition) -> bool {
        !share.is_congested() && self.partition.log().is_ok_and(|log| share.start() < log.start_offset().0)
    }

    fn skip_deleted_records(&self, share: &mut SharePartition) {
        let (Ok(log), true) = (self.partition.log(), self.has_deleted_records(share)) else { return };
        let (unread, log_start) = (log.start_offset().0 - share.end(), log.start_offset());
        let count = share.skip_towards(log_start.0)
            + if share.end() < log_start.0 { 0 } else { unread.max(0) as u64 };
        tracing::warn!(
            "{} skips {count} unfinished offsets, since the log now starts at {log_start}",
            self.name()
        );
    }

    /// Wakes the waiting fetches one at a time while there is something to get, so that they are served in order.
    async fn give_turns(&self) {
        loop {
            if self.has_ended() {
                self.wake_all();
                self.flush();
                return;
            }
            let has_work =
                || !self.is_reading.get() && self.inspect(|share| self.next_read(share, 0)).is_some();
            if self.has_waiters() && has_work() {
                let next = self.waiters.borrow_mut().pop_front();
                next.and_then(|waiter| waiter.upgrade()).inspect(|wake| wake());
                self.io().timeout(TURN_TIMEOUT, self.turn_taken.listen()).await;
            } else {
                select(pin!(self.changed.listen()), pin!(self.partition.changed.listen())).await;
            }
        }
    }
}
