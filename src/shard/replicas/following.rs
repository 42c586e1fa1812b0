//! The follower's end: one feed for each leader, which carries all of the shard's partitions that it leads.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::select;

use super::{Answers, Fetch, KEEP_ALIVE, MAX_POSITIONS, SILENCE};
use crate::io::{Instant, Semaphore, Signal};
use crate::log::LogError;
use crate::partition::{News, Partition, Position};
use crate::peer::{Hello, Link, Purpose};
use crate::shard::Shard;
use crate::types::{NodeId, PartitionKey};

const RECONNECT_AFTER: Duration = Duration::from_millis(100);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(25);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const CHECK_RATE_EVERY: Duration = Duration::from_millis(250);
/// Batches that a shard has received and not yet stored, outside the clients' budget.
const UNSTORED_BYTES: usize = 16 << 20;

pub struct Feeds {
    by_leader: RefCell<BTreeMap<NodeId, Rc<Feed>>>,
    unstored: Semaphore,
    /// When the batches that moving replicas have taken so far are paid for, and at what rate.
    moves_paid_at: Cell<Option<(Instant, u64)>>,
}

impl Default for Feeds {
    fn default() -> Self {
        Self {
            by_leader: RefCell::default(),
            unstored: Semaphore::new(UNSTORED_BYTES),
            moves_paid_at: Cell::new(None),
        }
    }
}

#[derive(Default)]
struct Feed {
    /// The partitions whose position is to be sent.
    due: RefCell<BTreeSet<PartitionKey>>,
    changed: Signal,
}

impl Shard {
    /// Has the partition's position sent to `leader`.
    pub(in crate::shard) fn fetch_from(self: &Rc<Self>, leader: NodeId, key: PartitionKey) {
        let mut feeds = self.feeds.by_leader.borrow_mut();
        let feed = feeds.entry(leader).or_insert_with(|| {
            let feed = Rc::new(Feed::default());
            self.io.spawn("replica feed", self.clone().run_feed(leader, feed.clone()));
            feed
        });
        feed.due.borrow_mut().insert(key);
        feed.changed.raise();
    }

    async fn run_feed(self: Rc<Self>, leader: NodeId, feed: Rc<Feed>) {
        loop {
            let followed =
                |(&key, partition): (_, &Rc<Partition>)| partition.position(key, leader).map(|_| key);
            feed.due.replace(self.partitions.borrow().iter().filter_map(followed).collect());
            if feed.due.borrow().is_empty() {
                self.feeds.by_leader.borrow_mut().remove(&leader);
                return;
            }
            if let Some(link) = self.io.timeout(SILENCE, self.link_to(leader)).await.flatten() {
                select(pin!(self.send_positions(&link, leader, &feed)), pin!(self.take_news(&link, leader)))
                    .await;
            }
            self.io.sleep(RECONNECT_AFTER).await;
        }
    }

    async fn link_to(&self, leader: NodeId) -> Option<Link> {
        let image = self.router.borrow().image().clone();
        let cluster_id = image.cluster_id().map(str::to_owned);
        let hello = Hello { cluster_id, node: self.identity().node, purpose: Purpose::Replication };
        Link::connect(&self.io, image.broker(leader)?.peer.as_ref()?, hello).await.ok()
    }

    async fn send_positions(&self, link: &Link, leader: NodeId, feed: &Feed) -> Option<()> {
        loop {
            self.io.timeout(KEEP_ALIVE, feed.changed.until(|| !feed.due.borrow().is_empty())).await;
            let due = std::iter::from_fn(|| feed.due.borrow_mut().pop_first()).take(MAX_POSITIONS);
            let positions = due.filter_map(|key| self.partition(key).ok()?.position(key, leader)).collect();
            link.send(&Fetch { broker_epoch: self.broker_epoch.get()?, positions }, Vec::new()).await.ok()?;
        }
    }

    async fn take_news(self: &Rc<Self>, link: &Link, leader: NodeId) -> Option<()> {
        let mut pacer = self.io.pacer();
        loop {
            let (answers, mut payload): (Answers, Bytes) =
                self.io.timeout(SILENCE, link.receive()).await?.ok()?;
            let held = Rc::new(self.feeds.unstored.acquire(payload.len()).await);
            for (asked, news) in answers {
                let size_bytes = if let News::Records { size_bytes, .. } = news { size_bytes } else { 0 };
                let batches = (size_bytes <= payload.len()).then(|| payload.split_to(size_bytes))?;
                let (shard, held) = (self.clone(), held.clone());
                self.io.spawn("replica writer", async move {
                    let pause = shard.apply_news(leader, asked, news, batches).await;
                    drop(held);
                    shard.pay_for_move(asked.key, size_bytes).await;
                    shard.io.sleep(pause).await;
                    shard.fetch_from(leader, asked.key);
                });
                pacer.pace().await;
            }
        }
    }

    /// Returns how long to wait before asking again.
    async fn apply_news(
        self: &Rc<Self>,
        leader: NodeId,
        asked: Position,
        news: News,
        batches: Bytes,
    ) -> Duration {
        let applied = async {
            let partition = self.partition(asked.key)?;
            match partition.follow(leader, asked, news, batches).await? {
                Some(start) => {
                    self.start_afresh(asked.key, &partition, Some((asked.leader_epoch, start))).await
                }
                None => Ok(()),
            }
        };
        match applied.await {
            Ok(()) if news.is_nothing_new_to(&asked) => ASK_AGAIN_AFTER,
            Ok(()) => Duration::ZERO,
            // The log has said so itself.
            Err(LogError::Closed | LogError::File(_) | LogError::Damaged { .. }) => RETRY_AFTER,
            Err(error) => {
                tracing::warn!(
                    "cannot follow broker {leader} in partition {} of topic {}: {error}",
                    asked.key.index,
                    asked.key.topic
                );
                RETRY_AFTER
            }
        }
    }

    /// Keeps moving replicas within the cluster's rate. What is owed at one rate is forgiven when it changes.
    async fn pay_for_move(&self, key: PartitionKey, size_bytes: usize) {
        let Some(rate) = self.move_rate(key).filter(|_| size_bytes > 0) else { return };
        let price = Duration::from_secs_f64((size_bytes * self.outboxes.len()) as f64 / rate.max(1) as f64);
        let (owed, now) = (self.feeds.moves_paid_at.get().filter(|(_, at)| *at == rate), self.io.now());
        let paid_at = owed.map_or(now, |(paid_at, _)| paid_at.max(now)) + price;
        self.feeds.moves_paid_at.set(Some((paid_at, rate)));
        while self.io.now() < paid_at && self.move_rate(key) == Some(rate) {
            self.io.sleep(CHECK_RATE_EVERY.min(paid_at - self.io.now().min(paid_at))).await;
        }
    }

    /// The limit, if there is one and a reassignment is still filling this replica.
    fn move_rate(&self, key: PartitionKey) -> Option<u64> {
        let (router, node) = (self.router.borrow(), self.identity().node);
        let state = router.state(key)?;
        let is_filling = !state.isr.contains(&node) && !state.moving.as_ref()?.original.contains(&node);
        router.image().move_bytes_per_second().filter(|_| is_filling)
    }
}
