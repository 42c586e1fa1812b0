//! The follower's end: one feed for each leader, which carries all of the shard's partitions that it leads.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::select;

use super::ReplicaManager;
use super::fetch_protocol::{Answers, Fetch, KEEP_ALIVE, MAX_POSITIONS, SILENCE};
use crate::cluster::peer::{Link, Purpose};
use crate::protocol::types::{NodeId, PartitionKey};
use crate::replication::partition::{Partition, Position, Quota, ReplicaFetchResponse};
use crate::runtime::io::{Semaphore, Signal, oneshot};
use crate::shard::ShardGone;
use crate::storage::log::LogError;

const RECONNECT_AFTER: Duration = Duration::from_millis(100);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(25);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Batches that a shard has received and not yet stored, outside the clients' budget.
const UNSTORED_BYTES: usize = 16 << 20;

pub struct Feeds {
    by_leader: RefCell<BTreeMap<NodeId, Rc<Feed>>>,
    unstored: Semaphore,
    /// Filling replicas that are waiting for the throttle, with their leaders.
    queued: RefCell<BTreeSet<(NodeId, PartitionKey)>>,
}

impl Default for Feeds {
    fn default() -> Self {
        Self {
            by_leader: RefCell::default(),
            unstored: Semaphore::new(UNSTORED_BYTES),
            queued: RefCell::default(),
        }
    }
}

/// An admission by the throttle. It takes the size of the answer, and costs nothing if it is dropped.
type Ticket = oneshot::Sender<usize>;

#[derive(Default)]
struct Feed {
    /// The partitions whose position is to be sent.
    due: RefCell<BTreeSet<PartitionKey>>,
    /// Of due partitions.
    tickets: RefCell<BTreeMap<PartitionKey, Ticket>>,
    /// One for each admitted position that is out. Any will do for any answer.
    tickets_out: RefCell<VecDeque<Ticket>>,
    changed: Signal,
}

impl ReplicaManager {
    /// Has the partition's position sent to `leader`.
    pub(super) fn fetch_from(self: &Rc<Self>, leader: NodeId, key: PartitionKey) {
        self.make_due(leader, key, None);
    }

    /// Has a filling replica's position sent once the node's move rate allows an answer with batches.
    async fn fetch_when_admitted(
        self: &Rc<Self>,
        leader: NodeId,
        key: PartitionKey,
    ) -> Result<(), ShardGone> {
        if !self.feeds.queued.borrow_mut().insert((leader, key)) {
            return Ok(());
        }
        let rate = self.shard.control.reserve_move_bytes().await?;
        self.feeds.queued.borrow_mut().remove(&(leader, key));
        let (ticket, copied) = oneshot::channel();
        self.make_due(leader, key, Some(ticket));
        let Some(rate) = rate else { return Ok(()) };
        let copied_bytes = copied.await.unwrap_or(0);
        self.shard.control.report_moved_bytes(rate, copied_bytes).await
    }

    fn make_due(self: &Rc<Self>, leader: NodeId, key: PartitionKey, ticket: Option<Ticket>) {
        let mut feeds = self.feeds.by_leader.borrow_mut();
        let feed = feeds.entry(leader).or_insert_with(|| {
            let feed = Rc::new(Feed::default());
            self.shard.io.spawn("replica feed", self.clone().run_feed(leader, feed.clone()));
            feed
        });
        feed.due.borrow_mut().insert(key);
        feed.tickets.borrow_mut().extend(ticket.map(|ticket| (key, ticket)));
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
            if let Some(link) = self.shard.io.timeout(SILENCE, self.connect(leader)).await.flatten() {
                select(
                    pin!(self.send_positions(&link, leader, &feed)),
                    pin!(self.take_news(&link, leader, &feed)),
                )
                .await;
            }
            drop((feed.tickets.take(), feed.tickets_out.take()));
            self.shard.io.sleep(RECONNECT_AFTER).await;
        }
    }

    async fn connect(&self, leader: NodeId) -> Option<Link> {
        let destination = self.shard.destination(leader, Purpose::Replication)?;
        Link::connect(&self.shard.io, &self.shard.trust(), &destination).await.ok()
    }

    async fn send_positions(&self, link: &Link, leader: NodeId, feed: &Feed) -> Option<()> {
        loop {
            self.shard.io.timeout(KEEP_ALIVE, feed.changed.until(|| !feed.due.borrow().is_empty())).await;
            let due = std::iter::from_fn(|| feed.due.borrow_mut().pop_first()).take(MAX_POSITIONS);
            let position_of = |key| {
                let ticket = feed.tickets.borrow_mut().remove(&key);
                let mut position = self.partition(key).ok()?.position(key, leader)?;
                if let Some(ticket) = ticket.filter(|_| position.quota == Quota::Nothing) {
                    position.quota = Quota::Admitted;
                    feed.tickets_out.borrow_mut().push_back(ticket);
                }
                Some(position)
            };
            let positions = due.filter_map(position_of).collect();
            link.send(&Fetch { broker_epoch: self.broker_epoch.get()?, positions }, Vec::new()).await.ok()?;
        }
    }

    async fn take_news(self: &Rc<Self>, link: &Link, leader: NodeId, feed: &Feed) -> Option<()> {
        let mut pacer = self.shard.io.pacer();
        loop {
            let (answers, mut payload): (Answers, Bytes) =
                link.receive_unless_silent(&self.shard.io, SILENCE).await.ok()?;
            let held = Rc::new(self.feeds.unstored.acquire(payload.len()).await);
            for (asked, news) in answers {
                let size_bytes =
                    if let ReplicaFetchResponse::Records { size_bytes, .. } = news { size_bytes } else { 0 };
                let batches = (size_bytes <= payload.len()).then(|| payload.split_to(size_bytes))?;
                if asked.quota == Quota::Admitted {
                    let _ = feed.tickets_out.borrow_mut().pop_front()?.send(size_bytes);
                }
                let may_be_behind = size_bytes > 0 || matches!(news, ReplicaFetchResponse::Withheld);
                let (replicas, held) = (self.clone(), held.clone());
                self.shard.io.spawn("replica writer", async move {
                    let pause = replicas.apply_news(leader, asked, news, batches).await;
                    drop(held);
                    replicas.shard.io.sleep(pause).await;
                    if may_be_behind && replicas.is_filling(leader, asked.key) {
                        drop(replicas.fetch_when_admitted(leader, asked.key).await);
                    } else {
                        replicas.fetch_from(leader, asked.key);
                    }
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
        news: ReplicaFetchResponse,
        batches: Bytes,
    ) -> Duration {
        let applied = async {
            let partition = self.partition(asked.key)?;
            if let Some(start) = partition.follow(leader, asked, news, batches).await? {
                self.start_afresh(asked.key, &partition, Some((asked.leader_epoch, start))).await;
            }
            Ok(())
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

    fn is_filling(&self, leader: NodeId, key: PartitionKey) -> bool {
        let position = self.partition(key).ok().and_then(|partition| partition.position(key, leader));
        position.is_some_and(|position| position.quota == Quota::Nothing)
    }
}
